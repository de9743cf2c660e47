//! Committed offsets: who may write them, and when they go.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    GroupChange, GroupError, GroupState, Identity, Outcomes,
    classic::Subscriptions,
    limits::{NAME_BYTES_MAX, OFFSET_METADATA_BYTES_MAX, OFFSET_RETENTION},
    saved::{SavedGroup, SavedOffset},
};
use crate::{
    broker::{
        Broker,
        topics::{History, Topic, TopicId},
    },
    log::PartitionId,
};

/// What a client commits. It is handed back as it came, so the offset need not be one that the partition has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Box<str>,
}

pub struct GroupOffset<'a> {
    pub topic: &'a Topic,
    pub index: u32,
    pub committed: &'a Committed,
    /// How many records a reader that resumed here would have yet to read.
    pub lag: u64,
}

impl Broker {
    /// Stores those of the offsets that are fit to be stored, in one change. An id may be empty here, as in Kafka.
    pub fn commit_offsets(
        &mut self,
        id: &str,
        from: Identity,
        generation: i32,
        mut offsets: Vec<(PartitionId, Committed)>,
    ) -> Outcomes {
        self.admit_commit(id, from, generation)?;
        let outcomes = self.keep_fit_offsets(id, &mut offsets);
        self.unstage_offsets(id, offsets.iter().map(|&(partition, _)| partition));
        self.store_offsets(id, offsets);
        Ok(outcomes)
    }

    /// A producer need not say which member it works for, and may go on while the group hands out its assignments.
    pub(in crate::broker) fn admit_transactional_commit(
        &mut self,
        id: &str,
        from: Identity,
        generation: i32,
    ) -> Result<(), GroupError> {
        let is_anonymous = generation < 0 && from.member_id.is_empty() && from.instance_id.is_none();
        match self.admit_commit(id, from, generation) {
            Err(GroupError::UnknownMember) if is_anonymous => Ok(()),
            Err(GroupError::RebalanceInProgress) => Ok(()),
            Err(GroupError::StaleEpoch | GroupError::NotFound) => Err(GroupError::IllegalGeneration),
            outcome => outcome,
        }
    }

    /// A member must be up to date, and anyone may commit for an empty group.
    fn admit_commit(&mut self, id: &str, from: Identity, generation: i32) -> Result<(), GroupError> {
        if id.len() > NAME_BYTES_MAX {
            return Err(GroupError::InvalidGroupId);
        }
        if self.is_share_group(id) {
            return Err(GroupError::OtherProtocol);
        }
        if generation >= 0 && self.listing(id).is_none() {
            return Err(GroupError::NotFound);
        }
        match self.consumer_group(id) {
            Some(group) if generation < 0 && group.members.is_empty() => Ok(()),
            Some(group) => group.check_epoch(from.member_id, generation),
            None => self.groups.admit_commit(id, from, generation, self.now.instant),
        }
    }

    /// Leaves only the offsets that may be stored, and returns the outcome for each that there was.
    pub(in crate::broker) fn keep_fit_offsets(
        &self,
        id: &str,
        offsets: &mut Vec<(PartitionId, Committed)>,
    ) -> Vec<Result<(), GroupError>> {
        let mut outcomes = Vec::with_capacity(offsets.len());
        offsets.retain(|(partition, new)| outcomes.push_mut(self.check_offset(id, *partition, new)).is_ok());
        outcomes
    }

    pub(in crate::broker) fn store_offsets(&mut self, id: &str, offsets: Vec<(PartitionId, Committed)>) {
        for (partition, _) in &offsets {
            self.value_history(self.state.partitions[partition].topic, History::Promise);
        }
        if !offsets.is_empty() {
            self.change(GroupChange::Committed { group: id.into(), offsets, at: self.now.wall });
        }
    }

    /// When there is no room, those who are already reading can still move on.
    fn check_offset(&self, id: &str, partition: PartitionId, new: &Committed) -> Result<(), GroupError> {
        let takes_no_more =
            || self.committed_offset(id, partition).is_some_and(|old| old.metadata.len() >= new.metadata.len());
        if new.metadata.len() > OFFSET_METADATA_BYTES_MAX {
            Err(GroupError::MetadataTooLarge)
        } else if self.state.groups.has_room() || takes_no_more() {
            Ok(())
        } else {
            Err(GroupError::OffsetsFull)
        }
    }

    /// Anyone may read offsets, but one who claims to be a member of a consumer group must be up to date.
    pub fn admit_fetch(&self, id: &str, member_id: &str, epoch: i32) -> Result<(), GroupError> {
        let group = self.consumer_group(id).filter(|_| epoch >= 0 || !member_id.is_empty());
        group.map_or(Ok(()), |group| group.check_epoch(member_id, epoch))
    }

