//! A group's offsets inside a transaction. They are staged with it, and the group has them only once it commits.

use std::collections::BTreeMap;

use super::{Claim, Dialect, TransactionChange, TransactionError, saved::Staged};
use crate::{
    broker::{
        Broker,
        groups::{Committed, Identity, Outcomes},
    },
    log::PartitionId,
};

impl Broker {
    /// Begins a transaction, unless one is open.
    pub fn add_group_to_transaction(&mut self, claim: Claim, group: &str) -> Result<(), TransactionError> {
        if !self.has_added(claim, group)? {
            self.grow_transaction(claim.id, TransactionChange::OffsetsStaged(group.into(), Vec::new()))?;
        }
        Ok(())
    }

    /// The transaction may refuse the producer, and then the group may refuse the member or single offsets.
    pub fn stage_offsets(
        &mut self,
        claim: Claim,
        dialect: Dialect,
        group: &str,
        from: Identity,
        generation: i32,
        mut offsets: Vec<(PartitionId, Committed)>,
    ) -> Result<Outcomes, TransactionError> {
        if !self.has_added(claim, group)? && dialect == Dialect::Explicit {
            return Err(TransactionError::NotAdded);
        }
        let admitted = self.admit_transactional_commit(group, from, generation);
        let outcomes = admitted.map(|()| self.keep_fit_offsets(group, &mut offsets));
        if outcomes.is_ok() {
            self.grow_transaction(claim.id, TransactionChange::OffsetsStaged(group.into(), offsets))?;
        }
        Ok(outcomes)
    }

    /// Whether an open transaction may yet replace the group's offset.
    pub fn is_offset_unstable(&self, group: &str, partition: PartitionId) -> bool {
        self.state.transactors.staged(group).any(|(_, offsets)| offsets.contains_key(&partition))
    }

    /// The later word on an offset wins, so a commit or a deletion overrules what was staged before it.
    pub(in crate::broker) fn unstage_offsets(
        &mut self,
        group: &str,
        partitions: impl Iterator<Item = PartitionId> + Clone,
    ) {
        self.unstage_before(group, partitions.map(|partition| (partition, u64::MAX)));
    }

    fn unstage_before(&mut self, group: &str, turns: impl Iterator<Item = (PartitionId, u64)> + Clone) {
        let changes = self.state.transactors.staged(group).filter_map(|(id, offsets)| {
            let overruled =
                turns.clone().filter(|(partition, turn)| offsets.get(partition).is_some_and(|it| it.turn < *turn));
            let overruled: Vec<_> = overruled.map(|(partition, _)| partition).collect();
            (!overruled.is_empty()).then(|| TransactionChange::OffsetsUnstaged(group.into(), overruled).of(id))
        });
        for change in changes.collect::<Vec<_>>() {
            self.change(change);
        }
    }

    pub(in crate::broker) fn unstage_all_offsets(&mut self, group: &str) {
        let staged = self.state.transactors.staged(group).flat_map(|(_, offsets)| offsets.keys().copied());
        self.unstage_offsets(group, staged.collect::<Vec<_>>().into_iter());
    }

    pub(super) fn commit_staged(&mut self, group: &str, mut offsets: BTreeMap<PartitionId, Staged>) {
        offsets.retain(|&partition, _| self.state.topic_of(partition).is_some_and(|topic| topic.listed));
        self.unstage_before(group, offsets.iter().map(|(&partition, staged)| (partition, staged.turn)));
        self.store_offsets(
            group,
            offsets.into_iter().map(|(partition, staged)| (partition, staged.committed)).collect(),
        );
    }

    fn has_added(&self, claim: Claim, group: &str) -> Result<bool, TransactionError> {
        Ok(self.check_claim(claim)?.scope().is_some_and(|scope| scope.groups.contains_key(group)))
    }
}
