//! The journal: one frame a commit, in two files that take turns. Each checkpoint frees the older for reuse.

use bytes::Bytes;

use super::{
    CommitId, Result,
    directory::Directory,
    disk::{Access, BLOCK, File, when_there_is_room},
    error::AtFile,
    frame::{self, Blocks, HEADER_BYTES, Header, Kind, Salt},
};

pub const FILES: [&str; 2] = ["journal-0", "journal-1"];

/// A small commit that lengthens the file writes this many zeros after itself. Syncing blocks that are already
/// allocated needs no metadata, which halves the time of the commits that follow.
const ZEROS_AHEAD: usize = if cfg!(test) { 16 << 10 } else { 3 << 19 };
const SMALL_COMMIT: usize = ZEROS_AHEAD / 8;
const READ_BYTES: usize = 1 << 20;

/// Where a commit is, or will be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub commit: CommitId,
    pub file: usize,
    pub position: u64,
}

impl Place {
    pub const FIRST: Self = Self { commit: CommitId(1), file: 0, position: 0 };

    fn after(self, length: usize) -> Self {
        Self { commit: self.commit.next(), position: self.position + length as u64, ..self }
    }

    fn in_other_file(self) -> Self {
        Self { file: 1 - self.file, position: 0, ..self }
    }
}

/// What one commit holds.
#[derive(Debug, Default)]
pub struct Content {
    /// The log's own entries, encoded.
    pub entries: Vec<u8>,
    /// The broker's changes, which the log does not read.
    pub changes: Vec<u8>,
    /// The batches of the entries that append one, in their order.
    pub batches: Vec<Bytes>,
}

impl Content {
    pub fn size(&self) -> usize {
        self.entries.len() + self.changes.len() + self.batches.iter().map(Bytes::len).sum::<usize>()
    }
}

pub struct Journal {
    files: [Box<dyn File>; 2],
    sizes: [u64; 2],
    next: Place,
    /// Whether the latest checkpoint begins in the file that is not being written.
    other_is_needed: bool,
    salt: Salt,
    blocks: Blocks,
}

impl Journal {
    /// Goes on at `next`, having cut whatever lies beyond it and synced what does not.
    pub fn resume(directory: &Directory, checkpoint: Place, next: Place) -> Result<Self> {
        let open = |file: usize| directory.disk.open(FILES[file], Access::WriteBlocks).at(FILES[file]);
        let (files, other_is_needed) = ([open(0)?, open(1)?], checkpoint.file != next.file);
        let mut journal =
            Self { files, sizes: [0; 2], next, other_is_needed, salt: directory.salt, blocks: Blocks::default() };
        journal.shrink()?;
        Ok(journal)
    }

    /// Gives back the space that holds no commit that is still needed.
    pub fn shrink(&mut self) -> Result<()> {
        for (place, file) in self.files.iter().enumerate() {
            let (name, size) = (FILES[place], file.size().at(FILES[place])?);
            let unused = if self.other_is_needed { size } else { 0 };
            self.sizes[place] = if place == self.next.file { self.next.position } else { unused };
            if size > 0 {
                file.truncate(self.sizes[place]).and_then(|()| file.sync()).at(name)?;
            }
        }
        Ok(())
    }

    /// Writes the next commit and syncs it. Every earlier one must be whole, segments and all.
    pub fn append(&mut self, commit: CommitId, content: &Content) -> Result<()> {
        assert_eq!(commit, self.next.commit);
        let Place { file, position, .. } = self.next;
        let length = frame::padded(content.size());
        let lengthens = position + length as u64 > self.sizes[file];
        let zeros = if lengthens && length <= SMALL_COMMIT { ZEROS_AHEAD } else { 0 };
        let numbers = [commit.0, commit.0 - 1, content.entries.len() as u64, content.changes.len() as u64, 0];
        let body = [&content.entries[..], &content.changes].into_iter().chain(content.batches.iter().map(|b| &b[..]));
        self.blocks.reset(length + zeros).at(FILES[file])?;
        self.blocks.push(Kind::Commit, self.salt, numbers, body);
        self.blocks.push_zeros(zeros);
        when_there_is_room(|| self.files[file].write_at(position, self.blocks.bytes())).at(FILES[file])?;
        self.files[file].sync().at(FILES[file])?;
        self.sizes[file] = self.sizes[file].max(position + (length + zeros) as u64);
        self.next = self.next.after(length);
        Ok(())
    }

