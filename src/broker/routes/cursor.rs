//! What one destination is still owed of one partition.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use crate::record::{Offset, Timestamp};

/// Calls are answered out of order, so a cursor keeps the gaps behind its furthest point. That way a restart repeats
/// nothing that was answered for. There are never more gaps than records that a delivery loop may hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cursor {
    /// Each gap's start, by its end.
    gaps: BTreeMap<Offset, Offset>,
    /// Everything from here on is owed.
    next: Offset,
    /// Set until the route has found its start: the first record stamped at or after this.
    pub since: Option<Timestamp>,
    /// How far the running delivery loop has read.
    #[serde(skip)]
    pub read: Offset,
}

impl Cursor {
    pub fn new(next: Offset, since: Option<Timestamp>) -> Self {
        Self { gaps: BTreeMap::new(), next, since, read: Offset(0) }
    }

    /// The first offset that is owed.
    pub fn floor(&self) -> Offset {
        self.gaps.values().next().copied().unwrap_or(self.next)
    }

    /// The owed parts of `offsets`, in order.
    pub fn owed(&self, offsets: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        let gaps = self.gaps.range(offsets.start + 1..).map(|(&end, &start)| start..end);
        gaps.chain(std::iter::once(self.next..Offset::MAX))
            .map(move |owed| owed.start.max(offsets.start)..owed.end.min(offsets.end))
            .take_while(|owed| !owed.is_empty())
    }

    pub fn count_owed(&self, end: Offset) -> u64 {
        self.owed(Offset(0)..end).map(|owed| owed.end - owed.start).sum()
    }

    /// Settling an offset twice changes nothing.
    pub fn settle(&mut self, offsets: Range<Offset>) {
        if offsets.is_empty() {
            return;
        }
        while let Some((&end, &start)) = self.gaps.range(offsets.start + 1..).next()
            && start < offsets.end
        {
            self.gaps.remove(&end);
            self.add_gap(start..offsets.start);
            self.add_gap(offsets.end..end);
        }
        self.add_gap(self.next..offsets.start);
        self.next = self.next.max(offsets.end);
    }

    fn add_gap(&mut self, gap: Range<Offset>) {
        if !gap.is_empty() {
            self.gaps.insert(gap.end, gap.start);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn a_cursor_owes_exactly_what_was_not_settled(
            settled in prop::collection::vec((0..50_u64, 0..6_u64), 0..30),
            window in (0..60_u64, 0..60_u64),
        ) {
            let (mut cursor, mut owed) = (Cursor::new(Offset(3), None), (3..60).collect::<BTreeSet<_>>());
            for (start, count) in settled {
                cursor.settle(Offset(start)..Offset(start + count));
                owed.retain(|offset| !(start..start + count).contains(offset));
            }
            let listed = cursor.owed(Offset(window.0)..Offset(window.1)).flat_map(|owed| owed.start.0..owed.end.0);
            prop_assert!(listed.eq((window.0..window.1).filter(|offset| owed.contains(offset))));
            prop_assert_eq!(Some(&cursor.floor().0), owed.first());
            prop_assert_eq!(cursor.count_owed(Offset(60)), owed.len() as u64);
        }
    }
}
