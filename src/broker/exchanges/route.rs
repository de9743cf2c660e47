//! Following a message through the exchanges to its queues.

use smallvec::SmallVec;

use super::{ExchangeId, Target, delay::delay_of};
use crate::{
    broker::{
        State,
        queues::{QueueId, QueueType},
    },
    record::Record,
};

/// Where a message goes.
#[derive(Debug, Default)]
pub struct Targets {
    /// In order, each once. Streams are not among them.
    pub queues: SmallVec<[QueueId; 2]>,
    pub streams: SmallVec<[QueueId; 2]>,
    /// The exchanges that hold it back, to route it later.
    pub delays: SmallVec<[ExchangeId; 2]>,
    /// The one that it was sent to, then those that it passed through.
    pub exchanges: SmallVec<[ExchangeId; 2]>,
    /// Whether any other message with the same keys would go the same way.
    pub by_keys_alone: bool,
}

impl State {
    /// `None` is the default exchange, whose keys are the names of queues.
    pub(in crate::broker) fn route(
        &self,
        vhost: &str,
        exchange: Option<ExchangeId>,
        keys: &[&[u8]],
        record: &Record<'_>,
        may_delay: bool,
        targets: &mut Targets,
    ) {
        let Targets { queues, streams, delays, exchanges, by_keys_alone } = targets;
        let by_name = || keys.iter().filter_map(|key| self.queue_named(vhost, str::from_utf8(key).ok()?));
        queues.clear();
        streams.clear();
        delays.clear();
        exchanges.clear();
        *by_keys_alone = true;
        match exchange {
            Some(first) => exchanges.push(first),
            None => queues.extend(by_name()),
        }
        let mut visited = 0;
        while let Some(exchange) = exchanges.get(visited).map(|id| &self.exchanges[id]) {
            visited += 1;
            let may_hold_back = exchange.spec.delays && may_delay;
            *by_keys_alone &= !may_hold_back && !exchange.spec.kind.reads_headers();
            if may_hold_back && delay_of(record).is_some() {
                delays.push(exchanges[visited - 1]);
                continue;
            }
            let mut matched = false;
            let mut reach = |target: &Target| match *target {
                Target::Queue(queue) => queues.push(queue),
                Target::Exchange(next) if !exchanges.contains(&next) => exchanges.push(next),
                Target::Exchange(_) => {}
            };
            exchange.matcher.for_each_match(keys, record, |target| {
                matched = true;
                reach(target);
            });
            match exchange.alternate.as_deref().filter(|_| !matched) {
                None => {}
                Some("") => queues.extend(by_name()),
                Some(name) => self.exchange_named(vhost, name).map(Target::Exchange).iter().for_each(reach),
            }
        }
        queues.sort_unstable();
        queues.dedup();
        let is_stream = |id: &QueueId| self.queues[id].kind() == QueueType::Stream;
        streams.extend(queues.iter().copied().filter(is_stream));
        queues.retain(|id| !streams.contains(id));
    }
}
