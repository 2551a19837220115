"""Runs cases in alternating rounds, and reports the ratios between them.

A suite is a file in `suites/` with a function `run(bench: Bench) -> None`.
"""

import os
import shlex
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release"
MESSAGE_BYTES = 200


@dataclass(frozen=True)
class Sample:
    """One run of one case. `messages` is what it was seen to move, not what it was asked to."""

    messages: int
    wall: float
    cpu: float
    peak_mib: float = 0.0
    extra: Mapping[str, float] = field(default_factory=dict)


Metric = Callable[[Sample], float]


def rate(sample: Sample) -> float:
    """Messages a second."""
    return sample.messages / sample.wall


def cpu_rate(sample: Sample) -> float:
    """Messages a CPU-second."""
    return sample.messages / sample.cpu


def cpu(sample: Sample) -> float:
    """CPU-seconds a message."""
    return sample.cpu / sample.messages


def wall(sample: Sample) -> float:
    """Seconds a message."""
    return sample.wall / sample.messages


@dataclass(frozen=True)
class Usage:
    """What a process took, and what it printed if that was not sent to a file."""

    wall: float
    cpu: float
    peak_mib: float
    output: str

    def moved(self, messages: int) -> Sample:
        """The sample of a process that was seen to move this many messages."""
        return Sample(messages, self.wall, self.cpu, self.peak_mib)


@dataclass(frozen=True)
class Figure:
    """One row of the report."""

    name: str
    value: float
    low: float
    high: float
    at_least: float | None
    at_most: float | None
    peaks: Sequence[float] = ()
    """The peak MiB of the two sides of a ratio."""
    chart: tuple[str, float, float, float] | None = None
    """Its bar: a label, and the median, least and most of our work a CPU-second ÷ the peer's."""

    def __str__(self) -> str:
        target, met = "", True
        if self.at_least is not None:
            target, met = f"≥ {self.at_least:g}", self.value >= self.at_least
        if self.at_most is not None:
            target, met = f"≤ {self.at_most:g}", self.value <= self.at_most
        spread = f"{self.low:.3g} to {self.high:.3g}"
        peaks = " and ".join(f"{peak:.0f}" for peak in self.peaks)
        target += "" if met else ", missed"
        return f"| {self.name} | {self.value:.3g} | {spread} | {target} | {peaks} |"


def message(number: int) -> bytes:
    """A JSON object of exactly 200 bytes, with no line end."""
    head = (
        f'{{"id":{number},"time":{1_700_000_000_000 + number},"customer":"c{number % 997}",'
        f'"amount":{number % 10_000 / 100},"paid":{"true" if number % 3 else "false"},"note":"'
    )
    filler = f"{number * 0x9E3779B97F4A7C15 % 2**64:x} lorem ipsum " * 16
    return (head + filler[: MESSAGE_BYTES - len(head) - 2] + '"}').encode()


def count_lines(path: Path) -> int:
    """The number of line ends in a file."""
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))


