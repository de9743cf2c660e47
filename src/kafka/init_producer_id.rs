//! InitProducerId, for idempotent producers.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::{
    Context,
    codes::{Coded, Failure},
};

/// A producer that comes back with an id gets a new one, as it does from Kafka when it has no transactional id.
pub async fn handle(context: &Context, request: InitProducerIdRequest, _version: i16) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    if request.transactional_id.is_some() {
        return response.with_error_code(Failure::no_transactions().code()).with_producer_epoch(-1);
    }
    response.with_producer_id(ProducerId(context.shard.call(|broker| broker.new_producer_id()).await))
}
