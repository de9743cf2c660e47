//! Handing records to a member. The batches are read first and locked afterwards, so a read that fails or comes too
//! late leaves no trace. They go to the client as they are stored.

use std::ops::Range;

use bytes::Bytes;

use super::{ShareChange, Sharer, limits::UNSETTLED_MAX, saved::SharePartition};
use crate::{
    broker::{Broker, queues::Outcome},
    log::{Batches, PartitionId, Query, Read},
    record::{Batch, Offset, OpenBatch},
};

/// What a fetch still has room for.
#[derive(Clone, Copy, Debug)]
pub struct Appetite {
    pub records: u64,
    pub bytes: usize,
    /// Whether `records` holds even where it cuts a batch in two.
    pub is_exact: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acquired {
    pub offsets: Range<Offset>,
    /// Counting this one.
    pub deliveries: u32,
}

/// What a member has acquired in one partition, and the batches that hold it.
#[derive(Debug, Default)]
pub struct Portion {
    pub acquired: Vec<Acquired>,
    pub batches: Vec<Bytes>,
}

impl Portion {
    pub fn records(&self) -> u64 {
        self.acquired.iter().map(|it| it.offsets.end - it.offsets.start).sum()
    }

    fn add(&mut self, next: Acquired) {
        let joins = |last: &&mut Acquired| (last.offsets.end, last.deliveries) == (next.offsets.start, next.deliveries);
        match self.acquired.last_mut().filter(joins) {
            Some(last) => last.offsets.end = next.offsets.end,
            None => self.acquired.push(next),
        }
    }

    fn needs(&self, batch: Batch<'_>) -> bool {
        let next = self.acquired.get(self.acquired.partition_point(|it| it.offsets.end <= batch.base()));
        next.is_some_and(|it| it.offsets.start < batch.end())
    }
}

/// The batches that answered a query. It is made outside the lock, since a batch that compaction has thinned must be
/// opened to tell which offsets are left: a client that is given offsets with no record may never acknowledge them.
pub struct AtHand {
    partition: PartitionId,
    /// Every record that is kept at these offsets is in `batches`.
    offsets: Range<Offset>,
    batches: Vec<Bytes>,
    /// Offsets that all have a record, each with the place of its batch.
    spans: Vec<(Range<Offset>, usize)>,
}

impl AtHand {
    pub fn new(query: &Query, found: Batches) -> Self {
        let (offsets, batches, mut spans) =
            (query.offsets.start..found.next, Vec::from_iter(found.split()), Vec::new());
        for (place, bytes) in batches.iter().enumerate() {
            let batch = Batch::stored(bytes);
            if u64::from(batch.count()) == batch.end() - batch.base() {
                spans.push((batch.base()..batch.end(), place));
            } else {
                let left = Vec::from_iter(OpenBatch::stored(bytes.clone()).records().map(|record| record.offset));
                let runs = left.chunk_by(|&one, &next| one + 1 == next);
                spans.extend(runs.map(|run| (run[0]..run[0] + run.len() as u64, place)));
            }
        }
        Self { partition: query.partition, offsets, batches, spans }
    }

    fn spans_from(&self, from: Offset) -> impl Iterator<Item = (Range<Offset>, Batch<'_>)> {
        let ahead = &self.spans[self.spans.partition_point(|(span, _)| span.end <= from)..];
        ahead.iter().map(move |(span, place)| (span.start.max(from)..span.end, Batch::stored(&self.batches[*place])))
    }
}

/// Joins the first spans while there is no gap between them, up to the one that brings them to `wanted` offsets.
fn first_stretch<'a>(spans: impl Iterator<Item = (Range<Offset>, Batch<'a>)>, wanted: u64) -> Option<Range<Offset>> {
    let mut spans = spans.map(|(span, _)| span);
    let mut stretch = spans.next()?;
    while stretch.end - stretch.start < wanted
        && let Some(next) = spans.next().filter(|next| next.start == stretch.end)
    {
        stretch.end = next.end;
    }
    Some(stretch)
}

impl Broker {
    /// The offsets that the group's queue may take in now.
    fn intake(&self, id: &str, partition: PartitionId, place: SharePartition) -> Range<Offset> {
        let bounds = self.log.bounds(partition);
        let (cursor, is_full) = (place.cursor.max(bounds.start), self.room_in(place) == 0);
        let reads_committed = self.share_settings(id).terms.reads_committed;
        let end = if reads_committed { self.stable_end(partition) } else { bounds.durable };
        cursor..if is_full { cursor } else { end }
    }

