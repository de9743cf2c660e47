//! Topics: named lists of partitions, with their settings.

mod compaction;
mod definitions;
mod edits;
mod owed;
mod produce;
mod producers;
mod retention;
mod settings;
mod thinning;
mod watchers;

use std::{collections::VecDeque, ops::Range, sync::Arc};

pub(super) use compaction::Compacted;
#[cfg(test)]
pub(super) use compaction::Pass;
pub use definitions::{DEFINITIONS, Definition, PARTITION_BY, ValueKind};
pub use edits::Edit;
pub(super) use owed::{Owed, Spans};
pub use produce::{Placement, ProduceError, Produced};
pub use producers::ActiveProducer;
use producers::{Producers, Sequenced};
use serde::{Deserialize, Serialize};
pub use settings::{PartitionBy, Settings};
pub(super) use thinning::Thinned;
use uuid::Uuid;
pub(super) use watchers::Watchers;

use super::{Broker, Change, State, exchanges::Target, names, queues::QueueType};
pub use crate::config::PARTITIONS_MAX;
use crate::{
    log::{PartitionId, Stripe},
    record::Offset,
};

/// The most partitions in all that Kafka clients may ask for.
pub const ALL_PARTITIONS_MAX: usize = 1_000_000;

/// Holds what is sent straight to exclusive queues, which keep no topic.
pub(super) const TRANSIT: TopicId = TopicId(0);
/// Holds the pages of long queues.
pub(super) const PAGES: PartitionId = PartitionId(Stripe::WIDTH);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub u64);

