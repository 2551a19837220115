"""A workflow reads all of a stream, in order, and its history stays small."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from temporalio.api.enums.v1 import EventType
from temporalio.client import WorkflowFailureError

import ackline

from .site import MARK, events, has_seen, history_bytes, pending_failure, plugin, replay, until
from .workflows import Consume, Inspect, Job, Measure, Share


async def test_messages_pass_through_a_workflow_and_never_reach_its_history(site):
    site.feed(range(300))
    async with site.worker():
        handle = await site.start(Consume, Job(count=500, size=100, copy=True))
        await has_seen(handle, range(300))
        site.feed(range(300, 500))
        assert await handle.result() == list(range(500))
    assert site.copied() == list(range(500))
    stored = await history_bytes(handle)
    assert b"ackline.reference" in stored
    assert MARK.encode() not in stored
    assert b'{"n":' not in stored
    await replay(await handle.fetch_history(), site.streams)


async def test_a_history_holds_no_address_and_no_secret(make_site):
    site = await make_site("kafka")
    site.feed(range(3))
    addresses = dict(site.streams)
    secret = {"security.protocol": "plaintext", "sasl.password": "hunter2-secret"}
    site.streams = {name: ackline.Stream(at, options=secret) for name, at in addresses.items()}
    async with site.worker():
        handle = await site.run(Consume, Job(count=3, copy=True))
    stored = await history_bytes(handle)
    assert b"hunter2" not in stored
    assert addresses["in"].split("/")[2].encode() not in stored


async def test_large_input_comes_in_bounded_batches_and_leaves_a_small_history(site):
    with ackline.Writer(site.streams["in"]) as writer:
        writer.send_many([b"x" * 10_000] * 2_000)
    async with site.worker():
        handle = await site.run(Measure, "in", {})
    sizes = await handle.result()
    assert sum(sizes) == 20_000_000
    assert max(sizes) < 8 << 20
    assert len(await history_bytes(handle)) < 200_000


async def test_small_messages_come_in_batches_that_a_task_has_time_for(local):
    with ackline.Writer(local.streams["in"]) as writer:
        writer.send_many([b"x"] * 35_000)
    async with local.worker():
        sizes = await (await local.run(Measure, "in", {})).result()
    assert sum(sizes) == 35_000
    assert max(sizes) <= 10_000


async def test_a_cancelled_read_takes_nothing_and_tasks_share_a_subscription(local):
    async with local.worker():
        handle = await local.start(Share, 3, 4)
        await local.has_said("cancelled")
        local.feed(range(12))
        taken = await handle.result()
    assert sorted(n for share in taken for n in share) == list(range(12))
    await replay(await handle.fetch_history(), local.streams)


async def test_a_subscription_times_out_and_mixes_single_messages_with_batches(site):
    async with site.worker():
        handle = await site.start(Inspect)
        await site.has_said("waiting")
        with ackline.Writer(site.streams["in"]) as writer:
            moment = datetime.now(UTC).replace(microsecond=0)
            rows = [ackline.Record({"n": n}, "k", {"h": "v"}, moment) for n in range(6)]
            writer.send_many(rows)
        start, timed_out, first, one, two, cursor, *suggested = await handle.result()
    assert (start, timed_out) == (None, True)
    assert first == ["k", [["h", "v"]], int(moment.timestamp()) * 10**9, 0]
    assert (one, two, suggested) == ([1, 2], [3, 4], [False, True])
    with ackline.Reader(site.streams["in"], after=cursor) as reader:
        assert [message.json()["n"] for message in reader] == [5]
    with ackline.Reader(site.streams["out"], last=1) as reader:
        copy = next(reader)
        assert (copy.json(), copy.key, copy.header("h"), copy.time) == (
            {"n": 0},
            b"k",
            b"v",
            moment,
        )
    await replay(await handle.fetch_history(), site.streams)


async def test_each_start_point_is_fixed_before_the_first_read(site):
    with ackline.Writer(site.streams["in"]) as writer:
        now = int(datetime.now(UTC).timestamp())
        cursors = [writer.send({"n": n}, time=now - 100 + n).cursor for n in range(5)]
    points = [{"start": "latest"}, {"last": 2}, {"since": now - 98}, {"after": cursors[0]}]
    async with site.worker():
        handles = [await site.start(Consume, Job(options=point)) for point in points]
        for handle, first in zip(handles, [5, 3, 2, 1], strict=True):
            await has_seen(handle, range(first, 5))
    site.feed([5])
    async with site.worker():
        for handle, first in zip(handles, [5, 3, 2, 1], strict=True):
            await has_seen(handle, range(first, 6))


async def test_a_cursor_carries_a_read_over_continue_as_new_in_mid_batch(make_site, kind):
    site = await make_site(kind, shards=3 if kind == "kafka" else None)
    site.feed(range(40))
    async with site.worker():
        handle = await site.start(Consume, Job(count=40, per_run=7, copy=True))
        seen = await handle.result()
    assert sorted(seen) == list(range(40))
    assert site.copied() == seen
    first = site.client.get_workflow_handle(handle.id, run_id=handle.first_execution_run_id)
    assert await events(first, EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW)
    await replay(await first.fetch_history(), site.streams)
    await replay(await handle.fetch_history(), site.streams)


async def test_a_read_that_waits_adds_nothing_to_the_history(local):
    async with local.worker([plugin(local.streams, max_waiting=0)]):
        handle = await local.start(Consume, Job(count=1))
        await pending_failure(handle)
        length = len(await events(handle))
        assert "no message" in await pending_failure(handle, attempts=4)
        assert len(await events(handle)) == length
        local.feed([7])
        assert await handle.result() == [7]


async def test_idle_subscribers_leave_activity_slots_for_other_work(local):
    local.streams["busy"] = "busy"
    local.feed(range(3), "busy")
    async with local.worker(max_concurrent_activities=2):
        idle = [await local.start(Consume, Job(count=1)) for _ in range(4)]
        for handle in idle:
            await has_seen(handle, [])
        await local.run(Consume, Job(count=3, name="busy", copy=True))
        local.feed([9])
        assert await asyncio.gather(*(handle.result() for handle in idle)) == [[9]] * 4


async def test_a_stream_that_does_not_exist_yet_is_waited_for(site):
    site.streams["in"] += "-later"
    async with site.worker():
        handle = await site.start(Consume, Job(count=2, options={"start": "latest"}))
        await has_seen(handle, [])
        assert await (await site.run(Measure, "in", {})).result() == ["NotFoundError"]
        stream = ackline.Stream(site.streams["in"])
        stream.create()
        try:
            site.feed(range(2))
            assert await handle.result() == [0, 1]
        finally:
            stream.delete()


async def test_a_killed_worker_is_taken_over_with_nothing_skipped_or_repeated(site):
    site.feed(range(20))
    with site.doomed_worker():
        handle = await site.start(Consume, Job(count=40, size=8, copy=True))
        await until(lambda: len(site.said()) == 20)
        await has_seen(handle, range(20))
    site.feed(range(20, 40))
    async with site.worker():
        assert await handle.result() == list(range(40))
    assert site.copied() == list(range(40))


async def test_a_run_that_is_evicted_after_every_task_reads_and_publishes_the_same(site):
    site.feed(range(12))
    async with site.worker(max_cached_workflows=0):
        handle = await site.run(Consume, Job(count=12, size=3, copy=True))
    assert await handle.result() == site.copied() == list(range(12))


async def test_a_cold_worker_answers_queries_on_open_and_closed_runs(site):
    site.feed(range(10))
    async with site.worker():
        running = await site.start(Consume, Job(size=4))
        closed = await site.run(Consume, Job(count=10, size=4, copy=True))
        await has_seen(running, range(10))
    async with site.worker():
        assert await running.query(Consume.seen) == list(range(10))
        assert await closed.query(Consume.seen) == list(range(10))
    assert site.copied() == list(range(10))


async def test_lost_messages_and_a_foreign_cursor_are_errors_in_the_workflow(site):
    with ackline.Writer(site.streams["in"]) as writer:
        cursor = writer.send_many(["a", "b", "c"])[0].cursor
    ackline.Stream(site.streams["in"]).trim(last=1)
    async with site.worker():
        for name, after, error in [
            ("in", cursor, "ExpiredError"),
            ("out", cursor, "CursorError"),
            ("in", "nonsense", "CursorError"),
        ]:
            assert await (await site.run(Measure, name, {"after": after})).result() == [error]
        with pytest.raises(WorkflowFailureError) as failure:
            await site.run(Consume, Job(options={"after": cursor}))
        assert failure.value.cause.type == "ExpiredError"


async def test_a_stream_that_is_deleted_under_a_reader_is_an_error(local):
    local.feed(range(3))
    async with local.worker():
        handle = await local.start(Consume, Job())
        await has_seen(handle, range(3))
        ackline.Stream(local.streams["in"]).delete()
        with pytest.raises(WorkflowFailureError) as failure:
            await handle.result()
    assert failure.value.cause.type == "NotFoundError"


async def test_no_access_to_a_stream_is_shown_and_waited_out(make_site, dead_port):
    site = await make_site("kafka")
    site.feed(range(3))
    unreachable = ackline.Stream(f"kafka://{dead_port}/topic", connect_timeout=0.2)
    async with site.worker([plugin({"in": unreachable})]):
        handle = await site.start(Consume, Job(count=3))
        assert dead_port in await pending_failure(handle)
        other = await site.start(Consume, Job(count=0, name="out", options={"last": 1}))
        assert "no stream named `out`" in await pending_failure(other)
    async with site.worker():
        assert await handle.result() == [0, 1, 2]


async def test_a_payload_that_looks_like_a_reference_is_not_expanded(local):
    local.feed(range(2))
    async with local.worker():
        handle = await local.start(Consume, Job())
        await has_seen(handle, range(2))
        [read] = await events(handle, EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED)
        real = json.loads(read.activity_task_completed_event_attributes.result.payloads[0].data)
        notes = [real, {**real, "stream": "unknown"}, {**real, "step": "damaged"}]
        for note in notes:
            await handle.signal("note", note)
        assert [json.loads(note) for note in await handle.query(Consume.noted)] == notes


async def test_a_worker_that_lacks_a_key_leaves_the_read_to_one_that_has_it(local, tmp_path):
    old, new = (tmp_path / name for name in ("old", "new"))
    for file in (old, new):
        ackline.crypto.new_key_file(file)
    with ackline.Writer("sealed", key_file=new) as writer:
        writer.send({"n": 4})
    async with local.worker([plugin({"in": ackline.Stream("sealed", key_file=old)})]):
        handle = await local.start(Consume, Job(count=1))
        assert "cannot be decoded" in await pending_failure(handle)
    async with local.worker([plugin({"in": ackline.Stream("sealed", key_file=new)})]):
        assert await handle.result() == [4]
