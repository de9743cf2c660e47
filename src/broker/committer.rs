//! The thread that commits. Load makes the group: whatever was decided during one sync goes into the next.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use super::Shard;
use crate::{
    log::{self, Receipt, Storage},
    metrics,
};

/// How long a change that nobody waits for, such as a consumer's ack, may go without a commit.
const TICK: Duration = Duration::from_millis(100);

pub struct Committer {
    shard: Arc<Shard>,
    storage: Storage,
    next_tick: Instant,
    disk_was_full: bool,
}

impl Committer {
    pub(super) fn new(shard: Arc<Shard>, storage: Storage) -> Self {
        Self { shard, storage, next_tick: Instant::now(), disk_was_full: false }
    }

    /// Commits on this thread until `stop` is set, then leaves the directory with nothing to replay. After an error
    /// nothing more is acknowledged, and the daemon must exit.
    pub fn run(mut self, stop: &AtomicBool) -> log::Result<()> {
        self.shard.committer.get_or_init(thread::current);
        while !stop.load(Ordering::Acquire) {
            self.commit_while_wanted()?;
            thread::park_timeout(self.next_tick.saturating_duration_since(Instant::now()));
        }
        self.shard.lock().stop_queues();
        // The first checkpoint sends the larger tails to their segments, so the second waits for no later commit.
        for checkpoint_first in [false, true, true] {
            if checkpoint_first {
                self.shard.lock().log.request_checkpoint();
            }
            self.commit_while_wanted()?;
            while !self.shard.lock().log.is_settled() {
                thread::park_timeout(TICK);
                self.commit_while_wanted()?;
            }
        }
        self.storage.close()
    }

    fn commit_while_wanted(&mut self) -> log::Result<()> {
        let mut receipt: Option<Receipt> = None;
        loop {
            let space = (Instant::now() >= self.next_tick).then(|| self.storage.space()).transpose()?;
            let finished = self.storage.finished()?;
            let (commit, disk_is_full) = {
                let mut broker = self.shard.lock();
                if let Some(receipt) = &receipt {
                    broker.committed(receipt);
                }
                finished.into_iter().for_each(|work| broker.log.finished(work));
                if let Some(space) = space {
                    broker.space = space;
                    broker.log.tick();
                    self.next_tick = broker.now.instant + TICK;
                }
                (broker.take_commit(), broker.is_disk_full())
            };
            self.note_disk(disk_is_full)?;
            let Some(commit) = commit else { return Ok(()) };
            let began = Instant::now();
            receipt = Some(self.storage.commit(commit)?);
            metrics::COMMIT_SECONDS.observe(began.elapsed().as_secs_f64());
        }
    }

    fn note_disk(&mut self, is_full: bool) -> log::Result<()> {
        match (std::mem::replace(&mut self.disk_was_full, is_full), is_full) {
            (false, true) => {
                tracing::warn!("the disk is nearly full: writers are held back, readers go on");
                self.storage.shrink_journal()?;
            }
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
        Ok(())
    }
}
