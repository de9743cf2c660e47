//! DescribeCluster: one broker, which is its own controller.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use kafka_protocol::{
    ResponseError,
    messages::{DescribeClusterRequest, DescribeClusterResponse, describe_cluster_response::DescribeClusterBroker},
    protocol::StrBytes,
};

use crate::{
    broker::Broker,
    kafka::{Context, NODE_ID, operations},
};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub async fn handle(context: &Context, request: DescribeClusterRequest, _version: i16) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let error = match request.endpoint_type {
            CONTROLLERS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        return response.with_error_code(error.code()).with_error_message(Some("Weir has only brokers".into()));
    }
    let node = DescribeClusterBroker::default()
        .with_broker_id(NODE_ID)
        .with_host(context.advertised.host.clone().into())
        .with_port(context.advertised.port.into());
    let operations = operations::if_asked(request.include_cluster_authorized_operations, operations::ON_CLUSTER);
    response
        .with_cluster_id(cluster_id(&context.shard.lock()))
        .with_controller_id(NODE_ID)
        .with_brokers(vec![node])
        .with_cluster_authorized_operations(operations)
}

/// The data directory's id, spelt as Kafka spells its own.
pub fn cluster_id(broker: &Broker) -> StrBytes {
    URL_SAFE_NO_PAD.encode(broker.id()).into()
}
