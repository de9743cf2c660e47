//! A segment's offset and time index: one entry for each chunk. It can always be rebuilt from the chunks' headers.

use std::{collections::BTreeMap, sync::Arc};

use quick_cache::{Weighter, sync::Cache};
use serde::{Deserialize, Serialize};

use super::{
    PartitionId,
    directory::Directory,
    disk::{self, Access},
    frame::{self, Kind},
    partition::Extent,
    segments::SegmentFile,
};

const CACHE_BYTES: u64 = 8 << 20;

/// A file's first chunks, by partition and in order. It may lack the newest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Index {
    /// Where the first chunk that it lacks would be.
    pub covered: u64,
    chunks: BTreeMap<PartitionId, Vec<Extent>>,
}

impl Index {
    pub fn of(&self, partition: PartitionId) -> &[Extent] {
        self.chunks.get(&partition).map_or(&[], Vec::as_slice)
    }

    pub fn push(&mut self, partition: PartitionId, chunk: Extent) {
        if chunk.position == self.covered {
            self.covered = chunk.end_position();
            self.chunks.entry(partition).or_default().push(chunk);
        }
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<SegmentFile, Arc<Index>> for ByBytes {
    fn weight(&self, _: &SegmentFile, index: &Arc<Index>) -> u64 {
        (512 + index.chunks.values().map(Vec::capacity).sum::<usize>() * size_of::<Extent>()) as u64
    }
}

pub struct Indexes {
    directory: Directory,
    cache: Cache<SegmentFile, Arc<Index>, ByBytes>,
}

impl Indexes {
    pub fn new(directory: Directory) -> Self {
        // Few items are expected, so that the cache has few shards and each can hold a whole index.
        Self { directory, cache: Cache::with_weighter(64, CACHE_BYTES, ByBytes) }
    }

    pub fn cached(&self, file: SegmentFile) -> Option<Arc<Index>> {
        self.cache.get(&file)
    }

    /// As much of the index as memory or its file has. A damaged file counts as none.
    pub fn load(&self, file: SegmentFile) -> Arc<Index> {
        self.cached(file).unwrap_or_else(|| {
            let content = disk::read_whole(&*self.directory.disk, &file.index_name()).unwrap_or_default();
            let decoded =
                frame::decode(Kind::Index, self.directory.salt, &content).filter(|([id, ..], _)| *id == file.id.0);
            let index: Arc<Index> = decoded.map(|(_, index)| index).unwrap_or_default();
            self.remember(file, index.clone());
            index
        })
    }

    pub fn remember(&self, file: SegmentFile, index: Arc<Index>) {
        self.cache.insert(file, index);
    }

    /// Takes the index out of memory.
    pub fn take(&self, file: SegmentFile) -> Arc<Index> {
        self.cache.remove(&file).map(|(_, index)| index).unwrap_or_default()
    }

    /// Writes the index's file, with no sync. A failure costs only a scan of the segment, so it is merely logged.
    pub fn save(&self, file: SegmentFile, index: &Index) {
        let (name, content) =
            (file.index_name(), frame::encode(Kind::Index, self.directory.salt, [file.id.0, 0, 0, 0, 0], index));
        if let Err(error) = self.directory.disk.open(&name, Access::Write).and_then(|file| file.write_at(0, &content)) {
            tracing::warn!(file = name, %error, "cannot save an index");
        }
    }
}
