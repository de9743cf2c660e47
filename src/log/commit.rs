//! Deciding what each commit writes, and where.

use std::mem::take;

use bytes::Bytes;
use foldhash::HashMap;
use serde::Serialize;

use super::{
    CommitId, Image, Log, PartitionId, Stripe, frame,
    journal::Content,
    memory::{Entry, NEXT_FILE_TABLE, PARTITIONS_TABLE},
    partition::{Chunk, Extent, FileId},
    retention::Removal,
    stripe::Planner,
};
use crate::record::{Offset, Timestamp};

/// What has happened since the last commit was taken.
#[derive(Debug, Default)]
pub(super) struct Group {
    pub content: Content,
    pub appended_to: Vec<PartitionId>,
    /// Partitions whose batches up to an offset are in a segment once the commit is durable.
    pub stored: Vec<(PartitionId, Offset)>,
    pub removals: Vec<Removal>,
    /// Batches that have left memory, to be freed outside the lock.
    pub evicted: Vec<Bytes>,
    /// Whether any of the broker's changes must outlast a restart.
    has_lasting_changes: bool,
    /// Whether somebody is waiting. Otherwise the group waits for the next `tick`.
    pub urgent: bool,
    /// Whether the commit before holds anything, with no later frame to say that it is whole.
    pub follows_unsealed: bool,
}

impl Group {
    pub fn push(&mut self, id: PartitionId, entry: Entry) {
        encode(&(id, entry), &mut self.content.entries);
    }

    fn is_empty(&self) -> bool {
        self.appended_to.is_empty() && self.content.entries.is_empty() && !self.has_lasting_changes
    }
}

fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    *out = postcard::to_extend(value, take(out)).expect("a change has a postcard form");
}

#[derive(Debug)]
pub(super) enum Checkpointing {
    Idle,
    Wanted,
    /// The image is taken, but leaves out batches that must first reach their segments: a partition's, up to an offset.
    Flushing {
        awaited: HashMap<PartitionId, Offset>,
        unplanned: Vec<PartitionId>,
    },
    Writing,
}

impl Checkpointing {
    pub fn note_stored(&mut self, id: PartitionId, until: Offset) {
        if let Self::Flushing { awaited, .. } = self
            && awaited.get(&id).is_some_and(|&needed| needed <= until)
        {
            awaited.remove(&id);
        }
    }
}

/// Chunks for one stripe, to be written in order and synced.
#[derive(Debug)]
pub struct SegmentWrite {
    pub(super) stripe: Stripe,
    pub(super) chunks: Vec<Chunk>,
    /// The file that the stripe was filling before these.
    pub(super) previous: Option<FileId>,
}

/// Work for [`super::Storage`].
#[derive(Debug)]
pub struct Commit {
    pub(super) content: Content,
    /// Written beside the journal's frame. The commit is durable when they all are.
    pub(super) writes: Vec<SegmentWrite>,
    /// Batches that the journal holds, copied to their segments while later commits go on.
    pub(super) flushes: Vec<SegmentWrite>,
    pub(super) removals: Vec<Removal>,
    pub(super) evicted: Vec<Bytes>,
    /// The rows that changed up to this commit.
    pub(super) image: Option<Image>,
    /// Whether the last image may be written once this commit is durable.
    pub(super) completes_image: bool,
    pub(super) receipt: Receipt,
}

/// What a durable commit has settled.
#[derive(Debug)]
pub struct Receipt {
    pub id: CommitId,
    /// Each partition that grew, with its new durable end.
    pub appended: Vec<(PartitionId, Offset)>,
    /// Roughly what it added to the disk.
    pub bytes: u64,
    stored: Vec<(PartitionId, Offset)>,
}

/// Background work that has ended.
#[derive(Debug)]
pub enum Finished {
    /// Each partition's batches up to an offset are in its segment.
    Flush(Vec<(PartitionId, Offset)>),
    Checkpoint,
}

impl Log {
    /// Adds one of the broker's changes to the next commit, without hurrying that commit. One that is not `lasting`
    /// would be undone by a restart anyway: it keeps its place among the others, but calls for no commit by itself.
    #[inline]
    pub fn journal(&mut self, change: &impl Serialize, lasting: bool) {
        encode(change, &mut self.group.content.changes);
        self.group.has_lasting_changes |= lasting;
        self.group.urgent |= self.group.content.changes.len() >= self.limits.flush;
    }

    /// Asks for a commit now, and returns the one after which all that has been decided so far is durable.
    pub fn commit_soon(&mut self) -> CommitId {
        if self.group.is_empty() {
            return CommitId(self.next_commit.0 - 1);
        }
        self.group.urgent = true;
        self.next_commit
    }

    /// The commit that is being gathered.
    pub fn next_commit(&self) -> CommitId {
        self.next_commit
    }

