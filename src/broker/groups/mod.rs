//! Kafka's consumer groups: who is in each, and how far it has read.
//!
//! A classic rebalance is not journalled, only its outcome. So a group has a saved part, which changes through
//! [`GroupChange`] like all lasting state, and while it has members a live part, which a restart rebuilds from that.
//! The members of a [`consumer`] group are kept apart. Its offsets are here, so they outlast a change of protocol.

mod classic;
pub mod consumer;
mod error;
pub mod limits;
mod live;
mod offsets;
mod saved;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use classic::{CONSUMER_PROTOCOL_TYPE, ClassicGroup};
pub use classic::{
    Description, GroupState, Identity, Join, Joined, MemberSummary, Profile, Protocol, Reply, Sync, Synced,
};
pub use error::GroupError;
use limits::{EXPIRY_INTERVAL, NAME_BYTES_MAX};
pub(super) use live::LiveGroups;
pub use offsets::{Committed, GroupOffset};
pub(super) use saved::{GroupChange, SavedGroups};

use super::Broker;

/// The outcome for each item of a request, unless it was refused as a whole.
pub type Outcomes = Result<Vec<Result<(), GroupError>>, GroupError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupKind {
    Classic,
    Consumer,
}

pub struct Listing<'a> {
    pub id: &'a str,
    pub kind: GroupKind,
    pub state: GroupState,
    pub protocol_type: &'a str,
}

impl Broker {
    pub(super) fn start_groups(&mut self) {
        for (id, saved) in self.state.groups.iter() {
            self.groups.put(id, ClassicGroup::resume(saved.membership.clone(), self.now.instant));
        }
    }

    pub(super) fn tick_groups(&mut self) {
        let now = self.now.instant;
        for id in self.groups.due(now) {
            let _group = tracing::info_span!("group", %id).entered();
            self.with_group(&id, |group, _| group.tick(now));
        }
        if *self.groups.next_expiry.get_or_insert(now + EXPIRY_INTERVAL) <= now {
            self.groups.next_expiry = Some(now + EXPIRY_INTERVAL);
            self.expire_offsets();
        }
        self.wake_for_groups();
    }

    /// The answer may come under a later call. Whoever hears it must then wait for the commit under way.
    pub fn join_group(&mut self, id: &str, join: Join, reply: Reply<Joined>) {
        let is_taken = self.has_consumers(id) || self.is_share_group(id);
        let is_open = if is_taken { Err(GroupError::InconsistentProtocol) } else { Ok(()) };
        let now = self.now.instant;
        match check_id(id).and(is_open).and(self.check_room_for_group(id)) {
            Ok(()) => self.with_group(id, |group, room| group.join(join, reply, room, now)),
            Err(error) => classic::answer(reply, Err(error)),
        }
        if self.groups.get(id).is_some() {
            self.dissolve_consumer_group(id);
        }
    }

    /// Answers as [`join_group`](Self::join_group) does.
    pub fn sync_group(&mut self, id: &str, sync: &Sync, reply: Reply<Synced>) {
        let now = self.now.instant;
        match check_id(id) {
            Ok(()) => self.with_group(id, |group, room| group.sync(sync, reply, room, now)),
            Err(error) => classic::answer(reply, Err(error)),
        }
    }

    /// Changes nothing that lasts.
    pub fn heartbeat(&mut self, id: &str, from: Identity, generation: i32) -> Result<(), GroupError> {
        check_id(id)?;
        self.groups.heartbeat(id, from, generation, self.now.instant)
    }

    pub fn leave_group(&mut self, id: &str, leavers: &[Identity]) -> Outcomes {
        check_id(id)?;
        if self.consumer_group(id).is_some() {
            return Ok(leavers.iter().map(|&leaver| self.dismiss_consumer(id, leaver)).collect());
        }
        let now = self.now.instant;
        Ok(self.with_group(id, |group, _| group.leave(leavers, now)))
    }

    /// Whether a consumer group of either protocol has this id, or will once a transaction commits.
    pub(super) fn has_group(&self, id: &str) -> bool {
        self.listing(id).is_some() || self.state.transactors.staged(id).next().is_some()
    }

    /// In the order of their ids.
    pub fn groups(&self) -> impl Iterator<Item = Listing<'_>> {
        let saved = self.state.groups.iter().map(|(id, _)| &**id);
        let ids: BTreeSet<_> = saved.chain(self.groups.ids()).collect();
        ids.into_iter().filter_map(|id| self.listing(id))
    }

    /// Knows only classic groups.
    pub fn describe_group(&self, id: &str) -> Option<Description> {
        self.listing(id).filter(|listing| listing.kind == GroupKind::Classic)?;
        let idle = || Some(ClassicGroup::resume(self.state.groups.get(id)?.membership.clone(), self.now.instant));
        self.groups.get(id).map(ClassicGroup::describe).or_else(|| Some(idle()?.describe()))
    }

    /// Deletes a group that has no members, and its offsets.
    pub fn delete_group(&mut self, id: &str) -> Result<(), GroupError> {
        if self.listing(id).ok_or(GroupError::NotFound)?.state != GroupState::Empty {
            return Err(GroupError::NotEmpty);
        }
        self.unstage_all_offsets(id);
        self.forget_group(id);
        Ok(())
    }

    fn forget_group(&mut self, id: &str) {
        self.groups.take(id);
        self.dissolve_consumer_group(id);
        self.change(GroupChange::Deleted(id.into()));
    }

    fn check_room_for_group(&self, id: &str) -> Result<(), GroupError> {
        (self.state.groups.get(id).is_some() || self.state.groups.has_room()).then_some(()).ok_or(GroupError::Full)
    }

    fn listing<'a>(&'a self, id: &'a str) -> Option<Listing<'a>> {
        if let Some(group) = self.consumer_group(id) {
            let (state, protocol_type) = (group.state(), CONSUMER_PROTOCOL_TYPE);
            return Some(Listing { id, kind: GroupKind::Consumer, state, protocol_type });
        }
        let (state, protocol_type) = match self.groups.get(id) {
            Some(group) => (group.state(), group.protocol_type()),
            None => (GroupState::Empty, self.state.groups.get(id)?.membership.protocol_type()),
        };
        Some(Listing { id, kind: GroupKind::Classic, state, protocol_type })
    }

    /// Lets `act` change a group, given the bytes by which it may grow, and saves the membership if that settled.
    fn with_group<T>(&mut self, id: &str, act: impl FnOnce(&mut ClassicGroup, usize) -> T) -> T {
        let mut group = self.groups.take(id).unwrap_or_else(|| {
            let saved = self.state.groups.get(id).map(|saved| saved.membership.clone());
            ClassicGroup::resume(saved.unwrap_or_default(), self.now.instant)
        });
        let room = self.groups.room_for(id, &group);
        let outcome = act(&mut group, room);
        if let Some(membership) = group.take_unsaved() {
            self.change(GroupChange::Settled { group: id.into(), membership, at: self.now.wall });
        }
        self.groups.put(id, group);
        self.wake_for_groups();
        outcome
    }

    fn wake_for_groups(&mut self) {
        if let Some(deadline) = self.groups.next_deadline() {
            self.wake_at(deadline);
        }
    }
}

fn check_id(id: &str) -> Result<(), GroupError> {
    (1..=NAME_BYTES_MAX).contains(&id.len()).then_some(()).ok_or(GroupError::InvalidGroupId)
}
