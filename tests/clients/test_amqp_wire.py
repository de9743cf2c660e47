"""The handshake, its limits, and frames that break the rules. A bad frame costs only its own connection."""

import pytest
from pika import spec

from amqp_client import bodies, declare, ready, send, take
from amqp_wire import PROTOCOL_HEADER, Wire, body, header, method, raw_frame
from rig import until

PUBLISH = method(1, spec.Basic.Publish(routing_key="work"))
QOS = spec.Basic.Qos()

BREACHES = {
    "wrong end mark": (501, [raw_frame(1, 1, b"\0\x5a\0\x0a", end=b"\0")]),
    "unknown frame type": (501, [raw_frame(9, 1, b"")]),
    "heartbeat on a channel": (505, [raw_frame(8, 1, b"")]),
    "method cut short": (501, [raw_frame(1, 1, b"\0\x32\0\x0a\0")]),
    "frame past frame_max": (501, [PUBLISH, header(1, 9000), body(1, b"x" * 9000)]),
    "more body than announced": (501, [PUBLISH, header(1, 1), body(1, b"xx")]),
    "body with no method": (505, [body(1, b"x")]),
    "body with no header": (505, [PUBLISH, body(1, b"x")]),
    "two headers": (505, [PUBLISH, header(1, 1), header(1, 1)]),
    "method amid content": (505, [PUBLISH, header(1, 2), body(1, b"x"), PUBLISH]),
    "channel not opened": (504, [method(2, QOS)]),
    "channel opened twice": (504, [method(1, spec.Channel.Open())]),
    "channel method on channel 0": (504, [method(0, QOS)]),
    "name that is not UTF-8": (501, [method(1, spec.Queue.Declare(queue=b"\xff"))]),
    "immediate": (540, [method(1, spec.Basic.Publish(immediate=True)), header(1, 0)]),
}


@pytest.mark.parametrize(
    ("greeting", "reason"),
    [(b"AMQP\0\x01\0\0", "AMQP 1.0"), (b"AMQP\x03\x01\0\0", "AMQP 1.0"), (b"GET / HT", "does not speak AMQP")],
)
def test_another_protocol_is_told_the_version_and_logged(weir, greeting, reason):
    with Wire(weir) as wire:
        wire.send(greeting)
        assert wire.rest() == PROTOCOL_HEADER
    until(weir.log, lambda log: reason in log)


@pytest.mark.parametrize(("code", "frames"), BREACHES.values(), ids=BREACHES)
def test_a_breach_closes_its_connection_and_stores_nothing(weir, channel, code, frames):
    declare(channel, "work")
    with Wire(weir) as wire:
        wire.open(frame_max=8192).send(*frames)
        close = wire.receive().method
    assert (close.NAME, close.reply_code) == ("Connection.Close", code)
    send(channel, "work", ["unharmed"])
    assert bodies(take(channel, "work", 1)) == ["unharmed"]
    assert weir.metric("weir_topic_records_total", topic="queue.work") == 1


def test_channel_max_limits_how_many_channels_are_open(weir):
    with Wire(weir) as wire:
        assert wire.open(channel_max=2).call(7, spec.Channel.Open()).NAME == "Channel.OpenOk"
        close = wire.call(2, spec.Channel.Open())
    assert close.reply_text == "NOT_ALLOWED - number of channels opened (2) has reached the negotiated channel_max (2)"


@pytest.mark.parametrize("limits", [{"channel_max": 2048}, {"frame_max": 4095}, {"frame_max": 131073}], ids=str)
def test_a_client_cannot_go_beyond_the_limits_on_offer(weir, limits):
    with Wire(weir) as wire:
        assert wire.greet(**limits).reply_code == 530


def test_a_new_secret_is_accepted(weir):
    with Wire(weir) as wire:
        assert wire.open().call(0, spec.Connection.UpdateSecret("guest", "renewal")).NAME == "Connection.UpdateSecretOk"


def test_a_name_is_declared_without_its_line_breaks(weir):
    # pika would wait for ever for a reply with the name that it sent.
    with Wire(weir) as wire:
        assert wire.open().call(1, spec.Queue.Declare(queue="wo\rrk\n")).queue == "work"


def test_a_message_cut_off_is_dropped_and_the_whole_one_before_it_kept(weir, channel):
    declare(channel, "work")
    with Wire(weir) as wire:
        wire.open().send(PUBLISH, header(1, 5), body(1, b"whole"), PUBLISH, header(1, 5), body(1, b"cut"))
    assert bodies(take(channel, "work", 1)) == ["whole"]


def test_a_close_is_answered_though_the_client_goes_on_sending(weir):
    # amqplib lets its close overtake the messages that it has yet to write.
    stragglers = [PUBLISH, header(1, 100_000), body(1, b"x" * 100_000)] * 200
    with Wire(weir) as wire:
        wire.open().send(method(0, spec.Connection.Close(200, "done", 0, 0)), *stragglers)
        assert wire.rest() == method(0, spec.Connection.CloseOk())


def test_an_oversized_message_closes_its_channel_before_its_body_comes(weir):
    with Wire(weir) as wire:
        wire.open().send(PUBLISH, header(1, 1 << 30))
        close = wire.receive().method
        assert (close.NAME, close.reply_code) == ("Channel.Close", 406)
        assert "larger than configured max size" in close.reply_text
        assert wire.call(2, spec.Channel.Open()).NAME == "Channel.OpenOk"


def test_nowait_methods_take_effect_and_get_no_reply(weir, channel):
    silent = [
        spec.Exchange.Declare(exchange="orders", type="fanout", nowait=True),
        spec.Queue.Declare(queue="work", nowait=True),
        spec.Queue.Bind(queue="work", exchange="orders", nowait=True),
        spec.Queue.Purge(queue="work", nowait=True),
        spec.Basic.Consume(queue="work", consumer_tag="brief", nowait=True),
        spec.Basic.Cancel("brief", nowait=True),
        spec.Confirm.Select(nowait=True),
    ]
    with Wire(weir) as wire:
        wire.open().send(*(method(1, it) for it in [*silent, spec.Basic.Publish(exchange="orders")]), header(1, 0))
        assert wire.receive().method.NAME == "Basic.Ack"
    assert ready(channel, "work") == 1


def test_a_silent_client_gets_heartbeats_and_is_dropped(weir):
    with Wire(weir) as wire:
        heard = wire.open(heartbeat=1).rest()
    assert heard.startswith(raw_frame(8, 0, b""))
    until(weir.log, lambda log: "missed two heartbeats" in log)


def test_an_ack_behind_a_publish_that_closes_the_channel_does_not_count(weir, channel):
    declare(channel, "work")
    send(channel, "work", "a")
    with Wire(weir) as wire:
        tag = wire.open().call(1, spec.Basic.Get(queue="work")).delivery_tag
        wire.receive(), wire.receive()
        wire.send(method(1, spec.Basic.Publish(exchange="absent")), header(1, 0), method(1, spec.Basic.Ack(tag)))
        assert wire.receive().method.reply_code == 404
    assert bodies(take(channel, "work", 1)) == ["a"]
