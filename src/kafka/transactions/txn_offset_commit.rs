//! TxnOffsetCommit: each partition succeeds or fails alone, unless the transaction or the group refuses the sender.

use kafka_protocol::{
    ResponseError,
    messages::{
        TxnOffsetCommitRequest, TxnOffsetCommitResponse,
        txn_offset_commit_request::TxnOffsetCommitRequestPartition,
        txn_offset_commit_response::{TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic},
    },
};

use super::{TXN_OFFSET_COMMIT, claim};
use crate::{
    broker::{Broker, groups::Committed},
    kafka::{Context, codes::item_codes, groups::identity, partition_in, wire::TopicKey},
};

pub async fn handle(context: &Context, request: TxnOffsetCommitRequest, version: i16) -> TxnOffsetCommitResponse {
    let mut codes = context.shard.call(|broker| stage(broker, &request, version)).await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

/// The error code for each partition, in the request's order.
fn stage(broker: &mut Broker, request: &TxnOffsetCommitRequest, version: i16) -> Vec<i16> {
    let found = request.topics.iter().flat_map(|asked| {
        let topic = TopicKey::Name(&asked.name).find(broker);
        asked.partitions.iter().map(move |it| Ok((partition_in(topic, it.partition_index)?, it)))
    });
    let found: Vec<Result<_, ResponseError>> = found.collect();
    let offsets = found.iter().flatten().map(|&(partition, asked)| (partition, committed(asked))).collect();
    let claim = claim(&request.transactional_id, request.producer_id, request.producer_epoch);
    let (from, generation) =
        (identity(&request.member_id, &request.group_instance_id), request.generation_id_or_member_epoch);
    let dialect = TXN_OFFSET_COMMIT.dialect(version);
    match broker.stage_offsets(claim, dialect, &request.group_id, from, generation, offsets) {
        Ok(outcomes) => item_codes(&found, outcomes),
        Err(error) => vec![TXN_OFFSET_COMMIT.error(version, error).code(); found.len()],
    }
}

fn committed(asked: &TxnOffsetCommitRequestPartition) -> Committed {
    Committed {
        offset: asked.committed_offset,
        leader_epoch: asked.committed_leader_epoch,
        metadata: asked.committed_metadata.as_deref().unwrap_or_default().into(),
    }
}
