use std::time::Duration;

use proptest::prelude::*;

use super::{
    assignor::{Reader, TopicSizes},
    heartbeat::LEAVING,
    *,
};
use crate::broker::{
    groups::{
        Committed, GroupState,
        limits::{CONSUMER_SESSION_TIMEOUT, OFFSET_RETENTION},
    },
    tests::Rig,
    topics::Settings,
};

const GROUP: &str = "billing";
const SESSION_MS: u64 = CONSUMER_SESSION_TIMEOUT.as_millis() as u64;
const REBALANCE_MS: u64 = 20_000;

/// A client that keeps to the protocol.
#[derive(Clone, Debug, Default)]
struct Client {
    id: String,
    instance_id: Option<String>,
    pattern: &'static str,
    epoch: i32,
    owned: Partitions,
}

impl Client {
    fn new(id: &str) -> Self {
        Self { id: id.into(), pattern: "orders", ..Self::default() }
    }

    fn of_instance(self, instance_id: &str) -> Self {
        Self { instance_id: Some(instance_id.into()), ..self }
    }

    fn send(&self, rig: &mut Rig, epoch: i32) -> Result<Standing, GroupError> {
        let beat = ConsumerHeartbeat {
            from: Identity { member_id: &self.id, instance_id: self.instance_id.as_deref() },
            epoch,
            rebalance_timeout: Some(Duration::from_millis(REBALANCE_MS)),
            pattern: Some(self.pattern),
            owned: Some(self.owned.clone()),
            ..ConsumerHeartbeat::default()
        };
        rig.broker.consumer_heartbeat(GROUP, &beat)
    }

    /// Returns how many partitions it then owns. If it is refused, it drops them all and will join again.
    fn beat(&mut self, rig: &mut Rig) -> usize {
        let answer = self.send(rig, self.epoch);
        rig.commit().unwrap();
        (self.epoch, self.owned) = answer.map(|it| (it.epoch, it.assignment.unwrap())).unwrap_or_default();
        self.owned.len()
    }
}

fn rig_with_orders(seed: u64) -> Rig {
    let mut rig = Rig::new(seed);
    rig.broker.create_topic("orders", 4, Settings::default()).unwrap();
    rig
}

fn state(rig: &Rig) -> GroupState {
    rig.broker.consumer_group(GROUP).unwrap().state()
}

#[test]
fn a_partition_moves_only_once_its_owner_has_let_go() {
    let (rig, mut a, mut b) = (&mut rig_with_orders(1), Client::new("a"), Client::new("b"));
    assert_eq!([a.beat(rig), b.beat(rig), a.beat(rig), b.beat(rig)], [4, 0, 2, 0]);
    assert_eq!((a.epoch, b.epoch, state(rig)), (1, 2, GroupState::Reconciling));
    assert_eq!([a.beat(rig), b.beat(rig)], [2, 2]);
    assert_eq!((a.epoch, state(rig)), (2, GroupState::Stable));
    b.send(rig, LEAVING).unwrap();
    assert_eq!(state(rig), GroupState::Assigning);
    assert_eq!(a.beat(rig), 4);
}

#[test]
fn a_lost_answer_is_forgiven_and_any_other_epoch_is_fenced() {
    let (rig, mut a) = (&mut rig_with_orders(1), Client::new("a"));
    assert_eq!(a.send(rig, 1), Err(GroupError::NotFound));
    a.beat(rig);
    for size in [5, 6] {
        rig.broker.grow_topic(rig.broker.topic_named("orders").unwrap().id, size).unwrap();
        assert_eq!(a.beat(rig), size);
    }
    assert_eq!(a.send(rig, 2).unwrap().epoch, 3);
    assert_eq!([a.send(rig, 1), a.send(rig, 4)], [Err(GroupError::FencedEpoch), Err(GroupError::FencedEpoch)]);
    assert_eq!(Client::new("b").send(rig, 3), Err(GroupError::UnknownMember));
}

