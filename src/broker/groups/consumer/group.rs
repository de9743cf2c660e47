//! What lasts of each group of this protocol, and the changes that make it.

use std::{collections::BTreeMap, ops::Index, sync::Arc};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Assignor, Consumer, JOINING, Partitions,
    assignor::TopicSizes,
    member::{Profile, Progress},
};
use crate::{
    broker::groups::{GroupError, GroupState, Identity},
    log::{self, Image, Tracked},
};

#[derive(Debug, Serialize, Deserialize)]
pub enum ConsumerChange {
    /// A member joined, or said something new of itself.
    Profiled(String, Profile),
    /// A static member came back under a new member id.
    Succeeded {
        old: String,
        new: String,
    },
    Progressed(String, Progress),
    Left(String),
    /// Lists only the members whose targets changed.
    Assigned {
        epoch: i32,
        topics: TopicSizes,
        targets: Vec<(String, Partitions)>,
    },
    Dissolved,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConsumerGroup {
    pub epoch: i32,
    /// The epoch for which the targets were worked out.
    pub assignment_epoch: i32,
    /// The topics that the targets share out, as they were then.
    pub topics: TopicSizes,
    pub members: BTreeMap<String, Consumer>,
    #[serde(skip)]
    tally: Tally,
}

/// What would otherwise take a search of the members.
#[derive(Clone, Debug, Default, PartialEq)]
struct Tally {
    held: HashSet<(Uuid, i32)>,
    /// The member id of each instance id.
    instances: HashMap<String, String>,
    bytes: usize,
}

impl Tally {
    fn add(&mut self, id: &str, member: &Consumer) {
        for &partition in member.progress.held() {
            assert!(self.held.insert(partition), "a partition has one owner");
        }
        self.instances.extend(member.profile.instance_id.clone().map(|instance_id| (instance_id, id.to_owned())));
        self.bytes += member.weight(id);
    }

    fn subtract(&mut self, id: &str, member: &Consumer) {
        member.progress.held().for_each(|partition| _ = self.held.remove(partition));
        member.profile.instance_id.iter().for_each(|instance_id| _ = self.instances.remove(instance_id));
        self.bytes -= member.weight(id);
    }
}

impl ConsumerGroup {
    pub fn state(&self) -> GroupState {
        if self.members.is_empty() {
            GroupState::Empty
        } else if self.assignment_epoch < self.epoch {
            GroupState::Assigning
        } else if self.members.values().all(|member| member.has_reached(self.assignment_epoch)) {
            GroupState::Stable
        } else {
            GroupState::Reconciling
        }
    }

    /// The one that most members ask for.
    pub fn assignor(&self) -> Assignor {
        let votes =
            |it| self.members.values().filter(|member| member.profile.subscription.assignor == Some(it)).count();
        if votes(Assignor::Range) > votes(Assignor::Uniform) { Assignor::Range } else { Assignor::Uniform }
    }

    /// Lets a current member at the offsets.
    pub fn check_epoch(&self, member_id: &str, epoch: i32) -> Result<(), GroupError> {
        let member = self.members.get(member_id).ok_or(GroupError::UnknownMember)?;
        (member.progress.epoch == epoch).then_some(()).ok_or(GroupError::StaleEpoch)
    }

    pub(super) fn member(&self, who: Identity) -> Result<&Consumer, GroupError> {
        match who.instance_id.map(|instance_id| self.holder_of(instance_id)) {
            Some(None) => Err(GroupError::UnknownMember),
            Some(Some(holder)) if holder != who.member_id => Err(GroupError::FencedInstance),
            _ => self.members.get(who.member_id).ok_or(GroupError::UnknownMember),
        }
    }

    pub(super) fn holder_of(&self, instance_id: &str) -> Option<&str> {
        self.tally.instances.get(instance_id).map(String::as_str)
    }

    pub(super) fn is_free(&self, partition: &(Uuid, i32)) -> bool {
        !self.tally.held.contains(partition)
    }

    pub(super) fn weight(&self) -> usize {
        self.tally.bytes
    }

    fn apply(&mut self, change: ConsumerChange) {
        match change {
            ConsumerChange::Profiled(id, profile) => {
                let known = self.take(&id);
                self.epoch +=
                    i32::from(known.as_ref().is_none_or(|it| it.profile.subscription != profile.subscription));
                self.put(id, Consumer { profile, ..known.unwrap_or_default() });
            }
            ConsumerChange::Succeeded { old, new } => self.edit(&old, new, |member| member.progress.epoch = JOINING),
            ConsumerChange::Progressed(id, progress) => self.edit(&id, id.clone(), |member| member.progress = progress),
            ConsumerChange::Left(id) => {
                self.take(&id);
                self.epoch += 1;
                if self.members.is_empty() {
                    *self = Self { epoch: self.epoch, assignment_epoch: self.epoch, ..Self::default() };
                }
            }
            ConsumerChange::Assigned { epoch, topics, targets } => {
                (self.epoch, self.assignment_epoch, self.topics) = (epoch, epoch, topics);
                for (id, target) in targets {
                    self.edit(&id, id.clone(), |member| member.target = target);
                }
            }
            ConsumerChange::Dissolved => unreachable!("the table drops the row"),
        }
    }

    fn edit(&mut self, id: &str, new_id: String, edit: impl FnOnce(&mut Consumer)) {
        let mut member = self.take(id).expect("the member exists");
        edit(&mut member);
        self.put(new_id, member);
    }

    fn take(&mut self, id: &str) -> Option<Consumer> {
        self.members.remove(id).inspect(|member| self.tally.subtract(id, member))
    }

    fn put(&mut self, id: String, member: Consumer) {
        self.tally.add(&id, &member);
        self.members.insert(id, member);
    }
}

#[derive(Default)]
pub struct ConsumerGroups {
    rows: Tracked<Arc<str>, ConsumerGroup>,
    bytes: usize,
}

impl ConsumerGroups {
    pub fn get(&self, id: &str) -> Option<&ConsumerGroup> {
        self.rows.get(id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &ConsumerGroup)> {
        self.rows.iter()
    }

    pub(super) fn weight(&self) -> usize {
        self.bytes
    }

    pub fn apply(&mut self, id: &Arc<str>, change: ConsumerChange) {
        self.bytes -= self.get(id).map_or(0, ConsumerGroup::weight);
        match change {
            ConsumerChange::Dissolved => _ = self.rows.remove(id),
            change => self.rows.get_or_insert(id, ConsumerGroup::default).apply(change),
        }
        self.bytes += self.get(id).map_or(0, ConsumerGroup::weight);
    }

    pub fn save(&mut self, table: u8, image: &mut Image) {
        self.rows.save(table, image);
    }

    pub fn load(table: u8, image: &Image) -> log::Result<Self> {
        let mut rows = Tracked::<Arc<str>, ConsumerGroup>::load(table, image)?;
        for (_, ConsumerGroup { members, tally, .. }) in rows.iter_unsaved() {
            members.iter().for_each(|(id, member)| tally.add(id, member));
        }
        Ok(Self { bytes: rows.values().map(ConsumerGroup::weight).sum(), rows })
    }
}

impl Index<&str> for ConsumerGroups {
    type Output = ConsumerGroup;

    fn index(&self, id: &str) -> &ConsumerGroup {
        self.get(id).expect("the group exists")
    }
}
