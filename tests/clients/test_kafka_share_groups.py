"""Share groups, through confluent-kafka's ShareConsumer and, for what that never sends, request by request."""

import concurrent.futures
import contextlib

import confluent_kafka
import kafka
import pytest
from confluent_kafka import AcknowledgeType, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic, ResourceType

from kafka_clients import confluent, messages
from rig import PATIENCE, run, until
from share_wire import ACCEPT, GAP, REJECT, RELEASE, RENEW, Sharer

GROUP = "workers"
INVALID_RECORD_STATE, SESSION_NOT_FOUND, INVALID_SESSION_EPOCH = 121, 122, 123


@pytest.fixture
def weir(start_weir):
    return start_weir({"topics": {"jobs": {"partitions": 1}, "wide": {"partitions": 3}}})


@pytest.fixture
def admin(weir):
    return AdminClient({"bootstrap.servers": weir.kafka})


@pytest.fixture
def configure(admin):
    """Sets the group's settings. It starts at the earliest record unless one of them says otherwise."""

    def configure(settings=None):
        settings = {"share.auto.offset.reset": "earliest"} | (settings or {})
        entries = [ConfigEntry(*it, incremental_operation=AlterConfigOpType.SET) for it in settings.items()]
        resource = ConfigResource(ResourceType.GROUP, GROUP, incremental_configs=entries)
        admin.incremental_alter_configs([resource])[resource].result(PATIENCE)

    configure()
    return configure


@pytest.fixture
def consumer(weir, configure):
    with contextlib.ExitStack() as opened:

        def one_more(topic="jobs"):
            settings = {"bootstrap.servers": weir.kafka, "group.id": GROUP, "share.acknowledgement.mode": "explicit"}
            made = opened.enter_context(confluent_kafka.ShareConsumer(settings))
            made.subscribe([topic])
            return made

        yield one_more


@pytest.fixture
def sharer(weir, configure):
    with contextlib.ExitStack() as opened:

        def one_more(name="member"):
            made = Sharer(weir, GROUP, name)
            opened.enter_context(made.socket)
            assert made.heartbeat(0, ["jobs"]) == 0
            return made

        yield one_more


def settle(consumer, verdicts=None):
    """Polls once, and accepts each record whose key has no other verdict. Returns keys and delivery counts."""
    got = [(it, it.key().decode()) for it in consumer.poll(0.1)]
    for message, key in got:
        consumer.acknowledge(message, (verdicts or {}).get(key, AcknowledgeType.ACCEPT))
    assert not any(consumer.commit_sync(PATIENCE).values())
    return [(key, message.delivery_count()) for message, key in got]


def take(consumers, count, verdicts=None):
    found = []
    until(lambda: found.extend(it for one in consumers for it in settle(one, verdicts)) or len(found) >= count)
    return found


def lag(weir, topic="jobs"):
    return weir.metric("weir_group_lag_records", group=GROUP, topic=topic)


def test_members_share_the_records_and_each_comes_once(weir, consumer):
    members = [consumer("wide"), consumer("wide")]
    sent = messages(range(5000))
    confluent.produce(weir, "wide", sent, "zstd")
    assert sorted(take(members, len(sent))) == sorted((it.key, 1) for it in sent)


def test_a_released_record_is_given_up_after_five_deliveries_and_a_rejected_one_at_once(weir, consumer):
    confluent.produce(weir, "jobs", messages(range(3)))
    verdicts = {"key-0": AcknowledgeType.REJECT, "key-1": AcknowledgeType.RELEASE}
    expected = [("key-0", 1), *(("key-1", count) for count in range(1, 6)), ("key-2", 1)]
    assert sorted(take([consumer()], 7, verdicts)) == expected
    assert lag(weir) == 0


def test_a_consumer_gets_through_the_gaps_that_compaction_leaves(weir, admin, consumer):
    eager = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    admin.create_topics([NewTopic("latest", config=eager)])["latest"].result(PATIENCE)
    confluent.produce(weir, "latest", messages([1] * 2500 + [2, 1, 1, 3]), "zstd")
    until(lambda: run("kcat", "-C", "-b", weir.kafka, "-t", "latest", "-e", "-f", "%o "), "2500 2502 2503 ".__eq__)
    assert take([consumer("latest")], 3) == [("key-2", 1), ("key-1", 1), ("key-3", 1)]
    until(lambda: lag(weir, "latest") == 0)


