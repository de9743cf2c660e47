//! ListTransactions: the transactional ids that pass every filter.

use std::collections::HashSet;

use kafka_protocol::messages::{
    ListTransactionsRequest, ListTransactionsResponse, ProducerId, TransactionalId,
    list_transactions_response::TransactionState,
};

use super::state_name;
use crate::{
    broker::{Broker, groups::consumer::NamePattern},
    kafka::{Context, codes::Coded},
};

/// All that Kafka knows. No transaction here is ever seen in the last four.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "CompleteCommit",
    "CompleteAbort",
    "PrepareCommit",
    "PrepareAbort",
    "PrepareEpochFence",
    "Dead",
];

pub async fn handle(context: &Context, request: ListTransactionsRequest, _version: i16) -> ListTransactionsResponse {
    let pattern = request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let pattern = match pattern.map(NamePattern::new).transpose() {
        Ok(pattern) => pattern,
        Err(error) => return ListTransactionsResponse::default().with_error_code(error.code()),
    };
    let states: HashSet<&str> = request.state_filters.iter().map(|state| &**state).collect();
    let producers: HashSet<i64> = request.producer_id_filters.iter().map(|producer| producer.0).collect();
    let list = |broker: &mut Broker| {
        let passing = broker.transactors().filter(|(_, row)| {
            let has_run_longer = row.scope().is_some() && broker.now().wall - row.since > request.duration_filter;
            (states.is_empty() || states.contains(state_name(&row.phase)))
                && (producers.is_empty() || producers.contains(&row.current.producer))
                && (request.duration_filter < 0 || has_run_longer)
        });
        let listed = passing.map(|(id, row)| {
            TransactionState::default()
                .with_transactional_id(TransactionalId(id.to_string().into()))
                .with_producer_id(ProducerId(row.current.producer))
                .with_transaction_state(state_name(&row.phase).into())
        });
        listed.collect()
    };
    let mut listed: Vec<TransactionState> = context.shard.call(list).await;
    // Outside the lock, as the client chooses how long this takes.
    listed.retain(|it| pattern.as_ref().is_none_or(|pattern| pattern.matches(&it.transactional_id)));
    let unknown = request.state_filters.iter().filter(|state| !STATES.contains(&state.as_str()));
    ListTransactionsResponse::default()
        .with_transaction_states(listed)
        .with_unknown_state_filters(unknown.cloned().collect())
}
