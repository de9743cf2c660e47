//! Fetch. Records go to the socket from where they lie. Sessions are declined, so every request names all it wants.

use std::time::Duration;

use bytes::BufMut;
use kafka_protocol::{
    ResponseError,
    messages::{FetchRequest, fetch_request::FetchTopic},
};
use tokio::time::{Instant, timeout_at};

use super::{
    Context, READ_COMMITTED, check_leader_epoch, last_stable,
    wire::{Dialect, TopicKey},
};
use crate::{
    broker::{Broker, transactions::Aborted},
    log::{Batches, Bounds, PartitionId, Query, Read},
    net::Outgoing,
    record::Offset,
};

pub const OLDEST_VERSION: i16 = 4;
pub const NEWEST_VERSION: i16 = 18;

/// The most that one reply holds, unless its first batch is larger.
pub const REPLY_BYTES_MAX: usize = 16 << 20;
/// No client waits longer than this for a reply, and a connection that has gone is noticed only afterwards.
pub const WAIT_MAX: Duration = Duration::from_secs(300);

/// What one partition of the request comes to.
struct Found {
    partition: PartitionId,
    standing: Standing,
    limit: usize,
    read: Read,
}

/// What the reply says of a partition beside its records.
struct Standing {
    bounds: Bounds,
    stable: Offset,
    /// For a reader of committed records, who drops the aborted ones itself.
    aborted: Aborted,
}

type Answer = Result<(Standing, Batches), ResponseError>;

fn key_of(topic: &FetchTopic, version: i16) -> TopicKey<'_> {
    if version < 13 { TopicKey::Name(&topic.topic) } else { TopicKey::Id(topic.topic_id) }
}

pub fn size(bytes: i32) -> usize {
    bytes.max(0) as usize
}

pub async fn handle(context: &Context, mut request: FetchRequest, version: i16, correlation: i32, out: &mut Outgoing) {
    if request.session_epoch > 0 {
        request.topics.clear();
        return put_reply(out, &request, version, correlation, Some(ResponseError::FetchSessionIdNotFound), Vec::new());
    }
    let deadline = Instant::now() + Duration::from_millis(size(request.max_wait_ms) as u64).min(WAIT_MAX);
    let mut may_wait = request.max_wait_ms > 0;
    let found = loop {
        {
            let mut broker = context.shard.lock();
            let (found, is_enough) = look(&broker, &request, version);
            if is_enough || !may_wait {
                break found;
            }
            found.iter().flatten().for_each(|found| broker.watch(found.partition, &context.bell));
        }
        let rung = timeout_at(deadline, context.draining.run_until_cancelled(context.bell.notified())).await;
        may_wait = rung == Ok(Some(()));
    };

    let (mut answers, mut is_first) = (Vec::with_capacity(found.len()), true);
    for found in found {
        answers.push(match found {
            Ok(found) => load(context, found, &mut is_first).await,
            Err(error) => Err(error),
        });
    }
    put_reply(out, &request, version, correlation, None, answers);
}

/// Finds each partition's records, and says whether they are worth a reply now.
fn look(broker: &Broker, request: &FetchRequest, version: i16) -> (Vec<Result<Found, ResponseError>>, bool) {
    let budget = size(request.max_bytes).min(REPLY_BYTES_MAX);
    let (mut all, mut total, mut is_urgent) = (Vec::new(), 0, request.topics.is_empty());
    for wanted in &request.topics {
        let topic = key_of(wanted, version).find(broker);
        all.extend(wanted.partitions.iter().map(|wanted| {
            let found = topic.and_then(|topic| {
                let partition = topic.partition(wanted.partition).ok_or(ResponseError::UnknownTopicOrPartition)?;
                check_leader_epoch(wanted.current_leader_epoch)?;
                let (bounds, from) = (broker.log().bounds(partition), Offset(wanted.fetch_offset as u64));
                if from < bounds.start || from > bounds.end {
                    return Err(ResponseError::OffsetOutOfRange);
                }
                let limit = size(wanted.partition_max_bytes).min(budget.saturating_sub(total));
                let (stable, is_isolated) = (last_stable(broker, partition), request.isolation_level == READ_COMMITTED);
                let end = if is_isolated { stable } else { bounds.durable };
                let until = if limit == 0 && total > 0 { from } else { end };
                let read = broker.log().read(Query::new(partition, from..until, limit));
                let (bytes, has_more, reach) = match &read {
                    Read::Hot(batches) => (batches.size, batches.next < end, batches.next),
                    Read::Cold(cold) => (limit.max(1), true, cold.query.offsets.end),
                };
                let aborted = if is_isolated { broker.aborted(partition, from..reach) } else { Aborted::default() };
                // Waiting cannot bring more than the limits let through.
                is_urgent |= has_more;
                total += if bytes <= limit || total == 0 { bytes } else { 0 };
                Ok(Found { partition, standing: Standing { bounds, stable, aborted }, limit, read })
            });
            is_urgent |= found.is_err();
            found
        }));
    }
    (all, is_urgent || total >= size(request.min_bytes))
}

