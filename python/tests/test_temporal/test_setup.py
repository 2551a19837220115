"""The plug-in, what happens without it, and the manual."""

import inspect
import re
from pathlib import Path

import pytest
from conftest import server
from support import run_script
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.plugin import SimplePlugin
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

import ackline
import ackline.temporal
from ackline.temporal import Plugin

from .site import SOON, plugin, task_failure
from .workflows import WORKFLOWS, Consume, Job, Measure


async def test_a_client_passes_the_plugin_on_beside_another_that_sets_the_converter(local):
    local.feed(range(3))
    other = SimplePlugin("other", data_converter=pydantic_data_converter)
    plugins = [plugin(local.streams), other]
    client = await Client.connect(server("ACKLINE_TEST_TEMPORAL"), plugins=plugins)
    async with local.worker([], client):
        await local.run(Consume, Job(count=3, copy=True))
    assert local.copied() == [0, 1, 2]
    with pytest.warns(UserWarning), pytest.raises(ackline.UsageError, match="two ackline.temporal"):
        local.worker(client=client)


@pytest.mark.parametrize("options", [{}, {"workflow_runner": UnsandboxedWorkflowRunner()}])
async def test_a_missing_plugin_is_named_and_the_run_goes_on_once_it_is_there(local, options):
    local.feed(range(3))
    async with local.worker([], **options):
        handle = await local.start(Consume, Job(count=3), task_timeout=SOON)
        assert "has no plug-in. Give plugins=[ackline.temporal.Plugin" in await task_failure(handle)
    async with local.worker(**options):
        assert await handle.result() == [0, 1, 2]
    with pytest.raises(RuntimeError, match="has no plug-in"):
        await Replayer(workflows=WORKFLOWS, **options).replay_workflow(await handle.fetch_history())


async def test_a_queue_cannot_be_subscribed_to(local, dead_port, monkeypatch):
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", dead_port)
    async with local.worker([plugin({"in": "pubsub://test-project/topic?subscription=sub"})]):
        handle = await local.run(Measure, "in", {})
    assert await handle.result() == ["UnsupportedError"]


async def test_an_address_in_place_of_a_name_is_refused_and_not_shown():
    with pytest.raises(ackline.UsageError, match="Its address goes to the worker") as failure:
        await ackline.temporal.subscribe("kafka://127.0.0.1:1/t?sasl.password=hunter2")
    assert "hunter2" not in str(failure.value)


async def test_each_call_says_where_it_belongs():
    with pytest.raises(ackline.UsageError, match="for workflow code"):
        await ackline.temporal.subscribe("in")
    with pytest.raises(ackline.UsageError, match="for workflow code"):
        ackline.temporal.publisher("out")
    with pytest.raises(ackline.UsageError, match="for an activity"):
        ackline.temporal.appender("out")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Plugin(["orders"]), "a dict from names to addresses"),
        (lambda: Plugin({"a b": "orders"}), "a stream's name"),
        (lambda: Plugin({"a": "nowhere://x"}), "nowhere"),
        (lambda: Plugin({"a": "nowhere://{workflow_id}"}), "nowhere"),
        (lambda: Plugin({"a": 5}), "the address must be"),
        (lambda: Plugin(heartbeat_timeout=0), "at least a second"),
        (lambda: Plugin(max_waiting=-1), "negative"),
        (lambda: Plugin({"a": "a"}).stream("b"), "no stream named `b`.*It has `a`"),
        (lambda: Plugin({"a": "a.{workflow_id}"}).stream("a"), "give a workflow_id"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(make, message):
    with pytest.raises(ackline.Error, match=message):
        make()


def test_everything_public_is_documented():
    for name in ackline.temporal.__all__:
        public = getattr(ackline.temporal, name)
        assert public.__doc__, name
        for member, value in vars(public).items():
            if not member.startswith("_") and (callable(value) or isinstance(value, property)):
                assert inspect.getdoc(value), (name, member)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs/workflows.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)
    assert examples
    (tmp_path / "example.py").write_text("\n\n".join(examples))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEMPORAL_ADDRESS", server("ACKLINE_TEST_TEMPORAL"))
    result = run_script(
        "import subprocess; subprocess.run([sys.executable, 'example.py'], check=True)"
    )
    assert result.returncode == 0, result.stderr


async def test_a_worker_with_no_activities_does_not_poll_for_those_of_others(local):
    local.feed(range(3))
    plugins = [plugin(local.streams)]
    async with Worker(local.client, task_queue=local.queue, workflows=WORKFLOWS, plugins=plugins):
        await local.run(Consume, Job(count=3, copy=True))
        request = DescribeTaskQueueRequest(
            namespace=local.client.namespace,
            task_queue=TaskQueue(name=local.queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        assert not (await local.client.workflow_service.describe_task_queue(request)).pollers
    assert local.copied() == [0, 1, 2]
