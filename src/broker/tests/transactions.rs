//! Transactions: all or nothing, for readers by offset, for groups and for queues, whenever the power goes.

use proptest::prelude::*;

use super::*;
use crate::{
    broker::{
        groups::{Committed, Identity},
        topics::{ProduceError, Settings},
        transactions::{Claim, Dialect, Incarnation, TransactionError},
    },
    log::PartitionId,
    record::{Offset, Producer, Verdict},
};

const TIMEOUT_MILLIS: i32 = 10_000;
const NOBODY: Identity = Identity { member_id: "", instance_id: None };

/// A transactional producer. Its id is also the name of the group that it commits for.
#[derive(Clone)]
struct Client {
    id: &'static str,
    dialect: Dialect,
    incarnation: Incarnation,
    sequences: foldhash::HashMap<PartitionId, i32>,
}

impl Client {
    fn new(rig: &mut Rig, id: &'static str, dialect: Dialect) -> Self {
        let incarnation = rig.broker.init_transactor(id, TIMEOUT_MILLIS, None).unwrap();
        Self { id, dialect, incarnation, sequences: Default::default() }
    }

    fn claim(&self) -> Claim<'static> {
        Claim { id: self.id, incarnation: self.incarnation }
    }

    fn write(&mut self, rig: &mut Rig, partition: PartitionId, number: u32) -> Result<Offset, ProduceError> {
        if self.dialect == Dialect::Explicit {
            rig.broker.add_to_transaction(self.claim(), &[partition])?;
        }
        let (Incarnation { producer: id, epoch }, sequence) =
            (self.incarnation, self.sequences.entry(partition).or_default());
        let batch = rig.batch("key", number, 0, 0).into_transactional(Producer { id, epoch, sequence: *sequence });
        let produced = rig.broker.produce_in_transaction(self.id, self.dialect, partition, batch)?;
        *sequence += 1;
        Ok(produced.base)
    }

    fn stage(&self, rig: &mut Rig, partition: PartitionId, offset: i64) {
        if self.dialect == Dialect::Explicit {
            rig.broker.add_group_to_transaction(self.claim(), self.id).unwrap();
        }
        let outcomes = rig.broker.stage_offsets(self.claim(), self.dialect, self.id, NOBODY, -1, at(partition, offset));
        assert_eq!(outcomes, Ok(Ok(vec![Ok(())])));
    }

    fn end(&mut self, rig: &mut Rig, verdict: Verdict) -> Result<(), TransactionError> {
        let next = rig.broker.end_transaction(self.claim(), self.dialect, verdict)?;
        if std::mem::replace(&mut self.incarnation, next) != next {
            self.sequences.clear();
        }
        Ok(())
    }
}

fn at(partition: PartitionId, offset: i64) -> Vec<(PartitionId, Committed)> {
    vec![(partition, Committed { offset, leader_epoch: -1, metadata: "".into() })]
}

fn offset_of(rig: &Rig, group: &str, partition: PartitionId) -> Option<i64> {
    rig.broker.committed_offset(group, partition).map(|committed| committed.offset)
}

/// The topic `ledger`, which is an exchange too.
fn ledger(rig: &mut Rig) -> [PartitionId; 2] {
    let id = rig.broker.create_topic("ledger", 2, Settings::default()).unwrap();
    rig.exchange("ledger", "fanout", false);
    rig.broker.topic(id).unwrap().partitions[..].try_into().unwrap()
}

fn bound_queue(rig: &mut Rig) -> QueueId {
    let queue = rig.queue("postings", &[]);
    rig.bind("ledger", Target::Queue(queue), "");
    queue
}

/// A batch at a time, so that each read has to find the aborts that began before it.
fn read_committed(rig: &Rig, partition: PartitionId) -> Vec<u32> {
    let (mut numbers, mut offsets) = (Vec::new(), Offset(0)..rig.broker.stable_end(partition));
    while !offsets.is_empty() {
        let fetched = rig.fetch(Query::new(partition, offsets.clone(), 0));
        let aborted = rig.broker.aborted(partition, fetched.offsets());
        let bodies = fetched.committed(&aborted).map(|record| str::from_utf8(record.value.unwrap()).unwrap());
        numbers.extend(bodies.map(|body| body.parse::<u32>().unwrap()));
        offsets.start = fetched.end;
    }
    numbers
}

