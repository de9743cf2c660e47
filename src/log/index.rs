//! A segment's offset and time index: one entry for each chunk. It can always be rebuilt from the chunks' headers.

use std::sync::Arc;

use quick_cache::{Weighter, sync::Cache};

use super::{
    PartitionId, Result,
    directory::Directory,
    disk::{self, Access},
    error::AtFile,
    frame::{self, Header, Kind},
    partition::{Extent, FileId},
    segments::FOLDER,
};

const CACHE_BYTES: u64 = 16 << 20;

/// A segment's first chunks, in order. It may lack the newest.
pub type Index = Arc<Vec<Extent>>;

#[derive(Clone)]
struct ByBytes;

impl Weighter<FileId, Index> for ByBytes {
    fn weight(&self, _: &FileId, index: &Index) -> u64 {
        (64 + index.capacity() * size_of::<Extent>()) as u64
    }
}

pub struct Indexes {
    directory: Directory,
    cache: Cache<FileId, Index, ByBytes>,
}

pub fn file_name(partition: PartitionId, file: FileId) -> String {
    format!("{FOLDER}/{}-{}.index", partition.0, file.0)
}

/// Where the first chunk that the index lacks would be.
pub fn covered(index: &[Extent]) -> u64 {
    index.last().map_or(0, Extent::end_position)
}

impl Indexes {
    pub fn new(directory: Directory) -> Self {
        Self { directory, cache: Cache::with_weighter(256, CACHE_BYTES, ByBytes) }
    }

    pub fn cached(&self, file: FileId) -> Option<Index> {
        self.cache.get(&file)
    }

    /// As much of the index as memory or its file has. A damaged file counts as none.
    pub fn load(&self, partition: PartitionId, file: FileId) -> Index {
        self.cached(file).unwrap_or_else(|| {
            let content = disk::read_whole(&*self.directory.disk, &file_name(partition, file)).unwrap_or_default();
            let header = Header::parse(Kind::Index, self.directory.salt, &content).ok();
            let body =
                header.filter(|header| header.numbers[0] == file.0).and_then(|header| header.body(&content).ok());
            let index: Index = body.and_then(|body| postcard::from_bytes(body).ok()).unwrap_or_default();
            self.remember(file, index.clone());
            index
        })
    }

    pub fn remember(&self, file: FileId, index: Index) {
        self.cache.insert(file, index);
    }

    pub fn forget(&self, file: FileId) {
        self.cache.remove(&file);
    }

    /// Notes a chunk that was just written.
    pub fn push(&self, chunk: Extent) {
        let mut index = self.cache.remove(&chunk.file).map(|(_, index)| index).unwrap_or_default();
        if covered(&index) == chunk.position {
            Arc::make_mut(&mut index).push(chunk);
        }
        self.remember(chunk.file, index);
    }

    /// Writes the index's file, with no sync. A failure costs only a scan of the segment, so it is merely logged.
    pub fn save(&self, partition: PartitionId, file: FileId, index: &[Extent]) {
        let (name, mut content) = (file_name(partition, file), Vec::new());
        let body = postcard::to_stdvec(index).expect("an index has a postcard form");
        frame::put(&mut content, Kind::Index, self.directory.salt, [file.0, 0, 0, 0, 0], [&body[..]]);
        let written: Result<()> =
            self.directory.disk.open(&name, Access::Write).and_then(|f| f.write_at(0, &content)).at(&name);
        if let Err(error) = written {
            tracing::warn!(%error, "cannot save an index");
        }
    }
}
