//! Share groups against a model, through crashes: a record is with one member at a time, until it is settled or has
//! had all its deliveries.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::{
    broker::{
        shares::{
            Acknowledgement, Appetite, AtHand, Progress, Pulse, ShareError, Sharer, Step as SessionStep, Verdict,
            limits::{DELIVERIES_MAX, UNSETTLED_MAX},
        },
        topics::{Settings, TopicId},
    },
    log::PartitionId,
    record::{Batch, Headers, Offset},
};

const GROUP: &str = "workers";
const LOCK_MILLIS: u64 = 30_000;
const ACCEPT: Verdict = Verdict::Settle(Outcome::Ack);

fn member(number: u8) -> Sharer {
    Sharer { group: GROUP.into(), member: number.to_string().into() }
}

/// A group that has begun on a topic's only partition.
struct Sharing {
    rig: Rig,
    topic: TopicId,
    partition: PartitionId,
}

impl Sharing {
    fn new(seed: u64) -> Self {
        let mut rig = Rig::new(seed);
        let topic = rig.broker.create_topic("jobs", 1, Settings::default()).unwrap();
        let partition = rig.broker.topic(topic).unwrap().partitions[0];
        rig.broker.ensure_share_group(GROUP).unwrap();
        rig.broker.begin_share_partition(GROUP, partition).unwrap();
        rig.broker.log.commit_soon();
        rig.commit().unwrap();
        Self { rig, topic, partition }
    }

    fn produce(&mut self, count: u64) {
        let mut builder = BatchBuilder::default();
        (0..count).for_each(|_| builder.push(self.rig.broker.now.wall, None, Some(&[0; 200]), Headers::default()));
        self.rig.broker.produce(self.partition, builder.finish().unwrap()).unwrap();
        self.rig.broker.log.commit_soon();
        self.rig.commit().unwrap();
    }

    /// Each offset that the member acquires, with its delivery count.
    fn fetch(&mut self, who: u8, records: u64, is_exact: bool) -> Vec<(u64, u32)> {
        let (broker, appetite) = (&mut self.rig.broker, Appetite { records, bytes: 1 << 20, is_exact });
        let Some(query) = broker.next_shared(GROUP, self.partition, appetite) else { return Vec::new() };
        let found = match broker.log.read(query.clone()) {
            Read::Hot(found) => found,
            Read::Cold(cold) => self.rig.segments.read(&cold).unwrap(),
        };
        let portion = broker.acquire_shared(&member(who), AtHand::new(&query, found), appetite);
        let each =
            portion.acquired.iter().flat_map(|it| (it.offsets.start.0..it.offsets.end.0).map(|at| (at, it.deliveries)));
        let sent = |offset| {
            portion.batches.iter().map(|it| Batch::stored(it)).any(|it| (it.base()..it.end()).contains(&offset))
        };
        each.inspect(|&(offset, _)| assert!(sent(Offset(offset)))).collect()
    }

    fn acknowledge(&mut self, who: u8, offsets: std::ops::Range<u64>, verdict: Verdict) -> Result<(), ShareError> {
        let offsets = Offset(offsets.start)..Offset(offsets.end);
        self.rig.broker.acknowledge_shared(&member(who), self.partition, &[Acknowledgement { offsets, verdict }])
    }

    fn progress(&self) -> Option<Progress> {
        self.rig.broker.share_progress(GROUP, self.partition)
    }

    fn heartbeat(&mut self, who: u8, epoch: i32) -> Result<i32, ShareError> {
        let topics = (epoch == 0).then(|| BTreeSet::from(["jobs".to_owned()]));
        let pulse = Pulse { epoch, rack: None, topics, client_id: String::new(), client_host: String::new() };
        self.rig.broker.share_heartbeat(&member(who), pulse).map(|standing| standing.epoch)
    }
}

