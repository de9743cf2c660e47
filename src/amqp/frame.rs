//! Frames: a type, a channel, a payload and an end mark.

use bytes::{BufMut, Bytes};

use super::{
    fault::{Code, Fault},
    method::MethodId,
};
use crate::{
    net::Outgoing,
    record::wire::{Reader, put_sized},
};

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
const END: u8 = 0xce;
const PREFIX_BYTES: usize = 7;
pub const OVERHEAD: usize = PREFIX_BYTES + 1;
pub const BASIC_CLASS: u16 = 60;

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    pub payload: &'a [u8],
}

pub enum Next<'a> {
    Whole(Frame<'a>),
    Partial { missing: usize },
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn next(unparsed: &'a [u8], frame_max: usize) -> Result<Next<'a>, Fault> {
        let mut from = Reader(unparsed);
        let Ok([kind, channel @ .., a, b, c, d]) = from.array::<PREFIX_BYTES>() else {
            return Ok(Next::Partial { missing: 0 });
        };
        let (channel, length) = (u16::from_be_bytes(channel), u32::from_be_bytes([a, b, c, d]) as usize);
        // As in RabbitMQ, a client that does not count the frame's own bytes is let off.
        if length > frame_max {
            return Err(
                Code::FrameError.because(format!("frame_too_large: {length} bytes, where {frame_max} is the most"))
            );
        }
        match from.0.split_at_checked(length) {
            Some((payload, [END, ..])) => Ok(Next::Whole(Self { kind, channel, payload })),
            Some((_, [_, ..])) => Err(Code::FrameError.because("invalid_frame_end_marker")),
            _ => Ok(Next::Partial { missing: length + 1 - from.0.len() }),
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.payload.len() + OVERHEAD
    }

    #[inline]
    pub fn method_id(&self) -> Option<MethodId> {
        let mut from = Reader(self.payload);
        (self.kind == METHOD).then_some((from.u16().ok()?, from.u16().ok()?))
    }
}

#[inline]
pub fn put(out: &mut Vec<u8>, kind: u8, channel: u16, payload: impl FnOnce(&mut Vec<u8>)) {
    let [high, low] = channel.to_be_bytes();
    out.extend_from_slice(&[kind, high, low]);
    put_sized(out, payload);
    out.push(END);
}

#[inline]
pub fn put_method(out: &mut Vec<u8>, channel: u16, (class, method): MethodId, arguments: impl FnOnce(&mut Vec<u8>)) {
    put(out, METHOD, channel, |out| {
        out.extend_from_slice(&(u32::from(class) << 16 | u32::from(method)).to_be_bytes());
        arguments(out);
    });
}

/// A message, as it follows its method.
pub struct Content<'a> {
    pub properties: &'a [u8],
    pub body: &'a [u8],
    /// What `body` lies in, if it may be sent from there.
    pub owner: Option<&'a Bytes>,
}

#[inline]
pub fn put_content(outgoing: &mut Outgoing, channel: u16, frame_max: usize, content: &Content<'_>) {
    put(&mut outgoing.buffer, HEADER, channel, |out| {
        out.extend_from_slice(&(u32::from(BASIC_CLASS) << 16).to_be_bytes());
        out.extend_from_slice(&(content.body.len() as u64).to_be_bytes());
        out.extend_from_slice(content.properties);
    });
    for piece in content.body.chunks(frame_max - OVERHEAD) {
        let ([high, low], [a, b, c, d]) = (channel.to_be_bytes(), (piece.len() as u32).to_be_bytes());
        outgoing.buffer.extend_from_slice(&[BODY, high, low, a, b, c, d]);
        match content.owner {
            Some(owner) => outgoing.share(owner, piece),
            None => outgoing.buffer.put_slice(piece),
        }
        outgoing.buffer.push(END);
    }
}
