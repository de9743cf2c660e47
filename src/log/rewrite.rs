//! Rewriting segments without the records that are no longer wanted. Those that stay keep their offsets.

use std::ops::Range;

use bytes::Bytes;

use super::{
    Log, PartitionId, Result, Segments,
    commit::SegmentWrite,
    frame::{self, Blocks},
    memory::Entry,
    partition::{Chunk, Extent, FileId},
    retention::Removal,
};
use crate::record::{Batch, Offset, Timestamp, split_batches};

/// How much is gathered before it is written and synced.
const WRITE_CHUNKS: usize = 32;

/// Neighbouring segments of one partition, on their way into one new file.
#[derive(Clone, Debug)]
pub struct Rewrite {
    partition: PartitionId,
    old: Vec<Extent>,
    file: FileId,
    chunk_bytes: usize,
}

impl Log {
    /// The partition's segments that are whole on disk, oldest first.
    pub fn segments(&self, id: PartitionId) -> impl Iterator<Item = &Extent> {
        let partition = self.partitions.get(&id);
        partition.into_iter().flat_map(|p| p.segments.iter().take_while(|segment| segment.end <= p.durable))
    }

    /// Those of `segments` that are in no file that was begun after `begun_by` and is still being filled.
    pub fn closed_segments(&self, id: PartitionId, begun_by: Timestamp) -> impl Iterator<Item = &Extent> {
        let open = self.active.get(&id.stripe()).filter(|active| active.first_append > begun_by);
        self.segments(id).take_while(move |segment| open.is_none_or(|open| open.file != segment.file))
    }

    /// Sends the partition's next chunks to a new file, if they would have gone to this one.
    pub fn seal(&mut self, id: PartitionId, file: FileId) {
        if self.is_active(id, file) {
            self.active.remove(&id.stripe());
        }
    }

    /// Begins on all the segments that hold any of `offsets`. `None` if there are none, or if one is being written to
    /// or has outgrown the range.
    pub fn begin_rewrite(&mut self, id: PartitionId, offsets: Range<Offset>) -> Option<Rewrite> {
        let partition = self.partitions.get(&id)?;
        let overlaps = |segment: &&Extent| offsets.start < segment.end && segment.base < offsets.end;
        let old: Vec<_> = partition.segments.iter().filter(overlaps).copied().collect();
        let end = offsets.end.min(partition.durable);
        let is_settled = |segment: &Extent| segment.end <= end && !self.is_growing(id, segment.file);
        let last = old.last().filter(|_| old.iter().all(is_settled))?;
        self.seal(id, last.file);
        self.next_file.0 += 1;
        Some(Rewrite { partition: id, old, file: FileId(self.next_file.0 - 1), chunk_bytes: self.limits.chunk })
    }

    /// Puts what [`Segments::rewrite`] made in place of the old segments, unless retention took one meanwhile.
    /// Returns whether it did.
    pub fn finish_rewrite(&mut self, rewrite: Rewrite, new: Option<Extent>) -> bool {
        let (id, old) = (rewrite.partition, &rewrite.old);
        let present = self.segments(id).skip_while(|segment| **segment != old[0]).take(old.len());
        if !present.eq(old) {
            self.abandon_rewrite(rewrite, new);
            return false;
        }
        for &segment in old {
            self.evict(id, segment.end);
            self.record(id, Entry::Dropped(segment.file));
            self.remove_after_commit(id, segment);
        }
        if let Some(segment) = new {
            self.record(id, Entry::Rewritten(segment));
        }
        true
    }

    /// Removes what [`Segments::rewrite`] made. The old segments stay.
    pub fn abandon_rewrite(&mut self, Rewrite { partition, .. }: Rewrite, new: Option<Extent>) {
        self.group.removals.extend(new.map(|segment| Removal { partition, segment, is_last_in_file: true }));
        self.group.urgent = true;
    }
}

impl Segments {
    /// Blocks. Passes each batch of each chunk that `is_wanted` through `keep`, and writes what that returns. The
    /// result is the new segment, which is durable, or `None` if nothing was kept.
    pub fn rewrite(
        &self,
        rewrite: &Rewrite,
        is_wanted: impl Fn(Range<Offset>) -> bool,
        mut keep: impl FnMut(Bytes) -> Option<Bytes>,
    ) -> Result<Option<Extent>> {
        let mut output =
            Output { segments: self, rewrite, chunks: Vec::new(), size: 0, whole: None, blocks: Blocks::default() };
        let copied = rewrite.old.iter().try_for_each(|segment| {
            self.for_each_chunk(rewrite.partition, segment, &is_wanted, |chunk, batches| {
                split_batches(batches)
                    .filter_map(&mut keep)
                    .try_for_each(|batch| output.push(&batch, chunk.last_append))
            })
        });
        let outcome = copied.and_then(|()| output.write()).map(|()| output.whole);
        if outcome.is_err() {
            let segment = Extent { file: rewrite.file, ..rewrite.old[0] };
            self.release(Removal { partition: rewrite.partition, segment, is_last_in_file: true });
        }
        outcome
    }
}

struct Output<'a> {
    segments: &'a Segments,
    rewrite: &'a Rewrite,
    chunks: Vec<Chunk>,
    /// Of the last chunk's batches.
    size: usize,
    /// What has been written.
    whole: Option<Extent>,
    blocks: Blocks,
}

impl Output<'_> {
    fn push(&mut self, bytes: &[u8], last_append: Timestamp) -> Result<()> {
        let batch = Batch::stored(bytes);
        let (base, end, max_timestamp) = (batch.base(), batch.end(), batch.max_timestamp());
        let mut added =
            Extent { file: self.rewrite.file, position: 0, length: 0, base, end, max_timestamp, last_append };
        if self.chunks.is_empty() || self.size + bytes.len() > self.rewrite.chunk_bytes {
            if self.chunks.len() >= WRITE_CHUNKS {
                self.write()?;
            }
            added.position =
                self.chunks.last().map(|chunk| chunk.extent).or(self.whole).map_or(0, |last| last.end_position());
            self.chunks.push(Chunk { partition: self.rewrite.partition, extent: added, batches: Vec::new() });
            self.size = 0;
        }
        let chunk = self.chunks.last_mut().expect("one has just been begun");
        self.size += bytes.len();
        chunk.extent.absorb(&added);
        chunk.extent.length = frame::padded(self.size) as u64;
        // A copy, so that a small batch does not hold on to the whole chunk that it was read in.
        chunk.batches.push(Bytes::copy_from_slice(bytes));
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        let chunks = std::mem::take(&mut self.chunks);
        for Chunk { extent, .. } in &chunks {
            self.whole.get_or_insert(Extent { length: 0, ..*extent }).absorb(extent);
        }
        let write = SegmentWrite { stripe: self.rewrite.partition.stripe(), chunks, previous: None };
        self.segments.write(&write, &mut self.blocks)
    }
}
