//! ShareAcknowledge. The answer waits until the acknowledgements are on disk.

use kafka_protocol::messages::{
    ShareAcknowledgeRequest, ShareAcknowledgeResponse,
    share_acknowledge_response::{LeaderIdAndEpoch, PartitionData, ShareAcknowledgeTopicResponse},
};

use super::{acknowledgements::acknowledge, lock_millis, sharer, step};
use crate::{
    broker::{
        Broker,
        shares::{ShareError, Step},
    },
    kafka::{
        Context, LEADER_EPOCH, NODE_ID,
        codes::{Coded, Failure, reason},
    },
};

pub async fn handle(context: &Context, request: ShareAcknowledgeRequest, _version: i16) -> ShareAcknowledgeResponse {
    let outcome = context.shard.call(|broker| answer(context, broker, &request)).await;
    let (code, message) = (outcome.code(), reason(&outcome));
    outcome.unwrap_or_default().with_error_code(code).with_error_message(message)
}

fn answer(
    context: &Context,
    broker: &mut Broker,
    request: &ShareAcknowledgeRequest,
) -> Result<ShareAcknowledgeResponse, Failure> {
    let (who, step) =
        (sharer(request.group_id.as_ref(), request.member_id.as_ref()), step(request.share_session_epoch));
    if step == Step::First {
        return Err(ShareError::SessionEpoch.into());
    }
    broker.step_share_session(&who, step, &context.bell)?;
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let batches = asked.acknowledgement_batches.iter();
            let batches = batches.map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
            let outcome =
                acknowledge(broker, &who, (topic.topic_id, asked.partition_index), batches, request.is_renew_ack);
            PartitionData::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(outcome.code())
                .with_error_message(reason(&outcome))
                .with_current_leader(
                    LeaderIdAndEpoch::default().with_leader_id(*NODE_ID).with_leader_epoch(LEADER_EPOCH),
                )
        });
        ShareAcknowledgeTopicResponse::default().with_topic_id(topic.topic_id).with_partitions(partitions.collect())
    });
    let response = ShareAcknowledgeResponse::default().with_responses(topics.collect());
    if step == Step::Last {
        broker.close_share_session(&who);
    }
    Ok(response.with_acquisition_lock_timeout_ms(lock_millis(broker, &who)))
}