#[derive(Clone, Debug)]
enum Step {
    Write {
        client: usize,
        partition: usize,
    },
    WritePlain {
        partition: usize,
    },
    Stage {
        client: usize,
    },
    End {
        client: usize,
        verdict: Verdict,
    },
    Replace {
        client: usize,
    },
    TimeOut,
    Sync {
        checkpoint: bool,
    },
    /// The disk takes this many more changes.
    Crash {
        after: u32,
    },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let verdict = prop_oneof![Just(Verdict::Commit), Just(Verdict::Abort)];
    let step = prop_oneof![
        8 => (0..2_usize, 0..2_usize).prop_map(|(client, partition)| Step::Write { client, partition }),
        2 => (0..2_usize).prop_map(|partition| Step::WritePlain { partition }),
        2 => (0..2_usize).prop_map(|client| Step::Stage { client }),
        5 => (0..2_usize, verdict).prop_map(|(client, verdict)| Step::End { client, verdict }),
        1 => (0..2_usize).prop_map(|client| Step::Replace { client }),
        1 => Just(Step::TimeOut),
        4 => any::<bool>().prop_map(|checkpoint| Step::Sync { checkpoint }),
        2 => (0..4_u32).prop_map(|after| Step::Crash { after }),
    ];
    prop::collection::vec(step, 1..80)
}

#[derive(Clone)]
struct Model {
    clients: [Client; 2],
    /// Each partition's records that were not aborted, with the client in whose open transaction they are.
    records: [Vec<(u32, Option<usize>)>; 2],
    staged: [Option<i64>; 2],
    offsets: [Option<i64>; 2],
}

impl Model {
    fn is_open(&self, client: usize) -> bool {
        self.staged[client].is_some() || self.records.iter().flatten().any(|&(_, open)| open == Some(client))
    }

    fn end(&mut self, client: usize, verdict: Verdict) {
        let commits = verdict == Verdict::Commit;
        for records in &mut self.records {
            records.retain_mut(|(_, open)| open.take_if(|open| *open == client).is_none() || commits);
        }
        self.offsets[client] = self.staged[client].take().filter(|_| commits).or(self.offsets[client]);
    }

    fn replace(&mut self, rig: &mut Rig, client: usize) {
        self.end(client, Verdict::Abort);
        self.clients[client] = Client::new(rig, self.clients[client].id, self.clients[client].dialect);
    }

    fn visible(&self, partition: usize) -> Vec<u32> {
        self.records[partition].iter().map_while(|&(number, open)| open.is_none().then_some(number)).collect()
    }
}

proptest! {
    #![proptest_config(crate::seeded(96))]

    #[test]
    fn a_transaction_is_all_or_nothing(seed: u64, steps in steps()) {
        let rig = &mut Rig::new(seed);
        let (partitions, queue) = (ledger(rig), bound_queue(rig));
        let clients = [Client::new(rig, "old", Dialect::Explicit), Client::new(rig, "new", Dialect::Implicit)];
        let mut model = Model { clients, records: Default::default(), staged: [None; 2], offsets: [None; 2] };
        let mut durable = model.clone();
        rig.settle_down();
        for (number, step) in (0..).zip(steps) {
            match step {
                Step::Write { client, partition } => {
                    model.clients[client].write(rig, partitions[partition], number).unwrap();
                    model.records[partition].push((number, Some(client)));
                }
                Step::WritePlain { partition } => {
                    rig.broker.produce(partitions[partition], rig.batch("key", number, 0, 0)).unwrap();
                    model.records[partition].push((number, None));
                }
                Step::Stage { client } => {
                    model.clients[client].stage(rig, partitions[0], number.into());
                    model.staged[client] = Some(number.into());
                }
                Step::End { client, verdict } if model.is_open(client) => {
                    model.clients[client].end(rig, verdict).unwrap();
                    model.end(client, verdict);
                }
                Step::End { .. } => {}
                Step::Replace { client } => model.replace(rig, client),
                Step::TimeOut => {
                    rig.pass(TIMEOUT_MILLIS as u64);
                    for client in 0..2 {
                        if model.is_open(client) {
                            let late = model.clients[client].end(rig, Verdict::Commit);
                            prop_assert_eq!(late, Err(TransactionError::Fenced));
                            model.replace(rig, client);
                        }
                    }
                }
                Step::Sync { checkpoint } => {
                    if checkpoint {
                        rig.broker.log.request_checkpoint();
                    }
                    rig.commit().unwrap();
                    rig.run_errands();
                    durable = model.clone();
                }
                Step::Crash { after } => {
                    // Shows afterwards whether the last commit got through.
                    let witness = rig.broker.new_producer_id();
                    rig.disk.fail_after(after);
                    _ = rig.commit();
                    rig.cut_power();
                    if rig.broker.state.next.producer > witness {
                        durable = model;
                    }
                    model = durable.clone();
                }
            }
            for place in 0..2 {
                let (group, first) = (model.clients[place].id, partitions[0]);
                prop_assert_eq!(read_committed(rig, partitions[place]), durable.visible(place));
                prop_assert_eq!(offset_of(rig, group, first), model.offsets[place]);
                prop_assert_eq!(rig.broker.is_offset_unstable(group, first), model.staged[place].is_some());
            }
        }
        let (mut queued, mut expected) = (rig.drain(queue), [model.visible(0), model.visible(1)].concat());
        queued.sort_unstable();
        expected.sort_unstable();
        prop_assert_eq!(queued, expected);
    }
}

