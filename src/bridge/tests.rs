//! Routes over a real shard, on a disk that can lose power.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    Routes,
    destination::{Capacity, Destination, Failure, Load, Outcome, Parcel},
    feed::Feed,
    ledger::Ledger,
    outward::Delivery,
};
use crate::{
    broker::{Broker, Shard, routes::OutletId, topics::History},
    config::Config,
    log::{Query, disk::FailingDisk},
    record::{BatchBuilder, Headers, Offset, OpenBatch, OwnedRecord},
};

struct Node {
    shard: Arc<Shard>,
    stop: Arc<AtomicBool>,
    committer: thread::JoinHandle<()>,
}

impl Node {
    fn start(disk: &FailingDisk) -> Self {
        let (shard, committer) = Shard::open(Arc::new(disk.clone())).unwrap();
        let stop = Arc::new(AtomicBool::new(false));
        let told_to_stop = stop.clone();
        // It ends with an error where a test makes the disk fail.
        Self { shard, stop, committer: thread::spawn(move || _ = committer.run(&told_to_stop)) }
    }

    fn stop(self) {
        self.stop.store(true, Ordering::Release);
        self.committer.join().unwrap();
    }

    async fn run(&self, yaml: &str) -> Routes {
        let mut routes = Routes::new(self.shard.clone());
        routes.apply(&Config::routes_of(yaml)).await;
        routes
    }

    /// Appends records to `events`, each with its number as its value and its timestamp, and `even` or `odd` as its key.
    async fn append(&self, numbers: impl IntoIterator<Item = i64>) {
        self.shard.call(|broker| append(broker, numbers)).await;
    }

    async fn until(&self, done: impl Fn(&Broker) -> bool) {
        let polling = async {
            while !done(&self.shard.lock()) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(20), polling).await.expect("it never happened");
    }

    async fn until_sent(&self, yaml: &str) {
        let route = &Config::routes_of(yaml)["r"];
        self.until(|broker| route.to.iter().all(|to| broker.route_lag(broker.outlet("r", to).unwrap()) == 0)).await;
    }

    async fn records(&self, topic: &str) -> Vec<OwnedRecord> {
        let partition = self.shard.lock().topic_named(topic).unwrap().partitions[0];
        let (mut unread, mut records) = (Offset(0)..self.shard.lock().log().bounds(partition).end, Vec::new());
        while !unread.is_empty() {
            let found = self.shard.read(Query::new(partition, unread.clone(), usize::MAX)).await.unwrap();
            unread.start = found.next;
            found.split().for_each(|batch| records.extend(OpenBatch::stored(batch).records().map(OwnedRecord::from)));
        }
        records
    }

    async fn numbers(&self, topic: &str) -> Vec<i64> {
        self.records(topic).await.iter().map(|record| record.view().timestamp).collect()
    }

    /// Runs the outward loop into a fake until `lag` records are left.
    async fn deliver(&self, yaml: &str, fake: Fake, lag: u64) {
        let routes = Config::routes_of(yaml);
        let outlet = self.store(yaml);
        let feed = Feed::new(self.shard.clone(), outlet, routes["r"].when.clone());
        let (ledger, stop) = (Ledger::new(self.shard.clone(), outlet, "r.dead".into()), CancellationToken::new());
        let watch = async {
            self.until(|broker| broker.route_lag(outlet) == lag).await;
            stop.cancel();
        };
        tokio::join!(Delivery::new(fake, ledger).run(&self.shard, feed, &stop), watch);
    }

    /// Stores the route `r` without running it, and returns its first outlet.
    fn store(&self, yaml: &str) -> OutletId {
        let (routes, mut broker) = (Config::routes_of(yaml), self.shard.lock());
        broker.configure_routes(&routes);
        broker.outlet("r", &routes["r"].to[0]).unwrap()
    }
}

fn append(broker: &mut Broker, numbers: impl IntoIterator<Item = i64>) {
    let mut batch = BatchBuilder::default();
    for number in numbers {
        let key: &[u8] = if number % 2 == 0 { b"even" } else { b"odd" };
        batch.push(number, Some(key), Some(number.to_string().as_bytes()), Headers::default());
    }
    let topic = broker.ensure_topic("events", History::Promise);
    broker.append(topic, batch.finish().unwrap());
}

fn evens(numbers: Range<i64>) -> Vec<i64> {
    numbers.filter(|number| number % 2 == 0).collect()
}

/// Judges each record by its number, and lists those that it takes.
struct Fake {
    judge: fn(i64) -> Result<(), Failure>,
    taken: Arc<Mutex<Vec<i64>>>,
}

impl Destination for Fake {
    const CAPACITY: Capacity = Capacity { entries: 10, bytes: 1000 };

    fn measure(&self, _: &Parcel) -> Load {
        Load { bytes: 1, group: None }
    }

    async fn send(&self, parcels: &[&Parcel]) -> Outcome {
        let numbers = parcels.iter().map(|parcel| parcel.record.view().timestamp);
        Ok(numbers.map(|number| (self.judge)(number).map(|()| self.taken.lock().push(number))).collect())
    }
}

