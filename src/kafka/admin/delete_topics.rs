//! DeleteTopics, by name or by id.

use kafka_protocol::messages::{
    DeleteTopicsRequest, DeleteTopicsResponse, delete_topics_request::DeleteTopicState,
    delete_topics_response::DeletableTopicResult,
};

use crate::{
    broker::Broker,
    kafka::{
        Context,
        codes::{Coded, Failure, reason},
        repeats::unambiguous,
        topic_name,
        wire::TopicKey,
    },
};

pub async fn handle(context: &Context, request: DeleteTopicsRequest, _version: i16) -> DeleteTopicsResponse {
    let named = request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let asked: Vec<_> = named.chain(request.topics).collect();
    let delete_all = |broker: &mut Broker| {
        let results = unambiguous(&asked, |topic| (&topic.name, topic.topic_id)).map(|(asked, once)| {
            let outcome = once.and_then(|()| delete(broker, asked));
            let (code, reason) = (outcome.code(), reason(&outcome));
            let echo = || DeletableTopicResult::default().with_name(asked.name.clone()).with_topic_id(asked.topic_id);
            outcome.unwrap_or_else(|_| echo()).with_error_code(code).with_error_message(reason)
        });
        results.collect()
    };
    DeleteTopicsResponse::default().with_responses(context.shard.call(delete_all).await)
}

fn delete(broker: &mut Broker, asked: &DeleteTopicState) -> Result<DeletableTopicResult, Failure> {
    if asked.name.is_some() != asked.topic_id.is_nil() {
        return Err(Failure::invalid("give either the topic's name or its id"));
    }
    let topic = TopicKey::either(&asked.name.clone().unwrap_or_default(), asked.topic_id).find(broker);
    let topic = topic.map_err(|error| Failure::new(error, "the topic does not exist"))?;
    let result = DeletableTopicResult::default().with_name(Some(topic_name(topic))).with_topic_id(topic.uuid);
    broker.delete_topic(topic.id);
    Ok(result)
}
