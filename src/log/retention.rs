//! Letting batches go, in two steps: hidden from readers by offset, then removed once nobody is owed them.

use std::ops::Range;

use super::{
    Log, PartitionId,
    memory::Entry,
    partition::{Extent, FileId},
};
use crate::record::{Offset, Timestamp};

/// What retention keeps: segments with an append at or after `since`, while fewer than `bytes` follow them.
#[derive(Clone, Copy, Debug)]
pub struct Keep {
    pub since: Timestamp,
    pub bytes: u64,
}

/// A segment whose space can go once the commit that drops it is durable.
#[derive(Debug)]
pub(super) struct Removal {
    pub partition: PartitionId,
    pub segment: Extent,
    pub is_last_in_file: bool,
}

impl Keep {
    pub const NOTHING: Self = Self { since: Timestamp::MAX, bytes: u64::MAX };
}

impl Log {
    /// The units in which a partition's visible history goes, oldest first: each one's end, last append and size.
    pub fn history(&self, id: PartitionId) -> impl Iterator<Item = (Offset, Timestamp, u64)> + Clone {
        self.partitions.get(&id).into_iter().flat_map(|partition| {
            let segments = partition.segments.iter().map(|segment| (segment.end, segment.last_append, segment.length));
            let pending = partition.tail_from(partition.stored).map(|r| (r.end, r.appended, r.bytes.len() as u64));
            segments.chain(pending).filter(|&(end, ..)| end > partition.start && end <= partition.durable)
        })
    }

    /// Where the partition would start if it kept no more than `keep`.
    pub fn retained_from(&self, id: PartitionId, keep: Keep) -> Offset {
        let mut left: u64 =
            if keep.bytes >= i64::MAX as u64 { 0 } else { self.history(id).map(|(.., size)| size).sum() };
        let expired = self.history(id).take_while(|&(_, last_append, size)| {
            left = left.saturating_sub(size);
            last_append < keep.since || left >= keep.bytes
        });
        expired.last().map_or(self.bounds(id).start, |(end, ..)| end)
    }

    /// Hides what lies before `start` from readers by offset.
    pub fn advance_start(&mut self, id: PartitionId, start: Offset) {
        let bounds = self.bounds(id);
        if start.min(bounds.end) > bounds.start {
            self.record(id, Entry::Started(start.min(bounds.end)));
        }
    }

    /// No batch before this can still be read, even by those who are owed hidden ones.
    pub fn first_kept(&self, id: PartitionId) -> Offset {
        self.partitions.get(&id).map_or(Offset(0), |partition| {
            partition.segments.front().map_or(Offset::MAX, |segment| segment.base).min(partition.tail_start())
        })
    }

    /// Whether `reclaim` might find something to remove.
    pub fn has_hidden(&self, id: PartitionId) -> bool {
        self.partitions.get(&id).is_some_and(|partition| {
            let first_pending = partition.tail_from(partition.stored).next().map(|recent| recent.end);
            partition
                .segments
                .front()
                .map(|segment| segment.end)
                .or(first_pending)
                .is_some_and(|end| end <= partition.start)
        })
    }

    /// Removes the hidden segments, and the hidden batches that are in none yet, unless part of one `is_owed`.
    pub fn reclaim(&mut self, id: PartitionId, is_owed: impl Fn(Range<Offset>) -> bool) {
        let Some(partition) = self.partitions.get(&id) else { return };
        let hidden_end = partition.start.min(partition.durable);
        let hidden = partition.segments.iter().take_while(|segment| segment.end <= hidden_end);
        let unowed: Vec<_> = hidden
            .filter(|segment| !is_owed(segment.offsets()) && !self.is_growing(id, segment.file))
            .copied()
            .collect();

        let partition = self.partitions.unsaved_row(&id);
        let pending = partition.tail_from(partition.stored).take_while(|_| partition.writing.is_empty());
        let forgotten = pending.take_while(|r| r.end <= hidden_end && !is_owed(r.view().base()..r.end)).last();
        // Forgetting evicts all that came before too. That is safe, because it is all durable.
        if let Some(until) = forgotten.map(|recent| recent.end) {
            let weight = partition.weight_between(partition.planned..until);
            (partition.planned, partition.unplanned) = (until, partition.unplanned - weight);
            self.weights.unplanned -= weight;
            self.record(id, Entry::Forgotten(until));
        }
        for segment in unowed {
            self.record(id, Entry::Dropped(segment.file));
            self.remove_after_commit(id, segment);
        }
    }

    pub(super) fn remove_after_commit(&mut self, partition: PartitionId, segment: Extent) {
        let is_last_in_file = !self.file_users.contains_key(&segment.file);
        self.group.removals.push(Removal { partition, segment, is_last_in_file });
    }

    /// Whether a chunk is on its way into the file.
    pub(super) fn is_growing(&self, id: PartitionId, file: FileId) -> bool {
        let members = id.stripe().members().filter_map(|member| self.partitions.get(&member));
        members.flat_map(|member| &member.writing).any(|chunk| chunk.file == file)
    }

    /// Forgets a partition of which `reclaim` has left nothing.
    pub fn remove(&mut self, id: PartitionId) {
        if let Some(partition) = self.partitions.get(&id) {
            assert!(partition.segments.is_empty() && partition.stored == partition.end);
            self.evict(id, Offset::MAX);
            self.record(id, Entry::Removed);
        }
    }
}