def test_a_consumer_carries_on_through_a_restart(weir, consumer, interrupt):
    member = consumer()
    confluent.produce(weir, "jobs", messages([0]))
    assert take([member], 1) == [("key-0", 1)]
    interrupt(weir)
    confluent.produce(weir, "jobs", messages([1]))
    assert take([member], 1) == [("key-1", 1)]


def test_verdicts_and_delivery_counts_outlast_a_restart(weir, sharer, interrupt):
    confluent.produce(weir, "jobs", messages(range(4)))
    before = sharer()
    assert before.fetch() == [(0, 3, 1)]
    assert before.acknowledge((0, 2, GAP, RELEASE, REJECT)) == 0
    interrupt(weir)
    assert sharer().fetch() == [(1, 1, 2), (3, 3, 2)]


def test_a_lock_that_times_out_wakes_another_member(weir, configure, sharer):
    configure({"share.record.lock.duration.ms": "1000"})
    confluent.produce(weir, "jobs", messages([0]))
    slow, other = sharer("slow"), sharer("other")
    assert slow.fetch() == [(0, 0, 1)]
    assert other.fetch(wait=PATIENCE * 2000) == [(0, 0, 2)]
    assert slow.acknowledge((0, 0, ACCEPT)) == INVALID_RECORD_STATE


def test_a_fetch_settles_for_less_than_its_minimum_only_when_its_wait_is_over(weir, sharer):
    member = sharer()
    confluent.produce(weir, "jobs", messages([0]))
    assert member.fetch(wait=10, min_bytes=10_000) == [(0, 0, 1)]
    confluent.produce(weir, "jobs", messages([1]))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        fetched = pool.submit(member.fetch, wait=PATIENCE * 2000, min_bytes=10_000)
        confluent.produce(weir, "jobs", messages(range(100)))
        ((first, last, _),) = fetched.result(PATIENCE)
    assert first == 1 and last > 40


def test_a_record_limit_cuts_a_batch_and_acknowledgements_are_all_or_nothing(weir, sharer):
    confluent.produce(weir, "jobs", messages(range(6)))
    one, other = sharer("one"), sharer("other")
    assert (one.fetch(records=2, exact=True), other.fetch(records=2, exact=True)) == ([(0, 1, 1)], [(2, 3, 1)])
    assert one.acknowledge((0, 2, ACCEPT)) == INVALID_RECORD_STATE
    for malformed in ([(1, 0, ACCEPT)], [(0, 0, ACCEPT, ACCEPT)], [(0, 0, RENEW)], [(1, 1, ACCEPT), (0, 0, ACCEPT)]):
        assert one.acknowledge(*malformed) == KafkaError.INVALID_REQUEST
    assert one.acknowledge((0, 1, RENEW), renews=True) == 0
    assert one.fetch((0, 1, RENEW), renews=True) == []
    assert one.fetch((0, 1, ACCEPT, RELEASE)) == [(1, 1, 2), (4, 5, 1)]


def test_a_session_keeps_count_and_gives_its_records_back_when_it_ends(weir, sharer):
    confluent.produce(weir, "jobs", messages(range(2)))
    one, other = sharer("one"), sharer("other")
    assert (one.acknowledge((0, 0, ACCEPT)), one.fetch()) == (INVALID_SESSION_EPOCH, SESSION_NOT_FOUND)
    one.session_epoch = 0
    assert one.fetch() == [(0, 1, 1)]
    one.session_epoch = 7
    assert one.fetch() == INVALID_SESSION_EPOCH
    one.session_epoch = -1
    assert one.acknowledge((0, 0, ACCEPT)) == 0
    assert other.fetch() == [(1, 1, 2)]
    other.socket.close()
    assert one.fetch(wait=PATIENCE * 2000) == [(1, 1, 3)]


