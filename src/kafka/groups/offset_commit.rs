//! OffsetCommit: each partition succeeds or fails alone, unless the group refuses the sender.

use kafka_protocol::{
    ResponseError,
    messages::{
        GroupId, OffsetCommitRequest, OffsetCommitResponse, TopicName,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
    },
    protocol::StrBytes,
};

use super::identity;
use crate::{
    broker::{Broker, groups::Committed},
    kafka::{
        Context,
        codes::item_codes,
        partition_in,
        wire::{Dialect, TopicKey},
    },
    record::wire::{Malformed, Reader},
};

pub async fn handle(context: &Context, request: OffsetCommitRequest, _version: i16) -> OffsetCommitResponse {
    let mut codes = context.shard.call(|broker| commit(broker, &request)).await.into_iter();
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
fn commit(broker: &mut Broker, request: &OffsetCommitRequest) -> Vec<i16> {
    let found = request.topics.iter().flat_map(|asked| {
        let topic = TopicKey::either(&asked.name, asked.topic_id).find(broker);
        asked.partitions.iter().map(move |it| Ok((partition_in(topic, it.partition_index)?, it)))
    });
    let found: Vec<Result<_, ResponseError>> = found.collect();
    let offsets = found.iter().flatten().map(|&(partition, asked)| (partition, committed(asked))).collect();
    let from = identity(&request.member_id, &request.group_instance_id);
    item_codes(&found, broker.commit_offsets(&request.group_id, from, request.generation_id_or_member_epoch, offsets))
}

fn committed(asked: &OffsetCommitRequestPartition) -> Committed {
    Committed {
        offset: asked.committed_offset,
        leader_epoch: asked.committed_leader_epoch,
        metadata: asked.committed_metadata.as_deref().unwrap_or_default().into(),
    }
}

/// Kafka 4 dropped version 1, and so `kafka-protocol` lacks it. But older releases of sarama send it unasked, and
/// carry on in silence when it fails.
pub fn decode_version_1(body: &[u8]) -> Result<OffsetCommitRequest, Malformed> {
    let (from, dialect) = (&mut Reader(body), Dialect { flexible: false });
    let text = |from: &mut Reader| Ok(StrBytes::from(dialect.string(from)?.unwrap_or_default().to_owned()));
    let mut request = OffsetCommitRequest::default()
        .with_group_id(GroupId(text(from)?))
        .with_generation_id_or_member_epoch(from.i32()?)
        .with_member_id(text(from)?);
    for _ in 0..dialect.count(from)? {
        let topic = request.topics.push_mut(OffsetCommitRequestTopic::default().with_name(TopicName(text(from)?)));
        for _ in 0..dialect.count(from)? {
            let (index, offset, _commit_time) = (from.i32()?, from.i64()?, from.i64()?);
            let partition = OffsetCommitRequestPartition::default().with_partition_index(index);
            topic.partitions.push(partition.with_committed_offset(offset).with_committed_metadata(Some(text(from)?)));
        }
    }
    Ok(request)
}
