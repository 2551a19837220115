"""What a workflow publishes is stored in order, once its task has succeeded."""

import asyncio
from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import EventType
from temporalio.client import (
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowQueryFailedError,
)
from temporalio.common import RetryPolicy

import ackline

from . import switches
from .site import SOON, events, pending_failure, plugin, replay, task_failure, until
from .workflows import Speak, Tell


def unreachable(dead_port):
    return [plugin({"out": ackline.Stream(f"kafka://{dead_port}/out", connect_timeout=0.2)})]


async def test_one_tasks_messages_go_out_as_one_batch_in_order(site):
    words = [str(n) for n in range(500)]
    handle = await site.start(Speak)
    await handle.signal(Speak.say, words[:200])
    await handle.signal(Speak.say, words[200:])
    async with site.worker():
        await site.has_said(*words)
        assert await handle.query(Speak.pending) == 0
    assert len(await events(handle, EventType.EVENT_TYPE_MARKER_RECORDED)) == 1


async def test_a_task_that_fails_publishes_nothing(site):
    switches.failing.add("said")
    switches.text["word"] = "from a failed task"
    async with site.worker():
        handle = await site.start(Speak, task_timeout=SOON)
        await handle.signal(Speak.say, ["word"])
        assert "a bug at said" in await task_failure(handle)
        assert site.said() == []
        switches.reset()
        await site.has_said("word")


async def test_a_last_task_that_fails_publishes_nothing(local):
    switches.failing.add("told")
    async with local.worker():
        handle = await local.start(Tell, "out", ["word"], task_timeout=SOON)
        await task_failure(handle)
        assert local.said() == []
        switches.failing.clear()
        await handle.result()
    assert local.said() == ["word"]


async def test_a_task_that_is_retried_after_its_store_stores_once(site):
    switches.failing.add("flushed")
    async with site.worker():
        handle = await site.start(Speak, task_timeout=SOON)
        await handle.signal(Speak.say_and_flush, ["a", "a", "b"])
        await until(lambda: switches.reached["flushed"] >= 2)
        assert site.said() == ["a", "a", "b"]
        switches.failing.clear()
        await site.has_said("a", "a", "b", "flushed")


async def test_a_worker_killed_right_after_a_store_leaves_it_stored_once_or_twice(site):
    with site.doomed_worker("switches.fatal.add('flushed')") as process:
        handle = await site.start(Speak, task_timeout=SOON)
        await handle.signal(Speak.say_and_flush, ["a", "b"])
        await until(lambda: process.poll() is not None)
    assert site.said() == ["a", "b"]
    async with site.worker():
        again = ["a", "b"] if site.kind == "kafka" else []
        await site.has_said("a", "b", *again, "flushed")


@pytest.mark.parametrize("how", ["return", "fail", "continue", "cancel", "handler"])
async def test_every_way_to_end_stores_what_is_held(local, how):
    async with local.worker():
        handle = await local.start(Speak)
        handle = local.client.get_workflow_handle(handle.id, run_id=handle.first_execution_run_id)
        await handle.signal(Speak.say, ["first"])
        if how == "cancel":
            await handle.query(Speak.pending)
            await handle.cancel()
        elif how == "handler":
            await handle.signal(Speak.continue_at_once)
        else:
            await handle.signal(Speak.end, how)

        async def closed():
            status = (await handle.describe()).status
            return status != WorkflowExecutionStatus.RUNNING and status.name

        status, last = {
            "return": ("COMPLETED", "return"),
            "fail": ("FAILED", "fail"),
            "continue": ("CONTINUED_AS_NEW", "continue"),
            "cancel": ("CANCELED", "cancelled"),
            "handler": ("CONTINUED_AS_NEW", "from a handler"),
        }[how]
        assert await until(closed) == status
    assert local.said() == ["first", last]
    await replay(await handle.fetch_history())


@pytest.mark.filterwarnings("ignore::temporalio.workflow.UnfinishedSignalHandlersWarning")
async def test_a_handler_that_outlives_the_run_is_stored_or_logged_and_jams_nothing(local, caplog):
    async with local.worker():
        handle = await local.start(Speak)
        await handle.signal(Speak.say_at_the_end)
        await handle.signal(Speak.say_too_late)
        await handle.query(Speak.pending)
        await handle.signal(Speak.end, "return")
        await handle.result()
    assert local.said() == ["return", "woken", "flushed"]
    assert "the run had ended" in caplog.text
    await replay(await handle.fetch_history())


