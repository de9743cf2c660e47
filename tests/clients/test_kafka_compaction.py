"""Compacted topics, as Kafka's clients and a queue see them."""

import contextlib

import confluent_kafka
import pika
import pytest
from confluent_kafka import KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, NewTopic

from amqp_client import declare
from kafka_clients import CLIENTS, CODECS, Message, confluent, messages
from rig import PATIENCE, until
from test_kafka_admin import alter, outcome, refusal

COMPACTED = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}


@pytest.fixture
def admin(weir):
    return AdminClient({"bootstrap.servers": weir.kafka})


def create(admin, name, settings=None):
    outcome(admin.create_topics([NewTopic(name, config=COMPACTED | (settings or {}))]))


def read(weir, topic, isolation="read_uncommitted"):
    """Every record's offset, key and value."""
    settings = {"group.id": "unused", "enable.partition.eof": True, "isolation.level": isolation, "check.crcs": True}
    with contextlib.closing(confluent_kafka.Consumer({"bootstrap.servers": weir.kafka} | settings)) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        found = []
        while not (record := consumer.poll(PATIENCE)).error():
            found.append((record.offset(), record.key(), record.value()))
        assert record.error().code() == KafkaError._PARTITION_EOF
        return found


def send(producer, topic, *records, **options):
    """Returns each record's error code."""
    codes = []
    for key, value in records:
        producer.produce(
            topic, value, key, on_delivery=lambda error, _: codes.append(error and error.code()), **options
        )
    assert producer.flush(PATIENCE) == 0
    return codes


def producer(weir, settings=None):
    return confluent_kafka.Producer({"bootstrap.servers": weir.kafka} | (settings or {}))


def test_every_client_reads_batches_that_lost_records_in_every_codec(weir, admin):
    first = messages(range(400))
    again = [Message(it.key, "again", it.headers) for it in first[1::2]]
    for codec in CODECS:
        create(admin, codec)
        confluent.produce(weir, codec, first, codec)
        confluent.produce(weir, codec, again, codec)
    for codec in CODECS:
        until(lambda codec=codec: len(read(weir, codec)) == len(first))
    for name, client in CLIENTS.items():
        for codec in client.codecs:
            assert client.consume(weir, codec, f"{name}-{codec}", len(first)) == first[::2] + again


def test_a_tombstone_deletes_its_key_then_goes_and_the_result_outlasts_a_restart(weir, admin, interrupt):
    create(admin, "users", {"delete.retention.ms": "100"})
    send(producer(weir), "users", (b"ann", b"1"), (b"bob", b"1"), (b"ann", None), (b"bob", b"2"))
    until(lambda: read(weir, "users") == [(3, b"bob", b"2")])
    send(producer(weir), "users", (b"cy", b"1"))
    interrupt(weir)
    assert read(weir, "users") == [(3, b"bob", b"2"), (4, b"cy", b"1")]


def test_an_idempotent_producer_goes_on_after_all_its_records_were_replaced(weir, admin):
    create(admin, "users")
    idempotent = producer(weir, {"enable.idempotence": True})
    send(idempotent, "users", (b"ann", b"1"))
    send(producer(weir), "users", (b"ann", b"2"))
    until(lambda: len(read(weir, "users")) == 1)
    assert send(idempotent, "users", (b"bob", b"1")) == [None]
    assert read(weir, "users") == [(1, b"ann", b"2"), (2, b"bob", b"1")]


def test_neither_an_aborted_nor_an_open_transaction_replaces_a_record(weir, admin):
    create(admin, "users", {"delete.retention.ms": "0"})
    writer = producer(weir, {"transactional.id": "writer"})
    writer.init_transactions(PATIENCE)
    ends = (writer.commit_transaction, writer.abort_transaction, writer.commit_transaction)
    for record, end in zip([(b"ann", b"kept"), (b"ann", b"aborted"), (b"bob", b"kept")], ends, strict=True):
        writer.begin_transaction()
        send(writer, "users", record)
        end(PATIENCE)
    writer.begin_transaction()
    send(writer, "users", (b"bob", b"open"))
    committed = [(0, b"ann", b"kept"), (4, b"bob", b"kept")]
    until(lambda: read(weir, "users") == [*committed, (6, b"bob", b"open")])
    assert read(weir, "users", "read_committed") == committed
    writer.commit_transaction(PATIENCE)
    left = [committed[0], (6, b"bob", b"open")]
    until(lambda: read(weir, "users") == left)
    assert read(weir, "users", "read_committed") == left


def test_a_queue_gets_every_version_while_the_keys_around_it_are_compacted(weir, admin, channel):
    create(admin, "users")
    channel.exchange_declare("users", "direct", durable=True)
    declare(channel, "ann")
    channel.queue_bind("ann", "users", "ann")
    send(producer(weir), "users", (b"ann", b"1"), (b"bob", b"1"), (b"ann", b"2"), (b"bob", b"2"))
    until(lambda: [offset for offset, *_ in read(weir, "users")] == [0, 2, 3])
    assert [channel.basic_get("ann", auto_ack=True)[2] for _ in range(2)] == [b"1", b"2"]
    until(lambda: [offset for offset, *_ in read(weir, "users")] == [2, 3])


def test_a_compacted_topic_refuses_a_record_with_no_key_and_delete_records(weir, admin):
    create(admin, "users")
    assert send(producer(weir), "users", (None, b"1")) == [KafkaError.INVALID_RECORD]
    assert refusal(admin.delete_records([TopicPartition("users", 0, 0)])) == KafkaError.POLICY_VIOLATION


def test_a_stream_and_compaction_refuse_each_other(admin, channel):
    stream = dict(durable=True, arguments={"x-queue-type": "stream"})
    channel.queue_declare("events", **stream)
    changed = alter(admin, "topic", "queue.events", "cleanup.policy", AlterConfigOpType.APPEND, "compact")
    assert refusal(changed) == KafkaError.INVALID_CONFIG
    create(admin, "queue.users")
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="compacted"):
        channel.queue_declare("users", **stream)


def test_timestamps_far_from_now_are_refused_if_the_topic_says_so(weir, admin):
    create(admin, "users", {f"message.timestamp.{side}.max.ms": "3600000" for side in ("before", "after")})
    codes = [send(producer(weir), "users", (b"ann", b"1"), timestamp=time) for time in (1, 1 << 50)]
    assert codes == [[KafkaError.INVALID_TIMESTAMP]] * 2
    assert send(producer(weir), "users", (b"ann", b"1")) == [None]
