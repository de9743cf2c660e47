"""Transactions, as Kafka clients run them and as queues, streams and routes see them."""

import asyncio
import contextlib
import json

import aiokafka
import confluent_kafka
import kafka
import pytest
from confluent_kafka import KafkaException, TopicPartition

from amqp_client import Consumer, bodies, confirming, declare, ready, take
from kafka_clients import confluent, messages
from rig import PATIENCE, node

# Each transaction's values, and whether it commits.
STORY = [(["a", "b"], True), (["dropped", "too"], False), (["c"], True), (["last"], False)]
COMMITTED = ["a", "b", "c"]


def start_producer(weir):
    producer = confluent_kafka.Producer({"bootstrap.servers": weir.kafka, "transactional.id": "payments"})
    producer.list_topics(timeout=PATIENCE)
    producer.init_transactions(PATIENCE)
    return producer


def begin(producer, topic, values):
    producer.begin_transaction()
    for value in values:
        producer.produce(topic, value)
    assert producer.flush(PATIENCE) == 0


def with_confluent(weir, topic):
    producer = start_producer(weir)
    for values, commits in STORY:
        begin(producer, topic, values)
        (producer.commit_transaction if commits else producer.abort_transaction)(PATIENCE)


def with_kafka_python(weir, topic):
    with contextlib.closing(kafka.KafkaProducer(bootstrap_servers=weir.kafka, transactional_id="payments")) as producer:
        producer.init_transactions()
        for values, commits in STORY:
            producer.begin_transaction()
            for value in values:
                producer.send(topic, value.encode()).get(PATIENCE)
            (producer.commit_transaction if commits else producer.abort_transaction)()


def with_aiokafka(weir, topic):
    async def tell():
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=weir.kafka, transactional_id="payments") as producer:
            for values, commits in STORY:
                await producer.begin_transaction()
                for value in values:
                    await producer.send_and_wait(topic, value.encode())
                await (producer.commit_transaction if commits else producer.abort_transaction)()

    asyncio.run(tell())


def with_kafkajs(weir, topic):
    node("kafka.js", weir.kafka, "transact", topic, stdin=json.dumps(STORY))


def read_committed(weir, topic):
    """Every value up to the last stable offset."""
    settings = {"bootstrap.servers": weir.kafka, "group.id": "reader", "enable.partition.eof": True}
    with contextlib.closing(confluent_kafka.Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        found = []
        while not (record := consumer.poll(PATIENCE)).error():
            found.append(record.value().decode())
        assert record.error().code() == confluent_kafka.KafkaError._PARTITION_EOF
        return found


@pytest.mark.parametrize("tell", [with_confluent, with_kafka_python, with_aiokafka, with_kafkajs])
def test_only_what_commits_is_read(weir, tell):
    tell(weir, "ledger")
    assert read_committed(weir, "ledger") == COMMITTED


def test_verdicts_and_open_transactions_outlast_the_daemon(weir, interrupt):
    with_confluent(weir, "ledger")
    producer = start_producer(weir)
    begin(producer, "ledger", ["open"])
    interrupt(weir)
    assert read_committed(weir, "ledger") == COMMITTED
    producer.commit_transaction(PATIENCE)
    assert read_committed(weir, "ledger") == [*COMMITTED, "open"]


def test_a_members_offsets_move_with_its_output(weir):
    confluent.produce(weir, "orders", messages(range(2)))
    producer = start_producer(weir)
    with contextlib.closing(confluent.subscribe(weir, "orders", "billing", {"enable.auto.commit": False})) as consumer:
        for end in (producer.commit_transaction, producer.abort_transaction):
            begin(producer, "ledger", [it.key for it in confluent.take(consumer, 1)])
            position = consumer.position(consumer.assignment())
            producer.send_offsets_to_transaction(position, consumer.consumer_group_metadata(), PATIENCE)
            end(PATIENCE)
        assert [it.offset for it in consumer.committed(consumer.assignment(), PATIENCE)] == [1]
    assert read_committed(weir, "ledger") == ["key-0"]


def test_a_successor_fences_a_producer_and_aborts_its_work(weir):
    zombie = start_producer(weir)
    begin(zombie, "ledger", ["lost"])
    with_confluent(weir, "ledger")
    with pytest.raises(KafkaException) as caught:
        zombie.commit_transaction(PATIENCE)
    assert caught.value.args[0].fatal()
    assert read_committed(weir, "ledger") == COMMITTED


def test_a_route_waits_for_the_commit(start_weir):
    route = {"from": "ledger", "to": [{"queue": "postings"}]}
    weir = start_weir({"topics": {"ledger": {"partitions": 1}}, "routes": {"post": route}})
    channel = confirming(weir)
    with_confluent(weir, "ledger")
    assert bodies(take(channel, "postings", 3)) == COMMITTED
    producer = start_producer(weir)
    begin(producer, "ledger", ["open"])
    assert ready(channel, "postings") == 0
    producer.commit_transaction(PATIENCE)
    assert bodies(take(channel, "postings", 1)) == ["open"]


def test_a_bind_and_a_publish_do_not_wait_for_an_open_transaction(weir, channel):
    channel.exchange_declare("ledger", "fanout")
    producer = start_producer(weir)
    begin(producer, "ledger", ["open"])
    declare(channel, "postings")
    channel.queue_bind("postings", "ledger")
    channel.basic_publish("ledger", "", "published")
    assert bodies(take(channel, "postings", 1)) == ["published"]
    producer.commit_transaction(PATIENCE)
    assert bodies(take(channel, "postings", 1)) == ["open"]


@pytest.mark.parametrize(
    ("start", "prefetch", "expected"), [("first", 1, COMMITTED), ("first", 50, COMMITTED), ("last", 1, ["c"])]
)
def test_a_stream_skips_markers_and_aborted_records(weir, channel, start, prefetch, expected):
    declare(channel, "events", {"x-queue-type": "stream"})
    with_confluent(weir, "queue.events")
    producer = start_producer(weir)
    begin(producer, "queue.events", ["open"])
    channel.basic_qos(prefetch_count=prefetch)
    consumer = Consumer(channel, "events", arguments={"x-stream-offset": start})
    for count in range(1, len(expected) + 1):
        channel.basic_ack(consumer.wait_for(count)[count - 1].tag)
    assert bodies(consumer.wait_for(len(expected))) == expected
    producer.commit_transaction(PATIENCE)
    assert bodies(consumer.wait_for(len(expected) + 1)) == [*expected, "open"]
