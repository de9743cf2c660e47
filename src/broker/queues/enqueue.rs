//! Putting messages into queues. Neighbours that go the same way become one run, and one change.

use smallvec::SmallVec;

use super::{Move, QueueChange, QueueId, QueueType, Run, rules::Overflow};
use crate::{
    broker::{Broker, exchanges::Envelope},
    log::PartitionId,
    record::Record,
};

type Queues = SmallVec<[QueueId; 2]>;

/// Gathers entries. They take effect at `flush`, at the latest.
pub struct Enqueuer {
    may_reject: bool,
    gathered: Option<(Queues, Option<u8>, Run)>,
    /// Whether any of the gathered run's queues turns messages away when it is full.
    is_guarded: bool,
}

impl Enqueuer {
    /// For a publisher, who can be told that a queue is full.
    pub fn within_limits() -> Self {
        Self { may_reject: true, gathered: None, is_guarded: false }
    }

    /// For messages that have been acknowledged already, and so enter even a queue that rejects its overflow.
    pub fn over_limits() -> Self {
        Self { may_reject: false, ..Self::within_limits() }
    }

    /// Returns whether all the queues took the message.
    #[inline]
    pub fn add(&mut self, broker: &mut Broker, queues: &[QueueId], run: Run, priority: Option<u8>) -> bool {
        if let Some((same_queues, same_priority, gathered)) = &mut self.gathered
            && !self.is_guarded
            && (&same_queues[..], *same_priority) == (queues, priority)
            && gathered.absorb(&run)
        {
            return true;
        }
        self.flush(broker);
        let rejects = |broker: &Broker, id| broker.state.queues[&id].live.rules.overflow != Overflow::DropHead;
        self.is_guarded = self.may_reject && queues.iter().any(|&id| rejects(broker, id));
        let mut willing = Queues::from_slice(queues);
        if self.is_guarded {
            willing.retain(|&mut id| !rejects(broker, id) || broker.admits(id, &run));
        }
        let all_took_it = willing.len() == queues.len();
        self.gathered = Some((willing, priority, run));
        all_took_it
    }

    pub fn flush(&mut self, broker: &mut Broker) {
        let Some((queues, priority, run)) = self.gathered.take() else { return };
        let lane = |&id| (id, broker.state.queues[&id].live.rules.lane(priority));
        let lanes: SmallVec<_> = queues.iter().map(lane).collect();
        broker.change(QueueChange::Enqueued(lanes.clone(), run));
        for (id, priority) in lanes {
            broker.page_out_if_full(id, priority);
            broker.stir(id);
        }
    }
}

impl Broker {
    /// Puts references to stored records into a queue. They have been acknowledged, so a full queue takes them.
    pub fn enqueue_stored<'a>(
        &mut self,
        queue: QueueId,
        partition: PartitionId,
        records: impl IntoIterator<Item = Record<'a>>,
    ) {
        let mut enqueuer = Enqueuer::over_limits();
        for record in records {
            let envelope = Envelope::of(&record);
            let run = Run::of(&record, partition, record.offset, &envelope, self.now.wall);
            enqueuer.add(self, &[queue], run, envelope.priority);
        }
        enqueuer.flush(self);
    }

    /// Whether a queue that rejects its overflow has room, once its consumers have taken what they can.
    fn admits(&mut self, id: QueueId, run: &Run) -> bool {
        self.attend_to(id);
        let queue = &self.state.queues[&id];
        let rules = &queue.live.rules;
        // As in RabbitMQ, a quorum queue takes the message that carries it past a limit.
        let (count, bytes) = if rules.kind == QueueType::Quorum { (0, 0) } else { (1, run.bytes()) };
        if !rules.is_exceeded(queue.ready() + count, queue.ready_bytes() + bytes) {
            return true;
        }
        if rules.overflow == Overflow::RejectAndDeadLetter && rules.dead_letter_exchange.is_some() {
            self.change(QueueChange::Moved(id, Move::TurnedAway { run: run.clone() }));
            self.stir(id);
        }
        false
    }
}
