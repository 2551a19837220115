"""The workflows and activities under test."""

import asyncio
import dataclasses
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ApplicationError

import ackline
from ackline.temporal import (
    StreamError,
    activity_stream,
    appender,
    continue_as_new_suggested,
    publisher,
    subscribe,
)

with workflow.unsafe.imports_passed_through():
    from test_temporal.switches import pass_by, text


@dataclasses.dataclass
class Job:
    count: int | None = None
    size: int | None = None
    """Reads batches of this size, and else single messages."""
    per_run: int | None = None
    copy: bool = False
    name: str = "in"
    options: dict = dataclasses.field(default_factory=dict)
    seen: list[int] = dataclasses.field(default_factory=list)


@workflow.defn
class Consume:
    """Gives the numbers that it has read."""

    @workflow.init
    def __init__(self, job: Job):
        self.job, self.ready, self.notes = job, False, []

    @workflow.run
    async def run(self, job: Job) -> list[int]:
        feed, before = await subscribe(job.name, **job.options), len(job.seen)
        self.ready = True
        while len(job.seen) != job.count:
            if len(job.seen) - before == job.per_run:
                job.options["after"] = feed.cursor
                workflow.continue_as_new(job)
            taken = await (feed.next_batch(job.size) if job.size else feed.next())
            if taken is None:
                break
            for message in taken if job.size else [taken]:
                job.seen.append(message.json()["n"])
                if job.copy:
                    publisher("out").publish({"n": job.seen[-1]})
        return job.seen

    @workflow.query
    def seen(self) -> list[int] | None:
        return self.job.seen if self.ready else None

    @workflow.signal
    def note(self, note: RawValue):
        self.notes.append(note.payload.data.decode())

    @workflow.query
    def noted(self) -> list[str]:
        return self.notes


@workflow.defn
class Topics:
    """Waits for a signal after its first message, and sets a timer if the topics were as expected."""

    def __init__(self):
        self.seen, self.going = [], False

    @workflow.run
    async def run(self, expected: list[str]) -> list[str]:
        feed = await subscribe("in", follow=False)
        async for batch in feed.batches(1):
            self.seen.append(batch[0].topic)
            await workflow.wait_condition(lambda: self.going)
        if self.seen == expected:
            await asyncio.sleep(0.01)
        return self.seen

    @workflow.signal
    def go(self):
        self.going = True

    @workflow.query
    def count(self) -> int:
        return len(self.seen)


@workflow.defn
class Speak:
    """Publishes what it is told to, and ends as it is told to."""

    def __init__(self):
        self.out, self.ending, self.heard = publisher("out"), None, 0
        self.over = False

    @workflow.run
    async def run(self, heard: int = 0) -> int:
        self.heard += heard
        try:
            await workflow.wait_condition(lambda: self.ending)
            await self.out.flush()
        except asyncio.CancelledError:
            self.out.publish("cancelled")
            raise
        self.out.publish(self.ending)
        self.over = True
        if self.ending == "fail":
            raise ApplicationError("as told")
        if self.ending == "continue":
            workflow.continue_as_new(self.heard)
        return self.heard

    @workflow.signal
    def say(self, words: list[str]):
        self.heard += 1
        for word in words:
            self.out.publish(text.get(word, word))
        pass_by("said")

    @workflow.signal
    async def say_and_flush(self, words: list[str]):
        self.out.publish_many(words)
        await self.out.flush()
        self.out.publish("flushed")
        pass_by("flushed")

    @workflow.signal
    async def say_at_the_end(self):
        await workflow.wait_condition(lambda: self.over)
        self.out.publish("woken")
        await self.out.flush()
        self.out.publish("flushed")

    @workflow.signal
    async def say_too_late(self):
        await workflow.wait_condition(lambda: self.over)
        await self.out.flush()
        for _ in range(2):
            await self.out.flush()
            for _ in range(10):
                await workflow.wait_condition(lambda: True)
        self.out.publish("too late")

    @workflow.signal
    def end(self, how: str):
        self.ending = how

    @workflow.signal
    def continue_at_once(self):
        self.out.publish("from a handler")
        workflow.continue_as_new(self.heard)

    @workflow.update
    async def store(self, sizes: list[int], limits: dict[str, int]) -> str:
        try:
            publisher("out", **limits).publish_many([b"x" * size for size in sizes])
            await self.out.flush()
        except ackline.Error as error:
            return f"{type(error).__name__}: {error}"
        return "stored"

    @workflow.query
    def pending(self) -> int:
        return self.out.pending

    @workflow.query
    def publish_in_a_query(self) -> None:
        self.out.publish("never")