@pytest.mark.parametrize(("start", "expected"), [("latest", []), ("by_duration:P1DT2H", [(1, 1, 1)])])
def test_a_group_starts_where_its_settings_say(weir, configure, sharer, start, expected):
    configure({"share.auto.offset.reset": start})
    with contextlib.closing(kafka.KafkaProducer(bootstrap_servers=weir.kafka)) as producer:
        for stamp in (1, None):
            producer.send("jobs", b"job", timestamp_ms=stamp).get(PATIENCE)
    assert sharer().fetch() == expected


def test_settings_are_checked_and_read_back(admin, configure):
    for refused in ({"share.auto.offset.reset": "soon"}, {"share.record.lock.duration.ms": "1"}, {"colour": "red"}):
        with pytest.raises(KafkaException, match="INVALID_CONFIG"):
            configure(refused)
    (described,) = admin.describe_configs([ConfigResource(ResourceType.GROUP, GROUP)]).values()
    values = {name: entry.value for name, entry in described.result(PATIENCE).items()}
    assert (values["share.auto.offset.reset"], values["share.record.lock.duration.ms"]) == ("earliest", "30000")


def test_an_administrator_sees_a_group_and_changes_it_once_it_is_empty(weir, admin, sharer):
    confluent.produce(weir, "jobs", messages(range(4)))
    member = sharer()
    member.fetch()
    member.acknowledge((0, 0, ACCEPT), (2, 2, ACCEPT))
    assert (member.offsets(), member.offsets([("jobs", [0, 9])], version=0)) == ([(1, 2)], [(1, None), (-1, None)])
    described = member.describe()
    assert (described["state"], [it["topics"] for it in described["members"]]) == ("Stable", [["jobs"]])
    with contextlib.closing(kafka.KafkaAdminClient(bootstrap_servers=weir.kafka)) as lister:
        assert [(it["group_id"], it["protocol_type"]) for it in lister.list_groups()] == [(GROUP, "share")]
    assert member.alter_offset("jobs", 0) == member.delete_offsets("jobs") == KafkaError.NON_EMPTY_GROUP

    assert member.heartbeat(-1) == 0
    assert (member.alter_offset("jobs", 3), member.offsets()) == (0, [(3, 1)])
    assert member.alter_offset("absent", 3) == member.delete_offsets("absent") == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert (member.delete_offsets("jobs"), member.offsets()) == (0, [])
    admin.delete_consumer_groups([GROUP])[GROUP].result(PATIENCE)
    assert member.describe()["error"] == KafkaError.GROUP_ID_NOT_FOUND


@pytest.mark.parametrize(
    ("protocol", "refusal"), [("classic", "Inconsistent group protocol"), ("consumer", "group id does not exist")]
)
def test_an_id_belongs_to_one_kind_of_group(weir, sharer, protocol, refusal):
    confluent.produce(weir, "jobs", messages([0]))
    confluent.consume(weir, "jobs", "readers", 1)
    member = sharer()
    member.group = "readers"
    assert member.alter_offset("jobs", 0) == KafkaError.GROUP_ID_NOT_FOUND
    with contextlib.closing(confluent.subscribe(weir, "jobs", GROUP, {"group.protocol": protocol})) as intruder:
        assert refusal in until(lambda: intruder.poll(0.1), lambda it: it is not None).error().str()


@pytest.mark.parametrize(
    ("level", "expected"), [("read_committed", [(2, 2, 1)]), ("read_uncommitted", [(0, 0, 1), (2, 2, 1), (4, 4, 1)])]
)
def test_a_group_sees_the_transactions_that_its_isolation_level_allows(weir, configure, sharer, level, expected):
    configure({"share.isolation.level": level})
    producer = confluent_kafka.Producer({"bootstrap.servers": weir.kafka, "transactional.id": "writer"})
    producer.init_transactions(PATIENCE)
    for end in (producer.abort_transaction, producer.commit_transaction, producer.flush):
        producer.begin_transaction()
        producer.produce("jobs", b"job")
        producer.flush(PATIENCE)
        end(PATIENCE)
    assert sharer().fetch() == expected
