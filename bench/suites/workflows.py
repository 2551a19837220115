"""A Temporal workflow that consumes 100 MB, beside the stock workflow stream on the same server."""

import functools
import itertools
import json
import sys
from collections.abc import Callable

from harness import ROOT, Bench, Sample, rate
from suites.kafka import Broker
from suites.python import install


def client(bench: Bench, case: str, count: int, *address: str) -> Sample:
    """Runs a case of `workflow_streams.py`, which times the writing and the consuming together."""
    script, temporal = ROOT / "bench/peers/workflow_streams.py", bench.env["ACKLINE_TEST_TEMPORAL"]
    usage = bench.run([sys.executable, script, case, temporal, bench.messages(count), *address])
    messages, wall, cpu, history = json.loads(usage.output.splitlines()[-1])
    return Sample(messages, wall, cpu, usage.peak_mib, {"history": history})


def compare(bench: Bench, title: str, fresh: Callable[[], str]) -> None:
    if not bench.wants(title):
        return
    # The stock stream keeps its messages in the history, which a server ends at 50 MB.
    count, stock_count = bench.scaled(500_000), bench.scaled(50_000)

    def ackline() -> Sample:
        address = fresh()
        sample = client(bench, "ackline", count, address)
        bench.run([bench.ackline, "delete", address, "--yes"])
        return sample

    peer = "the stock workflow stream"
    cases = {
        "ackline": (count, ackline),
        peer: (stock_count, lambda: client(bench, "stock", stock_count)),
    }
    ours, theirs = bench.compare(title, cases).values()
    bench.ratio(f"{title}: messages a second ÷ {peer}", ours, theirs, rate, at_least=10)
    histories = [sample.extra["history"] / 1e6 for sample in ours]
    bench.figure(f"{title}: MB of history", histories, at_most=1)


def run(bench: Bench) -> None:
    """Runs the suite."""
    install(bench)
    bench.servers("up", "temporal")
    names = (f"input-{number}" for number in itertools.count())
    compare(bench, "A workflow on the embedded log", lambda: next(names))
    broker = functools.cache(lambda: Broker(bench))
    compare(bench, "A workflow on Kafka", lambda: broker().address(broker().create()))
