"""Sends the time, 500 times a second, to a reader in another process, and prints the delays.

    latency_clients.py CLIENT COUNT PLACE...

Each send waits for its confirmation. A delay runs from just before it to the reader's hands.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice

Send = Callable[[bytes], object]

INTERVAL = 0.002
WARM_UP = 250
"""Messages that are not counted, since they wait for connections and for a group."""


def ackline_writer(address: str) -> Send:
    import ackline

    return ackline.Writer(address).send


def ackline_reader(address: str) -> Iterator[bytes]:
    import ackline

    for message in ackline.Reader(address, group="g", follow=True):
        yield message.value or b""
        message.ack()


def confluent_writer(hosts: str, topic: str) -> Send:
    from confluent_kafka import Producer

    settings = {"acks": "all", "enable.idempotence": True, "linger.ms": 0}
    producer = Producer({"bootstrap.servers": hosts, **settings})
    return lambda value: (producer.produce(topic, value), producer.flush())


def confluent_reader(hosts: str, topic: str) -> Iterator[bytes]:
    from confluent_kafka import Consumer

    settings = {"bootstrap.servers": hosts, "group.id": topic, "auto.offset.reset": "earliest"}
    consumer = Consumer(settings)
    consumer.subscribe([topic])
    while message := consumer.poll(60):
        yield message.value() or b""


def sqlite_writer(path: str) -> Send:
    from sqlite_queue import connect, write

    database = connect(path)
    return lambda value: write(database, [(value,)])


def sqlite_reader(path: str) -> Iterator[bytes]:
    """It looks every millisecond, and stores no acks."""
    from sqlite_queue import connect

    database, last = connect(path), 0
    while True:
        for row in database.execute("SELECT id, value FROM messages WHERE id > ?", (last,)):
            last = row[0]
            yield row[1]
        time.sleep(0.001)


def main(client: str, count: str, *place: str) -> None:
    """The child writes, and sends the second message only once the first has been read."""
    total, (ready, tell) = WARM_UP + int(count), os.pipe()
    opened, tell_opened = os.pipe()
    if not os.fork():
        send = globals()[f"{client}_writer"](*place)
        send(b"0")
        os.write(tell_opened, b".")
        os.read(ready, 1)
        for _ in range(total):
            due = time.monotonic() + INTERVAL
            send(b"%200d" % time.monotonic_ns())
            time.sleep(max(0, due - time.monotonic()))
        os._exit(0)
    os.close(tell_opened)
    os.read(opened, 1)
    values = globals()[f"{client}_reader"](*place)
    next(values)
    os.write(tell, b".")
    delays = [(time.monotonic_ns() - int(value)) / 1e6 for value in islice(values, total)]
    os.wait()
    print(json.dumps(delays[WARM_UP:]), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