/// What a topic's history is worth, from least to most. It only ever rises, until the topic is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum History {
    /// Only what is owed is kept.
    None,
    /// Kept for the topic's retention while the disk has room to spare.
    Gift,
    /// Kept for the topic's retention for as long as its stream exists.
    Kept,
    /// Kept for the topic's retention.
    Promise,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub uuid: Uuid,
    pub partitions: Vec<PartitionId>,
    pub settings: Settings,
    pub history: History,
    /// A deleted topic has no name, but lives on until nobody is owed its records.
    pub listed: bool,
    /// Whether its first partition is in a stripe with those of other topics.
    began_small: bool,
    /// The exchange through which AMQP clients publish to it. For a queue's topic, that is the empty name.
    pub exchange: Option<Arc<str>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Partition {
    pub topic: TopicId,
    pub index: u32,
    producers: Producers,
    /// Kafka records that bindings have yet to see.
    pub(super) unrouted: VecDeque<Range<Offset>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum TopicChange {
    /// It has no partitions yet.
    Created(Box<Topic>),
    Grown {
        topic: TopicId,
        partitions: u32,
    },
    Configured(TopicId, Settings),
    Valued(TopicId, History),
    Faced(TopicId, Arc<str>),
    Deleted(TopicId),
    Removed(TopicId),
    ProducerIdTaken,
    Sequenced(PartitionId, Sequenced),
    ProducersExpired {
        partition: PartitionId,
        before: i64,
    },
    Unrouted(PartitionId, Range<Offset>),
    Routed {
        partition: PartitionId,
        until: Offset,
    },
    Compacted(PartitionId, Compacted),
}

impl From<TopicChange> for Change {
    fn from(change: TopicChange) -> Self {
        Self::Topic(change)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error("a topic's name has 1 to 249 of a-z, A-Z, 0-9, `.`, `_` and `-`, and is not `.` or `..`")]
    IllegalName,
    #[error("the topic already exists")]
    Exists,
    #[error("{0}")]
    Partitions(String),
    #[error("{0}")]
    Setting(String),
    #[error("the offset is past the end of the partition")]
    OffsetOutOfRange,
    #[error("records can be deleted only if the topic's cleanup.policy has `delete`")]
    OnlyCompacted,
}

impl State {
    pub(super) fn apply_to_topics(&mut self, change: TopicChange) {
        match change {
            TopicChange::Created(topic) => {
                self.next.topic = topic.id.0 + 1;
                if topic.listed {
                    self.topic_names.insert(topic.name.clone(), topic.id);
                    self.topic_uuids.insert(topic.uuid, topic.id);
                }
                self.topics.insert(topic.id, *topic);
            }
            TopicChange::Grown { topic, partitions } => {
                self.topic_revision += 1;
                for index in self.topics[&topic].partitions.len() as u32..partitions {
                    let id = self.new_partition_id(topic);
                    let producers = Producers::default();
                    self.partitions.insert(id, Partition { topic, index, producers, unrouted: VecDeque::new() });
                    self.topics.row(&topic).partitions.push(id);
                    self.add_route_cursors(id);
                }
            }
            TopicChange::Configured(topic, settings) => self.topics.row(&topic).settings = settings,
            TopicChange::Valued(topic, history) => self.topics.row(&topic).history = history,
            TopicChange::Faced(topic, exchange) => self.topics.row(&topic).exchange = Some(exchange),
            TopicChange::Deleted(topic) => {
                self.topic_revision += 1;
                let topic = self.topics.row(&topic);
                (topic.listed, topic.history) = (false, History::None);
                self.topic_names.remove(&topic.name);
                self.topic_uuids.remove(&topic.uuid);
            }
            TopicChange::Removed(topic) => {
                for partition in self.topics.remove(&topic).into_iter().flat_map(|topic| topic.partitions) {
                    self.partitions.remove(&partition);
                    self.compacted.remove(&partition);
                    self.remove_route_cursors(partition);
                }
            }
            TopicChange::Compacted(partition, progress) => self.compacted.insert(partition, progress),
            TopicChange::ProducerIdTaken => self.next.producer += 1,
            TopicChange::Sequenced(partition, batch) => self.partitions.row(&partition).producers.add(batch),
            TopicChange::ProducersExpired { partition, before } => {
                self.partitions.row(&partition).producers.expire(before);
            }
            TopicChange::Unrouted(partition, offsets) => {
                let unrouted = &mut self.partitions.row(&partition).unrouted;
                match unrouted.back_mut().filter(|last| last.end == offsets.start) {
                    Some(last) => last.end = offsets.end,
                    None => unrouted.push_back(offsets),
                }
                self.unrouted.insert(partition);
            }
            TopicChange::Routed { partition, until } => {
                let unrouted = &mut self.partitions.row(&partition).unrouted;
                while unrouted.pop_front_if(|offsets| offsets.end <= until).is_some() {}
                match unrouted.front_mut() {
                    Some(offsets) => offsets.start = offsets.start.max(until),
                    None => _ = self.unrouted.remove(&partition),
                }
            }
        }
    }

    /// Neighbouring ids share a stripe, and so their files. A topic has its stripes to itself, except that those
    /// behind exchanges and queues, of which there may be many with little in each, begin in a common one.
    fn new_partition_id(&mut self, topic: TopicId) -> PartitionId {
        let Topic { partitions, began_small, .. } = &self.topics[&topic];
        let (is_small, has_own_stripe) = (*began_small && partitions.is_empty(), !began_small || partitions.len() > 1);
        let neighbour = if is_small { self.next.small } else { partitions.last().copied().filter(|_| has_own_stripe) };
        let id = neighbour.map(|last| last.0 + 1).filter(|id| id % Stripe::WIDTH > 0).unwrap_or_else(|| {
            self.next.stripe += 1;
            (self.next.stripe - 1) * Stripe::WIDTH
        });
        if is_small {
            self.next.small = Some(PartitionId(id));
        }
        PartitionId(id)
    }

    pub(super) fn index_topics(&mut self) {
        for topic in self.topics.values().filter(|topic| topic.listed) {
            self.topic_names.insert(topic.name.clone(), topic.id);
            self.topic_uuids.insert(topic.uuid, topic.id);
        }
        let lagging = self.partitions.iter().filter(|(_, partition)| !partition.unrouted.is_empty());
        self.unrouted = lagging.map(|(&id, _)| id).collect();
    }

    pub(super) fn topic_of(&self, partition: PartitionId) -> Option<&Topic> {
        self.topics.get(&self.partitions.get(&partition)?.topic)
    }
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<PartitionId> {
        self.partitions.get(usize::try_from(index).ok()?).copied()
    }
}

impl Broker {
    /// Makes the two topics that the broker keeps for itself, in a new directory.
    pub(super) fn start_topics(&mut self) {
        if self.state.topics.is_empty() {
            let [transit, pages] = [(); 2].map(|()| self.add_topic(None, 1, Settings::default(), History::None));
            self.change(TopicChange::Faced(transit, "".into()));
            assert_eq!((transit, self.state.topics[&pages].partitions[0]), (TRANSIT, PAGES));
        }
    }

    /// In no particular order.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.state.topics.values().filter(|topic| topic.listed)
    }

    pub fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.state.topics.get(&id).filter(|topic| topic.listed)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.state.topic_names.get(name).map(|id| &self.state.topics[id])
    }

    pub fn topic_with_uuid(&self, uuid: Uuid) -> Option<&Topic> {
        self.state.topic_uuids.get(&uuid).map(|id| &self.state.topics[id])
    }

    /// A partition's topic and its index there, unless the topic is deleted.
    pub fn locate(&self, partition: PartitionId) -> Option<(&Topic, u32)> {
        let row = self.state.partitions.get(&partition)?;
        Some((self.topic(row.topic)?, row.index))
    }

    /// The uuid of a partition's topic and its index there, unless the topic has been deleted.
    pub fn address_of(&self, partition: PartitionId) -> Option<(Uuid, i32)> {
        let row = self.state.partitions.get(&partition)?;
        Some((self.topic(row.topic)?.uuid, row.index as i32))
    }

    /// Whether `create_topic` would succeed.
    pub fn check_new_topic(&self, name: &str, partitions: usize) -> Result<(), TopicError> {
        match (names::is_legal_topic(name), self.topic_named(name)) {
            (false, _) => Err(TopicError::IllegalName),
            (true, Some(_)) => Err(TopicError::Exists),
            (true, None) => self.check_growth(name, 0, partitions),
        }
    }

    /// Whether a topic may go from `present` partitions to `wanted`.
    fn check_growth(&self, name: &str, present: usize, wanted: usize) -> Result<(), TopicError> {
        let why = if wanted <= present {
            format!("the topic must have more than {present} partitions: their number can only grow")
        } else if wanted > 1 && self.is_a_streams(name) {
            "the topic is a stream's, and a stream has one partition".into()
        } else if wanted > PARTITIONS_MAX {
            format!("a topic may have at most {PARTITIONS_MAX} partitions")
        } else if self.state.partitions.len() + wanted - present > ALL_PARTITIONS_MAX {
            format!("all topics together may have at most {ALL_PARTITIONS_MAX} partitions")
        } else {
            return Ok(());
        };
        Err(TopicError::Partitions(why))
    }

    /// Whether `grow_topic` would succeed.
    pub fn check_growth_of(&self, topic: &Topic, wanted: usize) -> Result<(), TopicError> {
        self.check_growth(&topic.name, topic.partitions.len(), wanted)
    }

    /// Whether the topic of this name may have these settings.
    pub fn check_settings(&self, name: &str, settings: &Settings) -> Result<(), TopicError> {
        if settings.compacts() && self.is_a_streams(name) {
            return Err(TopicError::Setting("the topic is a stream's, and a stream cannot be compacted".into()));
        }
        Ok(())
    }

    fn is_a_streams(&self, topic: &str) -> bool {
        let is_stream = |id| self.state.queues[id].kind() == QueueType::Stream;
        matches!(self.state.faces.get(topic), Some(Target::Queue(queue)) if is_stream(queue))
    }

    /// Makes a topic whose retention is a promise.
    pub fn create_topic(&mut self, name: &str, partitions: usize, settings: Settings) -> Result<TopicId, TopicError> {
        self.check_new_topic(name, partitions)?;
        self.check_settings(name, &settings)?;
        Ok(self.add_topic(Some(name), partitions, settings, History::Promise))
    }

    /// The topic of this legal name, made with one partition if it is absent, and worth at least `history`.
    pub fn ensure_topic(&mut self, name: &str, history: History) -> TopicId {
        let Some(id) = self.state.topic_names.get(name).copied() else {
            return self.add_topic(Some(name), 1, Settings::default(), history);
        };
        self.value_history(id, history);
        id
    }

    /// The topic in which an exchange or a queue keeps what AMQP clients publish to `exchange`.
    pub(super) fn topic_behind(&mut self, name: &str, exchange: &str, history: History) -> TopicId {
        let id = self.ensure_topic(name, history);
        if self.state.topics[&id].exchange.as_deref() != Some(exchange) {
            self.change(TopicChange::Faced(id, exchange.into()));
        }
        id
    }

    fn add_topic(&mut self, name: Option<&str>, partitions: usize, settings: Settings, history: History) -> TopicId {
        let (id, listed, name) = (TopicId(self.state.next.topic), name.is_some(), name.unwrap_or_default().into());
        let uuid = Uuid::new_v4();
        let topic = Topic {
            id,
            name,
            uuid,
            partitions: Vec::new(),
            settings,
            history,
            listed,
            began_small: listed && history < History::Promise,
            exchange: None,
        };
        self.change(TopicChange::Created(topic.into()));
        self.change(TopicChange::Grown { topic: id, partitions: partitions as u32 });
        id
    }

    /// Raises what a topic's history is worth. A Kafka client that writes to it or commits on it makes it a promise.
    pub fn value_history(&mut self, id: TopicId, history: History) {
        if self.topic(id).is_some_and(|topic| topic.history < history) {
            self.change(TopicChange::Valued(id, history));
        }
    }

    pub fn grow_topic(&mut self, id: TopicId, partitions: usize) -> Result<(), TopicError> {
        self.check_growth_of(&self.state.topics[&id], partitions)?;
        self.change(TopicChange::Grown { topic: id, partitions: partitions as u32 });
        Ok(())
    }

    /// Replaces a topic's own settings. Whoever sets them expects them to hold, so its retention becomes a promise.
    pub fn configure_topic(&mut self, id: TopicId, settings: Settings) {
        self.value_history(id, History::Promise);
        if self.state.topics[&id].settings != settings {
            self.change(TopicChange::Configured(id, settings));
        }
    }

    /// Drops the topic's history and frees its name. Queues keep what they are owed, and bindings stay.
    pub fn delete_topic(&mut self, id: TopicId) {
        self.hide_history(id);
        self.delete_offsets_in(id);
        self.delete_share_offsets_in(id);
        self.change(TopicChange::Deleted(id));
        for &partition in &self.state.topics[&id].partitions {
            self.watchers.take(partition, &mut self.ringing);
        }
    }

    pub(super) fn hide_history(&mut self, id: TopicId) {
        for &partition in &self.state.topics[&id].partitions {
            self.log.advance_start(partition, Offset::MAX);
        }
    }

    /// Hides the records before `until` (by default, all) from readers by offset, and returns the new start.
    pub fn delete_records(&mut self, partition: PartitionId, until: Option<Offset>) -> Result<Offset, TopicError> {
        let effect = self.state.topic_of(partition).map(|topic| &topic.settings.effect);
        if effect.is_some_and(|effect| effect.compacts && !effect.deletes) {
            return Err(TopicError::OnlyCompacted);
        }
        let durable = self.log.bounds(partition).durable;
        let until = Some(until.unwrap_or(durable)).filter(|&until| until <= durable);
        self.log.advance_start(partition, until.ok_or(TopicError::OffsetOutOfRange)?);
        Ok(self.log.bounds(partition).start)
    }
}
