//! A channel's deliveries that await the client's word, by delivery tag.

use std::{collections::BTreeMap, time::Instant};

use crate::broker::queues::Lease;

/// Messages with consecutive tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tagged {
    pub last_tag: u64,
    pub lease: Lease,
    /// When the consumer has held them too long.
    pub deadline: Instant,
}

impl Tagged {
    fn first_tag(&self) -> u64 {
        self.last_tag + 1 - u64::from(self.lease.count)
    }

    fn part(self, first_tag: u64, last_tag: u64) -> Self {
        let lease = self.lease.part((first_tag - self.first_tag()) as u32, (last_tag + 1 - first_tag) as u32);
        Self { last_tag, lease, ..self }
    }
}

/// Keyed by last tag, so that an ack in order changes an entry where it stands.
#[derive(Debug, Default)]
pub struct Unacked(BTreeMap<u64, Tagged>);

impl Unacked {
    pub fn insert(&mut self, tagged: Tagged) {
        self.0.insert(tagged.last_tag, tagged);
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        self.0.first_key_value().is_some_and(|(_, oldest)| oldest.deadline <= now)
    }

    /// Takes the message with this tag, or with `multiple` all up to it, where 0 means all there are. Returns `false`,
    /// having taken nothing, if the tag is not one that awaits an answer.
    #[inline]
    pub fn take(&mut self, tag: u64, multiple: bool, mut taken: impl FnMut(Tagged)) -> bool {
        if multiple && tag == 0 {
            std::mem::take(&mut self.0).into_values().for_each(taken);
            return true;
        }
        let Some((_, entry)) = self.0.range_mut(tag..).next().filter(|(_, entry)| entry.first_tag() <= tag) else {
            return false;
        };
        let (whole, first) = (*entry, entry.first_tag());
        if tag < whole.last_tag {
            *entry = whole.part(tag + 1, whole.last_tag);
        } else {
            self.0.remove(&tag);
        }
        if multiple {
            while let Some(earlier) = self.0.first_entry().filter(|earlier| *earlier.key() < tag) {
                taken(earlier.remove());
            }
        } else if first < tag {
            self.insert(whole.part(first, tag - 1));
        }
        taken(whole.part(if multiple { first } else { tag }, tag));
        true
    }
}
