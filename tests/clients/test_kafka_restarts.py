"""What Kafka clients were promised still holds after the daemon is stopped or killed."""

import contextlib

import confluent_kafka
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from kafka_clients import confluent, messages
from rig import PATIENCE


def test_a_group_resumes_from_its_committed_offsets(weir, interrupt):
    before, after = messages(range(10)), messages(range(10, 15))
    confluent.produce(weir, "orders", before)
    assert confluent.consume(weir, "orders", "billing", 10) == before
    interrupt(weir)
    confluent.produce(weir, "orders", after)
    assert confluent.consume(weir, "orders", "billing", 5) == after
    assert confluent.consume(weir, "orders", "audit", 15) == before + after


def test_a_member_keeps_its_place_in_its_group(weir, interrupt):
    confluent.produce(weir, "orders", messages([1]))
    with contextlib.closing(confluent.subscribe(weir, "orders", "billing")) as consumer:
        confluent.take(consumer, 1)
        member_id = consumer.memberid()
        interrupt(weir)
        confluent.produce(weir, "orders", messages([2]))
        assert confluent.take(consumer, 1) == messages([2])
        (committed,) = consumer.commit(asynchronous=False)
        assert (committed.error, committed.offset, consumer.memberid()) == (None, 2, member_id)


def test_topics_keep_their_settings_and_what_was_deleted_stays_deleted(weir, interrupt):
    admin = AdminClient({"bootstrap.servers": weir.kafka})
    admin.create_topics([NewTopic("kept", 3, config={"retention.ms": "3600000"})])["kept"].result()
    confluent.produce(weir, "dropped", messages([1]))
    confluent.consume(weir, "dropped", "billing", 1)
    admin.delete_consumer_groups(["billing"])["billing"].result()
    admin.delete_topics(["dropped"])["dropped"].result()
    cluster_id = admin.list_topics().cluster_id
    interrupt(weir)

    admin = AdminClient({"bootstrap.servers": weir.kafka})
    cluster = admin.list_topics()
    assert {name: len(topic.partitions) for name, topic in cluster.topics.items()} == {"kept": 3}
    assert cluster.cluster_id == cluster_id
    (settings,) = admin.describe_configs([ConfigResource("topic", "kept")]).values()
    assert settings.result()["retention.ms"].value == "3600000"
    assert admin.list_consumer_groups().result().valid == []


def test_an_idempotent_producer_neither_loses_nor_repeats_across_crashes(weir):
    settings = {"bootstrap.servers": weir.kafka, "enable.idempotence": True, "batch.num.messages": 10, "linger.ms": 0}
    producer, sent, receipts = confluent_kafka.Producer(settings), messages(range(6000)), []
    for count, message in enumerate(sent, 1):
        producer.produce(
            "orders", **message.encode(), on_delivery=lambda error, it: receipts.append(error or it.offset())
        )
        if count % 2000 == 0:
            # The kill comes as the first of these are acknowledged, with the rest on their way.
            while len(receipts) <= count - 2000:
                producer.poll(0.001)
            weir.crash_and_restart()
    assert producer.flush(PATIENCE) == 0
    assert receipts == list(range(len(sent)))
    assert confluent.consume(weir, "orders", "billing", len(sent)) == sent
