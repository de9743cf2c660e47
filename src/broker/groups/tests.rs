use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{limits::*, *};
use crate::{
    broker::{Shard, topics::Settings},
    log::{Image, PartitionId, disk::FailingDisk},
};

const GROUP: &str = "billing";
const READS_ORDERS: &[u8] = b"\0\0\0\0\0\x01\0\x06orders";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Tells a story about a broker with the topics `orders` and `refunds`, given the one partition of each.
fn story(tell: impl FnOnce(&mut Broker, PartitionId, PartitionId)) {
    let (shard, _committer) = Shard::open(Arc::new(FailingDisk::new(1))).unwrap();
    let broker = &mut *shard.lock();
    let [orders, refunds] = ["orders", "refunds"].map(|name| make_topic(broker, name));
    broker.tick();
    tell(broker, orders, refunds);
}

fn make_topic(broker: &mut Broker, name: &str) -> PartitionId {
    let id = broker.create_topic(name, 1, Settings::default()).unwrap();
    broker.topic(id).unwrap().partitions[0]
}

/// Makes a stable group of one member, and returns its id.
fn found(broker: &mut Broker, protocol_type: &str) -> String {
    let profile = Profile {
        instance_id: None,
        client_id: "reader".into(),
        client_host: "/127.0.0.1".into(),
        session_timeout: *SESSION_TIMEOUTS.end(),
        rebalance_timeout: Duration::from_secs(60),
        protocols: vec![Protocol { name: "range".into(), metadata: Bytes::from_static(READS_ORDERS) }],
    };
    let join = Join {
        member_id: String::new(),
        nonce: Uuid::nil(),
        protocol_type: protocol_type.into(),
        profile,
        takes_id_first: false,
        can_skip_assignment: false,
    };
    let (reply, mut answer) = oneshot::channel();
    broker.join_group(GROUP, join, reply);
    let Joined { member_id, generation, .. } = answer.try_recv().unwrap().unwrap();
    let sync = Sync {
        identity: member(&member_id),
        generation: generation.number,
        protocol_type: None,
        protocol: None,
        assignments: Default::default(),
    };
    broker.sync_group(GROUP, &sync, oneshot::channel().0);
    member_id
}

fn member(member_id: &str) -> Identity<'_> {
    Identity { member_id, instance_id: None }
}

fn at(offset: i64, metadata: &str) -> Committed {
    Committed { offset, leader_epoch: -1, metadata: metadata.into() }
}

fn commit(broker: &mut Broker, partitions: &[PartitionId]) {
    let offsets = partitions.iter().map(|&partition| (partition, at(7, ""))).collect();
    assert!(broker.commit_offsets(GROUP, Identity::default(), -1, offsets).unwrap().iter().all(Result::is_ok));
}

fn topics_with_offsets(broker: &Broker) -> Vec<&str> {
    broker.group_offsets(GROUP).map(|offset| &*offset.topic.name).collect()
}

/// Lets time pass, while the `alive` keep up their heartbeats.
fn pass(broker: &mut Broker, time: Duration, alive: &[&str]) {
    for _ in 0..time.as_secs() / EXPIRY_INTERVAL.as_secs() {
        broker.now.instant += EXPIRY_INTERVAL;
        broker.now.wall += EXPIRY_INTERVAL.as_millis() as i64;
        broker.tick();
        alive.iter().for_each(|id| broker.heartbeat(GROUP, member(id), 1).unwrap());
    }
}

#[test]
fn each_offset_of_a_commit_is_stored_or_refused_alone() {
    story(|broker, orders, refunds| {
        let offsets = vec![(orders, at(1, &"x".repeat(OFFSET_METADATA_BYTES_MAX + 1))), (refunds, at(2, "note"))];
        let outcomes = broker.commit_offsets(GROUP, Identity::default(), -1, offsets);
        assert_eq!(outcomes, Ok(vec![Err(GroupError::MetadataTooLarge), Ok(())]));
        assert_eq!([orders, refunds].map(|id| broker.committed_offset(GROUP, id)), [None, Some(&at(2, "note"))]);
    });
}

