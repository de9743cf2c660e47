//! Moving the pages of long queues into the log and back.

use serde::Serialize;

use super::{LaneId, Move, QueueChange, QueueId, Runs};
use crate::{
    broker::{
        Broker,
        errands::{Fetched, Job, Kind},
        topics::PAGES,
    },
    log::{Query, Roll},
    record::{Batch, BatchBuilder, Headers, Offset, OpenBatch, Record},
};

/// Small segments, since each goes only when all its pages have been read.
const ROLL: Roll = Roll { bytes: 8 << 20, millis: 3_600_000 };

pub fn read_page(page: &Record<'_>) -> Runs {
    postcard::from_bytes(page.value.unwrap_or_default()).expect("a page reads as it was written")
}

impl Broker {
    /// Stores a sequence of runs as one record, with `particulars` as its key, and returns its offset.
    pub(in crate::broker) fn write_page(&mut self, particulars: &impl Serialize, runs: &Runs) -> Offset {
        let encoded = [postcard::to_stdvec(particulars), postcard::to_stdvec(runs)];
        let ([key, value], mut builder) =
            (encoded.map(|part| part.expect("a page has a postcard form")), BatchBuilder::default());
        builder.push(self.now.wall, Some(&key), Some(&value), Headers::default());
        Batch::stored(&self.log.append(PAGES, builder.finish().expect("it has a record"), self.now.wall, ROLL)).base()
    }

    pub(super) fn page_out_if_full(&mut self, id: QueueId, lane: LaneId) {
        if let Some(runs) = self.state.queues[&id].lanes[&lane].list.full_page().cloned() {
            let offset = self.write_page(&(), &runs);
            self.change(QueueChange::Moved(id, Move::PagedOut { lane, offset }));
        }
    }

    pub(super) fn ask_for_pages(&mut self, id: QueueId) {
        let queue = self.state.queues.unsaved_row(&id);
        if !queue.live.wants_page && queue.wanted_page().is_some() {
            queue.live.wants_page = true;
            self.activity.wanting_pages.push_back(id);
            self.call_for(Kind::Page);
        }
    }

    pub(in crate::broker) fn next_page_to_load(&mut self) -> Option<(Job, Query)> {
        loop {
            let id = self.activity.wanting_pages.pop_front()?;
            let Some(queue) = self.state.queues.get_unsaved(&id) else { continue };
            let Some(offset) = queue.wanted_page() else {
                queue.live.wants_page = false;
                continue;
            };
            self.activity.wanting_pages.push_back(id);
            return Some((Job::Page(id), Query::new(PAGES, offset..offset + 1, 0)));
        }
    }

    pub(in crate::broker) fn install_page(&mut self, id: QueueId, fetched: &Fetched) {
        let Some(queue) = self.state.queues.get_unsaved(&id) else { return };
        for record in fetched.batches.iter().flat_map(OpenBatch::records) {
            if let Some(lane) = queue.lanes.values_mut().find(|lane| lane.list.wanted_page() == Some(record.offset)) {
                lane.list.page_in(record.offset, read_page(&record));
            }
        }
        self.stir(id);
    }
}