async def test_a_cancel_during_a_flush_loses_nothing(site, dead_port):
    async with site.worker(unreachable(dead_port)):
        handle = await site.start(Speak, task_timeout=SOON)
        await handle.signal(Speak.say, ["a", "b"])
        await handle.signal(Speak.end, "return")
        assert dead_port in await pending_failure(handle)
        await handle.cancel()
        assert "publishing failed" in await task_failure(handle)
    async with site.worker():
        with pytest.raises(WorkflowFailureError):
            await handle.result()
    assert (await handle.describe()).status == WorkflowExecutionStatus.CANCELED
    assert site.said() == ["a", "b", "cancelled"]
    await replay(await handle.fetch_history())


async def test_an_outage_holds_messages_without_growing_the_history(make_site, dead_port):
    site = await make_site("kafka")
    async with site.worker(unreachable(dead_port)):
        handle = await site.start(Speak)
        await handle.signal(Speak.say, ["a"])
        await pending_failure(handle)
        await handle.signal(Speak.say, ["b"])
        assert await handle.query(Speak.pending) == 2
        length = len(await events(handle))
        await pending_failure(handle, attempts=3)
        assert len(await events(handle)) == length
    async with site.worker():
        await site.has_said("a", "b")
    await replay(await handle.fetch_history())


async def test_signals_are_not_lost_while_runs_store_and_continue_as_new(local):
    async with local.worker():
        handle = await local.start(Speak)
        for n in range(30):
            await handle.signal(Speak.say, [str(n)])
            if n % 5 == 2:
                await handle.signal(Speak.end, "continue")
                await asyncio.sleep(n / 200)

        def numbers():
            return [word for word in local.said() if word.isdigit()]

        await until(lambda: "29" in numbers())
        assert list(dict.fromkeys(numbers())) == [str(n) for n in range(30)]

        async def ended():
            await handle.signal(Speak.end, "return")
            await asyncio.wait([result], timeout=1)
            return result.done()

        result = asyncio.create_task(handle.result())
        await until(ended)
        assert await result == 30


async def test_what_passes_a_limit_is_refused_at_the_call(local):
    async with local.worker():
        handle = await local.start(Speak)

        async def store(sizes, **limits):
            return await handle.execute_update(Speak.store, args=[sizes, limits])

        assert "TooLargeError: out: a message of 1000001 bytes" in await store([1, 1_000_001])
        assert "max_batch is 16777216" in await store([1_000_000] * 17)
        assert local.said() == []
        assert await store([3_000_000, 1], max_message=3_000_000) == "stored"
        with pytest.raises(WorkflowQueryFailedError, match="a query.* cannot publish"):
            await handle.query(Speak.publish_in_a_query)
    assert list(map(len, local.said())) == [3_000_000, 1]


async def test_a_message_that_the_broker_refuses_is_raised_by_flush(make_site):
    site = await make_site("kafka")
    async with site.worker():
        handle = await site.start(Speak)
        limits = {"max_message": 3_000_000}
        outcome = await handle.execute_update(Speak.store, args=[[2_000_000, 1], limits])
        assert outcome.startswith("StreamError: TooLargeError: out: publishing failed")
        assert await handle.execute_update(Speak.store, args=[[2], {}]) == "stored"
    assert site.said() == ["xx"]


async def test_like_messages_of_different_workflows_and_runs_are_all_stored(site):
    async with site.worker():
        await asyncio.gather(*(site.run(Tell, "out", ["same", "same"]) for _ in range(4)))
        assert len(site.said()) == 8
        await site.run(Tell, "out", ["same", "same"], id=site.ids[0])
        assert len(site.said()) == 10
        retry = RetryPolicy(initial_interval=timedelta(milliseconds=1))
        await site.run(Tell, "out", ["same", "same"], retry_policy=retry)
        assert len(site.said()) == 14


async def test_each_retry_publishes_though_it_began_by_continue_as_new(local):
    async with local.worker():
        retry = RetryPolicy(initial_interval=timedelta(milliseconds=1))
        handle = await local.start(Speak, retry_policy=retry)
        said = []
        for how in ["continue", "fail", "fail", "fail"]:
            await handle.signal(Speak.end, how)
            said.append(how)
            await local.has_said(*said)
            await until(lambda: is_fresh(handle))


async def is_fresh(handle):
    """Whether the latest run has had no signal, and is open."""
    kinds = {event.event_type for event in await events(handle)}
    return EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED not in kinds
