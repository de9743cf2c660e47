//! AlterPartitionReassignments: the only place for a partition is where it already is.

use kafka_protocol::{
    ResponseError,
    messages::{
        AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
        alter_partition_reassignments_request::ReassignablePartition,
        alter_partition_reassignments_response::{ReassignablePartitionResponse, ReassignableTopicResponse},
    },
};

use super::create_topics::check_replicas;
use crate::{
    broker::{Broker, topics::Topic},
    kafka::{
        Context,
        codes::{Coded, Failure, reason},
    },
};

pub async fn handle(
    context: &Context,
    request: AlterPartitionReassignmentsRequest,
    _version: i16,
) -> AlterPartitionReassignmentsResponse {
    let check_all = |broker: &mut Broker| {
        let topics = request.topics.iter().map(|asked| {
            let topic = broker.topic_named(&asked.name);
            let partitions = asked.partitions.iter().map(|asked| {
                let outcome = check(topic, asked);
                ReassignablePartitionResponse::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(outcome.code())
                    .with_error_message(reason(&outcome))
            });
            ReassignableTopicResponse::default().with_name(asked.name.clone()).with_partitions(partitions.collect())
        });
        topics.collect()
    };
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(request.allow_replication_factor_change)
        .with_error_message(None)
        .with_responses(context.shard.call(check_all).await)
}

fn check(topic: Option<&Topic>, asked: &ReassignablePartition) -> Result<(), Failure> {
    topic.and_then(|topic| topic.partition(asked.partition_index)).ok_or_else(Failure::unknown_topic)?;
    let nothing_to_cancel = || Failure::new(ResponseError::NoReassignmentInProgress, "the partition is not moving");
    check_replicas(asked.replicas.as_ref().ok_or_else(nothing_to_cancel)?)
}
