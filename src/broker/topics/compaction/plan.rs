//! Whether a partition is due for a pass, and what the pass covers.

use std::{collections::VecDeque, ops::Range};

use super::Compacted;
use crate::{
    broker::{
        Broker,
        topics::{Settings, owed::OffsetSet},
    },
    log::{Extent, PartitionId},
    record::Offset,
};

/// Segments are merged up to this size, however small `segment.bytes` is.
const MERGED_BYTES_MIN: u64 = if cfg!(test) { 1 } else { 1 << 20 };

pub struct Plan {
    pub progress: Compacted,
    pub dirty: Range<Offset>,
    /// From the partition's first to the one in which `dirty` ends.
    pub segments: Vec<Extent>,
}

impl Broker {
    /// `None` unless the partition is dirty enough, has been dirty for long enough, or has tombstones to remove.
    pub(super) fn plan_compaction(&self, partition: PartitionId, owed: &OffsetSet) -> Option<Plan> {
        let (settings, now) = (self.compaction_settings(partition)?, self.now.wall);
        let (effect, roll) = (&settings.effect, settings.roll());
        let mut progress = self.state.compacted.get(&partition).cloned().unwrap_or_default();
        progress.revisit_spared(owed);
        let has_expired = progress.expire_tombstones(now.saturating_sub(effect.tombstone_millis));

        let closed = self.log.closed_segments(partition, now.saturating_sub(roll.millis));
        let old_enough = closed.take_while(|segment| now - segment.last_append >= effect.min_lag_millis).last();
        let end = old_enough.map_or(Offset(0), |segment| segment.end).min(self.stable_end(partition));
        // A reader that lags is owed all from some offset on, so nothing there could go.
        let dirty = progress.dirty_from..owed.start_of_run_to(end).max(progress.dirty_from);

        let segments = || self.log.segments(partition).take_while(|segment| segment.base < dirty.end);
        let [dirty_bytes, all_bytes]: [f64; 2] = [dirty.start, Offset(0)]
            .map(|start| segments().map(|segment| bytes_within(segment, start..dirty.end)).sum());
        // A segment's first append is at most `roll.millis` before its last.
        let is_overdue = |segment: &Extent| now - segment.last_append >= effect.max_lag_millis - roll.millis;
        let oldest_dirty = segments().find(|segment| segment.end > dirty.start).filter(|_| !dirty.is_empty());
        let is_due =
            has_expired || dirty_bytes > effect.min_dirty_ratio * all_bytes || oldest_dirty.is_some_and(is_overdue);
        is_due.then(|| Plan { progress, dirty: dirty.clone(), segments: segments().copied().collect() })
    }
}

/// Takes every offset to weigh the same.
fn bytes_within(segment: &Extent, offsets: Range<Offset>) -> f64 {
    let shared = offsets.end.min(segment.end).0.saturating_sub(offsets.start.max(segment.base).0);
    segment.length as f64 * shared as f64 / (segment.end - segment.base) as f64
}

/// The runs of neighbours that each become one segment. Retention goes by a segment's last append, so only those of
/// about one age are merged.
pub fn merges(segments: &[Extent], settings: &Settings) -> VecDeque<Range<Offset>> {
    let bytes_max = settings.roll().bytes.max(MERGED_BYTES_MIN);
    let era = |segment: &Extent| segment.last_append / (settings.effect.retention_millis / 8).max(1);
    let (mut runs, mut rest) = (VecDeque::new(), segments.iter().peekable());
    while let Some(first) = rest.next() {
        let (mut bytes, mut end) = (first.length, first.end);
        while let Some(next) = rest.next_if(|next| bytes + next.length <= bytes_max && era(next) == era(first)) {
            (bytes, end) = (bytes + next.length, next.end);
        }
        runs.push_back(first.base..end);
    }
    runs
}