#[test]
fn records_behind_an_open_transaction_are_for_the_bindings_at_its_end_and_hold_up_no_publish() {
    let rig = &mut Rig::new(1);
    let ([partition, _], mut client) = (ledger(rig), Client::new(rig, "t", Dialect::Explicit));
    client.write(rig, partition, 0).unwrap();
    client.end(rig, Verdict::Commit).unwrap();
    client.write(rig, partition, 1).unwrap();
    rig.broker.produce(partition, rig.batch("key", 2, 0, 0)).unwrap();
    rig.settle_down();
    assert!(rig.broker.has_routed(&mut rig.broker.routing_barrier(), &Bell::default()));
    let queue = bound_queue(rig);
    rig.publish("ledger", "key", 3, 0, 0);
    assert_eq!(rig.drain(queue), [3]);
    client.end(rig, Verdict::Commit).unwrap();
    assert_eq!(rig.drain(queue), [1, 2]);
}

#[test]
fn a_rewind_brings_what_was_committed_and_does_not_wait_for_what_is_open() {
    let rig = &mut Rig::new(1);
    let ([partition, _], queue, mut client) = (ledger(rig), bound_queue(rig), Client::new(rig, "t", Dialect::Implicit));
    for (number, verdict) in [(0, Verdict::Commit), (1, Verdict::Abort), (2, Verdict::Commit)] {
        client.write(rig, partition, number).unwrap();
        client.end(rig, verdict).unwrap();
    }
    client.write(rig, partition, 3).unwrap();
    assert_eq!(rig.drain(queue), [0, 2]);
    let mut added = rig.broker.rewind(queue, 0).unwrap();
    assert_eq!((rig.drain(queue), added.try_recv()), (vec![0, 2], Ok(2)));
    client.end(rig, Verdict::Commit).unwrap();
    assert_eq!(rig.drain(queue), [3]);
}

#[test]
fn a_late_write_or_end_does_not_leak_into_the_next_transaction() {
    let rig = &mut Rig::new(1);
    let ([partition, _], mut client) = (ledger(rig), Client::new(rig, "t", Dialect::Implicit));
    client.write(rig, partition, 0).unwrap();
    let mut late = client.clone();
    client.end(rig, Verdict::Abort).unwrap();
    assert_eq!(rig.broker.end_transaction(late.claim(), late.dialect, Verdict::Abort), Ok(client.incarnation));
    client.write(rig, partition, 1).unwrap();
    assert_eq!(late.write(rig, partition, 2), Err(TransactionError::Fenced.into()));
    assert_eq!(late.end(rig, Verdict::Abort), Err(TransactionError::Fenced));
    client.end(rig, Verdict::Commit).unwrap();
    rig.settle_down();
    assert_eq!(read_committed(rig, partition), [1]);
}

#[test]
fn a_producer_may_raise_its_own_epoch_until_another_takes_the_id() {
    let rig = &mut Rig::new(1);
    let first = Client::new(rig, "t", Dialect::Explicit).incarnation;
    let second = rig.broker.init_transactor("t", TIMEOUT_MILLIS, Some(first));
    assert_eq!(second, Ok(Incarnation { epoch: 1, ..first }));
    assert_eq!(rig.broker.init_transactor("t", TIMEOUT_MILLIS, Some(first)), second);
    Client::new(rig, "t", Dialect::Explicit);
    assert_eq!(rig.broker.init_transactor("t", TIMEOUT_MILLIS, second.ok()), Err(TransactionError::Fenced));
}

