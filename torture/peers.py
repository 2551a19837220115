"""Kills a Kafka consumer of each client again and again, and counts the messages that it skipped.

Each does 0.1 s of work on a message and then notes its number. Each has its client's defaults, but
that it starts at the oldest message, and that a short session spares 45 s after each kill.
"""

import argparse
import asyncio
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from rig import Client, Command, Rig

TOPIC, MESSAGES, WORK = "numbers", 50_000, 0.1
SESSION = {"session.timeout.ms": 2000, "heartbeat.interval.ms": 500}

Handle = Callable[[bytes], None]


def ackline_loop(hosts: str, group: str, handle: Handle) -> None:
    """The README's loop."""
    import ackline

    address = f"kafka://{hosts}/{TOPIC}"
    with ackline.Reader(address, group=group, follow=True, options=SESSION) as reader:
        for message in reader:
            handle(message.value or b"")
            message.ack()


def confluent(hosts: str, group: str, handle: Handle, at_a_time: int) -> None:
    """With its automatic commits."""
    from confluent_kafka import Consumer

    settings = {"bootstrap.servers": hosts, "group.id": group, "auto.offset.reset": "earliest"}
    consumer = Consumer(settings | SESSION)
    consumer.subscribe([TOPIC])
    while True:
        taken = [consumer.poll(1)] if at_a_time == 1 else consumer.consume(at_a_time, 1)
        for message in taken:
            if message is not None and not message.error():
                handle(message.value() or b"")


def faststream(hosts: str, group: str, handle: Handle) -> None:
    """On aiokafka, with a subscriber's default acknowledgement."""
    from faststream.kafka import KafkaBroker

    broker = KafkaBroker(hosts, logger=None)
    session: dict[str, Any] = {name.replace(".", "_"): value for name, value in SESSION.items()}

    @broker.subscriber(TOPIC, group_id=group, auto_offset_reset="earliest", **session)
    async def work(body: int) -> None:
        await asyncio.to_thread(handle, b"%d" % body)

    async def run() -> None:
        await broker.start()
        await asyncio.Event().wait()

    asyncio.run(run())


CONSUMERS: dict[str, Callable[[str, str, Handle], None]] = {
    "ackline": ackline_loop,
    "confluent-kafka, `poll`": partial(confluent, at_a_time=1),
    "confluent-kafka, `consume(100)`": partial(confluent, at_a_time=100),
    "FastStream": faststream,
}


def consume(index: int, hosts: str, path: str) -> None:
    """Runs one of the consumers."""
    notes = os.open(path, os.O_WRONLY | os.O_APPEND)

    def handle(value: bytes) -> None:
        time.sleep(WORK)
        os.write(notes, value + b"\n")

    list(CONSUMERS.values())[index](hosts, f"group{index}", handle)


def trial(rig: Rig, index: int, lives: list[float]) -> str:
    """Lets a consumer work for each of these times, and gives its line of the report."""
    notes = rig.folder / f"notes{index}"
    notes.touch()
    command: Command = [
        sys.executable,
        __file__,
        "consume",
        index,
        rig.env["ACKLINE_TEST_KAFKA"],
        notes,
    ]
    rig.clients.append(client := Client(f"consumer{index}", command, rig))
    # The last life shows where the group goes on after the last kill.
    for seconds in [*lives, 1]:
        size, deadline = notes.stat().st_size, time.monotonic() + 120
        while notes.stat().st_size == size:
            if time.monotonic() > deadline:
                raise TimeoutError(client.log.read_text()[-2000:])
            client.tend()
            time.sleep(0.02)
        time.sleep(seconds)
        client.kill()
    handled = list(map(int, notes.read_text().split()))
    lost, repeats = max(handled) + 1 - len(set(handled)), len(handled) - len(set(handled))
    return (
        f"| {list(CONSUMERS)[index]} | {len(lives)} | {len(set(handled)):,} | {lost} | {repeats} |"
    )


def main() -> None:
    """The command line of `scripts/torture peers`."""
    parser = argparse.ArgumentParser("scripts/torture peers", description=__doc__)
    parser.add_argument("--kills", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    chance = random.Random(arguments.seed)
    lives = [chance.uniform(1, 11) for _ in range(arguments.kills)]
    programs = Path(os.environ["TORTURE_PROGRAMS"])
    with tempfile.TemporaryDirectory() as name, Rig(Path(name), programs, own_disk=False) as rig:
        rig.serve("kafka", keeps_data=True)
        address, numbers = (
            f"kafka://{rig.env['ACKLINE_TEST_KAFKA']}/{TOPIC}",
            rig.folder / "numbers",
        )
        numbers.write_text("".join(f"{number}\n" for number in range(MESSAGES)))
        rig.run(rig.ackline, "create", "-q", address, "--shards", 1)
        rig.run(rig.ackline, "write", "-q", address, numbers)
        with ThreadPoolExecutor(len(CONSUMERS)) as pool:
            rows = list(pool.map(lambda index: trial(rig, index, lives), range(len(CONSUMERS))))
    print(
        "| Consumer | Kills | Handled | Lost | Duplicated |",
        "|---|--:|--:|--:|--:|",
        *rows,
        sep="\n",
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["consume"]:
        consume(int(sys.argv[2]), *sys.argv[3:])
    else:
        main()
