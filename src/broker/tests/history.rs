//! What the log keeps after the acks, and what it lets go.

use super::*;
use crate::broker::topics::Settings;

fn produce(rig: &mut Rig, topic: &str, partition: usize, key: &str, number: u32) {
    let (partition, batch) =
        (rig.broker.topic_named(topic).unwrap().partitions[partition], rig.batch(key, number, 0, 0));
    rig.broker.produce(partition, batch).unwrap();
}

#[test]
fn a_rewind_merges_what_the_bindings_match_by_time_and_survives_a_crash() {
    let mut rig = Rig::new(1);
    rig.broker.create_topic("inner", 2, Settings::default()).unwrap();
    rig.exchange("outer", "fanout", false);
    rig.exchange("inner", "topic", false);
    let (queue, inner) = (rig.queue("q", &[]), rig.broker.find_exchange("/", "inner").unwrap());
    rig.bind("outer", Target::Exchange(inner), "");
    rig.bind("inner", Target::Queue(queue), "wanted");
    let since = rig.broker.now.wall + 10;
    for number in 0..60 {
        match number % 4 {
            0 => rig.publish("outer", "wanted", number, 0, 0),
            1 => rig.publish("", "q", number, 0, 0),
            2 => produce(&mut rig, "inner", number as usize / 4 % 2, "wanted", number),
            _ => rig.publish("inner", "other", number, 0, 0),
        }
        rig.pass(1);
    }
    assert_eq!(rig.drain(queue).len(), 45);
    rig.broker.rewind(queue, since).unwrap();
    (0..4).for_each(|_| _ = rig.run_errands());
    rig.commit().unwrap();
    rig.cut_power();
    assert_eq!(rig.drain(queue), Vec::from_iter((10..60).filter(|number| number % 4 != 3)));
}

#[test]
fn a_queue_with_a_start_gets_each_bindings_history_once_and_before_what_is_live() {
    let mut rig = Rig::new(1);
    rig.exchange("shop", "topic", false);
    for (number, key) in (0..).zip(["order.a", "stock.a", "order.b"]) {
        rig.publish("shop", key, number, 0, 0);
    }
    let queue = rig.queue("late", &[("x-start", "earliest")]);
    rig.bind("shop", Target::Queue(queue), "order.*");
    rig.publish("shop", "order.c", 3, 0, 0);
    produce(&mut rig, "shop", 0, "stock.b", 4);
    assert!(matches!(rig.broker.get(queue, &Bell::default()), Ok(Got::NotYet)));
    rig.bind("shop", Target::Queue(queue), "#");
    assert_eq!(rig.drain(queue), [0, 2, 1, 3, 4]);
}

#[test]
fn a_stuck_message_and_a_sparse_backlog_keep_only_their_own_space() {
    let mut rig = Rig::new(1);
    rig.exchange("busy", "topic", true);
    let (all, rare) = (rig.queue("all", &[]), rig.queue("rare", &[]));
    rig.bind("busy", Target::Queue(all), "#");
    rig.bind("busy", Target::Queue(rare), "rare");
    for number in 0..1000 {
        rig.publish("busy", if number % 100 == 50 { "rare" } else { "usual" }, number, 1000, 0);
        rig.commit().unwrap();
    }
    let _stuck = rig.get(all).unwrap();
    assert_eq!(rig.drain(all).len(), 999);
    assert!(rig.disk.used("segments") > 1_000_000);
    rig.pass(20_000);
    rig.settle_down();
    assert!(rig.disk.used("segments") < 50_000, "{} bytes are left", rig.disk.used("segments"));
    rig.cut_power();
    assert_eq!((rig.drain(all), rig.drain(rare)), (vec![0], (0..10).map(|place| place * 100 + 50).collect()));
}

#[test]
fn a_gift_yields_to_a_full_disk_and_a_promise_does_not() {
    let mut rig = Rig::new(1);
    rig.broker.create_topic("promised", 1, Settings::default()).unwrap();
    for name in ["promised", "gift"] {
        rig.exchange(name, "fanout", false);
        rig.publish(name, "key", 0, 7000, 0);
    }
    rig.settle_down();
    let starts = |rig: &Rig| {
        ["promised", "gift"]
            .map(|name| rig.broker.log.bounds(rig.broker.topic_named(name).unwrap().partitions[0]).start.0)
    };
    rig.pass(5000);
    assert_eq!(starts(&rig), [0, 0]);
    rig.disk.set_free(100 << 20);
    rig.broker.space = rig.storage.space().unwrap();
    rig.pass(5000);
    assert_eq!((starts(&rig), rig.broker.is_disk_full()), ([0, 1], true));
}

#[test]
fn deleting_a_topic_takes_nothing_from_a_queue() {
    let mut rig = Rig::new(1);
    let topic = rig.broker.create_topic("orders", 1, Settings::default()).unwrap();
    rig.exchange("orders", "fanout", false);
    let queue = rig.queue("q", &[]);
    rig.bind("orders", Target::Queue(queue), "");
    rig.publish("orders", "key", 0, 7000, 0);
    produce(&mut rig, "orders", 0, "key", 1);
    rig.broker.delete_topic(topic);
    rig.commit().unwrap();
    rig.pass(60_000);
    rig.settle_down();
    rig.publish("orders", "key", 2, 0, 0);
    assert_eq!(rig.drain(queue), [0, 1, 2]);
}

#[test]
fn history_comes_once_through_chained_exchanges_and_not_again_with_a_remade_binding() {
    for order in [["outer", "inner"], ["inner", "outer"]] {
        let mut rig = Rig::new(1);
        rig.broker.create_topic("inner", 1, Settings::default()).unwrap();
        order.iter().for_each(|name| rig.exchange(name, "fanout", false));
        let inner = rig.broker.find_exchange("/", "inner").unwrap();
        rig.bind("outer", Target::Exchange(inner), "");
        rig.publish("outer", "key", 0, 0, 0);
        let queue = rig.queue("late", &[("x-start", "earliest")]);
        order.iter().for_each(|name| rig.bind(name, Target::Queue(queue), ""));
        assert_eq!(rig.drain(queue), [0]);

        rig.broker.delete_exchange("/", "outer", false).unwrap();
        rig.commit().unwrap();
        rig.cut_power();
        rig.exchange("outer", "fanout", false);
        rig.bind("outer", Target::Queue(queue), "");
        assert!(rig.drain(queue).is_empty());
    }
}

#[test]
fn a_streams_topic_cannot_be_made_again_with_more_partitions() {
    let mut rig = Rig::new(1);
    rig.queue("s", &[("x-queue-type", "stream")]);
    rig.broker.delete_topic(rig.broker.topic_named("queue.s").unwrap().id);
    assert!(rig.broker.create_topic("queue.s", 2, Settings::default()).is_err());
    assert!(rig.broker.create_topic("queue.s", 1, Settings::default()).is_ok());
}
