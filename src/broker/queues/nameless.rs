//! Queues with no name, which no AMQP client can reach. Their owner feeds each from one partition, in order, and only
//! once nothing is ready. So the list holds one run at most, and is never paged out.

use std::ops::Range;

use super::{Delivery, Enqueuer, Queue, QueueId, QueueSpec, QueueType, Run};
use crate::{
    broker::{Broker, names::Name},
    log::PartitionId,
    record::{
        Offset,
        table::{OwnedTable, Value},
    },
};

impl QueueSpec {
    pub fn is_nameless(&self) -> bool {
        self.name.vhost.is_empty() && self.name.name.is_empty()
    }
}

impl Queue {
    /// The offsets of the messages that are next in line.
    pub(in crate::broker) fn next_offsets(&self) -> Option<Range<Offset>> {
        self.head().map(|head| head.run.offsets())
    }

    /// The offset of the oldest message that is not settled.
    pub(in crate::broker) fn first_unsettled(&self) -> Option<Offset> {
        self.held.values().next().map(|held| held.run.first).or_else(|| Some(self.next_offsets()?.start))
    }

    pub(in crate::broker) fn unsettled(&self) -> u64 {
        self.ready() + self.unacked()
    }
}

impl Broker {
    /// A queue that counts deliveries, and drops a message that comes back from the last that it may have.
    pub(in crate::broker) fn add_nameless_queue(&mut self, deliveries_max: u32) -> QueueId {
        let arguments = OwnedTable::default()
            .with("x-queue-type", QueueType::Quorum.name())
            .with("x-delivery-limit", Value::Integer(i64::from(deliveries_max) - 1));
        self.add_queue(QueueSpec { arguments, ..QueueSpec::durable(Name::queue("", "")) }, None)
    }

    pub(in crate::broker) fn feed_nameless_queue(
        &mut self,
        id: QueueId,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) {
        let (first, count, enqueued) = (offsets.start, (offsets.end - offsets.start) as u32, self.now.wall);
        let run = Run {
            partition,
            first,
            count,
            size: 0,
            overhead_kib: 0,
            enqueued,
            ttl_millis: None,
            was_delayed: false,
            overlay: None,
        };
        let mut enqueuer = Enqueuer::over_limits();
        enqueuer.add(self, &[id], run, None);
        enqueuer.finish(self);
    }

    /// Hands out those of the `next_offsets` that lie before `until`. There must be some.
    pub(in crate::broker) fn hand_out_before(&mut self, id: QueueId, until: Offset) -> Delivery {
        let next = self.state.queues[&id].next_offsets().expect("something is ready");
        self.hand_out(id, (until.min(next.end) - next.start) as u32)
    }
}
