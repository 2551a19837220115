"""A folder with keys, the command, and the released `kafkacrypto` package as a peer."""

import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import ackline
from ackline import crypto

COMMAND = [sys.executable, "-m", "ackline"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def key():
    crypto.new_key_file("lab.key")
    return "lab.key"


@pytest.fixture
def command():
    """Runs the command, which must end with `status`."""

    def run(*arguments, given="", status=0):
        options = {"input": given, "capture_output": True, "text": True, "timeout": 100}
        result = subprocess.run([*COMMAND, *map(str, arguments)], **options)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture
def start(tmp_path):
    """Starts a program that is killed at the test's end, with its standard error in `.log`."""
    started = []

    def begin(*arguments):
        log = tmp_path / f"{len(started)}.log"
        with log.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            process = subprocess.Popen(list(map(str, arguments)), text=True, **pipes)
        process.log = log
        started.append(process)
        return process

    yield begin
    for process in started:
        with process:
            process.kill()


class Site:
    """A root of trust, and a root topic of its own on the test cluster."""

    def __init__(self, brokers, start):
        self.brokers, self._start = brokers, start
        self.root = f"kc{uuid.uuid4().hex[:12]}"
        self.topic = f"{self.root}.data"
        self.address = f"kafka://{brokers}/{self.topic}"
        self.create(self.root)

    def create(self, root):
        # Several partitions for the key topics, of which KafkaCrypto reads only the first.
        for ending, shards in {"data": 1, "reqs": 4, "subs": 4, "keys": 4}.items():
            ackline.Stream(f"kafka://{self.brokers}/{root}.{ending}").create(shards=shards)

    def node(self, name, **spec):
        return crypto.provision(name, brokers=self.brokers, **spec)

    def peer(self, *arguments):
        """Starts `peer.py`, and gives it with what it printed before it was ready."""
        script = Path(__file__).with_name("peer.py")
        process = self._start(sys.executable, script, *arguments)
        lines = []
        while (line := process.stdout.readline()) != "ready\n":
            assert line, process.log.read_text()
            lines.append(line.rstrip())
        return process, lines


@pytest.fixture
def site(kafka, start):
    return Site(kafka.split("/")[2], start)
