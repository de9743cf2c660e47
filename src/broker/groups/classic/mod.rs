//! Kafka's classic group protocol, as a state machine without a clock.
//!
//! Members join; once all have, the leader is shown their metadata and hands back an assignment for each, which they
//! collect with a sync. Any change of membership starts another round.
//!
//! ```text
//! Empty --join--> PreparingRebalance --all joined--> CompletingRebalance --leader syncs--> Stable
//!                         ^--------------- a member joins, leaves or falls silent -------------'
//! ```

mod join;
mod member;
mod messages;
mod subscriptions;
mod sync;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use self::member::Member;
pub use self::messages::{
    Description, Generation, GroupState, Identity, Join, Joined, MemberSummary, Profile, Protocol, Reply, Sync, Synced,
    answer,
};
pub use self::subscriptions::{CONSUMER_PROTOCOL_TYPE, Subscriptions};
use super::GroupError;

/// What is saved of a stable or empty group, so that its members carry on after a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    generation: Generation,
    members: Vec<SavedMember>,
}

impl Membership {
    pub fn protocol_type(&self) -> &str {
        &self.generation.protocol_type
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SavedMember {
    id: String,
    profile: Profile,
    assignment: Bytes,
}

#[derive(Debug)]
pub struct ClassicGroup {
    state: GroupState,
    generation: Generation,
    /// Has no entry exactly when the state is `Empty`.
    members: BTreeMap<String, Member>,
    /// Ids that were handed out and have not been joined with yet, and when each lapses.
    promised_ids: BTreeMap<String, Instant>,
    /// When the group stops waiting for the joins, or the syncs, that it still lacks.
    round_ends: Option<Instant>,
    unsaved: Option<Membership>,
}

impl ClassicGroup {
    /// Every member gets a whole session in which to find the broker again.
    pub fn resume(saved: Membership, now: Instant) -> Self {
        let members = saved.members.into_iter().map(|it| (it.id, Member::new(it.profile, it.assignment, now)));
        let members: BTreeMap<_, _> = members.collect();
        Self {
            state: if members.is_empty() { GroupState::Empty } else { GroupState::Stable },
            generation: saved.generation,
            members,
            promised_ids: BTreeMap::new(),
            round_ends: None,
            unsaved: None,
        }
    }

    /// The membership, if it has settled anew since the last call. Answers given meanwhile must wait for its commit.
    pub fn take_unsaved(&mut self) -> Option<Membership> {
        self.unsaved.take()
    }

    pub fn state(&self) -> GroupState {
        self.state
    }

    pub fn protocol_type(&self) -> &str {
        &self.generation.protocol_type
    }

    /// Nobody is in the group or on the way in.
    pub fn is_idle(&self) -> bool {
        self.members.is_empty() && self.promised_ids.is_empty()
    }

    /// About how many bytes the membership takes.
    pub fn weight(&self) -> usize {
        let members = self.members.iter().map(|(id, it)| member::weight(id, &it.profile) + it.assignment.len());
        let promised = self.promised_ids.keys().map(|id| size_of::<(String, Instant)>() + id.len());
        self.generation.protocol_type.len() + members.chain(promised).sum::<usize>()
    }

    pub fn describe(&self) -> Description {
        let stable = self.state == GroupState::Stable;
        let mut members = self.summaries();
        if !stable {
            members.iter_mut().for_each(|it| (it.metadata, it.assignment) = (Bytes::new(), Bytes::new()));
        }
        Description {
            state: self.state,
            protocol_type: self.generation.protocol_type.clone(),
            protocol: if stable { self.generation.protocol.clone() } else { String::new() },
            members,
        }
    }

    /// Only ever moves the next deadline later.
    pub fn heartbeat(&mut self, identity: Identity, generation: i32, now: Instant) -> Result<(), GroupError> {
        self.current_member(identity, generation)?.renew_session(now);
        match self.state {
            GroupState::PreparingRebalance => Err(GroupError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Lets a commit through if it is from a current member, or from anyone while the group is empty. It counts as a
    /// heartbeat.
    pub fn admit_commit(&mut self, identity: Identity, generation: i32, now: Instant) -> Result<(), GroupError> {
        if generation < 0 && self.state == GroupState::Empty {
            return Ok(());
        }
        self.current_member(identity, generation)?.renew_session(now);
        match self.state {
            // Its generation is current, but it cannot know yet which partitions are its own.
            GroupState::CompletingRebalance => Err(GroupError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Removes members, at the cost of one rebalance for all. An operator names a static member by instance id alone.
    pub fn leave(&mut self, leavers: &[Identity], now: Instant) -> Vec<Result<(), GroupError>> {
        let before = self.members.len();
        let outcomes = leavers.iter().map(|&leaver| self.dismiss(leaver, now)).collect();
        self.carry_on(before, now);
        outcomes
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let sessions = self.members.values().filter_map(|member| member.expires);
        sessions.chain(self.promised_ids.values().copied()).chain(self.round_ends).min()
    }

    /// Acts on every deadline that has passed.
    pub fn tick(&mut self, now: Instant) {
        let before = self.members.len();
        let round_is_over = self.round_ends.take_if(|end| *end <= now).is_some();
        self.promised_ids.retain(|_, lapses| *lapses > now);
        self.evict(now, |member| member.expires.is_some_and(|end| end <= now) || (round_is_over && member.owes_sync));
        if round_is_over && self.state == GroupState::PreparingRebalance {
            self.complete_joins(now);
        } else {
            self.carry_on(before, now);
        }
    }

    fn dismiss(&mut self, leaver: Identity, now: Instant) -> Result<(), GroupError> {
        if self.promised_ids.remove(leaver.member_id).is_some() {
            return Ok(());
        }
        let member_id = match leaver {
            Identity { member_id: "", instance_id: Some(instance_id) } => {
                self.holder_of(instance_id).ok_or(GroupError::UnknownMember)?.to_owned()
            }
            _ => self.member(leaver).map(|_| leaver.member_id.to_owned())?,
        };
        if let Some(mut member) = self.members.remove(&member_id) {
            member.refuse(GroupError::UnknownMember, now);
        }
        Ok(())
    }

    fn evict(&mut self, now: Instant, condemned: impl Fn(&Member) -> bool) {
        for (member_id, mut member) in self.members.extract_if(.., |_, member| condemned(member)) {
            tracing::info!(member_id, "removed a group member that did not answer in time");
            member.refuse(GroupError::UnknownMember, now);
        }
    }

    /// Follows a departure: the work must be shared out again, or the round has one fewer to wait for.
    fn carry_on(&mut self, members_before: usize, now: Instant) {
        if self.members.len() < members_before || self.state == GroupState::PreparingRebalance {
            self.rebalance(now);
        }
    }

    fn member(&mut self, identity: Identity) -> Result<&mut Member, GroupError> {
        let holds_instance = |member: &Member| {
            identity.instance_id.is_none() || member.profile.instance_id.as_deref() == identity.instance_id
        };
        if !self.members.get(identity.member_id).is_some_and(holds_instance) {
            return Err(match identity.instance_id.and_then(|instance_id| self.holder_of(instance_id)) {
                Some(_) => GroupError::FencedInstance,
                None => GroupError::UnknownMember,
            });
        }
        self.members.get_mut(identity.member_id).ok_or(GroupError::UnknownMember)
    }

    fn current_member(&mut self, identity: Identity, generation: i32) -> Result<&mut Member, GroupError> {
        let is_current = generation == self.generation.number;
        let member = self.member(identity)?;
        is_current.then_some(member).ok_or(GroupError::IllegalGeneration)
    }

    /// The id of the member that now has this instance id.
    fn holder_of(&self, instance_id: &str) -> Option<&str> {
        let found = self.members.iter().find(|(_, member)| member.profile.instance_id.as_deref() == Some(instance_id));
        found.map(|(member_id, _)| member_id.as_str())
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.profile.rebalance_timeout).max().unwrap_or_default()
    }

    fn summaries(&self) -> Vec<MemberSummary> {
        self.members.iter().map(|(id, member)| member.summary(id, &self.generation.protocol)).collect()
    }

    fn save(&mut self) {
        let members = self.members.iter().map(|(id, member)| SavedMember {
            id: id.clone(),
            profile: member.profile.clone(),
            assignment: member.assignment.clone(),
        });
        self.unsaved = Some(Membership { generation: self.generation.clone(), members: members.collect() });
    }
}
