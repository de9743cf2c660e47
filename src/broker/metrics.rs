//! The broker's metrics. They are read off the state at each scrape, so a series ends with its object.

use std::sync::Arc;

use super::{
    Broker, Shard,
    queues::{Queue, QueueId},
};
use crate::metrics::{Scrape, Source};

pub struct ShardMetrics(pub Arc<Shard>);

impl Source for ShardMetrics {
    fn collect(&self, scrape: &mut Scrape) {
        // One lock for each kind of object, so that clients get their turn in between.
        self.0.lock().collect_storage(scrape);
        self.0.lock().collect_topics(scrape);
        self.0.lock().collect_queues(scrape);
        self.0.lock().collect_routes(scrape);
        self.0.lock().collect_groups(scrape);
    }
}

impl Broker {
    fn collect_storage(&self, scrape: &mut Scrape) {
        let gauges = [
            ("weir_disk_free_bytes", "Free space on the data directory's disk.", self.space.free),
            ("weir_disk_full", "1 while writers are held back for want of space.", self.is_disk_full().into()),
            (
                "weir_log_pending_bytes",
                "Memory in batches that are in no segment yet.",
                self.log.pending_bytes() as u64,
            ),
            (
                "weir_log_cached_bytes",
                "Memory in batches kept for readers at the tail.",
                self.log.cached_bytes() as u64,
            ),
        ];
        gauges.into_iter().for_each(|(name, help, value)| scrape.gauge(name, help, &[]).add([], value as f64));
    }

    fn collect_topics(&self, scrape: &mut Scrape) {
        let records = scrape.counter("weir_topic_records_total", "Records ever appended to the topic.", &["topic"]);
        for topic in self.topics() {
            let total: u64 = topic.partitions.iter().map(|&partition| self.log.bounds(partition).durable.0).sum();
            records.add([topic.name.clone()], total as f64);
        }
        let sizes = scrape.gauge("weir_topic_size_bytes", "What the topic takes on disk.", &["topic"]);
        for topic in self.topics() {
            sizes.add([topic.name.clone()], topic.partitions.iter().map(|&id| self.log.size(id)).sum::<u64>() as f64);
        }
    }

    fn collect_groups(&self, scrape: &mut Scrape) {
        let help = "Records in the partition past the group's committed offset, or that a share group has not settled.";
        let lags = scrape.gauge("weir_group_lag_records", help, &["group", "topic", "partition"]);
        for (group, _) in self.state.groups.iter() {
            for offset in self.group_offsets(group) {
                lags.add(
                    [group.clone(), offset.topic.name.clone(), offset.index.to_string().into()],
                    offset.lag as f64,
                );
            }
        }
        for (group, _) in self.state.shares.groups() {
            for (topic, index, progress) in self.share_offsets(group) {
                lags.add([group.clone(), topic.name.clone(), index.to_string().into()], progress.lag as f64);
            }
        }
    }

    fn collect_queues(&self, scrape: &mut Scrape) {
        let mut gauge = |name, help, value: &dyn Fn(QueueId, &Queue) -> u64| {
            let series = scrape.gauge(name, help, &["queue", "vhost"]);
            for (&id, queue) in self.state.queues.iter().filter(|(_, queue)| !queue.spec.is_nameless()) {
                series.add([queue.spec.name.name.clone(), queue.spec.name.vhost.clone()], value(id, queue) as f64);
            }
        };
        gauge("weir_queue_ready_messages", "Messages waiting for a consumer.", &|id, _| self.depth(id));
        gauge("weir_queue_unacked_messages", "Messages delivered and not yet acknowledged.", &|_, queue| {
            queue.unacked()
        });
        gauge("weir_queue_consumers", "Consumers of the queue.", &|_, queue| queue.consumer_count() as u64);
        let delayed = scrape.gauge("weir_delayed_messages", "Messages waiting in delayed exchanges.", &[]);
        delayed.add([], self.state.schedule().count() as f64);
    }
}
