//! AddOffsetsToTxn: makes a group part of the transaction.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{ADD_TO_TXN, claim};
use crate::kafka::Context;

pub async fn handle(context: &Context, request: AddOffsetsToTxnRequest, version: i16) -> AddOffsetsToTxnResponse {
    let claim = claim(&request.transactional_id, request.producer_id, request.producer_epoch);
    let outcome = context.shard.call(|broker| broker.add_group_to_transaction(claim, &request.group_id)).await;
    AddOffsetsToTxnResponse::default().with_error_code(ADD_TO_TXN.code(version, &outcome))
}
