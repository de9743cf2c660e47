"""Prefetch, acks, the choice of consumer, direct replies and transactions, as RabbitMQ 4.2 has them."""

import pytest

from amqp_client import (
    QUORUM,
    Consumer,
    bodies,
    connect,
    declare,
    each_queue_type,
    get,
    ready,
    refused,
    round_trip,
    send,
    take,
)
from rig import until

REPLY_TO = "amq.rabbitmq.reply-to"
SINGLE = {"x-single-active-consumer": True}


@each_queue_type
def test_an_ack_opens_one_place_in_the_prefetch(channel, kind):
    declare(channel, "work", kind)
    send(channel, "work", "abcde")
    channel.basic_qos(prefetch_count=2)
    consumer = Consumer(channel, "work")
    channel.basic_ack(consumer.wait_for(2)[1].tag)
    assert bodies(consumer.wait_for(3)) == list("abc")
    assert ready(channel, "work") == 2


def test_requeued_messages_go_back_to_their_places(channel):
    declare(channel, "work")
    send(channel, "work", "abcd")
    first, _, third = (get(channel, "work") for _ in range(3))
    channel.basic_reject(third.tag)
    channel.basic_reject(first.tag)
    again = take(channel, "work", 3)
    assert [(it.body, it.method.redelivered) for it in again] == [(b"a", True), (b"c", True), (b"d", False)]


@pytest.mark.parametrize(("tag", "multiple"), [(2, False), (2, True), (0, False), (9, False), (9, True)])
def test_an_ack_for_what_is_not_held_closes_the_channel(weir, channel, tag, multiple):
    declare(channel, "work")
    send(channel, "work", "ab")
    get(channel, "work")
    channel.basic_ack(get(channel, "work").tag)
    with refused(406, f"unknown delivery tag {tag}"):
        channel.basic_ack(tag, multiple)
        round_trip(channel)
    assert bodies(take(connect(weir), "work", 1)) == ["a"]


@each_queue_type
def test_a_consumer_of_lower_priority_gets_what_the_other_has_no_room_for(channel, kind):
    declare(channel, "work", kind)
    channel.basic_qos(prefetch_count=2)
    low, high = Consumer(channel, "work"), Consumer(channel, "work", arguments={"x-priority": 1})
    send(channel, "work", "abc")
    assert (bodies(high.wait_for(2)), bodies(low.wait_for(1))) == (["a", "b"], ["c"])


def test_a_priority_must_be_an_integer(channel):
    declare(channel, "work")
    with refused(406, "invalid arg 'x-priority' for queue 'work' in vhost '/': \"expected integer, got longstr\""):
        Consumer(channel, "work", arguments={"x-priority": "high"})


@each_queue_type
def test_the_next_consumer_takes_over_from_the_single_active_one(weir, channel, kind):
    declare(channel, "work", kind | SINGLE)
    first, second = Consumer(connect(weir), "work"), Consumer(connect(weir), "work")
    send(channel, "work", "ab")
    assert bodies(first.wait_for(2)) == ["a", "b"]
    first.channel.connection.close()
    assert bodies(second.wait_for(2)) == ["a", "b"]


def test_in_a_quorum_queue_a_higher_priority_takes_over_once_the_active_consumer_holds_nothing(channel):
    declare(channel, "work", QUORUM | SINGLE)
    low = Consumer(channel, "work")
    send(channel, "work", "a")
    (held,) = low.wait_for(1)
    high = Consumer(channel, "work", arguments={"x-priority": 1})
    send(channel, "work", "b")
    assert ready(channel, "work") == 1
    channel.basic_ack(held.tag)
    assert bodies(high.wait_for(1)) == ["b"]


def test_an_exclusive_consumer_shuts_others_out(weir, channel):
    declare(channel, "work")
    Consumer(channel, "work", exclusive=True)
    with refused(403, "queue 'work' in vhost '/' in exclusive use"):
        Consumer(connect(weir), "work")


def test_a_consumer_cannot_be_exclusive_where_the_queue_chooses_the_active_one(channel):
    declare(channel, "work", SINGLE)
    with refused(403, "in exclusive use"):
        Consumer(channel, "work", exclusive=True)


def test_a_quorum_queue_shuts_no_consumer_out(channel):
    declare(channel, "work", QUORUM)
    for _ in range(2):
        Consumer(channel, "work", exclusive=True)
    assert declare(channel, "work", passive=True).consumer_count == 2


@each_queue_type
def test_deleting_a_queue_cancels_its_consumers(weir, channel, kind):
    declare(channel, "work", kind)
    consumer, cancelled = Consumer(channel, "work"), []
    channel.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
    connect(weir).queue_delete("work")
    assert until(lambda: channel.connection.process_data_events() or cancelled) == [consumer.tag]


def test_a_cancelled_consumer_can_still_ack(weir, channel):
    declare(channel, "work")
    send(channel, "work", "ab")
    consumer = Consumer(channel, "work")
    first, _ = consumer.wait_for(2)
    channel.basic_cancel(consumer.tag)
    channel.basic_ack(first.tag)
    channel.close()
    assert bodies(take(connect(weir), "work", 1)) == ["b"]


def test_a_delivery_held_too_long_closes_the_channel_and_goes_back(weir, channel):
    declare(channel, "work", {"x-consumer-timeout": 100})
    send(channel, "work", "a")
    slow = connect(weir)
    Consumer(slow, "work")
    with refused(406, "delivery acknowledgement on channel 1 timed out"):
        until(lambda: round_trip(slow))
    assert get(channel, "work").method.redelivered


def test_a_direct_reply_reaches_the_requester(weir, channel):
    declare(channel, "requests")
    requester = connect(weir)
    replies = Consumer(requester, REPLY_TO, auto_ack=True)
    send(requester, "requests", ["ping"], reply_to=REPLY_TO)
    address = get(channel, "requests").properties.reply_to
    assert declare(channel, address, passive=True).consumer_count == 1
    send(channel, address, ["pong"])
    assert bodies(replies.wait_for(1)) == ["pong"]


def test_direct_replies_need_a_consumer_that_does_not_ack(weir):
    with refused(406, "reply consumer cannot acknowledge"):
        Consumer(connect(weir), REPLY_TO)
    channel = connect(weir)
    with refused(406, "fast reply consumer does not exist"):
        send(channel, "requests", ["ping"], reply_to=REPLY_TO)
        round_trip(channel)


def test_a_transaction_takes_effect_at_its_commit(weir, channel):
    declare(channel, "in")
    declare(channel, "out")
    send(channel, "in", "ab")
    worker = connect(weir)
    worker.tx_select()
    for finish in (worker.tx_rollback, worker.tx_commit):
        delivery = get(worker, "in")
        worker.basic_ack(delivery.tag)
        send(worker, "out", [delivery.body])
        round_trip(worker)
        assert ready(channel, "out") == 0
        finish()
    assert ready(channel, "in") == 0, "a rollback requeues nothing"
    worker.close()
    assert (bodies(take(channel, "in", 1)), bodies(take(channel, "out", 1))) == (["a"], ["b"])


def test_transactions_and_confirms_do_not_mix(weir, channel):
    with refused(406, "cannot switch from confirm to tx mode"):
        channel.tx_select()
    with refused(406, "channel is not transactional"):
        connect(weir).tx_commit()
