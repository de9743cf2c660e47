//! OffsetCommit: each partition succeeds or fails alone, unless the group refuses the sender.

use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetCommitRequest, OffsetCommitResponse,
        offset_commit_request::OffsetCommitRequestPartition,
        offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
    },
};

use super::identity;
use crate::{
    broker::{
        Broker,
        groups::{Committed, GroupError},
    },
    kafka::{Context, codes::item_codes, partition_in, wire::TopicKey},
};

pub async fn handle(context: &Context, request: OffsetCommitRequest, version: i16) -> OffsetCommitResponse {
    let mut codes = context.shard.call(|broker| commit(broker, &request, version)).await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        OffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

/// The error code for each partition, in the request's order.
fn commit(broker: &mut Broker, request: &OffsetCommitRequest, version: i16) -> Vec<i16> {
    let found = request.topics.iter().flat_map(|asked| {
        let topic = TopicKey::either(&asked.name, asked.topic_id).find(broker);
        asked.partitions.iter().map(move |it| Ok((partition_in(topic, it.partition_index)?, it)))
    });
    let found: Vec<Result<_, ResponseError>> = found.collect();
    let offsets = found.iter().flatten().map(|&(partition, asked)| (partition, committed(asked))).collect();
    let from = identity(&request.member_id, &request.group_instance_id);
    if version < 9 && broker.consumer_group(&request.group_id).is_some_and(|it| it.members.contains_key(from.member_id))
    {
        return item_codes(&found, Err(GroupError::EpochRequired));
    }
    match broker.commit_offsets(&request.group_id, from, request.generation_id_or_member_epoch, offsets) {
        // Older clients do not expect the code, and take this one as a sign to join again.
        Err(GroupError::NotFound) if version < 9 => item_codes(&found, Err(GroupError::IllegalGeneration)),
        outcomes => item_codes(&found, outcomes),
    }
}

fn committed(asked: &OffsetCommitRequestPartition) -> Committed {
    Committed {
        offset: asked.committed_offset,
        leader_epoch: asked.committed_leader_epoch,
        metadata: asked.committed_metadata.as_deref().unwrap_or_default().into(),
    }
}