#[derive(Clone, Debug)]
enum Step {
    Produce(u64),
    Fetch { who: u8, records: u64, is_exact: bool },
    Acknowledge { who: u8, from: prop::sample::Index, count: u64, verdict: Verdict },
    Close(u8),
    Pass(u64),
    Commit,
    Checkpoint,
    Crash,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    const VERDICTS: &[Verdict] =
        &[ACCEPT, Verdict::Settle(Outcome::Requeue), Verdict::Settle(Outcome::Reject), Verdict::Renew];
    let step = prop_oneof![
        3 => (1..8u64).prop_map(Step::Produce),
        6 => (0..2u8, 1..9u64, any::<bool>()).prop_map(|(who, records, is_exact)| Step::Fetch { who, records, is_exact }),
        9 => (0..2u8, any::<prop::sample::Index>(), 1..4u64, prop::sample::select(VERDICTS))
            .prop_map(|(who, from, count, verdict)| Step::Acknowledge { who, from, count, verdict }),
        1 => (0..2u8).prop_map(Step::Close),
        2 => (0..25_000u64).prop_map(Step::Pass),
        1 => Just(Step::Commit),
        1 => Just(Step::Checkpoint),
        1 => Just(Step::Crash),
    ];
    prop::collection::vec(step, 1..300)
}

#[derive(Clone, Default)]
struct Model {
    /// How often each unsettled offset has been delivered.
    unsettled: BTreeMap<u64, u32>,
    /// Who holds each locked offset, and until when.
    locks: BTreeMap<u64, (u8, u64)>,
    end: u64,
}

impl Model {
    fn release(&mut self, is_released: impl Fn(u64, u8, u64) -> bool) {
        for (offset, _) in self.locks.extract_if(.., |&offset, &mut (who, until)| is_released(offset, who, until)) {
            if self.unsettled[&offset] == DELIVERIES_MAX {
                self.unsettled.remove(&offset);
            }
        }
    }

    fn start(&self) -> u64 {
        self.unsettled.keys().next().copied().unwrap_or(self.end)
    }
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn each_record_is_with_one_member_until_it_is_settled_or_spent(seed: u64, steps in steps()) {
        let (mut sharing, mut model, mut durable, mut now) = (Sharing::new(seed), Model::default(), Model::default(), 0);
        for step in steps {
            match step {
                Step::Produce(count) => {
                    sharing.produce(count);
                    model.unsettled.extend((model.end..model.end + count).map(|offset| (offset, 0)));
                    model.end += count;
                    durable = model.clone();
                }
                Step::Fetch { who, records, is_exact } => {
                    let got = sharing.fetch(who, records, is_exact);
                    let free = model.unsettled.iter().filter(|(offset, _)| !model.locks.contains_key(offset));
                    let free: Vec<_> = free.map(|(&offset, deliveries)| (offset, deliveries + 1)).collect();
                    prop_assert!(free.starts_with(&got) && (!is_exact || got.len() as u64 <= records));
                    prop_assert_eq!(got.is_empty(), free.is_empty() || model.locks.len() as u64 == UNSETTLED_MAX);
                    model.locks.extend(got.iter().map(|&(offset, _)| (offset, (who, now + LOCK_MILLIS))));
                    model.unsettled.extend(got);
                }
                Step::Acknowledge { who, from, count, verdict } if !model.locks.is_empty() => {
                    let first = *model.locks.keys().nth(from.index(model.locks.len())).unwrap();
                    let offsets = first..first + count;
                    let holds_all = offsets.clone().all(|offset| model.locks.get(&offset).is_some_and(|lock| lock.0 == who));
                    prop_assert_eq!(sharing.acknowledge(who, offsets.clone(), verdict).is_ok(), holds_all);
                    for offset in offsets.filter(|_| holds_all) {
                        match verdict {
                            Verdict::Renew => _ = model.locks.insert(offset, (who, now + LOCK_MILLIS)),
                            Verdict::Settle(Outcome::Requeue) => model.release(|locked, _, _| locked == offset),
                            Verdict::Settle(_) => _ = (model.locks.remove(&offset), model.unsettled.remove(&offset)),
                        }
                    }
                }
                Step::Acknowledge { .. } => {}
                Step::Close(who) => {
                    sharing.rig.broker.close_share_session(&member(who));
                    model.release(|_, holder, _| holder == who);
                }
                Step::Pass(millis) => {
                    now += millis;
                    sharing.rig.pass(millis);
                    model.release(|_, _, until| until <= now);
                }
                Step::Commit | Step::Checkpoint => {
                    if matches!(step, Step::Checkpoint) {
                        sharing.rig.broker.log.request_checkpoint();
                    }
                    sharing.rig.broker.log.commit_soon();
                    sharing.rig.commit().unwrap();
                    durable = model.clone();
                }
                Step::Crash => {
                    sharing.rig.cut_power();
                    model = durable.clone();
                    model.release(|_, _, _| true);
                }
            }
            let expected = Progress { start: Offset(model.start()), lag: model.unsettled.len() as u64 };
            prop_assert_eq!(sharing.progress(), Some(expected));
        }
    }
}

