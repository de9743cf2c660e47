//! One queue's state, and the changes to it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{ConsumerId, QueueId, QueueType, Reason, Rules, Run, SessionId, list::List, rules::read_start};
use crate::{
    broker::{
        Bell, Change, Refusal, State,
        exchanges::{Brought, Target},
        names::Name,
        topics::Owed,
    },
    log::CommitId,
    record::{Offset, Timestamp, table::OwnedTable},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueSpec {
    pub name: Name,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: OwnedTable,
}

impl QueueSpec {
    /// Whether the queue outlasts a restart. No exclusive one does, whatever it asked for.
    pub fn lasts(&self) -> bool {
        self.durable && !self.exclusive
    }

    /// A plain durable queue.
    pub fn durable(name: Name) -> Self {
        Self { name, durable: true, exclusive: false, auto_delete: false, arguments: OwnedTable::default() }
    }
}

/// One of a queue's lists. The greatest is served first: each priority has one for history, then one for the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LaneId(u16);

impl LaneId {
    #[inline]
    pub fn new(priority: u8, is_history: bool) -> Self {
        Self(u16::from(priority) << 1 | u16::from(is_history))
    }

    fn priority(self) -> u8 {
        (self.0 >> 1) as u8
    }

    fn is_history(self) -> bool {
        self.0 & 1 == 1
    }
}

/// Names a message once it has left its list. Tickets sort as the queue does: by lane, then by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(u64);

impl Ticket {
    const NUMBER_BITS: u32 = 55;

    fn new(lane: LaneId, number: u64) -> Self {
        Self(u64::from(!lane.0) << Self::NUMBER_BITS | number)
    }

    pub(super) fn in_stream(offset: Offset) -> Self {
        Self(offset.0)
    }

    fn lane(self) -> LaneId {
        LaneId((!self.0 >> Self::NUMBER_BITS) as u16)
    }

    #[inline]
    pub fn after(self, count: u32) -> Self {
        Self(self.0 + u64::from(count))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// With a consumer.
    Out,
    /// Ready again, ahead of its list.
    Returned,
    /// On its way to the dead-letter exchange.
    Dying(Reason),
}

/// Messages that have left their list and are not yet settled. They have consecutive tickets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    pub run: Run,
    pub status: Status,
    /// How often they have come back.
    pub returns: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Lane {
    pub list: List,
    /// How many have ever left the list.
    taken: u64,
    /// Until `taken` reaches this, a message may have been delivered just before a crash.
    suspect: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Queue {
    pub spec: QueueSpec,
    pub(super) lanes: BTreeMap<LaneId, Box<Lane>>,
    pub(super) held: BTreeMap<Ticket, Held>,
    /// Durable before the first delivery, because deliveries themselves wait for no commit.
    pub(super) being_read: bool,
    /// The bindings that have brought their history for `x-start`, even if they have gone since.
    pub(in crate::broker) brought: BTreeSet<Arc<Brought>>,
    #[serde(skip)]
    pub(super) live: Live,
}

/// What is derived from the rest, or ends with the process.
#[derive(Debug, Default)]
pub(super) struct Live {
    pub rules: Rules,
    /// An exclusive or nameless queue has none.
    pub topic: Option<Arc<str>>,
    pub returned: BTreeSet<Ticket>,
    pub dying: BTreeSet<Ticket>,
    returned_count: u64,
    returned_bytes: u64,
    out_count: u64,

    /// How many bindings are still bringing their history, which live messages wait behind.
    awaited_histories: u32,

    pub owner: Option<SessionId>,
    /// In the order that they came.
    pub consumers: Vec<ConsumerId>,
    /// The consumers that may have room: by priority, then by whose turn it is.
    pub turns: VecDeque<(i64, ConsumerId)>,
    /// The one consumer that is served, where the queue asks for that.
    pub active: Option<ConsumerId>,
    /// Whether a consumer of higher priority waits for the active one to settle what it holds.
    pub is_handing_over: bool,
    /// How many messages of high priority a quorum queue has given out since one of normal priority.
    pub high_streak: u32,
    /// Those who asked for a message while the head of the queue was not at hand.
    pub getters: Vec<Bell>,
    /// The commit that set `being_read`.
    pub read_since: CommitId,
    pub last_used: Timestamp,
    pub alarm: Option<Timestamp>,
    pub stirred: bool,
    pub wants_page: bool,
    pub has_dead_letters: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum QueueChange {
    Declared(QueueId, Box<QueueSpec>),
    Deleted(QueueId),
    /// Each queue with the lane in which it takes the run.
    Enqueued(SmallVec<[(QueueId, LaneId); 2]>, Run),
    Moved(QueueId, Move),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Move {
    /// The head of a list leaves it, with the lane's next tickets. With no status, it is settled at once.
    Taken {
        lane: LaneId,
        run: Run,
        status: Option<Status>,
    },
    /// With no status, the messages are settled.
    Marked {
        ticket: Ticket,
        count: u32,
        status: Option<Status>,
    },
    /// Messages that never joined a list die at the door.
    TurnedAway {
        run: Run,
    },
    PagedOut {
        lane: LaneId,
        offset: Offset,
    },
    Purged,
    BeingRead(bool),
    /// The daemon died while the queue was being read.
    Interrupted,
    /// Messages that were out are ready again, without having been sent.
    Recalled {
        ticket: Ticket,
        count: u32,
    },
    /// A binding has brought its history, and will not do so again.
    Started(Arc<Brought>),
}

impl From<QueueChange> for Change {
    fn from(change: QueueChange) -> Self {
        Self::Queue(change)
    }
}

/// The messages that are next in line.
pub(super) struct Head<'a> {
    pub ticket: Ticket,
    pub run: &'a Run,
    /// `None` while they are still in their list.
    pub returns: Option<u32>,
    /// How many, from the first, may have been delivered before.
    pub seen: u64,
}

impl State {
    pub(in crate::broker) fn apply_to_queues(&mut self, change: QueueChange) {
        match change {
            QueueChange::Declared(id, spec) => {
                self.next.queue = id.0 + 1;
                let (lanes, held, brought, live) = Default::default();
                self.queues.insert(id, Queue { spec: *spec, lanes, held, being_read: false, brought, live });
                self.index_queue(id);
            }
            QueueChange::Deleted(id) => {
                let Queue { spec, live, .. } = self.queues.remove(&id).expect("the queue exists");
                if !spec.is_nameless() {
                    self.host(&spec.name.vhost).queues.remove(&spec.name.name);
                }
                live.topic.and_then(|topic| self.faces.remove(&topic));
            }
            QueueChange::Enqueued(queues, run) => {
                for (id, lane) in queues {
                    self.queues.row(&id).lanes.entry(lane).or_default().list.push(&run);
                }
            }
            QueueChange::Moved(id, change) => self.queues.row(&id).apply(change),
        }
    }

    pub(in crate::broker) fn index_queues(&mut self) {
        self.queues.sorted_keys().into_iter().for_each(|id| self.index_queue(id));
    }

    fn index_queue(&mut self, id: QueueId) {
        let queue = self.queues.unsaved_row(&id);
        queue.live.rules = Rules::new(&queue.spec).expect("the arguments were checked when the queue was declared");
        std::mem::take(&mut queue.held).into_iter().for_each(|(ticket, held)| queue.hold(ticket, held));
        if queue.spec.is_nameless() {
            return;
        }
        queue.live.topic = (!queue.spec.exclusive).then(|| queue.spec.name.topic().into());
        self.faces.extend(queue.live.topic.clone().zip(Some(Target::Queue(id))));
        let Name { vhost, name, .. } = queue.spec.name.clone();
        self.host(&vhost).queues.insert(name, id);
    }
}

impl Queue {
    pub fn kind(&self) -> QueueType {
        self.live.rules.kind
    }

    pub(super) fn refuse_if_stream(&self, operation: &str) -> Result<(), Refusal> {
        let refusal = || Refusal::Unsupported(format!("{operation} not supported by stream queues {}", self.spec.name));
        if self.kind() == QueueType::Stream { Err(refusal()) } else { Ok(()) }
    }

    /// The name of the topic that keeps what is sent straight to it.
    pub fn topic(&self) -> Option<&str> {
        self.live.topic.as_deref()
    }

    /// From when a new binding brings the history that it matches.
    pub(in crate::broker) fn start(&self, now: Timestamp) -> Option<Timestamp> {
        read_start(self.spec.arguments.view().get("x-start")?, now).ok()
    }

    pub(in crate::broker) fn awaited_histories(&mut self) -> &mut u32 {
        &mut self.live.awaited_histories
    }

    /// How long a consumer may hold a delivery.
    pub fn consumer_timeout(&self) -> Duration {
        self.live.rules.consumer_timeout
    }

    pub fn ready(&self) -> u64 {
        self.live.returned_count + self.lanes.values().map(|lane| lane.list.count()).sum::<u64>()
    }

    /// Of the bodies that are ready.
    pub fn ready_bytes(&self) -> u64 {
        self.live.returned_bytes + self.lanes.values().map(|lane| lane.list.bytes()).sum::<u64>()
    }

    pub fn unacked(&self) -> u64 {
        self.live.out_count
    }

    pub fn consumer_count(&self) -> usize {
        self.live.consumers.len()
    }

    /// `None` if nothing is ready, or if the next message is not at hand: its page is not in memory, or history is still to come.
    #[inline]
    pub(super) fn head(&self) -> Option<Head<'_>> {
        let is_open = |id: &LaneId| id.is_history() || self.live.awaited_histories == 0;
        let mut waiting = self.lanes.iter().rev().filter(|(id, lane)| lane.list.count() > 0 && is_open(id));
        let mut listed = waiting.next();
        // A quorum queue lets one normal message through after every two of high priority.
        if self.live.high_streak >= 2 {
            listed = listed.into_iter().chain(waiting).find(|(id, _)| id.priority() == 0).or(listed);
        }
        let returned = self.live.returned.first().copied();
        if let Some(ticket) = returned.filter(|ticket| listed.is_none_or(|(&lane, _)| ticket.lane() >= lane)) {
            let held = &self.held[&ticket];
            return Some(Head { ticket, run: &held.run, returns: Some(held.returns), seen: u64::MAX });
        }
        let (&id, lane) = listed?;
        let (ticket, seen) = (Ticket::new(id, lane.taken), lane.suspect.saturating_sub(lane.taken));
        Some(Head { ticket, run: lane.list.front()?, returns: None, seen })
    }

    /// The change that gives the first `count` messages of `head` this status.
    pub(super) fn take(head: &Head<'_>, count: u32, status: Option<Status>) -> Move {
        match head.returns {
            Some(_) => Move::Marked { ticket: head.ticket, count, status },
            None => Move::Taken { lane: head.ticket.lane(), run: head.run.part(0, count), status },
        }
    }

    /// The held messages among which is `ticket`, and how many of them come before it.
    pub(super) fn held_at(&self, ticket: Ticket) -> Option<(&Held, u32)> {
        let (first, held) = self.held.range(..=ticket).next_back()?;
        (ticket < first.after(held.run.count)).then(|| (held, (ticket.0 - first.0) as u32))
    }

    pub(super) fn held_as(&self, status: Status) -> impl Iterator<Item = (Ticket, u32)> {
        self.held.iter().filter(move |(_, held)| held.status == status).map(|(&ticket, held)| (ticket, held.run.count))
    }

    pub(super) fn wanted_page(&self) -> Option<Offset> {
        self.lanes.values().rev().find_map(|lane| lane.list.wanted_page())
    }

    pub(in crate::broker) fn add_owed(&self, owed: &mut Owed) {
        self.held.values().for_each(|held| owed.add(held.run.partition, held.run.offsets()));
        self.lanes.values().for_each(|lane| lane.list.add_owed(owed));
    }

    fn apply(&mut self, change: Move) {
        match change {
            Move::Taken { lane, run, status } => {
                self.lanes.entry(lane).or_default().list.pop(&run);
                if self.kind() == QueueType::Quorum {
                    self.live.high_streak =
                        if lane.priority() > 0 { self.live.high_streak.saturating_add(run.count) } else { 0 };
                }
                self.issue(lane, run, status);
            }
            Move::TurnedAway { run } => {
                // It takes tickets without leaving the list, so the mark of what is suspect moves along.
                self.lanes.entry(LaneId::default()).or_default().suspect += u64::from(run.count);
                self.issue(LaneId::default(), run, Some(Status::Dying(Reason::MaxLength)));
            }
            Move::Marked { ticket, count, status } => {
                self.mark(ticket, count, status, status == Some(Status::Returned))
            }
            Move::Recalled { ticket, count } => self.mark(ticket, count, Some(Status::Returned), false),
            Move::Started(binding) => _ = self.brought.insert(binding),
            Move::PagedOut { lane, offset } => self.lanes.entry(lane).or_default().list.page_out(offset),
            Move::Purged => {
                self.lanes.values_mut().for_each(|lane| (lane.list, lane.suspect) = Default::default());
                self.live.returned.clone().into_iter().for_each(|ticket| _ = self.release(ticket));
            }
            Move::BeingRead(being_read) => self.being_read = being_read,
            Move::Interrupted => {
                self.being_read = false;
                self.lanes.values_mut().for_each(|lane| lane.suspect = lane.taken + lane.list.count());
            }
        }
    }

    fn mark(&mut self, mut ticket: Ticket, count: u32, status: Option<Status>, is_a_return: bool) {
        let end = ticket.after(count);
        while ticket < end {
            let Held { run, returns, .. } = self.carve(ticket, (end.0 - ticket.0) as u32);
            let next = ticket.after(run.count);
            if let Some(status) = status {
                self.hold(ticket, Held { run, status, returns: returns.saturating_add(is_a_return.into()) });
            }
            ticket = next;
        }
    }

    /// Gives a run the lane's next tickets.
    fn issue(&mut self, id: LaneId, run: Run, status: Option<Status>) {
        let lane = self.lanes.entry(id).or_default();
        let ticket = Ticket::new(id, lane.taken);
        lane.taken += u64::from(run.count);
        if let Some(status) = status {
            self.hold(ticket, Held { run, status, returns: 0 });
        }
    }

    /// Takes up to `most` messages out of the held run that `ticket` is in.
    fn carve(&mut self, ticket: Ticket, most: u32) -> Held {
        let (_, before) = self.held_at(ticket).expect("the messages are held");
        let first = Ticket(ticket.0 - u64::from(before));
        let whole = self.release(first);
        let count = most.min(whole.run.count - before);
        if count == whole.run.count {
            return whole;
        }
        let part = |skipped, count| Held { run: whole.run.part(skipped, count), ..whole };
        for (skipped, count) in [(0, before), (before + count, whole.run.count - before - count)] {
            if count > 0 {
                self.hold(first.after(skipped), part(skipped, count));
            }
        }
        part(before, count)
    }

    fn hold(&mut self, ticket: Ticket, held: Held) {
        let (live, count) = (&mut self.live, u64::from(held.run.count));
        match held.status {
            Status::Out => live.out_count += count,
            Status::Dying(_) => _ = live.dying.insert(ticket),
            Status::Returned => {
                live.returned.insert(ticket);
                live.returned_count += count;
                live.returned_bytes += held.run.bytes();
            }
        }
        self.held.insert(ticket, held);
    }

    fn release(&mut self, ticket: Ticket) -> Held {
        let held = self.held.remove(&ticket).expect("the messages are held");
        let (live, count) = (&mut self.live, u64::from(held.run.count));
        match held.status {
            Status::Out => live.out_count -= count,
            Status::Dying(_) => _ = live.dying.remove(&ticket),
            Status::Returned => {
                live.returned.remove(&ticket);
                live.returned_count -= count;
                live.returned_bytes -= held.run.bytes();
            }
        }
        held
    }
}
