//! The first half of a rebalance: gathering the members, and choosing a protocol and a leader.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::mem;
use std::time::Instant;

use bytes::Bytes;

use super::member::{self, Member, Waiting};
use super::messages::answer;
use super::{ClassicGroup, GroupState, Identity, Join, Joined, Profile, Reply};
use crate::broker::groups::GroupError;
use crate::broker::groups::limits::{FIRST_JOIN_TIMEOUT, MEMBERS_MAX, NAME_BYTES_MAX, SESSION_TIMEOUTS};

/// How much of a client's name goes into its member id.
const ID_PREFIX_CHARS: usize = 200;

/// Who a join turns out to be from.
enum Joiner {
    Newcomer {
        member_id: String,
    },
    Known,
    /// A static member that has restarted, and takes the place of its earlier self.
    Successor {
        old_id: String,
        new_id: String,
    },
}

impl ClassicGroup {
    /// `room` is how many more bytes the group may take.
    pub fn join(&mut self, join: Join, reply: Reply<Joined>, room: usize, now: Instant) {
        match self.admit(&join, room, now) {
            Ok(Joiner::Newcomer { member_id }) => self.add(member_id, join, reply, now),
            Ok(Joiner::Known) => self.rejoin(join, reply, now),
            Ok(Joiner::Successor { old_id, new_id }) => self.succeed(&old_id, new_id, join, reply, now),
            Err(error) => answer(reply, Err(error)),
        }
    }

    fn admit(&mut self, join: &Join, room: usize, now: Instant) -> Result<Joiner, GroupError> {
        self.check_terms(join)?;
        let instance_id = join.profile.instance_id.as_deref();
        let holder = instance_id.and_then(|instance_id| self.holder_of(instance_id)).map(str::to_owned);
        let is_promised = instance_id.is_none() && self.promised_ids.contains_key(&join.member_id);
        let (joiner, replaced) = match (join.member_id.as_str(), holder) {
            ("", Some(old_id)) => {
                let replaced = self.members.get(&old_id);
                (Joiner::Successor { old_id, new_id: new_member_id(join) }, replaced)
            }
            ("", None) if self.members.len() + self.promised_ids.len() >= MEMBERS_MAX => return Err(GroupError::Full),
            ("", None) => (Joiner::Newcomer { member_id: new_member_id(join) }, None),
            (member_id, _) if is_promised => (Joiner::Newcomer { member_id: member_id.to_owned() }, None),
            (member_id, _) => (Joiner::Known, Some(&*self.member(Identity { member_id, instance_id })?)),
        };
        let freed = replaced.map_or(0, |member| member::weight(&join.member_id, &member.profile));
        if member::weight(&join.member_id, &join.profile) > room + freed {
            return Err(GroupError::Full);
        }
        match joiner {
            Joiner::Newcomer { member_id } if join.takes_id_first && instance_id.is_none() && !is_promised => {
                self.promised_ids.insert(member_id.clone(), now + join.profile.session_timeout);
                Err(GroupError::MemberIdRequired(member_id))
            }
            joiner => Ok(joiner),
        }
    }

    fn check_terms(&self, join: &Join) -> Result<(), GroupError> {
        let Profile { session_timeout, instance_id, protocols, .. } = &join.profile;
        if !SESSION_TIMEOUTS.contains(session_timeout) {
            return Err(GroupError::InvalidSessionTimeout);
        }
        let mut names = protocols.iter().map(|it| &it.name).chain(instance_id).chain([&join.protocol_type]);
        if names.any(|name| name.len() > NAME_BYTES_MAX) {
            return Err(GroupError::NameTooLong);
        }
        let fits = match self.state {
            GroupState::Empty => !join.protocol_type.is_empty() && !protocols.is_empty(),
            _ => {
                let shared = self.shared_protocols();
                join.protocol_type == self.generation.protocol_type
                    && protocols.iter().any(|protocol| shared.contains(protocol.name.as_str()))
            }
        };
        fits.then_some(()).ok_or(GroupError::InconsistentProtocol)
    }

    fn add(&mut self, member_id: String, join: Join, reply: Reply<Joined>, now: Instant) {
        let mut member = Member::new(join.profile, Bytes::new(), now);
        member.wait(Waiting::Join(reply), now);
        member.expires = Some(now + FIRST_JOIN_TIMEOUT);
        self.promised_ids.remove(&member_id);
        if self.state == GroupState::Empty {
            // The founder waits for nobody: there is no initial rebalance delay.
            self.generation.protocol_type = join.protocol_type;
            self.members.insert(member_id, member);
            self.complete_joins(now);
        } else {
            self.members.insert(member_id, member);
            self.rebalance(now);
        }
    }

    fn rejoin(&mut self, join: Join, reply: Reply<Joined>, now: Instant) {
        let member = self.members.get_mut(&join.member_id).expect("the member was admitted");
        let unchanged = member.profile.protocols == join.profile.protocols;
        let lost_its_answer = match self.state {
            GroupState::CompletingRebalance => unchanged,
            // A leader joins again to ask for a rebalance, as when a topic has gained partitions.
            GroupState::Stable => unchanged && join.member_id != self.generation.leader,
            _ => false,
        };
        if lost_its_answer {
            member.renew_session(now);
            return answer(reply, Ok(self.joined(&join.member_id)));
        }
        member.profile = Profile { instance_id: member.profile.instance_id.take(), ..join.profile };
        member.wait(Waiting::Join(reply), now);
        self.rebalance(now);
    }

