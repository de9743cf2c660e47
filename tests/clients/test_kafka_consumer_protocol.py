"""Groups under `group.protocol=consumer`, in which the broker shares out the partitions."""

import contextlib

import pytest
from confluent_kafka import (
    Consumer,
    ConsumerGroupState,
    ConsumerGroupType,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from kafka_clients import confluent, messages
from rig import PATIENCE, until

GROUP = "billing"


@pytest.fixture
def weir(start_weir):
    return start_weir({"topics": {"orders": {"partitions": 4}, "refunds": {"partitions": 4}}})


@pytest.fixture
def admin(weir):
    return AdminClient({"bootstrap.servers": weir.kafka})


@pytest.fixture
def member(weir):
    """Makes members, whose settings are written with underscores."""
    with contextlib.ExitStack() as opened:

        def subscribe(*topics, **settings):
            base = dict(bootstrap_servers=weir.kafka, group_id=GROUP, group_protocol="consumer")
            settings = base | dict(auto_offset_reset="earliest") | settings
            consumer = Consumer({name.replace("_", "."): value for name, value in settings.items()})
            consumer.subscribe(list(topics))
            return opened.enter_context(contextlib.closing(consumer))

        yield subscribe


def result(futures):
    (future,) = futures.values()
    return future.result(PATIENCE)


def settle(consumers, sizes):
    """Polls until the members hold that many partitions each, and returns those. None may ever be held twice."""

    def shares():
        for consumer in consumers:
            consumer.poll(0.02)
        held = [sorted((it.topic, it.partition) for it in consumer.assignment()) for consumer in consumers]
        assert len(set().union(*held)) == sum(map(len, held))
        return held

    return until(shares, lambda held: [len(it) for it in held] == sizes)


def refusal(consumer):
    return until(lambda: consumer.poll(0.1), lambda it: it is not None).error()


def test_partitions_move_to_a_newcomer_and_back(member):
    first = member("orders", "refunds")
    settle([first], [8])
    second = member("refunds")
    assert {topic for topic, _ in settle([first, second], [4, 4])[0]} == {"orders"}
    second.close()
    settle([first], [8])


def test_range_splits_two_topics_alike(member):
    pair = [member("orders", "refunds", group_remote_assignor="range") for _ in range(2)]
    assert sorted([index for _, index in share] for share in settle(pair, [4, 4])) == [[0, 1, 0, 1], [2, 3, 2, 3]]


def test_a_pattern_follows_topics_that_come_grow_and_go(member, admin):
    consumer = member("^ord.*s")
    settle([consumer], [4])
    result(admin.create_topics([NewTopic("orders.eu", 7)]))
    result(admin.create_topics([NewTopic("ordinals", 1)]))
    settle([consumer], [5])
    result(admin.create_partitions([NewPartitions("ordinals", 2)]))
    settle([consumer], [6])
    result(admin.delete_topics(["orders"]))
    assert settle([consumer], [2]) == [[("ordinals", 0), ("ordinals", 1)]]


def test_a_static_member_keeps_its_partitions_and_its_name(member):
    one, two = (member("orders", group_instance_id=name) for name in ("one", "two"))
    before = settle([one, two], [2, 2])
    assert "still used by another member" in refusal(member("orders", group_instance_id="one")).str()
    one.close()
    assert settle([member("orders", group_instance_id="one"), two], [2, 2]) == before


def test_a_member_carries_on_after_a_restart(weir, member, interrupt):
    consumer, sent = member("orders"), messages(range(10))
    settle([consumer], [4])
    member_id = consumer.memberid()
    interrupt(weir)
    admin = AdminClient({"bootstrap.servers": weir.kafka})
    (found,) = result(admin.describe_consumer_groups([GROUP])).members
    assert (found.member_id, len(found.assignment.topic_partitions)) == (member_id, 4)
    confluent.produce(weir, "orders", sent)
    assert sorted(confluent.take(consumer, 10)) == sorted(sent)
    assert sum(max(it.offset, 0) for it in consumer.commit(asynchronous=False)) == 10


def test_a_transaction_commits_offsets_only_for_the_current_epoch(weir, member):
    consumer, offsets = member("orders"), [TopicPartition("orders", 0, 7)]
    settle([consumer], [4])
    earlier = consumer.consumer_group_metadata()
    settle([consumer, member("orders")], [2, 2])
    producer = Producer({"bootstrap.servers": weir.kafka, "transactional.id": "biller"})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    with pytest.raises(KafkaException, match="ILLEGAL_GENERATION"):
        producer.send_offsets_to_transaction(offsets, earlier, PATIENCE)
    producer.abort_transaction(PATIENCE)
    producer.begin_transaction()
    producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), PATIENCE)
    producer.commit_transaction(PATIENCE)
    assert consumer.committed([TopicPartition("orders", 0)], PATIENCE)[0].offset == 7


def test_an_empty_group_changes_protocol_and_keeps_its_offsets(weir, member, admin):
    kinds = {"classic": ConsumerGroupType.CLASSIC, "consumer": ConsumerGroupType.CONSUMER}
    for turn, protocol in enumerate(["classic", "consumer", "classic"]):
        sent = messages(range(turn * 5, turn * 5 + 5))
        confluent.produce(weir, "orders", sent)
        consumer = member("orders", group_protocol=protocol)
        assert sorted(confluent.take(consumer, 5)) == sorted(sent)
        assert result(admin.describe_consumer_groups([GROUP])).type == kinds[protocol]
        consumer.close()


def test_a_group_is_listed_and_deleted_once_it_is_empty(member, admin):
    def listed(kind):
        return [(it.group_id, it.state) for it in admin.list_consumer_groups(types={kind}).result(PATIENCE).valid]

    consumer = member("orders")
    settle([consumer], [4])
    assert listed(ConsumerGroupType.CONSUMER) == [(GROUP, ConsumerGroupState.STABLE)]
    assert listed(ConsumerGroupType.CLASSIC) == []
    assert refusal(member("orders", group_protocol="classic")).code() == KafkaError.INCONSISTENT_GROUP_PROTOCOL
    with pytest.raises(KafkaException, match="NON_EMPTY_GROUP"):
        result(admin.delete_consumer_groups([GROUP]))
    consumer.close()
    result(admin.delete_consumer_groups([GROUP]))
    assert listed(ConsumerGroupType.CONSUMER) == []


@pytest.mark.parametrize(
    "topic, settings, words",
    [(r"^(o)\1", {}, "regular expression"), ("orders", {"group_remote_assignor": "sticky"}, "assignor")],
)
def test_a_subscription_that_cannot_be_served_is_refused(member, topic, settings, words):
    assert words in refusal(member(topic, **settings)).str()
