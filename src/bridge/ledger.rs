//! The book-keeping of the delivery loop: what became of each record, gathered and told to the broker in one go.

use std::{
    collections::{BTreeMap, btree_map},
    ops::Range,
    sync::Arc,
};

use super::{
    destination::{Parcel, SOURCE_HEADER},
    inward::Copies,
    schedule::Settled,
};
use crate::{
    broker::{
        Shard,
        routes::{OutletId, Tally},
    },
    log::PartitionId,
    record::{Offset, Timestamp},
};

const ERROR_HEADER: &str = "weir-error";

pub struct Ledger {
    shard: Arc<Shard>,
    outlet: OutletId,
    dead_letter_topic: String,
    settled: BTreeMap<PartitionId, Vec<Range<Offset>>>,
    /// They stay owed until they are in the dead-letter topic.
    refused: Vec<(Parcel, String)>,
    /// How many unsettled records bear each timestamp.
    unsettled: BTreeMap<Timestamp, usize>,
    news: Tally,
}

impl Ledger {
    pub fn new(shard: Arc<Shard>, outlet: OutletId, dead_letter_topic: String) -> Self {
        let (settled, refused, unsettled, news) = Default::default();
        Self { shard, outlet, dead_letter_topic, settled, refused, unsettled, news }
    }

    pub fn open(&mut self, parcel: &Parcel) {
        *self.unsettled.entry(parcel.record.view().timestamp).or_default() += 1;
    }

    pub fn close(&mut self, Settled { item, refusal }: Settled<Parcel>) {
        match refusal {
            Some(reason) => self.refused.push((item, reason)),
            None => {
                self.news.delivered += 1;
                self.settle_parcel(&item);
            }
        }
    }

    pub fn count_failed_call(&mut self) {
        self.news.failed_calls += 1;
    }

    pub fn settle(&mut self, partition: PartitionId, offsets: Range<Offset>) {
        let settled = self.settled.entry(partition).or_default();
        match settled.last_mut().filter(|last| last.end == offsets.start) {
            Some(last) => last.end = offsets.end,
            None => settled.push(offsets),
        }
    }

    fn settle_parcel(&mut self, parcel: &Parcel) {
        let record = parcel.record.view();
        self.settle(parcel.origin.partition, record.offset..record.offset + 1);
        if let btree_map::Entry::Occupied(mut count) = self.unsettled.entry(record.timestamp) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// After `post`, this means that dead letters wait for the disk, like any writer.
    pub fn awaits_room(&self) -> bool {
        !self.refused.is_empty()
    }

    /// Moves the cursors and appends the dead letters, in one commit.
    pub fn post(&mut self) {
        let mut letters = Copies::default();
        if self.shard.has_room() {
            for (parcel, reason) in std::mem::take(&mut self.refused) {
                let headers = [(ERROR_HEADER, reason), (SOURCE_HEADER, parcel.source())];
                letters.push(&parcel.record.view(), &headers.each_ref().map(|(n, v)| (n.as_bytes(), v.as_bytes())));
                self.news.dead_letters += 1;
                self.settle_parcel(&parcel);
            }
        }
        let (letters, mut broker) = (letters.finish(), self.shard.lock());
        for batch in letters {
            let topic = broker.dead_letter_topic(&self.dead_letter_topic);
            broker.append(topic, batch);
        }
        for (partition, settled) in std::mem::take(&mut self.settled) {
            broker.settle_route(self.outlet, partition, settled);
        }
        let oldest = self.unsettled.keys().next().copied();
        broker.tally_route(self.outlet, Tally { oldest, ..std::mem::take(&mut self.news) });
    }
}
