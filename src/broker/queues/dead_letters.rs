//! Dead letters. The record stays where it is: the next queue gets a reference, with the story of its deaths on top.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Enqueuer, Move, QueueChange, QueueId, Run, Status};
use crate::{
    broker::{
        Broker,
        errands::{Fetched, Job, Kind, READ_BYTES},
        exchanges::{Envelope, Targets},
    },
    log::Query,
    record::{Offset, Record, properties::Properties, table::Value},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

/// All the times that a message died in one queue for one reason. The details are those of the first time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Death {
    pub queue: Arc<str>,
    pub reason: Reason,
    pub count: u64,
    pub seconds: u64,
    pub exchange: Arc<str>,
    pub routing_keys: Vec<Bytes>,
    pub original_ttl_millis: Option<u64>,
}

/// What differs in one queue from the shared record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overlay {
    pub exchange: Arc<str>,
    /// In place of the record's own routing key and `CC`.
    pub routing_key: Option<Bytes>,
    /// The latest first.
    pub deaths: Vec<Death>,
    /// The queue, reason and exchange of the first.
    pub first_death: (Arc<str>, Reason, Arc<str>),
}

impl Overlay {
    /// Whether going to `queue` would close a circle with no rejection in it, which nothing could ever stop.
    fn circles_to(&self, queue: &str) -> bool {
        let mut since_rejection = self.deaths.iter().take_while(|death| death.reason != Reason::Rejected);
        since_rejection.any(|death| *death.queue == *queue)
    }
}

/// A record's routing key and its `CC` keys.
pub fn keys_of(record: &Record<'_>) -> Vec<Bytes> {
    let properties = record.amqp_properties().and_then(|encoded| Properties::parse(encoded).ok());
    let copies = properties.and_then(|properties| properties.headers().get("CC")).into_iter().flat_map(Value::texts);
    [record.routing_key()].into_iter().chain(copies).map(Bytes::copy_from_slice).collect()
}

impl Broker {
    pub(super) fn ask_for_dead_lettering(&mut self, id: QueueId) {
        let live = &mut self.state.queues.unsaved_row(&id).live;
        if !live.has_dead_letters && !live.dying.is_empty() {
            live.has_dead_letters = true;
            self.activity.with_dead_letters.push_back(id);
            self.call_for(Kind::DeadLetter);
        }
    }

    pub(in crate::broker) fn next_dead_letters(&mut self) -> Option<(Job, Query)> {
        loop {
            let id = self.activity.with_dead_letters.pop_front()?;
            let Some(queue) = self.state.queues.get_unsaved(&id) else { continue };
            let Some(run) = queue.live.dying.first().map(|ticket| &queue.held[ticket].run) else {
                queue.live.has_dead_letters = false;
                continue;
            };
            self.activity.with_dead_letters.push_back(id);
            let alone = queue.live.dying.len() == 1;
            let offsets = if alone { run.offsets() } else { run.first..Offset::MAX };
            return Some((Job::DeadLetter(id), Query::new(run.partition, offsets, READ_BYTES)));
        }
    }

    /// Sends on the queue's dying messages, in order, for as long as their records are among those fetched.
    pub(in crate::broker) fn send_dead_letters(&mut self, id: QueueId, mut fetched: Fetched) {
        let (mut enqueuer, mut targets) = (Enqueuer::over_limits(), Targets::default());
        let at_hand = fetched.query.offsets.start..fetched.end;
        while let Some(queue) = self.state.queues.get(&id)
            && let Some((ticket, held)) = queue.live.dying.first().map(|&ticket| (ticket, queue.held[&ticket].clone()))
            && let Status::Dying(reason) = held.status
            && held.run.partition == fetched.query.partition
            && at_hand.contains(&held.run.first)
        {
            let count = (held.run.offsets().end.min(at_hand.end) - held.run.first) as u32;
            for run in (0..count).map(|place| held.run.part(place, 1)) {
                let record = fetched.record(run.partition, run.first).expect("a record stays while it is owed");
                if let Some(letter) = self.address_dead_letter(id, run, &record, reason, &mut targets) {
                    enqueuer.send(self, &targets, letter, &record, &Envelope::of(&record));
                }
            }
            self.change(QueueChange::Moved(id, Move::Marked { ticket, count, status: None }));
        }
        enqueuer.finish(self);
        self.stir(id);
    }

    /// The reference for the queues that `targets` is left with. `None` if the exchange is not there.
    fn address_dead_letter(
        &self,
        id: QueueId,
        run: Run,
        record: &Record<'_>,
        reason: Reason,
        targets: &mut Targets,
    ) -> Option<Run> {
        let (spec, rules) = (&self.state.queues[&id].spec, &self.state.queues[&id].live.rules);
        let (vhost, queue, next_exchange) = (&spec.name.vhost, &spec.name.name, rules.dead_letter_exchange.clone()?);
        let earlier = run.overlay.as_deref();
        let exchange = earlier.map_or_else(|| self.origin_of(&run).exchange_of(record).into(), |o| o.exchange.clone());
        let present_key = earlier.and_then(|overlay| overlay.routing_key.clone());
        let routing_keys = present_key.clone().map_or_else(|| keys_of(record), |key| vec![key]);

        let mut deaths = earlier.map(|overlay| overlay.deaths.clone()).unwrap_or_default();
        let death = match deaths.iter().position(|death| (&death.queue, death.reason) == (queue, reason)) {
            Some(place) => deaths.remove(place),
            None => Death {
                queue: queue.clone(),
                reason,
                count: 0,
                seconds: (self.now.wall / 1000) as u64,
                exchange: exchange.clone(),
                routing_keys: routing_keys.iter().filter(|key| key.len() <= 255).cloned().collect(),
                original_ttl_millis: run.ttl_millis,
            },
        };
        deaths.insert(0, Death { count: death.count + 1, ..death });
        let first_death = earlier.map_or((queue.clone(), reason, exchange), |overlay| overlay.first_death.clone());
        let routing_key = rules.dead_letter_key.clone().or(present_key);
        let overlay = Overlay { exchange: next_exchange, routing_key, deaths, first_death };

        let keys = overlay.routing_key.as_ref().map_or(&routing_keys[..], std::slice::from_ref);
        let keys: Vec<_> = keys.iter().map(|key| &key[..]).collect();
        let exchange =
            if overlay.exchange.is_empty() { None } else { Some(self.state.exchange_named(vhost, &overlay.exchange)?) };
        self.state.route(vhost, exchange, &keys, record, !run.was_delayed, targets);
        targets.queues.retain(|target| !overlay.circles_to(&self.state.queues[target].spec.name.name));
        let letter = Run { enqueued: self.now.wall, ttl_millis: None, overlay: Some(overlay.into()), ..run };
        Some(letter)
    }
}
