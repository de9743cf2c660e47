//! The one request with which a member joins, stays, acknowledges and leaves.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Assignor, Consumer, ConsumerChange, ConsumerGroup, Partitions,
    member::{Profile, Progress},
};
use crate::broker::{
    Broker,
    groups::{
        GroupError, Identity, check_id,
        limits::{GROUP_BYTES_MAX, MEMBERS_MAX, MEMBERSHIP_BYTES_MAX, NAME_BYTES_MAX},
    },
};

/// The epoch of a member that is new, or has lost its partitions and starts again.
pub const JOINING: i32 = 0;
/// The epoch of a member that goes for good.
pub const LEAVING: i32 = -1;
/// The epoch of a static member that means to come back. Its partitions wait for it for a session.
pub const PAUSING: i32 = -2;

/// What is `None` has not changed since the member's last heartbeat.
#[derive(Clone, Debug, Default)]
pub struct ConsumerHeartbeat<'a> {
    pub from: Identity<'a>,
    pub epoch: i32,
    pub client_id: &'a str,
    pub client_host: &'a str,
    pub rack_id: Option<&'a str>,
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<BTreeSet<String>>,
    /// One that [`NamePattern`](super::NamePattern) takes. The empty one ends the subscription by pattern.
    pub pattern: Option<&'a str>,
    pub assignor: Option<Assignor>,
    pub owned: Option<Partitions>,
}

#[derive(Debug, PartialEq)]
pub struct Standing {
    pub epoch: i32,
    /// All that the member may own, unless it is sure to know already.
    pub assignment: Option<Partitions>,
}

impl ConsumerHeartbeat<'_> {
    /// A client says everything again after an error or a timeout, when it may have missed an answer.
    fn is_full(&self) -> bool {
        self.rebalance_timeout.is_some() && (self.topics.is_some() || self.pattern.is_some()) && self.owned.is_some()
    }

    fn update(&self, mut profile: Profile) -> Profile {
        let text = |new: Option<&str>, old: Option<String>| new.map(str::to_owned).or(old);
        let subscription = &mut profile.subscription;
        subscription.pattern = text(self.pattern, subscription.pattern.take()).filter(|it| !it.is_empty());
        subscription.assignor = self.assignor.or(subscription.assignor);
        if let Some(topics) = &self.topics {
            subscription.topics.clone_from(topics);
        }
        Profile {
            instance_id: text(self.from.instance_id, profile.instance_id),
            rack_id: text(self.rack_id, profile.rack_id),
            client_id: self.client_id.to_owned(),
            client_host: self.client_host.to_owned(),
            rebalance_timeout: self.rebalance_timeout.unwrap_or(profile.rebalance_timeout),
            subscription: profile.subscription,
        }
    }
}

impl Broker {
    pub fn consumer_heartbeat(&mut self, id: &str, beat: &ConsumerHeartbeat) -> Result<Standing, GroupError> {
        check_id(id)?;
        if beat.epoch != JOINING && self.consumer_group(id).is_none() {
            return Err(GroupError::NotFound);
        }
        match beat.epoch {
            LEAVING => self.dismiss_consumer(id, beat.from)?,
            PAUSING => self.pause_consumer(id, beat.from)?,
            _ => {
                self.admit_consumer(id, beat)?;
                self.update_targets(id);
                return Ok(self.reconcile(id, beat));
            }
        }
        Ok(Standing { epoch: beat.epoch, assignment: None })
    }

    fn pause_consumer(&mut self, id: &str, who: Identity) -> Result<(), GroupError> {
        let progress = self.state.consumer_groups[id].member(who)?.progress.clone();
        let progress = Progress { epoch: PAUSING, revoking: Partitions::new(), ..progress };
        self.change_consumers(id, ConsumerChange::Progressed(who.member_id.to_owned(), progress));
        self.renew_consumer(id, who.member_id, true);
        Ok(())
    }

