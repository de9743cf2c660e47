//! The real broker and log, on the failing disk and a clock that the test moves.

mod compaction;
mod history;
mod queues;
mod shares;
mod transactions;

use super::{
    errands::Kind,
    exchanges::{Binding, Envelope, ExchangeSpec, Target},
    names::Name,
    queues::{Delivery, Got, Outcome, QueueId, QueueSpec},
    topics::PAGES,
    *,
};
use crate::{
    log::{self, Limits, Opened, Query, Read, Segments, Storage, Threads, disk::FailingDisk},
    record::{
        BatchBuilder, EncodedHeaders, NewBatch,
        table::{OwnedTable, Table},
    },
};

pub struct Rig {
    disk: FailingDisk,
    pub broker: Broker,
    storage: Storage,
    segments: Arc<Segments>,
}

fn table(fields: &[(&str, &str)]) -> OwnedTable {
    fields.iter().fold(OwnedTable::default(), |table, (name, value)| table.with(name, *value))
}

impl Rig {
    pub fn new(seed: u64) -> Self {
        Self::open(FailingDisk::new(seed), Now { wall: 1_000_000_000, instant: Instant::now() })
    }

    fn open(disk: FailingDisk, now: Now) -> Self {
        let Opened { id, state, log, storage, segments } =
            log::open(Arc::new(disk.clone()), Limits::TINY, Threads::None).unwrap();
        Self { broker: Broker::new(id, state, log, storage.space().unwrap(), now), disk, storage, segments }
    }

    pub fn cut_power(&mut self) {
        self.disk.cut_power();
        *self = Self::open(self.disk.clone(), self.broker.now);
    }

    /// Makes all that has been decided durable.
    pub fn commit(&mut self) -> log::Result<()> {
        self.broker.attend_to_queues();
        self.storage.finished()?.into_iter().for_each(|work| self.broker.log.finished(work));
        self.broker.log.tick();
        if let Some(commit) = self.broker.take_commit() {
            self.broker.committed(&self.storage.commit(commit)?);
        }
        self.broker.ringing.clear();
        Ok(())
    }

    pub fn fetch(&self, query: Query) -> Fetched {
        let found = match self.broker.log.read(query.clone()) {
            Read::Hot(found) => found,
            Read::Cold(cold) => self.segments.read(&cold).unwrap(),
        };
        Fetched::open(query, found)
    }

    /// Runs one errand of each kind. Returns whether there was any.
    fn run_errands(&mut self) -> bool {
        Kind::ALL.into_iter().fold(false, |any, kind| {
            self.broker.attend_to_queues();
            let errand = self.broker.next_errand(kind);
            errand.map(|(job, query)| self.broker.finish_errand(job, self.fetch(query))).is_some() || any
        })
    }

    /// Commits and runs errands until nothing is left to do.
    pub fn settle_down(&mut self) {
        while self.commit().map(|()| self.run_errands()).unwrap() {}
    }

    /// Lets time go by, with the timers, retention and thinning that fall due.
    pub fn pass(&mut self, millis: u64) {
        let Now { wall, instant } = self.broker.now;
        self.broker.now = Now { wall: wall + millis as i64, instant: instant + Duration::from_millis(millis) };
        self.broker.tick();
        for (partition, segment) in self.broker.segments_to_thin() {
            let mut thinning = self.broker.begin_thinning(partition, segment);
            for page in thinning.owed.take_pages() {
                assert!(thinning.add_page(&self.fetch(Query::new(PAGES, page..page + 1, 0))));
            }
            if let Some(thin) = self.broker.decide_thinning(thinning, Duration::ZERO) {
                let new = thin.write(&self.segments).unwrap();
                self.broker.finish_thinning(thin, new);
            }
        }
    }

    fn exchange(&mut self, name: &str, kind: &str, auto_delete: bool) {
        let arguments = table(&[("x-delayed-type", "topic")]);
        let (kind, delays) = ExchangeSpec::read_type(kind, arguments.view()).unwrap();
        let name = Name::exchange("/", name);
        let spec = ExchangeSpec { name, kind, delays, durable: true, auto_delete, internal: false, arguments };
        self.broker.declare_exchange(spec).unwrap();
    }

    pub fn queue(&mut self, name: &str, arguments: &[(&str, &str)]) -> QueueId {
        let spec = QueueSpec { arguments: table(arguments), ..QueueSpec::durable(Name::queue("/", name)) };
        self.broker.declare_queue(spec, None).unwrap()
    }

    fn bind(&mut self, exchange: &str, target: Target, key: &str) {
        let source = self.broker.find_exchange("/", exchange).unwrap();
        self.broker.bind(Binding::new(source, target, key.as_bytes(), Table::default())).unwrap();
    }

    /// A batch of one record, whose body is `number` and then `padding` spaces.
    pub fn batch(&self, key: &str, number: u32, padding: usize, delay: u64) -> NewBatch {
        let (mut builder, mut headers) = (BatchBuilder::default(), EncodedHeaders::default());
        headers.push(b"x-delay", Some(delay.to_string().as_bytes()));
        let body = format!("{number}{}", " ".repeat(padding));
        builder.push(self.broker.now.wall, Some(key.as_bytes()), Some(body.as_bytes()), headers.view());
        builder.finish().unwrap()
    }

    fn publish(&mut self, exchange: &str, key: &str, number: u32, padding: usize, delay: u64) {
        let batch = self.batch(key, number, padding, delay);
        self.broker.publish("/", exchange, batch, &[Envelope::default()], |_, _| {}).unwrap();
    }

    fn number_in(&self, Delivery { run, .. }: &Delivery) -> u32 {
        let mut fetched = self.fetch(Query::new(run.partition, run.offsets(), 0));
        let record = fetched.record(run.partition, run.first).expect("what is owed is kept");
        str::from_utf8(record.value.unwrap()).unwrap().trim().parse().unwrap()
    }

    fn get(&mut self, queue: QueueId) -> Option<(u32, Delivery)> {
        loop {
            match self.broker.get(queue, &Bell::default()).unwrap() {
                Got::Message { delivery, .. } => return Some((self.number_in(&delivery), delivery)),
                Got::Empty => return None,
                Got::NotYet => self.settle_down(),
            }
        }
    }

    /// Takes and acknowledges all that the queue has or is about to get.
    pub fn drain(&mut self, queue: QueueId) -> Vec<u32> {
        self.settle_down();
        let mut numbers = Vec::new();
        while let Some((number, delivery)) = self.get(queue) {
            self.broker.settle(delivery.lease, Outcome::Ack);
            numbers.push(number);
        }
        numbers
    }
}
