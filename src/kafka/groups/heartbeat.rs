//! Heartbeat: keeps a member's session alive, and tells it of a rebalance.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::identity;
use crate::kafka::{Context, codes::Coded};

pub async fn handle(context: &Context, request: HeartbeatRequest, _version: i16) -> HeartbeatResponse {
    let from = identity(&request.member_id, &request.group_instance_id);
    let outcome = context.shard.lock().heartbeat(&request.group_id, from, request.generation_id);
    HeartbeatResponse::default().with_error_code(outcome.code())
}
