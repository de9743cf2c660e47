//! Who reads the queues. A session is one connection: its consumers, and the mail that waits for it to collect.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use foldhash::HashMap;

use super::{Move, Outcome, QueueChange, QueueId, QueueType, Run, Ticket};
use crate::{
    broker::{Bell, Broker, Refusal, Shelf},
    log::PartitionId,
    record::{EXCHANGE_HEADER, Offset, Record},
};

/// How much mail may wait for one session.
const MAIL_BYTES: usize = 1 << 20;
/// What a message counts for beyond its own bytes.
const MESSAGE_OVERHEAD: usize = 128;
/// The most that a consumer with no prefetch limit may hold unacknowledged.
const UNACKED_MAX: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(u64);

#[derive(Clone, Copy, Debug, Default)]
pub struct ConsumerTerms {
    /// Consumers of one session that share this number share any limit set by `share_prefetch`.
    pub channel: u16,
    /// 0 sets no limit.
    pub prefetch: u16,
    /// Messages count as settled once they are sent.
    pub auto_ack: bool,
    pub exclusive: bool,
    pub priority: i64,
    /// Where a stream's consumer reads next.
    pub stream_from: Option<(PartitionId, Offset)>,
}

pub(super) struct Consumer {
    session: SessionId,
    pub queue: QueueId,
    pub terms: ConsumerTerms,
    pub unacked: u32,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// In its queue's turns.
    InLine,
    /// In its session's line of those who wait for the mail to be collected.
    Starved,
    /// Until it acknowledges something, or becomes the active consumer.
    Resting,
}

pub(super) struct Session {
    bell: Bell,
    mail: Vec<Mail>,
    mail_bytes: usize,
    consumers: BTreeSet<ConsumerId>,
    starved: VecDeque<ConsumerId>,
    shared_prefetch: HashMap<u16, u32>,
    pub exclusive_queues: BTreeSet<QueueId>,
}

#[derive(Debug)]
pub enum Mail {
    Delivery(ConsumerId, Delivery),
    /// The consumer's queue has been deleted.
    Cancelled(ConsumerId),
}

/// The right to settle messages that are out. Whoever holds one must hand it back to `settle`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub queue: QueueId,
    pub ticket: Ticket,
    pub count: u32,
    /// Whose prefetch they count against.
    pub consumer: Option<ConsumerId>,
}

#[derive(Debug)]
pub struct Delivery {
    pub lease: Lease,
    pub run: Run,
    pub origin: Origin,
    pub redelivered: bool,
    /// How often the messages have come back, if their queue tells its consumers that.
    pub returns: Option<u32>,
    /// Whether the listener settles the lease itself, as it sends the messages.
    pub auto_acked: bool,
    pub from_stream: bool,
}

/// The topic that holds a delivery's records.
#[derive(Clone, Debug)]
pub struct Origin {
    pub(super) topic: Arc<str>,
    pub(super) exchange: Option<Arc<str>>,
    /// Whether its records may be copies of ones that were published elsewhere.
    pub(super) has_copies: bool,
}

impl Origin {
    /// The exchange that a record was published to. For one that no AMQP client published, that is its topic.
    #[inline]
    pub fn exchange_of<'a>(&'a self, record: &Record<'a>) -> &'a str {
        let named = (self.has_copies && record.native).then(|| str::from_utf8(record.header(EXCHANGE_HEADER)?).ok());
        let own = || self.exchange.as_deref().filter(|name| !name.is_empty() || record.amqp_properties().is_some());
        named.flatten().filter(|name| name.len() <= 255).or_else(own).unwrap_or(&self.topic)
    }
}

impl Consumer {
    pub fn is_in_line(&self) -> bool {
        self.place == Place::InLine
    }
}

impl Lease {
    /// `count` of its messages, after the first `skipped`.
    #[inline]
    pub fn part(self, skipped: u32, count: u32) -> Self {
        Self { ticket: self.ticket.after(skipped), count, ..self }
    }

