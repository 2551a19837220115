"""The same calls on the embedded log, Kafka, SQS and Pub/Sub."""

import asyncio
import datetime as dt
import os
import uuid

import boto3
import confluent_kafka
import pytest
from support import QUICK, fill, numbers

import ackline
from ackline import aio


@pytest.fixture
def reading(address):
    """The arguments of a reader whose acks are stored."""
    if ackline.Stream(address).is_queue:
        return {"address": address}
    return {"address": address, "group": uuid.uuid4().hex}


def left_over(reading):
    with ackline.Reader(**reading, idle=None if "group" in reading else 1) as reader:
        batch = reader.read_all()
        batch.ack()
    return sorted(numbers(batch))


def test_a_message_comes_back_whole(address, reading):
    time = dt.datetime.now(dt.UTC).replace(microsecond=123_000)
    headers = [("b", b"\xff"), ("a", b"1"), ("a", None)]
    with ackline.Writer(address) as writer:
        receipt = writer.send(bytes(range(256)), key=b"\xfe", headers=headers, time=time)
    with ackline.Reader(**reading, limit=1) as reader:
        (message,) = reader
        message.ack()
    assert (message.value, message.key) == (bytes(range(256)), b"\xfe")
    assert (message.headers, message.time, message.attempt) == (headers, time, 1)
    assert (receipt.status, receipt.cursor is None) == ("stored", "group" not in reading)
    assert left_over(reading) == []


def test_what_was_read_and_not_acked_comes_again(address, reading):
    fill(address, 30)
    with pytest.warns(ackline.UnackedWarning), ackline.Reader(**reading, limit=30) as reader:
        assert sorted(numbers(reader)) == list(range(30))
    with ackline.Reader(**reading, limit=30) as reader:
        batch = reader.read_all()
        assert sorted(batch.to_arrow()["n"].to_pylist()) == list(range(30))
        batch.ack()
    assert left_over(reading) == []


def test_bad_messages_use_their_attempts_and_are_set_aside(address, reading, fresh, kind):
    dead, good = fresh(kind), []
    with ackline.Writer(address) as writer:
        writer.send_many(["bad", "bad", '"good"'])
    with ackline.Reader(**reading, limit=3) as reader:
        options = {"concurrency": 2, "max_attempts": 3, "dead_letter": dead, "backoff": QUICK}
        report = reader.run(lambda message: good.append(message.json()), **options)
    assert (report, good, left_over(reading)) == (ackline.RunReport(1, 6, 2), ["good"], [])
    with ackline.Reader(dead, limit=2) as reader:
        letters = reader.read_all()
        letters.ack()
    assert letters.values() == [b"bad", b"bad"]


async def test_asyncio_copies_with_acks_that_follow_the_writes(address, reading):
    async with aio.Writer(address) as writer:
        await asyncio.gather(*(writer.send({"n": n}, key=n % 3) for n in range(60)))
    async with aio.Writer("copy") as writer, aio.Reader(**reading, limit=60) as reader:
        async for message in reader:
            await writer.submit(message, then_ack=message)
    assert sorted(numbers(ackline.Reader("copy"))) == list(range(60))
    assert left_over(reading) == []


def test_a_missing_stream_is_not_found(address, kind):
    missing = address.replace("py-", "no-")
    with pytest.raises(ackline.NotFoundError):
        ackline.Reader(missing)
    with pytest.raises(ackline.ConflictError):
        ackline.Stream(address).create()
    name = address.rpartition("py-")[2]
    assert any(name in found.address for found in ackline.ls(address))


@pytest.mark.parametrize("kind", ["sqs", "pubsub"])
def test_a_queue_refuses_what_only_a_log_has(address):
    for options in ({"group": "g"}, {"last": 1}):
        with pytest.raises(ackline.UnsupportedError, match="a queue has no"):
            ackline.Reader(address, **options)
    with pytest.raises(ackline.UsageError, match="bare name"), ackline.Reader(address) as reader:
        reader.run(print, dead_letter="dead")


def test_a_cursor_covers_every_partition(fresh):
    topic = fresh("kafka", shards=4)
    fill(topic, 100, key_field="n")
    with ackline.Reader(topic, limit=60) as reader:
        first = reader.read_all()
    rest = ackline.Reader(topic, after=first.cursor).read_all()
    assert sorted(numbers(first) + numbers(rest)) == list(range(100))
    assert {message.shard for message in [*first, *rest]} == {0, 1, 2, 3}


def test_kafka_takes_keywords_with_dots_and_confluent_reads_the_result(kafka):
    with ackline.Writer(kafka, compression_type="zstd", options={"client.id": "ours"}) as writer:
        writer.send({"n": 1}, key="k", headers={"h": "v"})
    with pytest.raises(ackline.UsageError, match=r"no\.such\.option"):
        ackline.Writer(kafka, no_such_option=1)
    consumer = confluent_kafka.Consumer(
        {"bootstrap.servers": os.environ["ACKLINE_TEST_KAFKA"], "group.id": uuid.uuid4().hex}
    )
    consumer.assign([confluent_kafka.TopicPartition(kafka.rpartition("/")[2], 0, 0)])
    message = consumer.poll(60)
    consumer.close()
    assert (message.value(), message.key(), message.headers()) == (b'{"n":1}', b"k", [("h", b"v")])


def test_sqs_takes_keywords_with_underscores_and_reads_what_boto3_sent(sqs):
    client = boto3.client("sqs")
    url = client.get_queue_url(QueueName=sqs.removeprefix("sqs://"))["QueueUrl"]
    sent = client.send_message(QueueUrl=url, MessageBody='{"n": 7}')
    with ackline.Reader(sqs, request_timeout=dt.timedelta(seconds=20), unwrap=False) as reader:
        message = reader.next(60)
        message.ack()
    assert (message.json(), message.id, message.offset) == ({"n": 7}, sent["MessageId"], None)


def test_an_unreachable_broker_is_a_connection_error_that_shows_no_secret(dead_port, caplog):
    caplog.set_level("DEBUG", "ackline")
    address = f"kafka://{dead_port}/t?sasl.username=me&sasl.password=hunter2"
    options = {"security_protocol": "sasl_plaintext", "sasl_mechanism": "PLAIN"}
    stream = ackline.Stream(address, connect_timeout=0.3, **options)
    with pytest.raises(ackline.ConnectionError, match=dead_port) as caught:
        ackline.Writer(stream)
    shown = [stream, aio.Reader(stream, group="g"), aio.Writer(address, **options), caught.value]
    assert repr(shown).count(f"kafka://{dead_port}/t") == 4
    assert "hunter2" not in repr(shown) + caplog.text
