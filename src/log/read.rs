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

    /// Picks its batches from those of `chunks` that it asks `load` for. It begins no chunk that it could use little of.
    pub(super) fn select<E>(
        &self,
        chunks: &[Extent],
        mut load: impl FnMut(&Extent) -> Result<Bytes, E>,
    ) -> Result<Batches, E> {
        let mut found = Batches::starting(self);
        let ahead = &chunks[chunks.partition_point(|chunk| chunk.end <= self.offsets.start)..];
        let wanted = ahead.iter().take_while(|chunk| chunk.base < self.offsets.end);
        for chunk in wanted.skip_while(|chunk| chunk.max_timestamp < self.since) {
            if found.size > 0 && found.size + chunk.length as usize / 2 > self.max_bytes {
                return Ok(found);
            }
            let (batches, mut taken, mut stopped) = (load(chunk)?, 0..0, false);
            while !stopped && let Some(batch) = Batch::first(&batches[taken.end..]) {
                let end = taken.end + batch.bytes().len();
                match found.offer(self, batch) {
                    Verdict::Skip => taken = end..end,
                    Verdict::Take => taken.end = end,
                    Verdict::Stop => stopped = true,
                }
            }
            found.runs.extend((!taken.is_empty()).then(|| batches.slice(taken)));
            if stopped && found.size > 0 {
                return Ok(found);
            }
        }
        found.next = found.next.max(self.offsets.end);
        Ok(found)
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
    pub query: Query,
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
enum Verdict {
    Skip,
    Take,
    Stop,
}

impl Batches {
    fn starting(query: &Query) -> Self {
        Self { next: query.offsets.start, ..Self::default() }
    }

    /// Counts the batch in, if the query takes it. The caller adds its bytes.
    fn offer(&mut self, query: &Query, batch: Batch<'_>) -> Verdict {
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
                query.offsets = query.offsets.start.max(segment.base)..cold_end.min(segment.end);
                return Read::Cold(ColdRead { sealed: !self.is_active(query.partition, segment.file), query, segment });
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
            stored.chain(recent.map(|recent| recent.max_timestamp)).max()
        });
        greatest.unwrap_or(Timestamp::MAX)
    }

    /// Whether the read's segment is still part of the log. If not, its failure only means that it came too late.
    pub fn still_has(&self, ColdRead { query, segment, .. }: &ColdRead) -> bool {
        self.partitions.get(&query.partition).is_some_and(|p| p.segments.iter().any(|kept| kept.file == segment.file))
    }

    /// Without reading the disk: about which offsets a query would bring, and the size of a record among them.
    pub fn reach(&self, query: Query) -> (Range<Offset>, u32) {
        let (from, until, max_bytes) = (query.offsets.start, query.offsets.end, query.max_bytes as u64);
        let (offsets, size) = match self.read(query) {
            Read::Hot(found) => {
                let base = found.runs.first().map_or(found.next, |batch| Batch::stored(batch).base());
                (base.max(from)..found.next.min(until), found.size as u64 / (found.next - base).max(1))
            }
            Read::Cold(ColdRead { query, segment, .. }) => {
                let (Range { start, end }, size) = (query.offsets, segment.length / (segment.end - segment.base));
                (start..end.min(start + max_bytes.div_ceil(size.max(1))), size)
            }
        };
        (offsets, size as u32)
    }

    /// The batch that holds `offset`, if it is in memory.
    #[inline]
    pub fn recent(&self, partition: PartitionId, offset: Offset) -> Option<&Bytes> {
        let recent = self.partitions.get(&partition)?.tail_from(offset).next()?;
        (recent.view().base() <= offset).then_some(&recent.bytes)
    }
}
