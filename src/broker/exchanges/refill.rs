//! Refilling a queue from history: a rewind, or the past that a binding brings to a queue declared with `x-start`.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::Range,
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::{Binding, Envelope, ExchangeChange, ExchangeId, Target, sieve::Sieve};
use crate::{
    broker::{
        Broker, Refusal, State,
        errands::{Fetched, Job, Kind, READ_BYTES},
        queues::{Enqueuer, QueueId, QueueType, Run},
        topics::{History, Owed, Topic},
    },
    log::{PartitionId, Query},
    record::{Offset, Timestamp, table::OwnedTable},
};

/// What one refill reads ahead, over all its partitions.
const READ_AHEAD_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RefillId(pub u64);

/// Tells how many messages a refill has added, once it has ended.
pub type Refilled = oneshot::Receiver<u64>;

/// Its partitions are merged by time, and its cursors move in the same commit as what it enqueues.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refill {
    pub(super) queue: QueueId,
    since: Timestamp,
    pub(super) began: Timestamp,
    /// For `x-start`: the new binding, then the queue's earlier ones, which brought their own history.
    pub(super) bindings: Vec<Arc<Brought>>,
    cursors: Vec<Cursor>,
    #[serde(skip)]
    added: u64,
    #[serde(skip)]
    report: Option<oneshot::Sender<u64>>,
}

/// A binding to a queue, named so that it is known again when it, or its exchange, is made anew.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Brought {
    pub(super) exchange: Arc<str>,
    pub(super) key: Vec<u8>,
    pub(super) arguments: OwnedTable,
}

#[derive(Debug, Serialize, Deserialize)]
struct Cursor {
    partition: PartitionId,
    /// None, for the queue's own topic.
    exchange: Option<ExchangeId>,
    offsets: Range<Offset>,
    /// The matches from `offsets.start` up to `read_to`, each with its time and priority.
    #[serde(skip)]
    matches: VecDeque<(Timestamp, Run, Option<u8>)>,
    #[serde(skip)]
    read_to: Offset,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RefillChange {
    Begun(Box<Refill>),
    Advanced { cursor: usize, to: Offset },
    Ended,
}

impl Cursor {
    fn unread(&self) -> Range<Offset> {
        self.read_to.max(self.offsets.start)..self.offsets.end
    }

    fn needs_reading(&self) -> bool {
        self.matches.is_empty() && !self.unread().is_empty()
    }
}

impl Refill {
    pub(super) fn reads(&self, exchange: ExchangeId) -> bool {
        self.cursors.iter().any(|cursor| cursor.exchange == Some(exchange))
    }

    /// Whether live messages wait behind it.
    fn comes_first(&self) -> bool {
        !self.bindings.is_empty()
    }

    pub(in crate::broker) fn add_owed(&self, owed: &mut Owed) {
        self.cursors.iter().for_each(|cursor| owed.add(cursor.partition, cursor.offsets.clone()));
    }

    /// The oldest match, unless a partition that has yet to be read may hold an older one.
    fn pop_oldest(&mut self) -> Option<(Timestamp, Run, Option<u8>)> {
        let time = |cursor: &Cursor| cursor.matches.front().map(|&(time, ..)| time);
        let unfinished = self.cursors.iter_mut().filter(|cursor| !cursor.matches.is_empty() || cursor.needs_reading());
        unfinished.min_by_key(|cursor| time(cursor))?.matches.pop_front()
    }
}

impl State {
    pub(super) fn apply_to_refill(&mut self, id: RefillId, change: RefillChange) {
        match change {
            RefillChange::Begun(refill) => {
                self.next.refill = id.0 + 1;
                self.refills.insert(id, *refill);
                self.index_refill(id);
            }
            RefillChange::Advanced { cursor, to } => self.refills.row(&id).cursors[cursor].offsets.start = to,
            RefillChange::Ended => {
                let refill = self.refills.remove(&id).filter(Refill::comes_first);
                if let Some(queue) = refill.and_then(|refill| self.queues.get_unsaved(&refill.queue)) {
                    *queue.awaited_histories() -= 1;
                }
            }
        }
    }

