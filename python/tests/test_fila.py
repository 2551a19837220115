"""Fila through the package and the command, and beside its own released client."""

import asyncio
import json
import re
import subprocess
import sys
import uuid
from itertools import islice
from pathlib import Path

import fila
import pytest
from conftest import server
from support import QUICK, eventually, fill, numbers, run_script

import ackline
from ackline import aio

BY_KEY = 'function on_enqueue(msg) return { fairness_key = msg.headers["ackline-key"] } end'


def dead_for(reason):
    return f"""function on_failure(msg)
        if msg.error == "{reason}" then return {{ action = "dlq" }} end
        return {{ action = "retry" }} end"""


@pytest.fixture(params=["ACKLINE_TEST_FILA", "ACKLINE_TEST_FILA_BATCH", "ACKLINE_TEST_FILA_BINARY"])
def queue(request):
    """The address of a queue that does not exist yet."""
    return f"fila://{server(request.param)}/py-{uuid.uuid4().hex[:12]}"


def depths(queue):
    return [ackline.Stream(queue + end).info().messages for end in ("", ".dlq")]


def command(*arguments, stdin="", status=0):
    result = subprocess.run(
        [sys.executable, "-m", "ackline", *arguments],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert result.returncode == status, result.stderr
    return result


def test_reasons_attempts_and_fairness_keys_are_exposed(queue):
    ackline.Stream(queue, on_enqueue=BY_KEY, on_failure=dead_for("bad")).create()
    fill(queue, 1, key="acme")
    with ackline.Reader(queue) as reader:
        first = next(reader)
        first.nack(0, reason="busy")
        again = next(reader.batches())
        seen = [(each.fairness_key, each.attempt) for each in (first, *again)]
        again.nack(reason="bad")
    assert seen == [("acme", 1), ("acme", 2)]
    assert depths(queue) == [0, 1]


def test_a_reason_given_in_a_run_is_the_cause_of_its_dead_letter(queue):
    ackline.Stream(queue).create()
    fill(queue, 1)
    with ackline.Reader(queue, limit=1) as reader:
        settings = {"max_attempts": 2, "backoff": QUICK, "dead_letter": queue + ".dlq"}
        reader.run(lambda message: message.nack(reason="no stock"), **settings)
    with ackline.Reader(queue + ".dlq") as reader:
        letter = next(reader)
        letter.ack()
    assert letter.header("ackline-dead-cause") == b"no stock"


def test_a_cancelled_read_nacks_nothing(queue):
    ackline.Stream(queue, on_failure=dead_for("nacked")).create()
    fill(queue, 3)

    async def read():
        async with aio.Reader(queue, idle=60) as reader:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(reader.read_all(), 2)
            messages = [await asyncio.wait_for(anext(reader), 20) for _ in range(3)]
            for message in messages:
                message.ack()
            return messages

    assert sorted(numbers(asyncio.run(read()))) == [0, 1, 2]
    assert depths(queue) == [0, 0]


def test_the_command_makes_fills_reads_and_deletes_a_queue(queue, tmp_path):
    assert "ackline create" in command("read", queue, "--ack", status=1).stderr
    (tmp_path / "hook.lua").write_text(BY_KEY + "\n")
    hook = f"on_enqueue=${{file:{tmp_path}/hook.lua}}"
    command("create", queue, "-X", hook, "-X", "visibility_timeout=2s")
    command("write", queue, "-k", "acme", stdin="a\nb\n")
    assert queue + ".dlq" in command("ls", queue.rpartition("/")[0]).stdout
    assert json.loads(command("info", queue, "--json").stdout)["messages"] == 2

    first = command("read", queue, "--ack", "-n", "1", "-J").stdout
    assert json.loads(first)["fairness_key"] == "acme"
    command("write", "copy", "-J", stdin=first)
    show = "echo $(cat) $ACKLINE_FAIRNESS_KEY $((ACKLINE_ATTEMPT > 1))"
    other, key, repeated = command("read", queue, "-n", "1", "--exec", show).stdout.split()
    assert ({json.loads(first)["value"], other}, key, repeated) == ({"a", "b"}, "acme", "1")

    huge = command("write", queue, "--format", "raw", stdin="x" * (16 << 20), status=1)
    assert "Fila server's limit" in huge.stderr
    command("delete", queue, "--yes")
    command("info", queue, status=1)


def test_a_command_that_keeps_failing_nacks_with_its_exit_status(queue):
    command("create", queue, "-X", "on_failure=" + dead_for("exit status 3"))
    command("write", queue, stdin="a\nb\nc\n")
    failed = command("read", queue, "--exec", "exit 3", "--max-attempts", "2", status=1)
    assert "release=nack" in failed.stderr
    assert depths(queue) == [2, 1]


def test_filas_own_client_and_ours_read_each_other():
    host, name = server("ACKLINE_TEST_FILA"), f"py-{uuid.uuid4().hex[:12]}"
    queue = f"fila://{host}/{name}"
    ackline.Stream(queue, on_enqueue=BY_KEY).create()
    with fila.Client(host) as client:
        with pytest.raises(fila.QueueNotFoundError):
            client.enqueue("missing", None, b"")
        sent = client.enqueue(name, {"trace": "ü"}, b"\xfftheirs")
        with ackline.Reader(queue, limit=1) as reader:
            (message,) = reader
            message.ack()
        assert (message.id, message.value) == (sent, b"\xfftheirs")
        assert message.headers == [("trace", "ü".encode())]
        eventually(lambda: ackline.Stream(queue).info().details["consumers"] == "0")

        with ackline.Writer(queue) as writer:
            writer.send(b"ours", key="acme", headers={"trace": "1"})
        deliveries = client.consume(name)
        first = next(deliveries)
        assert (first.payload, first.fairness_key, first.attempt_count) == (b"ours", "acme", 0)
        assert first.headers == {"ackline-key": "acme", "trace": "1"}
        client.nack(name, first.id, "later")
        second = next(deliveries)
        assert (second.id, second.attempt_count) == (first.id, 1)
        client.ack(name, first.id)
        with pytest.raises(fila.MessageNotFoundError):
            client.ack(name, first.id)


def test_we_read_the_batched_deliveries_that_filas_own_client_misses():
    host, name = server("ACKLINE_TEST_FILA_BATCH"), f"py-{uuid.uuid4().hex[:12]}"
    queue = f"fila://{host}/{name}"
    ackline.Stream(queue, visibility_timeout="2s").create()
    fill(queue, 11)
    with fila.Client(host) as client:
        (only,) = islice(client.consume(name), 1)
    assert json.loads(only.payload) != {"n": 0}
    with ackline.Reader(queue, limit=11) as reader:
        batch = reader.read_all()
        batch.ack()
    assert sorted(numbers(batch)) == list(range(11))


def test_the_examples_of_the_manual_run():
    host, suffix = server("ACKLINE_TEST_FILA"), uuid.uuid4().hex[:12]
    page = (Path(__file__).parents[2] / "docs/fila.md").read_text()
    page = page.replace("fila://localhost:5555/", f"fila://{host}/{suffix}-")
    (program,) = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    result = run_script(program)
    assert result.returncode == 0, result.stderr
    script = re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S)[0]
    prelude = 'set -e; ackline() { "$0" -m ackline "$@"; }\n'
    printed = subprocess.check_output(["bash", "-c", prelude + script, sys.executable], timeout=100)
    assert printed == b'{"id": 1}\n'
