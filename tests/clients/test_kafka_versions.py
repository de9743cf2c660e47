"""Every advertised version of the group and admin requests works, not only those that today's clients choose."""

import contextlib
import socket
import struct
import uuid

import pytest
from kafka import errors
from kafka.protocol import admin, consumer, metadata, producer
from kafka.record.default_records import DefaultRecordBatchBuilder

from rig import LOOPBACK, PATIENCE, until

TOPIC_RESOURCE = 2
TRANSACTION_KEY = 1
TRANSACTION_ABORTABLE = 120
INVALID_REGULAR_EXPRESSION = 128


def schema(name):
    return next(getattr(it, name) for it in (admin, consumer, metadata, producer) if hasattr(it, name))


def build(fields, given):
    """Turns the lists of dicts among a request's fields into kafka-python's structures."""

    def convert(field, value):
        is_nested = isinstance(value, list) and all(isinstance(item, dict) for item in value)
        return [field(**build(field.fields, item)) for item in value] if is_nested else value

    return {name: convert(fields[name], value) for name, value in given.items()}


class Connection:
    """Sends single requests. Fields that a version lacks are left out of it."""

    def __init__(self, stream):
        self.stream = stream
        self.served = {it.api_key: it for it in self.call("ApiVersions", 0).api_keys}

    def versions(self, api):
        served = self.served[schema(f"{api}Request").API_KEY]
        return range(served.min_version, served.max_version + 1)

    def send(self, api, version=None, **fields):
        kind = schema(f"{api}Request")
        self.awaited = api, (self.versions(api)[-1] if version is None else version)
        request = kind(version=self.awaited[1], **build(kind.fields, fields))
        request.with_header(1, "tests")
        self.stream.write(request.encode(header=True, framed=True))
        self.stream.flush()

    def receive(self):
        (api, version), (length,) = self.awaited, struct.unpack(">i", self.stream.read(4))
        return schema(f"{api}Response").decode(self.stream.read(length), version=version, header=True)

    def call(self, api, version=None, **fields):
        self.send(api, version, **fields)
        return self.receive()

    def each(self, api, **fields):
        """The answers to one request in every version, oldest first."""
        return [self.call(api, version, **fields) for version in self.versions(api)]


@pytest.fixture
def weir(start_weir):
    return start_weir({"topics": {"orders": {"partitions": 1}}})


@pytest.fixture
def connect(weir):
    with contextlib.ExitStack() as opened:

        def one_more():
            peer = opened.enter_context(socket.create_connection((LOOPBACK, weir.ports["kafka"]), PATIENCE))
            return Connection(opened.enter_context(peer.makefile("rwb")))

        yield one_more


@pytest.fixture
def wire(connect):
    return connect()


def terms(group):
    timeouts = dict(session_timeout_ms=30000, rebalance_timeout_ms=30000)
    return dict(group_id=group, protocol_type="tests", protocols=[dict(name="p", metadata=b"m")], **timeouts)


def join(wire, group, version=None):
    joined = wire.call("JoinGroup", version, member_id="", **terms(group))
    if joined.error_code == errors.MemberIdRequiredError.errno:
        joined = wire.call("JoinGroup", version, member_id=joined.member_id, **terms(group))
    assert (joined.error_code, joined.leader, joined.members[0].metadata) == (0, joined.member_id, b"m")
    return dict(group_id=group, member_id=joined.member_id, generation_id=joined.generation_id)


def commit(wire, group):
    topics = [dict(name="orders", partitions=[dict(partition_index=0, committed_offset=5)])]
    assert wire.call("OffsetCommit", 8, group_id=group, topics=topics).topics[0].partitions[0].error_code == 0


