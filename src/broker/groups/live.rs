//! The groups that somebody is in, or is joining, with their deadlines. None of this is stored: it is rebuilt from
//! the saved memberships at start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::GroupError;
use super::classic::{ClassicGroup, Identity, Membership};
use super::limits::{GROUP_BYTES_MAX, MEMBERSHIP_BYTES_MAX};

#[derive(Debug, Default)]
pub struct LiveGroups {
    groups: BTreeMap<Arc<str>, Entry>,
    /// A heartbeat leaves its group's entry here early, which costs one idle tick instead of a search of the members.
    deadlines: BTreeSet<(Instant, Arc<str>)>,
    bytes: usize,
    /// When offsets are next checked for expiry. `None` until the first tick.
    pub next_expiry: Option<Instant>,
}

#[derive(Debug)]
struct Entry {
    group: ClassicGroup,
    deadline: Option<Instant>,
    bytes: usize,
}

impl LiveGroups {
    pub fn get(&self, id: &str) -> Option<&ClassicGroup> {
        self.groups.get(id).map(|entry| &entry.group)
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(|id| &**id)
    }

    /// Takes a group out, so that it can be changed in any way before it is [`put`](Self::put) back.
    pub fn take(&mut self, id: &str) -> Option<ClassicGroup> {
        let (id, entry) = self.groups.remove_entry(id)?;
        self.bytes -= entry.bytes;
        if let Some(deadline) = entry.deadline {
            self.deadlines.remove(&(deadline, id));
        }
        Some(entry.group)
    }

    /// An idle group is dropped, as its saved membership says all there is to say.
    pub fn put(&mut self, id: &str, group: ClassicGroup) {
        if group.is_idle() {
            return;
        }
        let id = Arc::<str>::from(id);
        let entry = Entry { deadline: group.next_deadline(), bytes: weight(&id, &group), group };
        self.bytes += entry.bytes;
        self.deadlines.extend(entry.deadline.map(|deadline| (deadline, id.clone())));
        self.groups.insert(id, entry);
    }

    /// How many bytes a group that has been taken out may still grow by.
    pub fn room_for(&self, id: &str, group: &ClassicGroup) -> usize {
        GROUP_BYTES_MAX.min(MEMBERSHIP_BYTES_MAX.saturating_sub(self.bytes)).saturating_sub(weight(id, group))
    }

    pub fn heartbeat(&mut self, id: &str, from: Identity, generation: i32, now: Instant) -> Result<(), GroupError> {
        self.groups.get_mut(id).ok_or(GroupError::UnknownMember)?.group.heartbeat(from, generation, now)
    }

    pub fn admit_commit(&mut self, id: &str, from: Identity, generation: i32, now: Instant) -> Result<(), GroupError> {
        match self.groups.get_mut(id) {
            Some(entry) => entry.group.admit_commit(from, generation, now),
            None => ClassicGroup::resume(Membership::default(), now).admit_commit(from, generation, now),
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub fn due(&self, now: Instant) -> Vec<Arc<str>> {
        self.deadlines.iter().take_while(|(deadline, _)| *deadline <= now).map(|(_, id)| id.clone()).collect()
    }
}

fn weight(id: &str, group: &ClassicGroup) -> usize {
    size_of::<Entry>() + id.len() + group.weight()
}
