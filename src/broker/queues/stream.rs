//! Streams: queues with no list. Each consumer reads the queue's topic from an offset of its own, and removes nothing.

use std::{collections::BTreeMap, ops::Range};

use super::{Delivery, Lease, Marks, QueueId, QueueType, Run, Ticket};
use crate::{
    broker::{
        Broker, Refusal, Shard,
        topics::{History, Settings, TopicChange, TopicId},
    },
    log::{self, Bounds, PartitionId, Query},
    record::{
        Batch, BatchBuilder, EXCHANGE_HEADER, EncodedHeaders, Offset, Record, Timestamp,
        properties::{self, Properties},
    },
};

/// About how much is handed to a consumer at a time.
const DELIVERY_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamStart {
    First,
    /// The newest batch.
    Last,
    Next,
    Offset(Offset),
    Time(Timestamp),
}

impl Broker {
    /// A stream has one order, so its topic has one partition. Its consumers count on there being no gaps.
    pub(super) fn check_stream_topic(&self, topic: &str) -> Result<(), Refusal> {
        if self.topic_named(topic).is_some_and(|topic| self.may_have_gaps(topic)) {
            return Err(Refusal::Precondition(format!("a stream cannot read the compacted topic {topic}")));
        }
        match self.topic_named(topic).map_or(1, |topic| topic.partitions.len()) {
            1 => Ok(()),
            count => {
                Err(Refusal::Precondition(format!("a stream needs one partition, and the topic {topic} has {count}")))
            }
        }
    }

    /// The stream's topic, which keeps what the queue's arguments ask for unless it has settings of its own.
    pub(super) fn topic_of_stream(&mut self, id: QueueId, name: &str) -> TopicId {
        let topic = self.topic_behind(name, "", History::Kept);
        if self.state.topics[&topic].settings.own().is_empty() {
            let rules = &self.state.queues[&id].live.rules;
            let limits = [("retention.ms", rules.max_age), ("retention.bytes", rules.max_bytes)];
            let limits = limits.map(|(name, limit)| (name, limit.map_or(-1, |limit| limit as i64)));
            let own = limits
                .into_iter()
                .chain(rules.segment_bytes.map(|bytes| ("segment.bytes", bytes.clamp(4096, 1 << 30) as i64)));
            let own: BTreeMap<_, _> = own.map(|(name, value)| (name.to_owned(), value.to_string())).collect();
            self.change(TopicChange::Configured(topic, Settings::try_from(own).expect("the arguments were checked")));
        }
        topic
    }

    /// The partition that a stream reads. `None` for any other queue, or while its topic is deleted.
    pub fn stream_partition(&self, id: QueueId) -> Option<PartitionId> {
        let queue = self.queue(id).filter(|queue| queue.kind() == QueueType::Stream)?;
        Some(self.topic_named(queue.topic()?)?.partitions[0])
    }

    /// How many messages are ready, or for a stream how many it holds.
    pub fn depth(&self, id: QueueId) -> u64 {
        let bounds = self.stream_partition(id).map(|partition| self.log.bounds(partition));
        bounds.map_or_else(|| self.state.queues[&id].ready(), |bounds| bounds.end - bounds.start)
    }

    /// Adds a message that was stored elsewhere to a batch for the stream's own topic, as it would be delivered.
    pub(super) fn copy_for_stream(&self, run: &Run, record: &Record<'_>, copies: &mut BatchBuilder) {
        let (origin, overlay, mut headers) = (self.origin_of(run), run.overlay.as_deref(), EncodedHeaders::default());
        let exchange = overlay.map_or_else(|| origin.exchange_of(record), |overlay| &overlay.exchange);
        let Some(encoded) = Marks::of(run).lay_over(&properties::of_record(record)) else {
            return copies
                .push_copy(&Record { timestamp: self.now.wall, ..*record }, &[(EXCHANGE_HEADER, exchange.as_bytes())]);
        };
        Properties::parse(&encoded).expect("they have just been encoded").to_headers(&encoded, &mut headers);
        headers.push(EXCHANGE_HEADER, Some(exchange.as_bytes()));
        copies.push(self.now.wall, Some(run.routing_key(record)), record.value, headers.view());
    }

    pub(super) fn attend_to_stream(&mut self, id: QueueId) {
        let Some(partition) = self.stream_partition(id) else { return };
        let (Bounds { start, end, .. }, stable) = (self.log.bounds(partition), self.stable_end(partition));
        for (priority, reader) in std::mem::take(&mut self.state.queues.unsaved_row(&id).live.turns) {
            // A place in a topic that has since been deleted and made again means nothing.
            let place = self.activity.consumers[&reader].terms.stream_from.filter(|&(read, _)| read == partition);
            let mut first = place.map_or(start, |(_, offset)| offset.max(start));
            let mut has_room = true;
            while has_room && first < stable {
                let (reach, size) = self.log.reach(Query::new(partition, first..stable, DELIVERY_BYTES));
                first = reach.start;
                let count = u64::from(self.room_of(reader, size)).min(reach.end - first) as u32;
                has_room = self.activity.consumers[&reader].is_in_line();
                if count > 0 {
                    let run = Run {
                        partition,
                        first,
                        count,
                        size,
                        overhead_kib: 0,
                        enqueued: 0,
                        ttl_millis: None,
                        was_delayed: false,
                        overlay: None,
                    };
                    let lease = Lease { queue: id, ticket: Ticket::in_stream(first), count, consumer: None };
                    let origin = self.origin_of(&run);
                    self.deliver(
                        reader,
                        Delivery {
                            lease,
                            run,
                            origin,
                            redelivered: false,
                            returns: None,
                            auto_acked: false,
                            from_stream: true,
                        },
                    );
                    first = first + count.into();
                }
            }
            self.consumer(reader).terms.stream_from = Some((partition, first));
            self.state.queues.unsaved_row(&id).live.turns.extend(has_room.then_some((priority, reader)));
        }
        if end > stable {
            self.activity.growing_streams.insert(partition, id);
        }
    }

    /// More of a partition is durable.
    pub(in crate::broker) fn stir_stream(&mut self, partition: PartitionId) {
        if let Some(id) = self.activity.growing_streams.remove(&partition) {
            self.stir(id);
        }
    }
}

impl Shard {
    /// The offset in a stream's partition at which a consumer begins.
    pub async fn find_stream_start(&self, partition: PartitionId, start: StreamStart) -> log::Result<Offset> {
        let (first, end) = {
            let broker = self.lock();
            (broker.log.bounds(partition).start, broker.next_to_appear(partition))
        };
        Ok(match start {
            StreamStart::First => first,
            StreamStart::Next => end,
            StreamStart::Offset(offset) => offset.min(end),
            StreamStart::Last => self.newest_committed_batch(partition, first..end).await?.unwrap_or(end),
            StreamStart::Time(since) => {
                let found = self.find_by_time(Query { since, ..Query::new(partition, first..end, 0) }).await?;
                found.map_or(end, |(offset, _)| offset)
            }
        })
    }

    async fn newest_committed_batch(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) -> log::Result<Option<Offset>> {
        let mut end = offsets.end;
        while end > offsets.start {
            let last = Offset(end.0 - 1)..end;
            let found = self.read(Query::new(partition, last.clone(), 0)).await?;
            let Some(batch) = found.runs.first().map(|run| Batch::stored(run)) else { break };
            if !self.lock().aborted(partition, last).hides(batch) {
                return Ok(Some(batch.base()));
            }
            end = batch.base();
        }
        Ok(None)
    }
}
