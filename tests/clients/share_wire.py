"""Share-group requests written out by hand, for the versions and calls that no Python client makes.

A request is a tuple of fields. A response is read by a shape: a dict for a structure, a list for an array, `str`,
`bytes`, or a `struct` format.
"""

import io
import socket
import struct

from rig import LOOPBACK, PATIENCE

HEARTBEAT, DESCRIBE, FETCH, ACKNOWLEDGE = 76, 77, 78, 79
DESCRIBE_OFFSETS, ALTER_OFFSETS, DELETE_OFFSETS = 90, 91, 92
GAP, ACCEPT, RELEASE, REJECT, RENEW = range(5)

UUID = "16s"
ERROR = dict(error="h", message=str)
LEADER = dict(leader="i", epoch="i")


def i8(number):
    return struct.pack(">b", number)


def i64(number):
    return struct.pack(">q", number)


def encode(value):
    """Bytes go as they are, and an int as 32 bits. Strings and lists must be shorter than 127."""
    match value:
        case None:
            return b"\0"
        case bytes():
            return value
        case int():
            return struct.pack(">i", value)
        case str():
            return bytes([len(value) + 1]) + value.encode()
        case list():
            return bytes([len(value) + 1]) + b"".join(map(encode, value))
        case tuple():
            return b"".join(map(encode, value)) + b"\0"


def varint(source):
    (byte,) = source.read(1)
    return byte if byte < 0x80 else byte - 0x80 + (varint(source) << 7)


def decode(shape, source):
    match shape:
        case dict():
            fields = {name: decode(field, source) for name, field in shape.items()}
            assert varint(source) == 0, "there are no tagged fields"
            return fields
        case [item]:
            return [decode(item, source) for _ in range(varint(source) - 1)]
        case str():
            return struct.unpack(f">{shape}", source.read(struct.calcsize(f">{shape}")))[0]
        case _:
            data = source.read(max(varint(source) - 1, 0))
            return data.decode() if shape is str else data


class Sharer:
    """One member, on a connection of its own, that reads partition 0 of one topic."""

    def __init__(self, weir, group, name="member"):
        self.socket = socket.create_connection((LOOPBACK, weir.ports["kafka"]), PATIENCE)
        self.group, self.name, self.topic_id, self.session_epoch = group, name, None, 0

    def call(self, key, version, request, **shape):
        frame = struct.pack(">hhih", key, version, 1, -1) + b"\0" + encode(request)
        self.socket.sendall(encode(len(frame)) + frame)
        with self.socket.makefile("rb") as stream:
            body = io.BytesIO(stream.read(decode("i", stream)))
        decode(dict(correlation="i"), body)
        return decode(dict(throttle="i", **shape), body)

    def heartbeat(self, epoch, topics=None):
        """The error code. The shape of an answer depends on whether it assigns, so a join must succeed."""
        assignment = dict(is_present="b", topics=[dict(id=UUID, partitions=["i"])]) if topics else "b"
        shape = dict(**ERROR, member=str, epoch="i", interval="i", assignment=assignment)
        answer = self.call(HEARTBEAT, 1, (self.group, self.name, epoch, None, topics), **shape)
        if topics:
            self.topic_id = answer["assignment"]["topics"][0]["id"]
        return answer["error"]

    def describe(self):
        assignment = dict(topics=[dict(id=UUID, name=str, partitions=["i"])])
        member = dict(id=str, rack=str, epoch="i", client=str, host=str, topics=[str], assignment=assignment)
        group = dict(**ERROR, id=str, state=str, epoch="i", assigned="i", assignor=str, members=[member], allowed="i")
        return self.call(DESCRIBE, 1, ([self.group], i8(0)), groups=[group])["groups"][0]

    def _in_session(self, acknowledgements):
        batches = [(i64(first), i64(last), [i8(it) for it in kinds]) for first, last, *kinds in acknowledgements]
        self.session_epoch += 1
        return (self.group, self.name, self.session_epoch - 1), [(self.topic_id, [(0, batches)])]

    def fetch(self, *acknowledgements, records=100, exact=False, wait=0, min_bytes=1, renews=False):
        """Version 2. Returns (first, last, deliveries) for what was acquired, or else an error code."""
        session, topics = self._in_session(acknowledgements)
        limits = (0, 0, 0, 0) if renews else (wait, min_bytes, 1 << 20, records)
        request = (*session, *limits, records, i8(exact), i8(renews), topics, [])
        acquired = [dict(first="q", last="q", deliveries="h")]
        partition = dict(index="i", **ERROR, refusal="h", why=str, leader=LEADER, records=bytes, acquired=acquired)
        shape = dict(**ERROR, lock="i", topics=[dict(id=UUID, partitions=[partition])], nodes=[{}])
        answer = self.call(FETCH, 2, request, **shape)
        if answer["error"]:
            return answer["error"]
        (found,) = answer["topics"][0]["partitions"]
        return found["error"] or found["refusal"] or [tuple(it.values()) for it in found["acquired"]]

    def acknowledge(self, *acknowledgements, renews=False):
        """Version 2. Each acknowledgement is (first, last, type, ...). Returns the error code."""
        session, topics = self._in_session(acknowledgements)
        topic = dict(id=UUID, partitions=[dict(index="i", **ERROR, leader=LEADER)])
        answer = self.call(
            ACKNOWLEDGE, 2, (*session, i8(renews), topics), **ERROR, lock="i", topics=[topic], nodes=[{}]
        )
        return answer["error"] or answer["topics"][0]["partitions"][0]["error"]

    def offsets(self, topics=None, version=1):
        """The start offset of each partition, and from version 1 its lag."""
        partition = dict(index="i", start="q", epoch="i", **(dict(lag="q") if version else {}), **ERROR)
        group = dict(id=str, topics=[dict(name=str, id=UUID, partitions=[partition])], **ERROR)
        (found,) = self.call(DESCRIBE_OFFSETS, version, ([(self.group, topics)],), groups=[group])["groups"]
        return [(it["start"], it.get("lag")) for topic in found["topics"] for it in topic["partitions"]]

    def alter_offset(self, topic, offset):
        shape = dict(**ERROR, topics=[dict(name=str, id=UUID, partitions=[dict(index="i", **ERROR)])])
        answer = self.call(ALTER_OFFSETS, 0, (self.group, [(topic, [(0, i64(offset))])]), **shape)
        return answer["error"] or answer["topics"][0]["partitions"][0]["error"]

    def delete_offsets(self, topic):
        shape = dict(**ERROR, topics=[dict(name=str, id=UUID, **ERROR)])
        answer = self.call(DELETE_OFFSETS, 0, (self.group, [(topic,)]), **shape)
        return answer["error"] or answer["topics"][0]["error"]
