"""Copying a Kafka topic to another and to a file, beside an mq-bridge route.

mq-bridge does not sync its file, which is its default. ackline syncs before each ack.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from harness import MESSAGE_BYTES, ROOT, Bench, Sample, count_lines, cpu_rate
from suites.kafka import Broker

DURABLE = [["acks", "all"], ["enable.idempotence", "true"], ["compression.type", "none"]]


class Cases:
    """Each reads the full topic in a new group."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.broker = bench, Broker(bench)
        self.file = bench.folder / "copy"

    def route(self, output: dict[str, Any], copied: Callable[[], int]) -> Sample:
        """A route has no end of its own, so it is stopped once all has arrived."""
        broker = self.broker
        source = {"url": broker.hosts, "topic": broker.full, "group_id": next(broker.names)}
        config = json.dumps({"input": {"kafka": source}, "output": output})
        command = [sys.executable, str(ROOT / "bench/peers/mq_bridge_route.py"), config]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:
            assert peer.stdout
            peer.stdout.readline()
            start = time.perf_counter()
            while copied() < broker.count and time.perf_counter() < start + 300:
                time.sleep(0.2)
            wall = time.perf_counter() - start
            return Sample(copied(), wall, *json.loads(peer.communicate()[0]))

    def to_kafka(self, ours: bool) -> Sample:
        broker, topic = self.broker, self.broker.create()
        if ours:
            streams = [broker.address(broker.full), broker.address(topic)]
            usage = self.bench.run([self.bench.ackline, "pipe", *streams, "-g", next(broker.names)])
            sample = usage.moved(broker.stored(topic))
        else:
            output = {"url": broker.hosts, "topic": topic, "producer_options": DURABLE}
            sample = self.route({"kafka": output}, lambda: broker.stored(topic))
        broker.delete(topic)
        return sample

    def to_file(self, ours: bool) -> Sample:
        self.file.write_bytes(b"")
        if ours:
            usage = self.bench.run(self.broker.ackline_read(), stdout=self.file)
            return usage.moved(count_lines(self.file))
        output = {"file": {"path": str(self.file), "format": "raw"}}
        return self.route(output, lambda: self.file.stat().st_size // (MESSAGE_BYTES + 1))


def run(bench: Bench) -> None:
    """Runs the suite."""
    cases = Cases(bench)

    def compare(title: str, case: Callable[[bool], Sample]) -> None:
        if bench.wants(title):
            count = cases.broker.count
            ways = {
                "ackline": (count, lambda: case(True)),
                "mq-bridge": (count, lambda: case(False)),
            }
            ours, peer = bench.compare(title, ways).values()
            name = f"{title}: messages a CPU-second ÷ mq-bridge"
            bench.ratio(name, ours, peer, cpu_rate, at_least=2, chart=f"{title} / mq-bridge")

    compare("Kafka to Kafka", cases.to_kafka)
    compare("Kafka to a file", cases.to_file)