class Bench:
    """What a suite runs its cases with."""

    def __init__(self, folder: Path, rounds: int, scale: float, only: str) -> None:
        self.folder = folder
        """An empty folder on a real disk, removed at the end."""
        self.ackline = RELEASE / "ackline"
        self.env = {**os.environ, "ACKLINE_DIR": str(folder / "streams")}
        self.env["ACKLINE_SERVERS_STATE"] = str(folder / "servers")
        self.figures: list[Figure] = []
        self._rounds, self._scale, self._only = rounds, scale, only

    def scaled(self, count: int) -> int:
        """A number of messages, made smaller by `--scale` for a quick look."""
        return max(1, int(count * self._scale))

    def wants(self, title: str) -> bool:
        """Whether `--only` lets the comparison with this title run."""
        return self._only in title

    def servers(self, *arguments: str) -> None:
        """Calls `scripts/servers`, and adds what it exports to `env`."""
        for line in self.run([ROOT / "scripts/servers", *arguments]).output.splitlines():
            name, _, value = shlex.split(line)[1].partition("=")
            self.env[name] = value

    def messages(self, count: int) -> Path:
        """A file of this many messages, one a line."""
        path = self.folder / f"messages-{count}.jsonl"
        if not path.exists():
            with path.open("wb") as file:
                file.writelines(message(number) + b"\n" for number in range(count))
        return path

    def run(
        self,
        command: Sequence[str | Path | int],
        *,
        stdin: Path | None = None,
        stdout: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Usage:
        """Runs a process to its end, and raises if it fails.

        The kernel counts this process's size towards the peak of a child, so a suite must stay small
        itself: peers belong in processes of their own.
        """
        arguments = [str(argument) for argument in command]
        output, errors = self.folder / "output", self.folder / "errors"
        with ExitStack() as files:
            streams = [
                files.enter_context(open(path, mode))
                for path, mode in [
                    (stdin or os.devnull, "rb"),
                    (stdout or output, "wb"),
                    (errors, "wb"),
                ]
            ]
            actions = [(os.POSIX_SPAWN_DUP2, file.fileno(), fd) for fd, file in enumerate(streams)]
            start = time.perf_counter()
            pid = os.posix_spawnp(
                arguments[0], arguments, {**self.env, **(env or {})}, file_actions=actions
            )
            _, status, usage = os.wait4(pid, 0)
            elapsed = time.perf_counter() - start
        if status:
            failure = subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), arguments)
            failure.add_note(errors.read_text(errors="replace")[-4000:])
            raise failure
        printed = "" if stdout else output.read_text()
        return Usage(elapsed, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, printed)

    def compare(
        self, title: str, cases: Mapping[str, tuple[int, Callable[[], Sample]]]
    ) -> dict[str, list[Sample]]:
        """Runs each case once a round, in alternating order.

        A case is the number of messages that it must move, and the function that moves them.
        """
        samples: dict[str, list[Sample]] = {name: [] for name in cases}
        for turn in range(self._rounds):
            for name in reversed(list(cases)) if turn % 2 else cases:
                expected, case = cases[name]
                sample = case()
                if sample.messages != expected:
                    raise RuntimeError(f"{name} moved {sample.messages} of {expected} messages")
                samples[name].append(sample)
        print(f"\n{title}")
        for name, runs in samples.items():
            per_second = statistics.median(map(rate, runs))
            per_cpu = statistics.median(map(cpu_rate, runs))
            peak = max(run.peak_mib for run in runs)
            print(
                f"  {name:44} {per_second:13,.0f}/s {per_cpu:13,.0f}/CPU-s {peak:6.0f} MiB",
                flush=True,
            )
        return samples

    def ratio(
        self,
        name: str,
        ours: Sequence[Sample],
        peer: Sequence[Sample],
        metric: Metric,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        chart: str | None = None,
    ) -> None:
        """Reports the median over the rounds of our metric divided by the peer's.

        With `chart`, the two are also a bar with that label.
        """
        ratios = [metric(a) / metric(b) for a, b in zip(ours, peer, strict=True)]
        peaks = [max(sample.peak_mib for sample in side) for side in (ours, peer)]
        self.figure(name, ratios, at_least=at_least, at_most=at_most, peaks=peaks * all(peaks))
        if chart:
            gains = [cpu_rate(a) / cpu_rate(b) for a, b in zip(ours, peer, strict=True)]
            bar = (chart, statistics.median(gains), min(gains), max(gains))
            self.figures[-1] = replace(self.figures[-1], chart=bar)

    def figure(
        self,
        name: str,
        values: Sequence[float],
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        peaks: Sequence[float] = (),
    ) -> None:
        """Reports the median of measured values, such as peak memory or requests a message."""
        median = statistics.median(values)
        self.figures.append(
            Figure(name, median, min(values), max(values), at_least, at_most, peaks)
        )
