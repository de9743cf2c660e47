//! DescribeProducers: the idempotent and transactional producers that each partition remembers.

use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeProducersResponse, ProducerId,
    describe_producers_request::TopicRequest,
    describe_producers_response::{PartitionResponse, ProducerState, TopicResponse},
};

use crate::{
    broker::{Broker, topics::ActiveProducer},
    kafka::{Context, codes::Coded, partition_in, repeats::distinct, wire::TopicKey},
};

pub async fn handle(context: &Context, request: DescribeProducersRequest, _version: i16) -> DescribeProducersResponse {
    let describe_all = |broker: &mut Broker| {
        distinct(&request.topics, |topic| &topic.name).map(|topic| describe(broker, topic)).collect()
    };
    DescribeProducersResponse::default().with_topics(context.shard.call(describe_all).await)
}

fn describe(broker: &Broker, asked: &TopicRequest) -> TopicResponse {
    let topic = TopicKey::Name(&asked.name).find(broker);
    let partitions = distinct(&asked.partition_indexes, |index| index).map(|&index| {
        let partition = partition_in(topic, index);
        let producers = partition.iter().flat_map(|&partition| broker.producers_in(partition));
        PartitionResponse::default()
            .with_partition_index(index)
            .with_error_code(partition.code())
            .with_active_producers(producers.map(state_of).collect())
    });
    TopicResponse::default().with_name(asked.name.clone()).with_partitions(partitions.collect())
}

fn state_of(producer: ActiveProducer) -> ProducerState {
    ProducerState::default()
        .with_producer_id(ProducerId(producer.id))
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence)
        .with_last_timestamp(producer.last_seen)
        .with_current_txn_start_offset(producer.open_from.map_or(-1, |first| first.0 as i64))
}