#[test]
fn a_member_that_will_not_let_go_or_falls_silent_is_removed() {
    let (rig, mut a, mut b) = (&mut rig_with_orders(1), Client::new("a"), Client::new("b"));
    assert_eq!([a.beat(rig), b.beat(rig)], [4, 0]);
    for _ in 0..2 {
        a.send(rig, a.epoch).unwrap();
        assert_eq!(b.beat(rig), 0);
        rig.pass(REBALANCE_MS / 2);
    }
    assert_eq!((a.send(rig, a.epoch), b.beat(rig)), (Err(GroupError::UnknownMember), 4));
    rig.cut_power();
    rig.pass(SESSION_MS);
    assert_eq!(state(rig), GroupState::Empty);
}

#[test]
fn a_static_member_comes_back_to_its_partitions_without_a_new_epoch() {
    let rig = &mut rig_with_orders(1);
    let [mut old, mut new] = ["old", "new"].map(|id| Client::new(id).of_instance("one"));
    old.beat(rig);
    assert_eq!(new.send(rig, JOINING), Err(GroupError::UnreleasedInstance));
    old.send(rig, PAUSING).unwrap();
    assert_eq!((new.beat(rig), new.epoch), (4, old.epoch));
    assert_eq!(old.send(rig, old.epoch), Err(GroupError::FencedInstance));
    let by_instance = Identity { member_id: "", instance_id: Some("one") };
    assert_eq!(rig.broker.leave_group(GROUP, &[by_instance]), Ok(vec![Ok(())]));
    assert_eq!(state(rig), GroupState::Empty);
}

#[test]
fn offsets_take_the_current_epoch_and_last_while_they_are_read() {
    let (rig, mut a) = (&mut rig_with_orders(1), Client::new("a"));
    let partition = rig.broker.topic_named("orders").unwrap().partitions[0];
    a.beat(rig);
    let mut commit = |member_id, epoch| {
        let offsets = vec![(partition, Committed { offset: 7, leader_epoch: -1, metadata: "".into() })];
        rig.broker.commit_offsets(GROUP, Identity { member_id, instance_id: None }, epoch, offsets).err()
    };
    let refusals = [commit("a", 1), commit("a", 2), commit("", -1)];
    assert_eq!(refusals, [None, Some(GroupError::StaleEpoch), Some(GroupError::UnknownMember)]);
    assert_eq!(rig.broker.delete_offsets(GROUP, &[partition]), Ok(vec![Err(GroupError::SubscribedToTopic)]));
    assert_eq!(rig.broker.delete_group(GROUP), Err(GroupError::NotEmpty));

    let retention = OFFSET_RETENTION.as_millis() as u64;
    rig.broker.now.wall += retention as i64;
    rig.broker.expire_offsets();
    a.send(rig, LEAVING).unwrap();
    rig.pass(retention / 2);
    assert_eq!(rig.broker.group_offsets(GROUP).count(), 1);
    rig.pass(retention / 2);
    assert!(rig.broker.groups().next().is_none() && rig.broker.consumer_group(GROUP).is_none());
}

#[test]
fn a_pattern_must_be_sound_by_itself() {
    assert_eq!(
        ["(^a.*)|(^b)", "a)(b", "[", "(a{999}){999}"].map(|it| NamePattern::new(it).is_ok()),
        [true, false, false, false]
    );
}

