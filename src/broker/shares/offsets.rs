//! Where a share group is in each partition: how that begins, and how an administrator moves or ends it.

use super::{
    ShareChange, ShareError, limits::DELIVERIES_MAX, locks::EVERYWHERE, saved::SharePartition, settings::Start,
};
use crate::{
    broker::{
        Broker,
        topics::{History, Topic, TopicId},
    },
    log::{PartitionId, Query},
    record::Offset,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Every record before this is settled.
    pub start: Offset,
    /// How many records are not.
    pub lag: u64,
}

impl Broker {
    /// `None` until the group has begun on the partition.
    pub fn share_progress(&self, id: &str, partition: PartitionId) -> Option<Progress> {
        Some(self.progress_at(partition, self.state.shares.partition(id, partition)?))
    }

    pub(super) fn progress_at(&self, partition: PartitionId, place: SharePartition) -> Progress {
        let (queue, bounds) = (&self.state.queues[&place.queue], self.log.bounds(partition));
        let cursor = place.cursor.max(bounds.start);
        let lag = queue.unsettled() + (bounds.durable.max(cursor) - cursor);
        Progress { start: queue.first_unsettled().unwrap_or(cursor), lag }
    }

    /// The topic and index of each partition that the group has begun on.
    pub fn share_offsets(&self, id: &str) -> impl Iterator<Item = (&Topic, u32, Progress)> {
        let places = self.state.shares.group(id).into_iter().flat_map(|group| &group.partitions);
        places.map(|(&partition, &place)| {
            let row = &self.state.partitions[&partition];
            (&self.state.topics[&row.topic], row.index, self.progress_at(partition, place))
        })
    }

    /// Has the group begin on a partition where its settings say, unless it has begun. If they name a time, this
    /// returns a search instead, and the caller passes what that finds to `begin_share_partition_at`.
    pub fn begin_share_partition(&mut self, id: &str, partition: PartitionId) -> Result<Option<Query>, ShareError> {
        if self.share_group(id)?.partitions.contains_key(&partition) {
            return Ok(None);
        }
        let kept = self.log.bounds(partition).start..self.log.bounds(partition).durable;
        let offset = match self.share_settings(id).terms.start {
            Start::Earliest => kept.start,
            Start::Latest => kept.end,
            Start::MillisAgo(age) => {
                return Ok(Some(Query { since: self.now.wall.saturating_sub(age), ..Query::new(partition, kept, 0) }));
            }
        };
        self.begin_share_partition_at(id, partition, offset).map(|()| None)
    }

    pub(super) fn begin_share_partition_at(
        &mut self,
        id: &str,
        partition: PartitionId,
        cursor: Offset,
    ) -> Result<(), ShareError> {
        if self.share_group(id)?.partitions.contains_key(&partition) {
            return Ok(());
        }
        let topic = self.state.topic_of(partition).filter(|topic| topic.listed);
        let topic = topic.ok_or(ShareError::UnknownPartition)?.id;
        if !self.state.shares.has_room() {
            return Err(ShareError::Full);
        }
        self.value_history(topic, History::Promise);
        let queue = self.add_nameless_queue(DELIVERIES_MAX);
        self.change(ShareChange::Placed(id.into(), partition, Some(SharePartition { queue, cursor })));
        Ok(())
    }

    /// Whether the group's offsets may be changed, which takes a group with no members.
    pub fn check_share_group_is_idle(&self, id: &str) -> Result<(), ShareError> {
        self.idle_share_group(id).map(drop)
    }

    /// Has an idle group start afresh from `offset`.
    pub fn reset_share_offset(&mut self, id: &str, partition: PartitionId, offset: Offset) -> Result<(), ShareError> {
        self.check_share_group_is_idle(id)?;
        self.end_share_partition(id, partition);
        self.begin_share_partition_at(id, partition, offset)
    }

    /// Has an idle group forget a topic.
    pub fn delete_share_offsets(&mut self, id: &str, topic: TopicId) -> Result<(), ShareError> {
        self.check_share_group_is_idle(id)?;
        self.end_share_topic(id, topic);
        Ok(())
    }

    pub(in crate::broker) fn delete_share_offsets_in(&mut self, topic: TopicId) {
        // Beginning on a topic makes a promise of it, so the many that come and go with AMQP clients cost no search.
        if self.state.topics[&topic].history == History::Promise {
            let ids: Vec<_> = self.state.shares.groups().map(|(id, _)| id.clone()).collect();
            ids.iter().for_each(|id| self.end_share_topic(id, topic));
        }
    }

    fn end_share_topic(&mut self, id: &str, topic: TopicId) {
        let begun = self.state.shares.group(id).into_iter().flat_map(|group| group.partitions.keys().copied());
        let ended: Vec<_> = begun.filter(|partition| self.state.partitions[partition].topic == topic).collect();
        ended.into_iter().for_each(|partition| self.end_share_partition(id, partition));
    }

    pub(super) fn end_share_partition(&mut self, id: &str, partition: PartitionId) {
        if let Some(SharePartition { queue, .. }) = self.state.shares.partition(id, partition) {
            self.sharing.locks.carve(queue, EVERYWHERE);
            self.remove_queue(queue);
            self.change(ShareChange::Placed(id.into(), partition, None));
        }
    }
}
