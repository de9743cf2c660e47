//! Moving a queue along: handing messages out, taking them back, and dropping those that have to go.

use super::{
    Delivery, Lease, Move, Origin, Queue, QueueChange, QueueId, QueueType, Reason, Run, Status, rules::Overflow,
};
use crate::{
    broker::{Bell, Broker, Refusal, topics::History},
    record::Timestamp,
};

/// How many runs may be on their way to a dead-letter exchange before the queue waits for them.
const DYING_RUNS_MAX: usize = 4096;
/// Consumers take turns message by message, until each has this many turns' worth waiting.
const TURNS_AHEAD: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ack,
    Requeue,
    /// Dead-lettered, if the queue has somewhere to send it.
    Reject,
    /// They never reached the consumer, so this does not count as a delivery.
    Unsent,
}

#[derive(Debug)]
pub enum Got {
    Message {
        delivery: Delivery,
        remaining: u64,
    },
    Empty,
    /// The head of the queue is not at hand. The bell rings when it is worth asking again.
    NotYet,
}

impl Queue {
    fn deadline_of(&self, run: &Run) -> Option<Timestamp> {
        let ttl = [self.live.rules.message_ttl, run.ttl_millis].into_iter().flatten().min()?;
        Some(run.enqueued.saturating_add_unsigned(ttl))
    }

    /// The status of a message that dies here: none, if there is no dead-letter exchange.
    fn death(&self, reason: Reason) -> Option<Status> {
        self.live.rules.dead_letter_exchange.is_some().then_some(Status::Dying(reason))
    }

    /// How many of a lease's first messages have come back equally often, and what becomes of them this time.
    fn status_on_return(&self, lease: Lease) -> (u32, Option<Status>) {
        let (held, before) = self.held_at(lease.ticket).expect("a lease's messages are held");
        let is_spent = self.live.rules.delivery_limit.is_some_and(|limit| held.returns >= limit);
        let status = if is_spent { self.death(Reason::DeliveryLimit) } else { Some(Status::Returned) };
        (lease.count.min(held.run.count - before), status)
    }

    fn unused_deadline(&self) -> Option<Timestamp> {
        let expires = self.live.rules.expires.filter(|_| self.live.consumers.is_empty())?;
        Some(self.live.last_used.saturating_add_unsigned(expires))
    }

    /// How many of the run at the head must go for the queue to be within its limits.
    fn excess(&self, run: &Run) -> u32 {
        let rules = &self.live.rules;
        let by_count = rules.max_length.map_or(0, |most| self.ready().saturating_sub(most));
        let by_bytes = rules.max_bytes.map_or(0, |most| self.ready_bytes().saturating_sub(most));
        let count = by_count.max(by_bytes.div_ceil(run.size.max(1).into())).min(run.count.into());
        if rules.overflow == Overflow::DropHead { count as u32 } else { 0 }
    }
}

impl Broker {
    /// Has the queue attended to before the lock is released.
    #[inline]
    pub(in crate::broker) fn stir(&mut self, id: QueueId) {
        if let Some(queue) = self.state.queues.get_unsaved(&id).filter(|queue| !queue.live.stirred) {
            queue.live.stirred = true;
            self.activity.stirred.push(id);
        }
    }

    #[inline]
    pub(in crate::broker) fn attend_to_queues(&mut self) {
        while let Some(id) = self.activity.stirred.pop() {
            if self.state.queues.get(&id).is_some() {
                self.attend_to(id);
                self.state.queues.unsaved_row(&id).live.stirred = false;
            }
        }
    }

    pub(super) fn attend_to(&mut self, id: QueueId) {
        if self.state.queues[&id].kind() == QueueType::Stream {
            return self.attend_to_stream(id);
        }
        // A message whose time ends just now may still go to a waiting consumer: that is what a TTL of 0 means.
        while self.shed(id, self.now.wall - 1, false) && self.serve_next_consumer(id) {}
        let head_is_live = self.shed(id, self.now.wall, true);
        self.ask_for_pages(id);
        self.ask_for_dead_lettering(id);

        let queue = self.state.queues.unsaved_row(&id);
        if !queue.live.getters.is_empty() && (head_is_live || queue.ready() == 0) {
            self.ringing.append(&mut queue.live.getters);
        }
        let expiry = queue.head().filter(|_| head_is_live).and_then(|head| queue.deadline_of(head.run));
        let deadline = [expiry, queue.unused_deadline()].into_iter().flatten().min();
        if let Some(deadline) = deadline.filter(|&deadline| queue.live.alarm.is_none_or(|alarm| deadline < alarm)) {
            if let Some(later) = queue.live.alarm.replace(deadline) {
                self.activity.alarms.remove(&(later, id));
            }
            self.activity.alarms.insert((deadline, id));
            self.wake_at_wall(deadline);
        }
    }

