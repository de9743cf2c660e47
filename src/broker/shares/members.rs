//! Who is in each share group. One node leads every partition, so each member is assigned all that it subscribes to,
//! and nobody ever waits for another to let go.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use uuid::Uuid;

use super::{
    ShareChange, ShareError, Sharer, check_id,
    limits::{MEMBER_BYTES_MAX, MEMBERS_MAX, ROW_BYTES},
    next_epoch,
};
use crate::broker::Broker;

const JOINING: i32 = 0;
const LEAVING: i32 = -1;

/// Topics, each with its number of partitions.
pub type Assignment = Vec<(Uuid, usize)>;

/// A heartbeat. What it leaves out has not changed.
pub struct Pulse {
    pub epoch: i32,
    pub rack: Option<String>,
    pub topics: Option<BTreeSet<String>>,
    pub client_id: String,
    pub client_host: String,
}

/// The answer to a heartbeat.
#[derive(Debug)]
pub struct Standing {
    pub epoch: i32,
    pub interval: Duration,
    /// Unless the member is known to have it.
    pub assignment: Option<Assignment>,
}

#[derive(Clone)]
pub struct Member {
    pub epoch: i32,
    /// Still good, since the answer that moved the member on may have been lost.
    previous_epoch: i32,
    pub rack: Option<String>,
    pub topics: BTreeSet<String>,
    pub client_id: String,
    pub client_host: String,
    pub assignment: Assignment,
    deadline: Instant,
    weight: usize,
}

#[derive(Default)]
pub struct Members {
    groups: BTreeMap<String, BTreeMap<String, Member>>,
    bytes: usize,
}

impl Members {
    fn get(&self, who: &Sharer) -> Option<&Member> {
        self.groups.get(&*who.group)?.get(&*who.member)
    }

    fn put(&mut self, who: &Sharer, mut member: Member) -> Result<(), ShareError> {
        let names = [&member.client_id, &member.client_host].into_iter().chain(&member.rack).chain(&member.topics);
        member.weight = who.weight() + names.map(|name| ROW_BYTES / 8 + name.len()).sum::<usize>();
        let old = self.get(who).map(|old| old.weight);
        let bytes = self.bytes - old.unwrap_or(0) + member.weight;
        let others = self.groups.get(&*who.group).map_or(0, BTreeMap::len) - usize::from(old.is_some());
        if bytes > MEMBER_BYTES_MAX || others >= MEMBERS_MAX {
            return Err(ShareError::Full);
        }
        self.bytes = bytes;
        self.groups.entry(who.group.to_string()).or_default().insert(who.member.to_string(), member);
        Ok(())
    }
}

impl Broker {
    pub fn share_heartbeat(&mut self, who: &Sharer, pulse: Pulse) -> Result<Standing, ShareError> {
        [&*who.group, &*who.member].into_iter().chain(pulse.rack.as_deref()).try_for_each(check_id)?;
        match pulse.epoch {
            epoch if epoch < LEAVING => return Err(ShareError::Invalid("the member epoch is negative")),
            JOINING if pulse.topics.as_ref().is_none_or(BTreeSet::is_empty) => {
                return Err(ShareError::Invalid("a member that joins must subscribe to a topic"));
            }
            JOINING => self.ensure_share_group(&who.group)?,
            _ => {}
        }
        let group_epoch = self.share_group(&who.group)?.epoch;
        let known = self.sharing.members.get(who);
        match (pulse.epoch, known) {
            (JOINING, _) => {}
            (_, None) => return Err(ShareError::UnknownMember),
            (LEAVING, Some(_)) => {
                self.remove_members(&who.group, |id, _| *id == *who.member);
                return Ok(Standing { epoch: LEAVING, interval: Duration::ZERO, assignment: None });
            }
            (epoch, Some(known)) if [known.epoch, known.previous_epoch].contains(&epoch) => {}
            (_, Some(_)) => return Err(ShareError::FencedEpoch),
        }

        let (terms, is_full) = (self.share_settings(&who.group).terms, pulse.topics.is_some());
        let topics = pulse.topics.or_else(|| Some(known?.topics.clone())).unwrap_or_default();
        let found = topics.iter().filter_map(|name| self.topic_named(name));
        let assignment: Assignment = found.map(|topic| (topic.uuid, topic.partitions.len())).collect();
        let has_changed = known.is_none_or(|known| (&known.topics, &known.assignment) != (&topics, &assignment));
        let epoch = if has_changed { next_epoch(group_epoch) } else { group_epoch };
        let member = Member {
            epoch,
            previous_epoch: pulse.epoch,
            rack: pulse.rack.or_else(|| known?.rack.clone()),
            topics,
            client_id: pulse.client_id,
            client_host: pulse.client_host,
            assignment: assignment.clone(),
            deadline: self.now.instant + terms.session_timeout,
            weight: 0,
        };
        self.sharing.members.put(who, member)?;
        if has_changed {
            self.change(ShareChange::NewEpoch(who.group.clone()));
        }
        let assignment = (is_full || epoch != pulse.epoch).then_some(assignment);
        Ok(Standing { epoch, interval: terms.heartbeat_interval, assignment })
    }

    pub fn share_epoch(&self, id: &str) -> Result<i32, ShareError> {
        Ok(self.share_group(id)?.epoch)
    }

    /// In the order of their ids.
    pub fn share_members(&self, id: &str) -> impl Iterator<Item = (&String, &Member)> + use<'_> {
        self.sharing.members.groups.get(id).into_iter().flatten()
    }

    pub(super) fn expel_silent_members(&mut self) {
        let now = self.now.instant;
        let lapsed = self.sharing.members.groups.iter().filter(|(_, all)| all.values().any(|it| it.deadline <= now));
        for id in lapsed.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.remove_members(&id, |_, member| member.deadline <= now);
        }
    }

    fn remove_members(&mut self, id: &str, is_gone: impl Fn(&str, &Member) -> bool) {
        let Members { groups, bytes } = &mut self.sharing.members;
        let members = groups.get_mut(id).expect("the group has members");
        members.extract_if(.., |id, member| is_gone(id, member)).for_each(|(_, member)| *bytes -= member.weight);
        if members.is_empty() {
            groups.remove(id);
        }
        self.change(ShareChange::NewEpoch(id.into()));
    }
}
