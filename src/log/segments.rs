//! The segment files: chunks of batches, written once and read back through a cache.

use std::io;

use bytes::Bytes;
use foldhash::HashSet;
use quick_cache::{Weighter, sync::Cache};

use super::{
    Batches, ColdRead, Error, PartitionId, Result,
    commit::SegmentWrite,
    directory::Directory,
    disk::{Access, File, when_there_is_room},
    error::AtFile,
    frame::{self, Blocks, HEADER_BYTES, Header, Kind},
    index::{self, Index, Indexes},
    partition::{Chunk, Extent, FileId},
    read::Verdict,
};
use crate::record::{Batch, Offset};

pub const FOLDER: &str = "segments";
const CACHE_BYTES: u64 = 32 << 20;
/// Chunks are gathered into writes of about this size.
const WRITE_BYTES: u64 = 1 << 20;
const READ_AHEAD_BYTES: u64 = 2 << 20;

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

fn file_name(partition: PartitionId, file: FileId) -> String {
    format!("{FOLDER}/{}-{}.segment", partition.0, file.0)
}

fn header_numbers(partition: PartitionId, chunk: &Extent) -> [u64; 5] {
    [partition.0, chunk.base.0, chunk.end.0, chunk.max_timestamp as u64, chunk.last_append as u64]
}

impl Segments {
    pub(super) fn new(directory: Directory) -> Self {
        let chunks = Cache::with_weighter(128, CACHE_BYTES, ByBytes);
        Self { indexes: Indexes::new(directory.clone()), directory, chunks }
    }

    pub(super) fn write(&self, write: &SegmentWrite, blocks: &mut Blocks) -> Result<()> {
        let mut previous = write.previous;
        for chunks in write.chunks.chunk_by(|left, right| left.extent.file == right.extent.file) {
            let file = chunks[0].extent.file;
            let name = file_name(write.partition, file);
            self.write_file(&name, write.partition, chunks, blocks).at(&name)?;
            chunks.iter().for_each(|chunk| self.indexes.push(chunk.extent));
            if let Some(sealed) = previous.replace(file).filter(|&sealed| sealed != file)
                && let Some(index) = self.indexes.cached(sealed)
            {
                self.indexes.save(write.partition, sealed, &index);
            }
        }
        Ok(())
    }

    fn write_file(&self, name: &str, partition: PartitionId, chunks: &[Chunk], blocks: &mut Blocks) -> io::Result<()> {
        let file = when_there_is_room(|| self.directory.disk.open(name, Access::WriteBlocks))?;
        let start = chunks[0].extent.position;
        let stretch = |chunk: &Chunk| (chunk.extent.position - start) / WRITE_BYTES;
        for together in chunks.chunk_by(|left, right| stretch(left) == stretch(right)) {
            blocks.reset(together.iter().map(|chunk| chunk.extent.length as usize).sum());
            for Chunk { extent, batches } in together {
                let body = batches.iter().map(|batch| &batch[..]);
                blocks.push(Kind::Chunk, self.directory.salt, header_numbers(partition, extent), body);
            }
            when_there_is_room(|| file.write_at(together[0].extent.position, blocks.bytes()))?;
        }
        file.sync()?;
        if start == 0 { self.directory.disk.sync_folder(FOLDER) } else { Ok(()) }
    }

    /// Answers the read if that needs no I/O.
    pub fn read_cached(&self, read: &ColdRead) -> Option<Batches> {
        let index = self.indexes.cached(read.segment.file).filter(|index| reaches(index, read))?;
        select(read, &index, |chunk| self.chunks.get(&(chunk.file, chunk.position)).ok_or(())).ok()
    }

    /// Blocks. Every chunk is checked as it comes from the disk, so damage is never served as data.
    pub fn read(&self, read: &ColdRead) -> Result<Batches> {
        let (partition, name) = (read.query.partition, file_name(read.query.partition, read.segment.file));
        let file = self.directory.disk.open(&name, Access::Read).at(&name)?;
        let index = self.index_for(read, &*file, &name)?;
        let mut loaded_to = None;
        let found = select(read, &index, |chunk| {
            self.chunks.get_or_insert_with(&(chunk.file, chunk.position), || {
                loaded_to = Some(chunk.end_position());
                self.load_chunk(partition, chunk, &*file, &name)
            })
        })?;
        if let Some(position) = loaded_to {
            file.read_ahead(position, index::covered(&index).saturating_sub(position).min(READ_AHEAD_BYTES));
        }
        Ok(found)
    }

    fn load_chunk(&self, partition: PartitionId, chunk: &Extent, file: &dyn File, name: &str) -> Result<Bytes> {
        let frame = Bytes::from(file.read_at(chunk.position, chunk.length as usize).at(name)?);
        let header = Header::parse(Kind::Chunk, self.directory.salt, &frame).ok();
        let body = header.filter(|h| h.numbers == header_numbers(partition, chunk)).and_then(|h| h.body(&frame).ok());
        body.filter(|_| frame.len() as u64 == chunk.length).map(|body| frame.slice_ref(body)).ok_or_else(|| {
            let flaw = format!("offsets {} to {} fail their checksum", chunk.base, chunk.end.0 - 1);
            Error::damaged(name, chunk.position, flaw)
        })
    }

