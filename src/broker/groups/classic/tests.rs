use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use bytes::Bytes;
use proptest::prelude::*;
use tokio::sync::oneshot::{self, error::TryRecvError};
use uuid::Uuid;

use super::*;
use crate::broker::groups::limits::{FIRST_JOIN_TIMEOUT, GROUP_BYTES_MAX, MEMBERS_MAX};

const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(60);

type Answer<T> = oneshot::Receiver<Result<T, GroupError>>;

fn heard<T>(answer: &mut Answer<T>) -> Result<T, GroupError> {
    answer.try_recv().expect("the request has been answered")
}

fn is_waiting<T>(answer: &mut Answer<T>) -> bool {
    matches!(answer.try_recv(), Err(TryRecvError::Empty))
}

/// What a client remembers between requests.
#[derive(Clone)]
struct Client {
    id: String,
    generation: i32,
    profile: Profile,
    is_modern: bool,
}

impl Client {
    fn new(name: &str) -> Self {
        let profile = Profile {
            instance_id: None,
            client_id: name.to_owned(),
            client_host: "/127.0.0.1".to_owned(),
            session_timeout: SESSION,
            rebalance_timeout: REBALANCE,
            protocols: Vec::new(),
        };
        Self { id: String::new(), generation: -1, profile, is_modern: true }.offering(&["range"])
    }

    fn fixed(name: &str) -> Self {
        let mut client = Self::new(name);
        client.profile.instance_id = Some(name.to_owned());
        client
    }

    fn offering(mut self, names: &[&str]) -> Self {
        let protocol = |name: &&str| Protocol { name: name.to_string(), metadata: name.to_uppercase().into() };
        self.profile.protocols = names.iter().map(protocol).collect();
        self
    }

    fn identity(&self) -> Identity<'_> {
        Identity { member_id: &self.id, instance_id: self.profile.instance_id.as_deref() }
    }

    fn hear(&mut self, answer: &mut Answer<Joined>) -> Joined {
        let joined = heard(answer).expect("the join succeeded");
        (self.id, self.generation) = (joined.member_id.clone(), joined.generation.number);
        joined
    }
}

struct Story {
    group: ClassicGroup,
    now: Instant,
    room: usize,
    joins: u128,
}

impl Story {
    fn new() -> Self {
        let now = Instant::now();
        Self { group: ClassicGroup::resume(Membership::default(), now), now, room: GROUP_BYTES_MAX, joins: 0 }
    }

    /// A stable group that the first client leads, in which each member is assigned its own id.
    fn stable<const N: usize>(mut clients: [Client; N]) -> (Self, [Client; N]) {
        let mut story = Self::new();
        for count in 1..=N {
            let mut answers: Vec<_> = clients[..count].iter_mut().rev().map(|client| story.join(client)).collect();
            for (client, answer) in clients[..count].iter_mut().rev().zip(&mut answers) {
                client.hear(answer);
            }
            for client in &clients[..count] {
                assert_eq!(heard(&mut story.sync(client)).unwrap().assignment, client.id);
            }
        }
        (story, clients)
    }

    fn join_once(&mut self, client: &Client) -> Answer<Joined> {
        self.joins += 1;
        let join = Join {
            member_id: client.id.clone(),
            nonce: Uuid::from_u128(self.joins),
            protocol_type: "consumer".to_owned(),
            profile: client.profile.clone(),
            takes_id_first: client.is_modern,
            can_skip_assignment: client.is_modern,
        };
        let (reply, answer) = oneshot::channel();
        self.group.join(join, reply, self.room, self.now);
        answer
    }

    fn take_id(&mut self, client: &mut Client) {
        match heard(&mut self.join_once(client)) {
            Err(GroupError::MemberIdRequired(id)) => client.id = id,
            other => panic!("expected an id, got {other:?}"),
        }
    }

    fn join(&mut self, client: &mut Client) -> Answer<Joined> {
        if client.id.is_empty() && client.is_modern && client.profile.instance_id.is_none() {
            self.take_id(client);
        }
        self.join_once(client)
    }

