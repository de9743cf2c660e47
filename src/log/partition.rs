//! One partition: its segments, and the newest batches, which are in memory.

use std::{collections::VecDeque, ops::Range};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::frame;
use crate::record::{Batch, Offset, Timestamp};

/// What a batch in memory costs beyond its bytes.
const BATCH_OVERHEAD: usize = 96;
/// Bounds the size of a segment's index.
const CHUNKS_PER_SEGMENT_MAX: u32 = 4096;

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

/// A stretch of a segment file: one chunk, or all of them.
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

    pub fn end_position(&self) -> u64 {
        self.position + self.length
    }
}

/// Batches with the place that has been chosen for them.
#[derive(Debug)]
pub struct Chunk {
    pub extent: Extent,
    pub batches: Vec<Bytes>,
}

#[derive(Clone, Debug)]
pub struct Recent {
    pub bytes: Bytes,
    pub end: Offset,
    pub appended: Timestamp,
}

impl Recent {
    pub fn view(&self) -> Batch<'_> {
        Batch::stored(&self.bytes)
    }

    pub fn weight(&self) -> usize {
        self.bytes.len() + BATCH_OVERHEAD
    }
}

/// The file being filled. After a restart there is none, so a file with a torn end is never written again.
#[derive(Clone, Copy, Debug)]
pub struct Active {
    pub file: FileId,
    length: u64,
    chunks: u32,
    first_append: Timestamp,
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
    pub active: Option<Active>,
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
        self.end = Batch::stored(&bytes).end();
        let recent = Recent { bytes, end: self.end, appended };
        let weight = recent.weight();
        self.tail.push_back(recent);
        weight
    }

    /// The batches in memory, from the one that holds `offset`.
    #[inline]
    pub fn tail_from(&self, offset: Offset) -> impl Iterator<Item = &Recent> + Clone {
        self.tail.range(self.tail.partition_point(|recent| recent.end <= offset)..)
    }

    /// The first offset in memory.
    #[inline]
    pub fn tail_start(&self) -> Offset {
        self.tail.front().map_or(self.end, |recent| recent.view().base())
    }

    pub fn weight_between(&self, offsets: Range<Offset>) -> usize {
        self.tail_from(offsets.start).take_while(|recent| recent.end <= offsets.end).map(Recent::weight).sum()
    }

    /// Gives every batch that has none its place in a segment, in chunks of about `chunk_bytes`.
    pub fn plan(&mut self, chunk_bytes: usize, next_file: &mut FileId) -> Vec<Chunk> {
        let (mut chunks, mut active) = (Vec::new(), self.active);
        let mut waiting = self.tail_from(self.planned).peekable();
        while let Some(&first) = waiting.peek() {
            let has_room = |file: &Active| {
                file.length < self.roll.bytes
                    && file.chunks < CHUNKS_PER_SEGMENT_MAX
                    && first.appended - file.first_append < self.roll.millis
            };
            let mut file = active.filter(has_room).unwrap_or_else(|| {
                next_file.0 += 1;
                Active { file: FileId(next_file.0 - 1), length: 0, chunks: 0, first_append: first.appended }
            });
            let (base, end, last_append) = (first.view().base(), first.end, first.appended);
            let (position, max_timestamp) = (file.length, Timestamp::MIN);
            let mut extent = Extent { file: file.file, position, length: 0, base, end, max_timestamp, last_append };
            let (mut batches, mut size) = (Vec::new(), 0);
            let in_time = |recent: &Recent| recent.appended - file.first_append < self.roll.millis;
            while let Some(recent) =
                waiting.next_if(|next| size == 0 || (size + next.bytes.len() <= chunk_bytes && in_time(next)))
            {
                extent.end = recent.end;
                extent.max_timestamp = extent.max_timestamp.max(recent.view().max_timestamp());
                extent.last_append = extent.last_append.max(recent.appended);
                size += recent.bytes.len();
                batches.push(recent.bytes.clone());
            }
            extent.length = frame::padded(size) as u64;
            (file.length, file.chunks) = (extent.end_position(), file.chunks + 1);
            active = Some(file);
            chunks.push(Chunk { extent, batches });
        }
        drop(waiting);
        self.writing.extend(chunks.iter().map(|chunk| chunk.extent));
        (self.active, self.planned, self.unplanned) = (active, self.end, 0);
        chunks
    }

    /// Counts a chunk as part of its segment.
    pub fn add_chunk(&mut self, chunk: Extent) {
        match self.segments.back_mut().filter(|segment| segment.file == chunk.file) {
            None => self.segments.push_back(chunk),
            Some(segment) => {
                (segment.length, segment.end) = (chunk.end_position(), chunk.end);
                segment.max_timestamp = segment.max_timestamp.max(chunk.max_timestamp);
                segment.last_append = segment.last_append.max(chunk.last_append);
            }
        }
    }

    /// Lets the batches before `offset` leave memory, and returns their weight.
    pub fn evict(&mut self, offset: Offset) -> usize {
        let count = self.tail.partition_point(|recent| recent.end <= offset);
        let weight = self.tail.drain(..count).map(|recent| recent.weight()).sum();
        if self.tail.capacity() > 4 * self.tail.len() + 4 {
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
