"""What RabbitMQ needs a plugin for, or cannot do: streams, delays, hashing, rewinds, and queues that begin early."""

import contextlib
import json
import subprocess

import pika
import pytest
from kafka import KafkaProducer

from amqp_client import Consumer, bodies, confirming, declare, ready, refused, send, take
from rig import BINARY, LOOPBACK, run

STREAM = {"x-queue-type": "stream"}


def publish(channel, exchange, key, body, **headers):
    channel.basic_publish(exchange, key, body, pika.BasicProperties(headers=headers or None))


def rewind(weir, *arguments):
    return [BINARY, "rewind", *arguments, "--admin-url", f"http://{LOOPBACK}:{weir.ports['admin']}"]


@pytest.mark.parametrize(("start", "offsets"), [("first", [0, 1, 2]), ("1h", [0, 1, 2]), (1, [1, 2]), ("last", [2])])
def test_a_stream_is_read_from_any_place_after_a_restart(weir, channel, interrupt, start, offsets):
    declare(channel, "log", STREAM)
    channel.queue_bind("log", "amq.topic", "#")
    send(channel, "log", "a")
    publish(channel, "amq.topic", "routed", b"b")
    send(channel, "log", "c")
    interrupt(weir)
    channel = confirming(weir)
    channel.basic_qos(prefetch_count=10)
    got = Consumer(channel, "log", arguments={"x-stream-offset": start}).wait_for(len(offsets))
    assert [it.headers["x-stream-offset"] for it in got] == offsets
    addresses = [("", "log"), ("amq.topic", "routed"), ("", "log")]
    assert [(it.method.exchange, it.method.routing_key) for it in got] == addresses[offsets[0] :]


def test_a_stream_wants_a_prefetch_and_only_a_stream_takes_an_offset(weir, channel):
    declare(channel, "log", STREAM)
    declare(channel, "plain")
    with refused(406, "prefetch count is not set"):
        Consumer(channel, "log")
    with refused(406, "x-stream-offset"):
        Consumer(confirming(weir), "plain", arguments={"x-stream-offset": "first"})


@pytest.mark.parametrize("inner", ["fanout", "headers"])
def test_delayed_messages_outlast_a_restart_and_come_in_order_of_time(weir, channel, interrupt, inner):
    channel.exchange_declare("later", "x-delayed-message", durable=True, arguments={"x-delayed-type": inner})
    declare(channel, "due")
    channel.queue_bind("due", "later")
    for body, delay in [(b"never", 3_600_000), (b"now", 0), (b"soon", 500)]:
        publish(channel, "later", "", body, **{"x-delay": delay})
    interrupt(weir)
    got = take(confirming(weir), "due", 2)
    assert (bodies(got), got[1].headers["x-delay"]) == (["now", "soon"], -500)
    assert weir.metric("weir_delayed_messages") == 1


def test_a_hash_exchange_keeps_each_key_in_one_queue_through_a_restart(weir, channel):
    channel.exchange_declare("spread", "x-consistent-hash", durable=True)
    for queue in "ab":
        declare(channel, queue)
        channel.queue_bind(queue, "spread", "1")
    for _ in range(2):
        for key in range(40):
            publish(channel, "spread", str(key), str(key))
        weir.restart()
        channel = confirming(weir)
    left, right = (set(bodies(take(channel, queue, ready(channel, queue)))) for queue in "ab")
    assert left and right and not left & right and len(left | right) == 40
    with refused(406, "must be an integer"):
        channel.queue_bind("a", "spread", "order.*")


def test_a_rewind_brings_back_what_the_bindings_match(weir, channel):
    channel.exchange_declare("shop", "topic", durable=True)
    declare(channel, "e/mail")
    channel.queue_bind("e/mail", "shop", "order.*")
    for key in ("order.placed", "stock.low", "order.paid"):
        publish(channel, "shop", key, key)
    take(channel, "e/mail", 2)
    assert json.loads(run(*rewind(weir, "e/mail", "--to", "1h", "--json"))) == {"messages": 2}
    assert bodies(take(channel, "e/mail", 2)) == ["order.placed", "order.paid"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["absent", "--to", "1h"], "no queue 'absent'"),
        (["q", "--to", "noon"], "is not a time"),
        (["q", "--to", "1h", "--password", "wrong"], "login was refused"),
    ],
)
def test_a_rewind_that_cannot_be_done_says_why(weir, channel, arguments, reason):
    declare(channel, "q")
    done = subprocess.run(rewind(weir, *arguments), capture_output=True, text=True, check=False)
    assert done.returncode == 1 and reason in done.stderr


def test_a_queue_with_a_start_begins_with_history(channel):
    channel.exchange_declare("shop", "topic", durable=True)
    for key in ("order.placed", "stock.low"):
        publish(channel, "shop", key, key)
    declare(channel, "audit", {"x-start": "earliest"})
    channel.queue_bind("audit", "shop", "order.*")
    publish(channel, "shop", "order.paid", "order.paid")
    assert bodies(take(channel, "audit", 2)) == ["order.placed", "order.paid"]
    with refused(406, "x-start"):
        declare(channel, "other", {"x-start": "noon"})


def test_virtual_hosts_share_no_names(start_weir):
    weir = start_weir({"vhosts": ["shop"]})
    default, shop = confirming(weir), pika.BlockingConnection(pika.URLParameters(weir.amqp[:-3] + "shop")).channel()
    for channel in (default, shop):
        declare(channel, "jobs")
    send(default, "jobs", "a")
    assert (ready(default, "jobs"), ready(shop, "jobs")) == (1, 0)


def test_a_body_over_the_limit_closes_its_channel_and_names_the_limit(start_weir):
    channel = confirming(start_weir({"max_message_size": "1KiB"}))
    channel.basic_publish("", "nowhere", bytes(1024))
    with refused(406, "max size 1024"):
        channel.basic_publish("", "nowhere", bytes(1025))


def test_a_reply_queue_leaves_no_file_and_takes_no_sync(weir, channel):
    def syncs_and_files():
        return weir.metric("weir_commit_duration_seconds_count"), sorted(weir.data_dir.rglob("*"))

    syncs, files = syncs_and_files()
    for _ in range(100):
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queue, "amq.direct")
        channel.queue_delete(queue)
    # The commit of the daemon's start may still be sealed meanwhile.
    assert syncs_and_files() in [(syncs, files), (syncs + 1, files)]


def test_a_kafka_key_that_amqp_cannot_spell_reaches_a_stream_as_a_dead_letter(weir, channel):
    declare(channel, "log", STREAM)
    channel.queue_bind("log", "amq.fanout")
    declare(channel, "brief", {"x-message-ttl": 0, "x-dead-letter-exchange": "amq.fanout"})
    with contextlib.closing(KafkaProducer(bootstrap_servers=weir.kafka)) as producer:
        producer.send("queue.brief", b"m", key=b"k" * 300).get()
    channel.basic_qos(prefetch_count=1)
    (got,) = Consumer(channel, "log", arguments={"x-stream-offset": "first"}).wait_for(1)
    assert (got.body, got.method.routing_key, got.headers["x-death"][0]["routing-keys"]) == (b"m", "", [])
