//! The consumer protocol of KIP-848, in which the broker shares out the partitions and nobody waits for a whole group.
//!
//! A change of members, subscriptions or topics raises the group's epoch, and the next heartbeat works out a target
//! for every member. Each then moves toward its own at the pace of its heartbeats: it gives up what is no longer its
//! share, enters the new epoch, and takes the rest as their owners let go. Every step is journalled.

mod assignor;
mod group;
mod heartbeat;
mod member;
mod sessions;
mod targets;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use uuid::Uuid;

pub use self::{
    assignor::Assignor,
    group::{ConsumerChange, ConsumerGroup, ConsumerGroups},
    heartbeat::{ConsumerHeartbeat, JOINING, PAUSING, Standing},
    member::Consumer,
    sessions::ConsumerSessions,
    targets::NamePattern,
};
use super::{GroupChange, GroupError, Identity, classic::Membership};
use crate::broker::{Broker, Change};

/// Each is a topic's id and an index, since a member may still hold partitions of a topic that has been deleted.
pub type Partitions = BTreeSet<(Uuid, i32)>;

impl Broker {
    /// `None` for a group of another protocol too.
    pub fn consumer_group(&self, id: &str) -> Option<&ConsumerGroup> {
        self.state.consumer_groups.get(id)
    }

    pub(super) fn has_consumers(&self, id: &str) -> bool {
        self.consumer_group(id).is_some_and(|group| !group.members.is_empty())
    }

    /// Removes a member on its own word, or an operator's, who may name a static one by instance id alone.
    pub(super) fn dismiss_consumer(&mut self, id: &str, leaver: Identity) -> Result<(), GroupError> {
        let group = &self.state.consumer_groups[id];
        let member_id = match leaver {
            Identity { member_id: "", instance_id: Some(instance_id) } => {
                group.holder_of(instance_id).ok_or(GroupError::UnknownMember)?.to_owned()
            }
            _ => group.member(leaver).map(|_| leaver.member_id.to_owned())?,
        };
        self.remove_consumer(id, member_id);
        Ok(())
    }

    fn remove_consumer(&mut self, id: &str, member_id: String) {
        self.consumers.end(id, &member_id);
        self.change_consumers(id, ConsumerChange::Left(member_id));
        if !self.has_consumers(id) {
            self.start_offset_retention(id);
        }
    }

    /// Offsets are kept in one place whatever the protocol, where they age from the last time that the group settled.
    fn start_offset_retention(&mut self, id: &str) {
        self.change(GroupChange::Settled { group: id.into(), membership: Membership::default(), at: self.now.wall });
    }

    /// Frees the id of a group that has no members, if it was of this protocol.
    pub(super) fn dissolve_consumer_group(&mut self, id: &str) {
        if self.consumer_group(id).is_some() {
            self.change_consumers(id, ConsumerChange::Dissolved);
        }
    }

    fn change_consumers(&mut self, id: &str, change: ConsumerChange) {
        self.change(Change::ConsumerGroup(id.into(), change));
    }
}
