"""Runs benchmark suites beside their peers, prints one table of ratios, and draws a chart."""

import argparse
import importlib
import json
import tempfile
from dataclasses import asdict
from pathlib import Path

from harness import RELEASE, Bench, Figure

RESULTS = RELEASE.parent / "bench"


def main() -> None:
    """The command line of `scripts/bench`."""
    known = sorted(path.stem for path in Path(__file__).with_name("suites").glob("[a-z]*.py"))
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on each case's size")
    parser.add_argument("--only", default="", help="run only comparisons whose title holds this")
    parser.add_argument("--chart", type=Path, default=RESULTS / "speed.svg", help="where to draw")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(known):
        parser.error(f"no suite is named {', '.join(sorted(unknown))}")

    RESULTS.mkdir(exist_ok=True)
    rows = [
        "",
        "| Figure | Median | Range | Target | Peak MiB of each side |",
        "|---|--:|--:|---|--:|",
    ]
    for name in arguments.suites or known:
        # Beside the build, since the system's temporary folder may be in memory, where a sync is free.
        with tempfile.TemporaryDirectory(prefix="bench-", dir=RELEASE.parent) as folder:
            bench = Bench(Path(folder), arguments.rounds, arguments.scale, arguments.only)
            try:
                importlib.import_module(f"suites.{name}").run(bench)
            finally:
                bench.servers("down")
        rows += map(str, bench.figures)
        if arguments.scale == 1 and not arguments.only:
            (RESULTS / f"{name}.json").write_text(json.dumps(list(map(asdict, bench.figures))))
    print(*rows, sep="\n")

    kept = [
        Figure(**row) for file in RESULTS.glob("*.json") for row in json.loads(file.read_text())
    ]
    if any(figure.chart for figure in kept):
        # Imported last, since this process's size counts towards the peak of each case.
        importlib.import_module("chart").draw(kept, arguments.chart)
        print(f"\nThe chart of each suite's last whole run is in {arguments.chart}")


if __name__ == "__main__":
    main()