#[test]
fn a_producer_that_runs_out_of_epochs_gets_a_new_id() {
    let rig = &mut Rig::new(1);
    let ([partition, _], mut client) = (ledger(rig), Client::new(rig, "t", Dialect::Implicit));
    while client.incarnation.epoch < i16::MAX - 1 {
        client.end(rig, Verdict::Abort).unwrap();
    }
    client.write(rig, partition, 0).unwrap();
    let old = client.claim();
    client.end(rig, Verdict::Commit).unwrap();
    assert_eq!(client.incarnation, Incarnation { producer: old.incarnation.producer + 1, epoch: 0 });
    assert_eq!(rig.broker.end_transaction(old, client.dialect, Verdict::Commit), Ok(client.incarnation));
    rig.settle_down();
    assert_eq!(read_committed(rig, partition), [0]);
}

#[test]
fn a_later_commit_or_a_deleted_topic_overrules_a_staged_offset() {
    let rig = &mut Rig::new(1);
    let ([partition, _], mut client) = (ledger(rig), Client::new(rig, "t", Dialect::Explicit));
    client.stage(rig, partition, 5);
    rig.broker.commit_offsets("t", NOBODY, -1, at(partition, 9)).unwrap();
    client.end(rig, Verdict::Commit).unwrap();
    assert_eq!(offset_of(rig, "t", partition), Some(9));

    client.stage(rig, partition, 12);
    rig.broker.add_to_transaction(client.claim(), &[partition]).unwrap();
    rig.broker.delete_topic(rig.broker.topic_named("ledger").unwrap().id);
    rig.pass(5_000);
    client.end(rig, Verdict::Commit).unwrap();
    assert_eq!((offset_of(rig, "t", partition), rig.broker.log.bounds(partition).end), (None, Offset(0)));
}

#[test]
fn idle_ids_and_aborts_go_with_time() {
    let rig = &mut Rig::new(1);
    let ([partition, _], mut client) = (ledger(rig), Client::new(rig, "t", Dialect::Explicit));
    client.write(rig, partition, 0).unwrap();
    client.end(rig, Verdict::Abort).unwrap();
    rig.settle_down();
    rig.pass(6 * 24 * 3_600_000);
    assert_eq!((rig.broker.transactors().count(), rig.broker.state.ledgers.abort_count()), (1, 1));
    rig.pass(2 * 24 * 3_600_000);
    assert_eq!((rig.broker.transactors().count(), rig.broker.state.ledgers.abort_count()), (0, 0));
    assert_eq!(client.write(rig, partition, 1), Err(TransactionError::UnknownProducer.into()));
}

#[test]
fn past_their_bound_the_ids_idle_longest_are_forgotten() {
    let rig = &mut Rig::new(1);
    let id = |number: u32| format!("{number:>30000}");
    for number in 0..3000 {
        rig.broker.init_transactor(&id(number), TIMEOUT_MILLIS, None).unwrap();
        rig.pass(1);
    }
    assert!(rig.broker.transactor(&id(0)).is_none() && rig.broker.transactor(&id(1000)).is_some());
}

#[test]
fn of_two_transactions_the_one_that_staged_later_has_its_way_if_it_commits() {
    use Verdict::{Abort, Commit};
    let ends = [([(0, Commit), (1, Commit)], 20), ([(1, Commit), (0, Commit)], 20), ([(1, Abort), (0, Commit)], 10)];
    for (ends, expected) in ends {
        let rig = &mut Rig::new(1);
        let ([partition, _], mut clients) = (ledger(rig), ["a", "b"].map(|id| Client::new(rig, id, Dialect::Implicit)));
        for (client, offset) in clients.iter().zip([10, 20]) {
            let staged =
                rig.broker.stage_offsets(client.claim(), client.dialect, "g", NOBODY, -1, at(partition, offset));
            assert_eq!(staged, Ok(Ok(vec![Ok(())])));
        }
        rig.commit().unwrap();
        rig.cut_power();
        ends.into_iter().for_each(|(client, verdict)| clients[client].end(rig, verdict).unwrap());
        assert_eq!(offset_of(rig, "g", partition), Some(expected));
    }
}
