//! Acquisition locks: which member has each of a share partition's leases, and until when.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
    time::Instant,
};

use super::{Sharer, limits::UNSETTLED_MAX};
use crate::{
    broker::{
        Broker,
        queues::{Lease, Outcome, QueueId},
    },
    log::PartitionId,
    record::Offset,
};

pub const EVERYWHERE: Range<Offset> = Offset(0)..Offset::MAX;

#[derive(Clone, Debug)]
pub struct Lock {
    pub lease: Lease,
    pub partition: PartitionId,
    pub first: Offset,
    pub holder: Arc<str>,
    pub deadline: Instant,
}

#[derive(Default)]
pub struct Locks {
    /// By the offset after their last, so that a range begins with the lock that holds its first offset.
    by_end: BTreeMap<(QueueId, Offset), Lock>,
    deadlines: BTreeSet<(Instant, QueueId, Offset)>,
}

impl Lock {
    fn end(&self) -> Offset {
        self.first + self.lease.count.into()
    }

    /// The part of it that lies within `offsets`.
    fn within(&self, offsets: Range<Offset>) -> Option<Self> {
        let (first, end) = (self.first.max(offsets.start), self.end().min(offsets.end));
        let lease = || self.lease.part((first - self.first) as u32, (end - first) as u32);
        (first < end).then(|| Self { lease: lease(), first, ..self.clone() })
    }
}

impl Locks {
    fn insert(&mut self, lock: Lock) {
        self.deadlines.insert((lock.deadline, lock.lease.queue, lock.end()));
        self.by_end.insert((lock.lease.queue, lock.end()), lock);
    }

    fn remove(&mut self, queue: QueueId, end: Offset) -> Lock {
        let lock = self.by_end.remove(&(queue, end)).expect("the lock is held");
        self.deadlines.remove(&(lock.deadline, queue, end));
        lock
    }

    fn touching(&self, queue: QueueId, offsets: Range<Offset>) -> impl Iterator<Item = &Lock> {
        let later = self.by_end.range((queue, offsets.start + 1)..=(queue, Offset::MAX)).map(|(_, lock)| lock);
        later.take_while(move |lock| lock.first < offsets.end)
    }

    pub fn are_all_held_by(&self, queue: QueueId, offsets: Range<Offset>, member: &str) -> bool {
        let own = self.touching(queue, offsets.clone()).filter(|lock| *lock.holder == *member);
        let held: u64 = own.map(|lock| lock.end().min(offsets.end) - lock.first.max(offsets.start)).sum();
        held == offsets.end - offsets.start
    }

    /// Takes out what lies within `offsets`, and leaves the rest of each lock as it was.
    pub fn carve(&mut self, queue: QueueId, offsets: Range<Offset>) -> Vec<Lock> {
        let ends: Vec<_> = self.touching(queue, offsets.clone()).map(Lock::end).collect();
        let carve = |end| {
            let whole = self.remove(queue, end);
            let rest = [whole.first..offsets.start, offsets.end..end].map(|outside| whole.within(outside));
            rest.into_iter().flatten().for_each(|part| self.insert(part));
            whole.within(offsets.clone())
        };
        ends.into_iter().filter_map(carve).collect()
    }
}

impl Broker {
    /// Gives a member a lease for as long as its group allows, from now.
    pub(super) fn lock_for(&mut self, who: &Sharer, partition: PartitionId, first: Offset, lease: Lease) {
        let deadline = self.now.instant + self.share_settings(&who.group).terms.lock_duration;
        self.sharing.locks.insert(Lock { lease, partition, first, holder: who.member.clone(), deadline });
        self.wake_at(deadline);
    }

    /// Settles a lock that has been taken out, and wakes the fetches for which that may be news.
    pub(super) fn settle_lock(&mut self, lock: &Lock, outcome: Outcome) {
        if outcome == Outcome::Requeue || self.state.queues[&lock.lease.queue].unsettled() >= UNSETTLED_MAX {
            self.watchers.take(lock.partition, &mut self.ringing);
        }
        self.settle(lock.lease, outcome);
    }

    pub(super) fn release_locks_of(&mut self, who: &Sharer) {
        let places = self.state.shares.group(&who.group).into_iter().flat_map(|group| group.partitions.values());
        let locks = places.flat_map(|place| self.sharing.locks.touching(place.queue, EVERYWHERE));
        let own: Vec<_> = locks.filter(|it| it.holder == who.member).map(|it| (it.lease.queue, it.end())).collect();
        own.into_iter().for_each(|(queue, end)| self.release_lock(queue, end));
    }

    pub(in crate::broker) fn expire_share_locks(&mut self) {
        while let Some(&(deadline, queue, end)) = self.sharing.locks.deadlines.first() {
            if deadline > self.now.instant {
                return self.wake_at(deadline);
            }
            self.release_lock(queue, end);
        }
    }

    fn release_lock(&mut self, queue: QueueId, end: Offset) {
        let lock = self.sharing.locks.remove(queue, end);
        self.settle_lock(&lock, Outcome::Requeue);
    }
}
