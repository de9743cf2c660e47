//! Stripes: up to 16 partitions that fill the same segment file, so that a commit syncs one file for all.

use super::{
    PartitionId, Roll, frame,
    partition::{Chunk, Extent, FileId, Partition, Recent},
};
use crate::record::Timestamp;

/// Bounds the size of a file's index.
const CHUNKS_PER_FILE_MAX: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stripe(pub(super) u64);

impl Stripe {
    /// Partitions share a stripe when their ids agree after division by this.
    pub const WIDTH: u64 = 16;

    pub(super) fn members(self) -> impl Iterator<Item = PartitionId> {
        (self.0 * Self::WIDTH..).take(Self::WIDTH as usize).map(PartitionId)
    }
}

impl PartitionId {
    pub(super) fn stripe(self) -> Stripe {
        Stripe(self.0 / Stripe::WIDTH)
    }
}

/// The file that a stripe is filling. After a restart there is none, so a file with a torn end is never written again.
#[derive(Clone, Copy, Debug)]
pub struct Active {
    pub file: FileId,
    length: u64,
    chunks: u32,
    pub first_append: Timestamp,
}

/// Chooses the places of the chunks of one write.
pub struct Planner<'a> {
    pub active: Option<Active>,
    pub next_file: &'a mut FileId,
    pub chunk_bytes: usize,
    pub chunks: Vec<Chunk>,
}

impl Planner<'_> {
    /// Gives a place to each of the partition's batches that has none.
    pub fn plan(&mut self, id: PartitionId, partition: &mut Partition) {
        let (first_new, roll) = (self.chunks.len(), partition.roll);
        let mut waiting = partition.tail_from(partition.planned).peekable();
        while let Some(&first) = waiting.peek() {
            let mut file = self.file_for(first.appended, roll);
            let (base, end, last_append) = (first.view().base(), first.end, first.appended);
            let (position, max_timestamp) = (file.length, Timestamp::MIN);
            let mut extent = Extent { file: file.file, position, length: 0, base, end, max_timestamp, last_append };
            let (mut batches, mut size) = (Vec::new(), 0);
            let fits = |size, next: &Recent| {
                size + next.bytes.len() <= self.chunk_bytes && next.appended - file.first_append < roll.millis
            };
            while let Some(recent) = waiting.next_if(|next| size == 0 || fits(size, next)) {
                extent.end = recent.end;
                extent.max_timestamp = extent.max_timestamp.max(recent.max_timestamp);
                extent.last_append = extent.last_append.max(recent.appended);
                size += recent.bytes.len();
                batches.push(recent.bytes.clone());
            }
            extent.length = frame::padded(size) as u64;
            (file.length, file.chunks) = (extent.end_position(), file.chunks + 1);
            self.active = Some(file);
            self.chunks.push(Chunk { partition: id, extent, batches });
        }
        drop(waiting);
        partition.writing.extend(self.chunks[first_new..].iter().map(|chunk| chunk.extent));
        (partition.planned, partition.unplanned) = (partition.end, 0);
    }

    fn file_for(&mut self, appended: Timestamp, roll: Roll) -> Active {
        let has_room = |file: &Active| {
            file.length < roll.bytes && file.chunks < CHUNKS_PER_FILE_MAX && appended - file.first_append < roll.millis
        };
        self.active.filter(has_room).unwrap_or_else(|| {
            self.next_file.0 += 1;
            Active { file: FileId(self.next_file.0 - 1), length: 0, chunks: 0, first_append: appended }
        })
    }
}
