"""Publishing from workflow code.

A local activity is the only way out of a workflow whose arguments stay out of the history. It runs
before its task is committed, though, and that task may yet fail. So messages are held until a later
task has begun, which an ordinary activity brings about. A replay makes the held ones again.

The last task has no later one: signals would get in between, and their effects would be lost. It
stores its messages after all its code has run, and fails if it cannot.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import FailureError

from .._address import require_positive
from .._errors import Error, TooLargeError, TransientError, UsageError, wrong_type
from .._record import Record
from .._types import Headers, Time
from . import _wire as wire
from ._errors import StreamError
from ._parcel import Parcel, Turn, fingerprint, frozen, identity, size
from ._run import Run, lineage
from ._streams import require_name

_OVERHEAD = 64
"""What each message adds to a batch besides its content, so that empty ones have a limit too."""

_LONGEST_PAUSE = 600


@dataclass
class _Task:
    """What one workflow task has published."""

    history_length: int
    records: list[Record] = field(default_factory=list)
    size: int = 0
    digest: str = ""


class Publisher:
    """A workflow's way into one stream. `publisher` gives it.

    The messages of a workflow task are held until that task has succeeded, and then go out as one
    batch, in order. A workflow that ends or continues as new first stores all that it holds.
    """

    def __init__(self, run: Run, name: str, workflow_id: str | None) -> None:
        self._run = run
        self._where: dict[str, Any] = {"stream": name, "workflow_id": workflow_id}
        self._name = name
        # Kafka's default limit is 1 MiB, with its framing.
        self._max_message = 1_000_000
        self._max_batch = 16 << 20
        self._turn = Turn(identity(lineage(), name, workflow_id))
        self._content = hashlib.sha256()
        self._held: collections.deque[_Task] = collections.deque()
        self._published = self._settled = 0
        self._draining: asyncio.Task[None] | None = None
        self._flushes: list[tuple[int, asyncio.Future[Error | None]]] = []
        self._failure: Error | None = None

    def __repr__(self) -> str:
        return f"<ackline.temporal.Publisher {self._name}, {self.pending} pending>"

    @property
    def pending(self) -> int:
        """How many messages are published and not yet confirmed."""
        return self._published - self._settled

    def publish(
        self,
        value: Any,
        key: Any = None,
        *,
        headers: Headers | None = None,
        time: Time | None = None,
    ) -> None:
        """Holds a message, given as to `Writer.send`. It does not wait.

        Raises:
            TooLargeError: The message or this task's batch would pass its limit. It is not held.
            StreamError: The stream has refused an earlier message. This one is not held.
        """
        self._hold([frozen(value, key, headers, time)])

    def publish_many(self, values: Iterable[Any]) -> None:
        """Holds all of these values, `Record`s or `Message`s, or if it raises, none."""
        if isinstance(values, str | bytes | bytearray | Mapping):
            raise wrong_type("the values", "an iterable of messages", values)
        self._hold([frozen(value) for value in values])

    async def flush(self) -> None:
        """Waits until all that was published before is stored, however long an outage lasts.

        Cancelling it does not keep the messages from being stored.

        Raises:
            StreamError: The stream has refused a message.
        """
        if not self.pending:
            self._report()
            return
        flushed = asyncio.get_running_loop().create_future()
        self._flushes.append((self._published, flushed))
        if (failure := await flushed) is not None:
            self._raise(failure)

    def _report(self) -> None:
        if self._failure is not None:
            self._raise(self._failure)

    def _raise(self, failure: Error) -> NoReturn:
        """A refusal is over once it is raised. The last task's failure must reach the server."""
        if failure is self._failure and isinstance(failure, StreamError):
            self._failure = None
        raise failure

    def _hold(self, records: list[Record]) -> None:
        if workflow.unsafe.is_read_only():
            raise UsageError("a query, an update's validator or a wait condition cannot publish")
        self._report()
        if self._run.ended:
            # An exception would fail this task at every try. Temporal drops unfinished work too.
            workflow.logger.error(
                "%s: a message was not published, since the run had ended. Wait for "
                "workflow.all_handlers_finished, and for your own tasks, before the end.",
                self._name,
            )
            # They stay pending, so that no flush calls them stored.
            self._published += len(records)
            return
        if not records:
            return
        now = workflow.info().get_current_history_length()
        task = self._held[-1] if self._held and self._held[-1].history_length == now else _Task(now)
        sizes = [size(record) for record in records]
        if max(sizes) > self._max_message:
            raise TooLargeError(
                f"{self._name}: a message of {max(sizes)} bytes passes max_message, which is "
                f"{self._max_message}. Raise it in ackline.temporal.publisher, if the stream allows."
            )
        total = task.size + sum(sizes) + _OVERHEAD * len(sizes)
        if total > self._max_batch:
            raise TooLargeError(
                f"{self._name}: this workflow task would publish {total} bytes, and max_batch is "
                f"{self._max_batch}. Await flush() in between, or raise it in "
                "ackline.temporal.publisher."
            )
        if not task.records:
            self._held.append(task)
        for record in records:
            self._content.update(fingerprint(record))
        task.records += records
        task.size, task.digest = total, self._content.hexdigest()
        self._published += len(records)
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        while self._held:
            await self._next_task(0)
            await self._store(self._take())
            self._wake()
        self._draining = None

    async def _next_task(self, failures: int) -> None:
        """Returns in a later workflow task, or in the last one."""

        async def wait() -> None:
            if failures:
                # Each failure adds events, so a stream that answers but takes nothing is seldom tried.
                await asyncio.sleep(min(2 ** min(failures - 1, 10), _LONGEST_PAUSE))
            with contextlib.suppress(FailureError):
                await self._run.call(wire.READY, {**self._where, "failures": failures})

        if not self._run.ending.done():
            either = [asyncio.create_task(wait()), self._run.ending]
            await workflow.wait(either, return_when=asyncio.FIRST_COMPLETED)

    def _take(self) -> Parcel:
        """The oldest task's messages, and those of as many more finished tasks as fit."""
        now = workflow.info().get_current_history_length()
        task = self._held.popleft()
        records, room = task.records, self._max_batch - task.size
        while self._held and self._held[0].size <= room:
            if self._held[0].history_length == now and not self._run.ending.done():
                break
            task = self._held.popleft()
            records += task.records
            room -= task.size
        return Parcel(records, self._turn, task.digest)

    async def _store(self, parcel: Parcel) -> None:
        failures = 0
        while "error" in (result := await self._attempt(parcel)):
            cause = f"{self._name}: publishing failed: {result['error']}"
            if result["final"]:
                lost = f"Any of the last {self.pending} messages may not be stored."
                self._give_up(StreamError(f"{cause.rstrip('.')}. {lost}", result["type"]))
                return
            if self._run.ending.done():
                # It fails the task and not the workflow, so the server tries the whole task again.
                self._give_up(TransientError(cause))
                return
            failures += 1
            await self._next_task(failures)
        # The history has this turn, so a change to the workflow's messages cannot move it.
        self._turn = Turn(**result)
        self._settled += len(parcel.records)

    async def _attempt(self, parcel: Parcel) -> dict[str, Any]:
        # A task is renewed at 0.8 of its timeout, which lets signals in. The last one must fail first.
        timeout = workflow.info().task_timeout.total_seconds()
        deadline = workflow.time() + timeout * 0.6 if self._run.ending.done() else None
        request = {
            "ticket": wire.offer_parcel(parcel),
            "seconds": timeout / 3,
            "deadline": deadline,
        }
        try:
            result: RawValue = await workflow.execute_local_activity(
                wire.STORE,
                wire.pack(self._where | request),
                result_type=RawValue,
                summary=self._name,
                start_to_close_timeout=timedelta(seconds=timeout + 60),
                retry_policy=RetryPolicy(maximum_attempts=1),
            )
        except FailureError as error:
            return {"error": str(error.cause or error), "final": False}
        return wire.unpack(result.payload)

    def _give_up(self, failure: Error) -> None:
        self._failure, self._settled = failure, self._published
        self._held.clear()
        # Some of the sequences may be used, and a like message that follows is no duplicate.
        self._turn = Turn(identity(self._turn, self._content.hexdigest()))

    def _wake(self) -> None:
        for end, flushed in self._flushes:
            if end <= self._settled and not flushed.done():
                flushed.set_result(self._failure)
        self._flushes = [(end, flushed) for end, flushed in self._flushes if not flushed.done()]


def publisher(
    name: str,
    *,
    workflow_id: str | None = None,
    max_message: int | None = None,
    max_batch: int | None = None,
) -> Publisher:
    """This run's publisher for a stream. Every call for that stream gives the same one.

    Args:
        name: One of the names that the worker's `Plugin` was given.
        workflow_id: Whose stream, if each workflow has its own. By default it is this workflow's.
        max_message: Sets the most bytes in a message's value, key and headers: 1,000,000 at first.
        max_batch: Sets the most bytes that one workflow task may publish: 16 MiB at first.
    """
    require_name(name, workflow_id)
    run = Run.current()
    key = name, None if workflow_id == workflow.info().workflow_id else workflow_id
    found = run.publishers.get(key) or Publisher(run, *key)
    # A query must not change the order in which a replay meets the publishers.
    if not workflow.unsafe.is_read_only():
        run.publishers[key] = found
    if max_message is not None:
        found._max_message = require_positive("max_message", max_message)
    if max_batch is not None:
        found._max_batch = require_positive("max_batch", max_batch)
    return found
