//! Compaction changes what a replay of the log comes to in no way, and takes nothing from a queue.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::{
    broker::topics::{Edit, Pass, Settings, TopicError},
    log::{Bounds, PartitionId},
    record::{Headers, Offset, OpenBatch},
};

const HOUR: u64 = 3_600_000;

/// A key, and whether the record has a value. If it has, that is its own offset.
type Entry = (u8, bool);

fn compacted(more: &[(&str, &str)]) -> Settings {
    let usual = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    Settings::default().edited(usual.iter().chain(more).map(|&(name, value)| (name, Edit::Set(value)))).unwrap()
}

/// The topic `table`, and a queue that is bound to its key 0.
struct Story {
    rig: Rig,
    partition: PartitionId,
    queue: QueueId,
    written: Vec<Entry>,
    under_way: Option<Pass>,
}

impl Story {
    fn new(seed: u64, settings: &[(&str, &str)]) -> Self {
        let mut rig = Rig::new(seed);
        let topic = rig.broker.create_topic("table", 1, compacted(settings)).unwrap();
        rig.exchange("table", "direct", false);
        let queue = rig.queue("q", &[]);
        rig.bind("table", Target::Queue(queue), "0");
        rig.commit().unwrap();
        let partition = rig.broker.topic(topic).unwrap().partitions[0];
        Self { rig, partition, queue, written: Vec::new(), under_way: None }
    }

    fn write(&mut self, entries: &[Entry]) {
        let mut builder = BatchBuilder::default();
        for &(key, has_value) in entries {
            let (key, value) = (key.to_string(), format!("{:400}", self.written.len()));
            builder.push(0, Some(key.as_bytes()), has_value.then_some(value.as_bytes()), Headers::default());
            self.written.push((key.parse().unwrap(), has_value));
        }
        self.rig.broker.produce(self.partition, builder.finish().unwrap()).unwrap();
        self.rig.settle_down();
    }

    fn wait(&mut self, millis: u64) {
        self.rig.pass(millis);
        self.rig.broker.flush_for_compaction();
        (0..2).for_each(|_| self.rig.commit().unwrap());
    }

    /// Does one piece of a pass. Returns whether there was any to do.
    fn step(&mut self) -> bool {
        let Rig { broker, segments, .. } = &mut self.rig;
        let pass = self.under_way.take().or_else(|| broker.begin_compaction(broker.partitions_to_compact().pop()?));
        let Some(mut pass) = pass else { return false };
        pass.work(segments).unwrap();
        self.under_way = broker.advance_compaction(pass);
        true
    }

    /// The offsets that are left once time has passed and compaction has no more to do.
    fn after(&mut self, millis: u64) -> Vec<usize> {
        self.wait(millis);
        assert!((0..10_000).any(|_| !self.step()), "compaction never comes to rest");
        self.kept()
    }

    /// Reads as a Kafka client does, which only a batch can move on.
    fn kept(&self) -> Vec<usize> {
        let (Bounds { start: mut from, end, .. }, mut kept) = (self.rig.broker.log.bounds(self.partition), Vec::new());
        while from < end {
            let fetched = self.rig.fetch(Query::new(self.partition, from..end, 0));
            for record in fetched.batches.iter().flat_map(OpenBatch::records) {
                let (offset, key) = (record.offset.0 as usize, str::from_utf8(record.key.unwrap()).unwrap());
                assert_eq!((key.parse().unwrap(), record.value.is_some()), self.written[offset]);
                kept.push(offset);
            }
            from = fetched.batches.last().expect("a reader always advances").view().end();
        }
        kept
    }

    /// Each live key's offset, as a reader of these records would have it.
    fn replay(&self, offsets: impl IntoIterator<Item = usize>) -> BTreeMap<u8, usize> {
        let mut latest: BTreeMap<_, _> = offsets.into_iter().map(|offset| (self.written[offset].0, offset)).collect();
        latest.retain(|_, offset| self.written[*offset].1);
        latest
    }

    /// Takes and acknowledges the queue's next message.
    fn take(&mut self) -> Option<usize> {
        self.rig.settle_down();
        let Got::Message { delivery: Delivery { run, lease, .. }, .. } =
            self.rig.broker.get(self.queue, &Bell::default()).unwrap()
        else {
            return None;
        };
        let mut fetched = self.rig.fetch(Query::new(run.partition, run.offsets(), 0));
        assert!(fetched.record(run.partition, run.first).is_some(), "offset {} is owed but gone", run.first);
        self.rig.broker.settle(lease, Outcome::Ack);
        Some(run.first.0 as usize)
    }
}

#[derive(Clone, Debug)]
enum Step {
    Write(Vec<Entry>),
    Wait(u64),
    Compact(usize),
    Take,
    Rewind,
    Crash,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        6 => prop::collection::vec((0..10_u8, prop::bool::weighted(0.7)), 1..6).prop_map(Step::Write),
        4 => (0..400_u64).prop_map(Step::Wait),
        6 => (1..12_usize).prop_map(Step::Compact),
        2 => Just(Step::Take),
        1 => Just(Step::Rewind),
        1 => Just(Step::Crash),
    ];
    prop::collection::vec(step, 0..80)
}

