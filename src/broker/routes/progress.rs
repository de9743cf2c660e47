//! What a running outlet asks of the broker: the next records to read, and a record of what became of them.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use uuid::Uuid;

use super::{Cursor, OutletId, RouteChange};
use crate::{
    broker::{
        Bell, Broker, Refusal,
        names::{DEFAULT_VHOST, Name},
        queues::{QueueId, QueueSpec},
        topics::{History, Settings, TopicId},
    },
    log::PartitionId,
    record::{Offset, Timestamp},
};

/// What an outlet has only while the process runs.
#[derive(Debug, Default)]
pub(super) struct Live {
    bell: Option<Bell>,
    /// The partitions that may have something to read, so that a quiet one costs nothing.
    stirred: BTreeSet<PartitionId>,
    /// Where the round of them has come to.
    turn: u64,
    pub tally: Tally,
}

/// How an outlet fares, for metrics.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub delivered: u64,
    pub dead_letters: u64,
    pub failed_calls: u64,
    /// The timestamp of the oldest record that has been read and is not settled.
    pub oldest: Option<Timestamp>,
}

/// Stable records of one partition that an outlet has yet to read.
pub struct Stretch {
    pub partition: PartitionId,
    pub offsets: Range<Offset>,
    /// The parts of `offsets` that an earlier run has not settled.
    pub owed: Vec<Range<Offset>>,
    /// Set while the route has yet to find its start.
    pub since: Option<Timestamp>,
    pub topic: Arc<str>,
    pub topic_uuid: Uuid,
    pub index: u32,
}

impl Broker {
    /// Begins reading from the stored cursors. `bell` rings when there may be another stretch.
    pub fn follow(&mut self, id: OutletId, bell: Bell) {
        let stirred = self.state.active_cursors(id).map(|(partition, _)| partition).collect();
        if let Some(outlet) = self.state.outlets.get_unsaved(&id) {
            outlet.cursors.values_mut().for_each(|cursor| cursor.read = Offset(0));
            (outlet.live.bell, outlet.live.stirred) = (Some(bell), stirred);
        }
    }

    pub(in crate::broker) fn stir_routes(&mut self, partition: PartitionId) {
        if self.state.route_readers.is_empty() {
            return;
        }
        for reader in smallvec::SmallVec::<[_; 8]>::from_slice(self.state.readers_of(partition)) {
            let live = &mut self.state.outlets.unsaved_row(&reader.outlet).live;
            if live.stirred.insert(partition) {
                self.ringing.extend(live.bell.clone());
            }
        }
    }

    /// Partitions take turns, so that one backlog, or one that cannot be read, holds up no other.
    pub fn next_stretch(&mut self, id: OutletId) -> Option<Stretch> {
        loop {
            let live = &mut self.state.outlets.get_unsaved(&id)?.live;
            let &partition = live.stirred.range(PartitionId(live.turn)..).next().or(live.stirred.first())?;
            live.turn = partition.0 + 1;
            match self.stretch_of(id, partition) {
                None => self.state.outlets.unsaved_row(&id).live.stirred.remove(&partition),
                found => return found,
            };
        }
    }

    fn stretch_of(&self, id: OutletId, partition: PartitionId) -> Option<Stretch> {
        let (cursor, topic) = (self.state.cursor(id, partition)?, self.state.topic_of(partition)?);
        let owed: Vec<_> = cursor.owed(cursor.read..self.stable_end(partition)).collect();
        Some(Stretch {
            partition,
            offsets: owed.first()?.start..owed.last()?.end,
            owed,
            since: cursor.since,
            topic: topic.name.clone(),
            topic_uuid: topic.uuid,
            index: self.state.partitions[&partition].index,
        })
    }

    /// Takes the outcome of a search for the route's start: the first record stamped late enough, if there is one yet.
    pub fn start_route_at(&mut self, id: OutletId, searched: &Stretch, found: Option<Offset>) {
        if self.state.cursor(id, searched.partition).is_some() {
            let cursor = Cursor::new(found.unwrap_or(searched.offsets.end), searched.since.filter(|_| found.is_none()));
            self.change(RouteChange::Placed(id, searched.partition, cursor));
        }
    }

    pub fn mark_read(&mut self, id: OutletId, partition: PartitionId, until: Offset) {
        if let Some(cursor) = self.state.outlets.get_unsaved(&id).and_then(|row| row.cursors.get_mut(&partition)) {
            cursor.read = until;
        }
    }

    /// Moves the cursor, in one commit with whatever else is done under this lock. An outlet that has left the file
    /// may still be finishing its calls, and then there is nothing to move.
    pub fn settle_route(&mut self, id: OutletId, partition: PartitionId, settled: Vec<Range<Offset>>) {
        if !settled.is_empty() && self.state.cursor(id, partition).is_some() {
            self.change(RouteChange::Settled(id, partition, settled));
        }
    }

    /// Adds to the outlet's counts, and replaces its oldest.
    pub fn tally_route(&mut self, id: OutletId, news: Tally) {
        if let Some(outlet) = self.state.outlets.get_unsaved(&id) {
            let tally = &mut outlet.live.tally;
            tally.delivered += news.delivered;
            tally.dead_letters += news.dead_letters;
            tally.failed_calls += news.failed_calls;
            tally.oldest = news.oldest;
        }
    }

    /// The queue as a client declared it, or else a plain durable one. It is refused if it is some client's alone.
    pub fn route_queue(&mut self, name: &str) -> Result<QueueId, Refusal> {
        match self.find_queue(DEFAULT_VHOST, name, None) {
            Err(Refusal::NotFound(_)) => self.declare_queue(QueueSpec::durable(Name::queue(DEFAULT_VHOST, name)), None),
            found => found,
        }
    }

    /// A topic that keeps its records until they are deleted, unless it has been given a retention of its own.
    pub fn dead_letter_topic(&mut self, name: &str) -> TopicId {
        let id = self.ensure_topic(name, History::Promise);
        let mut settings = self.state.topics[&id].settings.own().clone();
        settings.entry("retention.ms".into()).or_insert_with(|| "-1".into());
        self.configure_topic(id, Settings::try_from(settings).expect("valid settings stay valid with no limit on age"));
        id
    }

    /// Whether the file still has the outlet read the partition. Only then is retention sure to have waited for it.
    pub fn is_following(&self, id: OutletId, partition: PartitionId) -> bool {
        self.state.readers_of(partition).iter().any(|reader| reader.outlet == id)
    }
}
