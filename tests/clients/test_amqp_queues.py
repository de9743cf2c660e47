"""Times to live, limits, priorities and dead letters. The expected values are those of RabbitMQ 4.2."""

import pytest
from pika import spec

from amqp_client import (
    QUORUM,
    Consumer,
    bodies,
    connect,
    declare,
    declare_with_dead_letters,
    each_queue_type,
    get,
    ready,
    refused,
    send,
    take,
)
from amqp_wire import Wire, method
from rig import until


def story(delivery):
    return [(it["queue"], it["reason"], it["count"]) for it in delivery.headers["x-death"]]


@each_queue_type
def test_messages_expire_by_the_ttl_of_their_queue(channel, kind):
    declare_with_dead_letters(channel, "work", kind | {"x-message-ttl": 50})
    send(channel, "work", "ab", expiration="600000")
    letters = take(channel, "dead", 2)
    assert (bodies(letters), story(letters[0])) == (["a", "b"], [("work", "expired", 1)])
    assert ready(channel, "work") == 0


@each_queue_type
def test_a_message_expires_by_its_own_ttl_only_once(channel, kind):
    declare_with_dead_letters(channel, "work", kind)
    send(channel, "work", "a", expiration="1")
    letter = get(channel, "dead")
    assert (letter.properties.expiration, letter.headers["x-death"][0]["original-expiration"]) == (None, "1")


def test_a_ttl_of_zero_lets_through_only_what_a_consumer_waits_for(channel):
    declare_with_dead_letters(channel, "work", {"x-message-ttl": 0})
    send(channel, "work", ["early"])
    assert bodies(take(channel, "dead", 1)) == ["early"]
    consumer = Consumer(channel, "work")
    send(channel, "work", ["awaited"])
    assert bodies(consumer.wait_for(1)) == ["awaited"]


def test_a_queue_expires_only_while_unused(weir, channel):
    used = spec.Queue.Declare(queue="used", arguments={"x-expires": 300}, nowait=True)
    with Wire(weir) as wire:
        # In one write, so that the queue has no time to expire before its consumer comes.
        wire.open().send(method(1, used), method(1, spec.Basic.Consume(queue="used")))
        assert wire.receive().method.NAME == "Basic.ConsumeOk"
        declare(channel, "unused", {"x-expires": 300})
        # Asking through AMQP would count as a use.
        until(lambda: weir.metric("weir_queue_ready_messages", queue="unused") is None)
        assert declare(channel, "used", passive=True).consumer_count == 1
    with refused(404):
        ready(channel, "unused")


@each_queue_type
@pytest.mark.parametrize("limit", [{"x-max-length": 2}, {"x-max-length-bytes": 5}], ids=["count", "bytes"])
def test_a_full_queue_drops_its_head(channel, kind, limit):
    declare_with_dead_letters(channel, "work", kind | limit)
    assert send(channel, "work", ["aa", "bb", "cc", "dd"]) == 4
    letters = take(channel, "dead", 2)
    assert (bodies(letters), story(letters[0])) == (["aa", "bb"], [("work", "maxlen", 1)])
    assert bodies(take(channel, "work", 2)) == ["cc", "dd"]


@pytest.mark.parametrize("limit", [{"x-max-length": 2}, {"x-max-length-bytes": 5}], ids=["count", "bytes"])
@pytest.mark.parametrize(("overflow", "dead"), [("reject-publish", []), ("reject-publish-dlx", ["cc", "dd"])])
def test_a_full_queue_nacks_if_it_is_told_to(channel, limit, overflow, dead):
    declare_with_dead_letters(channel, "work", limit | {"x-overflow": overflow})
    assert send(channel, "work", ["aa", "bb", "cc", "dd"]) == 2
    assert bodies(take(channel, "dead", len(dead))) == dead
    assert bodies(take(channel, "work", 2)) == ["aa", "bb"]


@pytest.mark.parametrize("limit", [{"x-max-length": 2}, {"x-max-length-bytes": 5}], ids=["count", "bytes"])
def test_a_quorum_queue_nacks_only_once_it_is_past_its_limit(channel, limit):
    declare(channel, "work", QUORUM | limit | {"x-overflow": "reject-publish"})
    assert send(channel, "work", ["aa", "bb", "cc", "dd"]) == 3


def test_a_quorum_queue_takes_reject_publish_dlx_for_drop_head(channel):
    declare_with_dead_letters(channel, "work", QUORUM | {"x-max-length": 1, "x-overflow": "reject-publish-dlx"})
    assert send(channel, "work", "ab") == 2
    assert bodies(take(channel, "dead", 1)) == ["a"]


