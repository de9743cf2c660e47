//! Compaction: keeping only each key's latest record.
//!
//! A pass learns the keys of a partition's new records, then rewrites its segments from the oldest on. The reading and
//! writing happen outside the lock, a segment at a time. Progress is stored only at the end, so a pass that is
//! abandoned, or cut short by a crash, is simply made again.

mod latest;
mod plan;
mod progress;
mod sieve;

use std::{
    collections::VecDeque,
    ops::Range,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use plan::Plan;
pub use progress::Compacted;
use sieve::Sieve;

use super::{Owed, Settings, Topic, TopicChange, owed::OffsetSet};
use crate::{
    broker::{Broker, SWEEP_INTERVAL, Shard},
    log::{self, Extent, PartitionId, Rewrite, Segments},
    record::Offset,
};

const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(60);

pub(in crate::broker) struct Pass {
    partition: PartitionId,
    sieve: Sieve,
    unread: VecDeque<Extent>,
    /// The first is the one that is being rewritten.
    merges: VecDeque<Range<Offset>>,
    /// With its result, once it is written.
    rewrite: Option<(Rewrite, Option<Extent>)>,
}

impl Pass {
    /// Blocks. Does the next piece of work, after which [`Broker::advance_compaction`] must see the pass.
    pub fn work(&mut self, segments: &Segments) -> log::Result<()> {
        if let Some(segment) = self.unread.pop_front() {
            self.sieve.learn(segments, self.partition, &segment)?;
            self.unread.retain(|segment| segment.base < self.sieve.dirty.end);
            self.merges.retain(|offsets| offsets.start < self.sieve.dirty.end);
        } else if let Some((rewrite, new)) = &mut self.rewrite {
            *new = segments.rewrite(rewrite, |_| true, |batch| self.sieve.sift(batch))?;
        }
        Ok(())
    }
}

impl Broker {
    fn compaction_settings(&self, partition: PartitionId) -> Option<&Settings> {
        let topic = self.state.topic_of(partition).filter(|topic| topic.listed)?;
        Some(&topic.settings).filter(|settings| settings.compacts())
    }

    /// Whether the topic is compacted, or ever was.
    pub(in crate::broker) fn may_have_gaps(&self, topic: &Topic) -> bool {
        topic.settings.compacts() || topic.partitions.iter().any(|id| self.state.compacted.get(id).is_some())
    }

    fn owed_in(&self, partition: PartitionId) -> OffsetSet {
        let (_, owed) = Owed::within(&self.state, [partition].into_iter()).into_sets().remove(0);
        owed
    }

    /// Only segments are compacted, and a quiet partition's batches would otherwise never reach one.
    pub(in crate::broker) fn flush_for_compaction(&mut self) {
        for topic in self.state.topics.values().filter(|topic| topic.listed && topic.settings.compacts()) {
            let appended_by = self.now.wall.saturating_sub(topic.settings.roll().millis);
            topic.partitions.iter().for_each(|&partition| self.log.request_flush(partition, appended_by));
        }
    }

    /// Comes a while after the pass that removed the aborted records, because a read that began before it may still
    /// bring them. It must come before the next pass, which may remove their markers.
    fn forget_compacted_aborts(&mut self) {
        let finished: Vec<_> = self.state.compacted.iter().map(|(&id, it)| (id, it.finished_before())).collect();
        finished.into_iter().for_each(|(partition, before)| self.forget_aborts(partition, before));
    }

    pub(in crate::broker) fn partitions_to_compact(&self) -> Vec<PartitionId> {
        let partitions = self.topics().filter(|topic| topic.settings.compacts()).flat_map(|topic| &topic.partitions);
        // Finding what is owed means asking every queue, so it is done only where it could matter.
        let candidates = partitions.copied().filter(|&id| self.plan_compaction(id, &OffsetSet::default()).is_some());
        let due = Owed::within(&self.state, candidates).into_sets().into_iter();
        due.filter(|(id, owed)| self.plan_compaction(*id, owed).is_some()).map(|(id, _)| id).collect()
    }

    pub(in crate::broker) fn begin_compaction(&mut self, partition: PartitionId) -> Option<Pass> {
        let owed = self.owed_in(partition);
        let Plan { progress, dirty, segments } = self.plan_compaction(partition, &owed)?;
        if self.state.compacted.get(&partition).is_none() {
            self.change(TopicChange::Compacted(partition, Compacted::default()));
        }
        // A segment that grew would end the pass.
        if let Some(last) = segments.last() {
            self.log.seal(partition, last.file);
        }
        let merges = plan::merges(&segments, self.compaction_settings(partition)?);
        let unread = segments.into_iter().filter(|segment| segment.end > dirty.start).collect();
        let sieve = Sieve {
            start: self.log.bounds(partition).start,
            tombstones_go_before: progress.tombstones_go_before(),
            aborted: self.aborted(partition, Offset(0)..dirty.end),
            latest: Default::default(),
            has_new_tombstones: false,
            dirty,
            owed,
            progress,
        };
        Some(Pass { partition, sieve, unread, merges, rewrite: None })
    }

    /// Takes in what [`Pass::work`] did. Returns the pass if it has more to do.
    pub(in crate::broker) fn advance_compaction(&mut self, mut pass: Pass) -> Option<Pass> {
        let partition = pass.partition;
        let is_wanted = self.compaction_settings(partition).is_some();
        if let Some((rewrite, new)) = pass.rewrite.take() {
            let offsets = pass.merges.pop_front().expect("a rewrite is of the first merge");
            // A rewind may have come to be owed records that the new segment lacks.
            if !is_wanted || !pass.sieve.owed.covers(&self.owed_in(partition), &offsets) {
                self.log.abandon_rewrite(rewrite, new);
                return None;
            }
            self.log.finish_rewrite(rewrite, new).then_some(())?;
        }
        match pass.merges.front() {
            _ if !is_wanted => None,
            _ if !pass.unread.is_empty() => Some(pass),
            Some(offsets) => {
                pass.rewrite = Some((self.log.begin_rewrite(partition, offsets.clone())?, None));
                Some(pass)
            }
            None => {
                self.finish_compaction(partition, pass.sieve);
                None
            }
        }
    }

    fn finish_compaction(&mut self, partition: PartitionId, sieve: Sieve) {
        let Sieve { mut progress, dirty, has_new_tombstones, .. } = sieve;
        progress.dirty_from = dirty.end;
        if has_new_tombstones {
            progress.add_horizon(self.now.wall);
        }
        self.change(TopicChange::Compacted(partition, progress));
    }
}

impl Shard {
    /// One pass at a time, which bounds the memory and the share of the disk that compaction takes.
    pub(in crate::broker) async fn keep_compacting(&self) {
        let mut failed = HashMap::<PartitionId, Instant>::default();
        loop {
            self.lock().flush_for_compaction();
            tokio::time::sleep(SWEEP_INTERVAL).await;
            failed.retain(|_, when| when.elapsed() < PAUSE_AFTER_ERROR);
            self.lock().forget_compacted_aborts();
            let mut due = self.lock().partitions_to_compact();
            due.retain(|partition| !failed.contains_key(partition));
            for partition in due {
                if let Err(error) = self.compact(partition).await {
                    tracing::warn!(%error, "cannot compact a partition; will try again");
                    failed.insert(partition, Instant::now());
                }
            }
        }
    }

    async fn compact(&self, partition: PartitionId) -> log::Result<()> {
        let mut next = self.lock().begin_compaction(partition);
        while let Some(mut pass) = next {
            let pass = self.on_disk(move |segments| pass.work(segments).map(|()| pass)).await?;
            next = self.lock().advance_compaction(pass);
        }
        Ok(())
    }
}
