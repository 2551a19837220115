"""Sends numbered messages through writers, a pipe and readers while things break, and checks them."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from campaign import Campaign, Goal, Result
from rig import Rig
from routes import ROUTES

LONG = {"embedded": 5_000_000, "kafka": 5_000_000}
"""The routes that get 500 faults, and their messages. The others get 100 faults and 20,000."""

RATES = {
    "embedded": 25_000,
    "embedded-shared": 5_000,
    "kafka": 20_000,
    "aws-fifo": 80,
    "temporal": 80,
}
"""Messages a second that a route can bear on two cores, where that is not 120."""

TITLES = (
    "Back end|Faults|Messages|Lost|Invented|Reordered|Duplicated|Hangs|Slowest recovery|Minutes"
)


def row(name: str, result: Result, minutes: float) -> str:
    """A line of the report."""
    counts = [result.faults.total(), result.messages, result.lost, result.invented]
    counts += [result.reordered, result.duplicated, result.hangs]
    cells = [name, *(f"{count:,}" for count in counts), f"{result.slowest_recovery:.0f} s"]
    return f"| {' | '.join(cells)} | {minutes:.1f} |"


def main() -> int:
    """The command line of `scripts/torture`."""
    parser = argparse.ArgumentParser("scripts/torture", description=__doc__)
    parser.add_argument("routes", nargs="*", help=f"any of {', '.join(ROUTES)}; all by default")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, help="at least this many; by default 500 or 100")
    parser.add_argument("--messages", type=int, help="at least this many; 5 million or 20,000")
    parser.add_argument("--rate", type=float, help="messages a second")
    parser.add_argument("--patience", type=float, default=120, help="seconds to catch up in")
    parser.add_argument("--minutes", type=float, default=45, help="the most for each back end")
    parser.add_argument(
        "--plant-early-ack",
        action="store_true",
        help="let readers ack before their work, and succeed only if the checker finds a loss",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.routes) - set(ROUTES):
        parser.error(f"no back end is named {', '.join(sorted(unknown))}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    programs, own_disk = Path(os.environ["TORTURE_PROGRAMS"]), "TORTURE_MOUNTS" in os.environ
    if not own_disk:
        print("No disk is filled, since `unshare --map-root-user --mount` is refused here.")

    rows, failed = [f"| {TITLES.replace('|', ' | ')} |", "|---" + "|--:" * 9 + "|"], False
    for name in arguments.routes or ROUTES:
        goal = Goal(
            faults=arguments.faults or (500 if name in LONG else 100),
            messages=arguments.messages or LONG.get(name, 20_000),
            rate=arguments.rate or RATES.get(name, 120),
            seed=arguments.seed,
            patience=arguments.patience,
            minutes=arguments.minutes,
            early_ack=arguments.plant_early_ack,
        )
        folder, start = Path(tempfile.mkdtemp(prefix=f"torture-{name}-")), time.monotonic()
        print(f"{name}: seed {goal.seed}, logs in {folder}", flush=True)
        with Rig(folder, programs, own_disk=own_disk) as rig:
            result = Campaign(rig, ROUTES[name](rig), goal).run()
        rows.append(row(name, result, (time.monotonic() - start) / 60))
        kinds = ", ".join(f"{kind} {count}" for kind, count in sorted(result.faults.items()))
        print(f"  {kinds}; clients that gave up with an error: {result.gave_up}")
        print(f"  the checker found: {', '.join(result.complaints) or 'nothing wrong'}", flush=True)
        if not result.lost if goal.early_ack else result.complaints:
            failed = True
        else:
            shutil.rmtree(folder)
    print("", *rows, sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
