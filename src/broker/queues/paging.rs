//! Moving the pages of long queues into the log and back.

use super::{Move, QueueChange, QueueId};
use crate::{
    broker::{
        Broker,
        errands::{Fetched, Job, Kind},
        topics::PAGES,
    },
    log::{Query, Roll},
    record::{Batch, BatchBuilder, Headers, OpenBatch},
};

/// Small segments, since each goes only when all its pages have been read.
const ROLL: Roll = Roll { bytes: 8 << 20, millis: 3_600_000 };

impl Broker {
    pub(super) fn page_out_if_full(&mut self, id: QueueId, priority: u8) {
        let Some(runs) = self.state.queues[&id].lanes[&priority].list.full_page() else { return };
        let (mut builder, page) =
            (BatchBuilder::default(), postcard::to_stdvec(runs).expect("runs have a postcard form"));
        builder.push(self.now.wall, None, Some(&page), Headers::default());
        let stored = self.log.append(PAGES, builder.finish().expect("it has a record"), self.now.wall, ROLL);
        self.change(QueueChange::Moved(id, Move::PagedOut { priority, offset: Batch::stored(&stored).base() }));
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
                let runs =
                    postcard::from_bytes(record.value.unwrap_or_default()).expect("a page reads as it was written");
                lane.list.page_in(record.offset, runs);
            }
        }
        self.stir(id);
    }
}
