"""Sending and receiving files on a real Kafka broker, beside OpenMSIStream.

Both read the same config files. ackline is timed as a whole command, start-up and syncs included.
OpenMSIStream is timed without its start-up, its group join, its key exchange and its closing.
A message here is a chunk: 512 KiB of a large file, or all of a small one.
"""

import contextlib
import filecmp
import functools
import itertools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import ROOT, Bench, Sample, Usage, cpu, rate

CHUNK = 512 << 10
PEER = "OpenMSIStream"
CONFIG = """\
[broker]
bootstrap.servers = $ACKLINE_TEST_KAFKA
[producer]
batch.size = 2000000
linger.ms = 100
compression.type = lz4
key.serializer = StringSerializer
value.serializer = DataFileChunkSerializer
[consumer]
group.id = create_new
auto.offset.reset = earliest
enable.auto.commit = False
fetch.min.bytes = 100000
key.deserializer = StringDeserializer
value.deserializer = DataFileChunkDeserializer
"""
NODES = ["ackline-up", "ackline-down", "peer-up", "peer-down"]


class Lab:
    """The broker, the config files and the cases. Each send gets a new topic."""

    def __init__(self, bench: Bench) -> None:
        bench.env["KAFKA_JVM"] = "-Xms1g -Xmx1g"
        bench.servers("up", "kafka")
        self.bench, self.hosts = bench, bench.env["ACKLINE_TEST_KAFKA"]
        self.names = (f"files-{os.getpid()}-{number}" for number in itertools.count())
        self.out = bench.folder / "received"
        self.ackline("keys", "provision", *NODES, "--dir", bench.folder, "--brokers", self.hosts)

    def ackline(self, *arguments: str | Path | int) -> Usage:
        return self.bench.run([self.bench.ackline, *arguments])

    def peer(self, task: str, config: Path, topic: str, path: Path, count: int) -> Usage:
        script = ROOT / "bench/peers/openmsistream_files.py"
        usage = self.bench.run([sys.executable, script, task, config, topic, path, count])
        wall, seconds = map(float, usage.output.split()[-2:])
        return Usage(wall, seconds, usage.peak_mib, "")

    def config(self, node: str, encrypted: bool) -> Path:
        path = self.bench.folder / f"{node}-{'encrypted' if encrypted else 'plain'}.config"
        path.write_text(CONFIG + (f"[kafkacrypto]\nnode_id = {node}\n" if encrypted else ""))
        return path

    @contextlib.contextmanager
    def topic(self) -> Iterator[str]:
        """A new topic, with those that KafkaCrypto needs beside it."""
        topic = next(self.names)
        self.ackline("create", self.address(topic), "--shards", 8)
        for suffix in (".reqs", ".keys", ".subs"):
            self.ackline("create", self.address(topic + suffix))
        yield topic
        self.ackline("delete", self.address(topic), "--yes")

    def address(self, topic: str) -> str:
        return f"kafka://{self.hosts}/{topic}"

    def stored(self, topic: str) -> int:
        return int(
            json.loads(self.ackline("info", self.address(topic), "--json").output)["messages"]
        )

    def large(self, chunks: int) -> Path:
        """A folder with one file of random bytes."""
        folder = self.bench.folder / f"large-{chunks}"
        folder.mkdir()
        with (folder / "frames.raw").open("wb") as file:
            file.writelines(os.urandom(CHUNK) for _ in range(chunks))
        return folder

    def small(self, count: int) -> Path:
        folder = self.bench.folder / f"small-{count}"
        folder.mkdir()
        for number in range(count):
            (folder / f"scan-{number}.dat").write_bytes(os.urandom(1000))
        return folder

    def fill(self, topic: str, source: Path, encrypted: bool) -> Usage:
        config = self.config("ackline-up", encrypted)
        flags = ["--again", "--settle", "0s", *(["--serve-for", "0s"] if encrypted else [])]
        return self.ackline("files", "send", source, topic, "--config", config, *flags)

    def send(self, source: Path, encrypted: bool) -> Sample:
        with self.topic() as topic:
            return self.fill(topic, source, encrypted).moved(self.stored(topic))

    def peer_send(self, source: Path, encrypted: bool) -> Sample:
        with self.topic() as topic:
            config = self.config("peer-up", encrypted)
            usage = self.peer("upload", config, topic, source / "frames.raw", 0)
            return usage.moved(self.stored(topic) - 1)

    def peer_send_small(self, count: int) -> Sample:
        source = self.small(count + 1)
        with self.topic() as topic:
            usage = self.peer("upload-tree", self.config("peer-up", False), topic, source, count)
            shutil.rmtree(source)
            return usage.moved(self.stored(topic) - 1)

    def receive(self, client: str, topic: str, source: Path, encrypted: bool) -> Sample:
        count = self.stored(topic)
        if client == PEER:
            usage = self.peer(
                "download", self.config("peer-down", encrypted), topic, self.out, count
            )
        else:
            config = self.config("ackline-down", encrypted)
            usage = self.ackline("files", "receive", topic, self.out, "--config", config)
        same, _, _ = filecmp.cmpfiles(source, self.out, os.listdir(source), shallow=False)
        shutil.rmtree(self.out)
        return usage.moved(sum(-(-(source / name).stat().st_size // CHUNK) for name in same))

    @contextlib.contextmanager
    def filled(self, source: Path, encrypted: bool) -> Iterator[str]:
        """A topic with these files, whose keys are being served."""
        with self.topic() as topic, contextlib.ExitStack() as stack:
            self.fill(topic, source, encrypted)
            if encrypted:
                config = self.config("ackline-up", encrypted)
                command = [self.bench.ackline, "keys", "serve", topic, "--config", config]
                server = subprocess.Popen(command, env=self.bench.env, stderr=subprocess.DEVNULL)
                stack.enter_context(server)
                stack.callback(server.terminate)
                # The peer's key exchange is not timed either.
                self.receive("ackline", topic, source, encrypted)
            yield topic


def report_large(bench: Bench, title: str, runs: dict[str, list[Sample]]) -> None:
    ours, theirs = runs["ackline"], runs[PEER]
    bench.ratio(f"{title}: rate, to {PEER}", ours, theirs, rate, at_least=1.5)
    bench.ratio(f"{title}: CPU, to {PEER}", ours, theirs, cpu, at_most=1, chart=f"{title} / {PEER}")
    bench.figure(f"{title}: MB/s", [rate(run) * CHUNK / 1e6 for run in ours])


def large_file(lab: Lab) -> None:
    bench, chunks = lab.bench, lab.bench.scaled(640)
    source = lab.large(chunks)
    for encrypted, kind in [(False, "plain"), (True, "encrypted")]:
        if bench.wants(title := f"Sending a large file, {kind}"):
            sends = {"ackline": lab.send, PEER: lab.peer_send}
            cases = {
                name: (chunks, functools.partial(send, source, encrypted))
                for name, send in sends.items()
            }
            report_large(bench, title, bench.compare(title, cases))
        if bench.wants(title := f"Receiving a large file, {kind}"):
            with lab.filled(source, encrypted) as topic:
                cases = {
                    name: (chunks, functools.partial(lab.receive, name, topic, source, encrypted))
                    for name in ("ackline", PEER)
                }
                report_large(bench, title, bench.compare(title, cases))
    shutil.rmtree(source)


def small_files(lab: Lab) -> None:
    bench, count = lab.bench, lab.bench.scaled(4000)
    source = lab.small(count)
    if bench.wants(title := "Sending files of 1 kB"):
        # As many would take the peer minutes.
        few = max(1, count // 40)
        cases = {
            "ackline": (count, functools.partial(lab.send, source, False)),
            PEER: (few, functools.partial(lab.peer_send_small, few)),
        }
        runs = bench.compare(title, cases)
        bench.ratio(f"{title}: rate, to {PEER}", runs["ackline"], runs[PEER], rate, at_least=50)
        bench.figure(f"{title}: files a second", [rate(run) for run in runs["ackline"]])
    if bench.wants(title := "Receiving files of 1 kB"):
        with lab.filled(source, False) as topic:
            cases = {
                name: (count, functools.partial(lab.receive, name, topic, source, False))
                for name in ("ackline", PEER)
            }
            runs = bench.compare(title, cases)
        bench.ratio(f"{title}: rate, to {PEER}", runs["ackline"], runs[PEER], rate)
        bench.figure(f"{title}: files a second", [rate(run) for run in runs["ackline"]])


def memory(lab: Lab) -> None:
    """Once, whatever the rounds."""
    bench, chunks = lab.bench, lab.bench.scaled(4096)
    if not bench.wants(title := "Peak memory for a 2 GiB file"):
        return
    source = lab.large(chunks)
    with lab.topic() as topic:
        sending = lab.fill(topic, source, False)
        receiving = lab.receive("ackline", topic, source, False)
    if receiving.messages != chunks:
        raise RuntimeError("the 2 GiB file did not arrive as it was sent")
    bench.figure(f"{title}: sending, MiB", [sending.peak_mib], at_most=150)
    bench.figure(f"{title}: receiving, MiB", [receiving.peak_mib], at_most=150)


def run(bench: Bench) -> None:
    """All the comparisons."""
    lab = Lab(bench)
    large_file(lab)
    small_files(lab)
    memory(lab)
