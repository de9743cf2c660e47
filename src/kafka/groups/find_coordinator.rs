//! FindCoordinator: this node coordinates every group and every transaction.

use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, FindCoordinatorResponse, find_coordinator_response::Coordinator,
};

use crate::kafka::{
    Context, NODE_ID,
    codes::{Coded, Failure, reason},
    repeats::distinct,
};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub async fn handle(context: &Context, request: FindCoordinatorRequest, version: i16) -> FindCoordinatorResponse {
    let outcome = match request.key_type {
        GROUP | TRANSACTION => Ok(()),
        _ => Err(Failure::invalid("Weir coordinates only groups and transactions")),
    };
    let found = Coordinator::default().with_error_code(outcome.code()).with_error_message(reason(&outcome));
    let found = match outcome {
        Ok(()) => found
            .with_node_id(NODE_ID)
            .with_host(context.advertised.host.clone().into())
            .with_port(context.advertised.port.into()),
        Err(_) => found.with_node_id(BrokerId(-1)).with_port(-1),
    };
    let response = FindCoordinatorResponse::default();
    if version >= 4 {
        let coordinators =
            distinct(&request.coordinator_keys, |key| key).map(|key| found.clone().with_key(key.clone()));
        return response.with_coordinators(coordinators.collect());
    }
    response
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}
