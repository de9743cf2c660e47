//! The AMQP 0-9-1 listener. Where the specification and RabbitMQ differ, it follows RabbitMQ.

mod channel;
mod confirms;
mod connection;
mod consume;
mod deliver;
mod fault;
mod frame;
mod handshake;
mod method;
mod publish;
mod reply;
mod topology;
mod transaction;
mod unacked;

use std::sync::Arc;

use tokio::net::TcpListener;

use crate::{broker::Shard, net::Gate};

pub async fn serve(listener: TcpListener, shard: Arc<Shard>, max_message_size: usize, gate: Gate) {
    let connect =
        |stream, peer| connection::serve(stream, peer, shard.clone(), max_message_size, gate.draining.child_token());
    gate.accept("amqp", listener, connect).await;
}

/// A name that the broker makes up, which nobody can guess.
fn generated_name(prefix: &str) -> String {
    use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
    format!("{prefix}{}", URL_SAFE_NO_PAD.encode(uuid::Uuid::new_v4().as_bytes()))
}
