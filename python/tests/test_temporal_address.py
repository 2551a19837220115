"""`temporal://` through the command and Python, on the stock host workflow."""

import asyncio
import json
import os
import re
import subprocess
import sys
import uuid
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest
from conftest import server
from support import fill, numbers, run_script
from temporalio import activity, workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.contrib.workflow_streams import WorkflowStream, WorkflowStreamState
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import ackline
from ackline import aio

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "ackline"]


@contextmanager
def hosted(address):
    """A new workflow and its worker. Gives the stream's address."""
    name = f"py-{uuid.uuid4().hex}"
    script = ROOT / "scripts/server/temporal_host.py"
    command = [sys.executable, script, address, name, "--task-queue", name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
        try:
            assert worker.stdout.readline() == "ready\n"
            yield f"temporal://{address}/default/{name}"
        finally:
            worker.kill()


@pytest.fixture
def job():
    with hosted(server("ACKLINE_TEST_TEMPORAL")) as address:
        yield address


async def handle(address):
    client = await Client.connect(server("ACKLINE_TEST_TEMPORAL"))
    return client.get_workflow_handle(address.rpartition("/")[2])


def command(*arguments, text="", status=0):
    result = subprocess.run([*COMMAND, *arguments], input=text, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result


def test_the_examples_of_the_page_run(job, tmp_path):
    page = (ROOT / "docs/temporal.md").read_text()
    page = page.replace("temporal://localhost:7233/default/job", job)
    shell = 'ackline() { "$PYTHON" -m ackline "$@"; }\n' + page.split("```")[1].removeprefix("sh")
    found = os.pathsep.join(os.path.abspath(path) for path in sys.path)
    env = {**os.environ, "PYTHON": sys.executable, "PYTHONPATH": found}
    out = subprocess.check_output(["sh", "-ec", shell], cwd=tmp_path, env=env, text=True)
    assert out.startswith('{"done": 0.5}\n') and "running" in out
    examples = re.findall(r"```python\n(.*?)```", page, re.S)
    result = run_script("\n".join(examples))
    assert (len(examples), result.returncode) == (2, 0), result.stderr


async def test_the_command_resumes_by_cursor_and_a_follower_ends_with_the_workflow(job, tmp_path):
    host, resume = await handle(job), ["--cursor-file", tmp_path / "cursor"]
    command("write", job, "--producer", "p", text="1\n2\n")
    assert command("read", job, *resume).stdout == "1\n2\n"
    await host.signal("end", "roll")
    command("write", job, "--producer", "p", text="1\n2\n3\n")
    assert "no groups" in command("read", job, "-g", "g", status=2).stderr
    with subprocess.Popen([*COMMAND, "read", job, "-f", *resume], stdout=subprocess.PIPE) as reader:
        try:
            assert reader.stdout.readline() == b"3\n"
            await host.signal("publish", args=["t", 4])
            await host.signal("end", "finish")
            assert (reader.stdout.read(), reader.wait()) == (b"4\n", 0)
        finally:
            reader.kill()
    command("pipe", job, "copy")
    last = json.loads(command("read", "copy", "-J", "--last", "1").stdout)
    assert (last["value"], last["headers"]) == ("4", [{"name": "temporal-topic", "value": "t"}])
    assert "is closed (completed)" in command("write", job, text="5\n", status=1).stderr


def test_a_killed_server_loses_and_repeats_nothing(tmp_path):
    def servers(*arguments):
        env = {**os.environ, "ACKLINE_SERVERS_STATE": str(tmp_path / "servers")}
        return subprocess.check_output([ROOT / "scripts/servers", *arguments], env=env, text=True)

    try:
        address = re.search(r"TEMPORAL=(\S+)", servers("up", "temporal"))[1]
        with (
            hosted(address) as job,
            ackline.Reader(job, follow=True, limit=60) as reader,
            ackline.Writer(job, batch_size=3, timeout=100) as writer,
        ):
            sent = [writer.submit({"n": n}) for n in range(60)]
            sent[4].result()
            servers("signal", "temporal", "temporal", "KILL")
            servers("restart", "temporal", "temporal")
            writer.flush()
            assert numbers(reader) == list(range(60))
            assert ackline.Stream(job).info().messages == 60
    finally:
        servers("down", "temporal")


@activity.defn
async def count(address: str) -> list[str]:
    attempt = activity.info().attempt
    producer = activity.info().activity_id
    async with aio.Writer(address, producer=producer, batch_size=attempt + 1) as writer:
        receipts = await writer.send_many([{"n": n} for n in range(3 * attempt)])
    if attempt < 3:
        raise ApplicationError("not yet")
    return [receipt.status for receipt in receipts]


@workflow.defn
class Unruly:
    """Does what the stock host does not."""

    @workflow.init
    def __init__(self, how: str, state: WorkflowStreamState | None) -> None:
        self.stream, self.is_due = WorkflowStream(state), False

    @workflow.run
    async def run(self, how: str, state: WorkflowStreamState | None) -> list[str]:
        if how.startswith("temporal://"):
            retry = RetryPolicy(initial_interval=timedelta(milliseconds=10))
            limit = timedelta(seconds=100)
            return await workflow.execute_activity(
                count, how, start_to_close_timeout=limit, retry_policy=retry
            )
        early = self.stream.get_state()
        await workflow.wait_condition(lambda: self.is_due)
        if how == "fail":
            raise ApplicationError("try again")
        return workflow.continue_as_new(args=[how, early])

    @workflow.signal
    def go(self) -> None:
        self.is_due = True


async def unruly(how, converter=DataConverter.default):
    """A worker, its started workflow, and the stream's address. `how` may hold `{}` for that."""
    host, name = server("ACKLINE_TEST_TEMPORAL"), f"py-{uuid.uuid4().hex}"
    client, address = (
        await Client.connect(host, data_converter=converter),
        f"temporal://{host}/default/{name}",
    )
    retry = RetryPolicy(initial_interval=timedelta(milliseconds=10))
    started = await client.start_workflow(
        Unruly.run, args=[how.format(address), None], id=name, task_queue=name, retry_policy=retry
    )
    runner = UnsandboxedWorkflowRunner()
    worker = Worker(
        client,
        task_queue=name,
        workflows=[Unruly],
        activities=[count],
        workflow_runner=runner,
        debug_mode=True,
    )
    return worker, started, address


async def test_a_retried_activity_stores_its_messages_once():
    worker, started, address = await unruly("{}")
    async with worker, aio.Reader(address, follow=True) as reader:
        assert numbers([message async for message in reader]) == list(range(9))
        assert await started.result() == ["duplicate"] * 6 + ["stored"] * 3


@pytest.mark.parametrize(("how", "cause"), [("fail", "was retried"), ("stale", "up to offset 0")])
async def test_a_run_that_does_not_continue_the_stream_is_reported(how, cause):
    worker, started, address = await unruly(how)
    async with worker, aio.Reader(address, follow=True) as reader:
        await asyncio.to_thread(fill, address, 2)
        await started.signal(Unruly.go)
        assert numbers([await anext(reader), await anext(reader)]) == [0, 1]
        with pytest.raises(ackline.CursorError, match=cause):
            await anext(reader)


class Wrapping(PayloadCodec):
    async def encode(self, payloads):
        metadata = {"encoding": b"binary/wrapped"}
        return [Payload(metadata=metadata, data=each.SerializeToString()) for each in payloads]

    async def decode(self, payloads):
        return [
            Payload.FromString(each.data)
            if each.metadata["encoding"] == b"binary/wrapped"
            else each
            for each in payloads
        ]


async def test_a_payload_codec_is_named_before_anything_is_sent():
    worker, _, address = await unruly("wait", DataConverter(payload_codec=Wrapping()))
    async with worker:
        with pytest.raises(ackline.UnsupportedError, match="payload codec"):
            await asyncio.to_thread(fill, address, 1)
