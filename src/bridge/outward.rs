//! The one delivery loop for every destination outside Weir. It waits; `Schedule` decides.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::{
    destination::{Destination, Failure, Outcome, Parcel},
    feed::{Chunk, Feed},
    health::Health,
    ledger::Ledger,
    schedule::{Call, Schedule},
};
use crate::broker::Shard;

/// Also the longest that a stop waits for the calls under way.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);

type Answered = (Call<Parcel>, Outcome);

pub struct Delivery<D> {
    destination: Arc<D>,
    /// What has been read and is not yet in the schedule.
    chunk: Option<Chunk>,
    schedule: Schedule<Parcel>,
    calls: JoinSet<Answered>,
    ledger: Ledger,
    health: Health,
}

impl<D: Destination> Delivery<D> {
    pub fn new(destination: D, ledger: Ledger) -> Self {
        Self {
            destination: destination.into(),
            chunk: None,
            schedule: Schedule::new(D::CAPACITY),
            calls: JoinSet::new(),
            ledger,
            health: Health::default(),
        }
    }

    /// Delivers until `stop`, then sees the calls under way to their end, so that the next run repeats none of them.
    pub async fn run(mut self, shard: &Shard, feed: Feed, stop: &CancellationToken) {
        // As a stream, a read goes on from where it was whenever something else has woken the loop first.
        let mut chunks = pin!(stream::repeat(&feed).then(Feed::next));
        while !stop.is_cancelled() {
            let now = Instant::now();
            self.start_calls(now);
            self.ledger.post();
            let deadline = self.schedule.deadline(now);
            tokio::select! {
                Some(answered) = self.calls.join_next() => self.finish_calls(answered),
                Some(chunk) = chunks.next(), if self.chunk.is_none() && self.has_room() => {
                    chunk.passed_over().for_each(|offsets| self.ledger.settle(chunk.origin.partition, offsets));
                    self.chunk = Some(chunk);
                }
                () = tokio::time::sleep_until(deadline.unwrap_or(now).into()), if deadline.is_some() => {}
                () = shard.until_room(), if self.ledger.awaits_room() => self.ledger.post(),
                () = stop.cancelled() => {}
            }
        }
        while let Some(answered) = self.calls.join_next().await {
            self.finish_calls(answered);
        }
    }

    fn has_room(&self) -> bool {
        self.schedule.has_room() && !self.ledger.awaits_room()
    }

    fn start_calls(&mut self, now: Instant) {
        loop {
            self.fill_schedule();
            let Some(call) = self.schedule.next_call(now) else { return };
            self.calls.spawn(attempt(self.destination.clone(), call));
        }
    }

    fn fill_schedule(&mut self) {
        while self.has_room() {
            let Some(parcel) = self.chunk.as_mut().and_then(Chunk::take) else {
                self.chunk = None;
                return;
            };
            let (load, weight) = (self.destination.measure(&parcel), parcel.record.weight());
            self.ledger.open(&parcel);
            self.schedule.admit(parcel, load, weight);
        }
    }

    /// Takes in one answer, and all others that have come.
    fn finish_calls(&mut self, first: Result<Answered, JoinError>) {
        let now = Instant::now();
        for answered in std::iter::once(first).chain(std::iter::from_fn(|| self.calls.try_join_next())) {
            let (call, outcome) = answered.expect("a call is never aborted");
            let setback = setback_in(&outcome);
            self.health.note_call(setback, now);
            if setback.is_some() {
                self.ledger.count_failed_call();
            }
            for settled in self.schedule.finish(call, outcome, now) {
                if let Some(reason) = &settled.refusal {
                    self.health.note_refusal(&settled.item, reason, now);
                }
                self.ledger.close(settled);
            }
        }
        self.ledger.post();
    }
}

async fn attempt(destination: Arc<impl Destination>, call: Call<Parcel>) -> Answered {
    let parcels: Vec<_> = call.items().collect();
    let outcome = tokio::time::timeout(ATTEMPT_TIMEOUT, destination.send(&parcels)).await;
    (call, outcome.unwrap_or_else(|_| Err(Failure::TryAgain(format!("no answer in {ATTEMPT_TIMEOUT:?}")))))
}

/// Why some of the call must be repeated, if it must.
fn setback_in(outcome: &Outcome) -> Option<&Failure> {
    let of_entries = outcome.iter().flatten().filter_map(|verdict| verdict.as_ref().err());
    outcome.as_ref().err().into_iter().chain(of_entries).find(|failure| matches!(failure, Failure::TryAgain(_)))
}
