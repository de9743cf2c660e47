//! What lasts of each group: its last settled membership, and its committed offsets.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Committed, classic::Membership, limits::SAVED_BYTES_MAX};
use crate::{
    broker::Change,
    log::{self, Image, PartitionId, Tracked},
    record::Timestamp,
};

#[derive(Debug, Serialize, Deserialize)]
pub enum GroupChange {
    /// The group became stable or empty.
    Settled {
        group: Arc<str>,
        membership: Membership,
        at: Timestamp,
    },
    Committed {
        group: Arc<str>,
        offsets: Vec<(PartitionId, Committed)>,
        at: Timestamp,
    },
    OffsetsDeleted(Arc<str>, Vec<PartitionId>),
    Deleted(Arc<str>),
}

impl From<GroupChange> for Change {
    fn from(change: GroupChange) -> Self {
        Self::Group(change)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SavedGroup {
    pub membership: Membership,
    pub settled_at: Timestamp,
    /// A partition's id is never used again, so a topic that is made anew under an old name starts with none.
    pub offsets: BTreeMap<PartitionId, SavedOffset>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SavedOffset {
    pub committed: Committed,
    pub at: Timestamp,
}

#[derive(Default)]
pub struct SavedGroups {
    rows: Tracked<Arc<str>, SavedGroup>,
    /// Members are left out: they are counted where they are live.
    bytes: usize,
}

impl SavedGroups {
    pub fn get(&self, id: &str) -> Option<&SavedGroup> {
        self.rows.get(id)
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &SavedGroup)> {
        self.rows.iter()
    }

    /// Whether groups and offsets may be added. One request can overshoot the bound, by no more than it holds.
    pub fn has_room(&self) -> bool {
        self.bytes < SAVED_BYTES_MAX
    }

    pub fn apply(&mut self, change: GroupChange) {
        match change {
            GroupChange::Settled { group, membership, at } => {
                let (row, bytes) = self.row(&group);
                *bytes = *bytes + membership.protocol_type().len() - row.membership.protocol_type().len();
                (row.membership, row.settled_at) = (membership, at);
            }
            GroupChange::Committed { group, offsets, at } => {
                let (row, bytes) = self.row(&group);
                for (partition, committed) in offsets {
                    let offset = SavedOffset { committed, at };
                    *bytes += offset.weight();
                    *bytes -= row.offsets.insert(partition, offset).map_or(0, |old| old.weight());
                }
            }
            GroupChange::OffsetsDeleted(group, partitions) => {
                let (row, bytes) = self.row(&group);
                *bytes -=
                    partitions.iter().filter_map(|id| row.offsets.remove(id)).map(|it| it.weight()).sum::<usize>();
            }
            GroupChange::Deleted(group) => self.bytes -= self.rows.remove(&group).map_or(0, |row| row.weight(&group)),
        }
    }

    pub fn save(&mut self, table: u8, image: &mut Image) {
        self.rows.save(table, image);
    }

    pub fn load(table: u8, image: &Image) -> log::Result<Self> {
        let rows = Tracked::<Arc<str>, SavedGroup>::load(table, image)?;
        Ok(Self { bytes: rows.iter().map(|(id, row)| row.weight(id)).sum(), rows })
    }

    /// A group's row, made if it is absent, and the count of bytes to keep in step with it.
    fn row(&mut self, id: &Arc<str>) -> (&mut SavedGroup, &mut usize) {
        let row = self.rows.get_or_insert(id, || {
            let row = SavedGroup::default();
            self.bytes += row.weight(id);
            row
        });
        (row, &mut self.bytes)
    }
}

impl SavedGroup {
    fn weight(&self, id: &str) -> usize {
        /// The row, and the tree node that its first offset brings.
        const OVERHEAD: usize = 1024;
        let offsets: usize = self.offsets.values().map(SavedOffset::weight).sum();
        OVERHEAD + id.len() + self.membership.protocol_type().len() + offsets
    }
}

impl SavedOffset {
    fn weight(&self) -> usize {
        // A tree that is filled in order has half-empty nodes.
        2 * size_of::<(PartitionId, Self)>() + self.committed.metadata.len()
    }
}