    /// Takes in `next`, if that goes straight on from here.
    #[inline]
    pub fn absorb(&mut self, next: Self) -> bool {
        let fits = self.part(self.count, next.count) == next;
        self.count += if fits { next.count } else { 0 };
        fits
    }
}

impl Broker {
    /// `bell` rings when there is mail.
    pub fn open_session(&mut self, bell: Bell) -> SessionId {
        self.activity.next_id += 1;
        let (id, (mail, mail_bytes, consumers, starved, shared_prefetch, exclusive_queues)) =
            (SessionId(self.activity.next_id), Default::default());
        let session = Session { bell, mail, mail_bytes, consumers, starved, shared_prefetch, exclusive_queues };
        self.activity.sessions.insert(id, session);
        id
    }

    /// Ends the session's consumers and exclusive queues, and takes back its uncollected mail.
    pub fn close_session(&mut self, id: SessionId) {
        let consumers: Vec<_> = self.session(id).consumers.iter().copied().collect();
        consumers.iter().for_each(|&consumer| self.cancel(consumer));
        self.recall_mail(id, |_| true);
        let exclusive = self.activity.sessions.remove(&id).into_iter().flat_map(|session| session.exclusive_queues);
        exclusive.for_each(|queue| self.remove_queue(queue));
    }

    /// Takes back the uncollected mail of consumers that have been cancelled.
    pub fn recall_mail(&mut self, id: SessionId, is_cancelled: impl Fn(ConsumerId) -> bool) {
        let is_theirs = |mail: &mut Mail| matches!(mail, Mail::Delivery(to, _) if is_cancelled(*to));
        for mail in self.session(id).mail.extract_if(.., is_theirs).collect::<Vec<_>>() {
            if let Mail::Delivery(_, delivery) = mail {
                self.settle(delivery.lease, Outcome::Unsent);
            }
        }
        // The room that this makes is counted when the rest is collected, so there must be a call for that.
        let bell = self.session(id).bell.clone();
        self.ringing.push(bell);
    }

    fn session(&mut self, id: SessionId) -> &mut Session {
        self.activity.sessions.get_mut(&id).expect("the session is open")
    }

    /// Limits what the consumers of one channel hold together. 0 lifts the limit.
    pub fn share_prefetch(&mut self, id: SessionId, channel: u16, limit: u16) {
        let session = self.session(id);
        match limit {
            0 => session.shared_prefetch.remove(&channel),
            _ => session.shared_prefetch.insert(channel, limit.into()),
        };
        session.consumers.clone().into_iter().for_each(|consumer| self.line_up(consumer));
    }

    /// The caller then asks `must_commit_before_delivering`.
    pub fn consume(&mut self, session: SessionId, id: QueueId, terms: ConsumerTerms) -> Result<ConsumerId, Refusal> {
        let queue = &self.state.queues[&id];
        if terms.auto_ack {
            queue.refuse_if_stream("automatic acknowledgement")?;
        }
        if queue.kind() == QueueType::Stream && terms.prefetch == 0 {
            return Err(Refusal::Precondition(format!(
                "consumer prefetch count is not set for stream {}",
                queue.spec.name
            )));
        }
        let first = queue.live.consumers.first().map(|first| self.activity.consumers[first].terms);
        let is_contested = first.is_some_and(|first| first.exclusive || terms.exclusive)
            || (terms.exclusive && queue.live.rules.single_active_consumer);
        // In RabbitMQ, only a classic queue lets a consumer shut others out.
        if is_contested && queue.kind() == QueueType::Classic {
            return Err(Refusal::Forbidden(format!("{} in exclusive use", queue.spec.name)));
        }
        self.activity.next_id += 1;
        let consumer = ConsumerId(self.activity.next_id);
        self.activity
            .consumers
            .insert(consumer, Consumer { session, queue: id, terms, unacked: 0, place: Place::Resting });
        self.session(session).consumers.insert(consumer);
        self.state.queues.unsaved_row(&id).live.consumers.push(consumer);
        self.begin_reading(id);
        self.elect(id);
        self.line_up(consumer);
        Ok(consumer)
    }

