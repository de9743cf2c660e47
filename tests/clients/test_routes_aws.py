"""Routes to SQS and SNS, with moto standing in for AWS."""

import base64
import itertools
import json

import boto3
import pika
import pytest
from moto.server import ThreadedMotoServer

from amqp_client import confirming
from kafka_clients import Message, confluent, messages
from rig import AWS_SETTINGS, LOOPBACK, until

names = (f"test-{number}" for number in itertools.count())


class Aws:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.sqs, self.sns = (boto3.client(it, "us-east-1", endpoint_url=endpoint) for it in ("sqs", "sns"))

    def queue(self, suffix="", **attributes):
        """The URL of a new queue."""
        return self.sqs.create_queue(QueueName=next(names) + suffix, Attributes=attributes)["QueueUrl"]

    def take(self, queue, count):
        """Waits for that many messages, and returns those and any others that the queue has."""
        found = []

        def drain():
            options = dict(MaxNumberOfMessages=10, MessageAttributeNames=["All"], AttributeNames=["All"])
            while batch := self.sqs.receive_message(QueueUrl=queue, **options).get("Messages"):
                entries = [{"Id": it["MessageId"], "ReceiptHandle": it["ReceiptHandle"]} for it in batch]
                self.sqs.delete_message_batch(QueueUrl=queue, Entries=entries)
                found.extend(batch)
            return len(found) >= count

        until(drain)
        return found

    def bodies(self, queue, count):
        return sorted(it["Body"] for it in self.take(queue, count))


def attributes(message):
    return {name: it["StringValue"] for name, it in message["MessageAttributes"].items()}


def values(sent):
    return sorted(it.value for it in sent)


def route(*destinations, **settings):
    return {"topics": {"orders": {}}, "routes": {"out": {"from": "orders", "to": destinations, **settings}}}


@pytest.fixture(scope="module")
def aws():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in AWS_SETTINGS.items():
            patch.setenv(name, value)
        server = ThreadedMotoServer(LOOPBACK, port=0, verbose=False)
        server.start()
        yield Aws(f"http://{LOOPBACK}:{server.get_host_and_port()[1]}")
        server.stop()


def test_records_reach_sqs_and_sns_with_their_headers_and_source(start_weir, aws):
    direct, subscriber = aws.queue(), aws.queue()
    topic = aws.sns.create_topic(Name=next(names))["TopicArn"]
    arn = aws.sqs.get_queue_attributes(QueueUrl=subscriber, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    aws.sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn, Attributes={"RawMessageDelivery": "true"})
    weir, sent = start_weir(route({"sqs": direct}, {"sns": topic}), aws.endpoint), messages(range(25))
    confluent.produce(weir, "orders", sent)
    expected = {
        it.value: it.headers | {"routing-key": it.key, "weir-source": f"orders/0/{offset}"}
        for offset, it in enumerate(sent)
    }
    for queue in (direct, subscriber):
        assert {it["Body"]: attributes(it) for it in aws.take(queue, len(sent))} == expected


def test_an_amqp_message_that_is_not_text_goes_as_base64(start_weir, aws):
    queue = aws.queue()
    channel = confirming(start_weir(route({"sqs": queue}), aws.endpoint))
    channel.exchange_declare("orders")
    channel.basic_publish("orders", "order.paid", b"\xff\x00", pika.BasicProperties(message_id="7", headers={"n": 1}))
    (message,) = aws.take(queue, 1)
    assert base64.b64decode(message["Body"]) == b"\xff\x00"
    own = {"weir-encoding": "base64", "weir-source": "orders/0/0"}
    assert attributes(message) == own | {"routing-key": "order.paid", "message-id": "7", "n": "1"}


def test_a_fifo_queue_gets_each_key_as_a_group_in_order(start_weir, aws):
    queue = aws.queue(".fifo", FifoQueue="true")
    sent = [Message(f"customer-{number % 3}", str(number), {}) for number in range(24)]
    confluent.produce(start_weir(route({"sqs": queue}), aws.endpoint), "orders", sent)
    found = [Message(it["Attributes"]["MessageGroupId"], it["Body"], {}) for it in aws.take(queue, len(sent))]
    assert sorted(found, key=lambda it: it.key) == sorted(sent, key=lambda it: it.key)


def test_every_part_of_a_filter_must_match(start_weir, aws):
    queue = aws.queue()
    when = {"routing_key": "order.*", "headers": {"region": ["eu"]}, "body": {"total": [{"numeric": [">", 100]}]}}
    weir = start_weir(route({"sqs": queue}, when=when), aws.endpoint)
    match = Message("order.paid", json.dumps({"total": 101}), {"region": "eu"})
    misses = [match._replace(key="refund.paid"), match._replace(headers={}), match._replace(value='{"total": 100}')]
    confluent.produce(weir, "orders", [*misses, match])
    assert [attributes(it)["weir-source"] for it in aws.take(queue, 1)] == ["orders/0/3"]


def test_a_record_that_is_refused_for_good_becomes_a_dead_letter(start_weir, aws):
    queue = aws.queue(MaximumMessageSize="1024")
    weir = start_weir(route({"sqs": queue}), aws.endpoint)
    confluent.produce(weir, "orders", [Message("key", value, {}) for value in ("a", "x" * 2000, "b")])
    assert set(aws.bodies(queue, 2)) == {"a", "b"}
    (letter,) = confluent.consume(weir, "out.dead", "audit", 1)
    assert (letter.key, letter.value, letter.headers["weir-source"]) == ("key", "x" * 2000, "orders/0/1")
    assert "1024" in letter.headers["weir-error"]


def test_a_stop_repeats_nothing(start_weir, aws):
    queue = aws.queue()
    weir = start_weir(route({"sqs": queue}), aws.endpoint)
    for sent in (messages(range(15)), messages(range(15, 20))):
        confluent.produce(weir, "orders", sent)
        assert aws.bodies(queue, len(sent)) == values(sent)
        weir.restart()


def test_a_missing_queue_stalls_no_other_and_is_owed_its_records_after_a_crash(start_weir, aws):
    present = aws.queue()
    weir, sent = start_weir(route({"sqs": f"{present}-late"}, {"sqs": present}), aws.endpoint), messages(range(5))
    confluent.produce(weir, "orders", sent)
    assert aws.bodies(present, len(sent)) == values(sent)
    weir.kill()
    late = aws.sqs.create_queue(QueueName=f"{present.rpartition('/')[2]}-late")["QueueUrl"]
    weir.start()
    assert aws.bodies(late, len(sent)) == values(sent)


def test_a_reload_adds_a_destination_and_repeats_nothing(start_weir, aws):
    old, new = aws.queue(), aws.queue()
    weir, before, after = start_weir(route({"sqs": old}), aws.endpoint), messages(range(5)), messages(range(5, 10))
    confluent.produce(weir, "orders", before)
    assert aws.bodies(old, len(before)) == values(before)
    weir.reload(route({"sqs": old}, {"sqs": new}))
    until(lambda: "reloaded the config file" in weir.log())
    confluent.produce(weir, "orders", after)
    assert aws.bodies(old, len(after)) == aws.bodies(new, len(after)) == values(after)
