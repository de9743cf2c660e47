//! One partition: its segments, and the newest batches, which are in memory.

use std::{collections::VecDeque, ops::Range};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::PartitionId;
use crate::record::{Batch, Offset, Timestamp};

/// What a batch in memory costs beyond its bytes.
const BATCH_OVERHEAD: usize = 192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Default, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId(pub u64);

/// When a partition moves on to a new segment.
#[derive(Clone, Copy, Debug)]
pub struct Roll {
    pub bytes: u64,
    pub millis: i64,
}

impl Default for Roll {
    fn default() -> Self {
        Self { bytes: 128 << 20, millis: 24 * 3_600_000 }
    }
}

/// The offsets of a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// Readers by offset begin here. Queues may still be owed what lies before.
    pub start: Offset,
    /// Readers by offset stop here.
    pub durable: Offset,
    pub end: Offset,
}

/// A chunk. Or a segment: all of one partition's chunks in a file, whose `length` is then their sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub file: FileId,
    pub position: u64,
    pub length: u64,
    pub base: Offset,
    pub end: Offset,
    pub max_timestamp: Timestamp,
    pub last_append: Timestamp,
}

impl Extent {
    pub fn offsets(&self) -> Range<Offset> {
        self.base..self.end
    }

    /// Takes in what comes next.
    pub(super) fn absorb(&mut self, next: &Self) {
        (self.length, self.end) = (self.length + next.length, next.end);
        self.max_timestamp = self.max_timestamp.max(next.max_timestamp);
        self.last_append = self.last_append.max(next.last_append);
    }

    pub(super) fn end_position(&self) -> u64 {
        self.position + self.length
    }
}

/// Batches with the place that has been chosen for them.
#[derive(Debug)]
pub struct Chunk {
    pub partition: PartitionId,
    pub extent: Extent,
    pub batches: Vec<Bytes>,
}

#[derive(Clone, Debug)]
pub struct Recent {
    pub bytes: Bytes,
    pub end: Offset,
    pub appended: Timestamp,
    /// A copy, because the batch itself is seldom in the CPU's cache when this is needed.
    pub max_timestamp: Timestamp,
}

impl Recent {
    pub fn view(&self) -> Batch<'_> {
        Batch::stored(&self.bytes)
    }

    pub fn weight(&self) -> usize {
        self.bytes.len() + BATCH_OVERHEAD
    }
}

/// `stored <= planned <= taken <= end`, and each batch passes them in the opposite order.
#[derive(Debug, Default)]
pub struct Partition {
    pub start: Offset,
    pub segments: VecDeque<Extent>,
    /// Every batch from some offset on, and always those from `stored` on.
    pub tail: VecDeque<Recent>,
    /// What lies before this is in `segments`, or gone.
    pub stored: Offset,
    /// What lies before this has been given its place in a segment.
    pub planned: Offset,
    /// What lies before this belongs to a commit.
    pub taken: Offset,
    pub durable: Offset,
    pub end: Offset,
    /// The weight of the batches from `planned` on.
    pub unplanned: usize,
    /// The weight of the batches from `taken` on.
    pub fresh: usize,
    /// The chunks from `stored` to `planned`.
    pub writing: VecDeque<Extent>,
    pub roll: Roll,
    /// Whether it stands in the line of partitions with something to flush.
    pub in_line: bool,
}

/// A partition in a checkpoint.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    start: Offset,
    stored: Offset,
    end: Offset,
    segments: VecDeque<Extent>,
    carried: Vec<(Timestamp, Bytes)>,
}

impl Partition {
    pub fn bounds(&self) -> Bounds {
        Bounds { start: self.start, durable: self.durable, end: self.end }
    }

    /// Returns the batch's weight.
    pub fn push(&mut self, bytes: Bytes, appended: Timestamp) -> usize {
        let batch = Batch::stored(&bytes);
        self.end = batch.end();
        let recent = Recent { end: self.end, appended, max_timestamp: batch.max_timestamp(), bytes };
        let weight = recent.weight();
        self.tail.push_back(recent);
        weight
    }

    /// The batches in memory, from the one that holds `offset`.
    #[inline]
    pub fn tail_from(&self, offset: Offset) -> impl Iterator<Item = &Recent> + Clone {
        self.tail.range(self.batches_before(offset)..)
    }

    /// Most calls are about one end or the other, where a binary search would miss the cache at every step.
    #[inline]
    fn batches_before(&self, offset: Offset) -> usize {
        let is_before = |recent: &Recent| recent.end <= offset;
        match self.tail.iter().rev().take(4).position(is_before) {
            Some(from_the_back) => self.tail.len() - from_the_back,
            None if !self.tail.front().is_some_and(is_before) => 0,
            None => self.tail.partition_point(is_before),
        }
    }

    /// The first offset in memory.
    #[inline]
    pub fn tail_start(&self) -> Offset {
        self.tail.front().map_or(self.end, |recent| recent.view().base())
    }

    pub fn weight_between(&self, offsets: Range<Offset>) -> usize {
        self.tail_from(offsets.start).take_while(|recent| recent.end <= offsets.end).map(Recent::weight).sum()
    }

    /// Counts a chunk as part of its segment. Returns whether it begins one.
    pub fn add_chunk(&mut self, chunk: Extent) -> bool {
        let Some(segment) = self.segments.back_mut().filter(|segment| segment.file == chunk.file) else {
            self.segments.push_back(chunk);
            return true;
        };
        segment.absorb(&chunk);
        false
    }

    /// Moves the batches before `offset` to `evicted`, and returns their weight.
    pub fn evict(&mut self, offset: Offset, evicted: &mut Vec<Bytes>) -> usize {
        let count = self.tail.iter().take_while(|recent| recent.end <= offset).count();
        let weight = self.tail.range(..count).map(Recent::weight).sum();
        evicted.extend(self.tail.drain(..count).map(|recent| recent.bytes));
        if self.tail.capacity() > 4 * self.tail.len() {
            self.tail.shrink_to(2 * self.tail.len());
        }
        weight
    }

    /// The bytes that it has, or will have, on disk.
    pub fn size(&self) -> u64 {
        let planned: u64 = self.segments.iter().chain(&self.writing).map(|extent| extent.length).sum();
        planned + self.unplanned as u64
    }

    /// Its form in a checkpoint, with the batches that are in no segment if `carry`.
    pub fn save(&self, carry: bool) -> Saved {
        let pending = self.tail_from(self.stored).take_while(|_| carry);
        let carried = pending.map(|recent| (recent.appended, recent.bytes.clone())).collect();
        Saved { start: self.start, stored: self.stored, end: self.end, segments: self.segments.clone(), carried }
    }
}

impl From<Saved> for Partition {
    fn from(Saved { start, stored, end, segments, carried }: Saved) -> Self {
        let mut partition = Self { start, stored, end, segments, ..Self::default() };
        carried.into_iter().for_each(|(appended, bytes)| _ = partition.push(bytes, appended));
        partition
    }
}
