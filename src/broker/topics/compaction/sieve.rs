//! Which records one pass keeps.

use std::{cell::Cell, ops::Range};

use bytes::Bytes;

use super::{Compacted, latest::Latest};
use crate::{
    broker::{topics::owed::OffsetSet, transactions::Aborted},
    log::{self, Extent, PartitionId, Segments},
    record::{Batch, Offset, OpenBatch, Record, split_batches},
};

pub struct Sieve {
    /// Readers by offset begin here.
    pub start: Offset,
    /// The records whose keys are learned. Nothing after them is touched.
    pub dirty: Range<Offset>,
    pub tombstones_go_before: Offset,
    pub owed: OffsetSet,
    pub aborted: Aborted,
    pub latest: Latest,
    /// What is stored once the pass has ended.
    pub progress: Compacted,
    pub has_new_tombstones: bool,
}

/// Transactions' markers count as tombstones here: both stay for a while, for readers that are under way.
enum Verdict {
    Keep,
    Tombstone,
    /// Because of the record at this offset, which may be its own.
    Needless(Offset),
}

impl Sieve {
    /// Blocks. Learns the keys of a segment's dirty records. Where there is no room for one, `dirty` ends.
    pub fn learn(&mut self, segments: &Segments, partition: PartitionId, segment: &Extent) -> log::Result<()> {
        let (start, end) = (self.dirty.start, Cell::new(self.dirty.end));
        let is_dirty = |offsets: Range<Offset>| start < offsets.end && offsets.start < end.get();
        segments.for_each_chunk(partition, segment, is_dirty, |_, batches| {
            for batch in split_batches(batches).filter(|batch| !self.aborted.hides(Batch::stored(batch))) {
                for record in OpenBatch::stored(batch).records() {
                    if let Some(key) = record.key.filter(|_| (start..end.get()).contains(&record.offset))
                        && !self.latest.note(key, record.offset)
                    {
                        end.set(record.offset);
                    }
                }
            }
            Ok(())
        })?;
        self.dirty.end = end.get();
        Ok(())
    }

    pub fn sift(&mut self, batch: Bytes) -> Option<Bytes> {
        if Batch::stored(&batch).base() >= self.dirty.end {
            return Some(batch);
        }
        let batch = OpenBatch::stored(batch);
        let (is_marker, is_hidden) = (batch.view().is_control(), self.aborted.hides(batch.view()));
        batch.retain(|record| {
            let verdict = match (is_marker, is_hidden) {
                _ if record.offset >= self.dirty.end => Verdict::Keep,
                (true, _) => Verdict::Tombstone,
                (false, true) => Verdict::Needless(record.offset),
                (false, false) => self.judge(record),
            };
            self.keeps(record.offset, verdict)
        })
    }

    fn judge(&self, record: &Record<'_>) -> Verdict {
        let Some(key) = record.key else { return Verdict::Needless(record.offset) };
        match self.latest.of(key) {
            Some(latest) if latest > record.offset => Verdict::Needless(latest),
            _ if record.value.is_none() => Verdict::Tombstone,
            _ => Verdict::Keep,
        }
    }

    /// The pass's last record always stays, so that a reader in any gap has something to advance to.
    fn keeps(&mut self, offset: Offset, verdict: Verdict) -> bool {
        let is_owed = self.owed.contains(offset);
        let is_wanted = match verdict {
            Verdict::Keep => true,
            Verdict::Tombstone => {
                self.has_new_tombstones |= offset >= self.dirty.start;
                offset >= self.tombstones_go_before
            }
            Verdict::Needless(cause) => {
                if is_owed {
                    self.progress.spare(offset, cause);
                }
                false
            }
        };
        (is_wanted && offset >= self.start) || is_owed || offset + 1 == self.dirty.end
    }
}