/// Only the first partition with records may go over its limit, so that a reader always gets on.
async fn load(context: &Context, Found { standing, limit, read, .. }: Found, is_first: &mut bool) -> Answer {
    let batches = match read {
        Read::Hot(batches) => batches,
        Read::Cold(cold) => context.shard.read_cold(cold).await.map_err(|error| {
            tracing::error!(%error, "cannot serve a fetch");
            ResponseError::KafkaStorageError
        })?,
    };
    let fits = batches.size <= limit || *is_first;
    *is_first &= batches.size == 0;
    Ok((standing, if fits { batches } else { Batches::default() }))
}

fn put_reply(
    outgoing: &mut Outgoing,
    request: &FetchRequest,
    version: i16,
    correlation: i32,
    error: Option<ResponseError>,
    answers: Vec<Answer>,
) {
    let (dialect, mut answers) = (Dialect { flexible: version >= 12 }, answers.into_iter());
    let (length_at, before) = (outgoing.buffer.len(), outgoing.len());
    let (length_to_come, throttle_millis, no_session) = (0, 0, 0);
    let out = &mut outgoing.buffer;
    out.put_i32(length_to_come);
    out.put_i32(correlation);
    dialect.put_no_tags(out);
    out.put_i32(throttle_millis);
    if version >= 7 {
        out.put_i16(error.map_or(0, |error| error.code()));
        out.put_i32(no_session);
    }
    dialect.put_count(out, request.topics.len());
    for topic in &request.topics {
        key_of(topic, version).put(dialect, &mut outgoing.buffer);
        dialect.put_count(&mut outgoing.buffer, topic.partitions.len());
        for (wanted, answer) in topic.partitions.iter().zip(&mut answers) {
            put_partition(outgoing, dialect, version, wanted.partition, answer);
        }
        dialect.put_no_tags(&mut outgoing.buffer);
    }
    dialect.put_no_tags(&mut outgoing.buffer);
    let length = (outgoing.len() - before - 4) as u32;
    outgoing.buffer[length_at..][..4].copy_from_slice(&length.to_be_bytes());
}

fn put_partition(outgoing: &mut Outgoing, dialect: Dialect, version: i16, index: i32, answer: Answer) {
    let (code, [start, last_stable, high_watermark], aborted, batches) = match answer {
        Ok((Standing { bounds, stable, aborted }, batches)) => {
            let offsets = [bounds.start, stable, bounds.durable].map(|offset| offset.0 as i64);
            (0, offsets, aborted.beginnings(batches.next), batches)
        }
        Err(error) => (error.code(), [-1; 3], Vec::new(), Batches::default()),
    };
    let no_preferred_replica = -1;
    let out = &mut outgoing.buffer;
    out.put_i32(index);
    out.put_i16(code);
    out.put_i64(high_watermark);
    out.put_i64(last_stable);
    if version >= 5 {
        out.put_i64(start);
    }
    dialect.put_count(out, aborted.len());
    for (first, producer) in aborted {
        out.put_i64(producer);
        out.put_u64(first.0);
        dialect.put_no_tags(out);
    }
    if version >= 11 {
        out.put_i32(no_preferred_replica);
    }
    dialect.put_count(out, batches.size);
    batches.runs.iter().for_each(|run| outgoing.share(run, run));
    dialect.put_no_tags(&mut outgoing.buffer);
}
