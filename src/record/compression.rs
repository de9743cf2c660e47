//! The four codecs that producers use, each with a cap on what it may expand to.

use std::{
    borrow::Cow,
    io::{self, Read, Write},
};

use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

use super::{BatchError, wire::Reader};

/// The most that one batch's records may take once decompressed.
pub const EXPANDED_BYTES_MAX: usize = 128 << 20;

/// Java clients frame Snappy in blocks, behind this and two version numbers.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub(super) fn from_bits(bits: u16) -> Option<Self> {
        [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd].get(usize::from(bits)).copied()
    }

    /// The plain records, or `None` if `stored` is plain already.
    pub(super) fn expand(self, stored: &[u8]) -> Result<Option<Vec<u8>>, BatchError> {
        let mut plain = Vec::new();
        match self {
            Self::None => return Ok(None),
            Self::Gzip => read_capped(flate2::bufread::MultiGzDecoder::new(stored), &mut plain)?,
            Self::Lz4 => read_capped(lz4_flex::frame::FrameDecoder::new(stored), &mut plain)?,
            Self::Zstd => read_capped(zstd::Decoder::with_buffer(stored).map_err(undecodable)?, &mut plain)?,
            Self::Snappy => match stored.strip_prefix(XERIAL_MAGIC) {
                None => snappy_block(stored, &mut plain)?,
                Some(framed) => {
                    let mut blocks = Reader(framed);
                    blocks.take(XERIAL_VERSIONS.len())?;
                    while !blocks.is_empty() {
                        snappy_block(blocks.long()?, &mut plain)?;
                    }
                }
            },
        }
        Ok(Some(plain))
    }

    /// Frames the records as the Java client does, which every other client can therefore read.
    pub(super) fn compress(self, plain: &[u8]) -> io::Result<Cow<'_, [u8]>> {
        Ok(Cow::Owned(match self {
            Self::None => return Ok(Cow::Borrowed(plain)),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(plain)?;
                encoder.finish()?
            }
            Self::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
                encoder.write_all(plain)?;
                encoder.finish()?
            }
            Self::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL)?,
            Self::Snappy => {
                let (mut framed, mut encoder) = ([XERIAL_MAGIC, XERIAL_VERSIONS].concat(), snap::raw::Encoder::new());
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(block)?;
                    framed.extend((block.len() as u32).to_be_bytes());
                    framed.extend(block);
                }
                framed
            }
        }))
    }
}

fn read_capped(decoder: impl Read, plain: &mut Vec<u8>) -> Result<(), BatchError> {
    let length = decoder.take(EXPANDED_BYTES_MAX as u64 + 1).read_to_end(plain).map_err(undecodable)?;
    if length > EXPANDED_BYTES_MAX { Err(BatchError::ExpandsTooFar) } else { Ok(()) }
}

fn snappy_block(block: &[u8], plain: &mut Vec<u8>) -> Result<(), BatchError> {
    let start = plain.len();
    let end = start + snap::raw::decompress_len(block).map_err(undecodable)?;
    if end > EXPANDED_BYTES_MAX {
        return Err(BatchError::ExpandsTooFar);
    }
    plain.resize(end, 0);
    snap::raw::Decoder::new().decompress(block, &mut plain[start..]).map(drop).map_err(undecodable)
}

fn undecodable<E>(_: E) -> BatchError {
    BatchError::Corrupt("its records do not decompress")
}
