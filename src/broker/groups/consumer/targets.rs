//! From subscriptions to topics, and from those to each member's target.

use std::{collections::BTreeSet, mem};

use foldhash::{HashMap, HashSet};
use regex_lite::{Regex, RegexBuilder};
use uuid::Uuid;

use super::{
    ConsumerChange, ConsumerGroup,
    assignor::{Reader, TopicSizes},
    member::Subscription,
};
use crate::broker::{
    Broker,
    groups::{GroupError, limits::PATTERN_BYTES_MAX},
};

/// A regular expression that must match the whole of a name.
pub struct NamePattern(Regex);

impl NamePattern {
    pub fn new(pattern: &str) -> Result<Self, GroupError> {
        let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(PATTERN_BYTES_MAX).build();
        // Alone first, or `a)(b` would pass.
        let whole = compile(pattern).and_then(|_| compile(&format!("^(?:{pattern})$")));
        whole.map(Self).map_err(|error| GroupError::InvalidPattern(error.to_string()))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

/// What a group has seen of the topics, so that a heartbeat looks again only when they have changed.
#[derive(Debug, Default)]
pub struct Survey {
    revision: Option<u64>,
    patterns: HashMap<String, Matches>,
}

/// A topic never changes its name, so each meets each pattern once.
#[derive(Debug, Default)]
struct Matches {
    topics: BTreeSet<Uuid>,
    next_topic: u64,
}

impl Broker {
    /// Works out new targets if the members, their subscriptions or their topics have changed.
    pub(super) fn update_targets(&mut self, id: &str) {
        let (group, revision) = (&self.state.consumer_groups[id], Some(self.state.topic_revision));
        let survey = self.consumers.survey(id);
        if group.assignment_epoch == group.epoch && survey.revision == revision {
            return;
        }
        let earlier = mem::take(&mut survey.patterns);
        let patterns = self.match_patterns(group, earlier);
        let change = self.assign(group, &patterns);
        *self.consumers.survey(id) = Survey { revision, patterns };
        if let Some(change) = change {
            self.change_consumers(id, change);
        }
    }

    fn match_patterns(&self, group: &ConsumerGroup, mut earlier: HashMap<String, Matches>) -> HashMap<String, Matches> {
        let patterns: HashSet<_> = group.members.values().flat_map(|it| &it.profile.subscription.pattern).collect();
        let matched = patterns.into_iter().map(|pattern| {
            let Matches { mut topics, next_topic } = earlier.remove(pattern).unwrap_or_default();
            topics.retain(|&topic| self.topic_with_uuid(topic).is_some());
            if next_topic < self.state.next.topic
                && let Ok(pattern) = NamePattern::new(pattern)
            {
                let new = self.topics().filter(|topic| topic.id.0 >= next_topic && pattern.matches(&topic.name));
                topics.extend(new.map(|topic| topic.uuid));
            }
            (pattern.clone(), Matches { topics, next_topic: self.state.next.topic })
        });
        matched.collect()
    }

    fn assign(&self, group: &ConsumerGroup, patterns: &HashMap<String, Matches>) -> Option<ConsumerChange> {
        let resolve = |Subscription { topics, pattern, .. }: &Subscription| {
            let named = topics.iter().filter_map(|name| Some(self.topic_named(name)?.uuid));
            named.chain(pattern.iter().flat_map(|it| patterns[it].topics.iter().copied())).collect()
        };
        // Static members keep their places in the order, and so their ranges, when their member ids change.
        let mut members: Vec<_> = group.members.iter().collect();
        members.sort_by_key(|(_, it)| (it.profile.instance_id.is_none(), &it.profile.instance_id));
        let readers =
            members.iter().map(|(_, it)| Reader { topics: resolve(&it.profile.subscription), previous: &it.target });
        let readers: Vec<_> = readers.collect();

        let read: HashSet<_> = readers.iter().flat_map(|reader| &reader.topics).collect();
        let read = read.into_iter().filter_map(|&topic| self.topic_with_uuid(topic));
        let topics: TopicSizes = read.map(|topic| (topic.uuid, topic.partitions.len() as i32)).collect();
        if group.assignment_epoch == group.epoch && topics == group.topics {
            return None;
        }
        let shares = members.into_iter().zip(group.assignor().assign(&topics, &readers));
        let targets = shares.filter(|((_, it), share)| it.target != *share).map(|((id, _), share)| (id.clone(), share));
        let epoch = group.epoch.max(group.assignment_epoch + 1);
        Some(ConsumerChange::Assigned { epoch, targets: targets.collect(), topics })
    }

    /// The names that members subscribe to, and those that their patterns have matched.
    pub(in crate::broker::groups) fn topics_read_by<'a>(
        &'a self,
        group: &'a ConsumerGroup,
    ) -> impl Iterator<Item = &'a str> {
        let named = group.members.values().flat_map(|member| &member.profile.subscription.topics);
        let matched = group.topics.keys().filter_map(|&topic| self.topic_with_uuid(topic));
        named.map(String::as_str).chain(matched.map(|topic| &*topic.name))
    }
}
