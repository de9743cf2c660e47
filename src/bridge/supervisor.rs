//! Keeps one task running for each destination in the file.

use std::{collections::BTreeMap, sync::Arc};

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    aws::{Sdk, Sns, Sqs},
    feed::Feed,
    inward,
    ledger::Ledger,
    outward::Delivery,
};
use crate::{
    broker::{Broker, Shard, routes::OutletId, topics::History},
    config::{Destination, RouteConfig},
    routing::Rule,
};

pub struct Routes {
    shard: Arc<Shard>,
    sdk: Sdk,
    /// Those that were told to stop stay here until they have.
    tasks: BTreeMap<OutletId, Task>,
}

struct Task {
    plan: Plan,
    stop: CancellationToken,
    handle: JoinHandle<()>,
}

/// All that a task takes from the file. While this stays the same, a reload leaves the task alone.
#[derive(Clone, PartialEq)]
struct Plan {
    route: String,
    from: Vec<String>,
    when: Arc<Rule>,
    to: Destination,
    dead_letter: String,
}

impl Routes {
    pub fn new(shard: Arc<Shard>) -> Self {
        Self { shard, sdk: Sdk::default(), tasks: BTreeMap::new() }
    }

    /// Makes these the routes that run. Returns once they and their queues and topics are stored, however the
    /// destinations fare.
    pub async fn apply(&mut self, routes: &BTreeMap<String, RouteConfig>) {
        let plans: Vec<_> = routes.iter().flat_map(|(name, route)| Plan::all_of(name, route)).collect();
        self.tasks.retain(|_, task| !task.handle.is_finished());
        self.tasks.values().filter(|task| !plans.contains(&task.plan)).for_each(|task| task.stop.cancel());

        let store = |broker: &mut Broker| {
            broker.configure_routes(routes);
            plans.iter().map(|plan| plan.prepare(broker)).collect::<Vec<_>>()
        };
        for (outlet, plan) in self.shard.call(store).await.into_iter().zip(plans) {
            if self.tasks.get(&outlet).is_none_or(|task| task.stop.is_cancelled()) {
                self.start(outlet, plan);
            }
        }
    }

    fn start(&mut self, outlet: OutletId, plan: Plan) {
        let (predecessor, stop) = (self.tasks.remove(&outlet), CancellationToken::new());
        let span = tracing::error_span!("route", route = plan.route, destination = %plan.to);
        let work = plan.clone().run(self.shard.clone(), self.sdk.clone(), outlet, stop.clone());
        let in_turn = async move {
            // What the task before this one still has in flight would look unsent.
            if let Some(task) = predecessor {
                task.join().await;
            }
            work.await;
        };
        self.tasks.insert(outlet, Task { plan, stop, handle: tokio::spawn(in_turn.instrument(span)) });
    }

    /// Starts no more calls, and returns once those under way have ended and every cursor is durable.
    pub async fn drain(self) {
        self.tasks.values().for_each(|task| task.stop.cancel());
        for task in self.tasks.into_values() {
            task.join().await;
        }
        self.shard.call(|_| ()).await;
    }
}

impl Task {
    async fn join(self) {
        self.handle.await.expect("a route's task is never aborted");
    }
}

impl Plan {
    fn all_of(name: &str, route: &RouteConfig) -> impl Iterator<Item = Self> {
        route.to.iter().map(|to| Self {
            route: name.into(),
            from: route.from.clone(),
            when: route.when.clone(),
            to: to.clone(),
            dead_letter: route.dead_letter.clone(),
        })
    }

    /// Makes what the destination writes to inside Weir, so that clients find it before its first record.
    fn prepare(&self, broker: &mut Broker) -> OutletId {
        match &self.to {
            Destination::Sqs(_) | Destination::Sns(_) => _ = broker.dead_letter_topic(&self.dead_letter),
            Destination::Topic(name) => _ = broker.ensure_topic(name, History::Promise),
            // The task waits out a refusal, and says so.
            Destination::Queue(name) => _ = broker.route_queue(name),
        }
        broker.outlet(&self.route, &self.to).expect("the route has just been stored")
    }

    async fn run(self, shard: Arc<Shard>, sdk: Sdk, outlet: OutletId, stop: CancellationToken) {
        let feed = Feed::new(shard.clone(), outlet, self.when);
        let ledger = || Ledger::new(shard.clone(), outlet, self.dead_letter);
        match self.to {
            Destination::Sqs(queue) => Delivery::new(Sqs::new(queue, sdk), ledger()).run(&shard, feed, &stop).await,
            Destination::Sns(topic) => Delivery::new(Sns::new(topic, sdk), ledger()).run(&shard, feed, &stop).await,
            Destination::Queue(name) => {
                stop.run_until_cancelled(inward::deliver_to_queue(&shard, outlet, feed, &name)).await;
            }
            Destination::Topic(name) => {
                stop.run_until_cancelled(inward::deliver_to_topic(&shard, outlet, feed, &name)).await;
            }
        }
    }
}