    /// Makes the sender a member with the profile that it gives, or changes nothing.
    fn admit_consumer(&mut self, id: &str, beat: &ConsumerHeartbeat) -> Result<(), GroupError> {
        let (unfounded, member_id) = (ConsumerGroup::default(), beat.from.member_id);
        let is_founding = self.consumer_group(id).is_none();
        if is_founding {
            self.check_founding(id)?;
        }
        let group = self.consumer_group(id).unwrap_or(&unfounded);
        let earlier = earlier_self(group, beat)?;
        let old_profile = earlier.map(|(_, member)| &member.profile);
        let profile = beat.update(old_profile.cloned().unwrap_or_default());

        let is_too_long = |name: &str| name.len() > NAME_BYTES_MAX;
        if is_too_long(member_id) || [beat.from.instance_id, beat.rack_id].into_iter().flatten().any(is_too_long) {
            return Err(GroupError::NameTooLong);
        }
        let growth = profile.weight().saturating_sub(old_profile.map_or(0, Profile::weight));
        let room_in_all = MEMBERSHIP_BYTES_MAX.saturating_sub(self.state.consumer_groups.weight());
        let room = room_in_all.min(GROUP_BYTES_MAX.saturating_sub(group.weight()));
        if growth > room || (earlier.is_none() && group.members.len() >= MEMBERS_MAX) {
            return Err(GroupError::Full);
        }

        let is_news = old_profile != Some(&profile);
        if let Some(old) = earlier.map(|(old, _)| old.to_owned()).filter(|old| old != member_id) {
            self.consumers.end(id, &old);
            self.change_consumers(id, ConsumerChange::Succeeded { old, new: member_id.to_owned() });
        }
        if is_founding {
            self.start_offset_retention(id);
        }
        if is_news {
            self.change_consumers(id, ConsumerChange::Profiled(member_id.to_owned(), profile));
        }
        Ok(())
    }

    /// A classic group that is empty changes its protocol and keeps its offsets.
    fn check_founding(&self, id: &str) -> Result<(), GroupError> {
        if self.is_share_group(id) || self.groups.get(id).is_some() {
            return Err(GroupError::OtherProtocol);
        }
        self.check_room_for_group(id)
    }

    fn reconcile(&mut self, id: &str, beat: &ConsumerHeartbeat) -> Standing {
        let (group, member_id) = (&self.state.consumer_groups[id], beat.from.member_id);
        let member = &group.members[member_id];
        let step = member.step(group.assignment_epoch, beat.owned.as_ref(), |partition| group.is_free(partition));
        let (before, after) = (&member.progress, step.as_ref().unwrap_or(&member.progress));
        let has_changed = step.is_some() && after.assigned != before.assigned;
        let must_tell = has_changed || beat.is_full() || beat.epoch != before.epoch || beat.epoch == JOINING;
        let standing = Standing { epoch: after.epoch, assignment: must_tell.then(|| after.assigned.clone()) };
        let has_stepped = step.is_some();
        if let Some(progress) = step {
            self.change_consumers(id, ConsumerChange::Progressed(member_id.to_owned(), progress));
        }
        self.renew_consumer(id, member_id, has_stepped);
        standing
    }

    fn renew_consumer(&mut self, id: &str, member_id: &str, has_stepped: bool) {
        let member = &self.state.consumer_groups[id].members[member_id];
        self.consumers.renew(id, member_id, member, has_stepped, self.now.instant);
    }
}

/// The member that the sender is or takes the place of, with its id. `None` for a newcomer.
fn earlier_self<'a>(
    group: &'a ConsumerGroup,
    beat: &ConsumerHeartbeat<'a>,
) -> Result<Option<(&'a str, &'a Consumer)>, GroupError> {
    let member_id = beat.from.member_id;
    if beat.epoch != JOINING {
        let member = group.member(beat.from)?;
        member.progress.check_heartbeat(beat.epoch, beat.owned.as_ref())?;
        return Ok(Some((member_id, member)));
    }
    let known = group.members.get(member_id);
    match beat.from.instance_id.and_then(|it| group.holder_of(it)).filter(|&holder| holder != member_id) {
        None => Ok(known.map(|member| (member_id, member))),
        Some(holder) if known.is_none() && group.members[holder].progress.epoch == PAUSING => {
            Ok(Some((holder, &group.members[holder])))
        }
        Some(_) => Err(GroupError::UnreleasedInstance),
    }
}
