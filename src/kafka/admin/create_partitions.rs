//! CreatePartitions: a topic's partitions only ever grow in number.

use kafka_protocol::{
    ResponseError,
    messages::{
        CreatePartitionsRequest, CreatePartitionsResponse, create_partitions_request::CreatePartitionsTopic,
        create_partitions_response::CreatePartitionsTopicResult,
    },
};

use super::create_topics::check_replicas;
use crate::{
    broker::Broker,
    kafka::{
        Context,
        codes::{Coded, Failure, reason},
        repeats::unambiguous,
    },
};

pub async fn handle(context: &Context, request: CreatePartitionsRequest, _version: i16) -> CreatePartitionsResponse {
    let grow_all = |broker: &mut Broker| {
        let results = unambiguous(&request.topics, |topic| &topic.name).map(|(asked, once)| {
            let outcome = once.and_then(|()| grow(broker, asked, request.validate_only));
            CreatePartitionsTopicResult::default()
                .with_name(asked.name.clone())
                .with_error_code(outcome.code())
                .with_error_message(reason(&outcome))
        });
        results.collect()
    };
    CreatePartitionsResponse::default().with_results(context.shard.call(grow_all).await)
}

fn grow(broker: &mut Broker, asked: &CreatePartitionsTopic, is_trial: bool) -> Result<(), Failure> {
    let topic = broker.topic_named(&asked.name).ok_or_else(Failure::unknown_topic)?;
    let (present, wanted) = (topic.partitions.len(), asked.count.max(0) as usize);
    broker.check_growth_of(topic, wanted)?;
    // Some clients have no way to send a null here.
    if let Some(assignments) = asked.assignments.as_ref().filter(|assignments| !assignments.is_empty()) {
        if assignments.len() != wanted - present {
            let reason = "there must be one assignment for each new partition";
            return Err(Failure::new(ResponseError::InvalidReplicaAssignment, reason));
        }
        assignments.iter().try_for_each(|assignment| check_replicas(&assignment.broker_ids))?;
    }
    if !is_trial {
        broker.grow_topic(topic.id, wanted)?;
    }
    Ok(())
}
