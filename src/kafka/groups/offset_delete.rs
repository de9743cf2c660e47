//! OffsetDelete: forgets a group's place in topics that it no longer reads.

use kafka_protocol::messages::{
    OffsetDeleteRequest, OffsetDeleteResponse,
    offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic},
};

use crate::{
    broker::{Broker, groups::GroupError},
    kafka::{
        Context,
        codes::{Coded, item_codes},
        partition_in,
        wire::TopicKey,
    },
};

pub async fn handle(context: &Context, request: OffsetDeleteRequest, _version: i16) -> OffsetDeleteResponse {
    let mut codes = match context.shard.call(|broker| delete(broker, &request)).await {
        Ok(codes) => codes.into_iter(),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}

/// The error code for each partition, in the request's order.
fn delete(broker: &mut Broker, request: &OffsetDeleteRequest) -> Result<Vec<i16>, GroupError> {
    let found = request.topics.iter().flat_map(|asked| {
        let topic = TopicKey::Name(&asked.name).find(broker);
        asked.partitions.iter().map(move |it| partition_in(topic, it.partition_index))
    });
    let found: Vec<_> = found.collect();
    let partitions: Vec<_> = found.iter().flatten().copied().collect();
    Ok(item_codes(&found, Ok(broker.delete_offsets(&request.group_id, &partitions)?)))
}
