//! The log in memory, and the one way in which its lasting state changes.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    Bounds, CommitId, Image, Limits, PartitionId, Result, Roll, Stripe, Tracked,
    commit::{Checkpointing, Group},
    partition::{Extent, FileId, Partition, Saved},
    stripe::Active,
};
use crate::record::{NewBatch, Offset, Timestamp};

pub(super) const PARTITIONS_TABLE: u8 = 0;
pub(super) const NEXT_FILE_TABLE: u8 = 1;

/// A change to a partition, as the journal holds it. New kinds go at the end.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Entry {
    /// The commit's next batch.
    Appended(Timestamp),
    /// A chunk that was synced before the commit began.
    Flushed(Extent),
    /// A chunk that is written beside the commit, which is whole only if the chunk is.
    Written(Extent),
    Started(Offset),
    Dropped(FileId),
    /// The batches before this offset that are in no segment never will be.
    Forgotten(Offset),
    Removed,
    /// A segment in a file of its own, in place of those that were just dropped.
    Rewritten(Extent),
}

/// The weight of the batches in memory, by how far they have come.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Weights {
    /// In no commit yet.
    pub fresh: usize,
    /// With no place in a segment yet.
    pub unplanned: usize,
    /// In no segment yet.
    pub pending: usize,
    /// In a segment, and kept for readers.
    pub cached: usize,
}

pub struct Log {
    pub(super) limits: Limits,
    pub(super) partitions: Tracked<PartitionId, Partition>,
    pub(super) next_file: FileId,
    /// How many partitions have a segment in each file.
    pub(super) file_users: HashMap<FileId, u8>,
    pub(super) active: HashMap<Stripe, Active>,
    pub(super) weights: Weights,
    /// What the next commit will hold.
    pub(super) group: Group,
    pub(super) next_commit: CommitId,
    pub(super) durable: CommitId,
    /// Partitions with something to flush, from an offset on. Those that have waited longest come first.
    pub(super) flush_line: VecDeque<(PartitionId, Offset)>,
    /// Partitions to flush though memory is not short.
    pub(super) flushes_requested: BTreeSet<PartitionId>,
    pub(super) flushes: usize,
    /// Stored batches that are still in memory, oldest first: a partition's, up to an offset.
    pub(super) evictable: VecDeque<(PartitionId, Offset)>,
    pub(super) checkpointing: Checkpointing,
    /// Bytes in the journal since the last checkpoint.
    pub(super) journalled: u64,
}

impl Log {
    pub(super) fn load(image: &Image, limits: Limits) -> Result<Self> {
        let rows = image.rows::<PartitionId, Saved>(PARTITIONS_TABLE);
        let partitions: Tracked<_, Partition> =
            rows.map(|row| row.map(|(id, saved)| (id, saved.into()))).collect::<Result<_>>()?;
        let pending = partitions.values().map(|partition| partition.weight_between(Offset(0)..Offset::MAX)).sum();
        let mut file_users = HashMap::default();
        for segment in partitions.values().flat_map(|partition| &partition.segments) {
            *file_users.entry(segment.file).or_default() += 1;
        }
        Ok(Self {
            file_users,
            active: HashMap::default(),
            limits,
            partitions,
            next_file: image.single(NEXT_FILE_TABLE)?,
            weights: Weights { pending, ..Weights::default() },
            group: Group::default(),
            next_commit: CommitId(1),
            durable: CommitId(0),
            flush_line: VecDeque::new(),
            flushes_requested: BTreeSet::new(),
            flushes: 0,
            evictable: VecDeque::new(),
            checkpointing: Checkpointing::Idle,
            journalled: 0,
        })
    }

    /// Gives the batch the partition's next offsets, and returns it as it is stored. A partition begins to exist here.
    pub fn append(&mut self, id: PartitionId, batch: NewBatch, now: Timestamp, roll: Roll) -> Bytes {
        let partition = self.partitions.get_or_insert(&id, Partition::default);
        if partition.fresh == 0 {
            self.group.appended_to.push(id);
        }
        let stored = batch.place(partition.end);
        let weight = partition.push(stored.clone(), now);
        partition.roll = roll;
        let Weights { fresh, unplanned, pending, .. } = &mut self.weights;
        for total in [&mut partition.fresh, &mut partition.unplanned, fresh, unplanned, pending] {
            *total += weight;
        }
        self.group.urgent = true;
        stored
    }

