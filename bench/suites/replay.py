"""A group's reader with a history beside the same reader without one, and then its replay.

The reader does nothing with its messages but ack them, so recording has no work to hide behind.
"""

import itertools
import os
from pathlib import Path

from harness import MESSAGE_BYTES, RELEASE, Bench, Sample, cpu, rate
from suites.kafka import Broker

WHOLE_BATCHES = 1 << 30
groups = (f"replay-{number}" for number in itertools.count())


def measure(bench: Bench, title: str, address: str, count: int, most: int) -> None:
    history = bench.folder / "run.history"

    def case(*arguments: str | Path) -> Sample:
        usage = bench.run([RELEASE / "examples/replay_bench", address, most, *arguments])
        messages, seconds = usage.output.split()
        return Sample(int(messages), float(seconds), usage.cpu, usage.peak_mib)

    sizes = []

    def record() -> Sample:
        history.unlink(missing_ok=True)
        sample = case("read", next(groups), history)
        sizes.append(100 * history.stat().st_size / (count * MESSAGE_BYTES))
        return sample

    cases = {
        "not recording": (count, lambda: case("read", next(groups))),
        "recording": (count, record),
        "replaying": (count, lambda: case("replay", history)),
    }
    plain, recording, replaying = bench.compare(title, cases).values()
    history.unlink()
    aim = 0.8 if most == WHOLE_BATCHES else None
    bench.ratio(f"{title}: rate ÷ not recording", recording, plain, rate, at_least=aim)
    bench.ratio(f"{title}: CPU ÷ not recording", recording, plain, cpu)
    bench.figure(f"{title}: history as a percentage of the data", sizes, at_most=1)
    bench.ratio(f"{title}: rate of its replay ÷ not recording", replaying, plain, rate)


def run(bench: Bench) -> None:
    part, parts = bench.scaled(1_000_000), 5
    ways = {
        "Recording the embedded log by batch": WHOLE_BATCHES,
        "Recording the embedded log by message": 1,
    }
    if any(map(bench.wants, ways)):
        bench.run([bench.ackline, "write", "recorded", *[bench.messages(part)] * parts])
        os.sync()
    for title in filter(bench.wants, ways):
        measure(bench, title, "recorded", part * parts, ways[title])

    if bench.wants(title := "Recording Kafka by batch"):
        broker = Broker(bench)
        topic = broker.create()
        bench.run([bench.ackline, "write", broker.address(topic), *[bench.messages(part)] * 2])
        measure(bench, title, broker.address(topic), part * 2, WHOLE_BATCHES)
        broker.delete(topic)
