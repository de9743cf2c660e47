"""What may be declared, declared again and deleted. The codes and the words are those of RabbitMQ 4.2."""

import pytest

from amqp_client import QUORUM, Consumer, connect, declare, get, ready, refused, round_trip, send

WORK = "queue 'work' in vhost '/'"


def invalid(name, value, why, kind=None):
    return {name: value, **(kind or {})}, f"invalid arg '{name}' for {WORK}{why}"


def foreign(name, value, kind=None):
    return invalid(name, value, f" of queue type rabbit_{'quorum' if kind else 'classic'}_queue", kind)


def test_a_bad_argument_is_refused_and_makes_no_queue(weir):
    for arguments, words in [
        invalid("x-expires", 0, ": {value_zero,0}"),
        invalid("x-expires", 10**12, ": {value_too_large,1000000000000}"),
        invalid("x-message-ttl", -1, ": {value_negative,-1}"),
        invalid("x-message-ttl", "1", ': "expected integer, got longstr"'),
        invalid("x-max-length", None, ': "expected integer, got void"'),
        invalid("x-max-priority", 256, ": "),
        invalid("x-overflow", "drop-tail", ": "),
        invalid("x-overflow", 1, ": {unacceptable_type,signedint}"),
        invalid("x-single-active-consumer", "true", ": {unacceptable_type,longstr}"),
        invalid("x-dead-letter-routing-key", "dead", ": routing_key_but_no_dlx_defined"),
        invalid("x-queue-type", "mirrored", ": "),
        invalid("x-queue-version", 3, ": "),
        invalid("x-queue-leader-locator", "anywhere", ": "),
        invalid("x-quorum-initial-group-size", 0, ": {value_zero,0}", QUORUM),
        foreign("x-delivery-limit", 1),
        foreign("x-quorum-initial-group-size", 1),
        foreign("x-max-age", "1D"),
        foreign("x-max-priority", "not even a number", QUORUM),
        foreign("x-queue-version", 2, QUORUM),
        ({"x-dead-letter-exchange": 1}, f"invalid type 'signedint' for arg 'x-dead-letter-exchange' in {WORK}"),
    ]:
        with refused(406, words):
            declare(connect(weir), "work", arguments)
    with refused(404, f"no {WORK}"):
        ready(connect(weir), "work")


def test_a_quorum_queue_cannot_be_short_lived(weir):
    for name, flags, words in [
        ("work", {"durable": False}, "invalid property 'non-durable'"),
        ("work", {"exclusive": True}, "invalid property 'exclusive-owner'"),
        ("work", {"auto_delete": True}, "invalid property 'auto-delete'"),
        ("", {}, "Cannot declare a server-named queue for type rabbit_quorum_queue"),
    ]:
        with refused(406, words):
            declare(connect(weir), name, QUORUM, **flags)


def test_declaring_a_queue_again_must_repeat_its_settings(weir, channel):
    same, five = {"x-max-length": 5}, "the value '5' of type 'signedint'"
    declare(channel, "work", same)
    for setting, arguments, flags, received, current in [
        ("durable", same, {"durable": False}, "'false'", "'true'"),
        ("auto_delete", same, {"auto_delete": True}, "'true'", "'false'"),
        ("x-queue-type", same | QUORUM, {}, "'quorum'", "'classic'"),
        ("x-max-length", {"x-max-length": 6}, {}, "'6'", "'5'"),
        ("x-max-length", {"x-max-length": "5"}, {}, "'5'", "'5'"),
        ("x-max-length", {}, {}, "none", five),
        ("x-expires", same | {"x-expires": 5}, {}, five, "none"),
    ]:
        with refused(406, f"inequivalent arg '{setting}' for {WORK}: received {received} but current is {current}"):
            declare(connect(weir), "work", arguments, **flags)


def test_declaring_a_queue_again_overlooks_what_is_not_of_its_type(channel):
    declare(channel, "work")
    send(channel, "work", "a")
    for arguments in (
        {"x-queue-type": "classic"},
        {"team": "mail"},
        {"x-delivery-limit": 1},
        {"x-consumer-timeout": 1},
    ):
        assert declare(channel, "work", arguments).message_count == 1


def test_the_type_undefined_makes_a_classic_queue(channel):
    assert declare(channel, "work", {"x-queue-type": "undefined", "x-max-priority": 1}).queue == "work"


