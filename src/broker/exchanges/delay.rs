//! Delayed messages. Each waits as a reference, in order of when it is due; all but the newest wait on disk.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Envelope, ExchangeChange, ExchangeId, Targets};
use crate::{
    broker::{
        Broker, State,
        errands::{Fetched, Job, Kind},
        queues::{Enqueuer, Run, TTL_MILLIS_MAX, read_page, spans_of},
        topics::{Owed, PAGES, Spans},
    },
    log::Query,
    record::{Offset, OpenBatch, Record, Timestamp},
};

const PAGE_MESSAGES: usize = if cfg!(test) { 4 } else { 512 };
/// How many are routed while the lock is held once.
const RELEASED_AT_ONCE: usize = 1024;
/// With this many in memory, they are sorted into pages.
const RECENT_MAX: usize = 32 * PAGE_MESSAGES;
/// Messages that fall due together seldom lie together, so little is read beyond the one that is needed.
const READ_BYTES: usize = 32 << 10;

/// When a message is due, then the order in which it came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Turn(Timestamp, u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiting {
    address: Address,
    run: Run,
}

/// With this most messages can be routed without reading their records, which lie in another order.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Address {
    exchange: ExchangeId,
    /// `None` if it is too long to be worth a second copy.
    key: Option<Bytes>,
    copies: Option<Arc<[Bytes]>>,
    priority: Option<u8>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Schedule {
    count: u64,
    scheduled: u64,
    /// Every message up to this one has gone on.
    released: Turn,
    recent: BTreeMap<Turn, Waiting>,
    /// By the turn of each one's last message.
    pages: BTreeMap<Turn, Page>,
    /// The pages that are not in `loaded`: by their first turn, their last.
    #[serde(skip)]
    unloaded: BTreeMap<Turn, Turn>,
    #[serde(skip)]
    loaded: BTreeMap<Turn, Waiting>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Page {
    offset: Offset,
    first: Turn,
    spans: Spans,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ScheduleChange {
    Added(Timestamp, Box<Waiting>),
    /// The recent messages are now in pages, from this offset on.
    PagedOut(Offset),
    /// The next message has gone on.
    Released {
        through: Turn,
    },
}

/// What a page's key holds of each message. Its value holds the runs, as a queue's page does.
type Particulars = (Turn, Address);

enum Next<'a> {
    Message(Turn, &'a Waiting),
    Page(Turn, Offset),
}

/// How long a message asks to wait, if at all.
pub(super) fn delay_of(record: &Record<'_>) -> Option<i64> {
    let millis: f64 = str::from_utf8(record.header(b"x-delay")?).ok()?.parse().ok()?;
    Some((millis as i64).min(TTL_MILLIS_MAX)).filter(|&millis| millis > 0)
}

impl Schedule {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn apply(&mut self, change: ScheduleChange) {
        match change {
            ScheduleChange::Added(due, waiting) => {
                (self.count, self.scheduled) = (self.count + 1, self.scheduled + 1);
                // Even if the clock has gone back, it must not count as released.
                self.recent.insert(Turn(due.max(self.released.0), self.scheduled), *waiting);
            }
            ScheduleChange::PagedOut(first_page) => {
                let recent: Vec<_> = std::mem::take(&mut self.recent).into_iter().collect();
                for (place, page) in (0..).zip(recent.chunks(PAGE_MESSAGES)) {
                    let (first, last) = (page[0].0, page[page.len() - 1].0);
                    let spans = spans_of(Spans::new(), page.iter().map(|(_, waiting)| waiting.run.clone()));
                    self.pages.insert(last, Page { offset: first_page + place, first, spans });
                    self.unloaded.insert(first, last);
                }
            }
            ScheduleChange::Released { through } => {
                (self.released, self.count) = (through, self.count - 1);
                for waiting in [&mut self.recent, &mut self.loaded] {
                    while waiting
                        .first_entry()
                        .filter(|first| *first.key() <= through)
                        .map(|first| first.remove())
                        .is_some()
                    {}
                }
                while let Some(page) = self.pages.first_entry().filter(|first| *first.key() <= through) {
                    self.unloaded.remove(&page.remove().first);
                }
            }
        }
    }

    pub(super) fn index(&mut self) {
        self.unloaded = self.pages.iter().map(|(&last, page)| (page.first, last)).collect();
    }

    fn next(&self) -> Option<Next<'_>> {
        let message =
            [&self.recent, &self.loaded].into_iter().filter_map(BTreeMap::first_key_value).min_by_key(|m| m.0);
        match self.unloaded.first_key_value().filter(|&(first, _)| message.is_none_or(|(turn, _)| first < turn)) {
            Some((&first, last)) => Some(Next::Page(first, self.pages[last].offset)),
            None => message.map(|(&turn, waiting)| Next::Message(turn, waiting)),
        }
    }

    fn next_due(&self) -> Option<Timestamp> {
        self.next().map(|(Next::Message(Turn(due, _), _) | Next::Page(Turn(due, _), _))| due)
    }

    pub(in crate::broker) fn add_owed(&self, owed: &mut Owed) {
        self.recent.values().for_each(|waiting| owed.add(waiting.run.partition, waiting.run.offsets()));
        self.pages.values().for_each(|page| owed.add_page(page.offset, PAGE_MESSAGES as u64, &page.spans, true));
    }
}

impl State {
    pub(in crate::broker) fn schedule(&self) -> &Schedule {
        &self.schedule[&()]
    }
}

impl Broker {
    /// Has `exchange` route the message once its delay has passed.
    pub(in crate::broker) fn delay(
        &mut self,
        exchange: ExchangeId,
        run: Run,
        record: &Record<'_>,
        envelope: &Envelope,
    ) {
        let due = self.now.wall + delay_of(record).unwrap_or(0);
        let key = Some(run.routing_key(record)).filter(|key| key.len() <= 255).map(Bytes::copy_from_slice);
        let address = Address { exchange, key, copies: envelope.copies.clone(), priority: envelope.priority };
        let waiting = Waiting { address, run };
        self.change(ExchangeChange::Schedule(ScheduleChange::Added(due, waiting.into())));
        self.wake_at_wall(due);
        if self.state.schedule().recent.len() >= RECENT_MAX {
            let first_page = self.log.bounds(PAGES).end;
            let recent: Vec<_> = self.state.schedule().recent.clone().into_iter().collect();
            for page in recent.chunks(PAGE_MESSAGES) {
                let particulars: Vec<Particulars> = page.iter().map(|(turn, w)| (*turn, w.address.clone())).collect();
                self.write_page(&particulars, &page.iter().map(|(_, waiting)| &waiting.run).collect());
            }
            self.change(ExchangeChange::Schedule(ScheduleChange::PagedOut(first_page)));
        }
    }

    pub(in crate::broker) fn tick_delays(&mut self) {
        match self.state.schedule().next_due() {
            Some(due) if due <= self.now.wall => self.call_for(Kind::Delay),
            Some(due) => self.wake_at_wall(due),
            None => {}
        }
    }

    pub(in crate::broker) fn next_delayed(&mut self) -> Option<(Job, Query)> {
        let due = self.state.schedule().next_due()?;
        if due > self.now.wall {
            self.wake_at_wall(due);
            return None;
        }
        Some(match self.state.schedule().next()? {
            Next::Page(first, offset) => (Job::DelayPage(first), Query::new(PAGES, offset..offset + 1, 0)),
            Next::Message(_, waiting) => {
                let (run, is_needed) = (&waiting.run, !self.route_delayed(waiting, None, &mut Targets::default()));
                (
                    Job::Delayed,
                    Query::new(run.partition, run.first..if is_needed { Offset::MAX } else { run.first }, READ_BYTES),
                )
            }
        })
    }

    pub(in crate::broker) fn install_delay_page(&mut self, first: Turn, fetched: &Fetched) {
        let schedule = self.state.schedule.unsaved_row(&());
        let page = fetched.batches.iter().flat_map(OpenBatch::records).next().expect("a page stays while it is owed");
        let particulars: Vec<Particulars> =
            postcard::from_bytes(page.key.unwrap_or_default()).expect("a page reads as it was written");
        let messages = read_page(&page).flat_map(|run| (0..run.count).map(move |place| run.part(place, 1)));
        let waiting = particulars.into_iter().zip(messages).filter(|((turn, ..), _)| *turn > schedule.released);
        schedule.loaded.extend(waiting.map(|((turn, address), run)| (turn, Waiting { address, run })));
        schedule.unloaded.remove(&first);
    }

    /// Finds where a message that is due goes. Returns `false` if that takes its record, and none was given.
    fn route_delayed(
        &self,
        Waiting { address, run }: &Waiting,
        record: Option<&Record<'_>>,
        targets: &mut Targets,
    ) -> bool {
        // What waited for an exchange that has since been deleted goes nowhere.
        let Some(exchange) = self.state.exchanges.get(&address.exchange) else {
            *targets = Targets::default();
            return true;
        };
        let Some(key) = address.key.as_deref().or(record.map(|record| run.routing_key(record))) else { return false };
        let envelope = Envelope { copies: address.copies.clone(), ..Envelope::default() };
        let (vhost, blank) = (&exchange.spec.name.vhost, Record::default());
        self.state.route(vhost, Some(address.exchange), &envelope.keys(key), record.unwrap_or(&blank), false, targets);
        record.is_some() || (targets.by_keys_alone && targets.streams.is_empty())
    }

    /// Routes the messages that are due, in order, until one needs a record that is not among those fetched.
    pub(in crate::broker) fn release_delayed(&mut self, mut fetched: Fetched) {
        let (mut enqueuer, mut targets) = (Enqueuer::over_limits(), Targets::default());
        for _ in 0..RELEASED_AT_ONCE {
            let Some(Next::Message(turn, waiting)) = self.state.schedule().next() else { break };
            let record = fetched.record(waiting.run.partition, waiting.run.first);
            if turn.0 > self.now.wall || !self.route_delayed(waiting, record.as_ref(), &mut targets) {
                break;
            }
            let run = Run { enqueued: self.now.wall, was_delayed: true, ..waiting.run.clone() };
            let envelope = Envelope { priority: waiting.address.priority, ..Envelope::default() };
            enqueuer.send(self, &targets, run, &record.unwrap_or_default(), &envelope);
            self.change(ExchangeChange::Schedule(ScheduleChange::Released { through: turn }));
        }
        enqueuer.finish(self);
    }
}
