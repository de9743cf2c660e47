//! Publisher confirms, each held until its commit is durable.

use std::collections::VecDeque;

use super::reply::Reply;
use crate::log::CommitId;

/// One answer for consecutive publishes on a channel.
#[derive(Clone, Copy, Debug)]
struct Verdict {
    channel: u16,
    last_tag: u64,
    multiple: bool,
    ack: bool,
}

/// Answers leave in the order of their tags, so `multiple` never covers more than it should.
#[derive(Debug, Default)]
pub struct Confirms {
    /// Those of the publishes that the broker is taking now.
    fresh: Vec<Verdict>,
    held: VecDeque<(CommitId, Verdict)>,
}

impl Confirms {
    #[inline]
    pub fn add(&mut self, channel: u16, tag: u64, ack: bool) {
        match self.fresh.last_mut().filter(|last| (last.channel, last.ack) == (channel, ack)) {
            Some(last) => (last.last_tag, last.multiple) = (tag, true),
            None => self.fresh.push(Verdict { channel, last_tag: tag, multiple: false, ack }),
        }
    }

    /// Holds the answers just added until the commit that `commit` asks for.
    pub fn hold(&mut self, commit: impl FnOnce() -> CommitId) {
        if !self.fresh.is_empty() {
            let commit = commit();
            self.held.extend(self.fresh.drain(..).map(|verdict| (commit, verdict)));
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.held.is_empty()
    }

    /// Writes the answers whose commits are no later than `durable`.
    pub fn release(&mut self, durable: CommitId, out: &mut Vec<u8>) {
        while let Some((_, verdict)) = self.held.pop_front_if(|(commit, _)| *commit <= durable) {
            let Verdict { channel, last_tag, multiple, ack } = verdict;
            match self.held.front_mut() {
                Some((commit, next)) if *commit <= durable && (next.channel, next.ack) == (channel, ack) => {
                    next.multiple = true
                }
                _ => Reply::Confirm { tag: last_tag, multiple, ack }.put(out, channel),
            }
        }
    }
}
