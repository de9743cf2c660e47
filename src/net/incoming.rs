//! Bytes that have been read and not yet parsed.

use std::{io, time::Duration};

use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncReadExt};

/// What a quiet connection holds.
const IDLE_BYTES: usize = 4 << 10;
/// What a busy one reads at once, unless a single frame is larger.
const BUSY_BYTES: usize = 256 << 10;
/// A frame that lacks this much is read up to its end and little further, so that the next need not be moved.
const LARGE_FRAME_BYTES: usize = 32 << 10;
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// It grows only as bytes arrive, never on a peer's word.
#[derive(Default)]
pub struct Incoming {
    buffer: Vec<u8>,
    parsed: usize,
}

impl Incoming {
    #[inline]
    pub fn unparsed(&self) -> &[u8] {
        &self.buffer[self.parsed..]
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.parsed += count;
    }

    /// Reads once, knowing that the next frame lacks `missing` bytes. Returns `false` when the peer has closed.
    /// It may be cancelled.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin), missing: usize) -> io::Result<bool> {
        let was_full = self.buffer.len() == self.buffer.capacity();
        self.buffer.drain(..std::mem::take(&mut self.parsed));
        if was_full {
            let needed = (self.buffer.len() + missing + IDLE_BYTES).max(BUSY_BYTES);
            let capacity = (2 * self.buffer.capacity()).clamp(IDLE_BYTES, needed);
            self.buffer.reserve_exact(capacity - self.buffer.len());
        }
        let most = if missing >= LARGE_FRAME_BYTES { missing + 64 } else { usize::MAX };
        if self.buffer.is_empty() && self.buffer.capacity() > IDLE_BYTES {
            match tokio::time::timeout(IDLE_AFTER, stream.read_buf(&mut self.buffer)).await {
                Ok(count) => return Ok(count? > 0),
                Err(_) => self.buffer = Vec::with_capacity(IDLE_BYTES),
            }
        }
        Ok(stream.read_buf(&mut (&mut self.buffer).limit(most)).await? > 0)
    }
}