    fn succeed(&mut self, old_id: &str, new_id: String, join: Join, reply: Reply<Joined>, now: Instant) {
        let mut old = self.members.remove(old_id).expect("the member was admitted");
        old.refuse(GroupError::FencedInstance, now);
        self.members.insert(new_id.clone(), Member::new(join.profile, old.assignment, now));
        let was_leader = self.generation.leader == old_id;
        if was_leader {
            self.generation.leader.clone_from(&new_id);
        }
        if self.state != GroupState::Stable || self.elect_protocol() != self.generation.protocol {
            self.members.get_mut(&new_id).expect("just inserted").wait(Waiting::Join(reply), now);
            return self.rebalance(now);
        }
        self.save();
        let mut joined = self.joined(&new_id);
        if was_leader && join.can_skip_assignment {
            joined.skip_assignment = true;
        } else if was_leader {
            // A stable group would ignore its new assignment, so it is left to think that it follows.
            joined.generation.leader = old_id.to_owned();
            joined.members.clear();
        }
        answer(reply, Ok(joined));
    }

    /// Opens a round of joins unless one is open, and completes it if nobody is missing.
    pub(super) fn rebalance(&mut self, now: Instant) {
        if mem::replace(&mut self.state, GroupState::PreparingRebalance) != GroupState::PreparingRebalance {
            self.round_ends = Some(now + self.rebalance_timeout());
            for member in self.members.values_mut() {
                member.owes_sync = false;
                if member.awaits_assignment() {
                    member.refuse(GroupError::RebalanceInProgress, now);
                }
            }
        }
        let all_joined = self.promised_ids.is_empty() && self.members.values().all(Member::has_joined);
        if all_joined || self.members.is_empty() {
            self.complete_joins(now);
        }
    }

    /// Starts the next generation with those that have joined. A static member keeps its place until its session ends.
    pub(super) fn complete_joins(&mut self, now: Instant) {
        self.evict(now, |member| !member.has_joined() && !member.is_static());
        if self.members.is_empty() {
            self.start_generation(String::new(), String::new());
            (self.state, self.round_ends) = (GroupState::Empty, None);
            return self.save();
        }
        let Some(leader) = self.elect_leader() else {
            // Only absent static members are left. Wait for one of them to return, or for their sessions to end.
            self.round_ends = Some(now + self.rebalance_timeout().max(*SESSION_TIMEOUTS.start()));
            return;
        };
        self.start_generation(self.elect_protocol(), leader);
        (self.state, self.round_ends) = (GroupState::CompletingRebalance, Some(now + self.rebalance_timeout()));
        let mut replies = Vec::new();
        for (member_id, member) in &mut self.members {
            member.owes_sync = true;
            if let Waiting::Join(reply) = member.release(now) {
                replies.push((member_id.clone(), reply));
            }
        }
        for (member_id, reply) in replies {
            answer(reply, Ok(self.joined(&member_id)));
        }
    }

    fn start_generation(&mut self, protocol: String, leader: String) {
        // A negative generation means "not a member", so the count starts again rather than overflow.
        self.generation.number = self.generation.number.checked_add(1).unwrap_or(1);
        self.generation.protocol = protocol;
        self.generation.leader = leader;
    }

    /// The lead stays where it is if it can, since sticky assignors remember their last plan.
    fn elect_leader(&self) -> Option<String> {
        let mut candidates = self.members.get_key_value(&self.generation.leader).into_iter().chain(&self.members);
        candidates.find(|(_, member)| member.has_joined()).map(|(member_id, _)| member_id.clone())
    }

    /// Each member votes for its favourite among the protocols that all support. A tie goes by name.
    fn elect_protocol(&self) -> String {
        let shared = self.shared_protocols();
        let mut votes = HashMap::<&str, usize>::new();
        for member in self.members.values() {
            if let Some(favourite) = member.profile.protocols.iter().find(|it| shared.contains(it.name.as_str())) {
                *votes.entry(&favourite.name).or_default() += 1;
            }
        }
        let winner = votes.into_iter().max_by_key(|&(name, count)| (count, Reverse(name)));
        winner.expect("only members that share a protocol are admitted").0.to_owned()
    }

    fn shared_protocols(&self) -> HashSet<&str> {
        let mut offers = self.members.values().map(|it| it.profile.protocols.iter().map(|it| it.name.as_str()));
        let first: HashSet<_> = offers.next().into_iter().flatten().collect();
        offers.fold(first, |shared, offered| offered.filter(|name| shared.contains(name)).collect())
    }

    fn joined(&self, member_id: &str) -> Joined {
        Joined {
            member_id: member_id.to_owned(),
            generation: self.generation.clone(),
            members: if member_id == self.generation.leader { self.summaries() } else { Vec::new() },
            skip_assignment: false,
        }
    }
}

fn new_member_id(join: &Join) -> String {
    let name = join.profile.instance_id.as_ref().unwrap_or(&join.profile.client_id);
    format!("{name:.ID_PREFIX_CHARS$}-{}", join.nonce)
}
