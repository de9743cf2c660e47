"""Topics, settings and groups, as each client's admin interface handles them."""

import asyncio
import contextlib
import json

import aiokafka.admin
import kafka
import pytest
from confluent_kafka import ConsumerGroupState, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewPartitions,
    NewTopic,
)
from kafka.admin import MemberToRemove
from kafka.errors import GroupSubscribedToTopicError, NoError

from kafka_clients import confluent, messages, sarama
from rig import node, run

NODE_ID = 1


@pytest.fixture
def admin(weir):
    return AdminClient({"bootstrap.servers": weir.kafka})


def outcome(futures):
    (future,) = futures.values()
    return future.result()


def refusal(futures):
    with pytest.raises(KafkaException) as caught:
        outcome(futures)
    return caught.value.args[0].code()


def own_settings(admin, topic):
    entries = outcome(admin.describe_configs([ConfigResource("topic", topic)])).values()
    return {it.name: it.value for it in entries if it.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value}


def alter(admin, resource_type, name, key, operation, value=None, **options):
    change = ConfigEntry(key, value, incremental_operation=operation)
    resource = ConfigResource(resource_type, name, incremental_configs=[change])
    return admin.incremental_alter_configs([resource], **options)


@pytest.mark.parametrize(
    "topic, code",
    [
        (NewTopic("no spaces"), KafkaError.TOPIC_EXCEPTION),
        (NewTopic("orders", 0), KafkaError.INVALID_PARTITIONS),
        (NewTopic("orders", 1, 0), KafkaError.INVALID_REPLICATION_FACTOR),
        (NewTopic("orders", 1, replica_assignment=[[7]]), KafkaError.INVALID_REPLICA_ASSIGNMENT),
        (NewTopic("orders", config={"retention.ms": "soon"}), KafkaError.INVALID_CONFIG),
        (NewTopic("orders", config={"colour": "blue"}), KafkaError.INVALID_CONFIG),
    ],
    ids=["name", "partitions", "replicas", "assignment", "value", "setting"],
)
def test_a_bad_topic_is_refused_with_kafkas_code(admin, topic, code):
    assert refusal(admin.create_topics([topic])) == code
    assert admin.list_topics().topics == {}


def test_a_topic_meant_for_a_cluster_is_made_and_grown(admin):
    outcome(admin.create_topics([NewTopic("three-copies", 2, 3)]))
    outcome(admin.create_topics([NewTopic("placed", 2, replica_assignment=[[NODE_ID], [NODE_ID]])]))
    outcome(admin.create_partitions([NewPartitions("placed", 3, [[NODE_ID]])]))
    outcome(admin.create_partitions([NewPartitions("placed", 9)], validate_only=True))
    sizes = {name: len(topic.partitions) for name, topic in admin.list_topics().topics.items()}
    assert sizes == {"three-copies": 2, "placed": 3}


def test_settings_change_one_at_a_time_and_a_trial_or_a_refusal_changes_nothing(admin):
    outcome(admin.create_topics([NewTopic("orders", config={"retention.ms": "60000"})]))
    outcome(alter(admin, "topic", "orders", "retention.bytes", AlterConfigOpType.SET, "1000000"))
    outcome(alter(admin, "topic", "orders", "retention.ms", AlterConfigOpType.DELETE))
    outcome(alter(admin, "topic", "orders", "retention.ms", AlterConfigOpType.SET, "1", validate_only=True))
    appended = alter(admin, "topic", "orders", "retention.bytes", AlterConfigOpType.APPEND, "0")
    assert refusal(appended) == KafkaError.INVALID_CONFIG
    assert own_settings(admin, "orders") == {"retention.bytes": "1000000"}


def test_settings_meant_for_a_cluster_are_read_back_and_hold_no_write_up(weir, admin):
    settings = {
        "cleanup.policy": "compact,delete",
        "compression.type": "lz4",
        "leader.replication.throttled.replicas": "0:1,1:2",
        "min.insync.replicas": "2",
        "segment.index.bytes": "1048576",
        "unclean.leader.election.enable": "TRUE",
    }
    outcome(admin.create_topics([NewTopic("orders", 1, 3, config=settings)]))
    assert own_settings(admin, "orders") == settings
    confluent.produce(weir, "orders", messages([1]))


def test_all_that_is_described_can_be_set_as_a_console_does_when_it_copies_a_topic(admin):
    outcome(admin.create_topics([NewTopic("orders")]))
    described = outcome(admin.describe_configs([ConfigResource("topic", "orders")]))
    settings = {name: it.value for name, it in described.items()}
    outcome(admin.create_topics([NewTopic("copy", config=settings)]))
    assert own_settings(admin, "copy") == settings


def test_values_are_checked_by_kafkas_types_and_ranges(admin):
    for settings in (
        {"cleanup.policy": "compact,shred"},
        {"compression.gzip.level": "0"},
        {"compression.type": "brotli"},
        {"follower.replication.throttled.replicas": "all"},
        {"max.message.bytes": str(1 << 31)},
        {"min.cleanable.dirty.ratio": "NaN"},
        {"min.compaction.lag.ms": "2", "max.compaction.lag.ms": "1"},
        {"min.insync.replicas": "0"},
        {"preallocate": "yes"},
        {"remote.storage.enable": "true"},
    ):
        assert refusal(admin.create_topics([NewTopic("orders", config=settings)])) == KafkaError.INVALID_CONFIG