    pub fn committed_offset(&self, id: &str, partition: PartitionId) -> Option<&Committed> {
        Some(&self.state.groups.get(id)?.offsets.get(&partition)?.committed)
    }

    /// In no particular order.
    pub fn group_offsets(&self, id: &str) -> impl Iterator<Item = GroupOffset<'_>> {
        let offsets = self.state.groups.get(id).into_iter().flat_map(|group| &group.offsets);
        offsets.map(|(&partition, SavedOffset { committed, .. })| {
            let (row, bounds) = (&self.state.partitions[&partition], self.log.bounds(partition));
            let position = u64::try_from(committed.offset).unwrap_or(0).max(bounds.start.0);
            let lag = bounds.durable.0.saturating_sub(position);
            GroupOffset { topic: &self.state.topics[&row.topic], index: row.index, committed, lag }
        })
    }

    /// Deletes offsets in topics that no member reads.
    pub fn delete_offsets(&mut self, id: &str, partitions: &[PartitionId]) -> Outcomes {
        self.listing(id).ok_or(GroupError::NotFound)?;
        let subscriptions = self.subscriptions(id);
        if subscriptions == Subscriptions::NotConsumers {
            return Err(GroupError::NotEmpty);
        }
        let check = |&partition| match self.may_read(&subscriptions, partition) {
            true => Err(GroupError::SubscribedToTopic),
            false => Ok(()),
        };
        let outcomes: Vec<_> = partitions.iter().map(check).collect();
        let allowed = partitions.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok()).map(|(&it, _)| it);
        let mut present: Vec<_> = allowed.collect();
        self.unstage_offsets(id, present.iter().copied());
        present.retain(|&partition| self.committed_offset(id, partition).is_some());
        if !present.is_empty() {
            self.change(GroupChange::OffsetsDeleted(id.into(), present));
        }
        Ok(outcomes)
    }

    pub(in crate::broker) fn delete_offsets_in(&mut self, topic: TopicId) {
        // A commit makes a promise of a topic, so the many that come and go with AMQP clients cost no search.
        if self.state.topics[&topic].history == History::Promise {
            self.delete_offsets_chosen_by(|broker, _, group| {
                group.offsets.keys().copied().filter(|id| broker.state.partitions[id].topic == topic).collect()
            });
        }
    }

    /// Drops the offsets that have been out of use for their retention, and then the groups that have nothing left.
    pub(super) fn expire_offsets(&mut self) {
        let cutoff = self.now.wall - OFFSET_RETENTION.as_millis() as i64;
        self.delete_offsets_chosen_by(|broker, id, group| {
            let in_use = match broker.listing(id).map_or(GroupState::Empty, |listing| listing.state) {
                GroupState::Empty => group.settled_at > cutoff,
                GroupState::Stable | GroupState::Assigning | GroupState::Reconciling => false,
                GroupState::PreparingRebalance | GroupState::CompletingRebalance => true,
            };
            let subscriptions = broker.subscriptions(id);
            let old = group.offsets.iter().filter(|(_, offset)| !in_use && offset.at <= cutoff).map(|(&id, _)| id);
            old.filter(|&partition| !broker.may_read(&subscriptions, partition)).collect()
        });
        let is_unused = |id: &str| self.groups.get(id).is_none() && !self.has_consumers(id);
        let spent = self.state.groups.iter().filter(|(id, it)| it.offsets.is_empty() && is_unused(id));
        for id in spent.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.forget_group(&id);
        }
    }

    fn delete_offsets_chosen_by(&mut self, choose: impl Fn(&Self, &str, &SavedGroup) -> Vec<PartitionId>) {
        let chosen = self.state.groups.iter().map(|(id, group)| (id, choose(self, id, group)));
        let chosen: Vec<_> = chosen.filter(|(_, it)| !it.is_empty()).map(|(id, it)| (Arc::clone(id), it)).collect();
        for (id, partitions) in chosen {
            self.change(GroupChange::OffsetsDeleted(id, partitions));
        }
    }

    fn subscriptions(&self, id: &str) -> Subscriptions<'_> {
        if let Some(group) = self.consumer_group(id) {
            return Subscriptions::Topics(self.topics_read_by(group).collect());
        }
        self.groups.get(id).map_or_else(|| Subscriptions::Topics(Default::default()), |group| group.subscriptions())
    }

    fn may_read(&self, subscriptions: &Subscriptions, partition: PartitionId) -> bool {
        self.state.topic_of(partition).is_some_and(|topic| subscriptions.may_include(&topic.name))
    }
}
