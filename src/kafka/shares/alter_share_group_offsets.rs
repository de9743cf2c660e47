//! AlterShareGroupOffsets: a group with no members starts afresh from the given offsets. It is made if it is absent.

use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse,
    alter_share_group_offsets_response::{
        AlterShareGroupOffsetsResponsePartition as Partition, AlterShareGroupOffsetsResponseTopic as Topic,
    },
};

use super::find;
use crate::{
    broker::Broker,
    kafka::{
        Context,
        codes::{Coded, Failure, reason},
        wire::TopicKey,
    },
    record::Offset,
};

pub async fn handle(
    context: &Context,
    request: AlterShareGroupOffsetsRequest,
    _version: i16,
) -> AlterShareGroupOffsetsResponse {
    let outcome = context.shard.call(|broker| alter(broker, &request)).await;
    AlterShareGroupOffsetsResponse::default()
        .with_error_code(outcome.code())
        .with_error_message(reason(&outcome))
        .with_responses(outcome.unwrap_or_default())
}

fn alter(broker: &mut Broker, request: &AlterShareGroupOffsetsRequest) -> Result<Vec<Topic>, Failure> {
    broker.ensure_share_group(&request.group_id)?;
    broker.check_share_group_is_idle(&request.group_id)?;
    let topics = request.topics.iter().map(|topic| {
        let id = broker.topic_named(&topic.topic_name).map(|topic| topic.uuid).unwrap_or_default();
        let partitions = topic.partitions.iter().map(|asked| {
            let outcome =
                find(broker, TopicKey::Name(&topic.topic_name), asked.partition_index).and_then(|partition| {
                    let offset =
                        asked.start_offset.try_into().map_err(|_| Failure::invalid("the offset is negative"))?;
                    Ok(broker.reset_share_offset(&request.group_id, partition, Offset(offset))?)
                });
            Partition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(outcome.code())
                .with_error_message(reason(&outcome))
        });
        Topic::default()
            .with_topic_name(topic.topic_name.clone())
            .with_topic_id(id)
            .with_partitions(partitions.collect())
    });
    Ok(topics.collect())
}
