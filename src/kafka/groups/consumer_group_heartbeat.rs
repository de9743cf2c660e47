//! ConsumerGroupHeartbeat: all that a member says and hears under `group.protocol=consumer`.

use std::time::Duration;

use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
        consumer_group_heartbeat_response::{Assignment, TopicPartitions},
    },
};
use uuid::Uuid;

use super::{by_topic, client_host, identity};
use crate::{
    broker::groups::{
        consumer::{Assignor, ConsumerHeartbeat, JOINING, NamePattern, PAUSING, Standing},
        limits::CONSUMER_HEARTBEAT_INTERVAL,
    },
    kafka::{
        Context,
        codes::{Coded, Failure, reason},
    },
};

pub async fn handle(
    context: &Context,
    mut request: ConsumerGroupHeartbeatRequest,
    version: i16,
) -> ConsumerGroupHeartbeatResponse {
    // From version 1 on, the client makes up its own id.
    if version == 0 && request.member_epoch == JOINING && request.member_id.is_empty() {
        request.member_id = Uuid::new_v4().to_string().into();
    }
    let outcome = beat(context, &request).await;
    let response =
        ConsumerGroupHeartbeatResponse::default().with_error_code(outcome.code()).with_error_message(reason(&outcome));
    let Ok(Standing { epoch, assignment }) = outcome else { return response };
    let assignment = assignment.map(|partitions| {
        let topics = by_topic(&partitions)
            .map(|(topic, indexes)| TopicPartitions::default().with_topic_id(topic).with_partitions(indexes));
        Assignment::default().with_topic_partitions(topics.collect())
    });
    response
        .with_member_id(Some(request.member_id))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(CONSUMER_HEARTBEAT_INTERVAL.as_millis() as i32)
        .with_assignment(assignment)
}

async fn beat(context: &Context, request: &ConsumerGroupHeartbeatRequest) -> Result<Standing, Failure> {
    check_fields(request)?;
    let unknown = || Failure::new(ResponseError::UnsupportedAssignor, "the assignors are uniform and range");
    let assignor =
        request.server_assignor.as_ref().map(|name| Assignor::named(name).ok_or_else(unknown)).transpose()?;
    let pattern = request.subscribed_topic_regex.as_deref();
    pattern.map(NamePattern::new).transpose()?;
    let owned = request.topic_partitions.as_ref().map(|topics| {
        topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index))).collect()
    });
    let beat = ConsumerHeartbeat {
        from: identity(&request.member_id, &request.instance_id),
        epoch: request.member_epoch,
        client_id: &context.client_id,
        client_host: &client_host(context),
        rack_id: request.rack_id.as_deref(),
        rebalance_timeout: request.rebalance_timeout_ms.try_into().ok().map(Duration::from_millis),
        topics: request.subscribed_topic_names.as_ref().map(|names| names.iter().map(|it| it.to_string()).collect()),
        pattern,
        assignor,
        owned,
    };
    Ok(context.shard.call(|broker| broker.consumer_heartbeat(&request.group_id, &beat)).await?)
}

fn check_fields(request: &ConsumerGroupHeartbeatRequest) -> Result<(), Failure> {
    let ids = [&request.group_id.0, &request.member_id].into_iter().chain(&request.instance_id);
    let has_subscription = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    Err(Failure::invalid(match request.member_epoch {
        _ if ids.chain(&request.rack_id).any(|id| id.trim().is_empty()) => {
            "a group, member, instance or rack id cannot be empty"
        }
        JOINING if request.rebalance_timeout_ms < 0 => "a member that joins must give its rebalance timeout",
        JOINING if !has_subscription => "a member that joins must give topic names or a pattern",
        JOINING if !request.topic_partitions.as_ref().is_some_and(Vec::is_empty) => {
            "a member that joins must give an empty list of partitions"
        }
        PAUSING if request.instance_id.is_none() => "only a member with an instance id can leave for a while",
        ..PAUSING => "the member epoch cannot be below -2",
        _ => return Ok(()),
    }))
}
