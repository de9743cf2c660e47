//! An ordered list of references. All but its ends are paged out to the log, so a backlog costs disk and not memory.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Run, Runs};
use crate::{
    broker::topics::{Owed, Spans},
    record::Offset,
};

/// A page of packed runs fills an allocation of 2 KiB, and holds about 200 of them.
const PAGE_BYTES: usize = if cfg!(test) { 20 } else { 2000 };
/// The page being read and the one after it stay in memory.
const RESIDENT_PAGES: usize = 2;
/// What a page may cost in memory, on average, to tell retention where it points.
const SPANS_PER_PAGE: usize = 4;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct List {
    pages: VecDeque<Page>,
    /// How many messages have been taken from the first page.
    taken: u64,
    newest: Runs,
    count: u64,
    bytes: u64,
}

/// A full page never changes.
#[derive(Debug, Serialize, Deserialize)]
struct Page {
    /// Of the record that holds it.
    offset: Offset,
    count: u64,
    /// The least and greatest offsets in each partition, for this page and those before it that have no spans.
    spans: Spans,
    pages_spanned: usize,
    /// What is left of it.
    #[serde(skip)]
    runs: Option<Box<Runs>>,
}

/// Widens `spans` to take in `runs`.
pub fn spans_of(spans: Spans, runs: impl IntoIterator<Item = Run>) -> Spans {
    let mut spans = BTreeMap::from_iter(spans);
    for run in runs {
        let span = spans.entry(run.partition).or_insert(run.offsets());
        *span = span.start.min(run.first)..span.end.max(run.offsets().end);
    }
    spans.into_iter().collect()
}

impl List {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    #[inline]
    pub fn push(&mut self, run: &Run) {
        self.count += u64::from(run.count);
        self.bytes += run.bytes();
        self.newest.push(run);
    }

    /// `None` if the list is empty, or its first page is not in memory.
    #[inline]
    pub fn front(&self) -> Option<&Run> {
        self.pages.front().map_or(Some(&self.newest), |page| page.runs.as_deref())?.front()
    }

    /// Removes the start of the first run. Recovery can do this with no page in memory.
    pub fn pop(&mut self, run: &Run) {
        self.count -= u64::from(run.count);
        self.bytes -= run.bytes();
        let Some(page) = self.pages.front_mut() else { return self.newest.drop_front(run.count.into()) };
        self.taken += u64::from(run.count);
        if self.taken == page.count {
            self.taken = 0;
            self.pages.pop_front();
        } else if let Some(runs) = &mut page.runs {
            runs.drop_front(run.count.into());
        }
    }

    /// The newest runs, if they fill a page.
    #[inline]
    pub fn full_page(&self) -> Option<&Runs> {
        (self.newest.packed_bytes() >= PAGE_BYTES).then_some(&self.newest)
    }

    /// The newest runs are now in the record at `offset`.
    pub fn page_out(&mut self, offset: Offset) {
        let runs = std::mem::take(&mut self.newest);
        let (mut spans, mut pages_spanned) = (Spans::new(), 1);
        if let Some(last) = self.pages.back_mut().filter(|last| last.spans.len() > SPANS_PER_PAGE * last.pages_spanned)
        {
            spans.extend(std::mem::take(&mut last.spans));
            pages_spanned += last.pages_spanned;
        }
        let spans = spans_of(spans, runs.clone());
        let count = runs.clone().map(|run| u64::from(run.count)).sum();
        let runs = (self.pages.len() < RESIDENT_PAGES).then(|| runs.into());
        self.pages.push_back(Page { offset, count, spans, pages_spanned, runs });
    }

    /// A page that should be in memory and is not.
    #[inline]
    pub fn wanted_page(&self) -> Option<Offset> {
        self.pages.iter().take(RESIDENT_PAGES).find(|page| page.runs.is_none()).map(|page| page.offset)
    }

    pub fn page_in(&mut self, offset: Offset, mut runs: Runs) {
        if let Some(place) = self.pages.iter().take(RESIDENT_PAGES).position(|page| page.offset == offset) {
            runs.drop_front(if place == 0 { self.taken } else { 0 });
            self.pages[place].runs = Some(runs.into());
        }
    }

    pub(in crate::broker) fn add_owed(&self, owed: &mut Owed) {
        for page in &self.pages {
            owed.add_page(page.offset, page.count, &page.spans, page.pages_spanned == 1 && !page.spans.is_empty());
        }
        self.newest.clone().for_each(|run| owed.add(run.partition, run.offsets()));
    }
}