def test_declaring_an_exchange_again_must_repeat_its_settings(weir, channel):
    channel.exchange_declare("orders")
    for setting, options in {
        "type": {"exchange_type": "topic"},
        "durable": {"durable": True},
        "auto_delete": {"auto_delete": True},
        "internal": {"internal": True},
        "alternate-exchange": {"arguments": {"alternate-exchange": "spare"}},
    }.items():
        with refused(406, f"inequivalent arg '{setting}' for exchange 'orders' in vhost '/'"):
            connect(weir).exchange_declare("orders", **options)


def test_the_brokers_own_names_are_reserved(weir, channel):
    generated = declare(channel, "").queue
    for attempt, words in [
        (lambda it: declare(it, generated), "contains reserved prefix 'amq.*'"),
        (lambda it: it.exchange_declare("amq.mine"), "contains reserved prefix 'amq.*'"),
        (lambda it: it.exchange_delete("amq.direct"), "deletion of system exchange"),
        (lambda it: it.exchange_declare("", passive=True), "operation not permitted on the default exchange"),
        (lambda it: it.queue_bind(generated, ""), "operation not permitted on the default exchange"),
    ]:
        with refused(403, words):
            attempt(connect(weir))


def test_the_empty_name_stands_for_the_queue_last_declared(weir, channel):
    for attempt in (lambda it: it.queue_delete(""), lambda it: it.queue_unbind("", "amq.direct")):
        with refused(404, "no previously declared queue"):
            attempt(connect(weir))
    declare(channel, "work")
    channel.queue_bind("", "amq.direct", "")
    channel.basic_publish("amq.direct", "work", "a")
    assert get(channel, "").body == b"a"
    with refused(404, "no queue ''"):
        declare(channel, "", passive=True)


def test_line_breaks_are_dropped_from_names_that_are_declared_or_bound(channel):
    declare(channel, "work")
    channel.exchange_declare("orders\r\n", "fanout")
    channel.queue_bind("work\n", "orders\n")
    channel.basic_publish("orders", "", "a")
    assert channel.queue_delete("work\n").method.message_count == 1
    with refused(404, "no exchange 'orders\n'"):
        channel.basic_publish("orders\n", "", "a")


def test_an_exclusive_queue_belongs_to_its_connection_and_ends_with_it(weir, channel):
    declare(channel, "work", exclusive=True)
    for attempt in (ready, Consumer, get, declare):
        with refused(405, f"cannot obtain exclusive access to locked {WORK}"):
            attempt(connect(weir), "work")
    send(connect(weir), "work", "a")
    assert get(channel, "work").body == b"a"
    channel.connection.close()
    with refused(404):
        ready(connect(weir), "work")


def test_auto_delete_follows_the_last_consumer_and_the_last_binding(weir, channel):
    channel.exchange_declare("orders", auto_delete=True)
    declare(channel, "work", auto_delete=True)
    channel.queue_bind("work", "orders")
    first, last = Consumer(channel, "work"), Consumer(channel, "work")
    channel.basic_cancel(first.tag)
    assert declare(channel, "work", passive=True).consumer_count == 1
    channel.basic_cancel(last.tag)
    with refused(404):
        ready(channel, "work")
    with refused(404):
        connect(weir).exchange_declare("orders", passive=True)


@pytest.mark.parametrize(("condition", "words"), [("if_unused", "in use"), ("if_empty", "not empty")])
def test_a_conditional_delete_spares_a_busy_queue(weir, channel, condition, words):
    declare(channel, "work")
    send(channel, "work", "ab")
    channel.basic_qos(prefetch_count=1)
    Consumer(channel, "work")
    with refused(406, f"{WORK} {words}"):
        connect(weir).queue_delete("work", **{condition: True})


def test_a_bad_property_closes_the_channel(weir):
    for properties, words in [
        ({"expiration": "soon"}, "invalid expiration 'soon': no_integer"),
        ({"expiration": "-1"}, "invalid expiration '-1'"),
        ({"user_id": "admin"}, "user_id property set to 'admin' but authenticated user was 'guest'"),
        ({"headers": {"CC": "not a list"}}, "invalid message"),
    ]:
        channel = connect(weir)
        with refused(406, words):
            send(channel, "work", "a", **properties)
            round_trip(channel)
