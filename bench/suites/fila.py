"""Fila beside fila-python, on the project's double of its server."""

import itertools
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from harness import RELEASE, ROOT, Bench, Sample, rate, wall
from suites.python import install

SENDERS = 32
SERVERS = {
    "base gRPC": "ACKLINE_TEST_FILA",
    "batch gRPC": "ACKLINE_TEST_FILA_BATCH",
    "binary": "ACKLINE_TEST_FILA_BINARY",
}
NUMBERS = itertools.count()


class Server:
    """The cases on one dialect. Each has a queue of its own."""

    def __init__(self, bench: Bench, dialect: str) -> None:
        self.bench, self.host = bench, bench.env[SERVERS[dialect]]

    def depth(self, queue: str) -> int:
        """The messages in a queue."""
        info = self.bench.run([self.bench.ackline, "info", f"fila://{self.host}/{queue}", "--json"])
        return int(json.loads(info.output)["messages"])

    def calls(self) -> int:
        """The enqueue requests so far, which the double tells as the depth of these queues."""
        return self.depth("calls.Enqueue") + self.depth("calls.BatchEnqueue")

    @contextmanager
    def queue(self) -> Iterator[tuple[str, str]]:
        """A new queue's name and address."""
        name = f"case-{next(NUMBERS)}"
        address = f"fila://{self.host}/{name}"
        self.bench.run([self.bench.ackline, "create", f"{address}?visibility_timeout=10m"])
        yield name, address
        self.bench.run([self.bench.ackline, "delete", address, "--yes"])

    def send(self, client: str, count: int, senders: int) -> Sample:
        """Sends from threads, and counts what the queue then holds and the calls that it took."""
        script, before = ROOT / "bench/peers/fila_clients.py", self.calls()
        with self.queue() as (name, _):
            source = self.bench.messages(count)
            usage = self.bench.run(
                [sys.executable, script, client, self.host, name, source, senders]
            )
            _, seconds, cpu = map(float, usage.output.split())
            calls = {"calls": (self.calls() - before) / count}
            return Sample(self.depth(name), seconds, cpu, usage.peak_mib, calls)

    def write(self, count: int) -> Sample:
        """Writes a file, and counts what the queue then holds."""
        with self.queue() as (name, address):
            command = [self.bench.ackline, "write", address, self.bench.messages(count)]
            return replace(self.bench.run(command).moved(0), messages=self.depth(name))

    def read(self, count: int) -> Sample:
        """Reads and acks a backlog, and counts what has left the queue."""
        with self.queue() as (name, address):
            self.bench.run([self.bench.ackline, "write", address, self.bench.messages(count)])
            usage = self.bench.run([self.bench.ackline, "read", address, "--ack", "-n", count])
            return usage.moved(count - self.depth(name))


def run(bench: Bench) -> None:
    """Counts calls, and compares rates and waits."""
    install(bench)
    bench.env["ACKLINE_FILA_DOUBLE"] = str(RELEASE / "fila-double")
    bench.servers("up", "fila")
    many, few, backlog = bench.scaled(32_000), bench.scaled(5_000), bench.scaled(100_000)
    for dialect in SERVERS:
        server = Server(bench, dialect)
        if bench.wants(title := f"Fila, {dialect}: {SENDERS} senders"):
            clients = ["auto", "fila-python"] if dialect == "base gRPC" else ["auto"]
            cases = {name: (many, partial(server.send, name, many, SENDERS)) for name in clients}
            ours, *peers = bench.compare(title, cases).values()
            if peers:
                name, chart = f"{title}, rate to fila-python's", "Fila, 32 senders / fila-python"
                bench.ratio(name, ours, peers[0], rate, at_least=5, chart=chart)
            else:
                calls = [sample.extra["calls"] for sample in ours]
                bench.figure(f"{title}, calls a message", calls, at_most=0.1)
        if bench.wants(title := f"Fila, {dialect}: a lone sender"):
            cases = {mode: (few, partial(server.send, mode, few, 1)) for mode in ["auto", "off"]}
            auto, off = bench.compare(title, cases).values()
            bench.ratio(f"{title}, wait with auto to that with off", auto, off, wall, at_most=1)
        if bench.wants(title := f"Fila, {dialect}: the command"):
            bench.compare(
                title,
                {
                    "ackline write": (backlog, partial(server.write, backlog)),
                    "ackline read --ack": (backlog, partial(server.read, backlog)),
                },
            )
