//! DescribeShareGroupOffsets: where a group's unsettled records start, and how many there are.

use kafka_protocol::messages::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse,
    describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestTopic as AskedTopic,
    describe_share_group_offsets_response::{
        DescribeShareGroupOffsetsResponseGroup as Group, DescribeShareGroupOffsetsResponsePartition as Partition,
        DescribeShareGroupOffsetsResponseTopic as Topic,
    },
};

use super::by_topic;
use crate::{
    broker::{Broker, shares::Progress},
    kafka::{Context, LEADER_EPOCH, repeats::distinct, topic_name},
};

pub async fn handle(
    context: &Context,
    request: DescribeShareGroupOffsetsRequest,
    _version: i16,
) -> DescribeShareGroupOffsetsResponse {
    let describe_all = |broker: &mut Broker| {
        let groups = distinct(&request.groups, |it| &it.group_id).map(|asked| {
            let topics = match &asked.topics {
                Some(topics) => topics.iter().map(|topic| named_topic(broker, &asked.group_id, topic)).collect(),
                None => all_topics(broker, &asked.group_id),
            };
            Group::default().with_group_id(asked.group_id.clone()).with_topics(topics)
        });
        groups.collect()
    };
    DescribeShareGroupOffsetsResponse::default().with_groups(context.shard.call(describe_all).await)
}

fn all_topics(broker: &Broker, id: &str) -> Vec<Topic> {
    let mut offsets: Vec<_> = broker.share_offsets(id).collect();
    offsets.sort_unstable_by_key(|&(topic, index, _)| (topic.id, index));
    let partitions = offsets
        .into_iter()
        .map(|(topic, index, progress)| ((topic_name(topic), topic.uuid), describe(index as i32, Some(progress))));
    let topics = by_topic(partitions);
    topics
        .map(|((name, id), all)| Topic::default().with_topic_name(name).with_topic_id(id).with_partitions(all))
        .collect()
}

/// As in Kafka, a partition that does not exist is one that the group has not begun on.
fn named_topic(broker: &Broker, id: &str, asked: &AskedTopic) -> Topic {
    let topic = broker.topic_named(&asked.topic_name);
    let progress = |index| broker.share_progress(id, topic?.partition(index)?);
    Topic::default()
        .with_topic_name(asked.topic_name.clone())
        .with_topic_id(topic.map(|topic| topic.uuid).unwrap_or_default())
        .with_partitions(distinct(&asked.partitions, |index| index).map(|&it| describe(it, progress(it))).collect())
}

fn describe(index: i32, progress: Option<Progress>) -> Partition {
    let (start, lag) = progress.map_or((-1, -1), |it| (it.start.0 as i64, it.lag as i64));
    Partition::default()
        .with_partition_index(index)
        .with_start_offset(start)
        .with_lag(lag)
        .with_leader_epoch(LEADER_EPOCH)
}
