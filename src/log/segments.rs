//! The segment files: chunks of batches from the partitions of one stripe, written once and read back through a cache.

use std::{io, ops::Range, sync::Arc};

use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};

use super::{
    Batches, ColdRead, Error, PartitionId, Result, Stripe,
    commit::SegmentWrite,
    directory::Directory,
    disk::{Access, BLOCK, File, when_there_is_room},
    error::AtFile,
    frame::{self, Blocks, HEADER_BYTES, Header, Kind},
    index::{Index, Indexes},
    partition::{Chunk, Extent, FileId},
    retention::Removal,
};
use crate::record::Offset;

pub const FOLDER: &str = "segments";
const CACHE_BYTES: u64 = 16 << 20;
/// Chunks are gathered into writes of about this size.
const WRITE_BYTES: u64 = 3 << 20;
const READ_AHEAD_CHUNKS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SegmentFile {
    stripe: Stripe,
    pub id: FileId,
}

impl SegmentFile {
    pub fn of(partition: PartitionId, extent: &Extent) -> Self {
        Self { stripe: partition.stripe(), id: extent.file }
    }

    fn name(self) -> String {
        format!("{FOLDER}/{}-{}.segment", self.stripe.0, self.id.0)
    }

    pub fn index_name(self) -> String {
        format!("{FOLDER}/{}-{}.index", self.stripe.0, self.id.0)
    }

