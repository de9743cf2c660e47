//! DeleteGroups: empty groups go, with their offsets.

use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, delete_groups_response::DeletableGroupResult,
};

use crate::{
    broker::Broker,
    kafka::{
        Context,
        codes::{Coded, Failure},
        repeats::distinct,
    },
};

pub async fn handle(context: &Context, request: DeleteGroupsRequest, _version: i16) -> DeleteGroupsResponse {
    let delete_all = |broker: &mut Broker| {
        let results = distinct(&request.groups_names, |id| id).map(|id| {
            let code = match broker.is_share_group(id) {
                true => broker.delete_share_group(id).map_err(Failure::from).code(),
                false => broker.delete_group(id).code(),
            };
            DeletableGroupResult::default().with_group_id(id.clone()).with_error_code(code)
        });
        results.collect()
    };
    DeleteGroupsResponse::default().with_results(context.shard.call(delete_all).await)
}
