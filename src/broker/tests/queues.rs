//! Queues against a model, through crashes: a confirmed message is acknowledged once, or is still there.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::{
    broker::queues::{ConsumerTerms, Mail, SessionId},
    record::table::Value,
};

#[derive(Clone, Debug)]
enum Step {
    Publish { padding: usize, delay: u64 },
    Get,
    Settle(prop::sample::Index, Outcome),
    Errands,
    Commit,
    Checkpoint,
    Pass(u64),
    Crash { after_changes: u32 },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let outcome = prop::sample::select(&[Outcome::Ack, Outcome::Requeue, Outcome::Reject]);
    let step = prop_oneof![
        8 => (0..1500usize).prop_map(|padding| Step::Publish { padding, delay: 0 }),
        6 => (0..99usize, 1..400_000u64).prop_map(|(padding, delay)| Step::Publish { padding, delay }),
        5 => Just(Step::Get),
        4 => (any::<prop::sample::Index>(), outcome).prop_map(|(which, outcome)| Step::Settle(which, outcome)),
        2 => Just(Step::Errands),
        4 => Just(Step::Commit),
        1 => Just(Step::Checkpoint),
        1 => (0..15_000u64).prop_map(Step::Pass),
        1 => (0..6u32).prop_map(|after_changes| Step::Crash { after_changes }),
    ];
    prop::collection::vec(step, 1..400)
}

/// What must be in one queue or the other, and what may be.
#[derive(Default)]
struct Model {
    certain: BTreeSet<u32>,
    possible: BTreeSet<u32>,
    /// Published or acknowledged since the last commit.
    published: Vec<u32>,
    acknowledged: Vec<u32>,
    delivered: BTreeSet<u32>,
}

impl Model {
    fn commit(&mut self) {
        self.certain.extend(self.published.drain(..));
        for number in self.acknowledged.drain(..) {
            self.certain.remove(&number);
            self.possible.remove(&number);
        }
    }

