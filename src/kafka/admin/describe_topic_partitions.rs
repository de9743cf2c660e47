//! DescribeTopicPartitions: topics in the order of their names, a page of partitions at a time.

use std::collections::BTreeSet;

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName,
        describe_topic_partitions_response::{
            Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
        },
    },
};

use crate::{
    broker::{Broker, names::is_legal_topic},
    kafka::{Context, LEADER_EPOCH, NODE_ID, operations, topic_name},
};

/// Kafka's default for `max.request.partition.size.limit`.
const PAGE_PARTITIONS_MAX: i32 = 2000;

pub async fn handle(
    context: &Context,
    request: DescribeTopicPartitionsRequest,
    _version: i16,
) -> DescribeTopicPartitionsResponse {
    let (first_name, first_index) =
        request.cursor.as_ref().map_or(("", 0), |it| (&**it.topic_name, it.partition_index));
    let is_named = request.topics.is_empty() || request.topics.iter().any(|topic| &**topic.name == first_name);
    if request.cursor.is_some() && (first_index < 0 || !is_named) {
        let topics = request.topics.iter().map(|topic| refused(&topic.name, ResponseError::InvalidRequest));
        return DescribeTopicPartitionsResponse::default().with_topics(topics.collect());
    }
    context.shard.call(|broker| page(broker, &request, first_name, first_index)).await
}

fn page(
    broker: &Broker,
    request: &DescribeTopicPartitionsRequest,
    first_name: &str,
    first_index: i32,
) -> DescribeTopicPartitionsResponse {
    let names: BTreeSet<&str> = match request.topics.is_empty() {
        true => broker.topics().map(|topic| &*topic.name).collect(),
        false => request.topics.iter().map(|topic| &**topic.name).collect(),
    };
    let mut response = DescribeTopicPartitionsResponse::default();
    let mut room = request.response_partition_limit.clamp(1, PAGE_PARTITIONS_MAX);
    for &name in names.range(first_name..) {
        let Some(topic) = broker.topic_named(name) else {
            let error = match is_legal_topic(name) {
                true => ResponseError::UnknownTopicOrPartition,
                false => ResponseError::InvalidTopicException,
            };
            response.topics.push(refused(name, error));
            continue;
        };
        let count = topic.partitions.len() as i32;
        let start = if name == first_name { first_index.min(count) } else { 0 };
        let end = count.min(start + room);
        if room > 0 {
            let entry = DescribeTopicPartitionsResponseTopic::default()
                .with_name(Some(topic_name(topic)))
                .with_topic_id(topic.uuid)
                .with_topic_authorized_operations(operations::ON_TOPIC);
            response.topics.push(entry.with_partitions((start..end).map(partition).collect()));
        }
        if end < count {
            let next = Cursor::default().with_topic_name(topic_name(topic)).with_partition_index(end);
            return response.with_next_cursor(Some(next));
        }
        room -= end - start;
    }
    response
}

fn refused(name: &str, error: ResponseError) -> DescribeTopicPartitionsResponseTopic {
    let name = TopicName(name.to_owned().into());
    DescribeTopicPartitionsResponseTopic::default().with_name(Some(name)).with_error_code(error.code())
}

fn partition(index: i32) -> DescribeTopicPartitionsResponsePartition {
    DescribeTopicPartitionsResponsePartition::default()
        .with_partition_index(index)
        .with_leader_id(NODE_ID)
        .with_leader_epoch(LEADER_EPOCH)
        .with_replica_nodes(vec![NODE_ID])
        .with_isr_nodes(vec![NODE_ID])
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()))
}
