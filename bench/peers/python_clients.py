"""The cases of the Python suite, each run in a process of its own.

    python_clients.py CASE ARGUMENT...

A case imports its library and loads its input, and returns the job to time. The job runs from
making the client to closing it, and returns the number of messages that it saw.
"""

import asyncio
import json
import sqlite3
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Job = Callable[[], int]

BATCH = 1_000
DURABLE = {"acks": "all", "enable.idempotence": "true", "compression.type": "none"}


def ackline_iterate(address: str, group: str) -> Job:
    import ackline

    def job() -> int:
        seen = 0
        with ackline.Reader(address, group=group) as reader:
            for message in reader:
                if message.value:
                    seen += 1
                message.ack()
        return seen

    return job


def ackline_to_arrow(address: str, group: str) -> Job:
    import pyarrow

    import ackline

    pyarrow.table({"imports": ["pandas, on first use"]})

    def job() -> int:
        seen = 0
        with ackline.Reader(address, group=group) as reader:
            for batch in reader.batches():
                seen += len(batch.to_arrow()["id"])
                batch.ack()
        return seen

    return job


def ackline_run(address: str, group: str) -> Job:
    """The handler parses the value, since FastStream does so for its own."""
    import ackline.aio

    seen = 0

    async def handle(message: ackline.Message) -> None:
        nonlocal seen
        seen += "id" in message.json()

    async def job() -> int:
        async with ackline.aio.Reader(address, group=group) as reader:
            await reader.run(handle)
        return seen

    return lambda: asyncio.run(job())


def ackline_send_many(address: str, source: str) -> Job:
    import ackline

    values = Path(source).read_bytes().splitlines()

    def job() -> int:
        with ackline.Writer(address) as writer:
            return writer.send_many(values).stored

    return job


def consumer_settings(hosts: str, group: str) -> dict[str, Any]:
    return {
        "bootstrap.servers": hosts,
        "group.id": group,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        # By default it pauses for a second whenever its queue is full.
        "fetch.queue.backoff.ms": 10,
    }


def commit_and_close(consumer: Any) -> None:
    """Waits for the last commit, unless an asynchronous one has left nothing to commit."""
    from confluent_kafka import KafkaError, KafkaException

    try:
        consumer.commit(asynchronous=False)
    except KafkaException as error:
        if error.args[0].code() != KafkaError._NO_OFFSET:
            raise
    consumer.close()


def confluent_poll(hosts: str, topic: str, group: str, count: str) -> Job:
    from confluent_kafka import Consumer

    def job() -> int:
        consumer, seen = Consumer(consumer_settings(hosts, group)), 0
        consumer.subscribe([topic])
        for start in range(0, int(count), BATCH):
            for _ in range(min(BATCH, int(count) - start)):
                message = consumer.poll(60)
                if message is None or message.error():
                    return seen
                if message.value():
                    seen += 1
            consumer.commit()
        commit_and_close(consumer)
        return seen

    return job


def confluent_json(hosts: str, topic: str, group: str, count: str) -> Job:
    """It stops at dicts, which have yet to become a table."""
    from confluent_kafka import Consumer

    def job() -> int:
        consumer, seen = Consumer(consumer_settings(hosts, group)), 0
        consumer.subscribe([topic])
        while seen < int(count) and (batch := consumer.consume(min(BATCH, int(count) - seen), 60)):
            seen += len([json.loads(message.value()) for message in batch])
            consumer.commit()
        commit_and_close(consumer)
        return seen

    return job


def confluent_produce(hosts: str, topic: str, source: str) -> Job:
    from confluent_kafka import Producer

    values = Path(source).read_bytes().splitlines()
    seen = 0

    def report(error: object, _message: object) -> None:
        nonlocal seen
        seen += error is None

    def job() -> int:
        producer = Producer({"bootstrap.servers": hosts, "on_delivery": report, **DURABLE})
        for start in range(0, len(values), BATCH):
            for value in values[start : start + BATCH]:
                producer.produce(topic, value)
            producer.poll(0)
            # Its queue refuses more than 100,000.
            while len(producer) > 90_000:
                producer.poll(0.1)
        producer.flush()
        return seen

    return job


def mq_bridge_send(hosts: str, topic: str, source: str) -> Job:
    from mq_bridge import Publisher

    values = Path(source).read_bytes().splitlines()

    def job() -> int:
        options = [list(option) for option in DURABLE.items()]
        config = {"kafka": {"url": hosts, "topic": topic, "producer_options": options}}
        publisher, seen = Publisher.from_config(config), 0
        for start in range(0, len(values), BATCH):
            publisher.send_batch(batch := values[start : start + BATCH])
            seen += len(batch)
        return seen

    return job


def faststream_default(hosts: str, topic: str, group: str, count: str) -> Job:
    """On aiokafka, with its automatic commits, and with its log of each message turned off."""
    from faststream.kafka import KafkaBroker

    async def job() -> int:
        broker, done, seen = KafkaBroker(hosts, logger=None), asyncio.Event(), 0

        @broker.subscriber(topic, group_id=group, auto_offset_reset="earliest")
        async def handle(body: dict[str, Any]) -> None:
            nonlocal seen
            seen += "id" in body
            if seen == int(count):
                done.set()

        await broker.start()
        await asyncio.wait_for(done.wait(), 120)
        await broker.stop()
        return seen

    return lambda: asyncio.run(job())


def sqlite_select_delete(path: str) -> Job:
    """Drains a database that `sqlite_queue.py` wrote."""
    from sqlite_queue import connect

    def job() -> int:
        database: sqlite3.Connection = connect(path)
        select, seen = "SELECT id, value FROM messages ORDER BY id LIMIT ?", 0
        while rows := database.execute(select, (BATCH,)).fetchall():
            for _, value in rows:
                if value:
                    seen += 1
            with database:
                database.execute("DELETE FROM messages WHERE id <= ?", (rows[-1][0],))
        database.close()
        return seen

    return job


def main(case: str, *arguments: str) -> None:
    job: Job = globals()[case](*arguments)
    wall, cpu = time.perf_counter(), time.process_time()
    seen = job()
    print(json.dumps([seen, time.perf_counter() - wall, time.process_time() - cpu]))


if __name__ == "__main__":
    main(*sys.argv[1:])
