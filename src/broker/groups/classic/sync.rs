//! The second half of a rebalance: handing out the leader's assignment.

use std::collections::HashMap;
use std::time::Instant;

use bytes::Bytes;

use super::member::Waiting;
use super::messages::answer;
use super::{ClassicGroup, Generation, GroupState, Reply, Sync, Synced};
use crate::broker::groups::GroupError;

impl ClassicGroup {
    /// `room` is how many more bytes the group may take.
    pub fn sync(&mut self, sync: &Sync, reply: Reply<Synced>, room: usize, now: Instant) {
        let brings_plan =
            self.state == GroupState::CompletingRebalance && sync.identity.member_id == self.generation.leader;
        if let Err(error) = self.check_sync(sync, brings_plan, room) {
            return answer(reply, Err(error));
        }
        let member = self.members.get_mut(sync.identity.member_id).expect("the member was checked");
        member.owes_sync = false;
        if self.state == GroupState::Stable {
            member.renew_session(now);
            return answer(reply, Ok(synced(&self.generation, &member.assignment)));
        }
        member.wait(Waiting::Sync(reply), now);
        if brings_plan {
            self.assign(&sync.assignments, now);
        }
    }

    fn check_sync(&mut self, sync: &Sync, brings_plan: bool, room: usize) -> Result<(), GroupError> {
        self.current_member(sync.identity, sync.generation)?;
        if sync.protocol_type.is_some_and(|claimed| claimed != self.generation.protocol_type)
            || sync.protocol.is_some_and(|claimed| claimed != self.generation.protocol)
        {
            return Err(GroupError::InconsistentProtocol);
        }
        if self.state == GroupState::PreparingRebalance {
            return Err(GroupError::RebalanceInProgress);
        }
        if brings_plan {
            let freed: usize = self.members.values().map(|member| member.assignment.len()).sum();
            if sync.assignments.values().map(Bytes::len).sum::<usize>() > room + freed {
                return Err(GroupError::Full);
            }
        }
        Ok(())
    }

    fn assign(&mut self, plan: &HashMap<&str, Bytes>, now: Instant) {
        for (member_id, member) in &mut self.members {
            member.assignment = plan.get(member_id.as_str()).cloned().unwrap_or_default();
            if let Waiting::Sync(reply) = member.release(now) {
                answer(reply, Ok(synced(&self.generation, &member.assignment)));
            }
        }
        self.state = GroupState::Stable;
        self.save();
    }
}

fn synced(generation: &Generation, assignment: &Bytes) -> Synced {
    Synced {
        protocol_type: generation.protocol_type.clone(),
        protocol: generation.protocol.clone(),
        assignment: assignment.clone(),
    }
}
