"""Pub/Sub beside google-cloud-pubsub. The emulator sets the pace, so only CPU is compared."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from harness import ROOT, Bench, Sample, cpu


class Cases:
    """Each case moves the same messages through a topic and a subscription of its own."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.count = bench.scaled(20_000)
        self.input = bench.messages(self.count)
        self.numbers = itertools.count()

    @contextmanager
    def place(self) -> Iterator[tuple[str, str]]:
        """A new name and its address. The emulator is much slower with ordering on."""
        name = f"case-{next(self.numbers)}"
        address = f"pubsub://bench/{name}?subscription={name}"
        self.bench.run([self.bench.ackline, "create", f"{address}&ordering=false&lease=10m"])
        yield name, address
        self.bench.run([self.bench.ackline, "delete", address, "--yes"])

    def drain(self, address: str) -> Sample:
        """Reads and acks, and counts the different messages that came.

        Before it acks, ackline would sync a file, and the peers store nothing. So it prints to a
        pipe, and the CPU of `cat` counts against it.
        """
        output = self.bench.folder / "read.jsonl"
        script = f'"$0" read "$1" --ack --idle 20s -n {self.count} | cat'
        command = ["bash", "-o", "pipefail", "-c", script, str(self.bench.ackline), address]
        usage = self.bench.run(command, stdout=output)
        return usage.moved(len(set(output.read_bytes().splitlines())))

    def peer(self, case: str, name: str) -> Sample:
        """Runs one case of google-cloud-pubsub."""
        script = ROOT / "bench/peers/pubsub_client.py"
        usage = self.bench.run([sys.executable, script, case, name, self.input])
        moved, wall, seconds = usage.output.split()
        return Sample(int(moved), float(wall), float(seconds), usage.peak_mib)

    def write(self, peer_case: str | None = None) -> Sample:
        """Publishes, and counts what the subscription then holds."""
        with self.place() as (name, address):
            if peer_case:
                sample = self.peer(peer_case, name)
            else:
                sample = self.bench.run([self.bench.ackline, "write", address, self.input]).moved(0)
            return replace(sample, messages=self.drain(address).messages)

    def read(self, peer_case: str | None = None) -> Sample:
        """Reads and acks a backlog."""
        with self.place() as (name, address):
            self.bench.run([self.bench.ackline, "write", address, self.input])
            return self.peer(peer_case, name) if peer_case else self.drain(address)


def run(bench: Bench) -> None:
    """Compares publishing and reading."""
    bench.servers("up", "pubsub")
    cases = Cases(bench)
    if bench.wants(title := "Pub/Sub: publish"):
        ours, peer = bench.compare(
            title,
            {
                "ackline write": (cases.count, cases.write),
                "google-cloud-pubsub publish": (cases.count, lambda: cases.write("publish")),
            },
        ).values()
        bench.ratio(
            "Pub/Sub write, CPU to google-cloud-pubsub's",
            ours,
            peer,
            cpu,
            at_most=0.2,
            chart="Pub/Sub write / google-cloud-pubsub",
        )
    if bench.wants(title := "Pub/Sub: read and ack"):
        ours, peer, bare = bench.compare(
            title,
            {
                "ackline read --ack": (cases.count, cases.read),
                "google-cloud-pubsub subscribe": (cases.count, lambda: cases.read("subscribe")),
                "google-cloud-pubsub pull loop": (cases.count, lambda: cases.read("pull")),
            },
        ).values()
        bench.ratio(
            "Pub/Sub read, CPU to google-cloud-pubsub's",
            ours,
            peer,
            cpu,
            at_most=0.2,
            chart="Pub/Sub read / google-cloud-pubsub",
        )
        bench.ratio("Pub/Sub read, CPU to its bare pull loop's", ours, bare, cpu, at_most=0.2)
    bench.servers("down", "pubsub")
