import asyncio
import collections
import functools
import inspect
import random
import threading

import polars as pl
import pytest
from support import QUICK, Sink, fill, numbers, unacked, values

import ackline
from ackline import aio


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.002)


@pytest.mark.parametrize("name", ["Reader", "Writer", "Stream"])
def test_each_class_has_its_twins_methods_and_arguments(name):
    blocking, twin = getattr(ackline, name), getattr(aio, name)
    public = [name for name in dir(blocking) if not name.startswith("_")]
    for method in ["__init__", *public]:
        ours, theirs = getattr(blocking, method), getattr(twin, method)
        if callable(ours):
            assert inspect.signature(ours).parameters == inspect.signature(theirs).parameters


async def test_it_opens_on_first_use_and_keeps_the_order_of_the_calls():
    writer = aio.Writer("s")
    with pytest.raises(ackline.UsageError, match="not open yet"):
        writer.stats()
    *receipts, _ = await asyncio.gather(*(writer.send({"n": n}) for n in range(50)), writer.close())
    assert [receipt.offset for receipt in receipts] == list(range(50))
    with pytest.raises(ackline.ClosedError):
        await writer.send("late")
    reader = await aio.Reader("s", start="latest", follow=True)
    fill("s", 1)
    assert (await reader.next(60)).offset == 50
    await reader.close()


async def test_handles_are_awaited_and_raise_their_failures():
    async with aio.Writer(Sink([b"bad"])) as writer:
        good, bad = await writer.submit("good"), await writer.submit("bad")
        assert isinstance(await writer.failure(), ackline.RejectedError)
        results = await asyncio.gather(good, bad, bad, return_exceptions=True)
        assert [type(result) for result in results] == [
            ackline.Receipt,
            *[ackline.RejectedError] * 2,
        ]
        assert (await (await writer.submit_many(["a", "b"]))).stored == 2
        assert (await writer.send_many(["a", "bad"], check=False)).unconfirmed == [1]


async def test_send_many_takes_tables_and_asynchronous_iterables():
    async def rows():
        for n in (3, 4):
            yield {"n": n}
        yield 5

    async with aio.Writer("s") as writer:
        await writer.send_many(pl.DataFrame({"n": [0, 1, 2]}))
        with pytest.raises(ackline.WrongTypeError, match="index 2") as caught:
            await writer.send_many(rows())
    assert caught.value.receipts.stored == 2
    assert (await aio.Reader("s").to_arrow())["n"].to_pylist() == [0, 1, 2, 3, 4]


async def test_cancelled_reads_lose_nothing():
    rng, seen = random.Random(1), []

    async def write():
        async with aio.Writer("s") as writer:
            for n in range(300):
                await writer.send({"n": n})

    async with aio.Reader("s", follow=True) as reader:
        writing, cancelled = asyncio.create_task(write()), 0
        while len(seen) < 300:
            read = asyncio.create_task(rng.choice([reader.__anext__, reader.next])())
            await asyncio.sleep(rng.choice([0, 0, 0.001]))
            read.cancel()
            await asyncio.wait([read])
            cancelled += read.cancelled()
            seen += [] if read.cancelled() else [read.result()]
        await writing
    assert cancelled > 0
    assert numbers(seen) == list(range(300))


async def test_a_cancelled_gathering_gives_its_messages_back():
    fill("s", 2)
    async with aio.Reader("s", follow=True) as reader:
        gathering = asyncio.create_task(reader.next_batch(9, linger=600))
        await until(lambda: reader.stats().delivered == 2)
        gathering.cancel()
        await asyncio.wait([gathering])
        assert numbers(await reader.next_batch(2, linger=600)) == [0, 1]


async def test_a_cancelled_send_goes_on_and_its_failure_is_raised_by_close():
    sink = Sink([b"bad"], open=False)
    writer = await aio.Writer(sink)
    for value in ("good", "bad"):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(writer.send(value), 0.02)
    sink.open.set()
    with pytest.raises(ackline.RejectedError):
        await writer.close()
    assert sink.stored == [b"good"]


async def test_a_cancelled_task_stores_what_it_accepted_and_acked():
    fill("in", 10)
    copied = asyncio.Event()

    async def copy():
        async with (
            aio.Writer("out", linger=600) as writer,
            aio.Reader("in", group="g", follow=True) as reader,
        ):
            async for message in reader:
                await writer.submit(message, then_ack=message)
                if message.offset == 9:
                    copied.set()

    task = asyncio.create_task(copy())
    await copied.wait()
    task.cancel()
    await asyncio.wait([task])
    await until(lambda: unacked("in") == [])
    assert (task.cancelled(), len(values("out"))) == (True, 10)


@pytest.mark.parametrize("way", ["iterate", "run", "submit"])
async def test_a_loop_that_never_has_to_wait_still_lets_other_tasks_run(way):
    fill("s", 200)
    ticks, seen = [0], set()

    async def tick():
        while True:
            ticks[0] += 1
            await asyncio.sleep(0)

    def work():
        seen.add(ticks[0])
        threading.Event().wait(0.001)

    async def handle(message):
        work()

    ticker = asyncio.create_task(tick())
    async with aio.Reader("s") as reader, aio.Writer("out") as writer:
        if way == "run":
            await reader.run(handle)
        elif way == "iterate":
            async for _ in reader:
                work()
        else:
            for _ in range(200):
                await writer.submit("v")
                work()
    ticker.cancel()
    assert len(seen) >= 10