    fn join_now(&mut self, client: &mut Client) -> Joined {
        let mut answer = self.join(client);
        client.hear(&mut answer)
    }

    fn sync(&mut self, client: &Client) -> Answer<Synced> {
        let ids = self.member_ids();
        let sync = Sync {
            identity: client.identity(),
            generation: client.generation,
            protocol_type: Some("consumer"),
            protocol: None,
            assignments: ids.iter().map(|id| (id.as_str(), Bytes::from(id.clone()))).collect(),
        };
        let (reply, answer) = oneshot::channel();
        self.group.sync(&sync, reply, self.room, self.now);
        answer
    }

    fn heartbeat(&mut self, client: &Client) -> Result<(), GroupError> {
        self.group.heartbeat(client.identity(), client.generation, self.now)
    }

    fn commit(&mut self, client: &Client) -> Result<(), GroupError> {
        self.group.admit_commit(client.identity(), client.generation, self.now)
    }

    fn leave(&mut self, identity: Identity) -> Result<(), GroupError> {
        self.group.leave(&[identity], self.now).remove(0)
    }

    /// Lets time pass from deadline to deadline, while the `alive` keep up their heartbeats.
    fn pass(&mut self, time: Duration, alive: &[&Client]) {
        let end = self.now + time;
        while self.now < end {
            self.now = self.group.next_deadline().unwrap_or(end).min(end).min(self.now + SESSION / 2);
            self.group.tick(self.now);
            assert!(self.group.next_deadline().is_none_or(|next| next > self.now), "a deadline was not acted on");
            for client in alive {
                let _ = self.heartbeat(client);
            }
        }
    }

    fn member_ids(&self) -> Vec<String> {
        self.group.describe().members.into_iter().map(|member| member.member_id).collect()
    }
}

#[test]
fn the_founder_leads_at_once_and_the_group_is_saved_when_it_syncs() {
    let (mut story, mut founder) = (Story::new(), Client::new("a"));
    let joined = story.join_now(&mut founder);
    assert_eq!((joined.generation.number, &joined.generation.leader), (1, &founder.id));
    assert_eq!(joined.members[0].metadata, "RANGE");
    assert_eq!(story.group.take_unsaved(), None);
    assert!(heard(&mut story.sync(&founder)).is_ok());
    assert_eq!(story.group.take_unsaved().unwrap().members[0].assignment, founder.id);
}

#[test]
fn a_newcomer_waits_for_the_others_and_then_for_the_leaders_plan() {
    let (mut story, [mut leader]) = Story::stable([Client::new("z")]);
    let mut newcomer = Client::new("a");
    let mut joining = story.join(&mut newcomer);
    assert!(is_waiting(&mut joining));
    assert_eq!(story.heartbeat(&leader), Err(GroupError::RebalanceInProgress));
    assert_eq!(story.commit(&leader), Ok(()));

    assert_eq!(story.join_now(&mut leader).members.len(), 2);
    assert_eq!(newcomer.hear(&mut joining).members, []);
    assert_eq!(story.commit(&leader), Err(GroupError::RebalanceInProgress));

    let mut syncing = story.sync(&newcomer);
    assert!(is_waiting(&mut syncing));
    story.sync(&leader);
    assert_eq!(heard(&mut syncing).unwrap().assignment, newcomer.id);
}

#[test]
fn a_silent_member_is_dropped_when_its_session_ends_and_no_sooner() {
    let (mut story, [alive, silent]) = Story::stable([Client::new("a"), Client::new("b")]);
    story.pass(SESSION - Duration::from_millis(1), &[&alive]);
    assert_eq!(story.heartbeat(&alive), Ok(()));
    story.pass(Duration::from_millis(1), &[]);
    assert_eq!(story.heartbeat(&alive), Err(GroupError::RebalanceInProgress));
    assert_eq!(story.heartbeat(&silent), Err(GroupError::UnknownMember));
}

