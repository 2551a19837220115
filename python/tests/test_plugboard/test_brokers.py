"""The classes that are named for a broker, on that broker."""

import asyncio
import itertools
import os
import pickle
from urllib.parse import urlsplit

import pytest
from plugboard.component import ComponentRegistry

import ackline
from ackline import plugboard as components

from .models import Collect, Relay, chain, fail, fill, hang, numbers, run, sink, source, until

ALL = list(range(30))


def built(kind, name, **arguments):
    """By its path, as from YAML, and then pickled."""
    path = f"ackline.plugboard.{kind}"
    made = ComponentRegistry.build(path, name=name, field_names=["n"], **arguments)
    return pickle.loads(pickle.dumps(made))


@pytest.fixture(params=["kafka", "aws", "pubsub"])
def broker(request, fresh, monkeypatch):
    """A writer to a new stream, and a function that makes a reader of it."""
    if request.param == "kafka":
        address = urlsplit(fresh("kafka", shards=3))
        monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", address.netloc)
        topic = address.path[1:]
        writer = built("KafkaDataWriter", "sink", topic=topic, bootstrap_servers=[address.netloc])
        kind, arguments = "KafkaDataReader", {"topic": topic, "group_id": topic}
    elif request.param == "aws":
        name, region = urlsplit(fresh("sqs")).netloc, os.environ["AWS_REGION"]
        ackline.Stream(f"sns://{name}?subscription={name}", raw=False).create()
        request.addfinalizer(ackline.Stream(f"sns://{name}").delete)
        arn = f"arn:aws:sns:{region}:000000000000:{name}"
        writer = built("AWSSNSDataWriter", "sink", topic_arn=arn, region=region)
        url = f"{os.environ['AWS_ENDPOINT_URL']}/000000000000/{name}"
        kind, arguments = "AWSSQSDataReader", {"queue_url": url, "wait_time_seconds": 1}
    else:
        address = urlsplit(fresh("pubsub"))
        monkeypatch.setenv("GCP_PUBSUB_PROJECT_ID", address.netloc)
        name = address.path[1:]
        writer = built("GCPPubSubDataWriter", "sink", topic_id=name, project_id=address.netloc)
        kind, arguments = "GCPPubSubDataReader", {"subscription_id": name, "pull_timeout": 5}
    return writer, lambda **more: built(kind, "source", **arguments, **more)


async def test_records_pass_through_a_broker_and_a_stopped_run_is_taken_up(broker):
    writer, reader = broker
    fill(30)
    await run(chain(source(), Relay(), writer))

    relay, passed = Relay(), itertools.count()
    for number in ALL:
        relay.at(number, lambda relay: asyncio.sleep(0) if next(passed) < 10 else hang(relay))
    async with chain(reader(), relay, sink()) as process:
        running = asyncio.create_task(process.run())
        await until(lambda: len(numbers("out")) == 10)
        process.cancel()
        await running

    await run(chain(reader(limit=20), Relay(), sink()))
    assert sorted(numbers("out")) == ALL


async def test_a_finite_run_on_a_broker_acks_only_when_it_has_succeeded(broker):
    writer, reader = broker
    fill(30)
    await run(chain(source(), Relay(), writer))

    with pytest.raises(ExceptionGroup) as raised:
        await run(chain(reader(limit=30), Relay().at(29, fail), Collect()))
    assert raised.group_contains(RuntimeError)

    again, after = Collect(), Collect()
    await run(chain(reader(limit=30), Relay(), again))
    await run(chain(reader(idle=1), Relay(), after))
    assert (sorted(again.seen), after.seen) == (ALL, [])


async def test_these_readers_are_endless_and_so_must_choose(broker):
    with pytest.raises(ackline.UsageError, match="has no end"):
        await broker[1]().init()


async def test_a_name_cannot_add_an_option_to_the_address(dead_port):
    writer = components.KafkaDataWriter(["n"], "t?acks=0", bootstrap_servers=dead_port, name="w")
    with pytest.raises(ackline.UsageError, match=r"t\?acks=0"):
        await writer.init()
