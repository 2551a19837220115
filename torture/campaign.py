"""One campaign: bursts of faults, after each of which every confirmed message must arrive."""

import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from checker import Checker
from faults import End, faults
from rig import Rig
from routes import Route

WRITERS, READERS = 2, 3
PAUSE_AFTER = 3
CLIENT = [sys.executable, str(Path(__file__).with_name("clients.py"))]


@dataclass(frozen=True)
class Goal:
    """How much a campaign does."""

    faults: int
    messages: int
    rate: float
    """Messages a second, from all writers."""
    seed: int
    patience: float
    """The seconds in which the clients must catch up after a burst."""
    minutes: float
    """After this it ends, and fails if it has not reached its counts."""
    early_ack: bool


@dataclass
class Result:
    """What a campaign did, and what the checker counted."""

    faults: Counter[str] = field(default_factory=Counter)
    messages: int = 0
    lost: int = 0
    duplicated: int = 0
    reordered: int = 0
    invented: int = 0
    hangs: int = 0
    crashes: int = 0
    gave_up: int = 0
    """Clients that ended with an error of their own, and were started again."""
    slowest_recovery: float = 0
    complaints: list[str] = field(default_factory=list)


class Campaign:
    """The faults and their order follow from the seed. Their timing against the work does not."""

    def __init__(self, rig: Rig, route: Route, goal: Goal) -> None:
        self.rig, self.route, self.goal = rig, route, goal
        self.chance, self.checker = random.Random(goal.seed), Checker(rig.folder, WRITERS)
        self.result, self.log = Result(), rig.folder / "faults.log"
        self._add_clients()
        self.faults = faults(rig, on_disk=route.on_disk)

    def _add_clients(self) -> None:
        rig, route = self.rig, self.route
        for index in range(WRITERS):
            flags = [f"--index={index}", f"--rate={self.goal.rate / WRITERS}"]
            flags += ["--dedupe"] * (route.dedupe and index == 0)
            rig.client(f"writer{index}", *CLIENT, "write", route.entry, rig.folder, *flags)
        group = ["--group=g", "--follow"]
        pipe, read = {
            "group": (group, ["--group=g"]),
            "shared": ([*group, "--shared"], ["--group=g", "--shared"]),
            "cursor": ([f"--cursor-file={rig.folder}/pipe.cursor", "--follow"], ["--cursor"]),
            "queue": ([], []),
        }[route.resume]
        rig.client("pipe", rig.ackline, "pipe", route.source, route.dest, *pipe)
        for index in range(1 if route.resume == "cursor" else READERS):
            flags = read + ["--early-ack"] * self.goal.early_ack
            rig.client(f"reader{index}", *CLIENT, "read", route.dest, rig.folder, *flags)

    def _note(self, text: str) -> None:
        with self.log.open("a") as log:
            print(time.strftime("%X"), text, file=log)

    def _wait(self, seconds: float, done: Callable[[], bool] = lambda: False) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            if time.monotonic() >= deadline:
                return False
            self.rig.tend()
            self.checker.update()
            time.sleep(0.03)
        return True

    def _burst(self) -> None:
        """Some faults that overlap. One in ten outlasts a lease or a group's session."""
        names, weights = list(self.faults), [weight for weight, _ in self.faults.values()]
        active: list[tuple[float, str, End]] = []

        def end_those_due() -> bool:
            for entry in [entry for entry in active if entry[0] <= time.monotonic()]:
                active.remove(entry)
                self.result.faults[entry[1]] += entry[2]()
            return not active

        for name in self.chance.choices(names, weights, k=self.chance.randint(3, 12)):
            long = self.chance.random() < 0.1 and bool(self.rig.servers)
            seconds = self.chance.uniform(4, 7) if long else self.chance.uniform(0.1, 1.2)
            self._note(f"{name}, {seconds:.1f} s")
            active.append(
                (time.monotonic() + seconds, name, self.faults[name][1](self.chance, seconds))
            )
            self._wait(self.chance.uniform(0, 0.7), lambda: end_those_due() and False)
        self._wait(60, end_those_due)

    def _catches_up(self) -> bool:
        """Whether every writer goes on, and all that is confirmed by then is handled."""
        checker, start = self.checker, time.monotonic()
        checker.update()
        before = checker.confirmed()

        def writing() -> bool:
            going = all(now > then for now, then in zip(checker.confirmed(), before, strict=True))
            return going and all(server.is_up() for server in self.rig.servers)

        if not self._wait(self.goal.patience, writing):
            return False
        if not self._arrives(checker.confirmed()):
            return False
        self._note(f"caught up in {time.monotonic() - start:.1f} s")
        self.result.slowest_recovery = max(self.result.slowest_recovery, time.monotonic() - start)
        return True

    def _arrives(self, counts: list[int]) -> bool:
        """Writers pause once it takes long, since an emulator gets slower as its backlog grows."""

        def arrived() -> bool:
            return not self.checker.missing(counts)

        if self._wait(PAUSE_AFTER, arrived):
            return True
        (pause := self.rig.folder / "pause").touch()
        self._wait(self.goal.patience, arrived)
        pause.unlink()
        return arrived()

    def _recovers(self) -> bool:
        """What new clients can still bring was not lost, but the old ones hung."""
        if self._catches_up():
            return True
        self._note("did not catch up; starting every client anew")
        for address in (self.route.source, self.route.dest):
            command = [str(self.rig.ackline), "info", address]
            with self.log.open("a") as log:
                subprocess.run(command, env=self.rig.env, stdout=log, stderr=log, check=False)
        for client in self.rig.clients:
            client.kill()
        recovered = self._catches_up()
        self.result.hangs += recovered
        return recovered

    def run(self) -> Result:
        """Runs until both counts are reached, the time is up, or something stays missing."""
        goal, result, checker = self.goal, self.result, self.checker
        deadline = time.monotonic() + goal.minutes * 60
        going = self._catches_up()
        result.slowest_recovery = 0

        def reached() -> bool:
            return (
                result.faults.total() >= goal.faults and sum(checker.confirmed()) >= goal.messages
            )

        while going and not reached() and time.monotonic() < deadline:
            self._burst()
            going = self._recovers()
        for writer in self.rig.clients:
            if writer.name.startswith("writer"):
                writer.kill(down_for=float("inf"))
        checker.update()
        self._arrives(checker.confirmed())

        result.messages, result.lost = (
            sum(checker.confirmed()),
            checker.missing(checker.confirmed()),
        )
        result.duplicated, result.invented = checker.duplicated, checker.invented
        result.reordered = checker.reordered
        for client in self.rig.clients:
            panics = client.log.read_text(errors="replace").count("panicked at")
            result.crashes += client.crashes + panics
            result.gave_up += client.gave_up
        wrong = {
            f"{result.lost} lost": result.lost,
            f"{result.invented} invented": result.invented,
            f"{result.reordered} reordered": result.reordered and self.route.ordered,
            f"{result.hangs} hangs": result.hangs,
            f"{result.crashes} crashes": result.crashes,
            "it ended short of its faults or messages": not reached() or not going,
        }
        result.complaints = [text for text, found in wrong.items() if found]
        return result
