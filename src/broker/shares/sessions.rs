//! Share sessions: the partitions that a member reads, and the number that its next request must carry.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use tokio::sync::Notify;

use super::{
    ShareError, check_id,
    limits::{ROW_BYTES, SESSION_BYTES_MAX},
    next_epoch,
};
use crate::{
    broker::{Bell, Broker},
    log::PartitionId,
};

/// A member of a group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sharer {
    pub group: Arc<str>,
    pub member: Arc<str>,
}

/// A request's place in its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    First,
    Next(i32),
    Last,
}

struct Session {
    epoch: i32,
    partitions: BTreeSet<PartitionId>,
    /// Counts fetches, so that each partition has its turn at being read first.
    turn: usize,
    /// The bell of the connection that used it last, which goes when that closes.
    connection: Weak<Notify>,
}

#[derive(Default)]
pub struct Sessions {
    open: BTreeMap<Sharer, Session>,
    bytes: usize,
}

impl Sharer {
    pub(super) fn weight(&self) -> usize {
        ROW_BYTES + self.group.len() + self.member.len()
    }
}

impl Session {
    fn weight(&self, who: &Sharer) -> usize {
        // A tree that is filled in order has half-empty nodes.
        who.weight() + self.partitions.len() * 2 * size_of::<PartitionId>()
    }
}

impl Sessions {
    fn take(&mut self, who: &Sharer) -> Option<Session> {
        self.open.remove(who).inspect(|session| self.bytes -= session.weight(who))
    }

    fn put(&mut self, who: &Sharer, session: Session) -> Result<(), ShareError> {
        let bytes = self.bytes + session.weight(who);
        if bytes > SESSION_BYTES_MAX {
            return Err(ShareError::SessionsFull);
        }
        self.bytes = bytes;
        self.open.insert(who.clone(), session);
        Ok(())
    }
}

impl Broker {
    /// Admits a request that came over the connection with this bell. After the last, call `close_share_session`.
    pub fn step_share_session(&mut self, who: &Sharer, step: Step, connection: &Bell) -> Result<(), ShareError> {
        check_id(&who.group).and(check_id(&who.member))?;
        let (sessions, connection) = (&mut self.sharing.sessions, Arc::downgrade(connection));
        match (step, sessions.open.get_mut(who)) {
            (Step::First, _) => {
                sessions.take(who);
                sessions.put(who, Session { epoch: 1, partitions: BTreeSet::new(), turn: 0, connection })
            }
            (_, None) => Err(ShareError::NoSession),
            (Step::Last, Some(_)) => Ok(()),
            (Step::Next(epoch), Some(session)) if epoch == session.epoch => {
                (session.epoch, session.connection) = (next_epoch(epoch), connection);
                Ok(())
            }
            (Step::Next(_), Some(_)) => Err(ShareError::SessionEpoch),
        }
    }

    /// Changes the partitions of a session, and returns them all in the order in which to read them this time.
    pub fn steer_share_session(
        &mut self,
        who: &Sharer,
        added: &[PartitionId],
        forgotten: &[PartitionId],
    ) -> Result<Vec<PartitionId>, ShareError> {
        let mut session = self.sharing.sessions.take(who).ok_or(ShareError::NoSession)?;
        session.partitions.extend(added);
        forgotten.iter().for_each(|partition| _ = session.partitions.remove(partition));
        session.partitions.retain(|&partition| self.state.topic_of(partition).is_some_and(|topic| topic.listed));
        let mut round = Vec::from_iter(session.partitions.iter().copied());
        round.rotate_left(session.turn.checked_rem(session.partitions.len()).unwrap_or(0));
        session.turn = session.turn.wrapping_add(1);
        self.sharing.sessions.put(who, session).map(|()| round)
    }

    /// Ends a session, and releases what its member holds.
    pub fn close_share_session(&mut self, who: &Sharer) {
        self.sharing.sessions.take(who);
        self.release_locks_of(who);
    }

    pub(super) fn close_orphaned_sessions(&mut self) {
        let orphans = self.sharing.sessions.open.iter().filter(|(_, session)| session.connection.strong_count() == 0);
        for who in orphans.map(|(who, _)| who.clone()).collect::<Vec<_>>() {
            self.close_share_session(&who);
        }
    }
}
