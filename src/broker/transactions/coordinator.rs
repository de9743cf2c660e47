//! The life of a transactional id: who holds it, and how its transactions begin and end.

use std::sync::Arc;

use super::{
    Incarnation, LedgerChange, Phase, TransactionChange, TransactionError, Transactor,
    limits::{ABORTS_MAX, ID_RETENTION_MILLIS, IDLE_BYTES_MAX, LAST_EPOCH, OPEN_BYTES_MAX, TIMEOUTS_MILLIS},
    saved::Scope,
};
use crate::{
    broker::{Broker, Change, groups::limits::NAME_BYTES_MAX},
    log::PartitionId,
    record::{NewBatch, Verdict},
};

/// Who a request says that it is from.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub id: &'a str,
    pub incarnation: Incarnation,
}

/// The two ways in which a client runs its transactions. Each request's version tells which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// It adds each partition and group before it writes there, and keeps its epoch.
    Explicit,
    /// KIP-890: a write adds its own partition, and each end raises the epoch, which shuts out any late write.
    Implicit,
}

impl Broker {
    pub fn transactor(&self, id: &str) -> Option<&Transactor> {
        self.state.transactors.get(id)
    }

    /// In no particular order.
    pub fn transactors(&self) -> impl Iterator<Item = (&Arc<str>, &Transactor)> {
        self.state.transactors.iter()
    }

    /// Gives the id to a producer, and aborts what its last holder left open. A producer that says who it `was` takes
    /// the id from nobody but itself.
    pub fn init_transactor(
        &mut self,
        id: &str,
        timeout_millis: i32,
        was: Option<Incarnation>,
    ) -> Result<Incarnation, TransactionError> {
        check_id(id)?;
        if !TIMEOUTS_MILLIS.contains(&timeout_millis) {
            return Err(TransactionError::InvalidTimeout);
        }
        let current = match self.transactor(id) {
            None => Incarnation { producer: self.new_producer_id(), epoch: 0 },
            Some(row) if was.is_some() && was != Some(row.current) && was != row.previous => {
                return Err(TransactionError::Fenced);
            }
            Some(row @ Transactor { phase: Phase::Fresh, .. }) if was.is_some() && was == row.previous => {
                return Ok(row.current);
            }
            Some(_) => self.conclude_and_fence(id, Verdict::Abort),
        };
        let row = Transactor { current, previous: was, timeout_millis, phase: Phase::Fresh, since: self.now.wall };
        self.change(TransactionChange::Entered(row).of(id));
        Ok(current)
    }

    /// Begins a transaction, unless one is open.
    pub fn add_to_transaction(&mut self, claim: Claim, partitions: &[PartitionId]) -> Result<(), TransactionError> {
        let scope = self.check_claim(claim)?.scope();
        let is_new = |partition: &PartitionId| scope.is_none_or(|scope| !scope.partitions.contains(partition));
        let new: Vec<_> = partitions.iter().copied().filter(is_new).collect();
        if !new.is_empty() {
            self.grow_transaction(claim.id, TransactionChange::PartitionsAdded(new))?;
        }
        Ok(())
    }

    /// Lets a write through only if its transaction's end will reach the partition. Any other would stay open for ever.
    pub(in crate::broker) fn admit_write(
        &mut self,
        claim: Claim,
        dialect: Dialect,
        partition: PartitionId,
    ) -> Result<(), TransactionError> {
        let is_added = self.check_claim(claim)?.scope().is_some_and(|scope| scope.partitions.contains(&partition));
        match (is_added, dialect) {
            (true, _) => Ok(()),
            (false, Dialect::Explicit) => Err(TransactionError::NotAdded),
            (false, Dialect::Implicit) => self.add_to_transaction(claim, &[partition]),
        }
    }

    /// Returns who the producer is from now on. An end may be repeated, but not reversed.
    pub fn end_transaction(
        &mut self,
        claim: Claim,
        dialect: Dialect,
        verdict: Verdict,
    ) -> Result<Incarnation, TransactionError> {
        if let Some(row) = self.transactor(claim.id)
            && dialect == Dialect::Implicit
            && row.previous == Some(claim.incarnation)
        {
            return match (&row.phase, verdict) {
                (&Phase::Ended(ended), _) if ended == verdict => Ok(row.current),
                (Phase::Ended(Verdict::Commit), Verdict::Abort) => Err(TransactionError::NotOpen),
                _ => Err(TransactionError::Fenced),
            };
        }
        match (&self.check_claim(claim)?.phase, dialect, verdict) {
            (Phase::Open(_), Dialect::Explicit, _) => {
                self.conclude(claim.id, verdict, claim.incarnation);
                self.enter(claim.id, Phase::Ended(verdict), claim.incarnation);
            }
            (&Phase::Ended(ended), Dialect::Explicit, _) if ended == verdict => {}
            // A client that aborts cannot know whether any of its writes arrived, or will.
            (Phase::Open(_), Dialect::Implicit, _) | (_, Dialect::Implicit, Verdict::Abort) => {
                let next = self.conclude_and_fence(claim.id, verdict);
                self.enter(claim.id, Phase::Ended(verdict), next);
                return Ok(next);
            }
            (Phase::Fresh | Phase::Ended(_), ..) => return Err(TransactionError::NotOpen),
        }
        Ok(claim.incarnation)
    }

