//! ElectLeaders: every partition already has the only leader that it could have.

use kafka_protocol::{
    ResponseError,
    messages::{
        ElectLeadersRequest, ElectLeadersResponse,
        elect_leaders_response::{PartitionResult, ReplicaElectionResult},
    },
};

use crate::{broker::Broker, kafka::Context};

/// A request for all partitions is told only of those that needed an election.
pub async fn handle(context: &Context, request: ElectLeadersRequest, _version: i16) -> ElectLeadersResponse {
    let look = |broker: &mut Broker| {
        let topics = request.topic_partitions.into_iter().flatten().map(|asked| {
            let topic = broker.topic_named(&asked.topic);
            let partitions = asked.partitions.iter().map(|&index| {
                let error = match topic.and_then(|topic| topic.partition(index)) {
                    Some(_) => ResponseError::ElectionNotNeeded,
                    None => ResponseError::UnknownTopicOrPartition,
                };
                PartitionResult::default()
                    .with_partition_id(index)
                    .with_error_code(error.code())
                    .with_error_message(None)
            });
            ReplicaElectionResult::default().with_partition_result(partitions.collect()).with_topic(asked.topic)
        });
        topics.collect()
    };
    ElectLeadersResponse::default().with_replica_election_results(context.shard.call(look).await)
}
