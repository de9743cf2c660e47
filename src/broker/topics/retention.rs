//! Retention: which history is hidden, and what must stay on disk all the same because somebody is owed it.

use super::{History, Owed, PAGES, TRANSIT, Topic, TopicChange, TopicId};
use crate::{broker::Broker, log::Keep};

impl Topic {
    fn keep(&self, now: i64) -> Keep {
        let effect = &self.settings.effect;
        match (self.history, effect.retention_millis) {
            (History::None, _) | (_, 0) => Keep::NOTHING,
            (_, millis) => Keep { since: now.saturating_sub(millis), bytes: effect.retention_bytes },
        }
    }
}

impl Broker {
    pub(in crate::broker) fn enforce_retention(&mut self) {
        for topic in self.state.topics.values() {
            let keep = topic.keep(self.now.wall);
            for &partition in &topic.partitions {
                self.log.advance_start(partition, self.log.retained_from(partition, keep));
            }
        }
        self.trim_gifts();
        self.reclaim_hidden();
        self.remove_spent_topics();
    }

    /// Gifts together never take more than the disk has free. The oldest go first.
    fn trim_gifts(&mut self) {
        let gifts = self.state.topics.values().filter(|topic| topic.history == History::Gift);
        let partitions = gifts.flat_map(|topic| &topic.partitions);
        let total: u64 = partitions.clone().map(|&partition| self.log.size(partition)).sum();
        let spare = if self.is_disk_full() { 0 } else { self.space.free };
        if total <= spare {
            return;
        }
        let history = |&id| self.log.history(id).map(move |(end, last_append, size)| (last_append, end, id, size));
        let mut pieces: Vec<_> = partitions.flat_map(history).collect();
        pieces.sort_unstable();
        let mut kept: u64 = pieces.iter().map(|&(.., size)| size).sum();
        for (_, end, partition, size) in pieces {
            if kept <= spare {
                break;
            }
            self.log.advance_start(partition, end);
            kept -= size;
        }
    }

    fn reclaim_hidden(&mut self) {
        let hiding = self.state.partitions.iter().map(|(&id, _)| id).filter(|&id| self.log.has_hidden(id));
        for (partition, owed) in Owed::within(&self.state, hiding).into_sets() {
            self.log.reclaim(partition, |offsets| owed.overlaps(offsets));
        }
    }

    /// Forgets deleted topics, and those that only a departed exchange had a use for, once they hold nothing.
    fn remove_spent_topics(&mut self) {
        let is_spent = |topic: &&Topic| {
            let unwanted = match topic.listed {
                true => topic.history < History::Promise && !self.state.faces.contains_key(&topic.name),
                false => topic.id != TRANSIT && topic.partitions != [PAGES],
            };
            unwanted && topic.partitions.iter().all(|&partition| self.log.size(partition) == 0)
        };
        let mut spent: Vec<TopicId> = self.state.topics.values().filter(is_spent).map(|topic| topic.id).collect();
        spent.sort_unstable();
        for id in spent {
            if self.state.topics[&id].listed {
                self.delete_topic(id);
            }
            self.state.topics[&id].partitions.iter().for_each(|&partition| self.log.remove(partition));
            self.change(TopicChange::Removed(id));
        }
    }
}
