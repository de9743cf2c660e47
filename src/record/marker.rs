//! The batch that ends a transaction in a partition.

use serde::{Deserialize, Serialize};

use super::{BatchBuilder, EncodedHeaders, NewBatch, Timestamp};

/// The numbers are those in a marker's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Abort = 0,
    Commit = 1,
}

impl NewBatch {
    pub fn marker(producer: i64, epoch: i16, verdict: Verdict, now: Timestamp) -> Self {
        // Key and value each begin with a version, which is 0. So is the coordinator's epoch, the rest of the value.
        let (key, value, mut builder) = ([0, 0, 0, verdict as u8], [0; 6], BatchBuilder::default());
        builder.push(now, Some(&key), Some(&value), EncodedHeaders::default().view());
        builder.finish().expect("it has a record").into_control(producer, epoch)
    }
}
