//! ListConfigResources: the things that have settings.

use kafka_protocol::{
    ResponseError,
    messages::{
        ListConfigResourcesRequest, ListConfigResourcesResponse, list_config_resources_response::ConfigResource,
    },
};

use super::configs::{BROKER, GROUP, TOPIC};
use crate::{
    broker::Broker,
    kafka::{Context, NODE_ID},
};

const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;

pub async fn handle(
    context: &Context,
    request: ListConfigResourcesRequest,
    version: i16,
) -> ListConfigResourcesResponse {
    // Version 0 asks only for subscriptions to clients' metrics, of which there are none.
    let kinds = if version == 0 { vec![CLIENT_METRICS] } else { request.resource_types };
    if kinds.iter().any(|kind| ![TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(kind)) {
        return ListConfigResourcesResponse::default().with_error_code(ResponseError::UnsupportedVersion.code());
    }
    let [topics, groups, brokers] = [TOPIC, GROUP, BROKER].map(|kind| kinds.is_empty() || kinds.contains(&kind));
    let list = |broker: &mut Broker| {
        let topics = broker.topics().filter(|_| topics).map(|topic| (TOPIC, topic.name.to_string()));
        let groups = broker.configured_groups().filter(|_| groups).map(|id| (GROUP, id.to_owned()));
        let resources = topics.chain(groups).chain(brokers.then(|| (BROKER, NODE_ID.to_string())));
        resources
            .map(|(kind, name)| ConfigResource::default().with_resource_type(kind).with_resource_name(name.into()))
            .collect()
    };
    ListConfigResourcesResponse::default().with_config_resources(context.shard.call(list).await)
}
