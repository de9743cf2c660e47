//! Delivery to Weir's own queues and topics. The cursor moves in the same commit, so nothing is lost or doubled.

use std::time::Duration;

use super::feed::{Chunk, Feed};
use crate::{
    broker::{
        Broker, Shard,
        routes::{OutletId, Tally},
        topics::History,
    },
    record::{BatchBuilder, NewBatch, Record},
};

/// A copy is cut into batches of about this size, which any Kafka client will fetch.
const BATCH_BYTES: usize = 512 << 10;
const PAUSE_WHILE_LOCKED: Duration = Duration::from_secs(1);

/// Runs until it is dropped, which is safe at any `await`.
pub async fn deliver_to_queue(shard: &Shard, outlet: OutletId, feed: Feed, queue: &str) {
    loop {
        let chunk = feed.next().await;
        let records: Vec<_> = chunk.records().collect();
        let mut warned = false;
        loop {
            {
                let mut broker = shard.lock();
                // A reference to a record that retention has not waited for could lead nowhere.
                if !broker.is_following(outlet, chunk.origin.partition) {
                    break;
                }
                match broker.route_queue(queue) {
                    Ok(queue) => {
                        broker.enqueue_stored(queue, chunk.origin.partition, records.iter().copied());
                        break settle(&mut broker, outlet, &chunk, records.len());
                    }
                    Err(refusal) if !std::mem::replace(&mut warned, true) => {
                        tracing::warn!(%refusal, "cannot deliver; will try again");
                        note_waiting(&mut broker, outlet, &records);
                    }
                    Err(_) => {}
                }
            }
            tokio::time::sleep(PAUSE_WHILE_LOCKED).await;
        }
    }
}

/// Runs until it is dropped, which is safe at any `await`.
pub async fn deliver_to_topic(shard: &Shard, outlet: OutletId, feed: Feed, topic: &str) {
    loop {
        let chunk = feed.next().await;
        let records: Vec<_> = chunk.records().collect();
        let mut copies = Copies::default();
        records.iter().for_each(|record| copies.push(record, &[]));
        if !records.is_empty() && !shard.has_room() {
            note_waiting(&mut shard.lock(), outlet, &records);
            shard.until_room().await;
        }
        let (batches, mut broker) = (copies.finish(), shard.lock());
        for batch in batches {
            let topic = broker.ensure_topic(topic, History::Promise);
            broker.append(topic, batch);
        }
        settle(&mut broker, outlet, &chunk, records.len());
    }
}

fn note_waiting(broker: &mut Broker, outlet: OutletId, records: &[Record<'_>]) {
    broker.tally_route(outlet, Tally { oldest: records.first().map(|record| record.timestamp), ..Tally::default() });
}

fn settle(broker: &mut Broker, outlet: OutletId, chunk: &Chunk, delivered: usize) {
    broker.settle_route(outlet, chunk.origin.partition, vec![chunk.offsets.clone()]);
    broker.tally_route(outlet, Tally { delivered: delivered as u64, ..Tally::default() });
}

/// Records on their way into another topic.
#[derive(Default)]
pub struct Copies {
    full: Vec<NewBatch>,
    open: BatchBuilder,
}

impl Copies {
    pub fn push(&mut self, record: &Record<'_>, extra_headers: &[(&[u8], &[u8])]) {
        if self.open.size() >= BATCH_BYTES {
            self.full.extend(self.open.finish());
        }
        self.open.push_copy(record, extra_headers);
    }

    pub fn finish(mut self) -> Vec<NewBatch> {
        self.full.extend(self.open.finish());
        self.full
    }
}
