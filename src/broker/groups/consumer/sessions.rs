//! When each member is given up on. None of this is stored: after a restart, every member's time starts again.

use std::time::Instant;

use foldhash::HashMap;

use super::{Consumer, targets::Survey};
use crate::broker::{Broker, groups::limits::CONSUMER_SESSION_TIMEOUT};

/// Has the groups that have members.
#[derive(Debug, Default)]
pub struct ConsumerSessions(HashMap<String, LiveGroup>);

#[derive(Debug, Default)]
struct LiveGroup {
    sessions: HashMap<String, Session>,
    survey: Survey,
}

#[derive(Debug)]
struct Session {
    expires: Instant,
    /// When it must have let go of the partitions that it is revoking.
    revoke_by: Option<Instant>,
}

impl ConsumerSessions {
    /// A member that `has_stepped` has done what it was last asked, so its time to revoke starts again.
    pub(super) fn renew(&mut self, id: &str, member_id: &str, member: &Consumer, has_stepped: bool, now: Instant) {
        let sessions = &mut self.group(id).sessions;
        let running = sessions.get(member_id).and_then(|session| session.revoke_by).filter(|_| !has_stepped);
        let is_revoking = !member.progress.revoking.is_empty();
        let revoke_by = is_revoking.then(|| running.unwrap_or(now + member.profile.rebalance_timeout));
        sessions.insert(member_id.to_owned(), Session { expires: now + CONSUMER_SESSION_TIMEOUT, revoke_by });
    }

    pub(super) fn end(&mut self, id: &str, member_id: &str) {
        let sessions = &mut self.group(id).sessions;
        sessions.remove(member_id);
        if sessions.is_empty() {
            self.0.remove(id);
        }
    }

    pub(super) fn survey(&mut self, id: &str) -> &mut Survey {
        &mut self.group(id).survey
    }

    fn group(&mut self, id: &str) -> &mut LiveGroup {
        self.0.entry(id.to_owned()).or_default()
    }
}

impl Broker {
    pub(in crate::broker) fn start_consumers(&mut self) {
        for (id, group) in self.state.consumer_groups.iter() {
            for (member_id, member) in &group.members {
                self.consumers.renew(id, member_id, member, false, self.now.instant);
            }
        }
    }

    /// Removes the members that have fallen silent, or have held on to partitions for too long.
    pub(in crate::broker) fn expire_consumers(&mut self) {
        let now = self.now.instant;
        let overdue = self.consumers.0.iter().flat_map(|(id, group)| {
            let overdue =
                group.sessions.iter().filter(|(_, it)| it.expires.min(it.revoke_by.unwrap_or(it.expires)) <= now);
            overdue.map(move |(member_id, _)| (id.clone(), member_id.clone()))
        });
        for (id, member_id) in overdue.collect::<Vec<_>>() {
            tracing::info!(group = id, member_id, "removed a group member that did not answer in time");
            self.remove_consumer(&id, member_id);
        }
    }
}