#[test]
fn retention_waits_only_for_what_the_group_has_taken_in() {
    let mut sharing = Sharing::new(1);
    (0..40).for_each(|_| sharing.produce(2));
    assert_eq!(sharing.fetch(0, 2, true), [(0, 1), (1, 1)]);
    for _ in 0..3 {
        sharing.rig.pass(8 * 24 * 3_600_000);
        sharing.rig.settle_down();
    }
    sharing.produce(1);
    assert_eq!(sharing.progress(), Some(Progress { start: Offset(0), lag: 3 }));
    let again = [sharing.fetch(1, 2, true), sharing.fetch(1, 9, true)];
    assert_eq!(again.concat(), [(0, 2), (1, 2), (80, 1)]);
}

#[test]
fn a_share_partition_has_no_name_and_goes_with_its_topic() {
    let mut sharing = Sharing::new(1);
    sharing.produce(2);
    sharing.fetch(0, 2, true);
    assert!(sharing.rig.broker.find_queue("", "", None).is_err() && sharing.rig.broker.topics().count() == 1);
    sharing.rig.broker.delete_topic(sharing.topic);
    sharing.rig.pass(LOCK_MILLIS);
    assert!(sharing.progress().is_none() && sharing.rig.broker.state.queues.is_empty());
}

#[test]
fn a_member_may_lag_one_epoch_and_is_expelled_when_it_falls_silent() {
    let mut sharing = Sharing::new(1);
    let first = sharing.heartbeat(0, 0).unwrap();
    sharing.rig.broker.grow_topic(sharing.topic, 2).unwrap();
    assert_eq!(
        [first, first, first + 1].map(|epoch| sharing.heartbeat(0, epoch)),
        [Ok(first + 1), Ok(first + 1), Ok(first + 1)]
    );
    assert_eq!(sharing.heartbeat(0, first + 2), Err(ShareError::FencedEpoch));
    assert_eq!(sharing.rig.broker.delete_share_group(GROUP), Err(ShareError::NotEmpty));
    sharing.rig.pass(45_000);
    assert_eq!(sharing.heartbeat(0, first + 1), Err(ShareError::UnknownMember));
    assert_eq!(sharing.rig.broker.delete_share_group(GROUP), Ok(()));
    assert_eq!(sharing.heartbeat(0, first + 1), Err(ShareError::NotFound));
}

#[test]
fn a_session_ends_with_its_connection_and_gives_its_records_back() {
    let (mut sharing, connection) = (Sharing::new(1), Bell::default());
    sharing.rig.broker.step_share_session(&member(0), SessionStep::First, &connection).unwrap();
    sharing.produce(1);
    sharing.fetch(0, 1, true);
    sharing.rig.pass(2000);
    assert_eq!(sharing.fetch(1, 1, true), []);
    drop(connection);
    sharing.rig.pass(2000);
    assert_eq!(sharing.fetch(1, 1, true), [(0, 2)]);
    assert_eq!(sharing.acknowledge(0, 0..1, ACCEPT), Err(ShareError::NotHeld));
}

#[test]
fn offsets_that_have_lost_their_batch_are_passed_over_and_settled() {
    let mut sharing = Sharing::new(1);
    (0..2).for_each(|_| sharing.produce(2));
    assert_eq!(sharing.fetch(0, 4, true).len(), 4);
    sharing.acknowledge(0, 0..4, Verdict::Settle(Outcome::Requeue)).unwrap();
    (0..2).for_each(|_| sharing.produce(2));

    let (broker, appetite) = (&mut sharing.rig.broker, Appetite { records: 99, bytes: 1 << 20, is_exact: false });
    let query = broker.next_shared(GROUP, sharing.partition, appetite).unwrap();
    let Read::Hot(mut found) = broker.log.read(query.clone()) else { panic!("the batches are in memory") };
    found.runs.retain(|batch| [2, 6].contains(&Batch::stored(batch).base().0));
    let portion = broker.acquire_shared(&member(0), AtHand::new(&query, found), appetite);
    let acquired = portion.acquired.iter().map(|it| (it.offsets.start.0..it.offsets.end.0, it.deliveries));
    assert_eq!(Vec::from_iter(acquired), [(2..4, 2), (6..8, 1)]);
    assert_eq!(sharing.progress(), Some(Progress { start: Offset(2), lag: 4 }));
}
