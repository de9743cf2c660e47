//! EndTxn. By the time of the answer, the markers and the offsets are on disk.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse, ProducerId};

use super::{END_TXN, NOBODY, claim};
use crate::{broker::transactions::Incarnation, kafka::Context, record::Verdict};

pub async fn handle(context: &Context, request: EndTxnRequest, version: i16) -> EndTxnResponse {
    let claim = claim(&request.transactional_id, request.producer_id, request.producer_epoch);
    let verdict = if request.committed { Verdict::Commit } else { Verdict::Abort };
    let outcome = context.shard.call(|broker| broker.end_transaction(claim, END_TXN.dialect(version), verdict)).await;
    let Incarnation { producer, epoch } = outcome.unwrap_or(NOBODY);
    EndTxnResponse::default()
        .with_error_code(END_TXN.code(version, &outcome))
        .with_producer_id(ProducerId(producer))
        .with_producer_epoch(epoch)
}
