//! DeleteRecords: moves a partition's start. Queues keep what they are owed.

use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse,
    delete_records_request::DeleteRecordsPartition,
    delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult},
};

use crate::{
    broker::{Broker, topics::TopicError},
    kafka::{
        Context,
        codes::{Coded, Failure},
    },
    record::Offset,
};

/// The offset that asks for every record to be deleted.
const END: i64 = -1;

pub async fn handle(context: &Context, request: DeleteRecordsRequest, _version: i16) -> DeleteRecordsResponse {
    let delete_all = |broker: &mut Broker| {
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|asked| {
                let outcome = delete(broker, &topic.name, asked);
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(outcome.code())
                    .with_low_watermark(outcome.map_or(-1, |start| start.0 as i64))
            });
            DeleteRecordsTopicResult::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        topics.collect()
    };
    DeleteRecordsResponse::default().with_topics(context.shard.call(delete_all).await)
}

fn delete(broker: &mut Broker, topic: &str, asked: &DeleteRecordsPartition) -> Result<Offset, Failure> {
    let partition = broker.topic_named(topic).and_then(|topic| topic.partition(asked.partition_index));
    let partition = partition.ok_or_else(Failure::unknown_topic)?;
    let until = match asked.offset {
        END => None,
        offset => Some(Offset(offset.try_into().map_err(|_| TopicError::OffsetOutOfRange)?)),
    };
    Ok(broker.delete_records(partition, until)?)
}
