//! What a partition knows of transactions: where the open ones begin, and which of the past ones were aborted.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use serde::{Deserialize, Serialize};

use crate::{
    broker::{Broker, Change},
    log::{self, Image, Log, PartitionId, Tracked},
    record::{Batch, Offset, Verdict},
};

#[derive(Debug, Serialize, Deserialize)]
pub enum LedgerChange {
    /// A transaction's first record here.
    Opened {
        producer: i64,
        first: Offset,
    },
    Closed {
        producer: i64,
        marker: Offset,
        verdict: Verdict,
    },
    /// Nothing is left of the aborted transactions whose markers lie before this.
    Forgotten(Offset),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Abort {
    producer: i64,
    first: Offset,
    marker: Offset,
    /// Neither this abort nor a later one has a record before here, so a search knows where to stop.
    floor: Offset,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Undecided {
    /// Each open transaction's first offset, by its producer.
    open: BTreeMap<i64, Offset>,
    /// From first record to marker. A crash would open these again, for as long as the marker is not durable.
    #[serde(skip)]
    closing: Vec<Range<Offset>>,
}

/// A partition that has nothing to record has no row.
#[derive(Default)]
pub struct Ledgers {
    undecided: Tracked<PartitionId, Undecided>,
    /// In the order of their markers.
    aborts: Tracked<PartitionId, VecDeque<Abort>>,
    abort_count: usize,
}

/// The aborted transactions that touch some offsets of a partition. It stays true of those below the stable end.
#[derive(Clone, Debug, Default)]
pub struct Aborted {
    /// By producer, then by marker.
    aborts: Vec<Abort>,
    /// The log has dropped what came before, and with it the verdicts.
    known_from: Offset,
}

impl Aborted {
    /// Whether the batch is a marker or was aborted, and so is no message to anyone who reads only what is committed.
    #[inline]
    pub fn hides(&self, batch: Batch<'_>) -> bool {
        batch.is_transactional() && (batch.is_control() || batch.base() < self.known_from || self.covers(batch))
    }

    fn covers(&self, batch: Batch<'_>) -> bool {
        let (producer, base) = (batch.producer().map_or(-1, |producer| producer.id), batch.base());
        let next = self.aborts.partition_point(|abort| (abort.producer, abort.marker) < (producer, base));
        self.aborts.get(next).is_some_and(|abort| abort.producer == producer && abort.first <= base)
    }

    /// The first offset and the producer of each one that begins before `end`, in order.
    pub fn beginnings(&self, end: Offset) -> Vec<(Offset, i64)> {
        let begun = self.aborts.iter().filter(|abort| abort.first < end);
        let mut beginnings: Vec<_> = begun.map(|abort| (abort.first, abort.producer)).collect();
        beginnings.sort_unstable();
        beginnings
    }
}

impl Ledgers {
    pub fn apply(&mut self, partition: PartitionId, change: LedgerChange) {
        match change {
            LedgerChange::Opened { producer, first } => {
                self.undecided.get_or_insert(&partition, Undecided::default).open.insert(producer, first);
            }
            LedgerChange::Closed { producer, marker, verdict } => {
                let floor = self.first_open(partition).expect("only an open transaction is closed");
                let undecided = self.undecided.row(&partition);
                let first = undecided.open.remove(&producer).expect("only an open transaction is closed");
                undecided.closing.push(first..marker);
                if verdict == Verdict::Abort {
                    let abort = Abort { producer, first, marker, floor };
                    self.aborts.get_or_insert(&partition, VecDeque::new).push_back(abort);
                    self.abort_count += 1;
                }
            }
            LedgerChange::Forgotten(before) => {
                let aborts = self.aborts.row(&partition);
                self.abort_count -= aborts.drain(..aborts.partition_point(|abort| abort.marker < before)).len();
                if aborts.is_empty() {
                    self.aborts.remove(&partition);
                }
            }
        }
    }

    /// Lets go of the transactions whose markers are durable.
    pub fn confirm(&mut self, partition: PartitionId, log: &Log) {
        if let Some(undecided) = self.undecided.get_unsaved(&partition) {
            let durable = log.bounds(partition).durable;
            undecided.closing.retain(|closing| closing.end >= durable);
            if undecided.open.is_empty() && undecided.closing.is_empty() {
                self.undecided.remove(&partition);
            }
        }
    }

    /// Where the oldest open transaction begins.
    #[inline]
    pub fn first_open(&self, partition: PartitionId) -> Option<Offset> {
        self.undecided.get(&partition)?.open.values().min().copied()
    }

    /// Where this producer's open transaction begins, if it has written here.
    #[inline]
    pub fn opened_by(&self, partition: PartitionId, producer: i64) -> Option<Offset> {
        self.undecided.get(&partition)?.open.get(&producer).copied()
    }

    pub fn abort_count(&self) -> usize {
        self.abort_count
    }

    pub fn save(&mut self, [undecided, aborts]: [u8; 2], image: &mut Image) {
        self.undecided.save(undecided, image);
        self.aborts.save(aborts, image);
    }

    pub fn load([undecided, aborts]: [u8; 2], image: &Image) -> log::Result<Self> {
        let aborts = Tracked::<_, VecDeque<Abort>>::load(aborts, image)?;
        let abort_count = aborts.values().map(VecDeque::len).sum();
        Ok(Self { undecided: Tracked::load(undecided, image)?, aborts, abort_count })
    }
}

impl Broker {
    /// Every marker that recovery found is durable.
    pub(in crate::broker) fn start_ledgers(&mut self) {
        for partition in self.state.ledgers.undecided.sorted_keys() {
            self.state.ledgers.confirm(partition, &self.log);
        }
    }

    /// The end of what is durable and lies before every open transaction. Retention may have passed it.
    #[inline]
    pub fn stable_end(&self, partition: PartitionId) -> Offset {
        let durable = self.log.bounds(partition).durable;
        self.state.ledgers.undecided.get(&partition).map_or(durable, |Undecided { open, closing }| {
            open.values().copied().chain(closing.iter().map(|closing| closing.start)).fold(durable, Offset::min)
        })
    }

    /// Where a reader that wants only new records begins. Those behind an open transaction are new when it ends.
    pub(in crate::broker) fn next_to_appear(&self, partition: PartitionId) -> Offset {
        self.state.ledgers.first_open(partition).unwrap_or(self.log.bounds(partition).end)
    }

    pub fn aborted(&self, partition: PartitionId, offsets: Range<Offset>) -> Aborted {
        let mut found = Aborted { aborts: Vec::new(), known_from: self.log.first_kept(partition) };
        if let Some(aborts) = self.state.ledgers.aborts.get(&partition).filter(|_| !offsets.is_empty()) {
            let later = aborts.range(aborts.partition_point(|abort| abort.marker < offsets.start)..);
            let near = later.take_while(|abort| abort.floor < offsets.end);
            found.aborts.extend(near.filter(|abort| abort.first < offsets.end));
            found.aborts.sort_unstable_by_key(|abort| (abort.producer, abort.marker));
        }
        found
    }

    /// Forgets the aborts whose markers lie before `before`, once none of their records is kept. A Kafka client skips
    /// an aborted producer until it meets the marker, so a marker may be removed only after this.
    pub(in crate::broker) fn forget_aborts(&mut self, partition: PartitionId, before: Offset) {
        if self.state.ledgers.aborts.get(&partition).is_some_and(|aborts| aborts[0].marker < before) {
            self.change(Change::Ledger(partition, LedgerChange::Forgotten(before)));
        }
    }

    pub(in crate::broker) fn forget_dropped_aborts(&mut self) {
        for partition in self.state.ledgers.aborts.sorted_keys() {
            let exists = self.state.partitions.get(&partition).is_some();
            self.forget_aborts(partition, if exists { self.log.first_kept(partition) } else { Offset::MAX });
        }
    }
}
