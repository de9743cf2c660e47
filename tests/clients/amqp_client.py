"""pika on its defaults, and the steps that most AMQP tests take with it."""

import contextlib
from typing import NamedTuple

import pika
import pytest
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker, NackError

from rig import until

QUORUM = {"x-queue-type": "quorum"}
each_queue_type = pytest.mark.parametrize("kind", [{}, QUORUM], ids=["classic", "quorum"])


class Delivery(NamedTuple):
    method: pika.spec.Basic.Deliver | pika.spec.Basic.GetOk
    properties: pika.BasicProperties
    body: bytes

    @property
    def tag(self):
        return self.method.delivery_tag

    @property
    def headers(self):
        return self.properties.headers or {}


def connect(weir):
    """A channel on a connection of its own."""
    return pika.BlockingConnection(pika.URLParameters(weir.amqp)).channel()


def confirming(weir):
    channel = connect(weir)
    channel.confirm_delivery()
    return channel


def declare(channel, queue, arguments=None, **flags):
    return channel.queue_declare(queue, arguments=arguments, **{"durable": True, **flags}).method


def declare_with_dead_letters(channel, queue, arguments):
    """Its dead letters go to the queue `dead`."""
    declare(channel, "dead")
    declare(channel, queue, {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", **arguments})


def send(channel, queue, contents, **properties):
    """Sends each of `contents` straight to the queue. Returns how many were not nacked."""
    taken = 0
    for content in contents:
        with contextlib.suppress(NackError):
            channel.basic_publish("", queue, content, pika.BasicProperties(**properties))
            taken += 1
    return taken


def ready(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def get(channel, queue, auto_ack=False):
    """Waits for the next message."""
    return until(lambda: Delivery(*channel.basic_get(queue, auto_ack)), lambda got: got.method)


def take(channel, queue, count):
    """Waits for that many messages, which must be all that the queue has."""
    taken = [get(channel, queue, auto_ack=True) for _ in range(count)]
    assert ready(channel, queue) == 0
    return taken


def bodies(deliveries):
    return [it.body.decode() for it in deliveries]


class Consumer:
    def __init__(self, channel, queue, **options):
        self.channel, self._received = channel, []
        self.tag = channel.basic_consume(queue, lambda _, *it: self._received.append(Delivery(*it)), **options)

    def wait_for(self, count):
        """All that it has received, once that is at least `count` messages."""
        until(lambda: self.channel.connection.process_data_events() or len(self._received) >= count)
        return list(self._received)


@contextlib.contextmanager
def refused(code, text=""):
    """Expects the broker to close the channel or the connection, with this code and these words."""
    with pytest.raises((ChannelClosedByBroker, ConnectionClosedByBroker)) as raised:
        yield
    assert raised.value.reply_code == code, raised.value
    assert text in raised.value.reply_text


def round_trip(channel):
    """Returns once the broker has dealt with all that the channel sent, or raises what it made of it."""
    channel.exchange_declare("amq.direct", passive=True)