    /// The segment's index, lengthened from the chunks' headers as far as the read needs.
    fn index_for(&self, read: &ColdRead, file: &dyn File, name: &str) -> Result<Index> {
        let (partition, id) = (read.query.partition, read.segment.file);
        let mut index = self.indexes.load(partition, id);
        if reaches(&index, read) {
            return Ok(index);
        }
        let chunks = Index::make_mut(&mut index);
        while !reaches(chunks, read) {
            let position = index::covered(chunks);
            let bytes = file.read_at(position, HEADER_BYTES).at(name)?;
            let Header { numbers: [_, base, end, max_timestamp, last_append], body_length, .. } =
                Header::parse(Kind::Chunk, self.directory.salt, &bytes)
                    .map_err(|_| Error::damaged(name, position, "a chunk's header fails its checksum"))?;
            let (base, end, length) = (Offset(base), Offset(end), frame::padded(body_length) as u64);
            let (max_timestamp, last_append) = (max_timestamp as i64, last_append as i64);
            chunks.push(Extent { file: id, position, length, base, end, max_timestamp, last_append });
        }
        if read.sealed && index::covered(chunks) >= read.segment.length {
            self.indexes.save(partition, id, chunks);
        }
        self.indexes.remember(id, index.clone());
        Ok(index)
    }

    /// Whether a chunk of the last commit reached the disk whole. If so, it is now durable.
    pub(super) fn confirm(&self, partition: PartitionId, chunk: &Extent) -> Result<bool> {
        let name = file_name(partition, chunk.file);
        let file = self.directory.disk.open(&name, Access::Read).at(&name);
        match file.and_then(|file| self.load_chunk(partition, chunk, &*file, &name).and_then(|_| file.sync().at(&name)))
        {
            Ok(()) => Ok(true),
            Err(error) if error.is_missing() || matches!(error, Error::Damaged { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(super) fn remove(&self, partition: PartitionId, file: FileId) -> Result<()> {
        self.indexes.forget(file);
        [index::file_name(partition, file), file_name(partition, file)].iter().try_for_each(|name| {
            self.directory
                .disk
                .remove(name)
                .at(name)
                .or_else(|error| if error.is_missing() { Ok(()) } else { Err(error) })
        })
    }

    /// Removes the files that a crash left behind: begun for a commit that was cut, or dropped but not yet unlinked.
    pub(super) fn remove_all_but(&self, kept: &HashSet<FileId>) -> Result<()> {
        let mut removed = false;
        for name in self.directory.disk.list(FOLDER).at(FOLDER)? {
            let ids = name.split_once('.').and_then(|(stem, _)| stem.split_once('-'));
            let ids = ids.and_then(|(partition, file)| partition.parse().ok().zip(file.parse().ok()));
            if let Some((partition, file)) = ids.filter(|&(_, file)| !kept.contains(&FileId(file))) {
                self.remove(PartitionId(partition), FileId(file))?;
                removed = true;
            }
        }
        if removed { self.directory.disk.sync_folder(FOLDER).at(FOLDER) } else { Ok(()) }
    }
}

fn reaches(index: &[Extent], read: &ColdRead) -> bool {
    index.last().is_some_and(|chunk| chunk.end >= read.query.offsets.end)
}

/// Picks the query's batches from the chunks that `load` gives. It begins no chunk that it could use little of.
fn select<E>(
    ColdRead { query, .. }: &ColdRead,
    index: &[Extent],
    mut load: impl FnMut(&Extent) -> std::result::Result<Bytes, E>,
) -> std::result::Result<Batches, E> {
    let mut found = Batches::starting(query);
    let ahead = &index[index.partition_point(|chunk| chunk.end <= query.offsets.start)..];
    let wanted = ahead.iter().take_while(|chunk| chunk.base < query.offsets.end);
    for chunk in wanted.skip_while(|chunk| chunk.max_timestamp < query.since) {
        if found.size > 0 && found.size + chunk.length as usize / 2 > query.max_bytes {
            return Ok(found);
        }
        let (batches, mut taken, mut stopped) = (load(chunk)?, 0..0, false);
        while !stopped && let Some(batch) = Batch::first(&batches[taken.end..]) {
            let end = taken.end + batch.bytes().len();
            match found.offer(query, batch) {
                Verdict::Skip => taken = end..end,
                Verdict::Take => taken.end = end,
                Verdict::Stop => stopped = true,
            }
        }
        found.runs.extend((!taken.is_empty()).then(|| batches.slice(taken)));
        if stopped && found.size > 0 {
            return Ok(found);
        }
    }
    found.next = found.next.max(query.offsets.end);
    Ok(found)
}
