//! Tells the log how a destination fares, without a line for each of a thousand failures.

use std::time::{Duration, Instant};

use super::destination::{Failure, Parcel};

const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Health {
    setbacks: Warnings,
    refusals: Warnings,
    /// Whether the log's last word on the destination is that it fails.
    said_to_fail: bool,
}

impl Health {
    pub fn note_call(&mut self, setback: Option<&Failure>, now: Instant) {
        match setback {
            Some(error) if self.setbacks.is_due(now) => {
                tracing::warn!(%error, "cannot deliver; will try again");
                self.said_to_fail = true;
            }
            None if std::mem::take(&mut self.said_to_fail) => tracing::info!("delivering again"),
            _ => {}
        }
    }

    pub fn note_refusal(&mut self, parcel: &Parcel, error: &str, now: Instant) {
        if self.refusals.is_due(now) {
            tracing::warn!(source = parcel.source(), error, "a record was refused for good, and is a dead letter");
        }
    }
}

#[derive(Default)]
struct Warnings {
    last: Option<Instant>,
}

impl Warnings {
    fn is_due(&mut self, now: Instant) -> bool {
        self.last.take_if(|last| now - *last >= BETWEEN_WARNINGS);
        let due = self.last.is_none();
        self.last.get_or_insert(now);
        due
    }
}
