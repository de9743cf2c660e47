//! A queue's reference to messages in the log.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Overlay;
use crate::{
    broker::exchanges::Envelope,
    log::PartitionId,
    record::{Offset, Record, Timestamp},
};

/// Records at consecutive offsets, alike in all that a queue knows of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub partition: PartitionId,
    pub first: Offset,
    pub count: u32,
    /// Of each body.
    pub size: u32,
    /// Of each key and its headers, in whole KiB. Most are under one, so it seldom breaks a run.
    pub overhead_kib: u32,
    pub enqueued: Timestamp,
    pub ttl_millis: Option<u64>,
    /// Whether a delayed exchange has held them back already.
    pub was_delayed: bool,
    pub overlay: Option<Arc<Overlay>>,
}

impl Run {
    /// One record, which lies at `first`.
    #[inline]
    pub fn of(record: &Record<'_>, partition: PartitionId, first: Offset, envelope: &Envelope, now: Timestamp) -> Self {
        let overhead_kib = ((record.key.map_or(0, <[u8]>::len) + record.headers.size()) >> 10) as u32;
        let size = record.value.map_or(0, <[u8]>::len) as u32;
        Self {
            partition,
            first,
            count: 1,
            size,
            overhead_kib,
            enqueued: now,
            ttl_millis: envelope.ttl_millis,
            was_delayed: false,
            overlay: None,
        }
    }

    #[inline]
    pub fn offsets(&self) -> Range<Offset> {
        self.first..self.first + self.count.into()
    }

    /// The key with which one of its records is delivered.
    #[inline]
    pub fn routing_key<'a>(&'a self, record: &Record<'a>) -> &'a [u8] {
        self.overlay.as_ref().and_then(|overlay| overlay.routing_key.as_deref()).unwrap_or_else(|| record.routing_key())
    }

    /// Roughly the size of each message as it is delivered.
    #[inline]
    pub fn weight(&self) -> u32 {
        self.size + (self.overhead_kib << 10)
    }

    pub fn bytes(&self) -> u64 {
        u64::from(self.count) * u64::from(self.size)
    }

    /// `count` of its messages, after the first `skipped`.
    pub fn part(&self, skipped: u32, count: u32) -> Self {
        Self { first: self.first + skipped.into(), count, ..self.clone() }
    }

    /// Takes in `next`, if that goes straight on from here and is alike.
    #[inline]
    pub fn absorb(&mut self, next: &Self) -> bool {
        let fits = (self.partition, self.offsets().end) == (next.partition, next.first)
            && (self.size, self.enqueued, self.ttl_millis) == (next.size, next.enqueued, next.ttl_millis)
            && (self.overhead_kib, self.was_delayed, &self.overlay)
                == (next.overhead_kib, next.was_delayed, &next.overlay);
        if fits {
            self.count += next.count;
        }
        fits
    }
}
