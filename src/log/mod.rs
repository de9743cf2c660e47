//! Partitions of batches, made durable by one journal. `docs/storage.md` has the formats and the reasons.
//!
//! [`Log`] is the part in memory: it decides what each [`Commit`] writes and never touches a file. [`Storage`]
//! carries commits out, [`Segments`] serves what has left memory, and [`open`] brings all three back after a stop.

mod checkpoint;
mod commit;
mod directory;
pub mod disk;
mod error;
mod frame;
mod index;
mod journal;
mod memory;
mod partition;
mod read;
mod recovery;
mod retention;
mod rewrite;
mod segments;
mod storage;
mod stripe;
mod tracked;
mod workers;

#[cfg(test)]
mod tests;

use std::fmt;

pub use checkpoint::Image;
pub use commit::{Commit, Finished, Receipt};
pub use directory::FORMAT_VERSION;
pub use error::{Error, Result};
pub use memory::Log;
pub use partition::{Bounds, Extent, Roll};
pub use read::{Batches, ColdRead, Query, Read};
pub use recovery::{Opened, Replay, open};
pub use retention::Keep;
pub use rewrite::Rewrite;
pub use segments::Segments;
use serde::{Deserialize, Serialize};
pub use storage::Storage;
pub use stripe::Stripe;
pub use tracked::Tracked;
pub use workers::Threads;

/// Names a partition for good: an id is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId(pub u64);

/// Commits are numbered from 1, with no gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommitId(pub u64);

impl CommitId {
    fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for CommitId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Every budget and threshold of the log, in bytes unless it counts something else.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A stripe that brings this much to one commit is written once, straight to its segment.
    pub large_append: usize,
    /// How many stripes one commit may write that way. The others use the journal.
    pub large_appends_max: usize,
    /// The unit in which segments are indexed, checked and cached.
    pub chunk: usize,
    /// A partition with this much in the journal alone is flushed to its segment, with the rest of its stripe.
    pub flush: usize,
    /// How many flushes may be under way.
    pub flushes_max: usize,
    /// Past this much in no segment yet, the partitions that have waited longest are flushed.
    pub pending: usize,
    /// Past this much in no segment yet, writers are held back.
    pub pending_max: usize,
    /// Past this much waiting for the next commit, writers are held back.
    pub commit_max: usize,
    /// How much that is in a segment stays in memory, for readers at the tail.
    pub tail_cache: usize,
    /// A checkpoint carries up to this much of a partition, so that a quiet one costs no file and no sync.
    pub carried: usize,
    /// The most that one checkpoint carries in all.
    pub carried_max: usize,
    /// How far the journal grows between checkpoints.
    pub journal: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            large_append: 128 << 10,
            large_appends_max: 4,
            chunk: 64 << 10,
            flush: 3 << 20,
            flushes_max: 4,
            pending: 28 << 20,
            pending_max: 44 << 20,
            commit_max: 16 << 20,
            tail_cache: 16 << 20,
            carried: 16 << 10,
            carried_max: 4 << 20,
            journal: 96 << 20,
        }
    }
}