@workflow.defn
class Tell:
    """Publishes in its only task."""

    @workflow.run
    async def run(self, name: str, words: list[str]) -> None:
        publisher(name).publish_many(words)
        pass_by("told")
        if workflow.info().attempt == 1 and workflow.info().retry_policy:
            raise ApplicationError("the first attempt fails")


@workflow.defn
class Inspect:
    """Takes one subscription through its calls."""

    @workflow.run
    async def run(self) -> list:
        feed = await subscribe("in")
        results = [feed.cursor]
        try:
            await feed.next_batch(timeout="200ms")
        except TimeoutError as error:
            results.append(isinstance(error, ackline.TimeoutError))
        publisher("out").publish("waiting")
        first = await feed.next()
        headers = [(name, value.decode()) for name, value in first.headers]
        results.append([first.key.decode(), headers, first.time_ns, first.offset])
        while len(results) < 5:
            results.append([message.json()["n"] for message in await feed.next_batch(2, linger=60)])
        publisher("out").publish(first)
        return [*results, feed.cursor, continue_as_new_suggested(), continue_as_new_suggested(10)]


@workflow.defn
class Share:
    """Cancels a read, and then lets several tasks take messages."""

    @workflow.run
    async def run(self, tasks: int, each: int) -> list[list[int]]:
        feed = await subscribe("in")
        read = asyncio.create_task(feed.next_batch(5))
        await asyncio.sleep(0.01)
        read.cancel()
        publisher("out").publish("cancelled")

        async def take():
            return [(await feed.next()).json()["n"] for _ in range(each)]

        return await asyncio.gather(*(take() for _ in range(tasks)))


@workflow.defn
class Measure:
    """Gives the sizes of its batches, or the error that ended them."""

    @workflow.run
    async def run(self, name: str, options: dict) -> list[int | str]:
        sizes = []
        try:
            async for batch in (await subscribe(name, follow=False, **options)).batches():
                sizes.append(sum(map(len, batch.values())))
        except StreamError as error:
            sizes.append(error.type)
        return sizes


@activity.defn
async def narrate(name: str, attempts: list[list[str]], resumes: bool = False) -> None:
    """Sends each attempt's words, and fails until the last attempt."""
    attempt = activity.info().attempt
    for word in attempts[attempt - 1]:
        await appender(name).send(word)
    if resumes:
        activity.heartbeat(attempt)
    if attempt < len(attempts):
        raise ApplicationError("cut short", next_retry_delay=timedelta(milliseconds=1))


@activity.defn
def narrate_on_a_thread(name: str) -> None:
    with ackline.Writer(activity_stream(name)) as writer:
        writer.send("thread")


@workflow.defn
class Delegate:
    """Publishes before and after its activities."""

    @workflow.run
    async def run(self, name: str, attempts: list[list[str]], resumes: bool, times: int) -> None:
        out, limit = publisher(name), timedelta(minutes=1)
        out.publish("before")
        await out.flush()
        for _ in range(times):
            await workflow.execute_activity(
                narrate,
                args=[name, attempts, resumes],
                activity_id="used again",
                start_to_close_timeout=limit,
                retry_policy=RetryPolicy(maximum_attempts=len(attempts)),
            )
        await workflow.execute_activity(narrate_on_a_thread, name, start_to_close_timeout=limit)
        out.publish("after")


WORKFLOWS = [Topics, Consume, Speak, Tell, Inspect, Share, Measure, Delegate]
ACTIVITIES = [narrate, narrate_on_a_thread]
