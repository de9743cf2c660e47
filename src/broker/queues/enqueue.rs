//! Putting messages into queues. Neighbours that go the same way become one run, and one change.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{LaneId, Move, QueueChange, QueueId, QueueType, Run, rules::Overflow};
use crate::{
    broker::{
        Broker,
        exchanges::{Envelope, Fate, Targets},
    },
    log::PartitionId,
    record::{BatchBuilder, Record},
};

type Queues = SmallVec<[QueueId; 2]>;

/// Gathers entries. They take effect at `finish`, at the latest.
#[derive(Default)]
pub struct Enqueuer {
    may_reject: bool,
    comes_first: bool,
    gathered: Option<(Queues, Option<u8>, Run)>,
    /// Whether any of the gathered run's queues turns messages away when it is full.
    is_guarded: bool,
    for_streams: BTreeMap<QueueId, BatchBuilder>,
}

impl Enqueuer {
    /// For a publisher, who can be told that a queue is full.
    pub fn within_limits() -> Self {
        Self { may_reject: true, ..Self::default() }
    }

    /// For messages that have been acknowledged already, and so enter even a queue that rejects its overflow.
    pub fn over_limits() -> Self {
        Self::default()
    }

    /// As `over_limits`. With `comes_first`, they go ahead of the live messages of their priority.
    pub(in crate::broker) fn for_history(comes_first: bool) -> Self {
        Self { comes_first, ..Self::default() }
    }

    /// Sends a message to all that routing found for it.
    #[inline]
    pub(in crate::broker) fn send(
        &mut self,
        broker: &mut Broker,
        targets: &Targets,
        run: Run,
        record: &Record<'_>,
        envelope: &Envelope,
    ) -> Fate {
        for &exchange in &targets.delays {
            broker.delay(exchange, run.clone(), record, envelope);
        }
        for &stream in &targets.streams {
            let copies = self.for_streams.entry(stream).or_default();
            if broker.stream_partition(stream) != Some(run.partition) || run.overlay.is_some() {
                broker.copy_for_stream(&run, record, copies);
            }
        }
        match targets.queues.is_empty() {
            true if targets.delays.is_empty() && targets.streams.is_empty() => Fate::Unrouted,
            false if !self.add(broker, &targets.queues, run, envelope.priority) => Fate::Rejected,
            _ => Fate::Routed,
        }
    }

    /// Returns whether all the queues took the message. None of them is a stream.
    #[inline]
    pub(in crate::broker) fn add(
        &mut self,
        broker: &mut Broker,
        queues: &[QueueId],
        run: Run,
        priority: Option<u8>,
    ) -> bool {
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

    fn flush(&mut self, broker: &mut Broker) {
        let Some((queues, priority, run)) = self.gathered.take() else { return };
        let lane = |&id| (id, LaneId::new(broker.state.queues[&id].live.rules.priority(priority), self.comes_first));
        let lanes: SmallVec<_> = queues.iter().map(lane).collect();
        broker.change(QueueChange::Enqueued(lanes.clone(), run));
        for (id, lane) in lanes {
            broker.page_out_if_full(id, lane);
            broker.stir(id);
        }
    }

    pub fn finish(mut self, broker: &mut Broker) {
        self.flush(broker);
        for (stream, mut copies) in self.for_streams {
            if let Some(batch) = copies.finish() {
                let topic = broker.topic_of_queue(stream);
                broker.append_routed(topic, batch);
            }
            broker.stir(stream);
        }
    }
}

impl Broker {
    /// Puts stored records into a queue. They have been acknowledged, so a full queue takes them.
    pub fn enqueue_stored<'a>(
        &mut self,
        queue: QueueId,
        partition: PartitionId,
        records: impl IntoIterator<Item = Record<'a>>,
    ) {
        let (mut enqueuer, mut targets) = (Enqueuer::over_limits(), Targets::default());
        let is_stream = self.state.queues[&queue].kind() == QueueType::Stream;
        if is_stream { &mut targets.streams } else { &mut targets.queues }.push(queue);
        for record in records {
            let envelope = Envelope::of(&record);
            let run = Run::of(&record, partition, record.offset, &envelope, self.now.wall);
            enqueuer.send(self, &targets, run, &record, &envelope);
        }
        enqueuer.finish(self);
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