    fn named(name: &str) -> Option<Self> {
        let (stripe, id) = name.split_once('.')?.0.split_once('-')?;
        Some(Self { stripe: Stripe(stripe.parse().ok()?), id: FileId(id.parse().ok()?) })
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<(FileId, u64), Bytes> for ByBytes {
    fn weight(&self, _: &(FileId, u64), batches: &Bytes) -> u64 {
        frame::padded(batches.len()) as u64
    }
}

/// No file stays open between calls, so the number of open files is bounded by that of the threads.
pub struct Segments {
    directory: Directory,
    indexes: Indexes,
    /// The batches of chunks that were read lately, by file and position.
    chunks: Cache<(FileId, u64), Bytes, ByBytes>,
}

/// A segment file, open for reading.
struct Source {
    file: SegmentFile,
    name: String,
    handle: Box<dyn File>,
}

fn header_numbers(partition: PartitionId, chunk: &Extent) -> [u64; 5] {
    [partition.0, chunk.base.0, chunk.end.0, chunk.max_timestamp as u64, chunk.last_append as u64]
}

fn reaches(chunks: &[Extent], end: Offset) -> bool {
    chunks.last().is_some_and(|chunk| chunk.end >= end)
}

impl Segments {
    pub(super) fn new(directory: Directory) -> Self {
        let chunks = Cache::with_weighter(64, CACHE_BYTES, ByBytes);
        Self { indexes: Indexes::new(directory.clone()), directory, chunks }
    }

    pub(super) fn write(&self, write: &SegmentWrite, blocks: &mut Blocks) -> Result<()> {
        let mut previous = write.previous.map(|id| SegmentFile { stripe: write.stripe, id });
        for chunks in write.chunks.chunk_by(|left, right| left.extent.file == right.extent.file) {
            let file = SegmentFile { stripe: write.stripe, id: chunks[0].extent.file };
            self.write_file(file, chunks, blocks).at(&file.name())?;
            let mut index = self.indexes.take(file);
            chunks.iter().for_each(|chunk| Arc::make_mut(&mut index).push(chunk.partition, chunk.extent));
            self.indexes.remember(file, index);
            if let Some(sealed) = previous.replace(file).filter(|&sealed| sealed != file)
                && let Some(index) = self.indexes.cached(sealed)
            {
                self.indexes.save(sealed, &index);
            }
        }
        Ok(())
    }

    fn write_file(&self, file: SegmentFile, chunks: &[Chunk], blocks: &mut Blocks) -> io::Result<()> {
        let handle = when_there_is_room(|| self.directory.disk.open(&file.name(), Access::WriteBlocks))?;
        let start = chunks[0].extent.position;
        let stretch = |chunk: &Chunk| (chunk.extent.position - start) / WRITE_BYTES;
        for together in chunks.chunk_by(|left, right| stretch(left) == stretch(right)) {
            blocks.reset(together.iter().map(|chunk| chunk.extent.length as usize).sum())?;
            for Chunk { partition, extent, batches } in together {
                let body = batches.iter().map(|batch| &batch[..]);
                blocks.push(Kind::Chunk, self.directory.salt, header_numbers(*partition, extent), body);
            }
            when_there_is_room(|| handle.write_at(together[0].extent.position, blocks.bytes()))?;
        }
        handle.sync()?;
        if start == 0 { self.directory.disk.sync_folder(FOLDER) } else { Ok(()) }
    }

    fn open(&self, file: SegmentFile) -> Result<Source> {
        let name = file.name();
        Ok(Source { file, handle: self.directory.disk.open(&name, Access::Read).at(&name)?, name })
    }

    /// Answers the read if that needs no I/O.
    pub fn read_cached(&self, ColdRead { query, segment, .. }: &ColdRead) -> Option<Batches> {
        let index = self.indexes.cached(SegmentFile::of(query.partition, segment))?;
        let chunks = Some(index.of(query.partition)).filter(|chunks| reaches(chunks, query.offsets.end))?;
        query.select(chunks, |chunk| self.chunks.get(&(chunk.file, chunk.position)).ok_or(())).ok()
    }

    /// Blocks. Every chunk is checked as it comes from the disk, so damage is never served as data.
    pub fn read(&self, ColdRead { query, segment, sealed }: &ColdRead) -> Result<Batches> {
        let source = self.open(SegmentFile::of(query.partition, segment))?;
        let index = self.index_of(&source, query.partition, query.offsets.end, *sealed)?;
        let (chunks, mut has_read_the_disk) = (index.of(query.partition), false);
        let found = query.select(chunks, |chunk| {
            self.chunks.get_or_insert_with(&(chunk.file, chunk.position), || {
                has_read_the_disk = true;
                self.load_chunk(&source, query.partition, chunk)
            })
        })?;
        // Every so many chunks, and only of this partition: the kernel's own guess would fetch the whole stripe.
        let [from, to] =
            [query.offsets.start, found.next].map(|offset| chunks.partition_point(|chunk| chunk.end <= offset));
        if has_read_the_disk && from / READ_AHEAD_CHUNKS < to / READ_AHEAD_CHUNKS {
            let ahead = &chunks[to..chunks.len().min(to + 2 * READ_AHEAD_CHUNKS)];
            for stretch in ahead.chunk_by(|left, right| left.end_position() == right.position) {
                source.handle.read_ahead(stretch[0].position, stretch.iter().map(|chunk| chunk.length).sum());
            }
        }
        Ok(found)
    }

    /// Blocks. Reads those of a segment's chunks that `is_wanted`, past the cache.
    pub fn for_each_chunk(
        &self,
        partition: PartitionId,
        segment: &Extent,
        is_wanted: impl Fn(Range<Offset>) -> bool,
        mut visit: impl FnMut(&Extent, Bytes) -> Result<()>,
    ) -> Result<()> {
        let source = self.open(SegmentFile::of(partition, segment))?;
        let index = self.index_of(&source, partition, segment.end, true)?;
        let chunks = index.of(partition).iter().filter(|chunk| segment.offsets().contains(&chunk.base));
        chunks
            .filter(|chunk| is_wanted(chunk.offsets()))
            .try_for_each(|chunk| visit(chunk, self.load_chunk(&source, partition, chunk)?))
    }

    fn load_chunk(&self, source: &Source, partition: PartitionId, chunk: &Extent) -> Result<Bytes> {
        let frame = Bytes::from(source.handle.read_at(chunk.position, chunk.length as usize).at(&source.name)?);
        let header = Header::parse(Kind::Chunk, self.directory.salt, &frame).ok();
        let body = header.filter(|h| h.numbers == header_numbers(partition, chunk)).and_then(|h| h.body(&frame).ok());
        body.filter(|_| frame.len() as u64 == chunk.length).map(|body| frame.slice_ref(body)).ok_or_else(|| {
            let flaw = format!("offsets {} to {} fail their checksum", chunk.base, chunk.end.0 - 1);
            Error::damaged(&source.name, chunk.position, flaw)
        })
    }

    /// The file's index, lengthened from the chunks' headers until it has the partition's offsets up to `end`.
    fn index_of(&self, source: &Source, partition: PartitionId, end: Offset, sealed: bool) -> Result<Arc<Index>> {
        let mut shared = self.indexes.load(source.file);
        if reaches(shared.of(partition), end) {
            return Ok(shared);
        }
        let index = Arc::make_mut(&mut shared);
        while !reaches(index.of(partition), end) {
            let (file, position) = (source.file.id, index.covered);
            let bytes = source.handle.read_at(position, HEADER_BYTES).at(&source.name)?;
            let Header { numbers: [owner, base, end, max_timestamp, last_append], body_length, .. } =
                Header::parse(Kind::Chunk, self.directory.salt, &bytes)
                    .map_err(|_| Error::damaged(&source.name, position, "a chunk's header fails its checksum"))?;
            let (base, end, length) = (Offset(base), Offset(end), frame::padded(body_length) as u64);
            let (max_timestamp, last_append) = (max_timestamp as i64, last_append as i64);
            index.push(PartitionId(owner), Extent { file, position, length, base, end, max_timestamp, last_append });
        }
        if sealed {
            self.indexes.save(source.file, index);
        }
        self.indexes.remember(source.file, shared.clone());
        Ok(shared)
    }

    /// Whether a chunk of the last commit reached the disk whole. If so, it is now durable.
    pub(super) fn confirm(&self, partition: PartitionId, chunk: &Extent) -> Result<bool> {
        let checked = self.open(SegmentFile::of(partition, chunk)).and_then(|source| {
            self.load_chunk(&source, partition, chunk)?;
            source.handle.sync().at(&source.name)
        });
        match checked {
            Ok(()) => Ok(true),
            Err(error) if error.is_missing() || matches!(error, Error::Damaged { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Gives back the space of a segment that is no longer part of the log. A failure loses nothing, so it is logged.
    pub(super) fn release(&self, Removal { partition, segment, is_last_in_file }: Removal) {
        let file = SegmentFile::of(partition, &segment);
        if let Err(error) = if is_last_in_file { self.remove(file) } else { self.punch_out(partition, &segment) } {
            tracing::warn!(%error, "cannot free a segment's space");
        }
    }

    /// Frees one partition's chunks in a file that others still use. Their headers stay, for rebuilding the index.
    fn punch_out(&self, partition: PartitionId, segment: &Extent) -> Result<()> {
        let source = self.open(SegmentFile::of(partition, segment))?;
        let index = self.index_of(&source, partition, segment.end, true)?;
        let handle = self.directory.disk.open(&source.name, Access::Write).at(&source.name)?;
        let mut bodies = index.of(partition).iter().filter(|chunk| chunk.length > BLOCK as u64);
        bodies
            .try_for_each(|chunk| handle.punch(chunk.position + BLOCK as u64, chunk.length - BLOCK as u64))
            .at(&source.name)
    }

    fn remove(&self, file: SegmentFile) -> Result<()> {
        self.indexes.take(file);
        [file.index_name(), file.name()].iter().try_for_each(|name| {
            self.directory
                .disk
                .remove(name)
                .at(name)
                .or_else(|error| if error.is_missing() { Ok(()) } else { Err(error) })
        })
    }

    /// Removes the files that a crash left behind: begun for a commit that was cut, or dropped but not yet unlinked.
    pub(super) fn remove_orphans(&self, is_in_use: impl Fn(FileId) -> bool) -> Result<()> {
        let names = self.directory.disk.list(FOLDER).at(FOLDER)?;
        let orphans: Vec<_> =
            names.iter().filter_map(|name| SegmentFile::named(name)).filter(|file| !is_in_use(file.id)).collect();
        orphans.iter().try_for_each(|&file| self.remove(file))?;
        if orphans.is_empty() { Ok(()) } else { self.directory.disk.sync_folder(FOLDER).at(FOLDER) }
    }
}
