//! A sequence of runs, packed: each is stored as its difference from the one before, in about nine bytes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Overlay, Run};
use crate::{
    log::PartitionId,
    record::{Offset, Timestamp},
};

/// Only the two ends, which change, are unpacked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Runs {
    first: Option<Run>,
    packed: Vec<u8>,
    /// How much of `packed` has been read, and what was read last.
    read: (usize, Base),
    written: Base,
    last: Option<Run>,
}

/// Where a run ends.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Base(u64, u64, Timestamp);

#[derive(Serialize, Deserialize)]
struct Step {
    /// In partition, offset and time.
    distance: [i64; 3],
    count: u32,
    size: u32,
    overhead_kib: u32,
    ttl_millis: Option<u64>,
    was_delayed: bool,
    overlay: Option<Arc<Overlay>>,
}

impl Base {
    fn step_to(&mut self, run: Run) -> Step {
        let Self(partition, offset, time) =
            std::mem::replace(self, Self(run.partition.0, run.offsets().end.0, run.enqueued));
        let distance = [
            run.partition.0.wrapping_sub(partition) as i64,
            run.first.0.wrapping_sub(offset) as i64,
            run.enqueued - time,
        ];
        let Run { count, size, overhead_kib, ttl_millis, was_delayed, overlay, .. } = run;
        Step { distance, count, size, overhead_kib, ttl_millis, was_delayed, overlay }
    }

    fn follow(&mut self, Step { distance, count, size, overhead_kib, ttl_millis, was_delayed, overlay }: Step) -> Run {
        let (partition, first) = (self.0.wrapping_add_signed(distance[0]), self.1.wrapping_add_signed(distance[1]));
        *self = Self(partition, first + u64::from(count), self.2 + distance[2]);
        Run {
            partition: PartitionId(partition),
            first: Offset(first),
            count,
            size,
            overhead_kib,
            enqueued: self.2,
            ttl_millis,
            was_delayed,
            overlay,
        }
    }
}

impl Runs {
    #[inline]
    pub fn front(&self) -> Option<&Run> {
        self.first.as_ref()
    }

    #[inline]
    pub fn packed_bytes(&self) -> usize {
        self.packed.len() - self.read.0
    }

    #[inline]
    pub fn push(&mut self, run: &Run) {
        let Some(first) = &mut self.first else {
            self.first = Some(run.clone());
            return;
        };
        if !self.last.as_mut().unwrap_or(first).absorb(run)
            && let Some(full) = self.last.replace(run.clone())
        {
            let (step, packed) = (self.written.step_to(full), std::mem::take(&mut self.packed));
            self.packed = postcard::to_extend(&step, packed).expect("a run has a postcard form");
        }
    }

    /// Drops the first `count` messages.
    pub fn drop_front(&mut self, mut count: u64) {
        while let Some(run) = self.first.as_mut().filter(|_| count > 0) {
            if u64::from(run.count) > count {
                (run.first, run.count) = (run.first + count, run.count - count as u32);
                return;
            }
            count -= u64::from(run.count);
            self.next();
        }
    }
}

impl Iterator for Runs {
    type Item = Run;

    fn next(&mut self) -> Option<Run> {
        let (read, base) = &mut self.read;
        let second = if *read == self.packed.len() {
            self.last.take()
        } else {
            let (step, rest) = postcard::take_from_bytes(&self.packed[*read..]).expect("a run reads as it was written");
            *read = self.packed.len() - rest.len();
            Some(base.follow(step))
        };
        if *read > self.packed.len() / 2 {
            self.packed = self.packed[std::mem::take(read)..].to_vec();
        }
        std::mem::replace(&mut self.first, second)
    }
}

impl<'a> FromIterator<&'a Run> for Runs {
    fn from_iter<I: IntoIterator<Item = &'a Run>>(runs: I) -> Self {
        let mut packed = Self::default();
        runs.into_iter().for_each(|run| packed.push(run));
        packed
    }
}