#[test]
fn a_waiting_member_outlasts_its_session_and_one_that_only_heartbeats_is_dropped() {
    let (mut story, [mut eager, stuck]) = Story::stable([Client::new("a"), Client::new("b")]);
    let mut joining = story.join(&mut eager);
    story.pass(REBALANCE, &[&stuck]);
    assert_eq!(eager.hear(&mut joining).members.len(), 1);
    assert_eq!(story.heartbeat(&stuck), Err(GroupError::UnknownMember));
}

#[test]
fn a_first_join_does_not_wait_for_ever() {
    let mut slow = Client::new("a");
    slow.profile.rebalance_timeout = 2 * FIRST_JOIN_TIMEOUT;
    let (mut story, [slow]) = Story::stable([slow]);
    let mut joining = story.join(&mut Client::new("b"));
    story.pass(FIRST_JOIN_TIMEOUT, &[&slow]);
    assert_eq!(heard(&mut joining), Err(GroupError::UnknownMember));
}

#[test]
fn a_leader_that_never_syncs_is_dropped_and_its_followers_join_again() {
    let (mut story, [mut leader, mut follower]) = Story::stable([Client::new("a"), Client::new("b")]);
    let mut joining = story.join(&mut leader);
    story.join_now(&mut follower);
    leader.hear(&mut joining);
    let mut syncing = story.sync(&follower);
    story.pass(REBALANCE, &[&leader]);
    assert_eq!(heard(&mut syncing), Err(GroupError::RebalanceInProgress));
    assert_eq!(story.join_now(&mut follower).generation.leader, follower.id);
}

#[test]
fn a_promised_id_holds_up_a_round_until_it_lapses() {
    let (mut story, [mut member]) = Story::stable([Client::new("a")]);
    let mut vanished = Client::new("b");
    story.take_id(&mut vanished);
    assert_eq!(story.heartbeat(&member), Ok(()));
    let mut joining = story.join(&mut member);
    assert!(is_waiting(&mut joining));
    story.pass(SESSION, &[]);
    assert_eq!(member.hear(&mut joining).members.len(), 1);
    assert_eq!(heard(&mut story.join(&mut vanished)), Err(GroupError::UnknownMember));
}

#[test]
fn a_follower_that_joins_again_causes_a_rebalance_only_if_it_has_changed() {
    let (mut story, [leader, mut follower]) = Story::stable([Client::new("a"), Client::new("b")]);
    assert_eq!(story.join_now(&mut follower).generation.number, leader.generation);
    assert_eq!(story.heartbeat(&leader), Ok(()));
    assert!(is_waiting(&mut story.join(&mut follower.offering(&["sticky", "range"]))));
    assert_eq!(story.heartbeat(&leader), Err(GroupError::RebalanceInProgress));
}

#[test]
fn the_majority_picks_among_shared_protocols_and_a_stranger_is_refused() {
    let (mut story, [leader, ..]) = Story::stable([
        Client::new("a").offering(&["range", "sticky"]),
        Client::new("b").offering(&["own", "sticky", "range"]),
        Client::new("c").offering(&["own", "sticky", "range"]),
    ]);
    assert_eq!(story.group.describe().protocol, "sticky");
    let stranger = Client::new("d").offering(&["own"]);
    assert_eq!(heard(&mut story.join_once(&stranger)), Err(GroupError::InconsistentProtocol));
    assert_eq!(story.heartbeat(&leader), Ok(()));
}

#[test]
fn a_static_member_returns_to_its_assignment_and_fences_its_old_self() {
    let (mut story, [leader, old]) = Story::stable([Client::new("a"), Client::fixed("pod")]);
    story.group.take_unsaved();
    let mut new = Client::fixed("pod");
    assert_eq!(story.join_now(&mut new).generation.number, old.generation);
    assert!(story.group.take_unsaved().is_some());
    assert_eq!(heard(&mut story.sync(&new)).unwrap().assignment, old.id);
    assert_eq!(story.heartbeat(&leader), Ok(()));
    assert_eq!(story.commit(&old), Err(GroupError::FencedInstance));
    assert_eq!(heard(&mut story.join_once(&old)), Err(GroupError::FencedInstance));
}

