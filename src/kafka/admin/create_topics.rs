//! CreateTopics, and the rules for replicas on a node that has none.

use kafka_protocol::{
    ResponseError,
    messages::{
        BrokerId, CreateTopicsRequest, CreateTopicsResponse,
        create_topics_request::CreatableTopic,
        create_topics_response::{CreatableTopicConfigs, CreatableTopicResult},
    },
};

use super::configs::topic_entries;
use crate::{
    broker::{
        Broker,
        topics::{Edit, Settings},
    },
    kafka::{
        Context, NODE_ID,
        codes::{Coded, Failure, reason},
        repeats::unambiguous,
    },
};

pub const DEFAULT_PARTITIONS: usize = 1;

/// A count that the request leaves to the broker.
const UNSET: i16 = -1;

pub async fn handle(context: &Context, request: CreateTopicsRequest, _version: i16) -> CreateTopicsResponse {
    let create_all = |broker: &mut Broker| {
        let results = unambiguous(&request.topics, |topic| &topic.name).map(|(asked, once)| {
            let outcome = once.and_then(|()| create(broker, asked, request.validate_only));
            let (code, reason) = (outcome.code(), reason(&outcome));
            outcome.unwrap_or_default().with_name(asked.name.clone()).with_error_code(code).with_error_message(reason)
        });
        results.collect()
    };
    CreateTopicsResponse::default().with_topics(context.shard.call(create_all).await)
}

fn create(broker: &mut Broker, asked: &CreatableTopic, is_trial: bool) -> Result<CreatableTopicResult, Failure> {
    let partitions = partition_count(asked)?;
    broker.check_new_topic(&asked.name, partitions)?;
    let edits: Option<Vec<_>> =
        asked.configs.iter().map(|it| Some((&*it.name, Edit::Set(it.value.as_ref()?)))).collect();
    let edits = edits.ok_or_else(|| Failure::new(ResponseError::InvalidConfig, "a setting's value cannot be null"))?;
    let settings = Settings::default().edited(edits)?;
    broker.check_settings(&asked.name, &settings)?;
    let configs = topic_entries(&settings).map(|entry| {
        CreatableTopicConfigs::default()
            .with_name(entry.name.into())
            .with_config_source(entry.source as i8)
            .with_value(Some(entry.value.into()))
    });
    let result = CreatableTopicResult::default()
        .with_num_partitions(partitions as i32)
        .with_replication_factor(1)
        .with_configs(Some(configs.collect()));
    if is_trial {
        return Ok(result);
    }
    let id = broker.create_topic(&asked.name, partitions, settings)?;
    Ok(result.with_topic_id(broker.topic(id).expect("it was just made").uuid))
}

/// Any replication factor will do, so that what was written for a cluster runs unchanged. The response says 1.
fn partition_count(asked: &CreatableTopic) -> Result<usize, Failure> {
    let CreatableTopic { num_partitions, replication_factor, ref assignments, .. } = *asked;
    if assignments.is_empty() {
        if replication_factor != UNSET && replication_factor < 1 {
            let reason = "the replication factor must be 1 or more, or -1 for the default";
            return Err(Failure::new(ResponseError::InvalidReplicationFactor, reason));
        }
        return Ok(if num_partitions == i32::from(UNSET) {
            DEFAULT_PARTITIONS
        } else {
            num_partitions.max(0) as usize
        });
    }
    if (num_partitions, replication_factor) != (i32::from(UNSET), UNSET) {
        return Err(Failure::invalid("with an assignment, the partition count and replication factor must be -1"));
    }
    let mut indexes: Vec<_> = assignments.iter().map(|assignment| assignment.partition_index).collect();
    indexes.sort_unstable();
    if !indexes.into_iter().eq(0..assignments.len() as i32) {
        let reason = "the assigned partitions must be numbered from 0, each once and with no gaps";
        return Err(Failure::new(ResponseError::InvalidReplicaAssignment, reason));
    }
    assignments.iter().try_for_each(|assignment| check_replicas(&assignment.broker_ids))?;
    Ok(assignments.len())
}

pub fn check_replicas(replicas: &[BrokerId]) -> Result<(), Failure> {
    let reason = || format!("a partition can be assigned only to broker {}", *NODE_ID);
    (replicas == [NODE_ID]).then_some(()).ok_or_else(|| Failure::new(ResponseError::InvalidReplicaAssignment, reason()))
}