    pub(in crate::broker) fn index_refill(&mut self, id: RefillId) {
        let refill = Some(&self.refills[&id]).filter(|refill| refill.comes_first());
        if let Some(queue) = refill.and_then(|refill| self.queues.get_unsaved(&refill.queue)) {
            *queue.awaited_histories() += 1;
        }
    }

    /// The exchanges from which a message might reach the queue.
    fn exchanges_upstream(&self, queue: QueueId) -> BTreeSet<ExchangeId> {
        let (mut found, mut unexplored) = (BTreeSet::new(), vec![Target::Queue(queue)]);
        let vhost = &self.queues[&queue].spec.name.vhost;
        let in_vhost = self.vhosts[vhost].exchanges.values();
        let alternates: Vec<_> =
            in_vhost.filter_map(|&id| Some((id, self.exchanges[&id].alternate.as_deref()?))).collect();
        while let Some(target) = unexplored.pop() {
            let name = if let Target::Exchange(id) = target { &*self.exchanges[&id].spec.name.name } else { "" };
            let bound = self.inbound.get(&target).into_iter().flatten().map(|binding| binding.source);
            for source in bound.chain(alternates.iter().filter(|(_, alternate)| *alternate == name).map(|&(id, _)| id))
            {
                unexplored.extend(found.insert(source).then_some(Target::Exchange(source)));
            }
        }
        found
    }
}

impl Broker {
    /// Has all that the queue's bindings match since then, and all that was sent straight to it, enter it again.
    pub fn rewind(&mut self, queue: QueueId, since: Timestamp) -> Result<Refilled, Refusal> {
        let found = &self.state.queues[&queue];
        if found.kind() == QueueType::Stream {
            return Err(Refusal::Precondition(format!(
                "{} is a stream: read it from any x-stream-offset",
                found.spec.name
            )));
        }
        let own = found.topic().and_then(|name| self.topic_named(name)).map(|topic| (topic, None));
        let upstream = self.state.exchanges_upstream(queue).into_iter();
        let upstream = upstream.filter_map(|id| Some((self.topic_named(&self.state.exchanges[&id].topic)?, Some(id))));
        let cursors =
            own.into_iter().chain(upstream).flat_map(|(topic, exchange)| self.history_of(topic, exchange)).collect();
        Ok(self.begin_refill(queue, since, Vec::new(), cursors))
    }

    /// Brings the history that a new binding matches, if its queue asked for that.
    pub(super) fn refill_for(&mut self, binding: &Arc<Binding>) -> Option<Refilled> {
        let Target::Queue(queue) = binding.target else { return None };
        let since = self.state.queues[&queue].start(self.now.wall)?;
        let (source, earlier) = (&self.state.exchanges[&binding.source], &self.state.queues[&queue].brought);
        let (exchange, key, arguments) =
            (source.spec.name.name.clone(), binding.key.clone(), binding.arguments.clone());
        let new = Some(Arc::new(Brought { exchange, key, arguments })).filter(|new| !earlier.contains(new))?;
        let bindings = [&new].into_iter().chain(earlier).cloned().collect();
        let history = self.topic_named(&source.topic).map(|topic| self.history_of(topic, Some(binding.source)));
        self.note_brought(queue, new);
        Some(self.begin_refill(queue, since, bindings, history.unwrap_or_default()))
    }

    /// What the topic holds now, but for the Kafka records that its bindings are about to see anyway. Those
    /// include every record of an open transaction.
    fn history_of(&self, topic: &Topic, exchange: Option<ExchangeId>) -> Vec<Cursor> {
        let mut cursors = Vec::new();
        for &partition in topic.partitions.iter().filter(|_| topic.history > History::None) {
            let (bounds, unrouted) = (self.log.bounds(partition), &self.state.partitions[&partition].unrouted);
            let starts = [bounds.start].into_iter().chain(unrouted.iter().map(|gap| gap.end.max(bounds.start)));
            let ends = unrouted.iter().map(|gap| gap.start).chain([bounds.end]);
            for offsets in starts.zip(ends).map(|(start, end)| start..end).filter(|offsets| !offsets.is_empty()) {
                cursors.push(Cursor { partition, exchange, offsets, matches: VecDeque::new(), read_to: Offset(0) });
            }
        }
        cursors
    }

