//! Opening a data directory: the latest checkpoint, then the commits after it.

use std::sync::Arc;

use bytes::Bytes;
use uuid::Uuid;

use super::{
    CommitId, Error, Image, Limits, Log, PartitionId, Result, Segments, Storage, Threads,
    checkpoint::{self, Chain},
    directory::Directory,
    disk::Disk,
    journal::{FILES, Found, Journal, Place, Scanner},
    memory::Entry,
    partition::Partition,
};
use crate::record::Batch;

/// The state that the log keeps for the broker.
pub trait Replay: Sized {
    fn load(image: &Image) -> Result<Self>;
    /// Applies what was passed to [`Log::journal`] for one commit.
    fn replay(&mut self, changes: &[u8]) -> postcard::Result<()>;
}

pub struct Opened<S> {
    pub id: Uuid,
    pub state: S,
    pub log: Log,
    pub storage: Storage,
    pub segments: Arc<Segments>,
}

enum Tail {
    /// Nothing says that the first unreadable commit was ever finished.
    PastLastKnownWhole,
    /// A later commit or a checkpoint was written after it, so it may have been acknowledged.
    KnownWhole,
}

pub fn open<S: Replay>(disk: Arc<dyn Disk>, limits: Limits, threads: Threads) -> Result<Opened<S>> {
    let directory = Directory::open(disk)?;
    let segments = Arc::new(Segments::new(directory.clone()));
    let (chain, image, mark) = Chain::load(&directory)?;
    let (mut log, mut state) = (Log::load(&image, limits)?, S::load(&image)?);
    drop(image);

    // A commit with another after it is whole. The last is whole if the chunks written beside it are.
    let mut scanner = Scanner::open(&directory)?;
    let (mut end, mut next) = (mark.resume, scanner.find(mark.resume)?);
    let mut known_whole = None;
    while let Some(commit) = next {
        next = scanner.find(commit.after)?;
        let entries = decode_entries(&commit)?;
        if next.is_none() {
            let whole = *known_whole.insert(mark.whole.max(scanner.last_known_whole(mark.resume, commit.after)?));
            if commit.place.commit > whole && !chunks_are_whole(&segments, &entries)? {
                break;
            }
        }
        log.replay(&commit, &entries)?;
        state.replay(&commit.changes).map_err(|error| damaged(commit.place, error))?;
        end = commit.after;
    }
    let known_whole = known_whole.map_or_else(|| scanner.last_known_whole(mark.resume, end), Ok)?.max(mark.whole);
    let journal = match if end.commit <= known_whole { Tail::KnownWhole } else { Tail::PastLastKnownWhole } {
        Tail::PastLastKnownWhole => Journal::resume(&directory, mark.resume, end)?,
        Tail::KnownWhole => {
            let flaw = format!("commit {} is unreadable, though commits up to {known_whole} were whole", end.commit);
            return Err(damaged(end, flaw));
        }
    };

    let last_commit = CommitId(end.commit.0 - 1);
    log.resume(last_commit)?;
    segments.remove_orphans(|file| log.file_users.contains_key(&file))?;
    let (id, storage) = (directory.id, Storage::new(directory, journal, segments.clone(), chain, last_commit, threads));
    Ok(Opened { id, state, log, storage, segments })
}

fn damaged(place: Place, flaw: impl ToString) -> Error {
    Error::damaged(FILES[place.file], place.position, flaw)
}

fn decode_entries(commit: &Found) -> Result<Vec<(PartitionId, Entry)>> {
    let (mut entries, mut rest) = (Vec::new(), &commit.entries[..]);
    while !rest.is_empty() {
        let entry;
        (entry, rest) = postcard::take_from_bytes(rest).map_err(|error| damaged(commit.place, error))?;
        entries.push(entry);
    }
    Ok(entries)
}

fn chunks_are_whole(segments: &Segments, entries: &[(PartitionId, Entry)]) -> Result<bool> {
    entries.iter().try_fold(true, |whole, (partition, entry)| match entry {
        Entry::Written(chunk) if whole => segments.confirm(*partition, chunk),
        _ => Ok(whole),
    })
}

impl Log {
    fn replay(&mut self, commit: &Found, entries: &[(PartitionId, Entry)]) -> Result<()> {
        let mut batches = &commit.batches[..];
        for &(id, entry) in entries {
            if let Entry::Appended(at) = entry {
                let batch = Batch::first(batches).ok_or_else(|| damaged(commit.place, "a batch is missing"))?.bytes();
                batches = &batches[batch.len()..];
                let partition = self.partitions.get_or_insert(&id, Partition::default);
                self.weights.pending += partition.push(Bytes::copy_from_slice(batch), at);
            } else {
                self.apply(id, entry);
            }
            if let Entry::Flushed(chunk) | Entry::Written(chunk) = entry {
                self.evict(id, chunk.end);
                self.group.evicted.clear();
            }
        }
        self.journalled += commit.after.position - commit.place.position;
        Ok(())
    }

    /// Sets up what is not stored, now that all that is has been read.
    fn resume(&mut self, last_commit: CommitId) -> Result<()> {
        (self.durable, self.next_commit) = (last_commit, last_commit.next());
        self.group.follows_unsealed = self.journalled > 0;
        let mut ids = Vec::new();
        for (&id, partition) in self.partitions.iter_unsaved() {
            if partition.tail_start() > partition.stored {
                let flaw = format!("partition {} lacks its records from offset {}", id.0, partition.stored);
                return Err(Error::damaged(checkpoint::FOLDER, 0, flaw));
            }
            (partition.planned, partition.taken, partition.durable) = (partition.stored, partition.end, partition.end);
            partition.unplanned = partition.weight_between(partition.stored..partition.end);
            self.weights.unplanned += partition.unplanned;
            ids.push(id);
        }
        ids.sort_unstable();
        ids.into_iter().for_each(|id| self.line_up(id));
        self.group.urgent = self.weights.unplanned > self.limits.pending;
        Ok(())
    }
}