#[test]
fn a_returning_static_leader_is_kept_from_assigning_in_a_way_that_it_understands() {
    let (mut story, _) = Story::stable([Client::fixed("pod")]);
    let mut modern = Client::fixed("pod");
    let joined = story.join_now(&mut modern);
    assert!(joined.skip_assignment && joined.generation.leader == modern.id && joined.members.len() == 1);
    let joined = story.join_now(&mut Client { is_modern: false, ..Client::fixed("pod") });
    assert!(!joined.skip_assignment && joined.generation.leader == modern.id && joined.members.is_empty());
}

#[test]
fn a_static_member_that_misses_a_round_keeps_its_place_but_not_the_lead() {
    let (mut story, [absent]) = Story::stable([Client::fixed("pod")]);
    let mut newcomer = Client::new("z");
    let mut joining = story.join(&mut newcomer);
    story.pass(REBALANCE, &[&absent]);
    let joined = newcomer.hear(&mut joining);
    assert_eq!((joined.members.len(), joined.generation.leader), (2, newcomer.id));
}

#[test]
fn an_operator_removes_a_static_member_and_the_empty_group_takes_anyones_commits() {
    let (mut story, _) = Story::stable([Client::fixed("pod")]);
    let outsider = Client::new("tool");
    assert_eq!(story.commit(&outsider), Err(GroupError::UnknownMember));
    assert_eq!(story.leave(Identity { member_id: "", instance_id: Some("other") }), Err(GroupError::UnknownMember));
    assert_eq!(story.leave(Identity { member_id: "", instance_id: Some("pod") }), Ok(()));
    assert_eq!(story.group.take_unsaved().unwrap().members, []);
    assert_eq!((story.group.state(), story.commit(&outsider)), (GroupState::Empty, Ok(())));
}

#[test]
fn members_carry_on_after_a_restart() {
    let (mut story, [leader, follower]) = Story::stable([Client::new("a"), Client::new("b")]);
    story.now += 100 * SESSION;
    story.group = ClassicGroup::resume(story.group.take_unsaved().unwrap(), story.now);
    story.pass(SESSION / 2, &[]);
    assert_eq!(story.commit(&leader), Ok(()));
    assert_eq!(heard(&mut story.sync(&follower)).unwrap().assignment, follower.id);
}

#[test]
fn a_full_group_refuses_to_grow_but_still_rebalances() {
    let (mut story, [mut member]) = Story::stable([Client::new("a")]);
    story.room = 0;
    assert_eq!(heard(&mut story.join_once(&Client::new("b"))), Err(GroupError::Full));
    story.join_now(&mut member);
    assert!(heard(&mut story.sync(&member)).is_ok());

    story.room = GROUP_BYTES_MAX;
    (1..MEMBERS_MAX).for_each(|_| story.take_id(&mut Client::new("b")));
    assert_eq!(heard(&mut story.join_once(&Client::new("b"))), Err(GroupError::Full));
}

#[test]
fn subscriptions_are_read_from_consumers_metadata() {
    let mut reader = Client::new("a");
    reader.profile.protocols[0].metadata = Bytes::from_static(b"\0\x03\0\0\0\x01\0\x06orders and newer fields");
    let (story, _) = Story::stable([reader.clone()]);
    assert_eq!(story.group.subscriptions(), Subscriptions::Topics(HashSet::from(["orders"])));
    let (story, _) = Story::stable([reader, Client::new("b")]);
    assert_eq!(story.group.subscriptions(), Subscriptions::Unreadable);
}

#[derive(Clone, Debug)]
enum Step {
    Join(usize),
    Sync(usize),
    Heartbeat(usize),
    Leave(usize),
    ClientRestarts(usize),
    BrokerRestarts,
    Pass(u64),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let client = || 0..4_usize;
    let step = prop_oneof![
        8 => client().prop_map(Step::Join),
        6 => client().prop_map(Step::Sync),
        2 => client().prop_map(Step::Heartbeat),
        1 => client().prop_map(Step::Leave),
        1 => client().prop_map(Step::ClientRestarts),
        1 => Just(Step::BrokerRestarts),
        2 => (0..15_u64).prop_map(Step::Pass),
    ];
    prop::collection::vec(step, 0..150)
}

