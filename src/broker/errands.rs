//! Work for which the broker needs records that may be on disk. It names them, the shell fetches, it goes on.

use std::{collections::BTreeSet, ops::Range, time::Duration};

use super::{
    Bell, Broker, Shard,
    exchanges::{RefillId, Turn},
    queues::QueueId,
    transactions::Aborted,
};
use crate::{
    log::{Batches, PartitionId, Query},
    record::{Offset, OpenBatch, Record},
};

/// What one errand reads.
pub const READ_BYTES: usize = 256 << 10;
/// What one errand holds decompressed, beyond its last batch.
const OPEN_BYTES: usize = 2 << 20;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// Each kind runs by itself, so that a long one holds up no other.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Route,
    Page,
    DeadLetter,
    Delay,
    Refill,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Route, Self::Page, Self::DeadLetter, Self::Delay, Self::Refill];
}

#[derive(Clone, Copy, Debug)]
pub enum Job {
    /// Shows Kafka records to the bindings.
    Route,
    /// Brings back a page of a queue's list.
    Page(QueueId),
    /// Sends a queue's dead letters on.
    DeadLetter(QueueId),
    /// Brings back the page of delayed messages that begins with this turn.
    DelayPage(Turn),
    /// Routes delayed messages that are due.
    Delayed,
    /// Looks through one of a refill's partitions.
    Refill(RefillId, usize),
}

#[derive(Default)]
pub struct Errands {
    bells: [Bell; Kind::ALL.len()],
    /// Where the round of the partitions with unrouted records has come to.
    pub routing_turn: u64,
    pub refill_turn: u64,
    pub awaiting_routing: Vec<Bell>,
    /// The partitions whose unrouted records could not be read. Nobody waits for those until they can be.
    pub unreadable: BTreeSet<PartitionId>,
}

/// The batches that answered a query, opened.
pub struct Fetched {
    pub query: Query,
    pub batches: Vec<OpenBatch>,
    /// Every record that is kept, from the query's first offset up to this, is in `batches`.
    pub end: Offset,
}

impl Fetched {
    pub fn open(query: Query, found: Batches) -> Self {
        let (mut fetched, mut weight) = (Self { query, batches: Vec::new(), end: found.next }, 0);
        for batch in found.split() {
            if let Some(last) = fetched.batches.last().filter(|_| weight > OPEN_BYTES) {
                fetched.end = last.view().end();
                break;
            }
            weight += fetched.batches.push_mut(OpenBatch::stored(batch)).weight();
        }
        fetched
    }

    /// The records that the query asked for, without markers and without those that were aborted.
    pub fn committed<'a>(&'a self, aborted: &'a Aborted) -> impl Iterator<Item = Record<'a>> {
        let batches = self.batches.iter().filter(|batch| !aborted.hides(batch.view()));
        batches.flat_map(OpenBatch::records).filter(|record| self.query.offsets.contains(&record.offset))
    }

    /// Those of the query's offsets that the read covered.
    pub fn offsets(&self) -> Range<Offset> {
        self.query.offsets.start..self.end.min(self.query.offsets.end)
    }

    pub fn batch_with(&mut self, offset: Offset) -> Option<&mut OpenBatch> {
        let place = self.batches.partition_point(|batch| batch.view().end() <= offset);
        self.batches.get_mut(place)
    }

    pub fn record(&mut self, partition: PartitionId, offset: Offset) -> Option<Record<'_>> {
        (partition == self.query.partition).then(|| self.batch_with(offset)?.seek(offset))?
    }
}

impl Broker {
    pub(super) fn call_for(&mut self, kind: Kind) {
        self.ringing.push(self.errands.bells[kind as usize].clone());
    }

    /// Work takes turns and stays on its list until it is done, so a read that fails holds up only its own.
    pub(super) fn next_errand(&mut self, kind: Kind) -> Option<(Job, Query)> {
        match kind {
            Kind::Route => self.next_to_route(),
            Kind::Page => self.next_page_to_load(),
            Kind::DeadLetter => self.next_dead_letters(),
            Kind::Delay => self.next_delayed(),
            Kind::Refill => self.next_to_refill(),
        }
    }

    fn errand_failed(&mut self, job: Job, partition: PartitionId) {
        if matches!(job, Job::Route) {
            self.errands.unreadable.insert(partition);
            self.ringing.append(&mut self.errands.awaiting_routing);
        }
    }

    pub(super) fn finish_errand(&mut self, job: Job, fetched: Fetched) {
        match job {
            Job::Route => self.route_fetched(&fetched),
            Job::Page(queue) => self.install_page(queue, &fetched),
            Job::DeadLetter(queue) => self.send_dead_letters(queue, fetched),
            Job::DelayPage(first) => self.install_delay_page(first, &fetched),
            Job::Delayed => self.release_delayed(fetched),
            Job::Refill(id, cursor) => self.refill_from(id, cursor, &fetched),
        }
    }
}

impl Shard {
    pub(super) async fn run_errands(&self, kind: Kind) {
        let bell = self.lock().errands.bells[kind as usize].clone();
        loop {
            let errand = self.lock().next_errand(kind);
            let Some((job, query)) = errand else {
                bell.notified().await;
                continue;
            };
            match self.read(query.clone()).await {
                Ok(found) => {
                    let fetched = Fetched::open(query, found);
                    self.lock().finish_errand(job, fetched);
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    tracing::error!(%error, ?job, "cannot read the log; will try again");
                    self.lock().errand_failed(job, query.partition);
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }
}