#[test]
fn range_splits_topics_of_one_size_alike() {
    let (topics, none) = (TopicSizes::from([1, 2].map(|it| (Uuid::from_u128(it), 5))), Partitions::new());
    let readers = [(); 2].map(|()| Reader { topics: topics.keys().copied().collect(), previous: &none });
    let indexes = |share: &Partitions| share.iter().map(|it| it.1).collect::<Vec<_>>();
    let shares = Assignor::Range.assign(&topics, &readers);
    assert_eq!([indexes(&shares[0]), indexes(&shares[1])], [vec![0, 1, 2, 0, 1, 2], vec![3, 4, 3, 4]]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn uniform_moves_only_what_a_newcomer_takes(sizes in prop::collection::vec(1..30, 1..5)) {
        let topics: TopicSizes = (0..).map(Uuid::from_u128).zip(sizes).collect();
        let mut shares = Vec::new();
        for _ in 0..8 {
            shares.push(Partitions::new());
            let readers = shares.iter().map(|previous| Reader { topics: topics.keys().copied().collect(), previous });
            let next = Assignor::Uniform.assign(&topics, &readers.collect::<Vec<_>>());
            let loads = || next.iter().map(Partitions::len);
            prop_assert_eq!(loads().sum::<usize>(), topics.values().sum::<i32>() as usize);
            prop_assert!(loads().max().unwrap() - loads().min().unwrap() <= 1);
            prop_assert!(next.iter().zip(&shares).rev().skip(1).all(|(new, old)| new.is_subset(old)));
            shares = next;
        }
    }

    #[test]
    fn through_crashes_no_partition_has_two_owners_and_in_the_end_each_has_one(
        seed: u64,
        steps in prop::collection::vec((0..14, 0..4_usize, 0..3_usize), 0..120),
    ) {
        const TOPICS: [&str; 3] = ["orders", "orders.eu", "refunds"];
        const PATTERNS: [(&str, &[&str]); 3] = [("orders", &["orders"]), ("orders.*", &["orders", "orders.eu"]), (".*", &TOPICS)];
        let rig = &mut rig_with_orders(seed);
        let mut clients = ["a", "b", "c", "d"].map(Client::new);
        clients[0].instance_id = Some("one".into());
        for (step, who, which) in steps {
            let (client, topic) = (&mut clients[who], rig.broker.topic_named(TOPICS[which]));
            match (step, topic.map(|topic| (topic.id, topic.partitions.len()))) {
                (0, _) => {
                    _ = client.send(rig, if client.instance_id.is_some() { PAUSING } else { LEAVING });
                    (client.id, client.epoch, client.owned) = (format!("{}+", client.id), JOINING, Partitions::new());
                }
                (1, _) => client.pattern = PATTERNS[which].0,
                (2, _) => _ = client.send(rig, client.epoch),
                (3, _) => rig.cut_power(),
                (4, _) => {
                    rig.commit().unwrap();
                    let before = rig.broker.consumer_group(GROUP).cloned();
                    rig.cut_power();
                    prop_assert_eq!(rig.broker.consumer_group(GROUP), before.as_ref());
                }
                (5, _) => rig.pass(REBALANCE_MS),
                (6 | 7, None) => _ = rig.broker.create_topic(TOPICS[which], 3, Settings::default()).unwrap(),
                (6, Some((topic, size))) => rig.broker.grow_topic(topic, size + 1).unwrap(),
                (7, Some((topic, _))) => rig.broker.delete_topic(topic),
                _ => _ = client.beat(rig),
            }
            // One that has been removed may not know yet, but it can no longer commit.
            let is_member = |it: &&Client| rig.broker.consumer_group(GROUP).is_some_and(|group| group.members.contains_key(&it.id));
            let owned: Vec<_> = clients.iter().filter(is_member).flat_map(|it| &it.owned).collect();
            prop_assert_eq!(owned.iter().collect::<BTreeSet<_>>().len(), owned.len());
        }

        for _ in 0..20 {
            rig.pass(SESSION_MS / 10);
            clients.iter_mut().for_each(|client| _ = client.beat(rig));
        }
        prop_assert_eq!(state(rig), GroupState::Stable);
        let wanted_by = |client: &Client| -> Partitions {
            let names = PATTERNS.iter().find(|it| it.0 == client.pattern).unwrap().1;
            let topics = names.iter().filter_map(|name| rig.broker.topic_named(name));
            topics.flat_map(|topic| (0..topic.partitions.len() as i32).map(|index| (topic.uuid, index))).collect()
        };
        let mut owned: Vec<_> = clients.iter().flat_map(|it| it.owned.iter().copied()).collect();
        owned.sort_unstable();
        prop_assert_eq!(owned, Vec::from_iter(clients.iter().flat_map(wanted_by).collect::<Partitions>()));
        for client in &clients {
            prop_assert!(client.owned.is_subset(&wanted_by(client)));
            let mut fuller = clients.iter().filter(|other| other.owned.len() > client.owned.len() + 1);
            prop_assert!(fuller.all(|other| other.owned.is_disjoint(&wanted_by(client))));
        }
    }
}
