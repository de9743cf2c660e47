//! DescribeGroups: each group's state, members and assignments.

use kafka_protocol::messages::{
    DescribeGroupsRequest, DescribeGroupsResponse,
    describe_groups_response::{DescribedGroup, DescribedGroupMember},
};

use crate::{
    broker::{
        Broker,
        groups::{Description, GroupError, GroupState},
    },
    kafka::{Context, codes::Coded, operations, repeats::distinct},
};

pub async fn handle(context: &Context, request: DescribeGroupsRequest, version: i16) -> DescribeGroupsResponse {
    let operations = operations::if_asked(request.include_authorized_operations, operations::ON_GROUP);
    let describe_all = |broker: &mut Broker| {
        let groups = distinct(&request.groups, |id| id).map(|id| {
            let group = broker.describe_group(id).map_or_else(|| missing(version), describe);
            group.with_group_id(id.clone()).with_authorized_operations(operations)
        });
        groups.collect()
    };
    DescribeGroupsResponse::default().with_groups(context.shard.call(describe_all).await)
}

pub fn state_name(state: GroupState) -> &'static str {
    match state {
        GroupState::Empty => "Empty",
        GroupState::PreparingRebalance => "PreparingRebalance",
        GroupState::CompletingRebalance => "CompletingRebalance",
        GroupState::Assigning => "Assigning",
        GroupState::Reconciling => "Reconciling",
        GroupState::Stable => "Stable",
    }
}

fn missing(version: i16) -> DescribedGroup {
    let group = DescribedGroup::default().with_group_state("Dead".into());
    let error = GroupError::NotFound;
    match version {
        ..6 => group,
        _ => group.with_error_code(error.code()).with_error_message(Some(error.to_string().into())),
    }
}

fn describe(group: Description) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(member.member_id.into())
            .with_group_instance_id(member.instance_id.map(Into::into))
            .with_client_id(member.client_id.into())
            .with_client_host(member.client_host.into())
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(state_name(group.state).into())
        .with_protocol_type(group.protocol_type.into())
        .with_protocol_data(group.protocol.into())
        .with_members(members.collect())
}