#[test]
fn requests_to_a_group_that_does_not_exist_do_not_make_it() {
    story(|broker, orders, _| {
        let offsets = vec![(orders, at(1, ""))];
        assert_eq!(broker.commit_offsets(GROUP, member("m"), 3, offsets), Err(GroupError::NotFound));
        assert_eq!(broker.heartbeat(GROUP, member("m"), 3), Err(GroupError::UnknownMember));
        assert_eq!(broker.leave_group(GROUP, &[member("m")]), Ok(vec![Err(GroupError::UnknownMember)]));
        assert_eq!(broker.delete_offsets(GROUP, &[orders]), Err(GroupError::NotFound));
        assert_eq!(broker.groups().count(), 0);
    });
}

#[test]
fn offsets_go_with_their_topic() {
    story(|broker, orders, refunds| {
        commit(broker, &[orders, refunds]);
        broker.delete_topic(broker.topic_named("orders").unwrap().id);
        make_topic(broker, "orders");
        assert_eq!(topics_with_offsets(broker), ["refunds"]);
    });
}

#[test]
fn only_offsets_that_no_member_may_need_can_be_deleted() {
    story(|broker, orders, refunds| {
        commit(broker, &[orders, refunds]);
        let consumer = found(broker, "consumer");
        let outcomes = broker.delete_offsets(GROUP, &[orders, refunds]);
        assert_eq!(outcomes, Ok(vec![Err(GroupError::SubscribedToTopic), Ok(())]));
        assert_eq!(broker.delete_group(GROUP), Err(GroupError::NotEmpty));

        broker.leave_group(GROUP, &[member(&consumer)]).unwrap();
        found(broker, "connect");
        assert_eq!(broker.delete_offsets(GROUP, &[orders]), Err(GroupError::NotEmpty));
        assert_eq!(topics_with_offsets(broker), ["orders"]);
    });
}

#[test]
fn an_offset_expires_a_week_after_its_topic_was_last_read_and_the_group_goes_with_the_last() {
    story(|broker, orders, refunds| {
        commit(broker, &[orders, refunds]);
        let consumer = found(broker, "consumer");
        pass(broker, OFFSET_RETENTION - DAY, &[&consumer]);
        assert_eq!(topics_with_offsets(broker), ["orders", "refunds"]);
        pass(broker, 2 * DAY, &[&consumer]);
        assert_eq!(topics_with_offsets(broker), ["orders"]);

        pass(broker, OFFSET_RETENTION, &[]);
        assert_eq!(broker.describe_group(GROUP).unwrap().state, GroupState::Empty);
        assert_eq!(topics_with_offsets(broker), ["orders"]);
        pass(broker, DAY, &[]);
        assert_eq!(broker.groups().count(), 0);
    });
}

#[test]
fn a_checkpoint_brings_back_members_and_offsets() {
    story(|broker, orders, _| {
        commit(broker, &[orders]);
        let consumer = found(broker, "consumer");
        let mut image = Image::default();
        broker.state.groups.save(0, &mut image);
        (broker.state.groups, broker.groups) = (SavedGroups::load(0, &image).unwrap(), LiveGroups::default());
        broker.start_groups();
        assert_eq!(broker.heartbeat(GROUP, member(&consumer), 1), Ok(()));
        assert_eq!(broker.committed_offset(GROUP, orders), Some(&at(7, "")));
    });
}

#[test]
fn a_classic_group_takes_up_the_consumer_protocol_only_once_it_is_empty() {
    story(|broker, _, _| {
        let classic = found(broker, "consumer");
        let join = consumer::ConsumerHeartbeat { from: member("new"), ..Default::default() };
        assert_eq!(broker.consumer_heartbeat(GROUP, &join), Err(GroupError::OtherProtocol));
        broker.leave_group(GROUP, &[member(&classic)]).unwrap();
        broker.consumer_heartbeat(GROUP, &join).unwrap();
        assert_eq!(broker.groups().map(|group| group.kind).collect::<Vec<_>>(), [GroupKind::Consumer]);
    });
}
