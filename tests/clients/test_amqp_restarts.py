"""What AMQP clients were promised still holds after the daemon is stopped or killed."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pika.exceptions import AMQPConnectionError

from amqp_client import (
    QUORUM,
    Consumer,
    bodies,
    confirming,
    connect,
    declare,
    declare_with_dead_letters,
    each_queue_type,
    get,
    ready,
    refused,
    round_trip,
    send,
    take,
)
from rig import until


@pytest.fixture
def interrupt(interrupt, channel):
    """Keeps `channel` listening meanwhile, or a stop would wait out the time that a client has to answer its close."""

    def while_listening(weir):
        with ThreadPoolExecutor() as pool:
            restarted = pool.submit(interrupt, weir)
            with pytest.raises(AMQPConnectionError):
                until(channel.connection.process_data_events)
            restarted.result()

    return while_listening


def make_durable(channel):
    """Acks wait for no commit of their own. They join the one that this confirm waits for."""
    channel.basic_publish("amq.direct", "nowhere", "")


@each_queue_type
def test_confirmed_messages_stay_and_unacked_ones_come_again(weir, channel, interrupt, kind):
    declare(channel, "work", kind)
    send(channel, "work", "abcde")
    held = [get(channel, "work") for _ in range(3)]
    channel.basic_ack(held[1].tag)
    make_durable(channel)
    interrupt(weir)
    again = take(connect(weir), "work", 4)
    assert bodies(again) == list("acde")
    assert again[0].method.redelivered and again[1].method.redelivered


def test_a_stop_tells_clients_why_and_marks_only_what_was_delivered(weir, channel):
    declare(channel, "work")
    send(channel, "work", "ab")
    channel.basic_qos(prefetch_count=1)
    Consumer(channel, "work").wait_for(1)
    weir.restart()
    with refused(320, "CONNECTION_FORCED"):
        until(channel.connection.process_data_events)
    assert [it.method.redelivered for it in take(connect(weir), "work", 2)] == [True, False]


def test_durable_exchanges_and_bindings_stay(weir, channel, interrupt):
    channel.exchange_declare("outer", "fanout", durable=True)
    channel.exchange_declare("inner", "direct", durable=True)
    channel.exchange_bind("inner", "outer")
    declare(channel, "work")
    for key in ("bound", "unbound"):
        channel.queue_bind("work", "inner", key)
    channel.queue_unbind("work", "inner", "unbound")
    interrupt(weir)
    channel = confirming(weir)
    for key in ("unbound", "bound"):
        channel.basic_publish("outer", key, key)
    assert bodies(take(channel, "work", 1)) == ["bound"]


def test_what_was_not_durable_or_was_deleted_is_gone(weir, channel, interrupt):
    channel.exchange_declare("transient")
    declare(channel, "transient", durable=False)
    declare(channel, "exclusive", exclusive=True)
    declare(channel, "deleted")
    channel.queue_delete("deleted")
    interrupt(weir)
    for queue in ("transient", "exclusive", "deleted"):
        with refused(404):
            declare(connect(weir), queue, passive=True)
    with refused(404):
        connect(weir).exchange_declare("transient", passive=True)


def test_a_durable_auto_delete_queue_outlasts_the_consumer_that_the_daemon_cut_off(weir, channel, interrupt):
    declare(channel, "work", auto_delete=True)
    Consumer(channel, "work")
    send(channel, "work", "a")
    interrupt(weir)
    assert bodies(take(connect(weir), "work", 1)) == ["a"]


def test_a_queue_keeps_its_limits_and_priorities(weir, channel, interrupt):
    declare(channel, "work", {"x-max-priority": 5, "x-max-length": 3, "x-overflow": "reject-publish"})
    send(channel, "work", ["low"], priority=1)
    send(channel, "work", ["high"], priority=5)
    interrupt(weir)
    channel = confirming(weir)
    assert send(channel, "work", ["middle", "one too many"], priority=3) == 1
    assert bodies(take(channel, "work", 3)) == ["high", "middle", "low"]


def test_messages_and_queues_still_expire(weir, channel, interrupt):
    declare_with_dead_letters(channel, "work", {"x-message-ttl": 500})
    declare(channel, "unused", {"x-expires": 500})
    send(channel, "work", "a")
    interrupt(weir)
    channel = connect(weir)
    assert bodies(take(channel, "dead", 1)) == ["a"]
    until(lambda: weir.metric("weir_queue_ready_messages", queue="unused") is None)
    with refused(404):
        ready(channel, "unused")


def test_dead_letters_keep_their_story(weir, channel, interrupt):
    declare_with_dead_letters(channel, "work", {})
    send(channel, "work", "a")
    channel.basic_reject(get(channel, "work").tag, requeue=False)
    before = get(channel, "dead")
    make_durable(channel)
    interrupt(weir)
    channel = connect(weir)
    assert take(channel, "dead", 1)[0].headers == before.headers
    assert ready(channel, "work") == 0


def test_a_delivery_count_goes_on_toward_its_limit(weir, channel, interrupt):
    declare_with_dead_letters(channel, "work", QUORUM | {"x-delivery-limit": 1})
    send(channel, "work", "a")
    channel.basic_reject(get(channel, "work").tag)
    make_durable(channel)
    interrupt(weir)
    channel = connect(weir)
    again = get(channel, "work")
    assert again.headers["x-delivery-count"] == 1
    channel.basic_reject(again.tag)
    assert get(channel, "dead").headers["x-first-death-reason"] == "delivery_limit"


def test_a_transaction_stays_only_if_it_was_committed(weir, channel, interrupt):
    channel = channel.connection.channel()
    declare(channel, "work")
    channel.tx_select()
    send(channel, "work", ["committed"])
    channel.tx_commit()
    channel.basic_ack(get(channel, "work").tag)
    send(channel, "work", ["open"])
    round_trip(channel)
    interrupt(weir)
    assert bodies(take(connect(weir), "work", 1)) == ["committed"]