    fn room_in(&self, place: SharePartition) -> u64 {
        UNSETTLED_MAX.saturating_sub(self.state.queues[&place.queue].unsettled())
    }

    /// What to read for `acquire_shared`, if the group has anything to hand out in this partition.
    pub fn next_shared(&self, id: &str, partition: PartitionId, appetite: Appetite) -> Option<Query> {
        let place = self.state.shares.partition(id, partition)?;
        let offsets = match self.state.queues[&place.queue].next_offsets() {
            Some(ready) => ready.start..self.log.bounds(partition).durable,
            None => Some(self.intake(id, partition, place)).filter(|fresh| !fresh.is_empty())?,
        };
        // The read is bounded in bytes and not in offsets, so that one read crosses a gap of any length.
        let records = appetite.records.min(UNSETTLED_MAX);
        let near = Query::new(partition, offsets.start..offsets.end.min(offsets.start + records), appetite.bytes);
        let enough = match self.log.read(near.clone()) {
            Read::Hot(found) => found.size,
            Read::Cold(_) => (self.log.reach(near).1 as usize + 1) * records as usize,
        };
        Some(Query::new(partition, offsets, enough.min(appetite.bytes)))
    }

    /// Locks for a member what is next in line, for as long as that is at hand.
    pub fn acquire_shared(&mut self, who: &Sharer, mut at_hand: AtHand, appetite: Appetite) -> Portion {
        let (partition, mut portion, mut wanted) = (at_hand.partition, Portion::default(), appetite.records);
        while wanted > 0
            && let Some(place) = self.state.shares.partition(&who.group, partition)
        {
            let Some(next) = self.state.queues[&place.queue].next_offsets() else {
                if self.take_in(who, place, &at_hand, wanted) {
                    continue;
                }
                break;
            };
            if !at_hand.offsets.contains(&next.start) {
                break;
            }
            let stretch = first_stretch(at_hand.spans_from(next.start), wanted);
            let Range { start, end } = stretch.unwrap_or(at_hand.offsets.end..at_hand.offsets.end);
            if start > next.start {
                // Compaction took these between an earlier read and their being taken in.
                let gone = self.hand_out_before(place.queue, start);
                self.settle(gone.lease, Outcome::Ack);
                continue;
            }
            let until = if appetite.is_exact { end.min(start + wanted) } else { end };
            let delivery = self.hand_out_before(place.queue, until);
            self.lock_for(who, partition, start, delivery.lease);
            portion.add(Acquired { offsets: delivery.run.offsets(), deliveries: delivery.returns.unwrap_or(0) + 1 });
            wanted = wanted.saturating_sub(delivery.run.count.into());
            at_hand.offsets.start = delivery.run.offsets().end;
        }
        at_hand.batches.retain(|batch| portion.needs(Batch::stored(batch)));
        Portion { batches: at_hand.batches, ..portion }
    }

    /// Moves the cursor past the next stretch of records at hand, which join the queue. Returns whether it moved.
    fn take_in(&mut self, who: &Sharer, place: SharePartition, at_hand: &AtHand, wanted: u64) -> bool {
        let partition = at_hand.partition;
        let fresh = self.intake(&who.group, partition, place);
        let fresh = fresh.start..fresh.end.min(at_hand.offsets.end);
        if fresh.is_empty() || fresh.start < at_hand.offsets.start {
            return false;
        }
        let reads_committed = self.share_settings(&who.group).terms.reads_committed;
        let stretch = {
            let aborted = reads_committed.then(|| self.aborted(partition, fresh.clone()));
            let is_hidden = |batch| aborted.as_ref().is_some_and(|aborted| aborted.hides(batch));
            let offered = at_hand.spans_from(fresh.start).take_while(|(span, _)| span.start < fresh.end);
            first_stretch(offered.filter(|&(_, batch)| !batch.is_control() && !is_hidden(batch)), wanted)
        };
        let stretch = stretch.map(|it| it.start..it.end.min(it.start + self.room_in(place)));
        let cursor = stretch.as_ref().map_or(fresh.end, |stretch| stretch.end);
        if let Some(offsets) = stretch {
            self.feed_nameless_queue(place.queue, partition, offsets);
        }
        self.change(ShareChange::Placed(who.group.clone(), partition, Some(SharePartition { cursor, ..place })));
        true
    }
}
