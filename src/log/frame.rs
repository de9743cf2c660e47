//! The one checksummed container that every file is made of: a header of five numbers, then a body.

use std::io;

use bytes::BufMut;
use memmap2::{Advice, MmapMut};
use serde::{Deserialize, Serialize};

use super::disk::BLOCK;
use crate::record::{
    checksum,
    wire::{Malformed, Reader},
};

pub const HEADER_BYTES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Commit,
    Chunk,
    Index,
    Checkpoint,
}

impl Kind {
    fn magic(self) -> [u8; 4] {
        *match self {
            Self::Commit => b"WJNL",
            Self::Chunk => b"WSEG",
            Self::Index => b"WIDX",
            Self::Checkpoint => b"WCKP",
        }
    }
}

/// A secret of the data directory, mixed into each header's checksum so that no message body can pass for a frame.
#[derive(Clone, Copy, Debug)]
pub struct Salt(pub u32);

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub numbers: [u64; 5],
    pub body_length: usize,
    body_checksum: u32,
}

impl Header {
    pub fn parse(kind: Kind, salt: Salt, bytes: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Reader(bytes.get(..HEADER_BYTES).ok_or(Malformed)?);
        if fields.array()? != kind.magic() || fields.u32()? != checksum(fields.0) ^ salt.0 {
            return Err(Malformed);
        }
        let (body_checksum, _reserved, body_length) = (fields.u32()?, fields.u32()?, fields.u64()? as usize);
        let numbers = [fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?];
        Ok(Self { numbers, body_length, body_checksum })
    }

    /// The body, if `frame` holds all of it, unchanged.
    pub fn body<'a>(&self, frame: &'a [u8]) -> Result<&'a [u8], Malformed> {
        let body = frame.get(HEADER_BYTES..HEADER_BYTES + self.body_length);
        body.filter(|body| checksum(body) == self.body_checksum).ok_or(Malformed)
    }
}

/// The room that a frame takes in the journal or a segment.
pub fn padded(body_length: usize) -> usize {
    (HEADER_BYTES + body_length).next_multiple_of(BLOCK)
}

/// Frames on their way to a file, in memory that is aligned for direct I/O.
#[derive(Default)]
pub struct Blocks {
    memory: Option<MmapMut>,
    length: usize,
}

impl Blocks {
    const HUGE_PAGE: usize = 2 << 20;
    /// What a writer keeps between writes. A larger buffer is given back.
    const KEPT_BYTES: usize = 8 << 20;

    /// Empties the buffer, and makes room for `bytes`.
    pub fn reset(&mut self, bytes: usize) -> io::Result<()> {
        self.length = 0;
        let fitting = bytes..=bytes.next_multiple_of(Self::HUGE_PAGE).max(Self::KEPT_BYTES);
        if !self.memory.as_ref().is_some_and(|memory| fitting.contains(&memory.len())) {
            let memory = self.memory.insert(MmapMut::map_anon(bytes.next_multiple_of(Self::HUGE_PAGE))?);
            // From huge pages a write reaches the device in a few pieces, and not in hundreds. It is only a hint.
            _ = memory.advise(Advice::HugePage);
        }
        Ok(())
    }

    /// Adds a frame, padded to whole blocks.
    pub fn push<'a>(&mut self, kind: Kind, salt: Salt, numbers: [u64; 5], body: impl IntoIterator<Item = &'a [u8]>) {
        let (spare, mut length) = (self.spare(), HEADER_BYTES);
        for piece in body {
            spare[length..length + piece.len()].copy_from_slice(piece);
            length += piece.len();
        }
        seal(&mut spare[..length], kind, salt, numbers);
        self.length += length;
        self.push_zeros(self.length.next_multiple_of(BLOCK) - self.length);
    }

    pub fn push_zeros(&mut self, count: usize) {
        self.spare()[..count].fill(0);
        self.length += count;
    }

    fn spare(&mut self) -> &mut [u8] {
        &mut self.memory.as_deref_mut().unwrap_or_default()[self.length..]
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory.as_deref().unwrap_or_default()[..self.length]
    }
}

/// The content of a file that is one frame, with no padding.
pub fn encode(kind: Kind, salt: Salt, numbers: [u64; 5], body: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(body, vec![0; HEADER_BYTES]).expect("a file's body has a postcard form");
    seal(&mut frame, kind, salt, numbers);
    frame
}

/// The numbers and body of what `encode` made, unless it is damaged.
pub fn decode<'a, T: Deserialize<'a>>(kind: Kind, salt: Salt, content: &'a [u8]) -> Option<([u64; 5], T)> {
    let header = Header::parse(kind, salt, content).ok()?;
    Some((header.numbers, postcard::from_bytes(header.body(content).ok()?).ok()?))
}

/// Fills in the header of a frame whose body is in place.
fn seal(frame: &mut [u8], kind: Kind, salt: Salt, numbers: [u64; 5]) {
    let (header, body) = frame.split_at_mut(HEADER_BYTES);
    let (mut front, checked) = header.split_at_mut(8);
    let mut fields = &mut *checked;
    fields.put_u32(checksum(body));
    fields.put_u32(0);
    fields.put_u64(body.len() as u64);
    numbers.into_iter().for_each(|number| fields.put_u64(number));
    front.put_slice(&kind.magic());
    front.put_u32(checksum(checked) ^ salt.0);
}
