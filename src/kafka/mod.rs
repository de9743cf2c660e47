//! The Kafka listener. Each request has a file of its name.

mod connection;
mod dispatch;
mod fetch;
mod list_offsets;
mod produce;
mod wire;

use std::{net::SocketAddr, sync::Arc};

use kafka_protocol::{ResponseError, protocol::StrBytes};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{
    broker::{Bell, Shard},
    config::Advertised,
    net::Gate,
};

/// A single node leads every partition, for ever.
const LEADER_EPOCH: i32 = 0;

/// What a request's handler knows of its connection.
pub struct Context {
    shard: Arc<Shard>,
    /// Where this client is told to come back to.
    advertised: Advertised,
    peer: SocketAddr,
    /// From the header of the request in hand.
    client_id: StrBytes,
    bell: Bell,
    /// A request that waits ends when this is cancelled.
    draining: CancellationToken,
}

/// With no `advertised` address, each client is told the one that it reached.
pub async fn serve(listener: TcpListener, shard: Arc<Shard>, advertised: Option<Advertised>, gate: Gate) {
    let connect = |stream: tokio::net::TcpStream, peer| {
        let reached = stream.local_addr().unwrap_or(peer);
        let reached = || Advertised { host: reached.ip().to_canonical().to_string(), port: reached.port() };
        let context = Context {
            shard: shard.clone(),
            advertised: advertised.clone().unwrap_or_else(reached),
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