    pub fn durable(&self) -> CommitId {
        self.durable
    }

    /// Commits what nobody was waiting for, or else records that the last commit is whole.
    pub fn tick(&mut self) {
        self.group.evicted.clear();
        self.group.urgent |= self.group.follows_unsealed || !self.group.is_empty();
    }

    pub fn wants_commit(&self) -> bool {
        self.group.urgent
    }

    pub fn request_checkpoint(&mut self) {
        if matches!(self.checkpointing, Checkpointing::Idle) {
            self.checkpointing = Checkpointing::Wanted;
            self.group.urgent = true;
        }
    }

    /// Has the partition's batches copied to its segment, if one that is in none was appended by then.
    pub fn request_flush(&mut self, id: PartitionId, appended_by: Timestamp) {
        let oldest = self.partitions.get(&id).and_then(|partition| partition.tail_from(partition.planned).next());
        if oldest.is_some_and(|batch| batch.appended <= appended_by) {
            self.flushes_requested.insert(id);
            self.group.urgent = true;
        }
    }

    /// Whether no flush or checkpoint is under way.
    pub fn is_settled(&self) -> bool {
        matches!(self.checkpointing, Checkpointing::Idle) && self.flushes == 0
    }

    /// The next commit, if one is wanted. The one before must be durable. When a checkpoint is due, `save` adds the
    /// broker's rows to it.
    pub fn take_commit(&mut self, save: impl FnOnce(&mut Image)) -> Option<Commit> {
        if !self.group.urgent {
            return None;
        }
        assert_eq!(self.durable.next(), self.next_commit);
        let follows_unsealed = !self.group.is_empty();
        let mut touched = take(&mut self.group.appended_to);
        touched.sort_unstable();
        let writes = self.write_large_appends(&touched);
        let appended = touched.iter().filter_map(|&id| Some((id, self.journal_fresh_batches(id)?))).collect();
        let framed = frame::padded(self.group.content.size()) as u64;
        self.journalled += framed;
        if self.journalled >= self.limits.journal {
            self.request_checkpoint();
        }
        let image = matches!(self.checkpointing, Checkpointing::Wanted).then(|| self.take_image(save));
        let flushes = self.choose_flushes(&touched);
        let completes_image =
            matches!(&self.checkpointing, Checkpointing::Flushing { awaited, .. } if awaited.is_empty());
        if completes_image {
            self.checkpointing = Checkpointing::Writing;
        }

        let Group { content, stored, removals, evicted, .. } = take(&mut self.group);
        self.group.follows_unsealed = follows_unsealed;
        let chunks = writes.iter().chain(&flushes).flat_map(|write| &write.chunks);
        let bytes = framed + chunks.map(|chunk| chunk.extent.length).sum::<u64>();
        let receipt = Receipt { id: self.next_commit, appended, bytes, stored };
        self.next_commit = self.next_commit.next();
        Some(Commit { content, writes, flushes, removals, evicted, image, completes_image, receipt })
    }

    fn write_large_appends(&mut self, touched: &[PartitionId]) -> Vec<SegmentWrite> {
        let fresh = |ids: &[PartitionId]| ids.iter().filter_map(|id| self.partitions.get(id)).map(|p| p.fresh).sum();
        let stripes = touched.chunk_by(|left, right| left.stripe() == right.stripe());
        let mut large: Vec<(usize, _)> =
            stripes.map(|ids| (fresh(ids), ids)).filter(|&(bytes, _)| bytes >= self.limits.large_append).collect();
        large.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        large.truncate(self.limits.large_appends_max);
        let write = |(_, ids): (_, &[PartitionId])| {
            let write = self.plan(ids[0].stripe(), ids.iter().copied())?;
            // A flush that is under way comes first in the same writer's line, so this commit covers it too.
            ids.iter().for_each(|&id| self.record_chunks(id, Offset::MAX, Entry::Written));
            Some(write)
        };
        large.into_iter().filter_map(write).collect()
    }

    /// Journals the partition's new batches, unless they go straight to its segment. Returns where they end.
    fn journal_fresh_batches(&mut self, id: PartitionId) -> Option<Offset> {
        let partition = self.partitions.get_unsaved(&id)?;
        for recent in partition.tail_from(partition.taken.max(partition.stored)) {
            self.group.push(id, Entry::Appended(recent.appended));
            self.group.content.batches.push(recent.bytes.clone());
        }
        partition.taken = partition.end;
        self.weights.fresh -= take(&mut partition.fresh);
        let end = partition.end;
        self.line_up(id);
        Some(end)
    }

