//! ShareGroupHeartbeat: joining, staying and leaving.

use kafka_protocol::messages::{
    ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
    share_group_heartbeat_response::{Assignment, TopicPartitions},
};

use super::sharer;
use crate::{
    broker::shares::Pulse,
    kafka::{
        Context,
        codes::{Coded, Failure, reason},
        groups::client_host,
    },
};

pub async fn handle(
    context: &Context,
    request: ShareGroupHeartbeatRequest,
    _version: i16,
) -> ShareGroupHeartbeatResponse {
    let who = sharer(Some(&request.group_id), Some(&request.member_id));
    let pulse = Pulse {
        epoch: request.member_epoch,
        rack: request.rack_id.map(|rack| rack.to_string()),
        topics: request.subscribed_topic_names.map(|names| names.iter().map(|name| name.to_string()).collect()),
        client_id: context.client_id.to_string(),
        client_host: client_host(context),
    };
    let outcome = context.shard.call(|broker| broker.share_heartbeat(&who, pulse)).await.map_err(Failure::from);
    let response =
        ShareGroupHeartbeatResponse::default().with_error_code(outcome.code()).with_error_message(reason(&outcome));
    let Ok(standing) = outcome else { return response };
    let assignment = standing.assignment.map(|topics| {
        let whole =
            |(id, count)| TopicPartitions::default().with_topic_id(id).with_partitions((0..count as i32).collect());
        Assignment::default().with_topic_partitions(topics.into_iter().map(whole).collect())
    });
    response
        .with_member_id(Some(request.member_id))
        .with_member_epoch(standing.epoch)
        .with_heartbeat_interval_ms(standing.interval.as_millis() as i32)
        .with_assignment(assignment)
}
