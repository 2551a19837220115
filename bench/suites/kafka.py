"""Writing to and reading from a real Kafka broker, beside kcat and mq-bridge."""

import functools
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from harness import ROOT, Bench, Sample, cpu, cpu_rate, rate

PARTITIONS = 8
SAME_DURABILITY = ["-X", "acks=all", "-X", "enable.idempotence=true"]

Command = Sequence[str | Path | int]


class Broker:
    """The broker, and the cases that run on it. Each gets a new topic or a new group."""

    def __init__(self, bench: Bench) -> None:
        bench.env["KAFKA_JVM"] = "-Xms1g -Xmx1g"
        bench.servers("up", "kafka")
        self.bench = bench
        self.hosts = bench.env["ACKLINE_TEST_KAFKA"]
        self.count = bench.scaled(2_000_000)
        self.names = (f"bench-{number}" for number in itertools.count())

    @functools.cached_property
    def full(self) -> str:
        """A topic that holds `count` messages."""
        topic = self.create()
        self.bench.run(self.ackline_write(topic))
        return topic

    def address(self, topic: str) -> str:
        return f"kafka://{self.hosts}/{topic}"

    def create(self) -> str:
        topic = next(self.names)
        self.bench.run([self.bench.ackline, "create", self.address(topic), "--shards", PARTITIONS])
        return topic

    def stored(self, topic: str) -> int:
        info = self.bench.run([self.bench.ackline, "info", self.address(topic), "--json"])
        return int(json.loads(info.output)["messages"])

    def delete(self, topic: str) -> None:
        self.bench.run([self.bench.ackline, "delete", self.address(topic), "--yes"])

    def ackline_write(self, topic: str) -> Command:
        return [self.bench.ackline, "write", self.address(topic), self.bench.messages(self.count)]

    def ackline_read(self) -> Command:
        return [
            self.bench.ackline,
            "read",
            self.address(self.full),
            "-g",
            next(self.names),
            "--ack",
        ]

    def write(self, client: str) -> Sample:
        topic, messages = self.create(), self.bench.messages(self.count)
        kcat: Command = [
            "kcat",
            "-P",
            "-b",
            self.hosts,
            "-t",
            topic,
            *SAME_DURABILITY,
            "-l",
            messages,
        ]
        usage = self.bench.run(kcat if client == "kcat" else self.ackline_write(topic))
        sample = usage.moved(self.stored(topic))
        self.delete(topic)
        return sample

    def kcat_read(self) -> Command:
        group = ["-G", next(self.names), "-X", "auto.offset.reset=earliest"]
        return ["kcat", "-q", "-b", self.hosts, "-c", self.count, *group, self.full]

    def read(self, command: Command) -> Sample:
        """Reads into a pipe, since ackline would sync a file before each ack and kcat would not."""
        pipe = self.bench.folder / next(self.names)
        os.mkfifo(pipe)
        with subprocess.Popen(["wc", "-l", pipe], stdout=subprocess.PIPE) as counter:
            usage = self.bench.run(command, stdout=pipe)
            return usage.moved(int(counter.communicate()[0].split()[0]))

    def mq_bridge_read(self) -> Sample:
        script = ROOT / "bench/peers/mq_bridge_kafka.py"
        usage = self.bench.run(
            [sys.executable, script, self.hosts, self.full, next(self.names), self.count]
        )
        messages, wall, seconds = json.loads(usage.output)
        return Sample(messages, wall, seconds, usage.peak_mib)

    def stalled_peak_mib(self) -> float:
        """The memory of a reader whose output nobody takes, once it has stopped growing."""
        command = [str(argument) for argument in self.ackline_read()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=self.bench.env) as reader:
            assert reader.stdout is not None
            reader.stdout.readline()
            peaks: list[float] = []
            while len(peaks) < 6 or peaks[-1] > peaks[-6]:
                time.sleep(0.5)
                status = Path(f"/proc/{reader.pid}/status").read_text()
                peaks.append(int(status.partition("VmHWM:")[2].split()[0]) / 1024)
            reader.kill()
        return peaks[-1]

    def profile(self, verb: str, command: Command) -> None:
        """Reports how the CPU time of a command divides."""
        data = self.bench.folder / "perf.data"
        record: Command = ["perf", "record", "-q", "-F", 5000, "-o", data, "--"]
        self.bench.run([*record, *command], stdout=Path(os.devnull))
        samples = self.bench.run(["perf", "script", "-i", data, "-F", "comm,ip,sym,dso"]).output
        shares = Counter(map(owner, samples.splitlines()))
        for name, count in sorted(shares.items()):
            self.bench.figure(f"Kafka {verb}: % of CPU in {name}", [100 * count / shares.total()])


def owner(sample: str) -> str:
    """Whose work a line of `perf script` is."""
    if "::" in sample:
        return "ackline"
    if " rd_" in sample or sample.lstrip().startswith("rdk:"):
        return "librdkafka, with its system calls"
    return "libc and the kernel on ackline's threads"


def run(bench: Bench) -> None:
    """Runs the suite."""
    broker = Broker(bench)
    count = broker.count

    if bench.wants(title := "Kafka write"):
        cases = {
            "ackline write": (count, lambda: broker.write("ackline")),
            "kcat": (count, lambda: broker.write("kcat")),
        }
        ours, kcat = bench.compare(title, cases).values()
        bench.ratio(f"{title}: messages a second ÷ kcat", ours, kcat, rate, at_least=1)
        bench.ratio(
            f"{title}: messages a CPU-second ÷ kcat",
            ours,
            kcat,
            cpu_rate,
            at_least=1,
            chart=f"{title} / kcat",
        )

    if bench.wants(title := "Kafka read in a group"):
        cases = {
            "ackline read": (count, lambda: broker.read(broker.ackline_read())),
            "kcat": (count, lambda: broker.read(broker.kcat_read())),
            "mq-bridge": (count, broker.mq_bridge_read),
        }
        ours, kcat, bridge = bench.compare(title, cases).values()
        bench.ratio(f"{title}: messages a second ÷ kcat", ours, kcat, rate, at_least=1)
        bench.ratio(
            f"{title}: messages a CPU-second ÷ kcat",
            ours,
            kcat,
            cpu_rate,
            at_least=1,
            chart=f"{title} / kcat",
        )
        bench.ratio(f"{title}: CPU ÷ mq-bridge", ours, bridge, cpu, at_most=0.5)

    if bench.wants(title := "Kafka read with stalled output"):
        bench.figure(f"{title}: peak MiB", [broker.stalled_peak_mib()], at_most=150)

    if bench.wants("Kafka profile"):
        if shutil.which("perf"):
            broker.profile("write", broker.ackline_write(broker.create()))
            broker.profile("read", broker.ackline_read())
        else:
            print("\nKafka profile: not measured, since perf is not installed")
