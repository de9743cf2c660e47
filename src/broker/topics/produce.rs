//! Appending to topics: a Kafka producer's batch as it came, and other protocols' messages by their keys.

use std::borrow::Cow;

use bytes::Bytes;

use super::{
    History, PartitionBy, TopicChange, TopicId,
    producers::{Sequenced, Stored},
};
use crate::{
    broker::{
        Broker, Change,
        transactions::{Claim, Dialect, Incarnation, LedgerChange, TransactionError},
    },
    log::PartitionId,
    record::{Batch, BatchBuilder, NewBatch, Offset, OpenBatch, Record, Timestamp, partition_of},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProduceError {
    #[error("the batch is larger than the topic's max.message.bytes, which is {limit}")]
    TooLarge { limit: usize },
    #[error("the topic is compacted, so every record needs a key")]
    NoKey,
    #[error("a timestamp is further from now than message.timestamp.before.max.ms or after.max.ms allows")]
    TimestampOutOfRange,
    #[error("the producer has since taken a newer epoch")]
    StaleEpoch,
    #[error("the producer's next sequence number is {expected}")]
    OutOfSequence { expected: i32 },
    #[error("a transactional batch needs a transactional id")]
    NoTransactionalId,
    #[error("the producer has a transaction open here, and the batch is not transactional")]
    OutsideTransaction,
    #[error(transparent)]
    Transaction(#[from] TransactionError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Produced {
    pub base: Offset,
    /// The timestamp that replaced the producer's, if the topic asks for that.
    pub append_time: Option<Timestamp>,
}

/// Where the records of a batch went.
pub enum Placement {
    Together(PartitionId, Offset),
    Spread(Vec<(PartitionId, Offset)>),
}

impl Placement {
    #[inline]
    pub fn of(&self, record: usize) -> (PartitionId, Offset) {
        match self {
            Self::Together(partition, base) => (*partition, *base + record as u64),
            Self::Spread(places) => places[record],
        }
    }
}

impl Broker {
    /// Appends a Kafka producer's batch, unless it repeats one. A refusal leaves no trace.
    pub fn produce(&mut self, partition: PartitionId, batch: NewBatch) -> Result<Produced, ProduceError> {
        match batch.view().producer() {
            _ if batch.view().is_transactional() => Err(ProduceError::NoTransactionalId),
            Some(producer) if self.state.ledgers.opened_by(partition, producer.id).is_some() => {
                Err(ProduceError::OutsideTransaction)
            }
            _ => self.append_produced(partition, batch),
        }
    }

    /// As `produce`, for a request that names a transactional id. The partition stays added if the batch is refused.
    pub fn produce_in_transaction(
        &mut self,
        id: &str,
        dialect: Dialect,
        partition: PartitionId,
        batch: NewBatch,
    ) -> Result<Produced, ProduceError> {
        let Some(producer) = batch.view().producer().filter(|_| batch.view().is_transactional()) else {
            return self.produce(partition, batch);
        };
        let incarnation = Incarnation { producer: producer.id, epoch: producer.epoch };
        self.admit_write(Claim { id, incarnation }, dialect, partition)?;
        // Its sequences begin anew with each transaction, so if it is unknown and not at 0, a batch has gone missing.
        if dialect == Dialect::Implicit
            && producer.sequence != 0
            && !self.state.partitions[&partition].producers.knows(producer.id)
        {
            return Err(ProduceError::OutOfSequence { expected: 0 });
        }
        self.append_produced(partition, batch)
    }

    fn append_produced(&mut self, partition: PartitionId, mut batch: NewBatch) -> Result<Produced, ProduceError> {
        let row = &self.state.partitions[&partition];
        let (topic, view, now) = (&self.state.topics[&row.topic], batch.view(), self.now.wall);
        let (effect, producer, count) = (&topic.settings.effect, view.producer(), view.count());
        let stamps = effect.stamps_append_time;
        if view.bytes().len() > effect.max_batch_bytes {
            return Err(ProduceError::TooLarge { limit: effect.max_batch_bytes });
        }
        if effect.compacts && batch.survey().lacks_a_key {
            return Err(ProduceError::NoKey);
        }
        if !stamps && !effect.allows_timestamps(batch.survey().earliest, view.max_timestamp(), now) {
            return Err(ProduceError::TimestampOutOfRange);
        }
        if let Some(producer) = producer
            && let Some(earlier) = row.producers.check(producer, count)?
        {
            return Ok(Produced { base: earlier.base, append_time: stamps.then_some(earlier.at) });
        }

        if stamps {
            batch.stamp_append_time(now);
        }
        let (id, history) = (topic.id, topic.history);
        if let Some(producer) = producer.filter(|_| batch.view().is_transactional())
            && self.state.ledgers.opened_by(partition, producer.id).is_none()
        {
            let first = self.log.bounds(partition).end;
            self.change(Change::Ledger(partition, LedgerChange::Opened { producer: producer.id, first }));
        }
        let base = Batch::stored(&self.append_to_be_routed(partition, batch)).base();
        if let Some(producer) = producer {
            let batch = Stored { sequence: producer.sequence, count, base, at: now };
            let sequenced = Sequenced { producer: producer.id, epoch: producer.epoch, batch };
            self.change(TopicChange::Sequenced(partition, sequenced));
        }
        if history < History::Promise {
            self.change(TopicChange::Valued(id, History::Promise));
        }
        Ok(Produced { base, append_time: stamps.then_some(now) })
    }

    /// Appends records that the topic's bindings, if it has any, will see once they are stable.
    pub(in crate::broker) fn append_to_be_routed(&mut self, partition: PartitionId, batch: NewBatch) -> Bytes {
        let topic = &self.state.topics[&self.state.partitions[&partition].topic];
        let stored = self.log.append(partition, batch, self.now.wall, topic.settings.roll());
        // Behind an open transaction, they are for the bindings that the topic has when it ends.
        if self.state.leads_anywhere(&topic.name) || self.state.ledgers.first_open(partition).is_some() {
            let view = Batch::stored(&stored);
            self.change(TopicChange::Unrouted(partition, view.base()..view.end()));
        }
        stored
    }

    /// Appends records that name no partition. As with a producer's, bindings see them once they are stable.
    pub fn append(&mut self, topic: TopicId, batch: NewBatch) {
        self.spread(topic, batch, Self::append_to_be_routed);
    }

    /// Appends records that name no partition and that the caller routes itself. Returns them with their places.
    pub(in crate::broker) fn append_routed(&mut self, topic: TopicId, batch: NewBatch) -> (OpenBatch, Placement) {
        let roll = self.state.topics[&topic].settings.roll();
        self.spread(topic, batch, |broker, partition, batch| broker.log.append(partition, batch, broker.now.wall, roll))
    }

    fn spread(
        &mut self,
        topic: TopicId,
        batch: NewBatch,
        append: impl Fn(&mut Self, PartitionId, NewBatch) -> Bytes,
    ) -> (OpenBatch, Placement) {
        let topic = &self.state.topics[&topic];
        if let [only] = topic.partitions[..] {
            let stored = OpenBatch::stored(append(self, only, batch));
            let placement = Placement::Together(only, stored.view().base());
            return (stored, placement);
        }
        let whole = OpenBatch::stored(batch.place(Offset(0)));
        let mut parts = std::collections::BTreeMap::<_, (BatchBuilder, Offset)>::new();
        // Records with nothing to hash stay together, in a partition that changes from commit to commit.
        let unkeyed = self.log.next_commit().0 as usize % topic.partitions.len();
        let place = |record: Record<'_>| {
            let hashed = topic.settings.effect.partition_by.key_of(&record);
            let partition = topic.partitions[hashed.map_or(unkeyed, |key| partition_of(&key, topic.partitions.len()))];
            let (part, next) =
                parts.entry(partition).or_insert_with(|| (Default::default(), self.log.bounds(partition).end));
            part.push(record.timestamp, record.key, record.value, record.headers);
            (partition, std::mem::replace(next, *next + 1))
        };
        let placement = Placement::Spread(whole.records().map(place).collect());
        for (partition, part) in
            parts.into_iter().filter_map(|(partition, (mut part, _))| Some((partition, part.finish()?)))
        {
            append(self, partition, part);
        }
        (whole, placement)
    }
}

impl PartitionBy {
    /// A record that lacks the header or the field goes by its key.
    fn key_of<'a>(&self, record: &Record<'a>) -> Option<Cow<'a, [u8]>> {
        let chosen = match self {
            Self::Key => None,
            Self::Header(name) => record.header(name.as_bytes()).map(Cow::Borrowed),
            Self::Field(path) => json_field(record.value.unwrap_or_default(), path).map(Cow::Owned),
        };
        chosen.or(record.key.map(Cow::Borrowed))
    }
}

fn json_field(body: &[u8], path: &[String]) -> Option<Vec<u8>> {
    let body: serde_json::Value = serde_json::from_slice(body).ok()?;
    let field = path.iter().try_fold(&body, |inner, name| inner.get(name)).filter(|field| !field.is_null())?;
    Some(field.as_str().map_or_else(|| field.to_string(), String::from).into_bytes())
}
