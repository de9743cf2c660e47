//! What lasts of share groups, beside their queues.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    ShareSettings,
    limits::{ROW_BYTES, SAVED_BYTES_MAX},
    next_epoch,
};
use crate::{
    broker::{Change, queues::QueueId},
    log::{self, Image, PartitionId, Tracked},
    record::Offset,
};

#[derive(Debug, Serialize, Deserialize)]
pub enum ShareChange {
    /// The first one makes the group.
    NewEpoch(Arc<str>),
    /// It has no partitions left.
    Deleted(Arc<str>),
    Configured(Arc<str>, ShareSettings),
    /// The group begins on a partition, moves its cursor, or with `None` is done with it.
    Placed(Arc<str>, PartitionId, Option<SharePartition>),
}

impl From<ShareChange> for Change {
    fn from(change: ShareChange) -> Self {
        Self::Share(change)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ShareGroup {
    pub epoch: i32,
    pub partitions: BTreeMap<PartitionId, SharePartition>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SharePartition {
    pub queue: QueueId,
    /// The first offset that the queue has not taken in.
    pub cursor: Offset,
}

#[derive(Default)]
pub struct SavedShares {
    groups: Tracked<Arc<str>, ShareGroup>,
    /// Apart from the groups, since they are set before a group exists and stay after it is deleted.
    settings: Tracked<Arc<str>, ShareSettings>,
    bytes: usize,
}

fn weight(id: &str) -> usize {
    ROW_BYTES + id.len()
}

impl SavedShares {
    pub fn group(&self, id: &str) -> Option<&ShareGroup> {
        self.groups.get(id)
    }

    /// In no particular order.
    pub fn groups(&self) -> impl Iterator<Item = (&Arc<str>, &ShareGroup)> {
        self.groups.iter()
    }

    pub fn partition(&self, id: &str, partition: PartitionId) -> Option<SharePartition> {
        self.group(id)?.partitions.get(&partition).copied()
    }

    pub fn settings(&self, id: &str) -> Option<&ShareSettings> {
        self.settings.get(id)
    }

    /// The groups that have settings of their own, in no particular order.
    pub fn configured(&self) -> impl Iterator<Item = &Arc<str>> {
        self.settings.iter().map(|(id, _)| id)
    }

    pub fn has_room(&self) -> bool {
        self.bytes < SAVED_BYTES_MAX
    }

    pub fn apply(&mut self, change: ShareChange) {
        match change {
            ShareChange::NewEpoch(id) => {
                self.bytes += if self.groups.get(&id).is_none() { weight(&id) } else { 0 };
                let group = self.groups.get_or_insert(&id, ShareGroup::default);
                group.epoch = next_epoch(group.epoch);
            }
            ShareChange::Deleted(id) => self.bytes -= self.groups.remove(&id).map_or(0, |_| weight(&id)),
            ShareChange::Configured(id, settings) => {
                self.bytes -= self.settings.remove(&id).map_or(0, |_| weight(&id));
                if !settings.own().is_empty() {
                    self.bytes += weight(&id);
                    self.settings.insert(id, settings);
                }
            }
            ShareChange::Placed(id, partition, place) => {
                let partitions = &mut self.groups.row(&id).partitions;
                self.bytes -= partitions.len() * ROW_BYTES;
                match place {
                    Some(place) => partitions.insert(partition, place),
                    None => partitions.remove(&partition),
                };
                self.bytes += partitions.len() * ROW_BYTES;
            }
        }
    }

    pub fn save(&mut self, groups_table: u8, settings_table: u8, image: &mut Image) {
        self.groups.save(groups_table, image);
        self.settings.save(settings_table, image);
    }

    pub fn load(groups_table: u8, settings_table: u8, image: &Image) -> log::Result<Self> {
        let groups = Tracked::<Arc<str>, ShareGroup>::load(groups_table, image)?;
        let settings = Tracked::<Arc<str>, ShareSettings>::load(settings_table, image)?;
        let of_groups = groups.iter().map(|(id, group)| weight(id) + group.partitions.len() * ROW_BYTES);
        let bytes = of_groups.chain(settings.iter().map(|(id, _)| weight(id))).sum();
        Ok(Self { groups, settings, bytes })
    }
}
