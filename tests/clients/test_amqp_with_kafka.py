"""What Kafka wrote AMQP reads, and the reverse."""

import contextlib
import datetime
import decimal
import json
import time

import confluent_kafka
import pika
import pytest
import yaml
from confluent_kafka.admin import AdminClient

from amqp_client import bodies, confirming, declare, get, send, take
from kafka_clients import Message, confluent, messages
from rig import HERE, PATIENCE, until

TEXT_PROPERTIES = ("content_type", "content_encoding", "correlation_id", "reply_to", "message_id", "type", "app_id")
PROPERTIES = {name: f"the {name}" for name in TEXT_PROPERTIES} | {"priority": 3, "timestamp": 1_000_000_000}
PROPERTIES_AS_HEADERS = {name.replace("_", "-"): str(value).encode() for name, value in PROPERTIES.items()}


def produce(weir, topic, **record):
    producer = confluent_kafka.Producer({"bootstrap.servers": weir.kafka})
    producer.produce(topic, **record)
    assert producer.flush(PATIENCE) == 0


def first_record(weir, topic):
    with contextlib.closing(confluent_kafka.Consumer({"bootstrap.servers": weir.kafka, "group.id": "unused"})) as it:
        it.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
        return until(lambda: it.poll(0.1), lambda record: record is not None)


def visible_headers(record):
    return {name: value for name, value in record.headers() if not name.startswith("weir-")}


@pytest.fixture(autouse=True)
def orders(channel):
    """The exchange `orders`, all of whose messages enter the queue `all`."""
    channel.exchange_declare("orders", "topic", durable=True)
    declare(channel, "all")
    channel.queue_bind("all", "orders", "#")


def test_kafka_reads_a_message_as_key_value_and_text_headers(weir, channel):
    headers = {"text": "é", "number": -7, "flag": True, "list": [1, "a"], "table": {"a": None}, "BCC": ["hidden"]}
    before = time.time()
    channel.basic_publish("orders", "order.paid", b"\xff\x00", pika.BasicProperties(headers=headers, **PROPERTIES))
    record = first_record(weir, "orders")
    assert (record.key(), record.value()) == (b"order.paid", b"\xff\x00")
    plain = {"text": "é".encode(), "number": b"-7", "flag": b"true", "list": b'[1,"a"]', "table": b'{"a":null}'}
    assert visible_headers(record) == plain | PROPERTIES_AS_HEADERS
    assert record.timestamp()[1] >= int(before * 1000), "the time of arrival, not the timestamp property"


def test_amqp_reads_a_record_with_its_headers_as_properties(weir, channel):
    headers = PROPERTIES_AS_HEADERS | {"region": "eu", "binary": b"\xff"}
    produce(weir, "orders", key="order.paid", value="42", headers=headers)
    method, properties, body = get(channel, "all")
    assert (method.exchange, method.routing_key, body) == ("orders", "order.paid", b"42")
    assert properties == pika.BasicProperties(headers={"region": "eu", "binary": b"\xff"}, **PROPERTIES)


def test_amqp_gets_back_every_type_that_it_wrote(channel):
    moment = datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)
    headers = {"big": 2**40, "price": decimal.Decimal("1.25"), "when": moment, "raw": b"\xff", "deep": [{"a": [None]}]}
    sent = pika.BasicProperties(headers=headers, user_id="guest", expiration="600000", delivery_mode=2, **PROPERTIES)
    channel.basic_publish("orders", "", "", sent)
    assert get(channel, "all").properties == sent


def test_bindings_match_the_routing_key_header_or_else_the_key(weir, channel):
    declare(channel, "paid")
    channel.queue_bind("paid", "orders", "*.paid")
    sent = [
        Message("order.paid", "by key", {}),
        Message("order.paid", "overruled", {"routing-key": "order.lost"}),
        Message("customer-7", "by header", {"routing-key": "refund.paid"}),
    ]
    confluent.produce(weir, "orders", sent)
    found = [(it.method.routing_key, it.body) for it in take(channel, "paid", 2)]
    assert found == [("order.paid", b"by key"), ("refund.paid", b"by header")]


def test_what_amqp_cannot_spell_is_left_out(weir, channel):
    produce(weir, "orders", key=b"\xff", value=None, headers={"n" * 256: "too long a name", "kept": "yes"})
    delivery = get(channel, "all")
    assert (delivery.method.routing_key, delivery.body, delivery.headers) == ("", b"", {"kept": "yes"})


def test_kafka_cannot_forge_a_user_id(weir, channel):
    produce(weir, "orders", value="", headers={"user-id": "admin"})
    assert get(channel, "all").properties.user_id is None


def test_a_queue_is_also_the_topic_of_its_name(weir, channel):
    send(channel, "all", ["by AMQP"])
    confluent.produce(weir, "queue.all", [Message("", "by Kafka", {})])
    assert bodies(take(channel, "all", 2)) == ["by AMQP", "by Kafka"]
    assert first_record(weir, "queue.all").value() == b"by AMQP"


def test_a_binding_gets_the_records_that_came_while_it_existed(weir, channel):
    declare(channel, "late")
    confluent.produce(weir, "orders", messages([1]))
    channel.queue_bind("late", "orders", "#")
    confluent.produce(weir, "orders", messages([2]), codec="zstd")
    channel.basic_publish("orders", "by-amqp", "")
    channel.queue_unbind("late", "orders", "#")
    confluent.produce(weir, "orders", messages([3]))
    assert [it.method.routing_key for it in take(channel, "late", 2)] == ["key-2", "by-amqp"]


def test_history_outlasts_acks_and_the_exchange(weir, channel):
    channel.basic_publish("orders", "", "kept")
    take(channel, "all", 1)
    channel.exchange_delete("orders")
    assert first_record(weir, "orders").value() == b"kept"


def test_names_that_kafka_forbids_get_readable_topics(weir, channel):
    channel.exchange_declare("Shop:Placed")
    declare(channel, "celery@host")
    topics = AdminClient({"bootstrap.servers": weir.kafka}).list_topics().topics
    assert {"vhost._2F.exchange.Shop_3APlaced", "vhost._2F.queue.celery_40host"} <= set(topics)


def test_the_example_file_fans_orders_out_to_its_queues(start_weir):
    example = yaml.safe_load((HERE.parents[1] / "config/weir.yaml").read_text())
    del example["data_dir"]
    weir = start_weir(example)
    small, large = (json.dumps({"total": total}) for total in (100, 101))
    confluent.produce(weir, "orders", [Message("customer-7", order, {}) for order in (small, large)])
    channel = confirming(weir)
    assert bodies(take(channel, "email", 2)) == [small, large]
    assert bodies(take(channel, "fraud", 1)) == [large]