    fn take_image(&mut self, save: impl FnOnce(&mut Image)) -> Image {
        let (mut image, mut awaited, mut room) = (Image::default(), HashMap::default(), self.limits.carried_max);
        self.partitions.drain_changes(|&id, partition| {
            let saved = partition.map(|partition| {
                let carry = partition.writing.is_empty() && partition.unplanned <= self.limits.carried.min(room);
                if carry {
                    room -= partition.unplanned;
                } else {
                    awaited.insert(id, partition.end);
                }
                partition.save(carry)
            });
            image.put(PARTITIONS_TABLE, &id, saved.as_ref());
        });
        image.put(NEXT_FILE_TABLE, &(), Some(&self.next_file));
        save(&mut image);
        let mut unplanned: Vec<_> = awaited.keys().copied().collect();
        unplanned.sort_unstable();
        (self.checkpointing, self.journalled) = (Checkpointing::Flushing { awaited, unplanned }, 0);
        image
    }

    /// In turn: partitions with enough for a large write, those that a checkpoint awaits, those that take up memory,
    /// those that were asked for.
    fn choose_flushes(&mut self, touched: &[PartitionId]) -> Vec<SegmentWrite> {
        let (mut flushes, mut touched) = (Vec::new(), touched.iter().copied());
        while self.flushes < self.limits.flushes_max {
            let is_full = |id: &_| self.partitions.get(id).is_some_and(|p| p.unplanned >= self.limits.flush);
            let next = touched.find(is_full).or_else(|| self.next_awaited()).or_else(|| self.next_in_line());
            let Some(id) = next.or_else(|| self.flushes_requested.pop_first()) else { break };
            if let Some(flush) = self.plan(id.stripe(), id.stripe().members()) {
                self.flushes += 1;
                flushes.push(flush);
            }
        }
        flushes
    }

    fn next_awaited(&mut self) -> Option<PartitionId> {
        let Checkpointing::Flushing { awaited, unplanned } = &mut self.checkpointing else { return None };
        let is_unplanned =
            |id: &_| self.partitions.get(id).zip(awaited.get(id)).is_some_and(|(p, &end)| p.planned < end);
        std::iter::from_fn(|| unplanned.pop()).find(is_unplanned)
    }

    fn next_in_line(&mut self) -> Option<PartitionId> {
        loop {
            let (id, since) = self.flush_line.pop_front_if(|_| self.weights.unplanned > self.limits.pending)?;
            let Some(partition) = self.partitions.get_unsaved(&id) else { continue };
            partition.in_line = false;
            if partition.planned == since {
                return Some(id);
            }
            // It has been flushed since it joined the line, so what it has now has not waited long.
            self.line_up(id);
        }
    }

    fn plan(&mut self, stripe: Stripe, members: impl Iterator<Item = PartitionId>) -> Option<SegmentWrite> {
        let (active, chunk_bytes) = (self.active.get(&stripe).copied(), self.limits.chunk);
        let mut planner = Planner { active, next_file: &mut self.next_file, chunk_bytes, chunks: Vec::new() };
        for id in members {
            if let Some(partition) = self.partitions.get_unsaved(&id) {
                self.weights.unplanned -= partition.unplanned;
                planner.plan(id, partition);
            }
        }
        self.active.extend(planner.active.map(|active| (stripe, active)));
        let previous = active.map(|active| active.file);
        (!planner.chunks.is_empty()).then_some(SegmentWrite { stripe, chunks: planner.chunks, previous })
    }

    fn record_chunks(&mut self, id: PartitionId, until: Offset, entry: fn(Extent) -> Entry) {
        while let Some(partition) = self.partitions.get_unsaved(&id)
            && let Some(chunk) = partition.writing.pop_front_if(|chunk| chunk.end <= until)
        {
            self.record(id, entry(chunk));
            self.group.stored.push((id, chunk.end));
        }
    }

    pub fn committed(&mut self, receipt: &Receipt) {
        self.durable = receipt.id;
        for &(id, end) in &receipt.appended {
            if let Some(partition) = self.partitions.get_unsaved(&id) {
                partition.durable = end;
            }
        }
        self.evictable.extend(&receipt.stored);
        while let Some((id, until)) = self.evictable.pop_front_if(|_| self.weights.cached > self.limits.tail_cache) {
            self.evict(id, until);
        }
    }

    pub fn finished(&mut self, work: Finished) {
        match work {
            Finished::Checkpoint => self.checkpointing = Checkpointing::Idle,
            Finished::Flush(flushed) => {
                self.flushes -= 1;
                flushed.into_iter().for_each(|(id, until)| self.record_chunks(id, until, Entry::Flushed));
                let more_to_flush = self.weights.unplanned > self.limits.pending || !self.flushes_requested.is_empty();
                self.group.urgent |= more_to_flush || matches!(self.checkpointing, Checkpointing::Flushing { .. });
            }
        }
    }
}
