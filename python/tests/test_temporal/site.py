"""A task queue with its streams, and what tests do there."""

import asyncio
import contextlib
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from support import start_script, values
from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.enums.v1 import EventType, ResetReapplyExcludeType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.converter import PayloadCodec, WithSerializationContext
from temporalio.service import RPCError
from temporalio.worker import Replayer, Worker

import ackline
from ackline.temporal import Plugin

from .workflows import ACTIVITIES, WORKFLOWS, Consume

MARK = "body-that-must-stay-out"

SOON = timedelta(seconds=4)
"""A task timeout. A task that fails twice, or whose worker dies, is tried again only after it."""


async def until(condition, seconds=90):
    """The first true result of a function, which may be async."""
    deadline = time.monotonic() + seconds
    while True:
        result = condition()
        if result := await result if asyncio.iscoroutine(result) else result:
            return result
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.05)


class Scramble(PayloadCodec, WithSerializationContext):
    """A user's codec, whose key depends on the workflow."""

    def __init__(self, key=b""):
        self.key = key

    def with_context(self, context):
        return Scramble(context.workflow_id.encode())

    async def encode(self, payloads):
        metadata = {"encoding": b"binary/scrambled", "key": self.key}
        return [Payload(metadata=metadata, data=one.SerializeToString()[::-1]) for one in payloads]

    async def decode(self, payloads):
        assert all(one.metadata["key"] == self.key for one in payloads)
        return [Payload.FromString(one.data[::-1]) for one in payloads]


def plugin(streams, **options):
    return Plugin(streams, **{"heartbeat_timeout": 3, **options})


async def replay(history, streams=None, **options):
    replayer = Replayer(workflows=WORKFLOWS, plugins=[Plugin(streams)], **options)
    await replayer.replay_workflow(history)


class Site:
    def __init__(self, client, kind, streams):
        self.client, self.kind, self.streams = client, kind, streams
        self.queue, self.ids = f"queue-{uuid.uuid4()}", []

    def worker(self, plugins=None, client=None, **options):
        """A new one, which remembers nothing."""
        return Worker(
            client or self.client,
            task_queue=self.queue,
            workflows=WORKFLOWS,
            activities=ACTIVITIES,
            activity_executor=ThreadPoolExecutor(100),
            plugins=[plugin(self.streams)] if plugins is None else plugins,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
            **options,
        )

    @contextlib.contextmanager
    def doomed_worker(self, code=""):
        """A worker in a process of its own, which is killed at the end of the block."""
        script = f"""
            import asyncio, json
            from temporalio.client import Client
            from test_temporal import site, switches
            {code}
            async def main(host, queue, streams):
                place = site.Site(await Client.connect(host), None, json.loads(streams))
                place.queue = queue
                await place.worker().run()
            asyncio.run(main(*sys.argv[1:]))
        """
        host = self.client.service_client.config.target_host
        with start_script(script, host, self.queue, json.dumps(self.streams)) as process:
            try:
                yield process
            finally:
                process.kill()

    async def start(self, workflow, *arguments, id=None, **options):
        self.ids.append(id or f"workflow-{uuid.uuid4()}")
        return await self.client.start_workflow(
            workflow.run, args=arguments, id=self.ids[-1], task_queue=self.queue, **options
        )

    async def run(self, workflow, *arguments, **options):
        handle = await self.start(workflow, *arguments, **options)
        await handle.result()
        return handle

    async def terminate_all(self):
        for id in self.ids:
            with contextlib.suppress(RPCError):
                await self.client.get_workflow_handle(id).terminate()

    def feed(self, numbers, name="in"):
        with ackline.Writer(self.streams[name]) as writer:
            writer.send_many([{"n": n, "text": MARK} for n in numbers], key_field="n")

    def said(self, address=None):
        return [value.decode() for value in values(address or self.streams["out"])]

    def copied(self):
        return [json.loads(value)["n"] for value in self.said()]

    async def has_said(self, *words):
        await until(lambda: len(self.said()) >= len(words))
        assert self.said() == list(words)

    async def reset(self, handle, task):
        """Resets a run to one of its completed tasks, and drops the signals that followed."""
        tasks = await events(handle, EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED)
        run = (await handle.describe()).run_id
        request = ResetWorkflowExecutionRequest(
            namespace=self.client.namespace,
            workflow_execution=WorkflowExecution(workflow_id=handle.id, run_id=run),
            workflow_task_finish_event_id=tasks[task].event_id,
            request_id=str(uuid.uuid4()),
            reset_reapply_exclude_types=[ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL],
        )
        reset = await self.client.workflow_service.reset_workflow_execution(request)
        return self.client.get_workflow_handle(handle.id, run_id=reset.run_id)


async def events(handle, kind=None):
    found = (await handle.fetch_history()).events
    return [event for event in found if kind in (None, event.event_type)]


async def history_bytes(handle):
    return b"".join(event.SerializeToString() for event in await events(handle))


async def has_seen(handle, numbers):
    async def seen():
        found = await handle.query(Consume.seen)
        return found is not None and len(found) >= len(numbers) and [found]

    assert await until(seen) == [list(numbers)]


async def task_failure(handle):
    """Waits for a workflow task to fail in the worker, and gives the message."""

    async def message():
        for event in await events(handle, EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED):
            return event.workflow_task_failed_event_attributes.failure.message
        return None

    return await until(message)


async def pending_failure(handle, attempts=2):
    """Waits until an activity has had this many attempts, and gives its last failure."""

    async def message():
        for pending in (await handle.describe()).raw_description.pending_activities:
            if pending.attempt >= attempts:
                return pending.last_failure.message
        return None

    return await until(message)