def test_unacked_messages_do_not_count_toward_a_limit(channel):
    declare(channel, "work", {"x-max-length": 1, "x-overflow": "reject-publish"})
    send(channel, "work", "a")
    get(channel, "work")
    assert send(channel, "work", "bc") == 1


@pytest.mark.parametrize(
    ("arguments", "order"), [({"x-max-priority": 3}, "cdefhgab"), (QUORUM, "ceafbdgh")], ids=["classic", "quorum"]
)
def test_priority_comes_before_age(channel, arguments, order):
    declare(channel, "work", arguments)
    for body, priority in zip("abcdefgh", [None, 0, 9, 4, 5, 9, 1, 2], strict=True):
        send(channel, "work", body, priority=priority)
    assert bodies(take(channel, "work", 8)) == list(order)


@each_queue_type
def test_a_rejected_message_tells_where_it_came_from(channel, kind):
    declare_with_dead_letters(channel, "work", kind)
    channel.queue_bind("work", "amq.topic", "order.*")
    channel.basic_publish("amq.topic", "order.paid", "a")
    channel.basic_reject(get(channel, "work").tag, requeue=False)
    letter = get(channel, "dead")
    assert (letter.method.exchange, letter.method.routing_key, letter.method.redelivered) == ("", "dead", False)
    (death,) = letter.headers["x-death"]
    place = {"queue": "work", "reason": "rejected", "exchange": "amq.topic"}
    assert death == place | {"count": 1, "routing-keys": ["order.paid"], "time": death["time"]}
    for which in ("first", "last"):
        assert {what: letter.headers[f"x-{which}-death-{what}"] for what in place} == place


@pytest.mark.parametrize(("arguments", "queue"), [({}, "copy"), ({"x-dead-letter-routing-key": "dead"}, "dead")])
def test_a_dead_letter_keeps_its_cc_and_follows_it_unless_it_gets_a_new_key(channel, arguments, queue):
    declare(channel, "work", {"x-dead-letter-exchange": "amq.direct", **arguments})
    for name, key in (("copy", "to copy"), ("dead", "dead")):
        declare(channel, name)
        channel.queue_bind(name, "amq.direct", key)
    send(channel, "work", "a", headers={"CC": ["to copy"]})
    channel.basic_reject(get(channel, "work").tag, requeue=False)
    (letter,) = take(channel, queue, 1)
    assert (letter.headers["CC"], letter.headers["x-death"][0]["routing-keys"]) == (["to copy"], ["work", "to copy"])
    assert ready(channel, "copy") == ready(channel, "dead") == 0


def test_the_story_that_a_publisher_tells_is_replaced(channel):
    declare_with_dead_letters(channel, "work", {"x-message-ttl": 0})
    told = {"x-death": [{"queue": "work", "reason": "expired", "count": 5}], "x-first-death-reason": "rejected"}
    send(channel, "work", "a", headers=told)
    letter = get(channel, "dead")
    assert (story(letter), letter.headers["x-first-death-reason"]) == ([("work", "expired", 1)], "expired")


def test_a_retry_loop_counts_each_queue_and_reason(channel):
    declare_with_dead_letters(channel, "work", {})
    channel.queue_delete("dead")
    declare(channel, "dead", {"x-message-ttl": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work"})
    send(channel, "work", "a")
    for _ in range(3):
        channel.basic_reject(get(channel, "work").tag, requeue=False)
    assert story(get(channel, "work")) == [("dead", "expired", 3), ("work", "rejected", 3)]


def test_a_loop_with_no_rejection_in_it_is_cut(channel):
    declare(channel, "work", {"x-message-ttl": 1, "x-dead-letter-exchange": "amq.fanout"})
    declare(channel, "witness")
    for queue in ("work", "witness"):
        channel.queue_bind(queue, "amq.fanout")
    send(channel, "work", "a")
    assert story(take(channel, "witness", 1)[0]) == [("work", "expired", 1)]
    assert ready(channel, "work") == 0


@pytest.mark.parametrize(("arguments", "limit"), [({}, 20), ({"x-delivery-limit": 2}, 2)], ids=["default", "given"])
def test_a_quorum_queue_gives_up_on_a_message_that_keeps_coming_back(channel, arguments, limit):
    declare_with_dead_letters(channel, "work", QUORUM | arguments)
    send(channel, "work", "a")
    for returns in range(limit + 1):
        delivery = get(channel, "work")
        assert delivery.headers.get("x-delivery-count", 0) == returns
        channel.basic_nack(delivery.tag)
    assert story(get(channel, "dead")) == [("work", "delivery_limit", 1)]


def test_a_closed_channel_counts_as_a_return(weir, channel):
    declare(channel, "work", QUORUM)
    send(channel, "work", "a")
    get(channel, "work")
    channel.close()
    assert get(connect(weir), "work").headers["x-delivery-count"] == 1
