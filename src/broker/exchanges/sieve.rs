//! Telling which records of one partition belong to a refill, so that each message enters the queue once.

use std::collections::BTreeMap;

use super::{ExchangeId, Refill, Targets, delay::delay_of};
use crate::{
    broker::{Broker, queues::keys_of, topics::History},
    record::{EXCHANGE_HEADER, Record},
    routing::Bindings,
};

pub struct Sieve<'a> {
    broker: &'a Broker,
    refill: &'a Refill,
    /// The exchange whose topic is being read.
    exchange: ExchangeId,
    /// The refill's bindings by exchange, each leading to its place among them. The new one is 0.
    bindings: BTreeMap<ExchangeId, Bindings<u64>>,
    targets: Targets,
}

impl<'a> Sieve<'a> {
    pub fn new(broker: &'a Broker, refill: &'a Refill, exchange: ExchangeId) -> Self {
        let (state, mut bindings) = (&broker.state, BTreeMap::new());
        let vhost = state.exchanges.get(&exchange).map_or("", |exchange| &exchange.spec.name.vhost);
        for (place, binding) in (0..).zip(&refill.bindings) {
            let Some(source) = state.exchange_named(vhost, &binding.exchange) else { continue };
            let spec = &state.exchanges[&source].spec;
            let of_source = bindings.entry(source).or_insert_with(|| Bindings::new(spec.kind, spec.arguments.view()));
            of_source.insert(&binding.key, binding.arguments.view(), place);
        }
        Self { broker, refill, exchange, bindings, targets: Targets::default() }
    }

    pub fn passes(&mut self, record: &Record<'_>) -> bool {
        let Self { broker, refill, exchange, .. } = *self;
        let state = &broker.state;
        let Some(vhost) = state.exchanges.get(&exchange).map(|found| &found.spec.name.vhost) else { return false };
        let owned_keys = keys_of(record);
        let keys: Vec<_> = owned_keys.iter().map(|key| &key[..]).collect();
        state.route(vhost, Some(exchange), &keys, record, false, &mut self.targets);
        let delays = self.targets.exchanges.iter().any(|passed| state.exchanges[passed].spec.delays);
        let was_waiting =
            delays && delay_of(record).is_some_and(|delay| record.timestamp.saturating_add(delay) > refill.began);
        if !self.targets.queues.contains(&refill.queue) || was_waiting {
            return false;
        }

        // A copy that was kept on the way names the exchange whose topic has the original.
        let named = record.header(EXCHANGE_HEADER).filter(|_| record.native).and_then(|name| str::from_utf8(name).ok());
        let origin = named.and_then(|name| state.exchange_named(vhost, name)).unwrap_or(exchange);
        if refill.bindings.is_empty() {
            return origin == exchange || !refill.reads(origin);
        }
        if origin != exchange {
            state.route(vhost, Some(origin), &keys, record, false, &mut self.targets);
        }
        let keeps_it = |id: ExchangeId| {
            let history = broker.topic_named(&state.exchanges[&id].topic).map_or(History::None, |topic| topic.history);
            id == exchange || history == History::Promise || (id == origin && history > History::None)
        };
        let mut last_match = None;
        for (&id, bindings) in &self.bindings {
            if (id == exchange || self.targets.exchanges.contains(&id)) && keeps_it(id) {
                bindings.for_each_match(&keys, record, |&place| last_match = last_match.max(Some(place)));
            }
        }
        last_match == Some(0)
    }
}
