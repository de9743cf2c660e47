//! Publishing: a message is appended once, routed at once, and its queue entries join the same commit.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use smallvec::SmallVec;

use super::{ExchangeId, Targets};
use crate::{
    broker::{
        Broker, Refusal,
        queues::{Enqueuer, Run},
        topics::{History, TRANSIT, TopicId},
    },
    log::PartitionId,
    record::{BatchBuilder, EXCHANGE_HEADER, NewBatch, Offset, Record},
};

/// What queues and exchanges need to know of a message, beyond its record's key.
#[derive(Clone, Debug, Default)]
pub struct Envelope {
    pub priority: Option<u8>,
    pub ttl_millis: Option<u64>,
    /// More routing keys: AMQP's `CC` and `BCC`.
    pub copies: Option<Arc<[Bytes]>>,
}

impl Envelope {
    /// All the keys that the message is routed by.
    pub fn keys<'a>(&'a self, first: &'a [u8]) -> SmallVec<[&'a [u8]; 2]> {
        [first].into_iter().chain(self.copies.iter().flat_map(|keys| keys.iter().map(|key| &key[..]))).collect()
    }

    /// For a record that no listener has looked inside.
    pub fn of(record: &Record<'_>) -> Self {
        fn number<T: std::str::FromStr>(text: Option<&[u8]>) -> Option<T> {
            str::from_utf8(text?).ok()?.parse().ok()
        }
        Self {
            priority: number(record.header(b"priority")),
            ttl_millis: number(record.header(b"expiration")),
            copies: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Routed,
    /// No queue took it, though its topic did.
    Unrouted,
    /// A full queue turned it away. Others may have taken it.
    Rejected,
}

/// Takes a stretch of records through one exchange. It matches once for each change of key, and enqueues in runs.
pub(super) struct Router<'a> {
    vhost: &'a str,
    exchange: Option<ExchangeId>,
    targets: Targets,
    /// The key that `targets` holds good for.
    last_key: Option<&'a [u8]>,
    enqueuer: Enqueuer,
    /// What the topics of the exchanges on the way keep.
    kept_on_the_way: BTreeMap<TopicId, BatchBuilder>,
}

impl<'a> Router<'a> {
    pub fn new(vhost: &'a str, exchange: Option<ExchangeId>, enqueuer: Enqueuer) -> Self {
        Self {
            vhost,
            exchange,
            targets: Targets::default(),
            last_key: None,
            enqueuer,
            kept_on_the_way: BTreeMap::new(),
        }
    }

    pub fn route(
        &mut self,
        broker: &mut Broker,
        record: &Record<'a>,
        (partition, offset): (PartitionId, Offset),
        envelope: &Envelope,
    ) -> Fate {
        let key = record.routing_key();
        if self.last_key != Some(key) || envelope.copies.is_some() {
            broker.state.route(self.vhost, self.exchange, &envelope.keys(key), record, true, &mut self.targets);
            self.last_key = Some(key).filter(|_| self.targets.by_keys_alone && envelope.copies.is_none());
        }
        for &passed in self.targets.exchanges.iter().skip(1) {
            let name = &broker.state.exchanges[&passed].topic;
            let is_promised = broker.topic_named(name).is_some_and(|topic| topic.history == History::Promise);
            if is_promised || broker.state.route_readers.contains_key(name) {
                let copies = self.kept_on_the_way.entry(broker.topic_of_exchange(passed)).or_default();
                let first = &broker.state.exchanges[&self.targets.exchanges[0]].spec.name.name;
                copies.push_copy(record, &[(EXCHANGE_HEADER, first.as_bytes())]);
            }
        }
        let run = Run::of(record, partition, offset, envelope, broker.now.wall);
        self.enqueuer.send(broker, &self.targets, run, record, envelope)
    }

    pub fn finish(self, broker: &mut Broker) {
        self.enqueuer.finish(broker);
        for (topic, mut copies) in self.kept_on_the_way {
            if let Some(batch) = copies.finish() {
                broker.append_routed(topic, batch);
            }
        }
    }
}

impl Broker {
    /// The exchange, if clients may publish to it. `None` is the default exchange.
    pub fn exchange_for_publishing(&self, vhost: &str, name: &str) -> Result<Option<ExchangeId>, Refusal> {
        let id = (!name.is_empty()).then(|| self.find_exchange(vhost, name)).transpose()?;
        match id.map(|id| &self.state.exchanges[&id].spec).filter(|spec| spec.internal) {
            Some(spec) => Err(Refusal::Forbidden(format!("cannot publish to internal {}", spec.name))),
            None => Ok(id),
        }
    }

    /// Stores and routes a batch, and tells `fate` about each record in turn. Each has its entry in `envelopes`. For
    /// the default exchange, whose name is empty, they all have the same key.
    pub fn publish(
        &mut self,
        vhost: &str,
        exchange: &str,
        batch: NewBatch,
        envelopes: &[Envelope],
        mut fate: impl FnMut(&Record<'_>, Fate),
    ) -> Result<(), Refusal> {
        let exchange = self.exchange_for_publishing(vhost, exchange)?;
        let topic = match exchange {
            Some(id) => self.topic_of_exchange(id),
            None => {
                let name = batch.first_key().and_then(|key| str::from_utf8(key).ok());
                name.and_then(|name| self.state.queue_named(vhost, name))
                    .map_or(TRANSIT, |queue| self.topic_of_queue(queue))
            }
        };
        let (batch, placement) = self.append_routed(topic, batch);
        let mut router = Router::new(vhost, exchange, Enqueuer::within_limits());
        for (place, (record, envelope)) in batch.records().zip(envelopes).enumerate() {
            fate(&record, router.route(self, &record, placement.of(place), envelope));
        }
        router.finish(self);
        Ok(())
    }
}