def test_joining_and_syncing(wire):
    for version in wire.versions("JoinGroup"):
        member = join(wire, f"group-{version}", version)
        refused = wire.call("JoinGroup", version, member_id="stranger", **terms(f"group-{version}"))
        assert refused.error_code == errors.UnknownMemberIdError.errno
    plan = [dict(member_id=member["member_id"], assignment=b"all")]
    assert {bytes(it.assignment) for it in wire.each("SyncGroup", assignments=plan, **member)} == {b"all"}
    assert {it.error_code for it in wire.each("Heartbeat", **member)} == {0}
    stale = member | dict(generation_id=7)
    assert {it.error_code for it in wire.each("SyncGroup", **stale)} == {errors.IllegalGenerationError.errno}


def test_a_member_without_a_rebalance_timeout_has_its_session_to_sync_in(wire):
    joined = wire.call("JoinGroup", 3, member_id="", **terms("billing") | dict(rebalance_timeout_ms=0))
    member = dict(group_id="billing", member_id=joined.member_id, generation_id=joined.generation_id)
    assert wire.call("SyncGroup", assignments=[], **member).error_code == 0


def test_leaving(wire):
    for version in wire.versions("LeaveGroup"):
        member_id = join(wire, "billing")["member_id"]
        for code in (0, errors.UnknownMemberIdError.errno):
            leaver = dict(member_id=member_id)
            left = wire.call("LeaveGroup", version, group_id="billing", members=[leaver], **leaver)
            assert (left.members[0] if version >= 3 else left).error_code == code


def test_a_waiting_member_is_sent_away_when_the_daemon_stops(weir, connect):
    first, second = connect(), connect()
    member = join(first, "billing")
    second.send("JoinGroup", 3, member_id="", **terms("billing"))
    until(lambda: first.call("Heartbeat", **member).error_code == errors.RebalanceInProgressError.errno)
    weir.stop()
    assert second.receive().error_code == errors.CoordinatorNotAvailableError.errno


def test_listing_describing_and_deleting_groups(wire):
    join(wire, "busy")
    assert {it.groups[0].group_id for it in wire.each("ListGroups")} == {"busy"}
    for described in wire.each("DescribeGroups", groups=["busy", "absent"], include_authorized_operations=True):
        assert [(it.group_state, len(it.members)) for it in described.groups] == [
            ("CompletingRebalance", 1),
            ("Dead", 0),
        ]
    for version in wire.versions("DeleteGroups"):
        commit(wire, "idle")
        deleted = wire.call("DeleteGroups", version, groups_names=["idle", "busy"]).results
        assert [it.error_code for it in deleted] == [0, errors.NonEmptyGroupError.errno]


def test_committing(wire):
    member = join(wire, "billing")
    wire.call("SyncGroup", assignments=[], **member)
    sender = dict(group_id="billing", member_id=member["member_id"], generation_id_or_member_epoch=1)
    topic_id = wire.call("Metadata", topics=None).topics[0].topic_id
    for version in wire.versions("OffsetCommit"):
        offsets = [dict(partition_index=index, committed_offset=version, committed_metadata="note") for index in (1, 0)]
        topics = [dict(name="orders", topic_id=topic_id, partitions=offsets)]
        (topic,) = wire.call("OffsetCommit", version, topics=topics, **sender).topics
        assert [it.error_code for it in topic.partitions] == [errors.UnknownTopicOrPartitionError.errno, 0]
        (stored,) = wire.call("OffsetFetch", 7, group_id="billing", topics=None).topics[0].partitions
        assert (stored.committed_offset, stored.metadata) == (version, "note")


def test_committing_as_a_member_of_a_missing_group(wire):
    topic_id = wire.call("Metadata", topics=None).topics[0].topic_id
    topics = [dict(name="orders", topic_id=topic_id, partitions=[dict(partition_index=0, committed_offset=5)])]
    sender = dict(group_id="absent", member_id="stranger", generation_id_or_member_epoch=1)
    for version in wire.versions("OffsetCommit"):
        refusal = errors.GroupIdNotFoundError if version >= 9 else errors.IllegalGenerationError
        (topic,) = wire.call("OffsetCommit", version, topics=topics, **sender).topics
        assert topic.partitions[0].error_code == refusal.errno


