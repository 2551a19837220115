"""Time windows: their cost in a longer stream, their delay, and a table beside confluent-kafka."""

import json
import sys

from harness import ROOT, Bench, Sample, count_lines, cpu, wall
from suites.kafka import PARTITIONS, Broker
from suites.python import install

CLIENTS = ROOT / "bench/peers/window_clients.py"
FIRST = 1_700_000_000_000
"""The time of the first message. The others follow a millisecond apart."""


def fill(bench: Bench, address: str, count: int, *options: str | int) -> str:
    bench.run([bench.ackline, "create", address, *options])
    bench.run([bench.ackline, "write", address, bench.messages(count), "--time-field", "time"])
    return address


def compare_lengths(
    bench: Bench, title: str, addresses: list[str], short: int, *flags: str
) -> None:
    """Reads the same tenth of the shorter stream from it, and from one ten times as long."""
    since, size, output = FIRST + short // 2, short // 10, bench.folder / "window"

    def window(address: str) -> Sample:
        span = ["--since", str(since), "--until", str(since + size)]
        usage = bench.run([bench.ackline, "window", address, *span, *flags], stdout=output)
        return usage.moved(count_lines(output))

    cases = {
        "in the shorter stream": (size, lambda: window(addresses[0])),
        "in the longer stream": (size, lambda: window(addresses[1])),
    }
    shorter, longer = bench.compare(title, cases).values()
    for name, metric in [("time", wall), ("CPU", cpu)]:
        label = f"{title}: {name} in a stream ten times as long ÷ in the shorter"
        bench.ratio(label, longer, shorter, metric, at_most=1.5)


def client(bench: Bench, *arguments: str | int) -> Sample:
    usage = bench.run([sys.executable, CLIENTS, *arguments])
    messages, seconds, cpu_seconds = json.loads(usage.output)
    return Sample(messages, seconds, cpu_seconds, usage.peak_mib)


def run(bench: Bench) -> None:
    install(bench)
    short = bench.scaled(300_000)
    counts = [short, short * 10]
    if bench.wants(title := "A window on the embedded log"):
        compare_lengths(bench, title, [fill(bench, f"s{n}", n) for n in counts], short)

    if bench.wants(title := "A live window on the embedded log"):
        delays = json.loads(bench.run([sys.executable, CLIENTS, "live_delays", "live", 20]).output)[
            0
        ]
        if len(delays) != 20:
            raise RuntimeError(f"only {len(delays)} of 20 windows were complete")
        bench.figure(f"{title}: ms after its last slot is sent", delays, at_most=50)

    if bench.wants(title := "A window on Kafka"):
        broker, forever = Broker(bench), ["--shards", str(PARTITIONS), "-Xcreate.retention.ms=-1"]
        addresses = [fill(bench, broker.address(f"t{n}"), n, *forever) for n in counts]
        compare_lengths(bench, title, addresses, short, "--lateness", "0")

        since, size = FIRST + counts[1] // 2, counts[1] // 3
        peer = ["confluent_rows", broker.hosts, f"t{counts[1]}", str(PARTITIONS)]
        cases = {
            "ackline": (
                size,
                lambda: client(bench, "ackline_table", addresses[1], since, since + size),
            ),
            "confluent-kafka": (size, lambda: client(bench, *peer, since, since + size)),
        }
        ours, theirs = bench.compare(f"{title}, to a table", cases).values()
        label = f"{title}, to a table: CPU ÷ confluent-kafka seek, read and json.loads"
        bench.ratio(label, ours, theirs, cpu, at_most=0.333)