async def test_the_loop_runs_while_a_broker_is_unreachable(dead_port):
    opening = asyncio.ensure_future(aio.Writer(f"kafka://{dead_port}/t", connect_timeout=600))
    for _ in range(20):
        await asyncio.sleep(0.005)
    assert not opening.done()
    opening.cancel()
    await asyncio.wait([opening])


async def test_coroutines_run_together_on_the_loop_and_keep_the_order_of_each_key():
    with ackline.Writer("s") as writer:
        writer.send_many([{"k": n % 4} for n in range(400)], key_field="k")
    together, seen, thread = (
        asyncio.Barrier(4),
        collections.defaultdict(list),
        threading.get_ident(),
    )

    async def handle(message):
        assert threading.get_ident() == thread
        if message.offset < 4:
            await together.wait()
        await asyncio.sleep(message.offset % 3 / 10_000)
        seen[int(message.key)].append(message.offset)

    async with aio.Reader("s", group="g") as reader:
        assert (await reader.run(handle, concurrency=8, max_attempts=1)).handled == 400
    assert (seen, unacked("s")) == ({key: list(range(key, 400, 4)) for key in range(4)}, [])


async def test_a_plain_handler_gets_a_thread_and_a_wrapped_coroutine_is_awaited():
    fill("s", 3)
    seen = []

    async def note(label, message):
        seen.append((label, threading.current_thread() is threading.main_thread()))

    for handler in (
        lambda _: seen.append(("plain", threading.current_thread() is threading.main_thread())),
        lambda message: note("lambda", message),
        functools.partial(note, "partial"),
    ):
        await aio.Reader("s").run(handler)
    assert seen == [("plain", False)] * 3 + [("lambda", True)] * 3 + [("partial", True)] * 3


async def test_plain_handlers_get_as_many_threads_as_the_concurrency():
    fill("s", 40)
    together = threading.Barrier(40)
    report = await aio.Reader("s").run(lambda _: together.wait(60), concurrency=40, max_attempts=1)
    assert report.handled == 40


async def test_a_forgotten_await_in_a_handler_is_an_error_and_acks_nothing():
    fill("s", 2)

    async def handle(message):
        return asyncio.sleep(0)

    async with aio.Reader("s", group="g") as reader:
        with pytest.raises(ackline.UsageError, match="coroutine that was not waited for"):
            await reader.run(handle, concurrency=2)
    assert unacked("s") == [0, 1]


async def test_a_cancellation_inside_a_handler_is_a_failed_attempt():
    fill("s", 1)

    async def handle(message):
        future = asyncio.Future()
        future.cancel()
        if message.attempt == 1:
            await future

    assert await aio.Reader("s").run(handle, backoff=QUICK) == ackline.RunReport(1, 1, 0)


@pytest.mark.parametrize("concurrency", [1, 3])
async def test_a_cancelled_run_leaves_its_messages_next_in_line(concurrency):
    fill("s", 6)
    started, finished = [], []

    async def handle(message):
        started.append(message.offset)
        await asyncio.sleep(0 if message.offset == 0 else 600)

    async def finish(message):
        finished.append(message.offset)

    async with aio.Reader("s", group="g") as reader:
        running = asyncio.create_task(reader.run(handle, concurrency=concurrency))
        await until(lambda: len(started) == concurrency + 1)
        running.cancel()
        await asyncio.wait([running])
        await reader.flush()
        assert (running.cancelled(), unacked("s")) == (True, [1, 2, 3, 4, 5])
        await reader.run(finish)
    assert (finished, unacked("s")) == ([1, 2, 3, 4, 5], [])


async def test_a_reader_that_acked_nothing_says_so():
    fill("s", 1)
    with pytest.warns(ackline.UnackedWarning) as caught:
        async with aio.Reader("s", group="g") as reader:
            assert [len(batch) async for batch in reader.batches()] == [1]
    assert caught[0].filename == __file__


async def test_administration_commits_and_pipes():
    stream = aio.Stream("s")
    await stream.create()
    await stream.create(exist_ok=True)
    fill("s", 5)
    await stream.seek("g", last=4)
    async with aio.Reader(stream, group="g") as reader:
        await reader.commit(await reader.next())
        assert (await stream.info()).groups["g"].lag == 3
        assert (await reader.pipe("copy")).written.stored == 3
    await stream.delete_group("g")
    assert (await stream.trim(last=1)).messages == 4
    assert (await stream.verify()).damage == (await stream.repair()).damage == []
    assert await aio.latest("s") == ackline.latest("s")
    await stream.delete()
    assert [found.address for found in await aio.ls()] == ["copy"]


def test_one_writer_serves_one_loop_after_another():
    writer = aio.Writer("s")
    for n in range(3):
        asyncio.run(writer.send({"n": n}))
    asyncio.run(writer.close())
    assert numbers(ackline.Reader("s")) == [0, 1, 2]