    pub(super) fn begin_reading(&mut self, id: QueueId) {
        if !self.state.queues[&id].being_read && self.state.queues[&id].spec.lasts() {
            self.change(QueueChange::Moved(id, Move::BeingRead(true)));
            self.state.queues.unsaved_row(&id).live.read_since = self.log.next_commit();
        }
    }

    /// Whether a crash now would lose the fact that the queue is being read, and with it the `redelivered` marks.
    pub fn must_commit_before_delivering(&self, id: QueueId) -> bool {
        self.state.queues[&id].live.read_since > self.log.durable()
    }

    /// What the consumer holds stays out. An auto-delete queue goes with its last consumer.
    pub fn cancel(&mut self, id: ConsumerId) {
        let Some(Consumer { session, queue: queue_id, .. }) = self.activity.consumers.remove(&id) else { return };
        self.leave_session(session, id);
        let queue = self.state.queues.unsaved_row(&queue_id);
        queue.live.consumers.retain(|&consumer| consumer != id);
        queue.live.turns.retain(|&(_, consumer)| consumer != id);
        queue.live.active.take_if(|active| *active == id);
        queue.live.last_used = self.now.wall;
        if queue.spec.auto_delete && queue.live.consumers.is_empty() && !self.activity.draining {
            return self.remove_queue(queue_id);
        }
        self.elect(queue_id);
        self.stir(queue_id);
    }

    /// What the consumer holds no longer counts against a shared limit, which may give the others room.
    fn leave_session(&mut self, id: SessionId, consumer: ConsumerId) {
        let session = self.session(id);
        session.consumers.remove(&consumer);
        if !session.shared_prefetch.is_empty() {
            session.consumers.clone().into_iter().for_each(|other| self.line_up(other));
        }
    }

    /// Chooses a single active consumer: the oldest, or in a quorum queue the oldest of the highest priority, who
    /// takes over once the present one holds nothing.
    pub(super) fn elect(&mut self, id: QueueId) {
        let (live, consumers) = (&mut self.state.queues.unsaved_row(&id).live, &self.activity.consumers);
        if !live.rules.single_active_consumer {
            return;
        }
        let rank =
            |id: &ConsumerId| if live.rules.kind == QueueType::Quorum { consumers[id].terms.priority } else { 0 };
        let Some(best) = live.consumers.iter().rev().copied().max_by_key(rank) else { return };
        live.is_handing_over = live.active.is_some_and(|active| rank(&best) > rank(&active));
        if live.active.is_none_or(|active| live.is_handing_over && consumers[&active].unacked == 0) {
            (live.active, live.is_handing_over) = (Some(best), false);
        }
        if let Some(active) = live.active.filter(|_| !live.is_handing_over) {
            self.line_up(active);
        }
    }

    /// Tells everyone who reads a queue that it is gone.
    pub(super) fn dismiss_readers(&mut self, id: QueueId) {
        let live = &mut self.state.queues.unsaved_row(&id).live;
        self.ringing.append(&mut live.getters);
        if let Some(owner) = live.owner.and_then(|owner| self.activity.sessions.get_mut(&owner)) {
            owner.exclusive_queues.remove(&id);
        }
        for id in std::mem::take(&mut live.consumers) {
            if let Some(consumer) = self.activity.consumers.remove(&id) {
                self.leave_session(consumer.session, id);
                self.post(consumer.session, Mail::Cancelled(id), 0);
            }
        }
    }

    /// Puts a resting consumer back in its queue's turns, behind those of its priority.
    pub(super) fn line_up(&mut self, id: ConsumerId) {
        let Some(consumer) = self.activity.consumers.get_mut(&id).filter(|found| found.place == Place::Resting) else {
            return;
        };
        consumer.place = Place::InLine;
        let (queue, priority) = (consumer.queue, consumer.terms.priority);
        let turns = &mut self.state.queues.unsaved_row(&queue).live.turns;
        turns.insert(turns.partition_point(|&(other, _)| other >= priority), (priority, id));
        self.stir(queue);
    }

