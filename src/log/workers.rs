//! The threads that write segments and checkpoints, so that files sync side by side.

use std::{sync::mpsc, thread};

use super::{Stripe, frame::Blocks};

const SEGMENT_WRITERS: usize = 4;

type Job = Box<dyn FnOnce(&mut Blocks) + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    Own,
    /// Every job runs at once on the caller's thread, so that a test's faults fall the same way each time.
    None,
}

/// Jobs in one line run in order.
#[derive(Clone, Copy)]
pub enum Line {
    Segment(Stripe),
    /// Checkpoints and removals.
    Chores,
}

pub struct Workers {
    threads: Threads,
    /// Each is started by its first job. The log bounds how many jobs it hands out.
    lines: [Option<(mpsc::Sender<Job>, thread::JoinHandle<()>)>; SEGMENT_WRITERS + 1],
}

impl Workers {
    pub fn new(threads: Threads) -> Self {
        Self { threads, lines: Default::default() }
    }

    pub fn run(&mut self, line: Line, job: impl FnOnce(&mut Blocks) + Send + 'static) {
        if self.threads == Threads::None {
            return job(&mut Blocks::default());
        }
        let (place, name) = match line {
            Line::Segment(stripe) => (stripe.0 as usize % SEGMENT_WRITERS, "weir-segments"),
            Line::Chores => (SEGMENT_WRITERS, "weir-chores"),
        };
        let (jobs, _) = self.lines[place].get_or_insert_with(|| {
            let (jobs, inbox) = mpsc::channel::<Job>();
            let work = move || {
                let mut blocks = Blocks::default();
                inbox.into_iter().for_each(|job| job(&mut blocks));
            };
            (jobs, thread::Builder::new().name(name.into()).spawn(work).expect("a thread can be started"))
        });
        jobs.send(Box::new(job)).expect("a worker outlives its line");
    }

    /// Waits for every job.
    pub fn finish(&mut self) {
        for (jobs, thread) in self.lines.iter_mut().filter_map(Option::take) {
            drop(jobs);
            thread.join().expect("a worker does not panic");
        }
    }
}
