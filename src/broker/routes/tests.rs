use std::sync::Arc;

use super::*;
use crate::{
    broker::{Broker, Shard, topics::Settings},
    config::{Config, Destination},
    log::disk::FailingDisk,
    record::{BatchBuilder, Headers},
};

const DAY: Timestamp = 24 * 60 * 60 * 1000;

/// Runs a story on a broker whose topic `events` has one partition, with ten records.
fn with_events(story: impl FnOnce(&mut Broker)) {
    let (shard, _committer) = Shard::open(Arc::new(FailingDisk::new(1))).unwrap();
    let mut broker = shard.lock();
    broker.create_topic("events", 1, Settings::default()).unwrap();
    append(&mut broker, 10);
    story(&mut broker);
}

fn append(broker: &mut Broker, count: usize) {
    let mut batch = BatchBuilder::default();
    (0..count).for_each(|_| batch.push(0, None, None, Headers::default()));
    broker.append(broker.topic_named("events").unwrap().id, batch.finish().unwrap());
}

fn configure(broker: &mut Broker, yaml: &str) {
    broker.configure_routes(&Config::routes_of(yaml));
}

fn outlet(broker: &Broker, queue: &str) -> OutletId {
    broker.outlet("r", &Destination::Queue(queue.into())).unwrap()
}

/// The first offset that retention waits for in each partition.
fn floors(broker: &Broker, queue: &str) -> Vec<u64> {
    broker.state.active_cursors(outlet(broker, queue)).map(|(_, cursor)| cursor.floor().0).collect()
}

fn send(broker: &mut Broker, queue: &str, offsets: Range<u64>) {
    let partition = broker.topic_named("events").unwrap().partitions[0];
    broker.settle_route(outlet(broker, queue), partition, vec![Offset(offsets.start)..Offset(offsets.end)]);
}

#[test]
fn the_start_counts_only_when_the_route_is_added() {
    with_events(|broker| {
        configure(broker, "r: { from: events, to: [queue: a] }");
        append(broker, 5);
        configure(broker, "r: { from: events, start: earliest, to: [queue: a] }");
        assert_eq!(floors(broker, "a"), [10]);
    });
}

#[test]
fn a_destination_that_is_added_or_corrected_starts_at_the_slowest_cursor() {
    with_events(|broker| {
        configure(broker, "r: { from: events, start: earliest, to: [queue: fast, queue: typo] }");
        send(broker, "fast", 0..10);
        send(broker, "typo", 0..2);
        configure(broker, "r: { from: events, to: [queue: added, queue: fast, queue: corrected] }");
        assert_eq!(["added", "fast", "corrected"].map(|queue| floors(broker, queue)), [[2], [10], [2]]);
        assert_eq!(broker.state.outlets.len(), 3);
    });
}

#[test]
fn partitions_and_topics_that_come_later_are_read_from_their_first_record() {
    with_events(|broker| {
        configure(broker, "r: { from: [events, later], to: [queue: a] }");
        let events = broker.topic_named("events").unwrap().id;
        broker.grow_topic(events, 2).unwrap();
        broker.create_topic("later", 1, Settings::default()).unwrap();
        assert_eq!(floors(broker, "a"), [10, 0, 0]);

        broker.delete_topic(events);
        broker.create_topic("events", 1, Settings::default()).unwrap();
        assert_eq!(floors(broker, "a"), [10, 0, 0, 0]);
    });
}

#[test]
fn a_removed_route_holds_nothing_back_and_keeps_its_place_for_seven_days() {
    for edit in ["", "r: { from: evnets, to: [queue: a] }"] {
        for (days, resumed_at) in [(6, 10), (8, 15)] {
            with_events(|broker| {
                configure(broker, "r: { from: events, to: [queue: a] }");
                append(broker, 5);
                configure(broker, edit);
                assert!(floors(broker, "a").is_empty());

                broker.now.wall += days * DAY;
                broker.forget_dropped_sources();
                configure(broker, "r: { from: events, to: [queue: a] }");
                assert_eq!(floors(broker, "a"), [resumed_at], "{edit:?} for {days} days");
            });
        }
    }
}

#[test]
fn a_dead_letter_topic_keeps_its_records_unless_it_has_been_told_otherwise() {
    with_events(|broker| {
        let own = BTreeMap::from([("retention.ms".to_string(), "1000".to_string())]);
        broker.create_topic("brief", 1, own.try_into().unwrap()).unwrap();
        for (name, retention) in [("r.dead", "-1"), ("brief", "1000")] {
            let topic = broker.dead_letter_topic(name);
            assert_eq!(broker.topic(topic).unwrap().settings.own()["retention.ms"], retention);
        }
    });
}
