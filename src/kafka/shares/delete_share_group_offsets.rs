//! DeleteShareGroupOffsets: a group with no members forgets the given topics.

use kafka_protocol::messages::{
    DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse,
    delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic as Topic,
};

use crate::{
    broker::Broker,
    kafka::{
        Context,
        codes::{Coded, Failure, reason},
        repeats::distinct,
    },
};

pub async fn handle(
    context: &Context,
    request: DeleteShareGroupOffsetsRequest,
    _version: i16,
) -> DeleteShareGroupOffsetsResponse {
    let outcome = context.shard.call(|broker| delete(broker, &request)).await;
    DeleteShareGroupOffsetsResponse::default()
        .with_error_code(outcome.code())
        .with_error_message(reason(&outcome))
        .with_responses(outcome.unwrap_or_default())
}

fn delete(broker: &mut Broker, request: &DeleteShareGroupOffsetsRequest) -> Result<Vec<Topic>, Failure> {
    broker.check_share_group_is_idle(&request.group_id)?;
    let topics = distinct(&request.topics, |it| &it.topic_name).map(|asked| {
        let found = broker.topic_named(&asked.topic_name).map(|it| (it.id, it.uuid)).ok_or_else(Failure::unknown_topic);
        let outcome =
            found.and_then(|(id, uuid)| Ok(broker.delete_share_offsets(&request.group_id, id).map(|()| uuid)?));
        Topic::default()
            .with_topic_name(asked.topic_name.clone())
            .with_error_code(outcome.code())
            .with_error_message(reason(&outcome))
            .with_topic_id(outcome.unwrap_or_default())
    });
    Ok(topics.collect())
}
