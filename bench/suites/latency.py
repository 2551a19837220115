"""The delay from a durable send in one Python process to its reader in another."""

import dataclasses
import itertools
import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from harness import ROOT, Bench, Sample
from suites.kafka import Broker
from suites.python import install


def run(bench: Bench) -> None:
    """Runs the suite."""
    install(bench)
    count, names = bench.scaled(1_500), (f"s{number}" for number in itertools.count())

    def case(client: str, *place: str | Path) -> Sample:
        script = ROOT / "bench/peers/latency_clients.py"
        usage = bench.run([sys.executable, script, client, count, *place])
        delays = json.loads(usage.output)
        cuts = statistics.quantiles(delays, n=100)
        return dataclasses.replace(
            usage.moved(len(delays)), extra={"p50": cuts[49], "p99": cuts[98]}
        )

    def compare(
        title: str, peer: str, ours: Callable[[], Sample], theirs: Callable[[], Sample]
    ) -> None:
        samples = bench.compare(title, {"ackline": (count, ours), peer: (count, theirs)})
        for cut in ("p50", "p99"):

            def delay(sample: Sample, cut: str = cut) -> float:
                return sample.extra[cut]

            bench.figure(f"{title}: {cut}, ms", list(map(delay, samples["ackline"])))
            bench.ratio(f"{title}: {cut} ÷ {peer}", samples["ackline"], samples[peer], delay)

    if bench.wants(title := "Latency on the embedded log"):
        compare(
            title,
            "SQLite polled each ms",
            lambda: case("ackline", next(names)),
            lambda: case("sqlite", bench.folder / next(names)),
        )
    if bench.wants(title := "Latency on Kafka"):
        broker = Broker(bench)
        compare(
            title,
            "confluent-kafka",
            lambda: case("ackline", broker.address(broker.create())),
            lambda: case("confluent", broker.hosts, broker.create()),
        )
