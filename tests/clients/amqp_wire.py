"""A bare socket to the AMQP listener, for what no well-behaved client would send."""

import socket
import struct

from pika import frame, spec

from rig import LOOPBACK, PATIENCE

PROTOCOL_HEADER = b"AMQP\0\0\x09\x01"


def raw_frame(kind, channel, payload, end=b"\xce"):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + end


def method(channel, it):
    return frame.Method(channel, it).marshal()


def header(channel, size):
    return frame.Header(channel, size, spec.BasicProperties()).marshal()


def body(channel, content):
    return frame.Body(channel, content).marshal()


class Wire:
    def __init__(self, weir):
        self._socket = socket.create_connection((LOOPBACK, weir.ports["amqp"]), PATIENCE)
        self._reader = self._socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._reader.close()
        self._socket.close()

    def send(self, *frames):
        self._socket.sendall(b"".join(frames))

    def rest(self):
        """All that comes until the broker hangs up."""
        return self._reader.read()

    def receive(self):
        """The next frame that is not a heartbeat."""
        prefix = self._reader.read(7)
        _, received = frame.decode_frame(prefix + self._reader.read(int.from_bytes(prefix[3:]) + 1))
        return self.receive() if isinstance(received, frame.Heartbeat) else received

    def call(self, channel, request):
        self.send(method(channel, request))
        return self.receive().method

    def greet(self, channel_max=2047, frame_max=131072, heartbeat=0):
        """Logs in and asks for the default virtual host. Returns the answer."""
        self.send(PROTOCOL_HEADER)
        self.receive()
        self.call(0, spec.Connection.StartOk({}, response="\0guest\0guest"))
        self.send(method(0, spec.Connection.TuneOk(channel_max, frame_max, heartbeat)))
        return self.call(0, spec.Connection.Open())

    def open(self, **limits):
        """Opens the connection and its channel 1."""
        assert isinstance(self.greet(**limits), spec.Connection.OpenOk)
        assert isinstance(self.call(1, spec.Channel.Open()), spec.Channel.OpenOk)
        return self
