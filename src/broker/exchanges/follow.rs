//! Routing Kafka records. A cursor follows the producers, so that a produce never waits for a binding.

use super::{Envelope, Target, publish::Router};
use crate::{
    broker::{
        Bell, Broker,
        errands::{Fetched, Job, READ_BYTES},
        queues::Enqueuer,
        topics::TopicChange,
    },
    log::{PartitionId, Query},
    record::Offset,
};

impl Broker {
    /// The first offset that bindings have yet to see, if that record is stable.
    fn routing_cursor(&self, partition: PartitionId) -> Option<Offset> {
        let cursor = self.state.partitions.get(&partition)?.unrouted.front()?.start;
        (cursor < self.stable_end(partition)).then_some(cursor)
    }

    /// How far routing must come in each partition to have seen all that is acknowledged now. What lies behind an open
    /// transaction does not count, so nobody waits for one.
    pub(in crate::broker) fn routing_barrier(&self) -> Vec<(PartitionId, Offset)> {
        self.state.unrouted.iter().map(|&partition| (partition, self.stable_end(partition))).collect()
    }

    /// If routing has not passed the barrier yet, `bell` rings when it moves.
    pub(in crate::broker) fn has_routed(&mut self, barrier: &mut Vec<(PartitionId, Offset)>, bell: &Bell) -> bool {
        barrier.retain(|(partition, _)| !self.errands.unreadable.contains(partition));
        barrier.retain(|&(partition, end)| self.routing_cursor(partition).is_some_and(|cursor| cursor < end));
        if !barrier.is_empty() {
            self.errands.awaiting_routing.push(bell.clone());
        }
        barrier.is_empty()
    }

    pub(in crate::broker) fn next_to_route(&mut self) -> Option<(Job, Query)> {
        loop {
            let (lagging, turn) = (&self.state.unrouted, PartitionId(self.errands.routing_turn));
            let mut round = lagging.range(turn..).chain(lagging.range(..turn));
            let &partition = round.find(|&&partition| self.routing_cursor(partition).is_some())?;
            self.errands.routing_turn = partition.0 + 1;
            let stable = self.stable_end(partition);
            if self.state.leads_anywhere(&self.state.topic_of(partition)?.name) {
                let offsets = self.state.partitions[&partition].unrouted.front()?;
                return Some((Job::Route, Query::new(partition, offsets.start..offsets.end.min(stable), READ_BYTES)));
            }
            // No binding came while the transaction was open, so there is nothing to read them for.
            self.mark_routed(partition, stable);
        }
    }

    pub(in crate::broker) fn route_fetched(&mut self, fetched: &Fetched) {
        let partition = fetched.query.partition;
        let aborted = self.aborted(partition, fetched.offsets());
        let records = fetched.committed(&aborted);
        match self.state.topic_of(partition).and_then(|topic| self.state.faces.get(&topic.name)).copied() {
            None => {}
            Some(Target::Queue(queue)) => self.enqueue_stored(queue, partition, records),
            Some(Target::Exchange(exchange)) => {
                let vhost = self.state.exchanges[&exchange].spec.name.vhost.clone();
                // The producer has had its acknowledgement, so a full queue takes these records all the same.
                let mut router = Router::new(&vhost, Some(exchange), Enqueuer::over_limits());
                for record in records {
                    router.route(self, &record, (partition, record.offset), &Envelope::of(&record));
                }
                router.finish(self);
            }
        }
        self.mark_routed(partition, fetched.offsets().end);
    }

    fn mark_routed(&mut self, partition: PartitionId, until: Offset) {
        self.errands.unreadable.remove(&partition);
        self.change(TopicChange::Routed { partition, until });
        self.ringing.append(&mut self.errands.awaiting_routing);
    }
}
