//! Decides which records go in which call, and when. It has no socket and no clock.

mod pace;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque, hash_map},
    time::Instant,
};

use foldhash::HashMap;

use super::destination::{Capacity, Failure, Load, Outcome};
use pace::{Pace, backoff};

/// The memory that one destination's unsettled records may hold before reading stops.
const HELD_BYTES_MAX: usize = 16 << 20;
/// A call with room to spare goes at once while few such are in flight. Under load, the wait fills it.
const SLACK_CALLS_MAX: usize = 4;

/// Holds each item from `admit` until `finish` returns it as settled.
pub struct Schedule<T> {
    capacity: Capacity,
    ready: VecDeque<Entry<T>>,
    /// Entries that failed, by when they may go again.
    resting: BTreeMap<Instant, Vec<Entry<T>>>,
    resting_count: usize,
    /// The halves of refused calls. Each goes as it is, to find the entry at fault.
    suspects: Vec<Vec<Entry<T>>>,
    /// For each group whose first entry is ready, resting or in flight: the entries behind it. A call can fail in
    /// part, so only one entry of a group at a time is sure to keep its order.
    groups: HashMap<u64, VecDeque<Entry<T>>>,
    held_bytes: usize,
    calls: usize,
    slack_calls: usize,
    pace: Pace,
}

struct Entry<T> {
    item: T,
    load: Load,
    weight: usize,
    failures: u32,
}

/// The entries of one request. It must come back through `Schedule::finish`.
pub struct Call<T> {
    entries: Vec<Entry<T>>,
    slack: bool,
}

impl<T> Call<T> {
    pub fn items(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|entry| &entry.item)
    }
}

/// An item that needs no further attempt.
pub struct Settled<T> {
    pub item: T,
    /// Why the destination will never take it. `None` if it did.
    pub refusal: Option<String>,
}

impl<T> Schedule<T> {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            ready: VecDeque::new(),
            resting: BTreeMap::new(),
            resting_count: 0,
            suspects: Vec::new(),
            groups: HashMap::default(),
            held_bytes: 0,
            calls: 0,
            slack_calls: 0,
            pace: Pace::default(),
        }
    }

    /// Whether reading on would help. The backlog of a slow or dead destination stays in the log.
    pub fn has_room(&self) -> bool {
        // Answers come in bursts, so enough is kept ready to make every call again at once.
        let wanted = self.pace.calls_to_prepare() * self.capacity.entries;
        self.held_bytes < HELD_BYTES_MAX && self.ready.len() + self.resting_count < wanted
    }

    /// `weight` is the memory that the item holds.
    pub fn admit(&mut self, item: T, load: Load, weight: usize) {
        let entry = Entry { item, load, weight: weight + size_of::<Entry<T>>(), failures: 0 };
        self.held_bytes += entry.weight;
        match load.group.map(|group| self.groups.entry(group)) {
            Some(hash_map::Entry::Occupied(behind)) => behind.into_mut().push_back(entry),
            Some(hash_map::Entry::Vacant(free)) => {
                free.insert(VecDeque::new());
                self.ready.push_back(entry);
            }
            None => self.ready.push_back(entry),
        }
    }

    pub fn next_call(&mut self, now: Instant) -> Option<Call<T>> {
        while let Some(rested) = self.resting.first_entry().filter(|first| *first.key() <= now) {
            self.resting_count -= rested.get().len();
            self.ready.extend(rested.remove());
        }
        if !self.pace.allows(self.calls, now) {
            return None;
        }
        let call = self.suspects.pop().map(|entries| Call { entries, slack: false }).or_else(|| self.fill_call())?;
        self.calls += 1;
        self.slack_calls += usize::from(call.slack);
        Some(call)
    }

    /// An entry too large for any call goes alone: the destination's limit may have been raised.
    fn fill_call(&mut self) -> Option<Call<T>> {
        let mut bytes = 0;
        let fitting = self.ready.iter().take(self.capacity.entries).take_while(|entry| {
            bytes += entry.load.bytes;
            bytes <= self.capacity.bytes
        });
        let count = fitting.count().max(1);
        let slack = count == self.ready.len() && count < self.capacity.entries;
        let held_back = self.ready.is_empty() || (slack && self.slack_calls >= SLACK_CALLS_MAX);
        (!held_back).then(|| Call { entries: self.ready.drain(..count).collect(), slack })
    }

    /// When time alone may next make a call possible.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        self.pace.pause(now).or_else(|| self.resting.keys().next().copied())
    }

    pub fn finish(&mut self, call: Call<T>, outcome: Outcome, now: Instant) -> Vec<Settled<T>> {
        let Call { mut entries, slack } = call;
        self.calls -= 1;
        self.slack_calls -= usize::from(slack);
        match outcome {
            Err(Failure::TryAgain(_)) => self.pace.failed(now),
            Ok(_) | Err(Failure::Never(_)) => self.pace.answered(),
        }
        let verdicts = match outcome {
            Ok(verdicts) => verdicts,
            Err(Failure::Never(_)) if entries.len() > 1 => {
                let second_half = entries.split_off(entries.len() / 2);
                self.suspects.extend([second_half, entries]);
                return Vec::new();
            }
            Err(failure) => vec![Err(failure); entries.len()],
        };
        assert_eq!(verdicts.len(), entries.len(), "a destination must judge every entry");
        entries.into_iter().zip(verdicts).filter_map(|(entry, verdict)| self.judge(entry, verdict, now)).collect()
    }

    fn judge(&mut self, mut entry: Entry<T>, verdict: Result<(), Failure>, now: Instant) -> Option<Settled<T>> {
        let refusal = match verdict {
            Ok(()) => None,
            Err(Failure::Never(reason)) => Some(reason),
            Err(Failure::TryAgain(_)) => {
                entry.failures = entry.failures.saturating_add(1);
                self.resting_count += 1;
                self.resting.entry(now + backoff(entry.failures)).or_default().push(entry);
                return None;
            }
        };
        self.held_bytes -= entry.weight;
        if let Some(hash_map::Entry::Occupied(mut behind)) = entry.load.group.map(|group| self.groups.entry(group)) {
            match behind.get_mut().pop_front() {
                Some(next) => self.ready.push_back(next),
                None => _ = behind.remove(),
            }
        }
        Some(Settled { item: entry.item, refusal })
    }
}
