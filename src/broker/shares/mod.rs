//! Kafka's share groups, whose members take records from the same partitions and settle them one by one.
//!
//! What a group has of one partition is a nameless queue, and a cursor that feeds it as members ask for more. The
//! queue keeps the delivery counts and holds retention back. Members, sessions and locks end with the process.

mod acknowledge;
mod acquire;
mod error;
mod fetch;
pub mod limits;
mod locks;
mod members;
mod offsets;
mod saved;
mod sessions;
mod settings;

pub use acknowledge::{Acknowledgement, Verdict};
pub use acquire::{Acquired, Appetite, AtHand, Portion};
pub use error::ShareError;
pub use fetch::Patience;
pub use members::{Assignment, Member, Pulse, Standing};
pub use offsets::Progress;
pub(super) use saved::{SavedShares, ShareChange};
pub use sessions::{Sharer, Step};
pub use settings::{SHARE_SETTINGS, ShareSettings};

use super::{Broker, groups::limits::NAME_BYTES_MAX};

/// What is going on in the share groups.
#[derive(Default)]
pub(super) struct Sharing {
    members: members::Members,
    sessions: sessions::Sessions,
    locks: locks::Locks,
}

impl Broker {
    pub(super) fn sweep_shares(&mut self) {
        self.expel_silent_members();
        self.close_orphaned_sessions();
    }

    pub fn is_share_group(&self, id: &str) -> bool {
        self.state.shares.group(id).is_some()
    }

    /// In no particular order.
    pub fn share_groups(&self) -> impl Iterator<Item = &str> {
        self.state.shares.groups().map(|(id, _)| &**id)
    }

    /// Deletes a group that has no members, with all that it has taken in.
    pub fn delete_share_group(&mut self, id: &str) -> Result<(), ShareError> {
        let partitions: Vec<_> = self.idle_share_group(id)?.partitions.keys().copied().collect();
        partitions.into_iter().for_each(|partition| self.end_share_partition(id, partition));
        self.change(ShareChange::Deleted(id.into()));
        Ok(())
    }

    fn share_group(&self, id: &str) -> Result<&saved::ShareGroup, ShareError> {
        self.state.shares.group(id).ok_or(ShareError::NotFound)
    }

    fn idle_share_group(&self, id: &str) -> Result<&saved::ShareGroup, ShareError> {
        if self.share_members(id).next().is_some() { Err(ShareError::NotEmpty) } else { self.share_group(id) }
    }

    /// Makes the group if it is absent, unless another kind of group has the id.
    pub fn ensure_share_group(&mut self, id: &str) -> Result<(), ShareError> {
        check_id(id).map_err(|_| ShareError::InvalidGroupId)?;
        if self.is_share_group(id) {
            return Ok(());
        }
        if self.has_group(id) {
            return Err(ShareError::NotFound);
        }
        if !self.state.shares.has_room() {
            return Err(ShareError::Full);
        }
        self.change(ShareChange::NewEpoch(id.into()));
        Ok(())
    }
}

fn check_id(id: &str) -> Result<(), ShareError> {
    let refusal = ShareError::Invalid("a group id, member id or rack is empty or too long");
    (1..=NAME_BYTES_MAX).contains(&id.len()).then_some(()).ok_or(refusal)
}

/// Epochs wrap around to 1, since 0 and below have meanings of their own.
fn next_epoch(epoch: i32) -> i32 {
    epoch.checked_add(1).unwrap_or(1)
}