proptest! {
    #![proptest_config(crate::seeded(128))]

    #[test]
    fn a_replay_and_a_queue_lose_nothing_and_in_the_end_only_live_keys_are_left(seed: u64, steps in steps()) {
        let mut story = Story::new(seed, &[("delete.retention.ms", "300"), ("segment.bytes", "20000")]);
        let mut taken = BTreeSet::new();
        for step in steps {
            match step {
                Step::Write(entries) => story.write(&entries),
                Step::Wait(millis) => story.wait(millis),
                Step::Compact(pieces) => (0..pieces).for_each(|_| _ = story.step()),
                Step::Take => taken.extend(story.take()),
                Step::Rewind => _ = story.rig.broker.rewind(story.queue, 0).unwrap(),
                Step::Crash => {
                    story.under_way = None;
                    story.rig.cut_power();
                }
            }
            prop_assert_eq!(story.replay(story.kept()), story.replay(0..story.written.len()));
        }
        taken.extend(std::iter::from_fn(|| story.take()));
        prop_assert!(taken.into_iter().eq((0..story.written.len()).filter(|&offset| story.written[offset].0 == 0)));
        for _ in 0..2 {
            story.write(&[(10, true)]);
            story.after(HOUR);
        }
        let live: BTreeSet<_> = story.replay(0..story.written.len()).into_values().collect();
        prop_assert_eq!(story.after(HOUR), Vec::from_iter(live));
    }
}

#[test]
fn a_stuck_message_keeps_only_itself_and_the_tombstone_that_deletes_it() {
    let mut story = Story::new(1, &[("delete.retention.ms", "0")]);
    story.write(&[(0, true), (1, true), (1, true), (0, false)]);
    story.write(&[(1, true)]);
    assert_eq!(story.after(HOUR), [0, 3, 4]);
    assert_eq!([story.take(), story.take()], [Some(0), Some(3)]);
    assert_eq!(story.after(HOUR), [4]);
}

#[test]
fn a_tombstone_stays_for_its_time_from_the_first_pass_even_through_a_crash() {
    let mut story = Story::new(1, &[("delete.retention.ms", "5000")]);
    story.write(&[(1, true), (1, false), (2, true)]);
    assert_eq!(story.after(HOUR), [1, 2]);
    story.rig.commit().unwrap();
    story.rig.cut_power();
    assert_eq!((story.after(4999), story.after(1)), (vec![1, 2], vec![2]));
}

#[test]
fn nothing_is_compacted_before_the_least_lag() {
    let mut story = Story::new(1, &[("min.compaction.lag.ms", "5000")]);
    story.write(&[(1, true), (1, true)]);
    assert_eq!((story.after(4999), story.after(1)), (vec![0, 1], vec![1]));
}

#[test]
fn a_little_dirt_waits_for_the_ratio_or_the_greatest_lag() {
    let settings = [("min.cleanable.dirty.ratio", "0.9"), ("max.compaction.lag.ms", "5000")];
    let mut story = Story::new(1, &settings);
    story.write(&[(1, true), (2, true)]);
    story.after(200);
    story.write(&[(1, true)]);
    assert_eq!((story.after(4000), story.after(1000)), (vec![0, 1, 2], vec![1, 2]));
}

#[test]
fn retention_applies_only_if_the_policy_has_delete() {
    for (policy, left) in [("compact", vec![1]), ("compact,delete", vec![])] {
        let mut story = Story::new(1, &[("cleanup.policy", policy), ("retention.ms", "60000")]);
        story.write(&[(1, true), (1, true)]);
        assert_eq!((story.after(200), story.after(HOUR)), (vec![1], left.clone()));
        let deleted = story.rig.broker.delete_records(story.partition, None);
        assert_eq!(deleted, if left.is_empty() { Ok(Offset(2)) } else { Err(TopicError::OnlyCompacted) });
    }
}

#[test]
fn a_rewind_at_any_point_of_a_pass_keeps_what_it_finds() {
    for pieces in 0..4 {
        let mut story = Story::new(1, &[]);
        story.write(&[(0, true), (0, true), (1, true)]);
        assert_eq!([story.take(), story.take()], [Some(0), Some(1)]);
        story.wait(HOUR);
        (0..pieces).for_each(|_| _ = story.step());
        let found = story.kept().len() - 1;
        story.rig.broker.rewind(story.queue, 0).unwrap();
        story.rig.settle_down();
        story.after(HOUR);
        assert_eq!(std::iter::from_fn(|| story.take()).count(), found);
    }
}

#[test]
fn a_write_at_any_point_of_a_pass_spares_no_deleted_key() {
    for pieces in 0..4 {
        let mut story = Story::new(1, &[("delete.retention.ms", "0"), ("segment.ms", "5000")]);
        story.write(&[(1, true), (1, false), (2, true)]);
        story.wait(HOUR);
        (0..pieces).for_each(|_| _ = story.step());
        story.write(&[(3, true); 40]);
        story.wait(0);
        assert!((0..10_000).any(|_| !story.step()));
        assert!(!story.kept().contains(&0), "after {pieces} pieces");
        assert_eq!(story.after(HOUR), [2, 42]);
    }
}
