"""Kafka clients produce and consume, each on its default settings."""

import contextlib

import pytest
from kafka import KafkaAdminClient

from kafka_clients import CLIENTS, confluent, messages
from rig import until


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_a_client_makes_a_topic_by_writing_and_its_group_resumes_where_it_stopped(weir, client):
    for sent in (messages(range(20)), messages(range(20, 25))):
        client.produce(weir, "orders", sent)
        assert client.consume(weir, "orders", "billing", len(sent)) == sent


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_a_client_reads_what_every_client_wrote(start_weir, client):
    weir, sent = start_weir({"topics": {"orders": {"partitions": 3}}}), []
    for writer in CLIENTS.values():
        share = messages(range(len(sent), len(sent) + 10))
        writer.produce(weir, "orders", share)
        sent += share
    assert sorted(client.consume(weir, "orders", "billing", len(sent))) == sorted(sent)


@pytest.mark.parametrize("name, codec", [(name, codec) for name in CLIENTS for codec in CLIENTS[name].codecs])
def test_compressed_messages_are_stored_compressed_and_read_back(start_weir, name, codec):
    weir, sent = start_weir({"topics": {"orders": {"partitions": 1}}}), messages(range(500))
    CLIENTS[name].produce(weir, "orders", sent, codec)
    assert confluent.consume(weir, "orders", "billing", len(sent)) == sent

    # A client that distrusts the versions on offer sends plain batches, without a word.
    with contextlib.closing(KafkaAdminClient(bootstrap_servers=weir.kafka)) as admin:
        (broker,) = admin.describe_log_dirs()
    stored = broker["log_dirs"][0]["topics"][0]["partitions"][0]["partition_size"]
    assert 0 < stored < sum(len(message.value) for message in sent) / 2


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_consumers_share_the_partitions_and_one_takes_over_when_the_other_leaves(start_weir, strategy):
    weir = start_weir({"topics": {"orders": {"partitions": 4}}})

    def member():
        settings = {"partition.assignment.strategy": strategy, "heartbeat.interval.ms": 100}
        return contextlib.closing(confluent.subscribe(weir, "orders", "billing", settings))

    def shares(*consumers):
        for consumer in consumers:
            consumer.poll(0.02)
        return sorted(sorted(it.partition for it in consumer.assignment()) for consumer in consumers)

    with member() as first:
        until(lambda: shares(first) == [[0, 1, 2, 3]])
        with member() as second:
            one, other = until(lambda: shares(first, second), lambda held: [len(it) for it in held] == [2, 2])
            assert sorted(one + other) == [0, 1, 2, 3]
        until(lambda: shares(first) == [[0, 1, 2, 3]])


def test_a_groups_lag_is_a_metric(weir):
    def lag():
        return weir.metric("weir_group_lag_records", group="billing", topic="orders", partition=0)

    confluent.produce(weir, "orders", messages(range(3)))
    confluent.consume(weir, "orders", "billing", 3)
    assert lag() == 0
    confluent.produce(weir, "orders", messages(range(7)))
    assert lag() == 7
