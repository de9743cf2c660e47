//! DescribeTransactions.

use std::collections::BTreeMap;

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeTransactionsRequest, DescribeTransactionsResponse, ProducerId,
        describe_transactions_response::{TopicData, TransactionState},
    },
};

use super::state_name;
use crate::{
    broker::Broker,
    kafka::{Context, repeats::distinct, topic_name},
};

pub async fn handle(
    context: &Context,
    request: DescribeTransactionsRequest,
    _version: i16,
) -> DescribeTransactionsResponse {
    let describe_all = |broker: &mut Broker| {
        let ids = distinct(&request.transactional_ids, |id| id);
        ids.map(|id| describe(broker, id).with_transactional_id(id.clone())).collect()
    };
    DescribeTransactionsResponse::default().with_transaction_states(context.shard.call(describe_all).await)
}

fn describe(broker: &Broker, id: &str) -> TransactionState {
    let Some(row) = broker.transactor(id) else {
        let error = if id.is_empty() { ResponseError::InvalidRequest } else { ResponseError::TransactionalIdNotFound };
        return TransactionState::default().with_error_code(error.code());
    };
    let mut topics = BTreeMap::new();
    let partitions = row.scope().into_iter().flat_map(|scope| &scope.partitions);
    for (topic, index) in partitions.filter_map(|&partition| broker.locate(partition)) {
        let topic = topics.entry(&topic.name).or_insert_with(|| TopicData::default().with_topic(topic_name(topic)));
        topic.partitions.push(index as i32);
    }
    TransactionState::default()
        .with_transaction_state(state_name(&row.phase).into())
        .with_transaction_timeout_ms(row.timeout_millis)
        .with_transaction_start_time_ms(row.scope().map_or(-1, |_| row.since))
        .with_producer_id(ProducerId(row.current.producer))
        .with_producer_epoch(row.current.epoch)
        .with_topics(topics.into_values().collect())
}
