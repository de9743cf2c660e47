//! DescribeLogDirs: the data directory, and what each partition takes in it.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::{
    DescribeLogDirsRequest, DescribeLogDirsResponse,
    describe_log_dirs_response::{DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic},
};

use crate::{
    broker::{Broker, topics::Topic},
    kafka::{Context, topic_name},
};

pub async fn handle(context: &Context, request: DescribeLogDirsRequest, _version: i16) -> DescribeLogDirsResponse {
    let asked = request.topics.as_ref().map(|topics| {
        let mut indexes = BTreeMap::<&str, BTreeSet<i32>>::new();
        topics.iter().for_each(|asked| indexes.entry(&asked.topic).or_default().extend(&asked.partitions));
        indexes
    });
    let broker = context.shard.lock();
    let topics = match asked {
        None => broker.topics().map(|topic| describe(&broker, topic, 0..topic.partitions.len() as i32)).collect(),
        Some(asked) => asked
            .into_iter()
            .filter_map(|(name, indexes)| Some(describe(&broker, broker.topic_named(name)?, indexes)))
            .collect(),
    };
    let directory = DescribeLogDirsResult::default()
        .with_log_dir(context.data_dir.clone())
        .with_total_bytes(broker.space().total as i64)
        .with_usable_bytes(broker.space().free as i64)
        .with_topics(topics);
    DescribeLogDirsResponse::default().with_results(vec![directory])
}

fn describe(broker: &Broker, topic: &Topic, indexes: impl IntoIterator<Item = i32>) -> DescribeLogDirsTopic {
    let partitions = indexes.into_iter().filter_map(|index| {
        let size = broker.log().size(topic.partition(index)?);
        Some(DescribeLogDirsPartition::default().with_partition_index(index).with_partition_size(size as i64))
    });
    DescribeLogDirsTopic::default().with_name(topic_name(topic)).with_partitions(partitions.collect())
}