    fn begin_refill(
        &mut self,
        queue: QueueId,
        since: Timestamp,
        bindings: Vec<Arc<Brought>>,
        cursors: Vec<Cursor>,
    ) -> Refilled {
        let (id, (report, refilled)) = (RefillId(self.state.next.refill), oneshot::channel());
        let refill = Refill { queue, since, began: self.now.wall, bindings, cursors, added: 0, report: Some(report) };
        self.change(ExchangeChange::Refill(id, RefillChange::Begun(refill.into())));
        self.merge_matches(id);
        self.call_for(Kind::Refill);
        refilled
    }

    pub(in crate::broker) fn next_to_refill(&mut self) -> Option<(Job, Query)> {
        let mut ids = self.state.refills.sorted_keys();
        let turn = ids.partition_point(|id| id.0 < self.errands.refill_turn);
        ids.rotate_left(turn);
        ids.into_iter().find_map(|id| {
            self.merge_matches(id);
            let refill = self.state.refills.get(&id)?;
            let (place, cursor) = refill.cursors.iter().enumerate().find(|(_, cursor)| cursor.needs_reading())?;
            let Range { start, end } = cursor.unread();
            let offsets = Some(start..end.min(self.log.bounds(cursor.partition).durable))
                .filter(|offsets| !offsets.is_empty())?;
            let query = Query::new(cursor.partition, offsets, READ_BYTES.min(READ_AHEAD_BYTES / refill.cursors.len()));
            self.errands.refill_turn = id.0 + 1;
            Some((Job::Refill(id, place), Query { since: refill.since, ..query }))
        })
    }

    pub(in crate::broker) fn refill_from(&mut self, id: RefillId, place: usize, fetched: &Fetched) {
        let Some(refill) = self.state.refills.get(&id) else { return };
        let (partition, mut sieve) = (
            fetched.query.partition,
            refill.cursors[place].exchange.map(|exchange| Sieve::new(self, refill, exchange)),
        );
        let aborted = self.aborted(partition, fetched.offsets());
        let wanted = fetched.committed(&aborted).filter(|record| {
            record.timestamp >= refill.since && sieve.as_mut().is_none_or(|sieve| sieve.passes(record))
        });
        let matches = wanted.map(|record| {
            let envelope = Envelope::of(&record);
            (record.timestamp, Run::of(&record, partition, record.offset, &envelope, self.now.wall), envelope.priority)
        });
        let matches = matches.collect();
        let cursor = &mut self.state.refills.unsaved_row(&id).cursors[place];
        (cursor.matches, cursor.read_to) = (matches, fetched.offsets().end);
        self.merge_matches(id);
    }

    /// Enqueues the matches whose turn has come, and ends the refill once there can be no more.
    fn merge_matches(&mut self, id: RefillId) {
        let (queue, comes_first) = (self.state.refills[&id].queue, self.state.refills[&id].comes_first());
        let (mut enqueuer, exists) = (Enqueuer::for_history(comes_first), self.queue(queue).is_some());
        while exists && let Some((_, run, priority)) = self.state.refills.unsaved_row(&id).pop_oldest() {
            self.state.refills.unsaved_row(&id).added += 1;
            enqueuer.add(self, &[queue], Run { enqueued: self.now.wall, ..run }, priority);
        }
        enqueuer.finish(self);
        for place in 0..self.state.refills[&id].cursors.len() {
            let cursor = &self.state.refills[&id].cursors[place];
            let to = cursor.matches.front().map_or(cursor.unread().start, |(_, run, _)| run.first);
            if to > cursor.offsets.start {
                self.change(ExchangeChange::Refill(id, RefillChange::Advanced { cursor: place, to }));
            }
        }
        let refill = self.state.refills.unsaved_row(&id);
        if !exists || refill.cursors.iter().all(|cursor| cursor.offsets.is_empty()) {
            _ = refill.report.take().filter(|_| exists).map(|report| report.send(refill.added));
            self.change(ExchangeChange::Refill(id, RefillChange::Ended));
            self.stir(queue);
        }
    }
}
