"""Activities and outside programs append beside a workflow's own messages."""

import asyncio
import uuid
from datetime import timedelta

import pytest
from temporalio.client import ActivityFailureError

import ackline
from ackline import aio

from .site import has_seen, plugin
from .workflows import Consume, Delegate, Job, Tell, narrate


async def test_one_reader_follows_a_workflow_its_activities_and_an_outside_writer(site):
    base, _ = site.streams["out"].rsplit("-", 1)
    streams = plugin({"own": base + "-{workflow_id}"})
    stream = streams.stream("own", site.streams["out"].rsplit("-", 1)[1])
    async with site.worker([streams]), aio.Reader(stream, follow=True) as reader:
        with ackline.Writer(stream) as writer:
            writer.send("outside")
        id = site.streams["out"].rsplit("-", 1)[1]
        await site.start(Delegate, "own", [["activity"]], False, 1, id=id)
        said = [(await reader.next(timeout=60)).text() for _ in range(5)]
    assert said == ["outside", "before", "activity", "thread", "after"]


async def test_a_retried_activity_stores_only_what_is_new(site):
    attempts = [["a", "b"], ["a", "b", "c"], ["a", "x", "c"]]
    async with site.worker():
        await site.run(Delegate, "out", attempts, False, 1)
    assert site.said() == ["before", "a", "b", "c", "x", "c", "thread", "after"]


async def test_a_resumed_activity_and_a_reused_id_store_like_messages(local):
    async with local.worker():
        await local.run(Delegate, "out", [["tick"], ["tick"]], True, 2)
    assert local.said() == ["before", *["tick"] * 4, "thread", "after"]


async def test_an_activity_with_no_workflow_is_told_so(local):
    async def alone(name):
        await local.client.execute_activity(
            narrate,
            args=[name, [["alone"]], False],
            id=str(uuid.uuid4()),
            task_queue=local.queue,
            start_to_close_timeout=timedelta(minutes=1),
        )

    async with local.worker([plugin({**local.streams, "own": "own.{workflow_id}"})]):
        with pytest.raises(ActivityFailureError) as failure:
            await alone("own")
        assert "this activity was started with no workflow" in str(failure.value.cause)
        await alone("out")
        await alone("out")
    assert local.said() == ["alone", "alone"]


async def test_any_workflow_id_gets_a_stream_of_its_own_inside_the_folder(local, folder):
    streams = plugin({"own": "own.{workflow_id}"})
    tag = uuid.uuid4().hex
    ends = ["a/b", "a-b", "../up?durability=os", "A/B", "é", "x" * 300, "x" * 301]
    ids = [tag + end for end in ends]
    async with local.worker([streams]):
        await asyncio.gather(*(local.run(Tell, "own", [id], id=id) for id in ids))
    for id in ids:
        assert local.said(streams.stream("own", id)) == [id]
    assert len(ackline.ls()) == len(ids) + len(local.streams)
    assert list(folder.parent.iterdir()) == [folder]


async def test_a_workflow_follows_the_stream_of_another(local):
    streams = plugin({"own": lambda id: ackline.Stream(f"own.{id}", durability="os")})
    other = f"other-{uuid.uuid4()}"
    async with local.worker([streams]):
        handle = await local.start(Consume, Job(name="own", options={"workflow_id": other}))
        await local.run(Tell, "own", ['{"n": 1}', '{"n": 2}'], id=other)
        await has_seen(handle, [1, 2])