    /// How many messages of this size a consumer can take now. With no room, it leaves the line.
    pub(super) fn room_of(&mut self, id: ConsumerId, size: u32) -> u32 {
        let consumers = &self.activity.consumers;
        let Consumer { session, terms, unacked, queue, .. } = consumers[&id];
        let session = self.activity.sessions.get_mut(&session).expect("a consumer goes before its session");
        let mut room = if terms.prefetch == 0 { UNACKED_MAX } else { terms.prefetch.into() }.saturating_sub(unacked);
        if let Some(limit) = session.shared_prefetch.get(&terms.channel).filter(|_| !terms.auto_ack) {
            let sharing =
                session.consumers.iter().map(|id| &consumers[id]).filter(|other| other.terms.channel == terms.channel);
            room = room.min(limit.saturating_sub(sharing.map(|other| other.unacked).sum()));
        }
        let live = &self.state.queues[&queue].live;
        let is_passed_over = live.rules.single_active_consumer && (live.active != Some(id) || live.is_handing_over);
        let mail_room = MAIL_BYTES.saturating_sub(session.mail_bytes).div_ceil(size as usize + MESSAGE_OVERHEAD) as u32;
        let place = match (room, mail_room) {
            (0, _) => Place::Resting,
            _ if is_passed_over => Place::Resting,
            (_, 0) => Place::Starved,
            _ => return room.min(mail_room),
        };
        session.starved.extend((place == Place::Starved).then_some(id));
        self.consumer(id).place = place;
        0
    }

    pub(super) fn consumer(&mut self, id: ConsumerId) -> &mut Consumer {
        self.activity.consumers.get_mut(&id).expect("the consumer is there")
    }

    pub(super) fn deliver(&mut self, id: ConsumerId, mut delivery: Delivery) {
        let consumer = self.consumer(id);
        delivery.auto_acked = consumer.terms.auto_ack;
        delivery.lease.consumer = (!delivery.auto_acked).then_some(id);
        consumer.unacked += if delivery.auto_acked { 0 } else { delivery.run.count };
        let (session, bytes) =
            (consumer.session, (delivery.run.weight() as usize + MESSAGE_OVERHEAD) * delivery.run.count as usize);
        self.post(session, Mail::Delivery(id, delivery), bytes);
    }

    fn post(&mut self, id: SessionId, mail: Mail, bytes: usize) {
        let session = self.activity.sessions.get_mut(&id).expect("the session is open");
        if session.mail.is_empty() {
            self.ringing.push(session.bell.clone());
        }
        session.mail.push(mail);
        session.mail_bytes += bytes;
    }

    /// A consumer has settled `count` messages, and may have room again.
    pub(super) fn credit(&mut self, id: ConsumerId, count: u32) {
        let Some(consumer) = self.activity.consumers.get_mut(&id) else { return };
        consumer.unacked -= count;
        let (session, queue) = (&self.activity.sessions[&consumer.session], consumer.queue);
        if session.shared_prefetch.contains_key(&consumer.terms.channel) {
            session.consumers.clone().into_iter().for_each(|sharer| self.line_up(sharer));
        }
        if self.state.queues[&queue].live.is_handing_over {
            self.elect(queue);
        }
        self.line_up(id);
    }

    /// Moves the session's mail into `mail`, which is empty, and stocks `shelf` with the records that are in memory.
    pub fn collect(&mut self, id: SessionId, mail: &mut Vec<Mail>, shelf: &mut Shelf) {
        self.attend_to_queues();
        let session = self.session(id);
        std::mem::swap(mail, &mut session.mail);
        session.mail_bytes = 0;
        for item in mail.iter() {
            if let Mail::Delivery(_, Delivery { run, .. }) = item {
                shelf.stock(self, run.partition, run.offsets());
            }
        }
        // One at a time, so that the first to fill the mail again goes to the back of the line.
        while self.session(id).mail_bytes < MAIL_BYTES
            && let Some(starved) = self.session(id).starved.pop_front()
        {
            if let Some(consumer) = self.activity.consumers.get_mut(&starved) {
                consumer.place = Place::Resting;
                self.line_up(starved);
                self.attend_to_queues();
            }
        }
    }
}
