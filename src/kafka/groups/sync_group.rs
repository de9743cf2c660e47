//! SyncGroup: the leader brings the assignments, and each member collects its own.

use bytes::Bytes;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{await_answer, identity};
use crate::{
    broker::groups::Sync,
    kafka::{Context, codes::Coded},
};

pub async fn handle(context: &Context, request: SyncGroupRequest, _version: i16) -> SyncGroupResponse {
    // Copied, since a slice would keep the connection's whole buffer for as long as the generation lasts.
    let assignments = request.assignments.iter().map(|it| (&*it.member_id, Bytes::copy_from_slice(&it.assignment)));
    let sync = Sync {
        identity: identity(&request.member_id, &request.group_instance_id),
        generation: request.generation_id,
        protocol_type: request.protocol_type.as_deref(),
        protocol: request.protocol_name.as_deref(),
        assignments: assignments.collect(),
    };
    match await_answer(context, |broker, reply| broker.sync_group(&request.group_id, &sync, reply)).await {
        Ok(synced) => SyncGroupResponse::default()
            .with_protocol_type(Some(synced.protocol_type.into()))
            .with_protocol_name(Some(synced.protocol.into()))
            .with_assignment(synced.assignment),
        Err(error) => SyncGroupResponse::default().with_error_code(error.code()),
    }
}
