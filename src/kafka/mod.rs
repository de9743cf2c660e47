//! The Kafka listener. Each request has a file of its name.

mod admin;
mod codes;
mod connection;
mod dispatch;
mod fetch;
mod groups;
mod list_offsets;
mod metadata;
mod offset_for_leader_epoch;
mod operations;
mod produce;
mod repeats;
mod retired;
mod shares;
mod transactions;
mod wire;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use kafka_protocol::{
    ResponseError,
    messages::{BrokerId, TopicName},
    protocol::StrBytes,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{
    broker::{Bell, Broker, Shard, topics::Topic},
    config::Advertised,
    log::PartitionId,
    net::Gate,
    record::Offset,
};

const NODE_ID: BrokerId = BrokerId(1);
/// A single node leads every partition, for ever.
const LEADER_EPOCH: i32 = 0;
/// The isolation level of a reader that wants only what is committed.
const READ_COMMITTED: i8 = 1;

/// What a request's handler knows of its connection.
pub struct Context {
    shard: Arc<Shard>,
    /// Where this client is told to come back to.
    advertised: Advertised,
    /// As Kafka's tools show it.
    data_dir: StrBytes,
    peer: SocketAddr,
    /// From the header of the request in hand.
    client_id: StrBytes,
    bell: Bell,
    /// A request that waits ends when this is cancelled.
    draining: CancellationToken,
}

/// With no `advertised` address, each client is told the one that it reached.
pub async fn serve(
    listener: TcpListener,
    shard: Arc<Shard>,
    advertised: Option<Advertised>,
    data_dir: PathBuf,
    gate: Gate,
) {
    let data_dir = StrBytes::from(data_dir.display().to_string());
    let connect = |stream: tokio::net::TcpStream, peer| {
        let reached = stream.local_addr().unwrap_or(peer);
        let reached = || Advertised { host: reached.ip().to_canonical().to_string(), port: reached.port() };
        let context = Context {
            shard: shard.clone(),
            advertised: advertised.clone().unwrap_or_else(reached),
            data_dir: data_dir.clone(),
            peer,
            client_id: StrBytes::default(),
            bell: Bell::default(),
            draining: gate.draining.child_token(),
        };
        connection::serve(stream, context)
    };
    gate.accept("kafka", listener, connect).await;
}

/// Refuses a client that believes in a later leader than there has ever been.
fn check_leader_epoch(epoch: i32) -> Result<(), ResponseError> {
    if epoch > LEADER_EPOCH { Err(ResponseError::UnknownLeaderEpoch) } else { Ok(()) }
}

/// The last stable offset, as Kafka has it: never before the partition's start.
fn last_stable(broker: &Broker, partition: PartitionId) -> Offset {
    let bounds = broker.log().bounds(partition);
    broker.stable_end(partition).max(bounds.start).min(bounds.durable)
}

fn partition_in(topic: Result<&Topic, ResponseError>, index: i32) -> Result<PartitionId, ResponseError> {
    topic?.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)
}

fn topic_name(topic: &Topic) -> TopicName {
    TopicName(topic.name.to_string().into())
}
