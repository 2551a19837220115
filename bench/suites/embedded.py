"""The embedded log beside a plain file and beside Python's sqlite3.

The library and the peers time themselves, with their input in memory. The command is timed from
outside, so its figures include starting, and reading or writing a file.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count as counter
from pathlib import Path

from harness import RELEASE, ROOT, Bench, Sample, count_lines, cpu, rate, wall

FIRST_TIME_MS = 1_700_000_000_000
SEEKS = 200


class Cases:
    """The ways to move messages, each of which counts what it moved."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.streams = Path(bench.env["ACKLINE_DIR"])
        self.groups = (f"g{number}" for number in counter())
        self.clear()

    def clear(self) -> None:
        """Removes all data, and lets the disk finish with it."""
        shutil.rmtree(self.streams, ignore_errors=True)
        self.streams.mkdir()
        os.sync()

    def afresh(self, case: Callable[[], Sample]) -> Callable[[], Sample]:
        def run() -> Sample:
            self.clear()
            return case()

        return run

    def self_timed(self, *command: str | Path | int) -> Sample:
        usage = self.bench.run(command)
        return Sample(**json.loads(usage.output), peak_mib=usage.peak_mib)

    def library(self, *arguments: str | Path | int) -> Sample:
        return self.self_timed(RELEASE / "examples/embedded_bench", *arguments)

    def library_write(self, case: str, source: Path, *arguments: int) -> Sample:
        sample = self.library(case, "s", source, *arguments)
        return replace(sample, messages=min(sample.messages, self.stored("s")))

    def sqlite(self, action: str, argument: str | Path) -> Sample:
        peer = ROOT / "bench/peers/sqlite_queue.py"
        return self.self_timed(sys.executable, peer, action, self.streams / "db", argument)

    def stored(self, stream: str) -> int:
        """The messages that a stream holds intact."""
        report = self.bench.run([self.bench.ackline, "verify", stream, "--json"]).output
        return int(json.loads(report)["messages"])

    def command_write(self, stream: str, *arguments: str | Path) -> Sample:
        usage = self.bench.run([self.bench.ackline, "write", stream, *arguments])
        return usage.moved(self.stored(stream))

    def command_read(self, stream: str) -> Sample:
        """With no output, like the peer. What counts is what the group has acked."""
        group = next(self.groups)
        command: list[str | Path] = [self.bench.ackline, "read", stream, "-g", group, "--ack"]
        usage = self.bench.run(command, stdout=Path(os.devnull))
        info = json.loads(self.bench.run([self.bench.ackline, "info", stream, "--json"]).output)
        (acked,) = (g["shards"][0]["committed"] for g in info["groups"] if g["name"] == group)
        return usage.moved(acked)

    def command_read_into_pipe(self, stream: str) -> Sample:
        fifo = self.bench.folder / "pipe"
        fifo.unlink(missing_ok=True)
        os.mkfifo(fifo)
        command: list[str | Path] = [
            self.bench.ackline,
            "read",
            stream,
            "-g",
            next(self.groups),
            "--ack",
        ]
        with ThreadPoolExecutor(1) as other_end:
            lines = other_end.submit(count_lines, fifo)
            return self.bench.run(command, stdout=fifo).moved(lines.result())


def writing(bench: Bench, cases: Cases, title: str) -> None:
    count = bench.scaled(1_000_000)
    source = bench.messages(count)
    ways: dict[str, Callable[[], Sample]] = {
        "append, fdatasync each MiB": lambda: cases.library("append", cases.streams / "f", source),
        "library, send_many": lambda: cases.library_write("write", source),
        "command": lambda: cases.command_write("s", source),
        "sqlite3": lambda: cases.sqlite("write", source),
    }
    plain, library, command, sqlite = bench.compare(
        title, {name: (count, cases.afresh(way)) for name, way in ways.items()}
    ).values()
    for name, ours in [("library", library), ("command", command)]:
        bench.ratio(f"write rate, {name} / plain append", ours, plain, rate, at_least=0.7)
        chart = "Embedded log, write / SQLite" if name == "command" else None
        bench.ratio(f"write CPU, {name} / sqlite3", ours, sqlite, cpu, at_most=0.2, chart=chart)


