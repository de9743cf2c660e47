//! How hard to press a destination.

use std::time::{Duration, Instant};

const CALLS_AT_FIRST: usize = 16;
const CALLS_MAX: usize = 256;
const BACKOFF_MIN: Duration = Duration::from_millis(50);
const BACKOFF_MAX: Duration = Duration::from_secs(30);

/// How long to wait after this many failures in a row.
pub(super) fn backoff(failures: u32) -> Duration {
    BACKOFF_MIN.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(BACKOFF_MAX)
}

/// Each answered call allows one more at a time, and each failed one half as many, after a pause. So a throttled
/// destination gets about what it will take, and a dead one a single call now and then.
pub(super) struct Pace {
    calls_allowed: usize,
    pauses_in_a_row: u32,
    paused_until: Option<Instant>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { calls_allowed: CALLS_AT_FIRST, pauses_in_a_row: 0, paused_until: None }
    }
}

impl Pace {
    pub fn allows(&self, calls_in_flight: usize, now: Instant) -> bool {
        calls_in_flight < self.calls_allowed && self.pause(now).is_none()
    }

    /// The end of the pause, while it lasts.
    pub fn pause(&self, now: Instant) -> Option<Instant> {
        self.paused_until.filter(|&until| now < until)
    }

    /// How many calls' worth of records should be waiting. A failing destination needs only enough to be tried.
    pub fn calls_to_prepare(&self) -> usize {
        if self.pauses_in_a_row > 0 { 1 } else { 2 * CALLS_MAX }
    }

    pub fn answered(&mut self) {
        *self = Self { calls_allowed: CALLS_MAX.min(self.calls_allowed + 1), ..Self::default() };
    }

    pub fn failed(&mut self, now: Instant) {
        self.calls_allowed = self.calls_allowed.div_ceil(2);
        // Calls that were in flight together fail together, and that is one piece of news.
        if self.pause(now).is_none() {
            self.pauses_in_a_row = self.pauses_in_a_row.saturating_add(1);
            self.paused_until = Some(now + backoff(self.pauses_in_a_row));
        }
    }
}
