//! The shell around the broker: the lock, the clock, and every way of waiting for it.

use std::{
    ops::{Deref, DerefMut},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread::Thread,
    time::{Instant, SystemTime},
};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::{Bell, Broker, Committer, Now, errands, state::State};
use crate::{
    log::{self, Batches, ColdRead, CommitId, Limits, Opened, Query, Read, Segments, Threads, disk::Disk},
    record::{Offset, OpenBatch, Timestamp},
};

/// One journal and the state that it decides.
pub struct Shard {
    broker: Mutex<Broker>,
    segments: Arc<Segments>,
    pub(super) committer: OnceLock<Thread>,
    // Copies of what the broker knows, for reading without its lock.
    durable: AtomicU64,
    has_room: AtomicBool,
    room_opened: Notify,
}

/// The broker, locked. Releasing it dispatches the queues, wakes the committer and rings the bells, once for the batch.
pub struct Locked<'a> {
    shard: &'a Shard,
    broker: Option<MutexGuard<'a, Broker>>,
}

impl Now {
    pub fn read() -> Self {
        let wall = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |age| age.as_millis() as Timestamp);
        Self { wall, instant: Instant::now() }
    }
}

impl Shard {
    /// Recovers the data directory. Nothing is committed until the [`Committer`] runs.
    pub fn open(disk: Arc<dyn Disk>) -> log::Result<(Arc<Self>, Committer)> {
        let usual = Limits::default();
        // The journal's two files must not crowd a small disk.
        let journal = disk.space().map_or(usual.journal, |space| usual.journal.min(space.total / 32));
        let Opened::<State> { id, state, log, storage, segments } =
            log::open(disk, Limits { journal, ..usual }, Threads::Own)?;
        let shard = Arc::new(Self {
            durable: log.durable().0.into(),
            broker: Broker::new(id, state, log, storage.space()?, Now::read()).into(),
            segments,
            committer: OnceLock::new(),
            has_room: true.into(),
            room_opened: Notify::new(),
        });
        Ok((shard.clone(), Committer::new(shard, storage)))
    }

    pub fn lock(&self) -> Locked<'_> {
        let mut broker = self.broker.lock();
        broker.now = Now::read();
        Locked { shard: self, broker: Some(broker) }
    }

    /// Locks once bindings have seen every Kafka record that was acknowledged before this call.
    pub async fn lock_routed(&self, bell: &Bell) -> Locked<'_> {
        let mut barrier = None;
        loop {
            {
                let mut broker = self.lock();
                let barrier = barrier.get_or_insert_with(|| broker.routing_barrier());
                if broker.has_routed(barrier, bell) {
                    return broker;
                }
            }
            bell.notified().await;
        }
    }

    /// Runs a command, and returns its result once all that it saw or did is durable.
    pub async fn call<T>(&self, command: impl FnOnce(&mut Broker) -> T) -> T {
        let bell = Bell::default();
        let (result, commit) = {
            let mut broker = self.lock();
            (command(&mut broker), broker.commit_and_ring(&bell))
        };
        self.until_durable(commit, &bell).await;
        result
    }

    #[inline]
    pub fn durable(&self) -> CommitId {
        CommitId(self.durable.load(Ordering::Acquire))
    }

    /// Waits for a commit that [`Broker::commit_and_ring`] returned for this bell.
    pub async fn until_durable(&self, commit: CommitId, bell: &Bell) {
        while self.durable() < commit {
            bell.notified().await;
        }
    }

    /// Whether writers may append. If not, they wait: the disk is full, or has yet to catch up.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.has_room.load(Ordering::Acquire)
    }

    pub async fn until_room(&self) {
        while !self.has_room() {
            let opened = self.room_opened.notified();
            if !self.has_room() {
                opened.await;
            }
        }
    }

    pub async fn read(&self, query: Query) -> log::Result<Batches> {
        let read = self.broker.lock().log.read(query);
        match read {
            Read::Hot(batches) => Ok(batches),
            Read::Cold(cold) => self.read_cold(cold).await,
        }
    }

    /// If the segment is dropped or rewritten meanwhile, the answer is what the log has in its place.
    pub async fn read_cold(&self, mut read: ColdRead) -> log::Result<Batches> {
        loop {
            if let Some(batches) = self.segments.read_cached(&read) {
                return Ok(batches);
            }
            let attempt = read.clone();
            let outcome = self.on_disk(move |segments| segments.read(&attempt)).await;
            let Some(broker) =
                outcome.is_err().then(|| self.broker.lock()).filter(|broker| !broker.log.still_has(&read))
            else {
                return outcome;
            };
            match broker.log.read(read.query) {
                Read::Hot(batches) => return Ok(batches),
                Read::Cold(again) => read = again,
            }
        }
    }

    pub(super) async fn on_disk<T: Send + 'static>(&self, job: impl FnOnce(&Segments) -> T + Send + 'static) -> T {
        let segments = self.segments.clone();
        match tokio::task::spawn_blocking(move || job(&segments)).await {
            Ok(outcome) => outcome,
            // Only a runtime that is shutting down drops the job, and it will drop this task too.
            Err(_) => std::future::pending().await,
        }
    }

    /// The first record in the query's offsets that is stamped at or after its `since`.
    pub async fn find_by_time(&self, mut query: Query) -> log::Result<Option<(Offset, Timestamp)>> {
        query.max_bytes = 0;
        while !query.offsets.is_empty() {
            let batches = self.read(query.clone()).await?;
            let next = batches.next;
            for batch in batches.split() {
                let batch = OpenBatch::stored(batch);
                let mut records = batch.records().filter(|record| query.offsets.contains(&record.offset));
                if let Some(record) = records.find(|record| record.timestamp >= query.since) {
                    return Ok(Some((record.offset, record.timestamp)));
                }
            }
            query.offsets.start = next;
        }
        Ok(None)
    }

    /// The broker's own background work, which goes on until this future is dropped.
    pub async fn run(&self) {
        let errands = errands::Kind::ALL.map(|kind| self.run_errands(kind));
        tokio::join!(
            self.keep_time(),
            self.keep_thinning(),
            self.keep_compacting(),
            futures_util::future::join_all(errands)
        );
    }

    async fn keep_time(&self) {
        let bell = self.lock().alarm.1.clone();
        loop {
            let deadline = {
                let mut broker = self.lock();
                if broker.now.instant >= broker.alarm.0 { broker.tick() } else { broker.alarm.0 }
            };
            _ = tokio::time::timeout_at(deadline.into(), bell.notified()).await;
        }
    }
}

impl Deref for Locked<'_> {
    type Target = Broker;

    #[inline]
    fn deref(&self) -> &Broker {
        self.broker.as_ref().expect("only `drop` takes the guard")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Broker {
        self.broker.as_mut().expect("only `drop` takes the guard")
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let (Some(mut broker), shard) = (self.broker.take(), self.shard) else { return };
        broker.attend_to_queues();
        let has_room = !broker.log.is_congested() && !broker.is_disk_full();
        let room_opened = has_room && !shard.has_room();
        shard.has_room.store(has_room, Ordering::Release);
        shard.durable.store(broker.log.durable().0, Ordering::Release);
        let (wants_commit, bells) = (broker.log.wants_commit(), std::mem::take(&mut broker.ringing));
        drop(broker);

        if let Some(committer) = shard.committer.get().filter(|_| wants_commit) {
            committer.unpark();
        }
        bells.iter().for_each(|bell| bell.notify_one());
        if room_opened {
            shard.room_opened.notify_waiters();
        }
    }
}
