//! Checkpoints: the state as of one commit, as a full file followed by files of the rows that changed since.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    CommitId, Error, Result,
    directory::Directory,
    disk::{self, DRAFT},
    error::AtFile,
    frame::{self, Kind},
    journal::Place,
};

pub const FOLDER: &str = "checkpoints";
/// The next checkpoint after this many files is a full one.
const CHAIN_MAX: u64 = 8;

/// Encoded rows by table and key, where `None` marks a removal. Tables below 16 are the log's own.
#[derive(Debug, Default)]
pub struct Image(BTreeMap<(u8, Bytes), Option<Bytes>>);

impl Image {
    pub fn put<K: Serialize, V: Serialize>(&mut self, table: u8, key: &K, value: Option<&V>) {
        self.0.insert((table, encode(key)), value.map(encode));
    }

    pub fn rows<K: DeserializeOwned, V: DeserializeOwned>(&self, table: u8) -> impl Iterator<Item = Result<(K, V)>> {
        let rows = self.0.range((table, Bytes::new())..).take_while(move |((found, _), _)| *found == table);
        rows.filter_map(|((_, key), value)| Some((key, value.as_ref()?))).map(move |(key, value)| {
            let row = postcard::from_bytes(key).and_then(|key| Ok((key, postcard::from_bytes(value)?)));
            row.map_err(|error| Error::damaged(FOLDER, 0, format!("a row of table {table} is unreadable ({error})")))
        })
    }

    /// The value of a table that has one row, under the key `()`.
    pub fn single<V: DeserializeOwned + Default>(&self, table: u8) -> Result<V> {
        self.rows::<(), V>(table).next().map_or_else(|| Ok(V::default()), |row| Ok(row?.1))
    }
}

fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_stdvec(value).expect("lasting state has a postcard form").into_boxed_slice().into()
}

/// Where a checkpoint stands in the journal.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    /// Where the commits after it begin.
    pub resume: Place,
    /// The last commit that was durable when it was written. It relies on the commits up to this one.
    pub whole: CommitId,
}

/// The files that make up the latest checkpoint: from the full one up to, but without, `next`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chain {
    full: u64,
    next: u64,
}

fn file_name(number: u64) -> String {
    format!("{number:012}")
}

impl Chain {
    pub fn load(directory: &Directory) -> Result<(Self, Image, Mark)> {
        let names = directory.disk.list(FOLDER).at(FOLDER)?;
        let Some(last) = names.iter().filter_map(|name| name.parse::<u64>().ok()).max() else {
            return Ok((Self::default(), Image::default(), Mark { resume: Place::FIRST, whole: CommitId(0) }));
        };
        let mut newest = Image::default();
        let [full, commit, file, position, whole] = newest.fill_in_from(directory, last)?;
        let resume = Place { commit: CommitId(commit), file: file as usize, position };
        let image = Self { full, next: last }.merge(directory, newest)?;
        let chain = Self { full, next: last + 1 };
        Ok((chain, image, Mark { resume, whole: CommitId(whole) }))
    }

    /// The whole state: this chain's files with `changes` on top.
    fn merge(self, directory: &Directory, mut changes: Image) -> Result<Image> {
        (self.full..self.next).rev().try_for_each(|number| changes.fill_in_from(directory, number).map(drop))?;
        changes.0.retain(|_, value| value.is_some());
        Ok(changes)
    }

    pub fn append(self, directory: &Directory, changes: Image, mark: Mark) -> Result<Self> {
        let restart = self.next - self.full >= CHAIN_MAX;
        let (full, image) = if restart { (self.next, self.merge(directory, changes)?) } else { (self.full, changes) };
        let Mark { resume, whole } = mark;
        let numbers = [full, resume.commit.0, resume.file as u64, resume.position, whole.0];
        let content = frame::encode(Kind::Checkpoint, directory.salt, numbers, &image.0);
        drop(image);
        disk::write_whole(&*directory.disk, FOLDER, &file_name(self.next), &content).at(FOLDER)?;
        for name in directory.disk.list(FOLDER).at(FOLDER)? {
            if name == DRAFT || name.parse().is_ok_and(|number: u64| number < full) {
                directory.disk.remove(&format!("{FOLDER}/{name}")).at(FOLDER)?;
            }
        }
        Ok(Self { full, next: self.next + 1 })
    }
}

impl Image {
    /// Adds the rows of an older file that it does not have yet, and returns that file's numbers.
    fn fill_in_from(&mut self, directory: &Directory, number: u64) -> Result<[u64; 5]> {
        type Rows<'a> = Vec<((u8, &'a [u8]), Option<&'a [u8]>)>;
        let name = format!("{FOLDER}/{}", file_name(number));
        let content = disk::read_whole(&*directory.disk, &name).at(&name)?;
        let (numbers, rows): (_, Rows<'_>) = frame::decode(Kind::Checkpoint, directory.salt, &content)
            .ok_or_else(|| Error::damaged(&name, 0, "its checksum is wrong"))?;
        for ((table, key), value) in rows {
            self.0.entry((table, Bytes::copy_from_slice(key))).or_insert_with(|| value.map(Bytes::copy_from_slice));
        }
        Ok(numbers)
    }
}
