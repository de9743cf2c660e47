//! ListGroups, with its filters by state and by type.

use std::collections::HashSet;

use kafka_protocol::{
    messages::{GroupId, ListGroupsRequest, ListGroupsResponse, list_groups_response::ListedGroup},
    protocol::StrBytes,
};

use super::describe_groups::state_name;
use crate::{
    broker::{
        Broker,
        groups::{GroupKind, Listing},
    },
    kafka::{Context, shares},
};

pub async fn handle(context: &Context, request: ListGroupsRequest, _version: i16) -> ListGroupsResponse {
    let list = |broker: &mut Broker| broker.groups().map(describe).chain(shares::listed(broker)).collect();
    let mut groups: Vec<_> = context.shard.call(list).await;
    let (states, types) = (lowercased(&request.states_filter), lowercased(&request.types_filter));
    let passes = |filter: &HashSet<String>, value: &str| filter.is_empty() || filter.contains(&value.to_lowercase());
    groups.retain(|group| passes(&states, &group.group_state) && passes(&types, &group.group_type));
    ListGroupsResponse::default().with_groups(groups)
}

fn lowercased(filter: &[StrBytes]) -> HashSet<String> {
    filter.iter().map(|value| value.trim().to_lowercase()).collect()
}

fn describe(group: Listing) -> ListedGroup {
    let kind = match group.kind {
        GroupKind::Classic => "classic",
        GroupKind::Consumer => "consumer",
    };
    ListedGroup::default()
        .with_group_id(GroupId(group.id.to_owned().into()))
        .with_protocol_type(group.protocol_type.to_owned().into())
        .with_group_state(state_name(group.state).into())
        .with_group_type(kind.into())
}
