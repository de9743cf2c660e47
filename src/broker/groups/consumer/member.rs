//! One member: what it asks for, what it holds, and its next step toward its target.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Assignor, JOINING, Partitions};
use crate::broker::groups::GroupError;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Consumer {
    pub profile: Profile,
    pub progress: Progress,
    /// Its share in the group's assignment epoch.
    pub target: Partitions,
}

/// What a member has said of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    /// How long it may take to give up partitions.
    pub rebalance_timeout: Duration,
    pub subscription: Subscription,
}

/// The part of a profile that the targets depend on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub topics: BTreeSet<String>,
    pub pattern: Option<String>,
    pub assignor: Option<Assignor>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub assigned: Partitions,
    /// No longer assigned, but nobody else's until the member says that it has let go.
    pub revoking: Partitions,
}

impl Profile {
    /// About how many bytes it takes.
    pub fn weight(&self) -> usize {
        let Subscription { topics, pattern, .. } = &self.subscription;
        let names = [&self.instance_id, &self.rack_id, pattern].into_iter().flatten().chain(topics);
        names.chain([&self.client_id, &self.client_host]).map(|name| size_of::<String>() + name.len()).sum()
    }
}

impl Progress {
    pub fn held(&self) -> impl Iterator<Item = &(Uuid, i32)> {
        self.assigned.iter().chain(&self.revoking)
    }

    /// The previous epoch will do if the answer that ended it was lost, and the member has let go of what it should.
    pub fn check_heartbeat(&self, epoch: i32, owned: Option<&Partitions>) -> Result<(), GroupError> {
        let missed_an_answer = || {
            epoch == self.previous_epoch && epoch < self.epoch && owned.is_some_and(|it| it.is_subset(&self.assigned))
        };
        (epoch == JOINING || epoch == self.epoch || missed_an_answer()).then_some(()).ok_or(GroupError::FencedEpoch)
    }
}

impl Consumer {
    pub fn weight(&self, id: &str) -> usize {
        // Each may be in a half-empty tree node, and in the group's index.
        let partitions = self.target.len() + self.progress.assigned.len() + self.progress.revoking.len();
        size_of::<Self>() + id.len() + self.profile.weight() + partitions * 3 * size_of::<(Uuid, i32)>()
    }

    pub fn has_reached(&self, assignment_epoch: i32) -> bool {
        // Within an epoch a member is given nothing but its target, so counting is enough.
        self.progress.epoch == assignment_epoch && self.progress.assigned.len() == self.target.len()
    }

    /// The step that it can take now, if any. A member that does not say what it `owned` is taken to have kept all.
    pub fn step(
        &self,
        assignment_epoch: i32,
        owned: Option<&Partitions>,
        is_free: impl Fn(&(Uuid, i32)) -> bool,
    ) -> Option<Progress> {
        let now = &self.progress;
        let still_owns = |some: &Partitions| owned.map_or(!some.is_empty(), |owned| !owned.is_disjoint(some));
        if self.has_reached(assignment_epoch) || still_owns(&now.revoking) {
            return None;
        }
        let (mut assigned, revoking): (Partitions, Partitions) =
            now.assigned.iter().partition(|&partition| self.target.contains(partition));
        if still_owns(&revoking) {
            return Some(Progress { assigned, revoking, ..*now });
        }
        assigned.extend(self.target.iter().filter(|&it| is_free(it) || now.revoking.contains(it)));
        let previous_epoch = if now.epoch == assignment_epoch { now.previous_epoch } else { now.epoch };
        let next = Progress { epoch: assignment_epoch, previous_epoch, assigned, revoking: Partitions::new() };
        (next != *now).then_some(next)
    }
}
