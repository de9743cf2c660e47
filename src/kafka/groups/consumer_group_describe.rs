//! ConsumerGroupDescribe. A classic group is not found here, and clients then try DescribeGroups.

use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, TopicName,
    consumer_group_describe_response::{Assignment, DescribedGroup, Member, TopicPartitions},
};

use super::{by_topic, describe_groups::state_name};
use crate::{
    broker::{
        Broker,
        groups::{
            GroupError,
            consumer::{Consumer, ConsumerGroup, Partitions},
        },
    },
    kafka::{Context, codes::Coded, operations, repeats::distinct, topic_name},
};

/// As against a classic member, which Kafka lets into such a group.
const CONSUMER_MEMBER_TYPE: i8 = 1;

pub async fn handle(
    context: &Context,
    request: ConsumerGroupDescribeRequest,
    _version: i16,
) -> ConsumerGroupDescribeResponse {
    let operations = operations::if_asked(request.include_authorized_operations, operations::ON_GROUP);
    let describe_all = |broker: &mut Broker| {
        let groups = distinct(&request.group_ids, |id| id).map(|id| {
            let group = match broker.consumer_group(id) {
                Some(group) => describe(broker, group).with_authorized_operations(operations),
                None if id.is_empty() => refuse(&GroupError::InvalidGroupId),
                None => refuse(&GroupError::NotFound),
            };
            group.with_group_id(id.clone())
        });
        groups.collect()
    };
    ConsumerGroupDescribeResponse::default().with_groups(context.shard.call(describe_all).await)
}

fn refuse(error: &GroupError) -> DescribedGroup {
    DescribedGroup::default().with_error_code(error.code()).with_error_message(Some(error.to_string().into()))
}

fn describe(broker: &Broker, group: &ConsumerGroup) -> DescribedGroup {
    DescribedGroup::default()
        .with_group_state(state_name(group.state()).into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.assignment_epoch)
        .with_assignor_name(group.assignor().name().into())
        .with_members(group.members.iter().map(|(id, member)| describe_member(broker, id, member)).collect())
}

fn describe_member(broker: &Broker, id: &str, Consumer { profile, progress, target }: &Consumer) -> Member {
    let profile = profile.clone();
    let topics = profile.subscription.topics.into_iter().map(|name| TopicName(name.into()));
    Member::default()
        .with_member_id(id.to_owned().into())
        .with_member_type(CONSUMER_MEMBER_TYPE)
        .with_member_epoch(progress.epoch)
        .with_instance_id(profile.instance_id.map(Into::into))
        .with_rack_id(profile.rack_id.map(Into::into))
        .with_client_id(profile.client_id.into())
        .with_client_host(profile.client_host.into())
        .with_subscribed_topic_names(topics.collect())
        .with_subscribed_topic_regex(profile.subscription.pattern.map(Into::into))
        .with_assignment(assignment(broker, &progress.assigned))
        .with_target_assignment(assignment(broker, target))
}

/// Leaves out the topics that have been deleted.
fn assignment(broker: &Broker, partitions: &Partitions) -> Assignment {
    let topics = by_topic(partitions).filter_map(|(id, indexes)| {
        let name = topic_name(broker.topic_with_uuid(id)?);
        Some(TopicPartitions::default().with_topic_id(id).with_topic_name(name).with_partitions(indexes))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
