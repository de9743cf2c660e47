//! ShareGroupDescribe: each group's state, members and assignments.

use kafka_protocol::messages::{
    ShareGroupDescribeRequest, ShareGroupDescribeResponse, TopicName,
    share_group_describe_response::{Assignment, DescribedGroup, Member, TopicPartitions},
};

use super::state_of;
use crate::{
    broker::{Broker, shares},
    kafka::{
        Context,
        codes::{Coded, Failure, reason},
        operations,
        repeats::distinct,
        topic_name,
    },
};

/// Kafka has no other for share groups.
const ASSIGNOR: &str = "simple";

pub async fn handle(
    context: &Context,
    request: ShareGroupDescribeRequest,
    _version: i16,
) -> ShareGroupDescribeResponse {
    let operations = operations::if_asked(request.include_authorized_operations, operations::ON_GROUP);
    let describe_all = |broker: &mut Broker| {
        let groups = distinct(&request.group_ids, |id| id).map(|id| {
            let outcome = describe(broker, id);
            let (code, message) = (outcome.code(), reason(&outcome));
            let group = outcome.unwrap_or_default().with_error_code(code).with_error_message(message);
            group.with_group_id(id.clone()).with_authorized_operations(operations)
        });
        groups.collect()
    };
    ShareGroupDescribeResponse::default().with_groups(context.shard.call(describe_all).await)
}

fn describe(broker: &Broker, id: &str) -> Result<DescribedGroup, Failure> {
    let epoch = broker.share_epoch(id)?;
    Ok(DescribedGroup::default()
        .with_group_state(state_of(broker, id).into())
        .with_group_epoch(epoch)
        .with_assignment_epoch(epoch)
        .with_assignor_name(ASSIGNOR.into())
        .with_members(broker.share_members(id).map(|(id, member)| describe_member(broker, id, member)).collect()))
}

fn describe_member(broker: &Broker, id: &str, member: &shares::Member) -> Member {
    let assigned = member.assignment.iter().filter_map(|&(id, count)| {
        let topic = TopicPartitions::default().with_topic_name(topic_name(broker.topic_with_uuid(id)?));
        Some(topic.with_topic_id(id).with_partitions((0..count as i32).collect()))
    });
    Member::default()
        .with_member_id(id.to_owned().into())
        .with_rack_id(member.rack.clone().map(Into::into))
        .with_member_epoch(member.epoch)
        .with_client_id(member.client_id.clone().into())
        .with_client_host(member.client_host.clone().into())
        .with_subscribed_topic_names(member.topics.iter().map(|name| TopicName(name.clone().into())).collect())
        .with_assignment(Assignment::default().with_topic_partitions(assigned.collect()))
}