def test_fetching_every_offset_of_a_group(wire):
    commit(wire, "billing")
    everything = dict(group_id="billing", topics=None)
    for version in wire.versions("OffsetFetch")[1:]:
        fetched = wire.call("OffsetFetch", version, groups=[everything], **everything)
        (topic,) = (fetched.groups[0] if version >= 8 else fetched).topics
        assert [it.committed_offset for it in topic.partitions] == [5]


def test_producer_ids_and_their_coordinator(wire):
    given = [it.producer_id for it in wire.each("InitProducerId", transactional_id=None)]
    assert len(set(given)) == len(given) and min(given) >= 0
    held = wire.each("InitProducerId", transactional_id="t", transaction_timeout_ms=60000)
    assert [(it.producer_id, it.producer_epoch) for it in held] == [(max(given) + 1, n) for n in range(len(held))]
    too_long = wire.call("InitProducerId", transactional_id="t", transaction_timeout_ms=900001)
    assert too_long.error_code == errors.InvalidTransactionTimeoutError.errno
    for version in wire.versions("FindCoordinator")[1:]:
        found = wire.call("FindCoordinator", version, key="t", coordinator_keys=["t"], key_type=TRANSACTION_KEY)
        assert (found.coordinators[0] if version >= 4 else found).node_id == 1


def transactor(wire):
    given = wire.call("InitProducerId", transactional_id="t", transaction_timeout_ms=60000)
    return dict(transactional_id="t", producer_id=given.producer_id, producer_epoch=given.producer_epoch)


def write(wire, who, version):
    builder = DefaultRecordBatchBuilder(2, 0, True, who["producer_id"], who["producer_epoch"], 0, 1024)
    builder.append(0, None, None, b"value", [])
    topics = [dict(name="orders", partition_data=[dict(index=0, records=bytes(builder.build()))])]
    reply = wire.call("Produce", version, transactional_id="t", acks=-1, timeout_ms=30000, topic_data=topics)
    return reply.responses[0].partition_responses[0].error_code


def test_a_transaction_in_every_version(wire):
    for step in range(len(wire.versions("EndTxn"))):
        who = transactor(wire)

        def call(api, step=step, **fields):
            return wire.call(api, min(step, wire.versions(api)[-1]), **fields)

        adding = who | dict(topics=[dict(name="orders", partitions=[0])])
        added = call("AddPartitionsToTxn", **{f"v3_and_below_{name}": it for name, it in adding.items()})
        assert added.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code == 0
        assert call("AddOffsetsToTxn", group_id="g", **who).error_code == 0
        topics = [dict(name="orders", partitions=[dict(partition_index=0, committed_offset=step)])]
        assert call("TxnOffsetCommit", group_id="g", topics=topics, **who).topics[0].partitions[0].error_code == 0
        asked = dict(group_id="g", topics=[dict(name="orders", partition_indexes=[0])], require_stable=True)
        (pending,) = wire.call("OffsetFetch", 7, **asked).topics[0].partitions
        assert pending.error_code == errors.UnstableOffsetCommitError.errno
        assert call("EndTxn", committed=True, **who).error_code == 0
        assert wire.call("OffsetFetch", 7, group_id="g", topics=None).topics[0].partitions[0].committed_offset == step


def test_from_produce_12_a_write_adds_its_partition_and_a_late_one_is_shut_out(wire):
    features = wire.call("ApiVersions", client_software_name="tests", client_software_version="1").finalized_features
    assert {it.name: it.max_version_level for it in features}["transaction.version"] == 2
    who = transactor(wire)
    assert [write(wire, who, version) for version in (10, 11, 12)] == [
        errors.InvalidTxnStateError.errno,
        TRANSACTION_ABORTABLE,
        0,
    ]
    following = who | dict(producer_epoch=wire.call("EndTxn", committed=False, **who).producer_epoch)
    assert [write(wire, it, 12) for it in (following, who)] == [0, errors.InvalidProducerEpochError.errno]


