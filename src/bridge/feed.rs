//! Reading for one destination: its partitions in turn, through the route's filter.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use super::destination::{Origin, Parcel};
use crate::{
    broker::{
        Bell, Fetched, READ_BYTES, Shard,
        routes::{OutletId, Stretch},
    },
    log::{self, Query},
    record::{Offset, OpenBatch, Record},
    routing::Rule,
};

const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

pub struct Feed {
    shard: Arc<Shard>,
    outlet: OutletId,
    rule: Arc<Rule>,
    bell: Bell,
}

/// What one read brought.
pub struct Chunk {
    pub origin: Arc<Origin>,
    /// All that the read covered.
    pub offsets: Range<Offset>,
    /// Those of them that are to be sent, in order.
    wanted: VecDeque<Offset>,
    fetched: Fetched,
}

impl Feed {
    /// Starts from the stored cursors.
    pub fn new(shard: Arc<Shard>, outlet: OutletId, rule: Arc<Rule>) -> Self {
        let bell = Bell::default();
        shard.lock().follow(outlet, bell.clone());
        Self { shard, outlet, rule, bell }
    }

    /// Waits until there is something to read. A read that fails is tried again: no record is ever passed over unseen.
    pub async fn next(&self) -> Chunk {
        loop {
            // Reads from memory never wait, so a backlog would otherwise keep this worker to itself.
            tokio::task::yield_now().await;
            let stretch = self.shard.lock().next_stretch(self.outlet);
            let Some(stretch) = stretch else {
                self.bell.notified().await;
                continue;
            };
            match self.read(stretch).await {
                Ok(Some(chunk)) => return chunk,
                Ok(None) => {}
                Err(error) => {
                    tracing::error!(%error, "cannot read the log; will try again");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    /// `None` if the read only looked for the route's start.
    async fn read(&self, stretch: Stretch) -> log::Result<Option<Chunk>> {
        let query = Query::new(stretch.partition, stretch.offsets.clone(), READ_BYTES);
        if let Some(since) = stretch.since {
            let found = self.shard.find_by_time(Query { since, ..query }).await?;
            self.shard.lock().start_route_at(self.outlet, &stretch, found.map(|(offset, _)| offset));
            return Ok(None);
        }
        let fetched = Fetched::open(query.clone(), self.shard.read(query).await?);
        let offsets = fetched.offsets();
        let aborted = {
            let mut broker = self.shard.lock();
            broker.mark_read(self.outlet, stretch.partition, offsets.end);
            broker.aborted(stretch.partition, offsets.clone())
        };

        let is_owed = |offset| {
            let owed = stretch.owed.get(stretch.owed.partition_point(|owed| owed.end <= offset));
            owed.is_some_and(|owed| owed.start <= offset)
        };
        let wanted = fetched.committed(&aborted).filter(|record| is_owed(record.offset) && self.rule.matches(record));
        let wanted = wanted.map(|record| record.offset).collect();
        let Stretch { partition, topic, topic_uuid, index, .. } = stretch;
        Ok(Some(Chunk { origin: Origin { partition, topic, topic_uuid, index }.into(), offsets, wanted, fetched }))
    }
}

impl Chunk {
    /// The records that are to be sent.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut wanted = self.wanted.iter().peekable();
        let records = self.fetched.batches.iter().flat_map(OpenBatch::records);
        records.filter(move |record| wanted.next_if_eq(&&record.offset).is_some())
    }

    /// The offsets around them, which need no sending.
    pub fn passed_over(&self) -> impl Iterator<Item = Range<Offset>> {
        let starts = [self.offsets.start].into_iter().chain(self.wanted.iter().map(|&offset| offset + 1));
        let ends = self.wanted.iter().copied().chain([self.offsets.end]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|offsets| !offsets.is_empty())
    }

    /// Takes out a copy of the next record to be sent.
    pub fn take(&mut self) -> Option<Parcel> {
        let offset = self.wanted.pop_front()?;
        let record = self.fetched.batch_with(offset).and_then(|batch| batch.seek(offset));
        Some(Parcel { origin: self.origin.clone(), record: record.expect("a wanted record was read").into() })
    }
}
