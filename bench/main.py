"""Runs benchmark suites beside their peers, and prints one table of ratios."""

import argparse
import importlib
import tempfile
from pathlib import Path

from harness import RELEASE, Bench


def main() -> None:
    """The command line of `scripts/bench`."""
    known = sorted(path.stem for path in Path(__file__).with_name("suites").glob("[a-z]*.py"))
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on each case's size")
    parser.add_argument("--only", default="", help="run only comparisons whose title holds this")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(known):
        parser.error(f"no suite is named {', '.join(sorted(unknown))}")

    rows = ["", "| Figure | Median | Range | Target |", "|---|--:|--:|---|"]
    for name in arguments.suites or known:
        # Beside the build, since the system's temporary folder may be in memory, where a sync is free.
        with tempfile.TemporaryDirectory(prefix="bench-", dir=RELEASE.parent) as folder:
            bench = Bench(Path(folder), arguments.rounds, arguments.scale, arguments.only)
            try:
                importlib.import_module(f"suites.{name}").run(bench)
            finally:
                bench.servers("down")
            rows += map(str, bench.figures)
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
