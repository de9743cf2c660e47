//! The stored form of a message: Kafka's record batch (v2), and how AMQP's properties lie in it.

mod batch;
mod builder;
mod compression;
mod marker;
mod owned;
mod partitioner;
pub mod properties;
pub mod table;
mod varint;
mod view;
pub mod wire;

#[cfg(test)]
mod tests;

use std::{fmt, ops};

pub use batch::{Batch, BatchError, NewBatch, Producer, Survey, split_batches};
pub use builder::{BatchBuilder, EncodedHeaders};
pub use compression::Codec;
pub use marker::Verdict;
pub use owned::OwnedRecord;
pub use partitioner::{murmur2, partition_of};
use serde::{Deserialize, Serialize};
pub use view::{Headers, OpenBatch, Record, Records};

/// Milliseconds since the Unix epoch.
pub type Timestamp = i64;

/// The header that overrides a record's key as its routing key.
pub const ROUTING_KEY_HEADER: &[u8] = b"routing-key";
/// The header that holds an AMQP message's properties exactly as they came.
pub const AMQP_HEADER: &[u8] = b"weir-amqp";

/// In a copy of a record, the header that names the exchange to which the original was published.
pub const EXCHANGE_HEADER: &[u8] = b"weir-exchange";

/// A record's place in its partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Offset(pub u64);

impl Offset {
    pub const MAX: Self = Self(u64::MAX);
}

impl ops::Add<u64> for Offset {
    type Output = Self;

    fn add(self, records: u64) -> Self {
        Self(self.0 + records)
    }
}

impl ops::Sub for Offset {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0 - earlier.0
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// CRC32C, which guards batches and every file.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}