def test_looking_at_transactions(wire):
    who = transactor(wire)
    assert write(wire, who, 12) == 0
    wire.call("InitProducerId", transactional_id="idle", transaction_timeout_ms=60000)
    for listed in wire.each("ListTransactions", state_filters=["Ongoing", "Odd"]):
        assert [it.transactional_id for it in listed.transaction_states] == ["t"]
        assert listed.unknown_state_filters == ["Odd"]
    assert wire.call("ListTransactions", duration_filter=3600000).transaction_states == []
    matching = wire.call("ListTransactions", transactional_id_pattern="i.*|o").transaction_states
    assert [(it.transactional_id, it.transaction_state) for it in matching] == [("idle", "Empty")]
    unreadable = wire.call("ListTransactions", transactional_id_pattern="[")
    assert unreadable.error_code == INVALID_REGULAR_EXPRESSION
    found, missing = wire.call("DescribeTransactions", transactional_ids=["t", "other"]).transaction_states
    assert (found.transaction_state, [(it.topic, it.partitions) for it in found.topics]) == (
        "Ongoing",
        [("orders", [0])],
    )
    assert missing.error_code == errors.TransactionalIdNotFoundError.errno
    (topic,) = wire.call("DescribeProducers", topics=[dict(name="orders", partition_indexes=[0, 1])]).topics
    assert [it.error_code for it in topic.partitions] == [0, errors.UnknownTopicOrPartitionError.errno]
    (active,) = topic.partitions[0].active_producers
    assert (active.producer_id, active.last_sequence, active.current_txn_start_offset) == (who["producer_id"], 0, 0)


def test_making_growing_and_deleting_topics(wire):
    for version in wire.versions("CreateTopics"):
        topic = dict(name=f"topic-{version}", num_partitions=1, replication_factor=1)
        for code in (0, errors.TopicAlreadyExistsError.errno):
            assert wire.call("CreateTopics", version, topics=[topic]).topics[0].error_code == code
    for version in wire.versions("CreatePartitions"):
        growth = dict(name="orders", count=version + 2, assignments=None)
        assert wire.call("CreatePartitions", version, topics=[growth]).results[0].error_code == 0
    for version in wire.versions("DeleteTopics"):
        name = f"topic-{version}"
        for code in (0, errors.UnknownTopicOrPartitionError.errno):
            deleted = wire.call("DeleteTopics", version, topic_names=[name], topics=[dict(name=name)])
            assert [(it.name, it.error_code) for it in deleted.responses] == [(name, code)]


def test_topics_are_found_and_deleted_by_id(wire):
    topic_id = wire.call("Metadata", topics=None).topics[0].topic_id
    asked = [dict(name=None, topic_id=it) for it in (topic_id, uuid.uuid4())]
    expected = [("orders", 0), (None, errors.UnknownTopicIdError.errno)]
    assert [(it.name, it.error_code) for it in wire.call("Metadata", topics=asked).topics] == expected
    assert [(it.name, it.error_code) for it in wire.call("DeleteTopics", topics=asked).responses] == expected


def test_altering_and_describing_settings(wire):
    orders = dict(resource_type=TOPIC_RESOURCE, resource_name="orders")
    for api, name in (("AlterConfigs", "retention.ms"), ("IncrementalAlterConfigs", "retention.bytes")):
        altered = wire.each(api, resources=[dict(configs=[dict(name=name, value="9")], **orders)])
        assert {it.responses[0].error_code for it in altered} == {0}
    asked = dict(configuration_keys=["retention.ms"], **orders)
    oldest, *later = wire.each("DescribeConfigs", resources=[asked], include_synonyms=True, include_documentation=True)
    assert [(it.value, it.is_default) for it in oldest.results[0].configs] == [("9", False)]
    for described in later:
        (setting,) = described.results[0].configs
        synonyms = [(it.name, it.value) for it in setting.synonyms]
        assert synonyms == [("retention.ms", "9"), ("log.retention.ms", "604800000")]


