//! The shell of a share fetch: the waiting and the reading that go between the broker's decisions.

use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{Appetite, AtHand, Portion, ShareError, Sharer};
use crate::{
    broker::{Bell, Broker, Shard},
    log::{self, PartitionId, Query},
};

/// How long a fetch waits, and for how much.
pub struct Patience<'a> {
    pub min_bytes: usize,
    pub deadline: Instant,
    pub bell: &'a Bell,
    /// Ends the wait, with nothing acquired.
    pub cancelled: &'a CancellationToken,
}

type Served = Vec<(PartitionId, Result<Portion, ShareError>)>;

fn unreadable(error: log::Error) -> ShareError {
    tracing::error!(%error, "cannot serve a share fetch");
    ShareError::Storage
}

impl Broker {
    /// Whether the partitions have records for the group, of about `min_bytes` or more.
    fn has_shared(&self, id: &str, partitions: &[PartitionId], appetite: Appetite, min_bytes: usize) -> bool {
        let mut total = 0;
        partitions.iter().filter_map(|&partition| self.next_shared(id, partition, appetite)).any(|query| {
            let (offsets, record_bytes) = self.log.reach(Query { max_bytes: min_bytes, ..query.clone() });
            total += (offsets.end.max(offsets.start) - offsets.start) as usize * (record_bytes as usize + 1);
            // Waiting brings nothing to a read that stops short of the end.
            min_bytes <= 1 || total >= min_bytes || offsets.end < query.offsets.end
        })
    }
}

impl Shard {
    /// Acquires records for a member. It lists only the partitions that gave some, or failed.
    pub async fn fetch_shared(
        &self,
        who: &Sharer,
        partitions: &[PartitionId],
        appetite: Appetite,
        patience: Patience<'_>,
    ) -> Served {
        let failures = self.begin_sharing(&who.group, partitions).await;
        if !failures.is_empty() {
            return failures.into_iter().chain(self.serve_shared(who, partitions, appetite).await).collect();
        }
        loop {
            let is_late = Instant::now() >= patience.deadline;
            let is_worthwhile = {
                let mut broker = self.lock();
                partitions.iter().for_each(|&partition| broker.watch(partition, patience.bell));
                is_late || broker.has_shared(&who.group, partitions, appetite, patience.min_bytes)
            };
            if is_worthwhile {
                let served = self.serve_shared(who, partitions, appetite).await;
                if is_late || !served.is_empty() {
                    return served;
                }
                // Another member came first, or there were only markers.
                tokio::task::yield_now().await;
            } else {
                let rung = patience.cancelled.run_until_cancelled(patience.bell.notified());
                if timeout_at(patience.deadline, rung).await == Ok(None) {
                    return Served::new();
                }
            }
        }
    }

    /// Has the group begin, durably, on those partitions that are new to it. Returns the failures.
    async fn begin_sharing(&self, id: &str, partitions: &[PartitionId]) -> Served {
        let new: Vec<_> = {
            let broker = self.lock();
            partitions.iter().copied().filter(|&it| broker.state.shares.partition(id, it).is_none()).collect()
        };
        let mut failures = Served::new();
        for &partition in &new {
            failures.extend(self.begin_sharing_one(id, partition).await.err().map(|error| (partition, Err(error))));
        }
        if new.is_empty() { failures } else { self.call(|_| failures).await }
    }

    async fn begin_sharing_one(&self, id: &str, partition: PartitionId) -> Result<(), ShareError> {
        let Some(search) = self.lock().begin_share_partition(id, partition)? else { return Ok(()) };
        let (end, found) = (search.offsets.end, self.find_by_time(search).await.map_err(unreadable)?);
        self.lock().begin_share_partition_at(id, partition, found.map_or(end, |(offset, _)| offset))
    }

    /// Goes once through the partitions, until the member has had enough.
    async fn serve_shared(&self, who: &Sharer, partitions: &[PartitionId], mut appetite: Appetite) -> Served {
        let (mut served, mut partitions) = (Served::new(), partitions.iter());
        while appetite.records > 0 && (appetite.bytes > 0 || served.is_empty()) {
            let next = {
                let broker = self.lock();
                partitions.find_map(|&partition| broker.next_shared(&who.group, partition, appetite))
            };
            let Some(query) = next else { break };
            match self.read(query.clone()).await {
                Err(error) => served.push((query.partition, Err(unreadable(error)))),
                // Only the first partition may go over the limit, so that a reader always gets on.
                Ok(found) if found.size > appetite.bytes && !served.is_empty() => break,
                Ok(found) => {
                    let at_hand = AtHand::new(&query, found);
                    let portion = self.lock().acquire_shared(who, at_hand, appetite);
                    appetite.records = appetite.records.saturating_sub(portion.records());
                    appetite.bytes = appetite.bytes.saturating_sub(portion.batches.iter().map(|it| it.len()).sum());
                    served.extend((!portion.acquired.is_empty()).then_some((query.partition, Ok(portion))));
                }
            }
        }
        served
    }
}