#[tokio::test]
async fn a_stop_repeats_nothing_though_earlier_records_are_still_unsent() {
    let route = "r: { from: events, start: earliest, when: { routing_key: even }, to: [queue: unused] }";
    let (disk, taken) = (FailingDisk::new(1), Arc::new(Mutex::new(Vec::new())));
    let node = Node::start(&disk);
    node.append(0..5000).await;
    let judge = |number| if number % 1000 == 0 { Err(Failure::TryAgain("busy".into())) } else { Ok(()) };
    node.deliver(route, Fake { judge, taken: taken.clone() }, 5).await;
    node.stop();

    let node = Node::start(&disk);
    node.deliver(route, Fake { judge: |_| Ok(()), taken: taken.clone() }, 0).await;
    node.stop();
    taken.lock().sort_unstable();
    assert_eq!(*taken.lock(), evens(0..5000));
}

#[tokio::test]
async fn a_refused_record_goes_whole_to_the_dead_letters() {
    let (node, taken) = (Node::start(&FailingDisk::new(1)), Arc::new(Mutex::new(Vec::new())));
    node.append(0..30).await;
    let judge = |number| if number == 7 { Err(Failure::Never("too odd".into())) } else { Ok(()) };
    node.deliver("r: { from: events, start: earliest, to: [queue: unused] }", Fake { judge, taken: taken.clone() }, 0)
        .await;

    let [letter] = &node.records("r.dead").await[..] else { panic!("expected one dead letter") };
    let letter = letter.view();
    let parts = [letter.key, letter.value, letter.header(b"weir-error"), letter.header(b"weir-source")];
    assert_eq!(parts, ["odd", "7", "too odd", "events/0/7"].map(|text| Some(text.as_bytes())));
    assert_eq!(taken.lock().len(), 29);
    node.stop();
}

#[tokio::test]
async fn a_start_time_means_the_first_record_stamped_at_or_after_it_even_if_that_is_yet_to_come() {
    let route = "r: { from: events, start: 1970-01-01T00:00:01Z, to: [topic: copy] }";
    let node = Node::start(&FailingDisk::new(1));
    node.append([10, 999]).await;
    let routes = node.run(route).await;
    node.until_sent(route).await;
    node.append([20, 1000, 30]).await;
    node.until_sent(route).await;
    assert_eq!(node.numbers("copy").await, [1000, 30]);
    routes.drain().await;
    node.stop();
}

#[tokio::test]
async fn a_reload_applies_a_new_filter_to_what_is_unsent() {
    let route = |key| format!("r: {{ from: events, when: {{ routing_key: {key} }}, to: [topic: copy] }}");
    let node = Node::start(&FailingDisk::new(1));
    let mut routes = node.run(&route("even")).await;
    node.append(0..4).await;
    node.until_sent(&route("even")).await;
    routes.apply(&Config::routes_of(&route("odd"))).await;
    node.append(4..8).await;
    node.until_sent(&route("odd")).await;
    assert_eq!(node.numbers("copy").await, [0, 2, 5, 7]);
    routes.drain().await;
    node.stop();
}

#[tokio::test]
async fn neither_retention_nor_deleting_the_topic_takes_what_a_route_is_owed() {
    let route = "r: { from: events, to: [topic: copy] }";
    let node = Node::start(&FailingDisk::new(1));
    node.store(route);
    node.append(0..5).await;
    let old = node.shard.lock().topic_named("events").map(|topic| (topic.id, topic.partitions[0])).unwrap();
    node.shard.call(|broker| broker.delete_topic(old.0)).await;
    node.append(5..10).await;
    let keep_nothing = BTreeMap::from([("retention.ms".to_string(), "0".to_string())]).try_into().unwrap();
    let new = node.shard.lock().topic_named("events").map(|topic| (topic.id, topic.partitions[0])).unwrap();
    node.shard.call(|broker| broker.configure_topic(new.0, keep_nothing)).await;

    let story = async {
        node.until(|broker| broker.log().bounds(new.1).start == Offset(5)).await;
        let routes = node.run(route).await;
        node.until(|broker| broker.log().size(old.1) + broker.log().size(new.1) == 0).await;
        routes.drain().await;
    };
    tokio::select! {
        () = node.shard.run() => unreachable!("the broker's own work never ends"),
        () = story => assert_eq!(node.numbers("copy").await, Vec::from_iter(0..10)),
    }
    node.stop();
}

#[tokio::test]
async fn a_power_cut_neither_loses_nor_doubles_inside_weir() {
    let route = "r: { from: events, when: { routing_key: even }, to: [topic: copy, queue: work] }";
    for seed in 0..12 {
        let disk = FailingDisk::new(seed);
        let node = Node::start(&disk);
        let routes = node.run(route).await;
        disk.fail_after(seed as u32 * 2);
        for first in (0..).step_by(10).take_while(|_| !node.committer.is_finished()) {
            append(&mut node.shard.lock(), first..first + 10);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        drop(routes);
        disk.cut_power();

        let node = Node::start(&disk);
        let routes = node.run(route).await;
        node.append([-1]).await;
        node.until_sent(route).await;
        let expected = evens(0..node.numbers("events").await.len() as i64 - 1);
        assert_eq!(node.numbers("copy").await, expected, "seed {seed}");
        let queued = node.shard.call(|broker| broker.route_queue("work").map(|id| broker.queue(id).unwrap().ready()));
        assert_eq!(queued.await, Ok(expected.len() as u64), "seed {seed}");
        routes.drain().await;
        node.stop();
    }
}