/// Four clients that do anything in any order, and what they have been told.
struct Crowd {
    story: Story,
    clients: [Client; 4],
    saved: Membership,
    joining: Vec<(usize, Answer<Joined>)>,
    syncing: Vec<(usize, i32, Answer<Synced>)>,
    protocols: HashMap<i32, String>,
    /// Who was given each assignment in each generation, counted by client.
    owners: HashMap<(i32, Bytes), usize>,
}

impl Crowd {
    fn take(&mut self, step: &Step) {
        match *step {
            Step::Join(who) => self.joining.push((who, self.story.join_once(&self.clients[who]))),
            Step::Sync(who) => {
                self.syncing.push((who, self.clients[who].generation, self.story.sync(&self.clients[who])))
            }
            Step::Heartbeat(who) => drop(self.story.heartbeat(&self.clients[who])),
            Step::Leave(who) => drop(self.story.leave(self.clients[who].identity())),
            Step::ClientRestarts(who) => self.clients[who].id.clear(),
            Step::BrokerRestarts => {
                self.joining.clear();
                self.syncing.clear();
                self.protocols.retain(|&generation, _| generation <= self.saved.generation.number);
                self.story.group = ClassicGroup::resume(self.saved.clone(), self.story.now);
            }
            Step::Pass(seconds) => self.story.pass(Duration::from_secs(seconds), &[]),
        }
        if let Some(membership) = self.story.group.take_unsaved() {
            self.saved = membership;
        }
        self.listen();
        assert_eq!(self.story.group.state() == GroupState::Empty, self.story.member_ids().is_empty());
    }

    fn listen(&mut self) {
        self.joining.retain_mut(|(who, answer)| {
            let client = &mut self.clients[*who];
            match answer.try_recv() {
                Ok(Ok(Joined { member_id, generation, .. })) => {
                    assert!(client.profile.metadata(&generation.protocol).is_some());
                    let agreed = self.protocols.entry(generation.number).or_insert(generation.protocol.clone());
                    assert_eq!(*agreed, generation.protocol);
                    (client.id, client.generation) = (member_id, generation.number);
                }
                Ok(Err(GroupError::MemberIdRequired(id))) => client.id = id,
                Ok(Err(GroupError::UnknownMember)) => client.id.clear(),
                Ok(Err(_)) => {}
                Err(TryRecvError::Empty) => return true,
                Err(TryRecvError::Closed) => panic!("a join was dropped unanswered"),
            }
            false
        });
        self.syncing.retain_mut(|(who, generation, answer)| {
            match answer.try_recv() {
                Ok(Ok(Synced { assignment, .. })) => {
                    assert_eq!(self.saved.generation.number, *generation, "an assignment was not saved");
                    assert_eq!(self.owners.entry((*generation, assignment)).or_insert(*who), who);
                }
                Ok(Err(_)) => {}
                Err(TryRecvError::Empty) => return true,
                Err(TryRecvError::Closed) => panic!("a sync was dropped unanswered"),
            }
            false
        });
    }
}

proptest! {
    #![proptest_config(crate::seeded(512))]

    #[test]
    fn whatever_clients_do_all_are_answered_and_none_share_an_assignment(steps in steps()) {
        let mut crowd = Crowd {
            story: Story::new(),
            clients: [
                Client::new("a").offering(&["range", "sticky"]),
                Client { is_modern: false, ..Client::new("b") },
                Client::fixed("c").offering(&["sticky", "range"]),
                Client { is_modern: false, ..Client::fixed("d").offering(&["sticky"]) },
            ],
            saved: Membership::default(),
            joining: Vec::new(),
            syncing: Vec::new(),
            protocols: HashMap::new(),
            owners: HashMap::new(),
        };
        steps.iter().for_each(|step| crowd.take(step));
        crowd.take(&Step::Pass(3 * REBALANCE.as_secs()));
        prop_assert!(crowd.joining.is_empty() && crowd.syncing.is_empty());
        prop_assert!(crowd.story.group.is_idle() && crowd.story.group.next_deadline().is_none());
        prop_assert_eq!(crowd.saved.members, []);
    }
}
