//! The bounds on transactions.

use std::ops::RangeInclusive;

/// Up to Kafka's default `transaction.max.timeout.ms`.
pub const TIMEOUTS_MILLIS: RangeInclusive<i32> = 1..=15 * 60_000;

/// How long a transactional id outlives its last use.
pub const ID_RETENTION_MILLIS: i64 = 7 * 24 * 3_600_000;

/// Ids with no open transaction. Past this, those that have been idle longest are forgotten early.
pub const IDLE_BYTES_MAX: usize = 64 << 20;

/// Open transactions, with their partitions and offsets. Past this, none may begin or grow.
pub const OPEN_BYTES_MAX: usize = 64 << 20;

/// Aborts whose records are still kept, at 32 bytes for each partition. Past this, no transaction may begin.
pub const ABORTS_MAX: usize = 4_000_000;

/// No producer is given a later epoch, so that there is always one left to fence it with.
pub const LAST_EPOCH: i16 = i16::MAX - 1;
