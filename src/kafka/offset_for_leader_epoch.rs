//! OffsetForLeaderEpoch. A partition has only ever had one leader, so the one epoch ends where the partition does.

use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
        offset_for_leader_epoch_request::OffsetForLeaderPartition,
        offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult},
    },
};

use super::{Context, LEADER_EPOCH, check_leader_epoch, partition_in, wire::TopicKey};
use crate::broker::{Broker, topics::Topic};

pub async fn handle(
    context: &Context,
    request: OffsetForLeaderEpochRequest,
    _version: i16,
) -> OffsetForLeaderEpochResponse {
    let broker = context.shard.lock();
    let topics = request.topics.into_iter().map(|asked| {
        let topic = TopicKey::Name(&asked.topic).find(&broker);
        let partitions = asked.partitions.iter().map(|asked| {
            let answer = epoch_end(&broker, topic, asked);
            let answer = answer.unwrap_or_else(|error| EpochEndOffset::default().with_error_code(error.code()));
            answer.with_partition(asked.partition)
        });
        OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(asked.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

fn epoch_end(
    broker: &Broker,
    topic: Result<&Topic, ResponseError>,
    asked: &OffsetForLeaderPartition,
) -> Result<EpochEndOffset, ResponseError> {
    let partition = partition_in(topic, asked.partition)?;
    check_leader_epoch(asked.current_leader_epoch)?;
    let unknown = EpochEndOffset::default();
    Ok(match asked.leader_epoch {
        LEADER_EPOCH => {
            unknown.with_leader_epoch(LEADER_EPOCH).with_end_offset(broker.log().bounds(partition).durable.0 as i64)
        }
        _ => unknown,
    })
}