    fn crash(&mut self) {
        self.published.clear();
        self.acknowledged.drain(..).for_each(|number| _ = self.certain.remove(&number));
    }
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn a_message_is_neither_lost_nor_doubled(seed: u64, steps in steps()) {
        let (mut rig, mut model, mut out) = (Rig::new(seed), Model::default(), Vec::new());
        // An auto-delete exchange keeps only what is owed, so retention is at work all the time.
        rig.exchange("in", "x-delayed-message", true);
        let dead = rig.queue("dead", &[]);
        let work = rig.queue("work", &[("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "dead")]);
        rig.bind("in", Target::Queue(work), "#");
        rig.settle_down();
        for (number, step) in (0..).zip(steps) {
            match step {
                Step::Publish { padding, delay } => {
                    rig.publish("in", "key", number, padding, delay);
                    model.possible.insert(number);
                    model.published.push(number);
                }
                Step::Get => {
                    let got = rig.get(work);
                    if rig.broker.must_commit_before_delivering(work) {
                        rig.commit().unwrap();
                    }
                    if let Some((number, delivery)) = got {
                        prop_assert!(model.possible.contains(&number) && !model.acknowledged.contains(&number));
                        prop_assert!(model.delivered.insert(number) || delivery.redelivered, "{number} was not marked");
                        out.push((number, delivery.lease));
                    }
                }
                Step::Settle(which, outcome) if !out.is_empty() => {
                    let (number, lease) = out.swap_remove(which.index(out.len()));
                    rig.broker.settle(lease, outcome);
                    model.acknowledged.extend((outcome == Outcome::Ack).then_some(number));
                }
                Step::Settle(..) => {}
                Step::Errands => _ = rig.run_errands(),
                Step::Commit => rig.commit().map(|()| model.commit()).unwrap(),
                Step::Checkpoint => rig.broker.log.request_checkpoint(),
                Step::Pass(millis) => rig.pass(millis),
                Step::Crash { after_changes } => {
                    rig.disk.fail_after(after_changes);
                    if rig.commit().is_ok() { model.commit() } else { model.crash() }
                    rig.cut_power();
                    out.clear();
                }
            }
        }
        rig.commit().map(|()| model.commit()).unwrap();
        rig.cut_power();
        rig.pass(400_000);
        let left = [rig.drain(work), rig.drain(dead)].concat();
        let distinct = BTreeSet::from_iter(left.iter().copied());
        prop_assert_eq!(distinct.len(), left.len());
        prop_assert!(model.certain.is_subset(&distinct) && distinct.is_subset(&model.possible));

        for _ in 0..3 {
            rig.settle_down();
            rig.pass(20_000);
        }
        rig.settle_down();
        prop_assert_eq!(rig.disk.used("segments"), 0);
    }
}

#[test]
fn a_long_queue_keeps_its_order_through_pages_and_a_crash() {
    let mut rig = Rig::new(1);
    let queue = rig.queue("long", &[]);
    for number in 0..300 {
        rig.publish("", "long", number, 200 + number as usize % 2, 0);
        rig.commit().unwrap();
    }
    let (_, first) = rig.get(queue).unwrap();
    rig.broker.settle(first.lease, Outcome::Ack);
    rig.commit().unwrap();
    rig.cut_power();
    assert_eq!(rig.drain(queue), Vec::from_iter(1..300));
}

#[test]
fn delayed_messages_come_in_order_of_their_time_and_not_before() {
    let mut rig = Rig::new(1);
    rig.exchange("later", "x-delayed-message", false);
    let queue = rig.queue("due", &[]);
    rig.bind("later", Target::Queue(queue), "#");
    for number in (0..500).map(|place| place * 7 % 500) {
        rig.publish("later", "key", number, 0, 1000 + u64::from(number));
    }
    rig.pass(999);
    assert!(rig.drain(queue).is_empty());
    rig.pass(200);
    assert_eq!(rig.drain(queue), Vec::from_iter(0..200));
    rig.commit().unwrap();
    rig.cut_power();
    rig.pass(300);
    assert_eq!(rig.drain(queue), Vec::from_iter(200..500));
}

#[test]
fn a_message_that_could_not_be_sent_is_not_counted_against_its_delivery_limit() {
    let mut rig = Rig::new(1);
    let queue = rig.queue("q", &[("x-queue-type", "quorum")]);
    rig.publish("", "q", 7, 0, 0);
    for _ in 0..30 {
        let (_, delivery) = rig.get(queue).unwrap();
        rig.broker.settle(delivery.lease, Outcome::Unsent);
    }
    assert_eq!(rig.drain(queue), [7]);
}

/// How many messages wait for the session.
fn collect(rig: &mut Rig, session: SessionId) -> u32 {
    let mut mail = Vec::new();
    rig.broker.collect(session, &mut mail, &mut Shelf::default());
    mail.iter().map(|item| if let Mail::Delivery(_, delivery) = item { delivery.run.count } else { 0 }).sum()
}

#[test]
fn a_consumer_that_leaves_gives_its_share_of_a_channels_prefetch_to_the_others() {
    let mut rig = Rig::new(1);
    let session = rig.broker.open_session(Bell::default());
    rig.broker.share_prefetch(session, 0, 1);
    let consumers = ["a", "b"].map(|name| {
        let queue = rig.queue(name, &[]);
        rig.publish("", name, 0, 0, 0);
        let consumer = rig.broker.consume(session, queue, ConsumerTerms::default()).unwrap();
        assert_eq!(collect(&mut rig, session), u32::from(name == "a"));
        consumer
    });
    rig.broker.cancel(consumers[0]);
    assert_eq!(collect(&mut rig, session), 1);
}

#[test]
fn the_active_consumer_goes_on_when_its_successor_gives_up() {
    let mut rig = Rig::new(1);
    let arguments = table(&[("x-queue-type", "quorum")]).with("x-single-active-consumer", Value::Bool(true));
    let queue =
        rig.broker.declare_queue(QueueSpec { arguments, ..QueueSpec::durable(Name::queue("/", "q")) }, None).unwrap();
    let session = rig.broker.open_session(Bell::default());
    rig.broker.consume(session, queue, ConsumerTerms::default()).unwrap();
    rig.publish("", "q", 0, 0, 0);
    assert_eq!(collect(&mut rig, session), 1);
    let successor =
        rig.broker.consume(session, queue, ConsumerTerms { priority: 1, ..ConsumerTerms::default() }).unwrap();
    rig.publish("", "q", 1, 0, 0);
    assert_eq!(collect(&mut rig, session), 0);
    rig.broker.cancel(successor);
    assert_eq!(collect(&mut rig, session), 1);
}

#[test]
fn large_headers_count_against_what_is_handed_to_a_session_at_once() {
    let mut rig = Rig::new(1);
    rig.exchange("x", "fanout", false);
    let (queue, session) = (rig.queue("q", &[]), rig.broker.open_session(Bell::default()));
    rig.bind("x", Target::Queue(queue), "");
    (0..40).for_each(|number| rig.publish("x", &"k".repeat(100_000), number, 0, 0));
    rig.broker.consume(session, queue, ConsumerTerms::default()).unwrap();
    assert_eq!(collect(&mut rig, session), 11);
}
