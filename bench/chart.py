"""Draws the figures that are marked for it, as bars of how many times a peer's efficiency."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure as Canvas

from harness import Figure

BAR, INK = "#2a6fb0", "#333333"


def draw(figures: list[Figure], path: Path) -> None:
    """The scale is logarithmic, and each whisker spans the rounds."""
    bars = sorted((figure.chart for figure in figures if figure.chart), key=lambda bar: bar[1])
    labels, values, lows, highs = zip(*bars, strict=True)
    # Text stays text, and equal figures give an equal file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ackline", "font.size": 10})
    canvas = Canvas(figsize=(8, 0.32 * len(bars) + 1), layout="constrained")
    axes = canvas.subplots()
    axes.barh(labels, [value - 1 for value in values], left=1, height=0.6, color=BAR)
    axes.hlines(labels, lows, highs, color=INK, linewidth=0.8)
    for label, value, high in zip(labels, values, highs, strict=True):
        text = f"{value:.0f}" if value >= 10 else f"{value:.1f}"
        axes.annotate(text, (max(high, 1), label), (4, 0), textcoords="offset points", va="center")
    axes.set_xscale("log")
    axes.set_xlim(min(*lows, 1), max(highs) * 1.4)
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100, 200) if tick <= max(highs) * 1.4]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.margins(y=0.01)
    axes.set_xlabel("ackline's work for each CPU-second, where the peer's is 1")
    axes.spines[["top", "right"]].set_visible(False)
    canvas.savefig(path, metadata={"Date": None, "Creator": None})
