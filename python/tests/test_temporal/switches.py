"""What a test shares with its workflows, past the sandbox."""

import collections
import os
import signal

failing: set[str] = set()
fatal: set[str] = set()
reached: collections.Counter[str] = collections.Counter()
text: dict[str, str] = {}


def reset():
    failing.clear()
    reached.clear()
    text.clear()


def pass_by(point):
    reached[point] += 1
    if point in fatal:
        os.kill(os.getpid(), signal.SIGKILL)
    if point in failing:
        raise RuntimeError(f"a bug at {point}")
