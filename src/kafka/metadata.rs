//! Metadata: topics and their partitions, all led by this node. Asking for a topic can make it.

use kafka_protocol::{
    ResponseError,
    messages::{
        MetadataRequest, MetadataResponse,
        metadata_request::MetadataRequestTopic,
        metadata_response::{MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic},
    },
};

use super::{
    Context, LEADER_EPOCH, NODE_ID, admin::create_topics::DEFAULT_PARTITIONS, admin::describe_cluster::cluster_id,
    codes::Coded, operations, repeats::distinct, topic_name, wire::TopicKey,
};
use crate::broker::{
    Broker,
    names::is_legal_topic,
    topics::{Settings, Topic, TopicError},
};

/// A topic's entry and its number of partitions. Listing those can wait until the lock is released.
type Outline = (MetadataResponseTopic, usize);

pub async fn handle(context: &Context, request: MetadataRequest, version: i16) -> MetadataResponse {
    // Version 0 has no null, so there an empty list asks for every topic.
    let asked = request.topics.as_deref().filter(|topics| version > 0 || !topics.is_empty());
    let look = |broker: &mut Broker| {
        let outlines: Vec<_> = match asked {
            None => broker.topics().map(outline).collect(),
            Some(asked) => distinct(asked, |topic| (&topic.name, topic.topic_id))
                .map(|topic| find(broker, topic, request.allow_auto_topic_creation, version))
                .collect(),
        };
        (cluster_id(broker), outlines)
    };
    let (cluster_id, outlines) = context.shard.call(look).await;
    let on_topic = operations::if_asked(request.include_topic_authorized_operations, operations::ON_TOPIC);
    let on_cluster = operations::if_asked(request.include_cluster_authorized_operations, operations::ON_CLUSTER);
    let topics = outlines.into_iter().map(|(topic, partitions)| {
        topic
            .with_partitions((0..partitions as i32).map(partition).collect())
            .with_topic_authorized_operations(on_topic)
    });
    let node = MetadataResponseBroker::default()
        .with_node_id(NODE_ID)
        .with_host(context.advertised.host.clone().into())
        .with_port(context.advertised.port.into());
    MetadataResponse::default()
        .with_brokers(vec![node])
        .with_cluster_id(Some(cluster_id))
        .with_controller_id(NODE_ID)
        .with_topics(topics.collect())
        .with_cluster_authorized_operations(on_cluster)
}

fn find(broker: &mut Broker, asked: &MetadataRequestTopic, may_create: bool, version: i16) -> Outline {
    let name = asked.name.clone().unwrap_or_default();
    let code = match TopicKey::either(&name, asked.topic_id).find(broker) {
        Ok(topic) => return outline(topic),
        Err(ResponseError::UnknownTopicOrPartition) if may_create => {
            match broker.create_topic(&name, DEFAULT_PARTITIONS, Settings::default()) {
                Ok(id) => return outline(broker.topic(id).expect("it was just made")),
                Err(error) => error.code(),
            }
        }
        Err(ResponseError::UnknownTopicOrPartition) if !is_legal_topic(&name) => TopicError::IllegalName.code(),
        Err(error) => error.code(),
    };
    let name = (version < 12 || asked.topic_id.is_nil()).then_some(name);
    (MetadataResponseTopic::default().with_error_code(code).with_name(name).with_topic_id(asked.topic_id), 0)
}

fn outline(topic: &Topic) -> Outline {
    let entry = MetadataResponseTopic::default().with_name(Some(topic_name(topic))).with_topic_id(topic.uuid);
    (entry, topic.partitions.len())
}

fn partition(index: i32) -> MetadataResponsePartition {
    MetadataResponsePartition::default()
        .with_partition_index(index)
        .with_leader_id(NODE_ID)
        .with_leader_epoch(LEADER_EPOCH)
        .with_replica_nodes(vec![NODE_ID])
        .with_isr_nodes(vec![NODE_ID])
}
