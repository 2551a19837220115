"""What a test shares with its workflows, past the sandbox."""

import collections

failing: set[str] = set()
reached: collections.Counter[str] = collections.Counter()
text: dict[str, str] = {}


def reset():
    failing.clear()
    reached.clear()
    text.clear()


def pass_by(point):
    reached[point] += 1
    if point in failing:
        raise RuntimeError(f"a bug at {point}")
