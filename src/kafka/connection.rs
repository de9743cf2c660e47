//! One client. Produce requests run ahead of their syncs; any other waits its turn, so that replies keep their order.

use std::{collections::VecDeque, io, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use tokio::net::TcpStream;

use super::{Context, dispatch, produce};
use crate::{
    log::CommitId,
    net::{Incoming, Outgoing},
    record::wire::Reader,
};

/// Kafka's own `socket.request.max.bytes`.
const PRODUCE_BYTES_MAX: usize = 100 << 20;
/// Decoding any other request takes many times its size in memory.
const OTHER_BYTES_MAX: usize = 8 << 20;
/// With this much in replies waiting for their syncs, no more requests are read.
const HELD_BYTES_MAX: usize = 1 << 20;
/// The buffer for replies is given back when it has grown past this.
const KEPT_BYTES_MAX: usize = 1 << 20;
/// How long a Produce request waits for room on the disk. Clients have given up on it by then.
const ROOM_PATIENCE: Duration = Duration::from_secs(30);
/// The key, the version and the correlation id.
const PREFIX_BYTES: usize = 8;

struct Connection {
    stream: TcpStream,
    context: Context,
    incoming: Incoming,
    outgoing: Outgoing,
    /// Replies to Produce requests whose commits are not durable yet.
    held: Vec<u8>,
    /// Those commits, each with the length of its part of `held`.
    holds: VecDeque<(CommitId, usize)>,
}

enum Frame<'a> {
    Produce(&'a [u8]),
    Other { key: i16, version: i16, bytes: &'a [u8] },
    Partial { missing: usize },
}

fn next_frame(unparsed: &[u8]) -> Result<Frame<'_>> {
    let mut from = Reader(unparsed);
    let Ok(length) = from.u32().map(|length| length as usize) else { return Ok(Frame::Partial { missing: 0 }) };
    ensure!(
        (PREFIX_BYTES..=PRODUCE_BYTES_MAX).contains(&length),
        "a request of {length} bytes; is this a Kafka client?"
    );
    let (Ok(key), Ok(version)) = (from.i16(), from.i16()) else { return Ok(Frame::Partial { missing: 0 }) };
    let is_produce =
        key == ApiKey::Produce as i16 && (produce::OLDEST_VERSION..=produce::NEWEST_VERSION).contains(&version);
    ensure!(
        is_produce || length <= OTHER_BYTES_MAX,
        "a request of {length} bytes, where {OTHER_BYTES_MAX} is the most"
    );
    Ok(match unparsed.get(4..4 + length) {
        None => Frame::Partial { missing: 4 + length - unparsed.len() },
        Some(bytes) if is_produce => Frame::Produce(bytes),
        Some(bytes) => Frame::Other { key, version, bytes },
    })
}

pub async fn serve(stream: TcpStream, context: Context) {
    let (incoming, outgoing, held, holds) = Default::default();
    let mut connection = Connection { stream, context, incoming, outgoing, held, holds };
    let peer = connection.context.peer;
    if let Err(error) = connection.run().await {
        if error.is::<io::Error>() {
            return tracing::debug!(%peer, %error, "a Kafka connection broke");
        }
        tracing::warn!(%peer, error = format!("{error:#}"), "closed a Kafka connection");
    }
    // What was appended is still owed its acknowledgement, if the client is there to take it.
    connection.outgoing = Outgoing::default();
    _ = connection.send_all_held().await;
}

impl Connection {
    async fn run(&mut self) -> Result<()> {
        let draining = self.context.draining.clone();
        let mut drained = std::pin::pin!(draining.cancelled());
        loop {
            let missing = self.serve_buffered().await?;
            tokio::select! {
                biased;
                () = self.context.bell.notified(), if !self.holds.is_empty() => {}
                () = &mut drained => return Ok(()),
                is_open = self.incoming.fill(&mut self.stream, missing), if self.held.len() < HELD_BYTES_MAX => {
                    if !is_open? {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Serves every whole request that has been read. Returns how many bytes the next one lacks.
    async fn serve_buffered(&mut self) -> Result<usize> {
        loop {
            match next_frame(self.incoming.unparsed())? {
                Frame::Partial { missing } => return self.send_durable().await.map(|()| missing),
                Frame::Produce(_) if !self.context.shard.has_room() => {
                    self.send_all_held().await?;
                    let room = self.context.draining.run_until_cancelled(self.context.shard.until_room());
                    // Closing, and not refusing just this request, keeps a later one from overtaking it.
                    if tokio::time::timeout(ROOM_PATIENCE, room).await != Ok(Some(())) {
                        bail!("there was no room on the disk for a Produce request");
                    }
                }
                Frame::Produce(_) => self.produce()?,
                Frame::Other { key, version, bytes } => {
                    let frame = Bytes::copy_from_slice(bytes);
                    self.incoming.consume(4 + frame.len());
                    self.send_all_held().await?;
                    dispatch::answer(&mut self.context, key, version, frame, &mut self.outgoing).await?;
                    self.outgoing.flush(&mut self.stream).await?;
                    if self.outgoing.buffer.capacity() > KEPT_BYTES_MAX {
                        self.outgoing.shrink();
                    }
                }
            }
        }
    }

    /// Appends the Produce requests that come next, under one lock.
    fn produce(&mut self) -> Result<()> {
        let (mut requests, mut rest) = (Vec::new(), self.incoming.unparsed());
        while let Ok(Frame::Produce(bytes)) = next_frame(rest) {
            match produce::Request::parse(bytes) {
                Ok(request) => requests.push(request),
                Err(_) if !requests.is_empty() => break,
                Err(error) => return Err(error).context("in Produce"),
            }
            rest = &rest[4 + bytes.len()..];
        }
        let (consumed, held_before) = (self.incoming.unparsed().len() - rest.len(), self.held.len());
        let mut broker = self.context.shard.lock();
        let outcome = requests.into_iter().try_for_each(|request| request.execute(&mut broker, &mut self.held));
        if self.held.len() > held_before {
            self.holds.push_back((broker.commit_and_ring(&self.context.bell), self.held.len() - held_before));
        }
        drop(broker);
        self.incoming.consume(consumed);
        // With acks=0, closing the connection is the only way to tell the client.
        outcome.context("a Produce request with acks=0 failed")
    }

    /// Sends the replies whose commits are durable.
    async fn send_durable(&mut self) -> Result<()> {
        let durable = self.context.shard.durable();
        let released = std::iter::from_fn(|| self.holds.pop_front_if(|(commit, _)| *commit <= durable));
        let length: usize = released.map(|(_, length)| length).sum();
        self.outgoing.buffer.extend(self.held.drain(..length));
        Ok(self.outgoing.flush(&mut self.stream).await?)
    }

    async fn send_all_held(&mut self) -> Result<()> {
        if let Some(&(commit, _)) = self.holds.back() {
            self.context.shard.until_durable(commit, &self.context.bell).await;
        }
        self.send_durable().await
    }
}
