"""The Python package beside confluent-kafka, mq-bridge, FastStream and SQLite, per CPU-second."""

import dataclasses
import functools
import itertools
import json
import shutil
import sys
from pathlib import Path

from harness import RELEASE, ROOT, Bench, Sample, cpu_rate
from suites.kafka import Broker

PEERS = ROOT / "bench/peers"


def install(bench: Bench) -> None:
    """Lets the cases import the package, with the native module of the release build."""
    package = bench.folder / "site/ackline"
    shutil.copytree(ROOT / "python/ackline", package, ignore=shutil.ignore_patterns("*.so"))
    library = "libackline_py.dylib" if sys.platform == "darwin" else "libackline_py.so"
    (package / "_native.abi3.so").symlink_to((RELEASE / library).resolve(strict=True))
    bench.env["PYTHONPATH"] = str(package.parent)


def client(bench: Bench, case: str, *arguments: str | Path | int) -> Sample:
    """Runs a case of `python_clients.py`, which times itself so as to leave out its imports."""
    usage = bench.run([sys.executable, PEERS / "python_clients.py", case, *arguments])
    messages, wall, cpu = json.loads(usage.output)
    return Sample(messages, wall, cpu, usage.peak_mib)


class Kafka:
    """The cases on Kafka. A topic holds just what is read, so that no client fetches in vain."""

    def __init__(self, bench: Bench, count: int) -> None:
        self.bench, self.count, self.broker = bench, count, Broker(bench)
        self.filled = functools.cache(self._fill)

    def _fill(self, count: int) -> str:
        topic, bench = self.broker.create(), self.bench
        bench.run([bench.ackline, "write", self.broker.address(topic), bench.messages(count)])
        return topic

    def ackline_read(self, case: str) -> Sample:
        address = self.broker.address(self.filled(self.count))
        return client(self.bench, case, address, next(self.broker.names))

    def peer_read(self, case: str, count: int) -> Sample:
        group = next(self.broker.names)
        return client(self.bench, case, self.broker.hosts, self.filled(count), group, count)

    def write(self, case: str) -> Sample:
        """Counts what the client saw confirmed, if the broker holds as many."""
        topic, bench = self.broker.create(), self.bench
        address = self.broker.address(topic)
        place = [address] if case.startswith("ackline") else [self.broker.hosts, topic]
        sample = client(bench, case, *place, bench.messages(self.count))
        stored = self.broker.stored(topic)
        self.broker.delete(topic)
        return dataclasses.replace(sample, messages=min(sample.messages, stored))


def on_kafka(bench: Bench, count: int) -> None:
    kafka = functools.cache(lambda: Kafka(bench, count))

    def read(title: str, case: str, peer: str, peer_case: str, size: int, target: float) -> None:
        if bench.wants(title):
            cases = {
                "ackline": (count, lambda: kafka().ackline_read(case)),
                peer: (size, lambda: kafka().peer_read(peer_case, size)),
            }
            ours, theirs = bench.compare(title, cases).values()
            report(bench, title, peer, ours, theirs, target)

    title = "Python on Kafka, iterating with acks"
    read(title, "ackline_iterate", "confluent-kafka poll", "confluent_poll", count, 1.5)

    title, peer = "Python on Kafka, JSON to Arrow", "confluent-kafka consume and json.loads"
    read(title, "ackline_to_arrow", peer, "confluent_json", count, 2.5)

    # FastStream would take a minute over the full count.
    title = "Python on Kafka, run with an async handler"
    read(title, "ackline_run", "FastStream", "faststream_default", bench.scaled(20_000), 20)

    if bench.wants(title := "Python on Kafka, send_many"):
        cases = {
            "ackline": (count, lambda: kafka().write("ackline_send_many")),
            "confluent-kafka produce": (count, lambda: kafka().write("confluent_produce")),
            "mq-bridge": (count, lambda: kafka().write("mq_bridge_send")),
        }
        ours, confluent, bridge = bench.compare(title, cases).values()
        report(bench, title, "confluent-kafka produce with delivery reports", ours, confluent, 1)
        report(bench, title, "mq-bridge", ours, bridge, 2)


def on_the_embedded_log(bench: Bench, count: int) -> None:
    if not bench.wants(title := "Python on the embedded log, iterating with acks"):
        return
    full, messages = bench.folder / "full.db", bench.messages(count)
    bench.run([bench.ackline, "write", "full", messages])
    bench.run([sys.executable, PEERS / "sqlite_queue.py", "write", full, messages])
    groups = (f"group-{number}" for number in itertools.count())

    def sqlite() -> Sample:
        return client(bench, "sqlite_select_delete", shutil.copy(full, bench.folder / "queue.db"))

    peer = "SQLite select and delete"
    cases = {
        "ackline": (count, lambda: client(bench, "ackline_iterate", "full", next(groups))),
        peer: (count, sqlite),
    }
    ours, theirs = bench.compare(title, cases).values()
    report(bench, title, peer, ours, theirs, 4)


def report(
    bench: Bench, title: str, peer: str, ours: list[Sample], theirs: list[Sample], target: float
) -> None:
    name, chart = f"{title}: messages a CPU-second ÷ {peer}", f"{title} / {peer.split()[0]}"
    bench.ratio(name, ours, theirs, cpu_rate, at_least=target, chart=chart)


def run(bench: Bench) -> None:
    """Runs the suite."""
    install(bench)
    count = bench.scaled(500_000)
    on_the_embedded_log(bench, count)
    on_kafka(bench, count)
