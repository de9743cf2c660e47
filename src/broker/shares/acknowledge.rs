//! What members say of the records that they hold.

use std::ops::Range;

use super::{ShareError, Sharer};
use crate::{
    broker::{Broker, queues::Outcome},
    log::PartitionId,
    record::Offset,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Settle(Outcome),
    /// The member needs more time, so its lock starts again.
    Renew,
}

#[derive(Clone, Debug)]
pub struct Acknowledgement {
    pub offsets: Range<Offset>,
    pub verdict: Verdict,
}

impl Broker {
    /// Takes all of a member's acknowledgements for one partition, or none of them.
    pub fn acknowledge_shared(
        &mut self,
        who: &Sharer,
        partition: PartitionId,
        acknowledgements: &[Acknowledgement],
    ) -> Result<(), ShareError> {
        if acknowledgements.windows(2).any(|pair| pair[0].offsets.end > pair[1].offsets.start) {
            return Err(ShareError::Invalid("acknowledgements must be in order, and must not overlap"));
        }
        let place = self.state.shares.partition(&who.group, partition).ok_or(ShareError::UnknownPartition)?;
        // As in Kafka, it is no error to speak of records that the whole group has left behind.
        let start = self.progress_at(partition, place).start;
        let current = acknowledgements.iter().map(|it| (it.offsets.start.max(start)..it.offsets.end, it.verdict));
        let current = current.filter(|(offsets, _)| !offsets.is_empty());
        for (offsets, _) in current.clone() {
            if offsets.start < place.cursor && offsets.end > place.cursor {
                return Err(ShareError::Invalid("an acknowledgement reaches past the records that were delivered"));
            }
            if !self.sharing.locks.are_all_held_by(place.queue, offsets, &who.member) {
                return Err(ShareError::NotHeld);
            }
        }
        for (offsets, verdict) in current {
            for lock in self.sharing.locks.carve(place.queue, offsets) {
                match verdict {
                    Verdict::Settle(outcome) => self.settle_lock(&lock, outcome),
                    Verdict::Renew => self.lock_for(who, partition, lock.first, lock.lease),
                }
            }
        }
        Ok(())
    }
}
