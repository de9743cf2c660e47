"""A data directory of each released format opens, whole. `python test_formats.py N` makes the sample of format N."""

import sys
import tarfile
import tempfile
from pathlib import Path

import pika
import pytest
from confluent_kafka import Consumer as KafkaConsumer
from confluent_kafka import Producer, TopicPartition

from amqp_client import Consumer, bodies, confirming, declare, declare_with_dead_letters, get, ready, send, take
from rig import HERE, PATIENCE, Weir, until

SAMPLES = HERE.parent / "formats"
CONFIG = {
    "topics": {"ledger": {"retention": "forever"}},
    "routes": {"copy": {"from": "ledger", "to": [{"queue": "routed"}]}},
}
ENTRIES = [b"small", b"large" * 50_000]
# Uneven, so that the queue's list is paged out.
JOBS = [str(number) + " " * (number % 2) for number in range(600)]


def write_half(weir):
    producer = Producer({"bootstrap.servers": weir.kafka, "transactional.id": "writer"})
    producer.init_transactions(PATIENCE)
    for values, finish in [([b"aborted"], producer.abort_transaction), (ENTRIES, producer.commit_transaction)]:
        producer.begin_transaction()
        for value in values:
            producer.produce("ledger", value)
        producer.flush(PATIENCE)
        finish(PATIENCE)

    channel = confirming(weir)
    channel.exchange_declare("later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "topic"})
    declare(channel, "jobs")
    channel.queue_bind("jobs", "later", "job.*")
    send(channel, "jobs", JOBS)
    channel.basic_publish("later", "job.far", b"", pika.BasicProperties(headers={"x-delay": 315_360_000_000}))
    declare(channel, "log", {"x-queue-type": "stream"})
    send(channel, "log", "s")
    declare_with_dead_letters(channel, "work", {})
    send(channel, "work", "d")
    channel.basic_reject(get(channel, "work").tag, requeue=False)
    until(lambda: ready(channel, "dead") == ready(channel, "log"))
    send(channel, "absent", "this waits for the sync of all before it")


def make_sample(version):
    """The first half ends up in a checkpoint, and the second in the journal."""
    with tempfile.TemporaryDirectory() as home:
        weir = Weir(Path(home), CONFIG)
        for end in (weir.stop, weir.kill):
            weir.start()
            write_half(weir)
            end()
        with tarfile.open(SAMPLES / f"{version}.tar.xz", "w:xz") as archive:
            archive.add(weir.data_dir, "data")


@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_a_released_format_opens_whole(sample, tmp_path, request):
    with tarfile.open(sample) as archive:
        archive.extractall(tmp_path)
    weir = Weir(tmp_path, CONFIG)
    request.addfinalizer(weir.kill)
    weir.start()

    reader = KafkaConsumer({"bootstrap.servers": weir.kafka, "group.id": "reader"})
    reader.assign([TopicPartition("ledger", 0, 0)])
    assert [message.value() for message in reader.consume(4, PATIENCE)] == ENTRIES * 2
    reader.close()

    channel = confirming(weir)
    assert [it.body for it in take(channel, "routed", 4)] == ENTRIES * 2
    channel.basic_publish("later", "job.now", b"bound")
    assert bodies(take(channel, "jobs", 2 * len(JOBS) + 1)) == [*JOBS, *JOBS, "bound"]
    assert [it.headers["x-death"][0]["queue"] for it in take(channel, "dead", 2)] == ["work", "work"]
    assert weir.metric("weir_delayed_messages") == 2
    channel.basic_qos(prefetch_count=2)
    assert bodies(Consumer(channel, "log", arguments={"x-stream-offset": "first"}).wait_for(2)) == ["s", "s"]


if __name__ == "__main__":
    make_sample(sys.argv[1])