    /// Turns to the other file if it is free, and returns where a checkpoint taken now resumes.
    pub fn begin_checkpoint(&mut self) -> Place {
        if !std::mem::replace(&mut self.other_is_needed, true) {
            self.next = self.next.in_other_file();
        }
        self.next
    }

    pub fn end_checkpoint(&mut self) {
        self.other_is_needed = false;
    }
}

/// A commit as it was read back.
pub struct Found {
    pub place: Place,
    pub after: Place,
    pub entries: Bytes,
    pub changes: Bytes,
    pub batches: Bytes,
}

/// Reads the journal at start.
pub struct Scanner {
    files: [Box<dyn File>; 2],
    salt: Salt,
    /// The file and position of `window`.
    window_at: (usize, u64),
    window: Bytes,
}

impl Scanner {
    pub fn open(directory: &Directory) -> Result<Self> {
        let open = |file: usize| directory.disk.open(FILES[file], Access::Read).at(FILES[file]);
        Ok(Self { files: [open(0)?, open(1)?], salt: directory.salt, window_at: (0, 0), window: Bytes::new() })
    }

    /// The commit that `place` names, if it is whole: there, or at the start of the other file.
    pub fn find(&mut self, place: Place) -> Result<Option<Found>> {
        self.commit_at(place)?.map_or_else(|| self.commit_at(place.in_other_file()), |found| Ok(Some(found)))
    }

    fn commit_at(&mut self, place: Place) -> Result<Option<Found>> {
        let header = Header::parse(Kind::Commit, self.salt, &self.read(place.file, place.position, HEADER_BYTES)?);
        let Some(header) = header.ok().filter(|header| header.numbers[0] == place.commit.0) else { return Ok(None) };
        let frame = self.read(place.file, place.position, HEADER_BYTES + header.body_length)?;
        Ok(header.body(&frame).ok().map(|body| {
            let (mut body, [_, _, entries, changes, _]) = (frame.slice_ref(body), header.numbers);
            let (entries, changes) = (body.split_to(entries as usize), body.split_to(changes as usize));
            Found { place, after: place.after(frame::padded(header.body_length)), entries, changes, batches: body }
        }))
    }

    /// The last commit that any frame past `end` knew to be whole. `checkpoint` is where the reading began.
    pub fn last_known_whole(&mut self, checkpoint: Place, end: Place) -> Result<CommitId> {
        let mut whole = CommitId(0);
        let unread = [Some(end), (checkpoint.file == end.file).then(|| end.in_other_file())];
        for Place { file, position, .. } in unread.into_iter().flatten() {
            for position in (position..self.files[file].size().at(FILES[file])?).step_by(BLOCK) {
                if let Ok(header) = Header::parse(Kind::Commit, self.salt, &self.read(file, position, HEADER_BYTES)?) {
                    whole = whole.max(CommitId(header.numbers[1]));
                }
            }
        }
        Ok(whole)
    }

    fn read(&mut self, file: usize, position: u64, length: usize) -> Result<Bytes> {
        let skipped = position.checked_sub(self.window_at.1).filter(|_| self.window_at.0 == file);
        if let Some(skipped) = skipped.map(|bytes| bytes as usize).filter(|bytes| bytes + length <= self.window.len()) {
            return Ok(self.window.slice(skipped..skipped + length));
        }
        self.window = self.files[file].read_at(position, length.max(READ_BYTES)).at(FILES[file])?.into();
        self.window_at = (file, position);
        self.files[file].read_ahead(position + self.window.len() as u64, 4 * READ_BYTES as u64);
        Ok(self.window.slice(..length.min(self.window.len())))
    }
}
