//! Finding batches: in memory at once, or else in a segment, by a read that may block.

use std::ops::Range;

use bytes::Bytes;

use super::{Log, PartitionId, partition::Extent};
use crate::record::{Batch, Offset, Timestamp, split_batches};

/// Asks for whole batches, from the one that holds the first offset. The first batch comes whatever its size.
#[derive(Clone, Debug)]
pub struct Query {
    pub partition: PartitionId,
    pub offsets: Range<Offset>,
    pub max_bytes: usize,
    /// Passes over the leading batches that have nothing stamped at or after this.
    pub since: Timestamp,
}

impl Query {
    pub fn new(partition: PartitionId, offsets: Range<Offset>, max_bytes: usize) -> Self {
        Self { partition, offsets, max_bytes, since: Timestamp::MIN }
    }
}

#[derive(Debug)]
pub enum Read {
    Hot(Batches),
    /// For [`super::Segments::read`].
    Cold(ColdRead),
}

#[derive(Clone, Debug)]
pub struct ColdRead {
    pub(super) query: Query,
    pub(super) segment: Extent,
    pub(super) sealed: bool,
}

/// The answer to a query. It may stop short, at the end of a segment.
#[derive(Clone, Debug, Default)]
pub struct Batches {
    /// Each holds one whole batch or more.
    pub runs: Vec<Bytes>,
    pub size: usize,
    /// Where the next query should begin.
    pub next: Offset,
}

/// What a query makes of the next batch.
pub(super) enum Verdict {
    Skip,
    Take,
    Stop,
}

impl Batches {
    pub(super) fn starting(query: &Query) -> Self {
        Self { next: query.offsets.start, ..Self::default() }
    }

    /// Counts the batch in, if the query takes it. The caller adds its bytes.
    pub(super) fn offer(&mut self, query: &Query, batch: Batch<'_>) -> Verdict {
        let first = self.size == 0;
        if batch.base() >= query.offsets.end || (!first && self.size + batch.bytes().len() > query.max_bytes) {
            return Verdict::Stop;
        }
        self.next = self.next.max(batch.end());
        if batch.end() <= query.offsets.start || (first && batch.max_timestamp() < query.since) {
            return Verdict::Skip;
        }
        self.size += batch.bytes().len();
        Verdict::Take
    }

    /// One batch at a time.
    pub fn split(self) -> impl Iterator<Item = Bytes> {
        self.runs.into_iter().flat_map(split_batches)
    }
}

impl Log {
    /// Reads whatever is still kept, even before the partition's start or past its durable end.
    pub fn read(&self, mut query: Query) -> Read {
        let mut found = Batches::starting(&query);
        let Some(partition) = self.partitions.get(&query.partition).filter(|_| !query.offsets.is_empty()) else {
            found.next = found.next.max(query.offsets.end);
            return Read::Hot(found);
        };
        let cold_end = partition.tail_start().min(query.offsets.end);
        if query.offsets.start < cold_end {
            let passed = partition.segments.partition_point(|segment| segment.end <= query.offsets.start);
            let mut candidates = partition.segments.range(passed..).take_while(|segment| segment.base < cold_end);
            if let Some(&segment) = candidates.find(|segment| segment.max_timestamp >= query.since) {
                let is_last = partition.segments.back() == Some(&segment);
                query.offsets.end = cold_end.min(segment.end);
                return Read::Cold(ColdRead { query, segment, sealed: !is_last || partition.active.is_none() });
            }
            found.next = cold_end;
        }
        for recent in partition.tail_from(query.offsets.start) {
            match found.offer(&query, recent.view()) {
                Verdict::Skip => {}
                Verdict::Take => found.runs.push(recent.bytes.clone()),
                Verdict::Stop => break,
            }
        }
        if found.size == 0 {
            found.next = found.next.max(query.offsets.end.min(partition.end));
        }
        Read::Hot(found)
    }

    /// The greatest timestamp in the segments and batches that hold the partition's visible records.
    pub fn max_timestamp(&self, id: PartitionId) -> Timestamp {
        let greatest = self.partitions.get(&id).and_then(|partition| {
            let (start, durable) = (partition.start, partition.durable);
            let stored = partition.segments.iter().filter(|segment| segment.end > start).map(|s| s.max_timestamp);
            let recent = partition.tail_from(start.max(partition.stored)).take_while(|recent| recent.end <= durable);
            stored.chain(recent.map(|recent| recent.view().max_timestamp())).max()
        });
        greatest.unwrap_or(Timestamp::MAX)
    }

    /// Whether the record at `offset` should still be there.
    pub fn keeps(&self, partition: PartitionId, offset: Offset) -> bool {
        !matches!(self.read(Query::new(partition, offset..offset + 1, 0)), Read::Hot(found) if found.size == 0)
    }

    /// The batch that holds `offset`, if it is in memory.
    #[inline]
    pub fn recent(&self, partition: PartitionId, offset: Offset) -> Option<&Bytes> {
        let recent = self.partitions.get(&partition)?.tail_from(offset).next()?;
        (recent.view().base() <= offset).then_some(&recent.bytes)
    }
}
