"""Each job of the command at its usual size and at ten times that, once.

Ten times the work may take ten times the CPU, give or take the machine's drift. Memory should not
grow at all, but for a window, which is held whole.
"""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness import Bench, Usage
from suites.kafka import Broker

Jobs = Iterator[tuple[str, Usage]]
NOWHERE = Path(os.devnull)


def command(bench: Bench, *arguments: str | Path | int, into: Path = NOWHERE) -> Usage:
    return bench.run([bench.ackline, *arguments], stdout=into)


def expect(bench: Bench, address: str, count: int) -> None:
    stored = json.loads(bench.run([bench.ackline, "info", address, "--json"]).output)["messages"]
    if stored != count:
        raise RuntimeError(f"{address} holds {stored} of {count} messages")


def streams(bench: Bench, broker: Broker, factor: int) -> Jobs:
    count, history = factor * bench.scaled(1_000_000), bench.folder / f"history{factor}"
    yield "write", command(bench, "write", "s", source := bench.messages(count))
    source.unlink()
    yield "read with acks", command(bench, "read", "s", "-g", "g", "--ack")
    yield "read with --record", command(bench, "read", "s", "--record", history)
    yield "replay", command(bench, "replay", history)
    topic = broker.create()
    yield "pipe to Kafka", command(bench, "pipe", "s", broker.address(topic), "-g", "out")
    yield "pipe from Kafka", command(bench, "pipe", broker.address(topic), "back", "-g", topic)
    expect(bench, "back", count)
    broker.delete(topic)


def tables(bench: Bench, factor: int) -> Jobs:
    count = factor * bench.scaled(200_000)
    command(bench, "write", "t", bench.messages(count), "--time-field", "time")
    for kind in ("csv", "parquet", "envelope"):
        file = bench.folder / f"table.{kind}"
        yield f"read as {kind}", command(bench, "read", "t", "--format", kind, into=file)
        yield f"write from {kind}", command(bench, "write", kind, "--format", kind, file)
        expect(bench, kind, count)
    yield "window", command(bench, "window", "t", "--since", "2023-01-01", "--until", "2024-01-01")


def files(bench: Bench, factor: int) -> Jobs:
    count = factor * bench.scaled(2_000)
    source, target = bench.folder / f"from{factor}", bench.folder / f"to{factor}"
    for number in range(count):
        (source / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (source / str(number // 100) / f"{number}.dat").write_bytes(os.urandom(1_000))
    yield "files send", command(bench, "files", "send", source, "f", "--settle", "0s")
    yield "files receive", command(bench, "files", "receive", "f", target)
    if (found := sum(1 for _ in target.glob("[0-9]*/*.dat"))) != count:
        raise RuntimeError(f"received {found} of {count} files")


def run(bench: Bench) -> None:
    """Runs the suite."""
    if not bench.wants("Scaling"):
        return
    broker = Broker(bench)

    def jobs(factor: int) -> dict[str, Usage]:
        shutil.rmtree(bench.env["ACKLINE_DIR"], ignore_errors=True)
        parts = [streams(bench, broker, factor), tables(bench, factor), files(bench, factor)]
        return {name: usage for part in parts for name, usage in part}

    usual, large = jobs(1), jobs(10)
    for name, small in usual.items():
        ratios = [large[name].cpu / small.cpu]
        peaks = (large[name].peak_mib, small.peak_mib)
        bench.figure(
            f"Scaling, {name}: CPU at ten times the size ÷ at the usual",
            ratios,
            at_most=13,
            peaks=peaks,
        )
