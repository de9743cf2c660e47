//! OffsetFetch. Versions before 8 ask about one group in other types, and are answered by way of the later form.

use std::collections::{BTreeMap, HashSet};

use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetFetchRequest, OffsetFetchResponse,
        offset_fetch_request::OffsetFetchRequestTopics,
        offset_fetch_response::{
            OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
            OffsetFetchResponseTopic, OffsetFetchResponseTopics,
        },
    },
};

use crate::{
    broker::{Broker, groups::Committed},
    kafka::{Context, codes::Coded, partition_in, repeats::distinct, topic_name, wire::TopicKey},
    log::PartitionId,
};

pub async fn handle(context: &Context, request: OffsetFetchRequest, version: i16) -> OffsetFetchResponse {
    if version < 8 {
        return handle_one_group(context, request).await;
    }
    let fetch_all = |broker: &mut Broker| {
        let groups = distinct(&request.groups, |group| &group.group_id).map(|group| {
            let answer = OffsetFetchResponseGroup::default().with_group_id(group.group_id.clone());
            let member_id = group.member_id.as_deref().unwrap_or_default();
            match broker.admit_fetch(&group.group_id, member_id, group.member_epoch) {
                Ok(()) => {
                    answer.with_topics(fetch(broker, &group.group_id, group.topics.as_deref(), request.require_stable))
                }
                Err(error) => answer.with_error_code(error.code()),
            }
        });
        groups.collect()
    };
    OffsetFetchResponse::default().with_groups(context.shard.call(fetch_all).await)
}

async fn handle_one_group(context: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let asked: Option<Vec<_>> = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default().with_name(topic.name).with_partition_indexes(topic.partition_indexes)
        });
        topics.collect()
    });
    let found =
        context.shard.call(|broker| fetch(broker, &request.group_id, asked.as_deref(), request.require_stable)).await;
    let topics = found.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_topics(topics.collect())
}

/// With no topics named, all of the group's offsets.
fn fetch(
    broker: &Broker,
    group: &str,
    asked: Option<&[OffsetFetchRequestTopics]>,
    require_stable: bool,
) -> Vec<OffsetFetchResponseTopics> {
    let look_up = |index, partition| match require_stable && broker.is_offset_unstable(group, partition) {
        true => describe(index, None).with_error_code(ResponseError::UnstableOffsetCommit.code()),
        false => describe(index, broker.committed_offset(group, partition)),
    };
    let Some(asked) = asked else { return fetch_every_offset(broker, group, look_up) };
    let mut answered = HashSet::new();
    let topics = asked.iter().map(|asked| {
        let topic = TopicKey::either(&asked.name, asked.topic_id).find(broker);
        let indexes =
            asked.partition_indexes.iter().filter(|&index| answered.insert((&asked.name, asked.topic_id, index)));
        let partitions = indexes.map(|&index| match partition_in(topic, index) {
            Ok(partition) => look_up(index, partition),
            Err(error @ ResponseError::UnknownTopicId) => describe(index, None).with_error_code(error.code()),
            // To Kafka, a name that is no topic's is only one more without offsets.
            Err(_) => describe(index, None),
        });
        OffsetFetchResponseTopics::default()
            .with_name(asked.name.clone())
            .with_topic_id(asked.topic_id)
            .with_partitions(partitions.collect())
    });
    topics.collect()
}

fn fetch_every_offset(
    broker: &Broker,
    group: &str,
    look_up: impl Fn(i32, PartitionId) -> OffsetFetchResponsePartitions,
) -> Vec<OffsetFetchResponseTopics> {
    let mut topics = BTreeMap::new();
    for offset in broker.group_offsets(group) {
        let topic = topics.entry(&offset.topic.name).or_insert_with(|| {
            OffsetFetchResponseTopics::default().with_name(topic_name(offset.topic)).with_topic_id(offset.topic.uuid)
        });
        topic.partitions.push(look_up(offset.index as i32, offset.topic.partitions[offset.index as usize]));
    }
    topics.into_values().collect()
}

fn describe(index: i32, committed: Option<&Committed>) -> OffsetFetchResponsePartitions {
    let partition = OffsetFetchResponsePartitions::default().with_partition_index(index);
    match committed {
        None => partition.with_committed_offset(-1),
        Some(committed) => partition
            .with_committed_offset(committed.offset)
            .with_committed_leader_epoch(committed.leader_epoch)
            .with_metadata(Some(committed.metadata.to_string().into())),
    }
}
