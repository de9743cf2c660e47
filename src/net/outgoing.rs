//! Bytes on their way out. Large pieces go to the kernel from where they lie, without a copy.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
};

use bytes::{Buf, Bytes};
use smallvec::SmallVec;
use tokio::io::{AsyncWrite, AsyncWriteExt};

/// A smaller piece is cheaper to copy than to point at.
const SHARED_BYTES_MIN: usize = 4 << 10;
const PIECES_PER_WRITE: usize = 256;

#[derive(Default)]
pub struct Outgoing {
    /// Encoders append here.
    pub buffer: Vec<u8>,
    written: usize,
    /// Each piece with the place in `buffer` before which it goes.
    shared: VecDeque<(usize, Bytes)>,
    shared_bytes: usize,
}

impl Outgoing {
    pub fn len(&self) -> usize {
        self.buffer.len() - self.written + self.shared_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_worth_sharing(bytes: usize) -> bool {
        bytes >= SHARED_BYTES_MIN
    }

    /// Appends `part`, which lies inside `whole`.
    #[inline]
    pub fn share(&mut self, whole: &Bytes, part: &[u8]) {
        if !Self::is_worth_sharing(part.len()) {
            return self.buffer.extend_from_slice(part);
        }
        self.shared_bytes += part.len();
        self.shared.push_back((self.buffer.len(), whole.slice_ref(part)));
    }

    /// Writes once. It may be cancelled.
    pub async fn write(&mut self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let count = match self.shared.is_empty() {
            true => stream.write(&self.buffer[self.written..]).await?,
            false => stream.write_vectored(&self.slices()).await?,
        };
        self.advance(count);
        if count == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(()) }
    }

    pub async fn flush(&mut self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        while !self.is_empty() {
            self.write(stream).await?;
        }
        Ok(())
    }

    fn slices(&self) -> SmallVec<[IoSlice<'_>; 16]> {
        let (mut slices, mut from) = (SmallVec::new(), self.written);
        for (place, piece) in self.shared.iter().take(PIECES_PER_WRITE) {
            slices.extend([IoSlice::new(&self.buffer[from..*place]), IoSlice::new(piece)]);
            from = *place;
        }
        let until = self.shared.get(PIECES_PER_WRITE).map_or(self.buffer.len(), |(place, _)| *place);
        slices.push(IoSlice::new(&self.buffer[from..until]));
        slices
    }

    fn advance(&mut self, mut count: usize) {
        while let Some((place, piece)) = self.shared.front_mut().filter(|(place, _)| count > place - self.written) {
            count -= *place - self.written;
            let taken = count.min(piece.len());
            piece.advance(taken);
            (self.written, count, self.shared_bytes) = (*place, count - taken, self.shared_bytes - taken);
            self.shared.pop_front_if(|(_, piece)| piece.is_empty());
        }
        self.written += count;
        // What has gone is dropped once it is the greater part, so a buffer that never empties still stays small.
        if self.written >= self.buffer.len() - self.written {
            self.buffer.drain(..self.written);
            self.shared.iter_mut().for_each(|(place, _)| *place -= self.written);
            self.written = 0;
        }
    }

    /// Gives back the memory that a burst took.
    pub fn shrink(&mut self) {
        self.buffer.shrink_to(SHARED_BYTES_MIN);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn pieces_leave_in_order_however_the_writes_are_cut(steps in prop::collection::vec((0..9000usize, 1..9000usize), 1..30)) {
            let (mut outgoing, mut expected, mut sent) = (Outgoing::default(), Vec::new(), Vec::new());
            let mut write = |outgoing: &mut Outgoing, most: usize| {
                let bytes: Vec<u8> = outgoing.slices().iter().flat_map(|slice| slice.to_vec()).take(most).collect();
                outgoing.advance(bytes.len());
                sent.extend(bytes);
            };
            for (mark, (size, most)) in (0..).zip(steps) {
                let piece = Bytes::from(vec![mark; size]);
                outgoing.share(&piece, &piece);
                expected.extend(piece);
                write(&mut outgoing, most);
            }
            write(&mut outgoing, usize::MAX);
            prop_assert!(outgoing.is_empty() && sent == expected);
        }
    }
}
