"""The stock client: `publish` sends some items, and `subscribe` prints all of a closed workflow's."""

import asyncio
import json
import sys

from temporalio.api.common.v1 import Payload, WorkflowType
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.contrib.workflow_streams import WorkflowStreamClient


async def main(server, action, workflow):
    stream = WorkflowStreamClient.create(await Client.connect(server), workflow)
    if action == "publish":
        async with stream:
            for value in [{"n": "ü"}, "text", b"\xff\0", None, WorkflowType(name="w")]:
                stream.topic("t").publish(value)
            metadata = {"trace": b"1", "encoding": b"binary/plain", "a": b""}
            stream.topic("other").publish(Payload(metadata=metadata, data=b"raw"))
        return []
    values = [[item.topic, repr(item.data)] async for item in stream.subscribe()]
    raw = [item.data.payload async for item in stream.subscribe(result_type=RawValue)]
    traces = [payload.metadata.get("trace", b"").decode() for payload in raw]
    return [[*value, trace] for value, trace in zip(values, traces, strict=True)]


print(json.dumps(asyncio.run(main(*sys.argv[1:]))))