def reading(bench: Bench, cases: Cases, title: str) -> None:
    count = bench.scaled(1_000_000)
    cases.command_write("s", bench.messages(count))
    cases.sqlite("write", bench.messages(count))
    ways: dict[str, Callable[[], Sample]] = {
        "sqlite3": lambda: cases.sqlite("read", next(cases.groups)),
        "library, by batch": lambda: cases.library("read", "s", next(cases.groups)),
        "library, by message": lambda: cases.library("read-each", "s", next(cases.groups)),
        "library, shared group": lambda: cases.library("read-shared", "s", next(cases.groups)),
        "command": lambda: cases.command_read("s"),
        "command, into a pipe": lambda: cases.command_read_into_pipe("s"),
    }
    samples = bench.compare(title, {name: (count, way) for name, way in ways.items()})
    sqlite = samples.pop("sqlite3")
    for name, ours in samples.items():
        target = 0.1 if name in ("library, by batch", "command") else None
        chart = "Embedded log, read into a pipe / SQLite" if "pipe" in name else None
        bench.ratio(f"read CPU, {name} / sqlite3", ours, sqlite, cpu, at_most=target, chart=chart)


def sending(bench: Bench, cases: Cases, title: str) -> None:
    few, many = bench.scaled(3_000), 64 * bench.scaled(1_000)
    lone, crowd = bench.messages(few), bench.messages(many)
    ways: dict[str, tuple[int, Callable[[], Sample]]] = {
        "append, fdatasync each": (
            few,
            lambda: cases.library("append-each", cases.streams / "f", lone),
        ),
        "send, 1 caller": (few, lambda: cases.library_write("send", lone, 1)),
        "send, 64 callers": (many, lambda: cases.library_write("send", crowd, 64)),
    }
    plain, one, sixty_four = bench.compare(
        title, {name: (count, cases.afresh(way)) for name, (count, way) in ways.items()}
    ).values()
    bench.ratio("time of a lone send / append and sync", one, plain, wall, at_most=1.5)
    bench.ratio("send rate, 64 callers / 1", sixty_four, one, rate, at_least=20)


def size(bench: Bench, cases: Cases, title: str) -> None:
    """Memory is steady from run to run, and the stream takes 2 GB, so it is written once."""
    small = bench.scaled(100_000)
    large = 100 * small
    timed = ("--time-field", "time", "--time-unit", "ms")
    cases.command_write("small", bench.messages(small), *timed)
    cases.command_write("medium", bench.messages(10 * small), *timed)
    source = bench.messages(large)
    written = cases.command_write("large", source, *timed)
    source.unlink()
    read = cases.command_read_into_pipe("large")
    if (written.messages, read.messages) != (large, large):
        raise RuntimeError(f"wrote {written.messages} and read {read.messages} of {large} messages")
    bench.figure(f"peak MiB, command writing {large:,}", [written.peak_mib], at_most=100)
    bench.figure(f"peak MiB, command reading {large:,}", [read.peak_mib], at_most=100)

    def seek(stream: str, count: int) -> Sample:
        times = [FIRST_TIME_MS + count * step // SEEKS for step in range(SEEKS)]
        return cases.library("seek", stream, *times)

    in_small, in_medium, in_large = bench.compare(
        title,
        {
            f"open and seek in {small:,}": (SEEKS, lambda: seek("small", small)),
            f"open and seek in {10 * small:,}": (SEEKS, lambda: seek("medium", 10 * small)),
            f"open and seek in {large:,}": (SEEKS, lambda: seek("large", large)),
        },
    ).values()
    # A seek reads one frame, and frames reach their full size only after a stream's first 16 MiB.
    bench.ratio("time to open and seek, 10 times the size", in_large, in_medium, wall, at_most=1.5)
    bench.ratio("time to open and seek, 100 times the size", in_large, in_small, wall)


def run(bench: Bench) -> None:
    cases = Cases(bench)
    for title, part in [
        ("Embedded: durable writing", writing),
        ("Embedded: reading with acks", reading),
        ("Embedded: single sends", sending),
        ("Embedded: a large stream", size),
    ]:
        if bench.wants(title):
            part(bench, cases, title)
            cases.clear()
