//! ListPartitionReassignments: with one broker, no partition is ever on the move.

use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use crate::kafka::Context;

pub async fn handle(_: &Context, _: ListPartitionReassignmentsRequest, _: i16) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}