    /// Drops from the head what had expired by `time`, and if `overflow` also what is over the queue's limits.
    /// Returns whether that leaves a message at the head.
    fn shed(&mut self, id: QueueId, time: Timestamp, overflow: bool) -> bool {
        loop {
            let queue = &self.state.queues[&id];
            let Some(head) = queue.head() else { return false };
            let (count, reason) = match queue.deadline_of(head.run) {
                Some(deadline) if deadline <= time => (head.run.count, Reason::Expired),
                _ => (if overflow { queue.excess(head.run) } else { 0 }, Reason::MaxLength),
            };
            if count == 0 || queue.live.dying.len() >= DYING_RUNS_MAX {
                return count == 0 || reason != Reason::Expired;
            }
            self.change(QueueChange::Moved(id, Queue::take(&head, count, queue.death(reason))));
        }
    }

    /// Gives the consumer whose turn it is some of the head. Returns whether there was such a consumer.
    fn serve_next_consumer(&mut self, id: QueueId) -> bool {
        let queue = self.state.queues.unsaved_row(&id);
        let Some((priority, consumer)) = queue.live.turns.pop_front() else { return false };
        let rivals = queue.live.turns.partition_point(|&(other, _)| other >= priority);
        let share = if rivals == 0 { u64::MAX } else { queue.ready() / (TURNS_AHEAD * (rivals as u64 + 1)) };
        let size = queue.head().map_or(0, |head| head.run.weight());
        let room = self.room_of(consumer, size);
        if room > 0 {
            self.state.queues.unsaved_row(&id).live.turns.insert(rivals, (priority, consumer));
            let delivery = self.hand_out(id, share.clamp(1, room.into()) as u32);
            self.deliver(consumer, delivery);
        }
        true
    }

    /// Takes up to `most` messages from the head, which is at hand.
    pub(super) fn hand_out(&mut self, id: QueueId, most: u32) -> Delivery {
        let queue = &self.state.queues[&id];
        let head = queue.head().expect("the head is at hand");
        let is_mixed =
            queue.kind() == QueueType::Quorum && queue.lanes.values().filter(|lane| lane.list.count() > 0).count() > 1;
        let alike =
            if is_mixed { 1 } else { u32::try_from(head.seen).ok().filter(|&seen| seen > 0).unwrap_or(u32::MAX) };
        let count = head.run.count.min(most).min(alike);
        let delivery = Delivery {
            lease: Lease { queue: id, ticket: head.ticket, count, consumer: None },
            run: head.run.part(0, count),
            origin: self.origin_of(head.run),
            redelivered: head.seen > 0,
            returns: head.returns.filter(|_| queue.kind() == QueueType::Quorum),
            auto_acked: false,
            from_stream: false,
        };
        self.change(QueueChange::Moved(id, Queue::take(&head, count, Some(Status::Out))));
        delivery
    }

    pub(super) fn origin_of(&self, run: &Run) -> Origin {
        let topic = self.state.topic_of(run.partition).expect("a topic stays while its records are owed");
        Origin {
            topic: topic.name.clone(),
            exchange: topic.exchange.clone(),
            has_copies: topic.history > History::Gift,
        }
    }

    /// Takes one message, for a reader who is no consumer. The caller then asks `must_commit_before_delivering`.
    pub fn get(&mut self, id: QueueId, bell: &Bell) -> Result<Got, Refusal> {
        self.state.queues[&id].refuse_if_stream("basic.get")?;
        self.begin_reading(id);
        self.touch(id);
        if self.shed(id, self.now.wall, false) {
            let delivery = self.hand_out(id, 1);
            self.stir(id);
            return Ok(Got::Message { delivery, remaining: self.state.queues[&id].ready() });
        }
        let queue = self.state.queues.unsaved_row(&id);
        if queue.ready() == 0 {
            return Ok(Got::Empty);
        }
        queue.live.getters.push(bell.clone());
        Ok(Got::NotYet)
    }

    /// Ends a lease, or a part of one. For a stream that only makes room for more, whatever the outcome.
    pub fn settle(&mut self, lease: Lease, outcome: Outcome) {
        let mut rest = lease;
        while let Some(queue) =
            self.state.queues.get(&lease.queue).filter(|queue| rest.count > 0 && queue.kind() != QueueType::Stream)
        {
            let marked = |count, status| (count, Move::Marked { ticket: rest.ticket, count, status });
            let (count, change) = match outcome {
                Outcome::Ack => marked(rest.count, None),
                Outcome::Reject => marked(rest.count, queue.death(Reason::Rejected)),
                Outcome::Unsent => (rest.count, Move::Recalled { ticket: rest.ticket, count: rest.count }),
                Outcome::Requeue => {
                    let (count, status) = queue.status_on_return(rest);
                    marked(count, status)
                }
            };
            self.change(QueueChange::Moved(lease.queue, change));
            rest = rest.part(count, rest.count - count);
        }
        if let Some(consumer) = lease.consumer {
            self.credit(consumer, lease.count);
        }
        if outcome != Outcome::Ack {
            self.stir(lease.queue);
        }
    }

    pub(in crate::broker) fn tick_queues(&mut self) {
        while let Some(&(deadline, id)) = self.activity.alarms.first() {
            if deadline > self.now.wall {
                return self.wake_at_wall(deadline);
            }
            self.activity.alarms.pop_first();
            let queue = self.state.queues.unsaved_row(&id);
            queue.live.alarm = None;
            if queue.unused_deadline().is_some_and(|deadline| deadline <= self.now.wall) {
                self.remove_queue(id);
            } else {
                self.attend_to(id);
            }
        }
    }
}
