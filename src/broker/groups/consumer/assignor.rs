//! The two ways of sharing out partitions.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Partitions;

/// How many partitions each topic has.
pub type TopicSizes = BTreeMap<Uuid, i32>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Assignor {
    /// Evens out the number of partitions, and moves as few as it can.
    Uniform,
    /// Gives each member a run of each topic, so that topics of one size are split alike and can be joined.
    Range,
}

/// A member as an assignor sees it.
pub struct Reader<'a> {
    pub topics: BTreeSet<Uuid>,
    pub previous: &'a Partitions,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    /// Each reader's share, in their order. Every topic must have a reader.
    pub(super) fn assign(self, topics: &TopicSizes, readers: &[Reader]) -> Vec<Partitions> {
        match self {
            Self::Uniform => uniform(topics, readers),
            Self::Range => range(topics, readers),
        }
    }
}

fn range(topics: &TopicSizes, readers: &[Reader]) -> Vec<Partitions> {
    let mut shares = vec![Partitions::new(); readers.len()];
    for (&topic, &size) in topics {
        let takers: Vec<_> = (0..readers.len()).filter(|&place| readers[place].topics.contains(&topic)).collect();
        let (each, extra) = (size as usize / takers.len(), size as usize % takers.len());
        let mut partitions = (0..size).map(|index| (topic, index));
        for (rank, place) in takers.into_iter().enumerate() {
            shares[place].extend(partitions.by_ref().take(each + usize::from(rank < extra)));
        }
    }
    shares
}

/// Readers keep what they may, the rest goes to those with least, and then the fullest give to the emptiest.
fn uniform(topics: &TopicSizes, readers: &[Reader]) -> Vec<Partitions> {
    let keep = |reader: &Reader| reader.previous.iter().filter(|it| reader.topics.contains(&it.0)).copied().collect();
    let shares: Vec<Partitions> = readers.iter().map(keep).collect();
    let kept: HashSet<_> = shares.iter().flatten().copied().collect();
    let mut scales = Scales { by_load: shares.iter().map(Partitions::len).zip(0..).collect(), shares, readers };

    let all = topics.iter().flat_map(|(&topic, &size)| (0..size).map(move |index| (topic, index)));
    for partition in all.filter(|partition| !kept.contains(partition)) {
        let taker = scales.by_load.iter().find(|&&(_, place)| readers[place].topics.contains(&partition.0));
        scales.edit(taker.expect("every topic has a reader").1, |share| share.insert(partition));
    }
    while scales.level() {}
    scales.shares
}

/// The last partition of any of the topics. Each set in turn skips what the other lacks.
fn last_among(partitions: &Partitions, topics: &BTreeSet<Uuid>) -> Option<(Uuid, i32)> {
    let mut candidate = *partitions.last()?;
    loop {
        let topic = *topics.range(..=candidate.0).next_back()?;
        if topic == candidate.0 {
            return Some(candidate);
        }
        candidate = *partitions.range(..=(topic, i32::MAX)).next_back()?;
    }
}

struct Scales<'a> {
    readers: &'a [Reader<'a>],
    shares: Vec<Partitions>,
    /// The size of each share, and its place.
    by_load: BTreeSet<(usize, usize)>,
}

impl Scales<'_> {
    /// One pass from the fullest reader down. Returns whether anything moved, which may have made way for more.
    fn level(&mut self) -> bool {
        let (mut moved, mut ceiling) = (false, (usize::MAX, 0));
        while let Some(&(load, giver)) = self.by_load.range(..ceiling).next_back() {
            let mut lighter = self.by_load.iter().take_while(|&&(other, _)| other + 1 < load);
            let gift = lighter
                .find_map(|&(_, taker)| Some((taker, last_among(&self.shares[giver], &self.readers[taker].topics)?)));
            if let Some((taker, partition)) = gift {
                self.edit(giver, |share| share.remove(&partition));
                self.edit(taker, |share| share.insert(partition));
                moved = true;
            }
            ceiling = (load, giver);
        }
        moved
    }

    fn edit(&mut self, place: usize, edit: impl FnOnce(&mut Partitions) -> bool) {
        self.by_load.remove(&(self.shares[place].len(), place));
        edit(&mut self.shares[place]);
        self.by_load.insert((self.shares[place].len(), place));
    }
}
