"""pika, amqplib and Go's amqp091 on their defaults. Each reads what the others wrote."""

import functools
import json

import pika
import pytest
from pika.exceptions import UnroutableError

from amqp_client import Consumer, confirming, connect, declare, ready
from kafka_clients import Message, messages
from rig import HERE, node, run


class Pika:
    def publish(self, weir, exchange, sent):
        channel, returned = confirming(weir), []
        with channel.connection:
            for key, value, headers in sent:
                properties = pika.BasicProperties(headers=headers, delivery_mode=pika.DeliveryMode.Persistent)
                try:
                    channel.basic_publish(exchange, key, value, properties, mandatory=True)
                except UnroutableError as error:
                    returned += [it.body.decode() for it in error.messages]
        return returned

    def consume(self, weir, queue, count):
        channel = connect(weir)
        with channel.connection:
            received = Consumer(channel, queue).wait_for(count)
            channel.basic_ack(received[-1].tag, multiple=True)
        return [Message(it.method.routing_key, it.body.decode(), it.headers) for it in received]


class Program:
    """A client in another language, behind a program that takes and prints JSON."""

    def __init__(self, call):
        self._call = call

    def publish(self, weir, exchange, sent):
        return json.loads(self._call(weir.amqp, "publish", exchange, stdin=json.dumps([it._asdict() for it in sent])))

    def consume(self, weir, queue, count):
        return [Message(**it) for it in json.loads(self._call(weir.amqp, "consume", queue, str(count)))]


CLIENTS = {
    "pika": Pika(),
    "amqplib": Program(functools.partial(node, "amqp.js")),
    # scripts/test builds it from go/amqp.go.
    "amqp091": Program(functools.partial(run, HERE.parents[1] / "target/go/amqp")),
}


@pytest.mark.parametrize("writer", CLIENTS)
def test_every_client_reads_what_one_wrote(weir, channel, writer):
    channel.exchange_declare("orders", "fanout")
    for reader in CLIENTS:
        declare(channel, reader)
        channel.queue_bind(reader, "orders")
    sent = [*messages(range(50)), Message("empty", "", {"n": 1}), Message("many frames", "x" * 500_000, {"ok": True})]
    assert CLIENTS[writer].publish(weir, "orders", sent) == []
    for reader, client in CLIENTS.items():
        assert client.consume(weir, reader, len(sent)) == sent
        assert ready(channel, reader) == 0


@pytest.mark.parametrize("writer", CLIENTS)
def test_a_mandatory_message_that_reaches_no_queue_comes_back(weir, channel, writer):
    declare(channel, "paid")
    channel.queue_bind("paid", "amq.topic", "*.paid")
    sent = [Message("order.paid", "kept", {}), Message("order.lost", "returned", {})]
    assert CLIENTS[writer].publish(weir, "amq.topic", sent) == ["returned"]
    assert ready(channel, "paid") == 1