def test_requests_about_partitions_and_the_cluster(weir, wire):
    unknown = errors.UnknownTopicOrPartitionError.errno
    topics = [dict(name="orders", partitions=[dict(partition_index=index, offset=-1) for index in (0, 1)])]
    for deleted in wire.each("DeleteRecords", topics=topics):
        assert [(it.error_code, it.low_watermark) for it in deleted.topics[0].partitions] == [(0, 0), (unknown, -1)]
    topics = [dict(topic="orders", partitions=[dict(partition=index, leader_epoch=0) for index in (0, 1)])]
    for found in wire.each("OffsetForLeaderEpoch", topics=topics):
        assert [(it.error_code, it.end_offset) for it in found.topics[0].partitions] == [(0, 0), (unknown, -1)]
    for found in wire.each("DescribeLogDirs", topics=None):
        assert [(it.log_dir, len(it.topics)) for it in found.results] == [(str(weir.data_dir), 1)]
    for found in wire.each("DescribeCluster", include_cluster_authorized_operations=True):
        assert [it.port for it in found.brokers] == [weir.ports["kafka"]]
    asking = dict(include_cluster_authorized_operations=True, include_topic_authorized_operations=True)
    assert {it.topics[0].name for it in wire.each("Metadata", topics=None, **asking)[1:]} == {"orders"}
    assert wire.call("Metadata", 0, topics=[]).topics[0].name == "orders"


def test_partitions_are_described_a_page_at_a_time(wire):
    wire.call("CreateTopics", topics=[dict(name="large", num_partitions=3, replication_factor=1)])
    first = wire.call("DescribeTopicPartitions", topics=[], response_partition_limit=2, cursor=None)
    cursor = dict(topic_name=first.next_cursor.topic_name, partition_index=first.next_cursor.partition_index)
    cursor = schema("DescribeTopicPartitionsRequest").fields["cursor"](**cursor)
    names = [dict(name=name) for name in ("orders", "missing", "large")]
    second = wire.call("DescribeTopicPartitions", topics=names, response_partition_limit=2, cursor=cursor)
    pages = [
        [(it.name, it.error_code, [partition.partition_index for partition in it.partitions]) for it in page.topics]
        for page in (first, second)
    ]
    unknown = errors.UnknownTopicOrPartitionError.errno
    assert pages == [[("large", 0, [0, 1])], [("large", 0, [2]), ("missing", unknown, []), ("orders", 0, [0])]]
    assert second.next_cursor is None


def test_partitions_neither_move_nor_change_leader(wire):
    unknown = errors.UnknownTopicOrPartitionError.errno
    moves = [dict(partition_index=index, replicas=to) for index, to in ((0, [1]), (0, [2]), (0, None), (1, [1]))]
    refusals = [errors.InvalidReplicationAssignmentError.errno, errors.NoReassignmentInProgressError.errno, unknown]
    for moved in wire.each("AlterPartitionReassignments", topics=[dict(name="orders", partitions=moves)]):
        assert [it.error_code for it in moved.responses[0].partitions] == [0, *refusals]
    assert wire.call("ListPartitionReassignments", topics=None).topics == []
    for elected in wire.each("ElectLeaders", topic_partitions=[dict(topic="orders", partitions=[0, 1])]):
        codes = [it.error_code for it in elected.replica_election_results[0].partition_result]
        assert codes == [errors.ElectionNotNeededError.errno, unknown]


def test_what_consoles_ask_about_acls_quotas_and_things_with_settings(wire):
    anything = dict(resource_type_filter=1, pattern_type_filter=1, operation=1, permission_type=1)
    assert {it.error_code for it in wire.each("DescribeAcls", **anything)} == {errors.SecurityDisabledError.errno}
    assert [(it.error_code, it.entries) for it in wire.each("DescribeClientQuotas", components=[])] == [(0, [])] * 2
    listed = wire.each("ListConfigResources", resource_types=[TOPIC_RESOURCE])
    assert [[it.resource_name for it in answer.config_resources] for answer in listed] == [[], ["orders"]]
