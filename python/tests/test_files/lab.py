"""A lab's config files, trees of files, and the programs of both tools."""

import contextlib
import random
import subprocess
import sys
from importlib.metadata import entry_points

from conftest import server

CONFIG = """\
# As a lab has it.
[broker]
bootstrap.servers = $ACKLINE_TEST_KAFKA

[producer]
batch.size       = 2000000
linger.ms        = 100
compression.type = lz4
key.serializer   = StringSerializer
value.serializer = DataFileChunkSerializer

[consumer]
group.id           = create_new
auto.offset.reset  = earliest
fetch.min.bytes    = 100000
enable.auto.commit = False
key.deserializer   = StringDeserializer
value.deserializer = DataFileChunkDeserializer
"""

OWN = {".ackline", "LOGS", "DataFileDownloadDirectory.log"}
ACKLINE = [sys.executable, "-m", "ackline"]


def command(*arguments):
    done = subprocess.run([*ACKLINE, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def config(folder, node=None):
    path = folder / f"{node or 'lab'}-site.config"
    path.write_text(CONFIG + (f"\n[kafkacrypto]\nnode_id = {node}\n" if node else ""))
    return path


def provision(folder, *nodes):
    """A config file for each of these new nodes."""
    command("keys", "provision", *nodes, "--dir", folder, "--brokers", server("ACKLINE_TEST_KAFKA"))
    return [config(folder, node) for node in nodes]


def topic_of(address):
    return address.rpartition("/")[2]


def plant(folder, files):
    """Writes files, each given as its content or as a number of random bytes."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            random.Random(name).randbytes(content) if type(content) is int else content
        )
    return folder


def tree(folder):
    """The files of a folder, without either tool's own."""
    found = {path.relative_to(folder): path for path in folder.rglob("*")}
    return {
        str(name): path.read_bytes()
        for name, path in found.items()
        if not OWN & set(name.parts) and path.is_file()
    }


@contextlib.contextmanager
def running(arguments, folder):
    """Runs a program until the block ends. What it prints shows if the test fails."""
    with subprocess.Popen(list(map(str, arguments)), stdin=subprocess.PIPE, cwd=folder) as process:
        try:
            yield process
        finally:
            process.kill()


def openmsistream(program, path, config, topic, *flags):
    [entry] = entry_points(group="console_scripts", name=program)
    start = f"import sys, {entry.module}; sys.exit({entry.module}.{entry.attr}())"
    arguments = [sys.executable, "-c", start, path, "--config", config]
    return running([*arguments, "--topic_name", topic, *flags], config.parent)
