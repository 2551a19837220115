"""What several test files use: streams with known content, a back end that can fail, and waits."""

import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import ackline

QUICK = ackline.RetryPolicy(base_delay=0.001, max_delay=0.005)


def fill(address, count, **options):
    with ackline.Writer(address) as writer:
        return writer.send_many([{"n": n} for n in range(count)], **options)


def values(address, **options):
    with ackline.Reader(address, **options) as reader:
        return [message.value for message in reader]


def numbers(messages):
    return [message.json()["n"] for message in messages]


def unacked(address, group="g"):
    """The numbers that a group of a log has yet to read."""
    with ackline.Reader(address, group=group, peek=True) as reader:
        return numbers(reader)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def start_script(code, *arguments):
    """Starts a Python program that can import this module."""
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code), *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish_script(process):
    try:
        out, err = process.communicate(timeout=100)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run_script(code, *arguments):
    return finish_script(start_script(code, *arguments))


class Sink(ackline.Backend):
    """Stores in a list while `open` is set, and refuses the values in `refused`."""

    name = "sink"

    def __init__(self, refused=(), *, open=True):
        self.refused, self.batches, self.open = set(refused), [], threading.Event()
        if open:
            self.open.set()

    @property
    def stored(self):
        return [record.value for batch in self.batches for record in batch]

    def send(self, records):
        assert self.open.wait(100)
        self.batches.append([record for record in records if record.value not in self.refused])
        refusal = ackline.RejectedError("not this one")
        return [refusal if record.value in self.refused else None for record in records]
