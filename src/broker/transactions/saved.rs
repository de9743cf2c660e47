//! What lasts of each transactional id, and the indexes over that.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::{
    broker::{Change, groups::Committed},
    log::{self, Image, PartitionId, Tracked},
    record::{Timestamp, Verdict},
};

/// What a row, or a group within one, costs in tables and indexes.
const OVERHEAD_BYTES: usize = 320;

/// A producer id at one of its epochs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incarnation {
    pub producer: i64,
    pub epoch: i16,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Transactor {
    pub current: Incarnation,
    /// What the same client was until `current` replaced it. It may not have heard, and then asks again under this.
    pub(super) previous: Option<Incarnation>,
    pub timeout_millis: i32,
    pub phase: Phase,
    /// When the phase began.
    pub since: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Phase {
    Fresh,
    Open(Scope),
    Ended(Verdict),
}

/// All that a transaction's end will touch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scope {
    pub partitions: BTreeSet<PartitionId>,
    /// The offsets that each group will commit with it.
    pub groups: BTreeMap<Arc<str>, BTreeMap<PartitionId, Staged>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staged {
    pub committed: Committed,
    /// Greater than that of any other transaction that had staged the same offset.
    pub turn: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum TransactionChange {
    /// A new phase replaces the whole row.
    Entered(Transactor),
    PartitionsAdded(Vec<PartitionId>),
    /// Adds the group, too.
    OffsetsStaged(Arc<str>, Vec<(PartitionId, Committed)>),
    OffsetsUnstaged(Arc<str>, Vec<PartitionId>),
    Forgotten,
}

impl TransactionChange {
    pub(super) fn of(self, id: &str) -> Change {
        Change::Transaction(id.into(), self)
    }
}

impl Transactor {
    pub fn scope(&self) -> Option<&Scope> {
        if let Phase::Open(scope) = &self.phase { Some(scope) } else { None }
    }

    fn weight(&self, id: &str) -> usize {
        // Tree nodes may be half empty.
        let offset = |it: &Staged| 2 * size_of::<(PartitionId, Staged)>() + it.committed.metadata.len();
        let scope = self.scope().map_or(0, |Scope { partitions, groups }| {
            let offsets: usize = groups.values().flat_map(BTreeMap::values).map(offset).sum();
            let names: usize = groups.keys().map(|group| OVERHEAD_BYTES + group.len()).sum();
            2 * size_of::<PartitionId>() * partitions.len() + names + offsets
        });
        OVERHEAD_BYTES + id.len() + scope
    }
}

/// Some of the ids, in the order of a time.
#[derive(Default)]
pub struct Line {
    ids: BTreeSet<(Timestamp, Arc<str>)>,
    pub bytes: usize,
}

impl Line {
    pub fn first(&self) -> Option<(Timestamp, Arc<str>)> {
        self.ids.first().cloned()
    }
}

#[derive(Default)]
pub struct Transactors {
    rows: Tracked<Arc<str>, Transactor>,
    /// By when they time out.
    pub(super) open: Line,
    /// By when they were last used.
    pub(super) idle: Line,
    /// The open transactions that each group is part of.
    by_group: HashMap<Arc<str>, BTreeSet<Arc<str>>>,
}

impl Transactors {
    pub fn get(&self, id: &str) -> Option<&Transactor> {
        self.rows.get(id)
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Transactor)> {
        self.rows.iter()
    }

    /// The offsets that each open transaction holds for a group.
    pub fn staged(&self, group: &str) -> impl Iterator<Item = (&Arc<str>, &BTreeMap<PartitionId, Staged>)> {
        let ids = self.by_group.get(group).into_iter().flatten();
        ids.filter_map(move |id| Some((id, self.rows[id].scope()?.groups.get(group)?)))
    }

    pub fn apply(&mut self, id: Arc<str>, change: TransactionChange) {
        self.unindex(&id);
        match change {
            TransactionChange::Entered(row) => self.rows.insert(id.clone(), row),
            TransactionChange::PartitionsAdded(partitions) => self.scope(&id).partitions.extend(partitions),
            TransactionChange::OffsetsStaged(group, offsets) => {
                let staged = offsets.into_iter().map(|(partition, committed)| {
                    let earlier = self.staged(&group).filter_map(|(_, offsets)| offsets.get(&partition));
                    (partition, Staged { committed, turn: earlier.map(|it| it.turn + 1).max().unwrap_or(0) })
                });
                let staged: Vec<_> = staged.collect();
                self.scope(&id).groups.entry(group).or_default().extend(staged);
            }
            TransactionChange::OffsetsUnstaged(group, partitions) => {
                let staged = self.scope(&id).groups.entry(group).or_default();
                partitions.iter().for_each(|partition| _ = staged.remove(partition));
            }
            TransactionChange::Forgotten => _ = self.rows.remove(&id),
        }
        self.index(&id);
    }

    pub fn save(&mut self, table: u8, image: &mut Image) {
        self.rows.save(table, image);
    }

    pub fn load(table: u8, image: &Image) -> log::Result<Self> {
        let mut all = Self { rows: Tracked::load(table, image)?, ..Self::default() };
        all.rows.sorted_keys().iter().for_each(|id| all.index(id));
        Ok(all)
    }

    fn scope(&mut self, id: &Arc<str>) -> &mut Scope {
        let Phase::Open(scope) = &mut self.rows.row(id).phase else { panic!("only an open transaction changes") };
        scope
    }

    /// The line that a row belongs in, with its time there and its weight.
    fn place_of(&mut self, id: &str) -> Option<(&mut Line, Timestamp, usize)> {
        let row = self.rows.get(id)?;
        Some(match row.phase {
            Phase::Open(_) => (&mut self.open, row.since + i64::from(row.timeout_millis), row.weight(id)),
            Phase::Fresh | Phase::Ended(_) => (&mut self.idle, row.since, row.weight(id)),
        })
    }

    fn index(&mut self, id: &Arc<str>) {
        let Some((line, time, weight)) = self.place_of(id) else { return };
        line.ids.insert((time, id.clone()));
        line.bytes += weight;
        for group in self.rows[id].scope().into_iter().flat_map(|scope| scope.groups.keys()) {
            self.by_group.entry(group.clone()).or_default().insert(id.clone());
        }
    }

    fn unindex(&mut self, id: &Arc<str>) {
        let Some((line, time, weight)) = self.place_of(id) else { return };
        line.ids.remove(&(time, id.clone()));
        line.bytes -= weight;
        for group in self.rows[id].scope().into_iter().flat_map(|scope| scope.groups.keys()) {
            if self.by_group.get_mut(group).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
                self.by_group.remove(group);
            }
        }
    }
}
