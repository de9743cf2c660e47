//! The one checksummed container that every file is made of: a header of five numbers, then a body.

use bytes::BufMut;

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
    memory: Vec<u8>,
    start: usize,
}

impl Blocks {
    /// What a writer keeps between writes. A larger buffer is given back.
    const KEPT_BYTES: usize = 4 << 20;

    /// Empties the buffer, and makes room for `bytes` so that it need not move.
    pub fn reset(&mut self, bytes: usize) {
        let wanted = bytes + BLOCK;
        if self.memory.capacity() < wanted || self.memory.capacity() > wanted.max(Self::KEPT_BYTES) {
            self.memory = Vec::with_capacity(wanted.next_power_of_two().min(Self::KEPT_BYTES).max(wanted));
        }
        self.start = self.memory.as_ptr().align_offset(BLOCK);
        self.memory.resize(self.start, 0);
    }

    /// Adds a frame, padded to whole blocks.
    pub fn push<'a>(&mut self, kind: Kind, salt: Salt, numbers: [u64; 5], body: impl IntoIterator<Item = &'a [u8]>) {
        put(&mut self.memory, kind, salt, numbers, body);
        self.push_zeros(self.bytes().len().next_multiple_of(BLOCK) - self.bytes().len());
    }

    pub fn push_zeros(&mut self, count: usize) {
        self.memory.put_bytes(0, count);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory[self.start..]
    }
}

/// Adds a frame with no padding.
pub fn put<'a>(out: &mut Vec<u8>, kind: Kind, salt: Salt, numbers: [u64; 5], body: impl IntoIterator<Item = &'a [u8]>) {
    let start = out.len();
    out.put_bytes(0, HEADER_BYTES);
    body.into_iter().for_each(|piece| out.extend_from_slice(piece));
    let (header, body) = out[start..].split_at_mut(HEADER_BYTES);
    let (mut front, checked) = header.split_at_mut(8);
    let mut fields = &mut *checked;
    fields.put_u32(checksum(body));
    fields.put_u32(0);
    fields.put_u64(body.len() as u64);
    numbers.into_iter().for_each(|number| fields.put_u64(number));
    front.put_slice(&kind.magic());
    front.put_u32(checksum(checked) ^ salt.0);
}
