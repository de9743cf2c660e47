//! LeaveGroup: from version 3, for several members at once.

use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse, leave_group_response::MemberResponse};

use super::identity;
use crate::kafka::{Context, codes::Coded};

pub async fn handle(context: &Context, request: LeaveGroupRequest, version: i16) -> LeaveGroupResponse {
    let leavers = match version {
        ..3 => vec![identity(&request.member_id, &None)],
        _ => request.members.iter().map(|it| identity(&it.member_id, &it.group_instance_id)).collect(),
    };
    let response = LeaveGroupResponse::default();
    match context.shard.call(|broker| broker.leave_group(&request.group_id, &leavers)).await {
        Err(error) => response.with_error_code(error.code()),
        Ok(outcomes) if version < 3 => response.with_error_code(outcomes[0].code()),
        Ok(outcomes) => {
            let members = request.members.into_iter().zip(outcomes).map(|(member, outcome)| {
                MemberResponse::default()
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id)
                    .with_error_code(outcome.code())
            });
            response.with_members(members.collect())
        }
    }
}
