//! AddPartitionsToTxn: all of them are added, or none. Versions from 4 on pass only between Kafka's brokers.

use kafka_protocol::{
    ResponseError,
    messages::{
        AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
        add_partitions_to_txn_response::{AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult},
    },
};

use super::{ADD_TO_TXN, claim};
use crate::{
    broker::Broker,
    kafka::{Context, partition_in, wire::TopicKey},
};

pub async fn handle(context: &Context, request: AddPartitionsToTxnRequest, version: i16) -> AddPartitionsToTxnResponse {
    let mut codes = context.shard.call(|broker| add(broker, &request, version)).await.into_iter();
    let topics = request.v3_and_below_topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(&index, code)| {
            AddPartitionsToTxnPartitionResult::default().with_partition_index(index).with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default().with_results_by_partition(partitions.collect()).with_name(topic.name)
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
}

/// The error code for each partition, in the request's order.
fn add(broker: &mut Broker, request: &AddPartitionsToTxnRequest, version: i16) -> Vec<i16> {
    let found = request.v3_and_below_topics.iter().flat_map(|asked| {
        let topic = TopicKey::Name(&asked.name).find(broker);
        asked.partitions.iter().map(move |&index| partition_in(topic, index))
    });
    let found: Vec<_> = found.collect();
    let Ok(partitions) = found.iter().copied().collect::<Result<Vec<_>, _>>() else {
        return found.iter().map(|it| it.err().unwrap_or(ResponseError::OperationNotAttempted).code()).collect();
    };
    let (producer, epoch) = (request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
    let claim = claim(&request.v3_and_below_transactional_id, producer, epoch);
    vec![ADD_TO_TXN.code(version, &broker.add_to_transaction(claim, &partitions)); partitions.len()]
}
