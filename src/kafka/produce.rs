//! Produce. Batches are checked outside the lock; then all the requests of one read are appended under it at once.

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use smallvec::SmallVec;
use uuid::Uuid;

use super::{
    transactions::PRODUCE,
    wire::{Dialect, TopicKey},
};
use crate::{
    broker::{
        Broker,
        topics::{ALL_PARTITIONS_MAX, ProduceError, Produced},
        transactions::TransactionError,
    },
    record::{
        BatchError, NewBatch, Offset,
        wire::{Malformed, Reader, put_sized},
    },
};

pub const OLDEST_VERSION: i16 = 3;
pub const NEWEST_VERSION: i16 = 13;

pub struct Request<'a> {
    version: i16,
    correlation: i32,
    acks: i16,
    transactional_id: Option<&'a str>,
    /// Each with the number of its entries in `batches`.
    topics: SmallVec<[(TopicKey<'a>, usize); 1]>,
    batches: SmallVec<[(i32, Result<NewBatch, BatchError>); 1]>,
}

struct Refused(ResponseError, Option<String>);

impl From<ResponseError> for Refused {
    fn from(code: ResponseError) -> Self {
        Self(code, None)
    }
}

impl From<BatchError> for Refused {
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::Corrupt(_) => ResponseError::CorruptMessage,
            BatchError::Invalid(_) => ResponseError::InvalidRecord,
            BatchError::ExpandsTooFar => ResponseError::MessageTooLarge,
        };
        Self(code, Some(error.to_string()))
    }
}

impl Refused {
    fn by_broker(error: ProduceError, version: i16) -> Self {
        let code = match error {
            ProduceError::TooLarge { .. } => ResponseError::MessageTooLarge,
            ProduceError::NoKey => ResponseError::InvalidRecord,
            ProduceError::TimestampOutOfRange => ResponseError::InvalidTimestamp,
            ProduceError::StaleEpoch => ResponseError::InvalidProducerEpoch,
            ProduceError::OutOfSequence { .. } => ResponseError::OutOfOrderSequenceNumber,
            ProduceError::NoTransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
            ProduceError::OutsideTransaction => ResponseError::InvalidTxnState,
            // As from Kafka when its coordinator is away: every producer retries this code.
            ProduceError::Transaction(TransactionError::Full) => ResponseError::NotEnoughReplicas,
            ProduceError::Transaction(error) => PRODUCE.error(version, error),
        };
        Self(code, Some(error.to_string()))
    }
}

fn dialect(version: i16) -> Dialect {
    Dialect { flexible: version >= 9 }
}

impl<'a> Request<'a> {
    /// `frame` is the whole request, header and all.
    pub fn parse(frame: &'a [u8]) -> Result<Self, Malformed> {
        let from = &mut Reader(frame);
        let (_key, version, correlation) = (from.i16()?, from.i16()?, from.i32()?);
        let _client_id = Dialect { flexible: false }.string(from)?;
        let dialect = dialect(version);
        dialect.skip_tags(from)?;
        let (transactional_id, acks, _time_to_wait_for_replicas) = (dialect.string(from)?, from.i16()?, from.i32()?);
        let mut request =
            Self { version, correlation, acks, transactional_id, topics: SmallVec::new(), batches: SmallVec::new() };
        for _ in 0..dialect.count(from)? {
            let topic = match version {
                ..13 => TopicKey::Name(dialect.string(from)?.ok_or(Malformed)?),
                _ => TopicKey::Id(Uuid::from_bytes(from.array()?)),
            };
            let count = dialect.count(from)?;
            if request.topics.len() + request.batches.len() + count.min(from.0.len()) > ALL_PARTITIONS_MAX {
                return Err(Malformed);
            }
            for _ in 0..count {
                // Copied, so that a batch in memory holds on to nothing but itself.
                let (index, batch) = (from.i32()?, BytesMut::from(dialect.bytes(from)?));
                request.batches.push((index, NewBatch::validate(batch)));
                dialect.skip_tags(from)?;
            }
            request.topics.push((topic, count));
            dialect.skip_tags(from)?;
        }
        dialect.skip_tags(from).map(|()| request)
    }

    /// Appends each batch and adds the reply to `out`. With `acks=0` there is no reply, so a failure is returned.
    pub fn execute(self, broker: &mut Broker, out: &mut Vec<u8>) -> Result<(), ResponseError> {
        let Self { version, correlation, acks, transactional_id, topics, batches } = self;
        let (dialect, mut batches, mut failure, start) = (dialect(version), batches.into_iter(), None, out.len());
        put_sized(out, |out| {
            out.put_i32(correlation);
            dialect.put_no_tags(out);
            dialect.put_count(out, topics.len());
            for (key, count) in topics {
                key.put(dialect, out);
                dialect.put_count(out, count);
                let topic =
                    if (-1..=1).contains(&acks) { key.find(broker) } else { Err(ResponseError::InvalidRequiredAcks) };
                let topic = topic.map(|topic| topic.id);
                for (index, batch) in batches.by_ref().take(count) {
                    let outcome = topic.map_err(Refused::from).and_then(|topic| {
                        let partition = broker.topic(topic).and_then(|topic| topic.partition(index));
                        let partition = partition.ok_or(ResponseError::UnknownTopicOrPartition)?;
                        let produced = match transactional_id {
                            None => broker.produce(partition, batch?),
                            Some(id) => broker.produce_in_transaction(id, PRODUCE.dialect(version), partition, batch?),
                        };
                        let produced = produced.map_err(|error| Refused::by_broker(error, version))?;
                        Ok((produced, broker.log().bounds(partition).start))
                    });
                    failure = failure.or(outcome.as_ref().err().map(|refused| refused.0));
                    put_partition(out, version, index, outcome);
                }
                dialect.put_no_tags(out);
            }
            let throttle_millis = 0;
            out.put_i32(throttle_millis);
            dialect.put_no_tags(out);
        });
        if acks != 0 {
            return Ok(());
        }
        out.truncate(start);
        failure.map_or(Ok(()), Err)
    }
}

fn put_partition(out: &mut Vec<u8>, version: i16, index: i32, outcome: Result<(Produced, Offset), Refused>) {
    let (code, message, [base, append_time, start]) = match outcome {
        Ok((Produced { base, append_time }, start)) => {
            (0, None, [base.0 as i64, append_time.unwrap_or(-1), start.0 as i64])
        }
        Err(Refused(code, message)) => (code.code(), message, [-1; 3]),
    };
    out.put_i32(index);
    out.put_i16(code);
    out.put_i64(base);
    out.put_i64(append_time);
    if version >= 5 {
        out.put_i64(start);
    }
    if version >= 8 {
        let record_errors = 0;
        dialect(version).put_count(out, record_errors);
        dialect(version).put_string(out, message.as_deref());
    }
    dialect(version).put_no_tags(out);
}
