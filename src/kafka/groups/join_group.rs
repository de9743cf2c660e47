//! JoinGroup: the answer waits until the group has gathered its members.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{await_answer, client_host};
use crate::{
    broker::groups::{GroupError, Join, Joined, Profile, Protocol},
    kafka::{Context, codes::Coded},
};

pub async fn handle(context: &Context, request: JoinGroupRequest, version: i16) -> JoinGroupResponse {
    let join = Join {
        member_id: request.member_id.to_string(),
        nonce: Uuid::new_v4(),
        protocol_type: request.protocol_type.to_string(),
        profile: profile(context, &request),
        takes_id_first: version >= 4,
        can_skip_assignment: version >= 9,
    };
    match await_answer(context, |broker, reply| broker.join_group(&request.group_id, join, reply)).await {
        Ok(joined) => accept(joined),
        Err(error) => JoinGroupResponse::default()
            .with_error_code(error.code())
            .with_protocol_name((version < 7).then(StrBytes::default))
            .with_member_id(match error {
                GroupError::MemberIdRequired(member_id) => member_id.into(),
                _ => request.member_id,
            }),
    }
}

fn profile(context: &Context, request: &JoinGroupRequest) -> Profile {
    let duration = |millis: i32| Duration::from_millis(millis.try_into().unwrap_or(0));
    // Version 0 has no such field, and kafkajs sends 0 for none, which would remove the member before it could sync.
    let rebalance_timeout_ms =
        if request.rebalance_timeout_ms > 0 { request.rebalance_timeout_ms } else { request.session_timeout_ms };
    // Copied, since a slice would keep the connection's whole buffer for as long as the member stays.
    let protocols = request.protocols.iter().map(|protocol| Protocol {
        name: protocol.name.to_string(),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    Profile {
        instance_id: request.group_instance_id.as_deref().map(str::to_owned),
        client_id: context.client_id.to_string(),
        client_host: client_host(context),
        session_timeout: duration(request.session_timeout_ms),
        rebalance_timeout: duration(rebalance_timeout_ms),
        protocols: protocols.collect(),
    }
}

fn accept(Joined { member_id, generation, members, skip_assignment }: Joined) -> JoinGroupResponse {
    let members = members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(member.member_id.into())
            .with_group_instance_id(member.instance_id.map(Into::into))
            .with_metadata(member.metadata)
    });
    JoinGroupResponse::default()
        .with_member_id(member_id.into())
        .with_generation_id(generation.number)
        .with_protocol_type(Some(generation.protocol_type.into()))
        .with_protocol_name(Some(generation.protocol.into()))
        .with_leader(generation.leader.into())
        .with_members(members.collect())
        .with_skip_assignment(skip_assignment)
}
