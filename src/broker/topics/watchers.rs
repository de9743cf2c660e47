//! Readers by offset that wait at the end of a partition.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use tokio::sync::Notify;

use crate::{
    broker::{Bell, Broker},
    log::PartitionId,
};

#[derive(Default)]
pub struct Watchers(HashMap<PartitionId, Vec<Weak<Notify>>>);

impl Watchers {
    pub fn take(&mut self, partition: PartitionId, ringing: &mut Vec<Bell>) {
        if let Some(bells) = self.0.get_mut(&partition) {
            ringing.extend(bells.drain(..).filter_map(|bell| bell.upgrade()));
        }
    }

    pub fn forget_departed(&mut self) {
        self.0.retain(|_, bells| {
            bells.retain(|bell| bell.strong_count() > 0);
            !bells.is_empty()
        });
    }
}

impl Broker {
    /// Rings `bell` once, when more of the partition is durable or its topic is deleted.
    pub fn watch(&mut self, partition: PartitionId, bell: &Bell) {
        let bells = self.watchers.0.entry(partition).or_default();
        if !bells.iter().any(|watcher| watcher.as_ptr() == Arc::as_ptr(bell)) {
            bells.push(Arc::downgrade(bell));
        }
    }
}
