//! Rewriting a segment that is past retention with only what is still owed, so that one message does not pin it all.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::{Owed, PAGES, owed::OffsetSet};
use crate::{
    broker::{Broker, Fetched, SWEEP_INTERVAL, Shard, queues::read_page},
    log::{self, Extent, PartitionId, Query, Rewrite, Segments},
    record::{Offset, OpenBatch},
};

/// A smaller segment is not worth the work.
const BYTES_MIN: u64 = if cfg!(test) { 1 } else { 256 << 10 };
/// Most of what is owed just after its append is settled by itself within this time.
const AGE_MILLIS_MIN: i64 = 10_000;
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// What is known of the hidden segments that have been looked at, by partition and end.
#[derive(Default)]
pub(in crate::broker) struct Thinned(HashMap<(PartitionId, Offset), Look>);

struct Look {
    not_before: Instant,
    /// How many records it has, at most.
    records: u64,
}

pub(in crate::broker) struct Thinning {
    partition: PartitionId,
    segment: Extent,
    pub owed: Owed,
}

/// A thinning that is worth carrying out.
pub(in crate::broker) struct Thin {
    partition: PartitionId,
    rewrite: Rewrite,
    owed: OffsetSet,
}

impl Thinning {
    pub fn add_page(&mut self, page: &Fetched) -> bool {
        let runs = page.batches.iter().flat_map(OpenBatch::records).flat_map(|record| read_page(&record));
        runs.for_each(|run| self.owed.add(run.partition, run.offsets()));
        !page.batches.is_empty()
    }
}

impl Thin {
    pub fn write(&self, segments: &Segments) -> log::Result<Option<Extent>> {
        segments.rewrite(
            &self.rewrite,
            |offsets| self.owed.overlaps(offsets),
            |batch| OpenBatch::stored(batch).retain(|record| self.owed.contains(record.offset)),
        )
    }
}

impl Broker {
    /// The hidden segments that are due for a look.
    pub(in crate::broker) fn segments_to_thin(&mut self) -> Vec<(PartitionId, Extent)> {
        let (mut known, mut due) = (std::mem::take(&mut self.thinned.0), Vec::new());
        for (&partition, _) in self.state.partitions.iter().filter(|&(&id, _)| self.log.has_hidden(id)) {
            let start = self.log.bounds(partition).start;
            for segment in self.log.segments(partition).take_while(|segment| segment.end <= start) {
                let unseen = Look { not_before: self.now.instant, records: segment.end - segment.base };
                let look = known.remove(&(partition, segment.end)).unwrap_or(unseen);
                let is_settled = segment.last_append + AGE_MILLIS_MIN <= self.now.wall;
                if is_settled && segment.length >= BYTES_MIN && look.not_before <= self.now.instant {
                    due.push((partition, *segment));
                }
                self.thinned.0.insert((partition, segment.end), look);
            }
        }
        due.sort_unstable_by_key(|(partition, segment)| (*partition, segment.end));
        due
    }

    /// No reference to a hidden record is ever made but from one that exists, so what is owed now covers all later.
    pub(in crate::broker) fn begin_thinning(&self, partition: PartitionId, segment: Extent) -> Thinning {
        Thinning { partition, segment, owed: Owed::close_up(&self.state, partition, segment.offsets()) }
    }

    /// Goes ahead only if at least half of the records would go, so that rewriting costs no more than writing did.
    pub(in crate::broker) fn decide_thinning(&mut self, thinning: Thinning, took: Duration) -> Option<Thin> {
        let Thinning { partition, segment, owed } = thinning;
        let (look, (_, owed)) = (self.thinned.0.get_mut(&(partition, segment.end))?, owed.into_sets().pop()?);
        look.not_before = self.now.instant + RETRY_AFTER + 100 * took;
        let rewrite =
            (owed.count() <= look.records / 2).then(|| self.log.begin_rewrite(partition, segment.offsets()))??;
        Some(Thin { partition, rewrite, owed })
    }

    pub(in crate::broker) fn finish_thinning(&mut self, Thin { partition, rewrite, owed }: Thin, new: Option<Extent>) {
        let look = Look { not_before: self.now.instant + RETRY_AFTER, records: owed.count() };
        self.thinned.0.extend(new.map(|segment| ((partition, segment.end), look)));
        self.log.finish_rewrite(rewrite, new);
    }
}

impl Shard {
    pub(in crate::broker) async fn keep_thinning(&self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let due = self.lock().segments_to_thin();
            for (partition, segment) in due {
                if let Err(error) = self.thin(partition, segment).await {
                    tracing::warn!(%error, "cannot thin a segment out");
                }
                tokio::task::yield_now().await;
            }
        }
    }

    async fn thin(&self, partition: PartitionId, segment: Extent) -> log::Result<()> {
        let began = Instant::now();
        let mut thinning = self.lock().begin_thinning(partition, segment);
        for page in thinning.owed.take_pages() {
            let query = Query::new(PAGES, page..page + 1, 0);
            // A page that has gone meanwhile may have passed its references on, to where they were not seen.
            if !thinning.add_page(&Fetched::open(query.clone(), self.read(query).await?)) {
                return Ok(());
            }
            tokio::task::coop::consume_budget().await;
        }
        let Some(thin) = self.lock().decide_thinning(thinning, began.elapsed()) else { return Ok(()) };
        let (new, thin) = self.on_disk(move |segments| (thin.write(segments), thin)).await;
        self.lock().finish_thinning(thin, new?);
        Ok(())
    }
}
