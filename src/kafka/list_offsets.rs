//! ListOffsets: a partition's ends, or the first record at or after a time.

use kafka_protocol::{
    ResponseError,
    messages::{
        ListOffsetsRequest, ListOffsetsResponse,
        list_offsets_request::ListOffsetsPartition,
        list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
    },
};

use super::{Context, LEADER_EPOCH, READ_COMMITTED, check_leader_epoch, last_stable};
use crate::{
    log::Query,
    record::{Offset, Timestamp},
};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const NO_TIMESTAMP: Timestamp = -1;

pub async fn handle(context: &Context, request: ListOffsetsRequest, version: i16) -> ListOffsetsResponse {
    let mut topics = Vec::new();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for wanted in &topic.partitions {
            let answer = ListOffsetsPartitionResponse::default().with_partition_index(wanted.partition_index);
            partitions.push(match find(context, &topic.name, wanted, request.isolation_level).await {
                Ok(None) => answer,
                Ok(Some((offset, timestamp))) => answer
                    .with_offset(offset.0 as i64)
                    .with_timestamp(timestamp)
                    .with_leader_epoch(if version >= 4 { LEADER_EPOCH } else { -1 }),
                Err(error) => answer.with_error_code(error.code()),
            });
        }
        topics.push(ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(partitions));
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn find(
    context: &Context,
    topic: &str,
    wanted: &ListOffsetsPartition,
    isolation_level: i8,
) -> Result<Option<(Offset, Timestamp)>, ResponseError> {
    let query = {
        let broker = context.shard.lock();
        let partition = broker.topic_named(topic).and_then(|topic| topic.partition(wanted.partition_index));
        let partition = partition.ok_or(ResponseError::UnknownTopicOrPartition)?;
        check_leader_epoch(wanted.current_leader_epoch)?;
        let bounds = broker.log().bounds(partition);
        let end = if isolation_level == READ_COMMITTED { last_stable(&broker, partition) } else { bounds.durable };
        let since = match wanted.timestamp {
            LATEST => return Ok(Some((end, NO_TIMESTAMP))),
            EARLIEST | EARLIEST_LOCAL => return Ok(Some((bounds.start, NO_TIMESTAMP))),
            MAX_TIMESTAMP => broker.log().max_timestamp(partition),
            // The rest ask about tiered storage, of which there is none.
            ..0 => return Ok(None),
            time => time,
        };
        Query { since, ..Query::new(partition, bounds.start..end, 0) }
    };
    context.shard.find_by_time(query).await.map_err(|error| {
        tracing::error!(%error, "cannot look up an offset by time");
        ResponseError::KafkaStorageError
    })
}
