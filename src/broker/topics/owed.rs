//! Which records somebody is still owed, and so must stay on disk though retention has passed them.

use std::ops::Range;

use foldhash::HashMap;

use super::PAGES;
use crate::{broker::State, log::PartitionId, record::Offset};

/// The least and greatest offsets that a page of references names in each partition.
pub type Spans = Vec<(PartitionId, Range<Offset>)>;

/// Gathers the offsets that are owed in some partitions of interest. It may say too much, never too little.
pub(in crate::broker) struct Owed {
    offsets: HashMap<PartitionId, Vec<Range<Offset>>>,
    /// When the answer must be close: the only offsets of interest, and the pages to read in place of their spans.
    close_up: Option<(Range<Offset>, Vec<Offset>)>,
}

/// Offsets in order, with no overlap.
#[derive(Default)]
pub struct OffsetSet(Vec<Range<Offset>>);

impl Owed {
    pub fn within(state: &State, partitions: impl Iterator<Item = PartitionId>) -> Self {
        Self { offsets: partitions.map(|partition| (partition, Vec::new())).collect(), close_up: None }.ask(state)
    }

    /// The answer is whole only once the references in `take_pages` have been added.
    pub fn close_up(state: &State, partition: PartitionId, offsets: Range<Offset>) -> Self {
        Self { offsets: [(partition, Vec::new())].into_iter().collect(), close_up: Some((offsets, Vec::new())) }
            .ask(state)
    }

    fn ask(mut self, state: &State) -> Self {
        if !self.offsets.is_empty() {
            for &partition in &state.unrouted {
                state.partitions[&partition].unrouted.iter().for_each(|offsets| self.add(partition, offsets.clone()));
            }
            state.queues.values().for_each(|queue| queue.add_owed(&mut self));
            state.refills.values().for_each(|refill| refill.add_owed(&mut self));
            state.schedule().add_owed(&mut self);
            state.add_owed_to_routes(&mut self);
        }
        self
    }

    #[inline]
    pub fn add(&mut self, partition: PartitionId, mut offsets: Range<Offset>) {
        if let Some((focus, _)) = &self.close_up {
            offsets = offsets.start.max(focus.start)..offsets.end.min(focus.end);
        }
        if let Some(owed) = self.offsets.get_mut(&partition).filter(|_| !offsets.is_empty()) {
            match owed.last_mut().filter(|last| (last.start..=last.end).contains(&offsets.start)) {
                Some(last) => last.end = last.end.max(offsets.end),
                None => owed.push(offsets),
            }
        }
    }

    /// Adds a page that refers to `count` records. Unless `spans` are its `own`, they speak for other pages too, or a
    /// later page speaks for this one.
    pub fn add_page(&mut self, page: Offset, count: u64, spans: &Spans, own: bool) {
        self.add(PAGES, page..page + 1);
        let is_tight = own && spans.iter().map(|(_, span)| span.end - span.start).sum::<u64>() <= count + count / 2;
        match &mut self.close_up {
            Some((focus, pages)) if !is_tight => {
                let is_near = |(partition, span): &(_, Range<_>)| {
                    self.offsets.contains_key(partition) && span.start < focus.end && focus.start < span.end
                };
                pages.extend((!own || spans.iter().any(is_near)).then_some(page));
            }
            _ => spans.iter().for_each(|(partition, span)| self.add(*partition, span.clone())),
        }
    }

    pub fn take_pages(&mut self) -> Vec<Offset> {
        self.close_up.as_mut().map(|(_, pages)| std::mem::take(pages)).unwrap_or_default()
    }

    pub fn into_sets(self) -> Vec<(PartitionId, OffsetSet)> {
        let mut sets: Vec<_> = self.offsets.into_iter().map(|(partition, owed)| (partition, owed.into())).collect();
        sets.sort_unstable_by_key(|&(partition, _)| partition);
        sets
    }
}

impl From<Vec<Range<Offset>>> for OffsetSet {
    fn from(mut ranges: Vec<Range<Offset>>) -> Self {
        ranges.sort_unstable_by_key(|offsets| offsets.start);
        ranges.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
        Self(ranges)
    }
}

impl OffsetSet {
    pub fn overlaps(&self, offsets: Range<Offset>) -> bool {
        let next = self.0.get(self.0.partition_point(|range| range.end <= offsets.start));
        next.is_some_and(|range| range.start < offsets.end)
    }

    pub fn contains(&self, offset: Offset) -> bool {
        self.overlaps(offset..offset + 1)
    }

    /// Where the unbroken run that reaches `end` begins, or `end` if none does.
    pub fn start_of_run_to(&self, end: Offset) -> Offset {
        self.0.get(self.0.partition_point(|range| range.end < end)).map_or(end, |range| range.start.min(end))
    }

    /// Whether it has every offset of `other` that lies in `window`.
    pub fn covers(&self, other: &Self, window: &Range<Offset>) -> bool {
        let parts = other.0.iter().map(|range| range.start.max(window.start)..range.end.min(window.end));
        parts.filter(|part| !part.is_empty()).all(|part| self.start_of_run_to(part.end) <= part.start)
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }
}
