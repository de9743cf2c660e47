//! One member of a classic group: its session, and the request it is waiting on.

use std::mem;
use std::time::Instant;

use bytes::Bytes;

use super::messages::{Joined, MemberSummary, Profile, Reply, Synced, answer};
use crate::broker::groups::GroupError;

#[derive(Debug)]
pub(super) struct Member {
    pub profile: Profile,
    pub assignment: Bytes,
    /// It has not yet asked for this generation's assignment.
    pub owes_sync: bool,
    /// `None` while the group keeps it waiting, as it cannot send heartbeats then.
    pub expires: Option<Instant>,
    waiting: Waiting,
}

#[derive(Debug, Default)]
pub(super) enum Waiting {
    #[default]
    Nothing,
    Join(Reply<Joined>),
    Sync(Reply<Synced>),
}

impl Member {
    pub fn new(profile: Profile, assignment: Bytes, now: Instant) -> Self {
        let expires = Some(now + profile.session_timeout);
        Self { profile, assignment, owes_sync: false, expires, waiting: Waiting::Nothing }
    }

    pub fn is_static(&self) -> bool {
        self.profile.instance_id.is_some()
    }

    pub fn has_joined(&self) -> bool {
        matches!(self.waiting, Waiting::Join(_))
    }

    pub fn awaits_assignment(&self) -> bool {
        matches!(self.waiting, Waiting::Sync(_))
    }

    pub fn renew_session(&mut self, now: Instant) {
        if matches!(self.waiting, Waiting::Nothing) {
            self.expires = Some(now + self.profile.session_timeout);
        }
    }

    /// Holds a request. One that it repeats, as a client does after losing its connection, is turned away.
    pub fn wait(&mut self, waiting: Waiting, now: Instant) {
        self.refuse(GroupError::RebalanceInProgress, now);
        self.waiting = waiting;
        self.expires = None;
    }

    /// Takes the request that it is waiting on, to be answered. Its session runs again from now.
    pub fn release(&mut self, now: Instant) -> Waiting {
        let waiting = mem::take(&mut self.waiting);
        if !matches!(waiting, Waiting::Nothing) {
            self.renew_session(now);
        }
        waiting
    }

    pub fn refuse(&mut self, error: GroupError, now: Instant) {
        match self.release(now) {
            Waiting::Nothing => {}
            Waiting::Join(reply) => answer(reply, Err(error)),
            Waiting::Sync(reply) => answer(reply, Err(error)),
        }
    }

    pub fn summary(&self, member_id: &str, protocol: &str) -> MemberSummary {
        MemberSummary {
            member_id: member_id.to_owned(),
            instance_id: self.profile.instance_id.clone(),
            client_id: self.profile.client_id.clone(),
            client_host: self.profile.client_host.clone(),
            metadata: self.profile.metadata(protocol).cloned().unwrap_or_default(),
            assignment: self.assignment.clone(),
        }
    }
}

/// About how much memory a member takes, without its assignment.
pub(super) fn weight(member_id: &str, profile: &Profile) -> usize {
    let names = member_id.len() + profile.instance_id.as_ref().map_or(0, String::len) + profile.client_id.len();
    let protocols = profile.protocols.iter().map(|it| size_of_val(it) + it.name.len() + it.metadata.len());
    size_of::<Member>() + names + protocols.sum::<usize>()
}