    #[inline]
    pub fn bounds(&self, id: PartitionId) -> Bounds {
        self.partitions.get(&id).map(Partition::bounds).unwrap_or_default()
    }

    /// The bytes that a partition has, or will have, on disk.
    pub fn size(&self, id: PartitionId) -> u64 {
        self.partitions.get(&id).map_or(0, Partition::size)
    }

    /// Whether writers should wait for the disk to catch up.
    pub fn is_congested(&self) -> bool {
        self.weights.fresh + self.group.content.changes.len() > self.limits.commit_max
            || self.weights.pending > self.limits.pending_max
    }

    /// Bytes that are in no segment yet, and so will still take disk space.
    pub fn pending_bytes(&self) -> usize {
        self.weights.pending
    }

    /// Bytes in memory that are in a segment too.
    pub fn cached_bytes(&self) -> usize {
        self.weights.cached
    }

    /// Journals an entry and applies it.
    pub(super) fn record(&mut self, id: PartitionId, entry: Entry) {
        self.group.push(id, entry);
        self.apply(id, entry);
    }

    /// Applies any entry but `Appended`, whose batch `append` and recovery each have at hand.
    pub(super) fn apply(&mut self, id: PartitionId, entry: Entry) {
        let partition = self.partitions.get_or_insert(&id, Partition::default);
        match entry {
            Entry::Appended(_) => unreachable!("an append comes with its batch"),
            Entry::Flushed(chunk) | Entry::Written(chunk) => {
                if partition.add_chunk(chunk) {
                    *self.file_users.entry(chunk.file).or_default() += 1;
                }
                partition.end = partition.end.max(chunk.end);
                self.next_file = self.next_file.max(FileId(chunk.file.0 + 1));
                self.mark_stored(id, chunk.end);
            }
            Entry::Started(start) => partition.start = start,
            Entry::Dropped(file) => {
                let place = partition.segments.iter().position(|segment| segment.file == file);
                partition.segments.remove(place.expect("a segment is dropped once"));
                self.leave_file(id, file);
            }
            Entry::Forgotten(until) => {
                self.mark_stored(id, until);
                self.evict(id, until);
            }
            Entry::Rewritten(segment) => {
                partition
                    .segments
                    .insert(partition.segments.partition_point(|other| other.end <= segment.base), segment);
                self.file_users.insert(segment.file, 1);
                self.next_file = self.next_file.max(FileId(segment.file.0 + 1));
            }
            Entry::Removed => _ = self.partitions.remove(&id),
        }
    }

    /// A file that has lost a segment takes no more chunks.
    fn leave_file(&mut self, id: PartitionId, file: FileId) {
        self.seal(id, file);
        match self.file_users.get_mut(&file) {
            Some(users @ 2..) => *users -= 1,
            _ => _ = self.file_users.remove(&file),
        }
    }

    pub(super) fn is_active(&self, id: PartitionId, file: FileId) -> bool {
        self.active.get(&id.stripe()).is_some_and(|active| active.file == file)
    }

    fn mark_stored(&mut self, id: PartitionId, until: Offset) {
        let Some(partition) = self.partitions.get_mut(&id) else { return };
        let weight = partition.weight_between(partition.stored..until);
        partition.stored = until;
        self.weights.pending -= weight;
        self.weights.cached += weight;
        self.checkpointing.note_stored(id, until);
    }

    pub(super) fn evict(&mut self, id: PartitionId, until: Offset) {
        if let Some(partition) = self.partitions.get_unsaved(&id) {
            self.weights.cached -= partition.evict(until, &mut self.group.evicted);
        }
    }

    /// Puts a partition in the line for a flush, if it has something to flush.
    pub(super) fn line_up(&mut self, id: PartitionId) {
        if let Some(partition) = self.partitions.get_unsaved(&id).filter(|p| p.unplanned > 0 && !p.in_line) {
            partition.in_line = true;
            self.flush_line.push_back((id, partition.planned));
        }
    }
}
