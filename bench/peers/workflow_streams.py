"""The cases of the workflows suite, each run in a process of its own with its client and worker.

    workflow_streams.py ackline|stock TEMPORAL MESSAGES [ADDRESS]

A case is timed from its first write until its workflow has had every message, and has ended. It
prints the number of messages that the workflow saw, the times, and the size of the history.
"""

import asyncio
import json
import sys
import time
import uuid
from datetime import timedelta
from pathlib import Path

from temporalio import workflow
from temporalio.client import Client, WorkflowHandle
from temporalio.contrib.workflow_streams import WorkflowStream, WorkflowStreamClient
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import ackline.temporal
    from ackline import aio

STOCK_BATCH = 5_000
"""About as many messages as one signal can hold, which is the stock stream's fastest setting."""


@workflow.defn
class Ours:
    @workflow.run
    async def run(self, count: int) -> int:
        seen = 0
        async for message in await ackline.temporal.subscribe("input"):
            seen += bool(message.value)
            if seen == count:
                break
        return seen


@workflow.defn
class Stock:
    """The stock stream has no reader for workflow code, so a message counts once it is in the log."""

    @workflow.init
    def __init__(self, count: int) -> None:
        self.stream = WorkflowStream()

    @workflow.run
    async def run(self, count: int) -> int:
        offset = workflow.get_query_handler("__temporal_workflow_stream_offset")
        await workflow.wait_condition(lambda: offset() >= count)
        return offset()


async def write_stock(handle: WorkflowHandle, values: list[bytes]) -> None:
    async with WorkflowStreamClient(handle) as stream:
        topic = stream.topic("input", type=bytes)
        for start in range(0, len(values), STOCK_BATCH):
            for value in values[start : start + STOCK_BATCH]:
                topic.publish(value)
            await stream.flush()


async def main(case: str, temporal: str, messages: str, address: str = "") -> None:
    values = (await asyncio.to_thread(Path(messages).read_bytes)).splitlines()
    kind = {"ackline": Ours, "stock": Stock}[case]
    plugins = [ackline.temporal.Plugin({"input": address})] if kind is Ours else []
    client, name = await Client.connect(temporal, plugins=plugins), f"bench-{uuid.uuid4()}"
    # A task with several full signals would trip the deadlock detector, which debug mode turns off.
    async with Worker(client, task_queue=name, workflows=[kind], debug_mode=kind is Stock):
        handle = await client.start_workflow(
            kind.run, len(values), id=name, task_queue=name, task_timeout=timedelta(minutes=2)
        )
        # It is answered once the workflow has started.
        await handle.query("__stack_trace")
        wall, cpu = time.perf_counter(), time.process_time()
        if kind is Ours:
            async with aio.Writer(address) as writer:
                await writer.send_many(values)
        else:
            await write_stock(handle, values)
        seen = await handle.result()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    history = sum(event.ByteSize() for event in (await handle.fetch_history()).events)
    print(json.dumps([seen, wall, cpu, history]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
