//! All that outlasts a restart, and the changes that make it.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    exchanges::{Binding, Exchange, ExchangeChange, ExchangeId, Host, Refill, RefillId, Schedule, Target},
    groups::{
        GroupChange, SavedGroups,
        consumer::{ConsumerChange, ConsumerGroups},
    },
    queues::{Queue, QueueChange, QueueId},
    routes::{Outlet, OutletId, Reader, Route, RouteChange},
    shares::{SavedShares, ShareChange},
    topics::{Compacted, Partition, Topic, TopicChange, TopicId},
    transactions::{LedgerChange, Ledgers, TransactionChange, Transactors},
};
use crate::log::{self, Image, PartitionId, Replay, Tracked};

/// The journal holds these in postcard's form, which has no field names. Here and in every type inside, a released
/// variant keeps its place and its fields, and new ones go at the end.
#[derive(Debug, Serialize, Deserialize)]
pub enum Change {
    Topic(TopicChange),
    Exchange(ExchangeChange),
    Queue(QueueChange),
    Route(RouteChange),
    Group(GroupChange),
    Ledger(PartitionId, LedgerChange),
    Transaction(Arc<str>, TransactionChange),
    ConsumerGroup(Arc<str>, ConsumerChange),
    Share(ShareChange),
}

/// The numbers of the tables in a checkpoint. A table whose rows change shape takes a new one.
#[repr(u8)]
enum Table {
    NextIds = 16,
    Topics = 17,
    Partitions = 18,
    Vhosts = 19,
    Exchanges = 20,
    Bindings = 21,
    Queues = 22,
    Groups = 23,
    Routes = 24,
    Outlets = 25,
    Schedule = 26,
    Refills = 27,
    Undecided = 30,
    Aborts = 31,
    Transactors = 32,
    Compacted = 35,
    ConsumerGroups = 40,
    ShareGroups = 45,
    ShareSettings = 46,
}

/// No id is used twice.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct NextIds {
    pub topic: u64,
    pub stripe: u64,
    /// The last partition in the stripe that small topics are joining.
    pub small: Option<PartitionId>,
    pub producer: i64,
    pub exchange: u64,
    pub queue: u64,
    pub outlet: u64,
    pub refill: u64,
}

#[derive(Default)]
pub struct State {
    pub next: NextIds,
    pub topics: Tracked<TopicId, Topic>,
    pub partitions: Tracked<PartitionId, Partition>,
    pub compacted: Tracked<PartitionId, Compacted>,
    pub vhosts: Tracked<Arc<str>, Host>,
    pub exchanges: Tracked<ExchangeId, Exchange>,
    pub bindings: Tracked<Arc<Binding>, ()>,
    pub queues: Tracked<QueueId, Queue>,
    pub shares: SavedShares,
    pub routes: Tracked<Arc<str>, Route>,
    pub outlets: Tracked<OutletId, Outlet>,
    pub groups: SavedGroups,
    pub consumer_groups: ConsumerGroups,
    /// It has one row, so that a checkpoint leaves it out while it does not change.
    pub schedule: Tracked<(), Schedule>,
    pub refills: Tracked<RefillId, Refill>,
    pub ledgers: Ledgers,
    pub transactors: Transactors,

    // Indexes over the tables above.
    pub topic_names: HashMap<Arc<str>, TopicId>,
    pub topic_uuids: HashMap<uuid::Uuid, TopicId>,
    /// Rises whenever a topic comes, grows or goes.
    pub topic_revision: u64,
    /// The exchange or queue that each topic name stands for.
    pub faces: HashMap<Arc<str>, Target>,
    /// The bindings that lead to each exchange and queue.
    pub inbound: HashMap<Target, BTreeSet<Arc<Binding>>>,
    /// The partitions with Kafka records that bindings have yet to see.
    pub unrouted: BTreeSet<PartitionId>,
    /// The outlets that read each topic name.
    pub route_readers: HashMap<Arc<str>, Vec<Reader>>,
}

impl State {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Topic(change) => self.apply_to_topics(change),
            Change::Exchange(change) => self.apply_to_exchanges(change),
            Change::Queue(change) => self.apply_to_queues(change),
            Change::Share(change) => self.shares.apply(change),
            Change::Route(change) => self.apply_to_routes(change),
            Change::Group(change) => self.groups.apply(change),
            Change::Ledger(partition, change) => self.ledgers.apply(partition, change),
            Change::Transaction(id, change) => self.transactors.apply(id, change),
            Change::ConsumerGroup(id, change) => self.consumer_groups.apply(&id, change),
        }
    }

    pub fn save(&mut self, image: &mut Image) {
        image.put(Table::NextIds as u8, &(), Some(&self.next));
        self.topics.save(Table::Topics as u8, image);
        self.partitions.save(Table::Partitions as u8, image);
        self.compacted.save(Table::Compacted as u8, image);
        self.vhosts.save(Table::Vhosts as u8, image);
        self.exchanges.save(Table::Exchanges as u8, image);
        self.bindings.save(Table::Bindings as u8, image);
        self.queues.save(Table::Queues as u8, image);
        self.shares.save(Table::ShareGroups as u8, Table::ShareSettings as u8, image);
        self.schedule.save(Table::Schedule as u8, image);
        self.refills.save(Table::Refills as u8, image);
        self.routes.save(Table::Routes as u8, image);
        self.outlets.save(Table::Outlets as u8, image);
        self.ledgers.save([Table::Undecided as u8, Table::Aborts as u8], image);
        self.transactors.save(Table::Transactors as u8, image);
        self.consumer_groups.save(Table::ConsumerGroups as u8, image);
        self.groups.save(Table::Groups as u8, image);
    }
}

impl Replay for State {
    fn load(image: &Image) -> log::Result<Self> {
        let mut state = Self {
            next: image.single(Table::NextIds as u8)?,
            topics: Tracked::load(Table::Topics as u8, image)?,
            partitions: Tracked::load(Table::Partitions as u8, image)?,
            compacted: Tracked::load(Table::Compacted as u8, image)?,
            vhosts: Tracked::load(Table::Vhosts as u8, image)?,
            exchanges: Tracked::load(Table::Exchanges as u8, image)?,
            bindings: Tracked::load(Table::Bindings as u8, image)?,
            queues: Tracked::load(Table::Queues as u8, image)?,
            shares: SavedShares::load(Table::ShareGroups as u8, Table::ShareSettings as u8, image)?,
            schedule: Tracked::load(Table::Schedule as u8, image)?,
            refills: Tracked::load(Table::Refills as u8, image)?,
            routes: Tracked::load(Table::Routes as u8, image)?,
            outlets: Tracked::load(Table::Outlets as u8, image)?,
            ledgers: Ledgers::load([Table::Undecided as u8, Table::Aborts as u8], image)?,
            transactors: Transactors::load(Table::Transactors as u8, image)?,
            consumer_groups: ConsumerGroups::load(Table::ConsumerGroups as u8, image)?,
            groups: SavedGroups::load(Table::Groups as u8, image)?,
            ..Self::default()
        };
        state.index_topics();
        state.index_exchanges();
        state.index_queues();
        state.refills.sorted_keys().into_iter().for_each(|id| state.index_refill(id));
        state.index_routes();
        Ok(state)
    }

    fn replay(&mut self, mut changes: &[u8]) -> postcard::Result<()> {
        while !changes.is_empty() {
            let change;
            (change, changes) = postcard::take_from_bytes(changes)?;
            self.apply(change);
        }
        Ok(())
    }
}
