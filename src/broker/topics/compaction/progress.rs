//! How far a partition has been compacted, and when its tombstones may go.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::{
    broker::topics::owed::OffsetSet,
    record::{Offset, Timestamp},
};

/// Past this many, the newest takes in the next. That makes its tombstones stay longer, never shorter.
const HORIZONS_MAX: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Compacted {
    /// No record before this has an older one with its key, but for those that were spared.
    pub(super) dirty_from: Offset,
    pub(super) spared: Option<Spared>,
    /// The tombstones before this have stayed long enough.
    expired_before: Offset,
    /// For the later ones: an offset, and the time by which those before it had done their work.
    horizons: VecDeque<(Offset, Timestamp)>,
}

/// Records that would have gone, had they not been owed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Spared {
    pub oldest: Offset,
    /// A pass that starts here finds again all that made them needless.
    pub redo_from: Offset,
}

impl Compacted {
    pub(super) fn spare(&mut self, offset: Offset, redo_from: Offset) {
        let spared = self.spared.get_or_insert(Spared { oldest: offset, redo_from });
        *spared = Spared { oldest: spared.oldest.min(offset), redo_from: spared.redo_from.min(redo_from) };
    }

    /// Goes back for the spared records, once the oldest is no longer owed.
    pub(super) fn revisit_spared(&mut self, owed: &OffsetSet) {
        if let Some(Spared { redo_from, .. }) = self.spared.take_if(|spared| !owed.contains(spared.oldest)) {
            self.dirty_from = self.dirty_from.min(redo_from);
            self.expired_before = self.expired_before.min(redo_from);
            self.horizons.iter_mut().for_each(|(end, _)| *end = redo_from.min(*end));
        }
    }

    /// The records before this have removed all that they replace.
    pub(super) fn finished_before(&self) -> Offset {
        self.spared.map_or(self.dirty_from, |spared| spared.redo_from.min(self.dirty_from))
    }

    /// A tombstone outlasts whatever it deletes, or a spared record would come back to life.
    pub(super) fn tombstones_go_before(&self) -> Offset {
        self.expired_before.min(self.finished_before())
    }

    /// Notes that there are new tombstones before `dirty_from`.
    pub(super) fn add_horizon(&mut self, now: Timestamp) {
        self.horizons.truncate(HORIZONS_MAX - 1);
        self.horizons.push_back((self.dirty_from, now));
    }

    /// Expires the tombstones that had done their work by `time`. Returns whether more may go than before.
    pub(super) fn expire_tombstones(&mut self, time: Timestamp) -> bool {
        let before = self.tombstones_go_before();
        while let Some((end, _)) = self.horizons.pop_front_if(|(_, since)| *since <= time) {
            self.expired_before = self.expired_before.max(end);
        }
        self.tombstones_go_before() > before
    }
}
