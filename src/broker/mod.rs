//! Every rule, once. [`Broker`] is plain code with no socket and no clock; [`Shard`] is the shell that runs it.
//!
//! A method decides against the state and emits changes, which are journalled and applied. Recovery applies the same
//! changes. A listener holds its reply until the commit that has them is durable.

pub mod arguments;
mod committer;
mod errands;
pub mod exchanges;
pub mod groups;
mod metrics;
pub mod names;
pub mod queues;
mod refusal;
pub mod routes;
mod shard;
pub mod shares;
mod shelf;
mod state;
pub mod topics;
pub mod transactions;

#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

pub use committer::Committer;
pub use errands::{Fetched, READ_BYTES};
pub use metrics::ShardMetrics;
pub use refusal::Refusal;
pub use shard::{Locked, Shard};
pub use shelf::Shelf;
use state::{Change, State};
use tokio::sync::Notify;
use uuid::Uuid;

use crate::{
    log::{Commit, CommitId, Log, Receipt, disk::Space},
    record::Timestamp,
};

/// How the broker wakes a task that waits for it. A ring may be spurious, so the task then looks for itself.
pub type Bell = Arc<Notify>;

/// How often retention runs.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

/// The time, as the shell last told it.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For what is stored.
    pub wall: Timestamp,
    /// For timeouts, which a change of the clock must not set off.
    pub instant: Instant,
}

pub struct Broker {
    id: Uuid,
    state: State,
    log: Log,
    now: Now,
    space: Space,
    next_sweep: Instant,
    /// When the shell will next call `tick`, and the bell that brings that forward.
    alarm: (Instant, Bell),
    /// To be rung once the lock is released.
    ringing: Vec<Bell>,
    changes_last: bool,
    awaiting_commit: VecDeque<(CommitId, Bell)>,
    watchers: topics::Watchers,
    thinned: topics::Thinned,
    activity: queues::Activity,
    sharing: shares::Sharing,
    errands: errands::Errands,
    consumers: groups::consumer::ConsumerSessions,
    groups: groups::LiveGroups,
}

impl Broker {
    fn new(id: Uuid, state: State, log: Log, space: Space, now: Now) -> Self {
        let mut broker = Self {
            id,
            state,
            log,
            now,
            space,
            next_sweep: now.instant,
            alarm: (now.instant, Bell::default()),
            changes_last: true,
            ringing: Vec::new(),
            awaiting_commit: VecDeque::new(),
            watchers: topics::Watchers::default(),
            thinned: topics::Thinned::default(),
            activity: queues::Activity::default(),
            sharing: shares::Sharing::default(),
            errands: errands::Errands::default(),
            consumers: groups::consumer::ConsumerSessions::default(),
            groups: groups::LiveGroups::default(),
        };
        broker.start_topics();
        broker.start_ledgers();
        broker.start_exchanges();
        broker.start_queues();
        broker.start_consumers();
        broker.start_groups();
        broker
    }

    /// Names this data directory for good.
    pub fn id(&self) -> Uuid {
        self.id
    }

    pub fn now(&self) -> Now {
        self.now
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn space(&self) -> Space {
        self.space
    }

    /// The one way in which lasting state changes.
    fn change(&mut self, change: impl Into<Change>) {
        let change = change.into();
        self.log.journal(&change, self.changes_last);
        self.state.apply(change);
    }

    /// Runs a command about one thing. Unless that `lasts` through a restart, its changes take no sync.
    fn changing<T>(&mut self, lasts: bool, command: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.changes_last, lasts);
        let result = command(self);
        self.changes_last = outer;
        result
    }

    /// Asks for a commit of all that has been decided so far, and for `bell` to ring when that is durable.
    pub fn commit_and_ring(&mut self, bell: &Bell) -> CommitId {
        let commit = self.log.commit_soon();
        if commit > self.log.durable() {
            self.awaiting_commit.push_back((commit, bell.clone()));
        }
        commit
    }

    fn take_commit(&mut self) -> Option<Commit> {
        self.log.take_commit(|image| self.state.save(image))
    }

    fn committed(&mut self, receipt: &Receipt) {
        self.log.committed(receipt);
        self.space.free = self.space.free.saturating_sub(receipt.bytes);
        while let Some((_, bell)) = self.awaiting_commit.pop_front_if(|(commit, _)| *commit <= receipt.id) {
            self.ringing.push(bell);
        }
        for &(partition, _) in &receipt.appended {
            self.state.ledgers.confirm(partition, &self.log);
            self.watchers.take(partition, &mut self.ringing);
            self.stir_routes(partition);
            self.stir_stream(partition);
        }
        if !self.state.unrouted.is_empty() {
            self.call_for(errands::Kind::Route);
        }
        if !self.state.refills.is_empty() {
            self.call_for(errands::Kind::Refill);
        }
    }

    /// Whether writers are held back for want of space. The reserve lets readers drain and retention work.
    pub fn is_disk_full(&self) -> bool {
        let reserve = (self.space.total / 20).min(1 << 30);
        self.space.free < reserve + self.log.pending_bytes() as u64
    }

    /// Does whatever has fallen due, and returns when to call it again.
    fn tick(&mut self) -> Instant {
        if self.now.instant >= self.next_sweep {
            self.next_sweep = self.now.instant + SWEEP_INTERVAL;
            self.enforce_retention();
            self.expire_producers();
            self.forget_dropped_aborts();
            self.forget_dropped_sources();
            self.expire_consumers();
            self.watchers.forget_departed();
            self.sweep_shares();
        }
        self.alarm.0 = self.next_sweep;
        self.expire_share_locks();
        self.tick_queues();
        self.tick_delays();
        self.tick_transactions();
        self.tick_groups();
        self.alarm.0
    }

    /// Has `tick` called at `deadline`, if not before.
    fn wake_at(&mut self, deadline: Instant) {
        if deadline < self.alarm.0 {
            self.alarm.0 = deadline;
            self.ringing.push(self.alarm.1.clone());
        }
    }

    fn wake_at_wall(&mut self, deadline: Timestamp) {
        let wait = Duration::from_millis(deadline.saturating_sub(self.now.wall).max(0) as u64);
        self.wake_at(self.now.instant + wait.min(SWEEP_INTERVAL));
    }
}
