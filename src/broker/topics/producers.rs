//! Idempotent producers: each one's last batches in a partition, by which a retry is told from a new batch.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{ProduceError, TopicChange};
use crate::{
    broker::Broker,
    log::PartitionId,
    record::{Offset, Producer, Timestamp},
};

/// A producer may have this many requests in flight, and so may repeat any of as many batches.
const REMEMBERED_BATCHES: usize = 5;
/// A producer that has been silent this long is forgotten, as in Kafka.
const EXPIRY_MILLIS: i64 = 24 * 3_600_000;
/// Past this many in a partition, the half that have been silent longest are forgotten.
const PRODUCERS_MAX: usize = 20_000;
/// Past this many in all partitions together, a producer is remembered only for as long as clients retry by default.
const CROWD: usize = 200_000;
const CROWDED_EXPIRY_MILLIS: i64 = 5 * 60_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sequenced {
    pub producer: i64,
    pub epoch: i16,
    pub batch: Stored,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stored {
    pub sequence: i32,
    pub count: u32,
    pub base: Offset,
    pub at: Timestamp,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Producers {
    by_id: HashMap<i64, Known>,
    /// No producer here has been silent since before this.
    oldest: Timestamp,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Known {
    epoch: i16,
    batches: SmallVec<[Stored; REMEMBERED_BATCHES]>,
}

pub struct ActiveProducer {
    pub id: i64,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_seen: Timestamp,
    /// The first offset of its open transaction.
    pub open_from: Option<Offset>,
}

impl Known {
    fn last_seen(&self) -> Timestamp {
        self.batches.last().map_or(0, |batch| batch.at)
    }

    /// Sequences wrap round to 0.
    fn next_sequence(&self) -> i32 {
        self.batches.last().map_or(0, |batch| batch.sequence.wrapping_add_unsigned(batch.count) & i32::MAX)
    }
}

impl Producers {
    /// The batch's earlier self, if it is a retry. An unknown producer may start anywhere: it may have been forgotten.
    pub fn check(&self, producer: Producer, count: u32) -> Result<Option<Stored>, ProduceError> {
        let Some(known) = self.by_id.get(&producer.id) else { return Ok(None) };
        let is_same = |batch: &&Stored| (batch.sequence, batch.count) == (producer.sequence, count);
        let expected = match producer.epoch.cmp(&known.epoch) {
            std::cmp::Ordering::Less => return Err(ProduceError::StaleEpoch),
            std::cmp::Ordering::Greater => 0,
            std::cmp::Ordering::Equal => match known.batches.iter().find(is_same) {
                Some(&earlier) => return Ok(Some(earlier)),
                None => known.next_sequence(),
            },
        };
        if producer.sequence == expected { Ok(None) } else { Err(ProduceError::OutOfSequence { expected }) }
    }

    pub fn knows(&self, producer: i64) -> bool {
        self.by_id.contains_key(&producer)
    }

    pub fn add(&mut self, Sequenced { producer, epoch, batch }: Sequenced) {
        if self.by_id.is_empty() {
            self.oldest = batch.at;
        }
        let known = self.by_id.entry(producer).or_default();
        if std::mem::replace(&mut known.epoch, epoch) != epoch {
            known.batches.clear();
        } else if known.batches.len() == REMEMBERED_BATCHES {
            known.batches.remove(0);
        }
        known.batches.push(batch);
    }

    pub fn expire(&mut self, before: Timestamp) {
        self.by_id.retain(|_, known| known.last_seen() >= before);
        self.by_id.shrink_to_fit();
        self.oldest = self.by_id.values().map(Known::last_seen).min().unwrap_or(0);
    }

    /// The time before which silent producers should now be forgotten, if any may be.
    fn cutoff(&self, now: Timestamp, expiry: i64) -> Option<Timestamp> {
        if self.by_id.len() > PRODUCERS_MAX {
            let mut seen: Vec<_> = self.by_id.values().map(Known::last_seen).collect();
            return Some(*seen.select_nth_unstable(self.by_id.len() / 2).1);
        }
        // A little grace lets each pass forget many at once.
        (!self.by_id.is_empty() && self.oldest < now - expiry - expiry / 16).then_some(now - expiry)
    }
}

impl Broker {
    pub fn new_producer_id(&mut self) -> i64 {
        self.change(TopicChange::ProducerIdTaken);
        self.state.next.producer - 1
    }

    /// In no particular order.
    pub fn producers_in(&self, partition: PartitionId) -> impl Iterator<Item = ActiveProducer> {
        self.state.partitions[&partition].producers.by_id.iter().map(move |(&id, known)| ActiveProducer {
            id,
            epoch: known.epoch,
            last_sequence: (known.next_sequence() - 1) & i32::MAX,
            last_seen: known.last_seen(),
            open_from: self.state.ledgers.opened_by(partition, id),
        })
    }

    pub(in crate::broker) fn expire_producers(&mut self) {
        let known: usize = self.state.partitions.values().map(|row| row.producers.by_id.len()).sum();
        let expiry = if known > CROWD { CROWDED_EXPIRY_MILLIS } else { EXPIRY_MILLIS };
        let partitions = self.state.partitions.iter();
        let due: Vec<_> =
            partitions.filter_map(|(&id, row)| Some((id, row.producers.cutoff(self.now.wall, expiry)?))).collect();
        for (partition, before) in due {
            self.change(TopicChange::ProducersExpired { partition, before });
        }
    }
}
