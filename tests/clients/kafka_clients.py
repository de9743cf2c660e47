"""Six Kafka clients behind one face. Each keeps its defaults, except that a new group starts at the beginning.

`produce` returns once every message is acknowledged. `consume` joins the group, takes `count` messages, and leaves
in the client's usual way, which commits.
"""

import asyncio
import contextlib
import itertools
import json
from typing import NamedTuple

import aiokafka
import confluent_kafka
import kafka

from rig import HERE, PATIENCE, node, run, until

CODECS = ("gzip", "snappy", "lz4", "zstd")


class Message(NamedTuple):
    key: str
    value: str
    headers: dict

    @classmethod
    def decode(cls, key, value, headers):
        return cls(key.decode(), value.decode(), {name: it.decode() for name, it in headers})

    def encode(self):
        """Keyword arguments that all three Python clients take."""
        headers = [(name, it.encode()) for name, it in self.headers.items()]
        return dict(key=self.key.encode(), value=self.value.encode(), headers=headers)


def messages(numbers):
    """Distinct messages that compress well. Their headers are the same, as kcat sets them once for a whole run."""
    return [Message(f"key-{n}", f"é{n}" * 100, {"origin": "tests"}) for n in numbers]


class KafkaPython:
    codecs = CODECS

    def produce(self, weir, topic, sent, codec=None):
        with contextlib.closing(kafka.KafkaProducer(bootstrap_servers=weir.kafka, compression_type=codec)) as producer:
            for receipt in [producer.send(topic, **message.encode()) for message in sent]:
                receipt.get(PATIENCE)

    def consume(self, weir, topic, group, count):
        settings = dict(bootstrap_servers=weir.kafka, group_id=group, auto_offset_reset="earliest")
        with contextlib.closing(kafka.KafkaConsumer(topic, **settings)) as consumer:
            return [Message.decode(it.key, it.value, it.headers) for it in itertools.islice(consumer, count)]


class Confluent:
    codecs = CODECS

    def produce(self, weir, topic, sent, codec=None):
        producer = confluent_kafka.Producer({"bootstrap.servers": weir.kafka, "compression.type": codec or "none"})
        errors = []
        for message in sent:
            producer.produce(topic, **message.encode(), on_delivery=lambda error, _: errors.append(error))
        producer.flush(PATIENCE)
        assert errors == [None] * len(sent)

    def consume(self, weir, topic, group, count):
        with contextlib.closing(self.subscribe(weir, topic, group)) as consumer:
            return self.take(consumer, count)

    def subscribe(self, weir, topic, group, settings=None):
        base = {"bootstrap.servers": weir.kafka, "group.id": group, "auto.offset.reset": "earliest"}
        consumer = confluent_kafka.Consumer(base | (settings or {}))
        consumer.subscribe([topic])
        return consumer

    def take(self, consumer, count):
        found = []

        def poll():
            for it in consumer.consume(count - len(found), 0.1):
                assert it.error() is None
                found.append(Message.decode(it.key(), it.value(), it.headers()))
            return len(found) == count

        until(poll)
        return found


class Aiokafka:
    codecs = CODECS

    def produce(self, weir, topic, sent, codec=None):
        async def send():
            async with aiokafka.AIOKafkaProducer(bootstrap_servers=weir.kafka, compression_type=codec) as producer:
                await asyncio.gather(*[await producer.send(topic, **message.encode()) for message in sent])

        asyncio.run(send())

    def consume(self, weir, topic, group, count):
        async def receive():
            settings = dict(bootstrap_servers=weir.kafka, group_id=group, auto_offset_reset="earliest")
            async with aiokafka.AIOKafkaConsumer(topic, **settings) as consumer:
                return [await consumer.getone() for _ in range(count)]

        return [Message.decode(it.key, it.value, it.headers) for it in asyncio.run(receive())]


class Kafkajs:
    codecs = ("gzip",)  # the others are plug-ins

    def produce(self, weir, topic, sent, codec=None):
        node("kafka.js", weir.kafka, "produce", topic, codec or "none", stdin=json.dumps([it._asdict() for it in sent]))

    def consume(self, weir, topic, group, count):
        return [Message(**it) for it in json.loads(node("kafka.js", weir.kafka, "consume", topic, group, str(count)))]


class Sarama:
    codecs = ("gzip", "snappy", "lz4")  # it sends zstd in a version of Produce that may not carry it

    def run(self, weir, *arguments, stdin=""):
        """scripts/test builds the program from go/kafka."""
        return run(HERE.parents[1] / "target/go/kafka", weir.kafka, *arguments, stdin=stdin)

    def produce(self, weir, topic, sent, codec=None):
        self.run(weir, "produce", topic, codec or "none", stdin=json.dumps([it._asdict() for it in sent]))

    def consume(self, weir, topic, group, count):
        return [Message(**it) for it in json.loads(self.run(weir, "consume", topic, group, str(count)))]


class Kcat:
    codecs = CODECS

    def produce(self, weir, topic, sent, codec=None):
        headers = [f"-H{name}={value}" for name, value in sent[0].headers.items()]
        lines = "".join(f"{message.key}:{message.value}\n" for message in sent)
        run("kcat", "-P", "-b", weir.kafka, "-t", topic, "-K:", "-z", codec or "none", *headers, stdin=lines)

    def consume(self, weir, topic, group, count):
        options = ["-G", group, "-X", "auto.offset.reset=earliest", "-c", str(count), "-f", r"%k %s %h\n"]
        rows = [line.split(" ") for line in run("kcat", "-b", weir.kafka, *options, topic).splitlines()]
        return [Message(key, value, dict(it.split("=") for it in headers.split(","))) for key, value, headers in rows]


confluent = Confluent()
sarama = Sarama()
CLIENTS = {
    "kafka-python": KafkaPython(),
    "confluent-kafka": confluent,
    "aiokafka": Aiokafka(),
    "kafkajs": Kafkajs(),
    "sarama": sarama,
    "kcat": Kcat(),
}
