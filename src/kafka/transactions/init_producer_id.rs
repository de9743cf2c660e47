//! InitProducerId, for idempotent and transactional producers.

use kafka_protocol::{
    ResponseError,
    messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId},
};

use super::{INIT_PRODUCER_ID, NOBODY};
use crate::{
    broker::{Broker, transactions::Incarnation},
    kafka::{Context, codes::Coded},
};

pub async fn handle(context: &Context, request: InitProducerIdRequest, version: i16) -> InitProducerIdResponse {
    let outcome = context.shard.call(|broker| init(broker, &request, version)).await;
    let Incarnation { producer, epoch } = outcome.unwrap_or(NOBODY);
    InitProducerIdResponse::default()
        .with_error_code(outcome.code())
        .with_producer_id(ProducerId(producer))
        .with_producer_epoch(epoch)
}

fn init(broker: &mut Broker, request: &InitProducerIdRequest, version: i16) -> Result<Incarnation, ResponseError> {
    let was = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ResponseError::InvalidRequest),
        (producer, epoch) => Some(Incarnation { producer, epoch }),
    };
    // With no transactional id, a producer that comes back gets a new id, as it does from Kafka.
    let Some(id) = &request.transactional_id else {
        return Ok(Incarnation { producer: broker.new_producer_id(), epoch: 0 });
    };
    broker.init_transactor(id, request.transaction_timeout_ms, was).map_err(|it| INIT_PRODUCER_ID.error(version, it))
}