    /// Aborts the transactions that have timed out, and forgets idle ids.
    pub(in crate::broker) fn tick_transactions(&mut self) {
        while let Some((deadline, id)) = self.state.transactors.open.first() {
            if deadline > self.now.wall {
                self.wake_at_wall(deadline);
                break;
            }
            tracing::info!(transactional_id = %id, "aborting a transaction that has timed out");
            let next = self.conclude_and_fence(&id, Verdict::Abort);
            self.enter(&id, Phase::Ended(Verdict::Abort), next);
        }
        while let Some((used, id)) = self.state.transactors.idle.first()
            && (used + ID_RETENTION_MILLIS <= self.now.wall || self.state.transactors.idle.bytes > IDLE_BYTES_MAX)
        {
            self.change(TransactionChange::Forgotten.of(&id));
        }
    }

    pub(super) fn check_claim(&self, claim: Claim) -> Result<&Transactor, TransactionError> {
        check_id(claim.id)?;
        let row = self.transactor(claim.id).filter(|row| row.current.producer == claim.incarnation.producer);
        let row = row.ok_or(TransactionError::UnknownProducer)?;
        (row.current == claim.incarnation).then_some(row).ok_or(TransactionError::Fenced)
    }

    /// Adds to the open transaction, which begins here if there is none.
    pub(super) fn grow_transaction(&mut self, id: &str, growth: TransactionChange) -> Result<(), TransactionError> {
        let row = self.held(id);
        let begins = row.scope().is_none();
        if self.state.transactors.open.bytes >= OPEN_BYTES_MAX
            || (begins && self.state.ledgers.abort_count() >= ABORTS_MAX)
        {
            return Err(TransactionError::Full);
        }
        if begins {
            let (current, deadline) = (row.current, self.now.wall + i64::from(row.timeout_millis));
            self.enter(id, Phase::Open(Scope::default()), current);
            self.wake_at_wall(deadline);
        }
        self.change(growth.of(id));
        Ok(())
    }

    fn held(&self, id: &str) -> &Transactor {
        self.transactor(id).expect("the id was checked")
    }

    fn enter(&mut self, id: &str, phase: Phase, current: Incarnation) {
        let &Transactor { current: before, timeout_millis, .. } = self.held(id);
        let previous = (before != current).then_some(before);
        let row = Transactor { current, previous, timeout_millis, phase, since: self.now.wall };
        self.change(TransactionChange::Entered(row).of(id));
    }

    /// Concludes under the next epoch, and returns the incarnation that follows.
    fn conclude_and_fence(&mut self, id: &str, verdict: Verdict) -> Incarnation {
        let current = self.held(id).current;
        let raised = Incarnation { epoch: current.epoch + 1, ..current };
        self.conclude(id, verdict, raised);
        if raised.epoch <= LAST_EPOCH { raised } else { Incarnation { producer: self.new_producer_id(), epoch: 0 } }
    }

    /// Writes the markers and the offsets of the open transaction, if there is one. The caller enters the next phase.
    fn conclude(&mut self, id: &str, verdict: Verdict, Incarnation { producer, epoch }: Incarnation) {
        let Some(Scope { partitions, groups }) = self.held(id).scope().cloned() else { return };
        for partition in partitions {
            // A deleted topic stays until its open transactions have ended, but not for one that wrote nothing to it.
            if self.state.topic_of(partition).is_none() {
                continue;
            }
            let marker = self.log.bounds(partition).end;
            self.append_to_be_routed(partition, NewBatch::marker(producer, epoch, verdict, self.now.wall));
            if self.state.ledgers.opened_by(partition, producer).is_some() {
                self.change(Change::Ledger(partition, LedgerChange::Closed { producer, marker, verdict }));
            }
        }
        if verdict == Verdict::Commit {
            groups.into_iter().for_each(|(group, offsets)| self.commit_staged(&group, offsets));
        }
    }
}

fn check_id(id: &str) -> Result<(), TransactionError> {
    (1..=NAME_BYTES_MAX).contains(&id.len()).then_some(()).ok_or(TransactionError::InvalidId)
}