def test_the_brokers_settings_can_be_read_but_not_changed(admin):
    settings = outcome(admin.describe_configs([ConfigResource("broker", str(NODE_ID))]))
    assert (settings["num.partitions"].value, settings["num.partitions"].is_read_only) == ("1", True)
    assert settings["advertised.listeners"].source == ConfigSource.STATIC_BROKER_CONFIG.value
    changed = alter(admin, "broker", str(NODE_ID), "num.partitions", AlterConfigOpType.SET, "3")
    assert refusal(changed) == KafkaError.INVALID_REQUEST


def test_deleted_records_are_not_read(weir, admin):
    confluent.produce(weir, "orders", messages(range(5)))
    assert outcome(admin.delete_records([TopicPartition("orders", 0, 3)])).low_watermark == 3
    assert confluent.consume(weir, "orders", "billing", 2) == messages([3, 4])


def test_a_group_is_emptied_of_a_static_member_and_then_of_its_offsets(weir, admin):
    confluent.produce(weir, "orders", messages([1]))
    with contextlib.closing(confluent.subscribe(weir, "orders", "billing", {"group.instance.id": "pod-1"})) as consumer:
        confluent.take(consumer, 1)
    group = outcome(admin.describe_consumer_groups(["billing"]))
    assert (group.state, [it.group_instance_id for it in group.members]) == (ConsumerGroupState.STABLE, ["pod-1"])
    assert refusal(admin.delete_consumer_groups(["billing"])) == KafkaError.NON_EMPTY_GROUP

    partition = kafka.TopicPartition("orders", 0)
    with contextlib.closing(kafka.KafkaAdminClient(bootstrap_servers=weir.kafka)) as operator:
        assert operator.list_group_offsets("billing")["billing"][partition].offset == 1
        assert operator.delete_group_offsets("billing", [partition]) == {partition: GroupSubscribedToTopicError}
        removed = operator.remove_group_members("billing", [MemberToRemove(group_instance_id="pod-1")])
        assert list(removed.values()) == [NoError]
        assert operator.delete_group_offsets("billing", [partition]) == {partition: NoError}
        assert operator.list_group_offsets("billing") == {"billing": {}}


def test_kafka_python_administers_a_topic(weir):
    with contextlib.closing(kafka.KafkaAdminClient(bootstrap_servers=weir.kafka)) as admin:
        admin.create_topics({"orders": {"num_partitions": 2}})
        admin.create_partitions({"orders": 3})
        admin.alter_configs([kafka.admin.ConfigResource("topic", "orders", {"retention.ms": "60000"})])
        settings = admin.describe_configs([kafka.admin.ConfigResource("topic", "orders")])["topic"]["orders"]
        assert {name: it["value"] for name, it in settings.items()} == {"retention.ms": "60000"}
        assert len(admin.describe_topics(["orders"])[0]["partitions"]) == 3
        admin.delete_topics(["orders"])
        assert admin.list_topics() == []


def test_aiokafka_administers_a_topic(weir):
    async def administer():
        admin = aiokafka.admin.AIOKafkaAdminClient(bootstrap_servers=weir.kafka)
        await admin.start()
        try:
            await admin.create_topics([aiokafka.admin.NewTopic("orders", 2, 1)])
            await admin.create_partitions({"orders": aiokafka.admin.NewPartitions(3)})
            assert len((await admin.describe_topics(["orders"]))[0]["partitions"]) == 3
            await admin.delete_topics(["orders"])
            assert await admin.list_topics() == []
        finally:
            await admin.close()

    asyncio.run(administer())


def test_kafkajs_administers_a_topic_and_a_group(weir):
    assert json.loads(node("kafka.js", weir.kafka, "administer", "orders", "billing")) == {
        "retention": ["120000"],
        "offsets": {"0": "-1", "1": "0", "2": "-1"},
        "state": "Empty",
        "topics": [],
        "groups": [],
    }


def test_sarama_administers_a_topic_and_a_group(weir):
    sarama.produce(weir, "orders", messages(range(3)))
    sarama.consume(weir, "orders", "billing", 3)
    assert json.loads(sarama.run(weir, "administer", "refunds", "billing", "orders")) == {
        "partitions": 3,
        "settings": {"retention.ms": "120000"},
        "offset": 3,
        "state": "Empty",
        "groups": {"billing": "consumer"},
        "topics": 1,
    }


def test_kcat_lists_the_cluster(start_weir):
    weir = start_weir({"topics": {"orders": {"partitions": 2}}})
    cluster = json.loads(run("kcat", "-L", "-J", "-b", weir.kafka))
    assert cluster["brokers"] == [{"id": NODE_ID, "name": weir.kafka}]
    assert [(it["topic"], len(it["partitions"])) for it in cluster["topics"]] == [("orders", 2)]
