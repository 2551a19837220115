"""Reading from workflow code."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from datetime import date
from typing import Any, Literal, Self

from temporalio import workflow
from temporalio.api.common.v1 import Payload

from .. import _errors as errors, _native
from .._address import require_positive
from .._batch import Batch
from .._native import Message
from .._types import Duration
from . import _wire as wire
from ._run import Run
from ._streams import require_name


class Subscription:
    """A workflow's place in one stream. `subscribe` gives it.

    Nothing is acked: the history records what was read. A cancelled read takes nothing. Iterating
    gives each `Message`.
    """

    def __init__(self, run: Run, request: dict[str, Any], after: str | None) -> None:
        self._run, self._request = run, request
        self._after = after
        self._last: Message | None = None
        """The last message that was handed over. Its cursor then stands for `_after`."""
        self._batch: Batch | None = None
        self._rest: Iterator[Message] = iter(())
        self._left = 0
        """How many of the batch's messages have not been handed over."""
        self._reading: asyncio.Task[Exception | None] | None = None
        self._ended = False

    def __repr__(self) -> str:
        return f"<ackline.temporal.Subscription {self._request['stream']}>"

    @property
    def cursor(self) -> str | None:
        """The cursor after all that was handed over, or `None` at the stream's beginning.

        Pass it to `continue_as_new`, and there to `subscribe` as `after`.
        """
        return self._after if self._last is None else self._last.cursor

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        if not self._left and await self._fill(None, 0, None) is None:
            raise StopAsyncIteration
        self._left -= 1
        self._last = message = next(self._rest)
        return message

    async def next(self, timeout: Duration | None = None) -> Message | None:
        """The next message, or `None` at the end.

        Raises:
            TimeoutError: None came in time. The read goes on, for the next call.
            StreamError: The stream has lost messages that were not read, or is another one.
        """
        return None if await self._fill(None, 0, timeout) is None else await self.__anext__()

    async def next_batch(
        self,
        size: int | None = None,
        *,
        linger: Duration = 0,
        timeout: Duration | None = None,
    ) -> Batch | None:
        """The messages at hand, up to `size` and about 4 MiB, or `None` at the end.

        The default size is 10,000. Each batch adds about six events to the history. With
        `linger`, a batch waits that long after its first message for more. It raises as `next`
        does.
        """
        size = None if size is None else require_positive("size", size)
        seconds = _native.seconds("linger", linger)
        while (batch := await self._fill(size, seconds, timeout)) is not None:
            left, self._left = self._left, 0
            # One that was begun, or read for a larger size, is read anew from the cursor.
            if left == len(batch) and left <= (size or left):
                self._last = batch[-1]
                return batch
        return None

    async def batches(
        self, size: int | None = None, *, linger: Duration = 0
    ) -> AsyncIterator[Batch]:
        """Each batch that `next_batch` gives."""
        while (batch := await self.next_batch(size, linger=linger)) is not None:
            yield batch

    async def _fill(
        self, size: int | None, linger: float, timeout: Duration | None
    ) -> Batch | None:
        seconds = None if timeout is None else _native.seconds("timeout", timeout)
        while not self._left and not self._ended:
            if self._reading is None:
                self._reading = asyncio.create_task(self._read(size, linger))
            reading = self._reading
            await workflow.wait([reading], timeout=seconds)
            if not reading.done():
                raise errors.TimeoutError("no message came in time")
            if (failure := reading.result()) is not None:
                raise failure
        return self._batch if self._left else None

    async def _read(self, size: int | None, linger: float) -> Exception | None:
        """Gives its failure, for which nobody may be waiting. The next read then meets it again."""
        exists = self._last is not None
        request = {"after": self.cursor, "exists": exists, "size": size, "linger": linger}
        id = f"{wire.READ_ID}{next(self._run.reads)}"
        try:
            result = await self._run.call(wire.READ, self._request | request, id)
            if result.payload.data == b"{}":
                self._ended = True
                return None
            self._batch = batch = self._claim(result.payload)
            self._rest, self._left = iter(batch), len(batch)
        except Exception as failure:
            return failure
        finally:
            self._reading = None
        return None

    def _claim(self, result: Payload) -> Batch:
        fields = wire.unpack(result) if result.data.startswith(b'{"ticket":') else None
        if fields is None or (batch := wire.claim_batch(fields["ticket"])) is None:
            raise errors.UsageError(
                f"{self._request['stream']}: a read's result did not pass through ackline's payload "
                "codec. Use the payload codec that wrote this history, and put "
                "ackline.temporal.Plugin after any plug-in that replaces the data converter."
            )
        self._run.bytes_read += fields["bytes"]
        return batch


async def subscribe(
    name: str,
    *,
    after: str | None = None,
    start: Literal["beginning", "latest"] | None = None,
    since: date | str | float | None = None,
    last: int | None = None,
    follow: bool = True,
    workflow_id: str | None = None,
) -> Subscription:
    """Begins to read a stream in a workflow, by default from its oldest message.

    Args:
        name: One of the names that the worker's `Plugin` was given.
        after: Start after this cursor. It wins over the other start points, which then serve only
            the first run of a workflow that continues as new.
        start: Start at the oldest message, or after the newest as it stands before this returns.
        since: Start at this time.
        last: Start at the newest so many messages.
        follow: Wait for new messages. Otherwise end, once all that the stream held when this
            returned has been handed over.
        workflow_id: Whose stream, if each workflow has its own. By default it is this workflow's.
    """
    require_name(name, workflow_id)
    if not isinstance(after, str | None):
        raise errors.wrong_type("after", "a cursor", after)
    if start not in (None, "beginning", "latest"):
        raise errors.UsageError('start must be "beginning" or "latest"')
    if not isinstance(since, date | str | int | float | None):
        raise errors.wrong_type("since", "a datetime, a date, a Unix time or text", since)
    if sum(point is not None for point in (start, since, last)) > 1:
        raise errors.UsageError("give only one of start, since and last")
    point = {
        "start": start,
        "since": since.isoformat() if isinstance(since, date) else since,
        "last": None if last is None else require_positive("last", last),
    }
    run = Run.current()
    where = {"stream": name, "workflow_id": workflow_id}
    if after is None and (start == "latest" or since is not None or last is not None):
        after = wire.unpack((await run.call(wire.LOCATE, where | point)).payload)["cursor"]
    end = None
    if not follow:
        located = await run.call(wire.LOCATE, where | {"start": "latest"})
        end = wire.unpack(located.payload)["cursor"]
    request = {**where, "subscription": next(run.subscriptions), "follow": bool(follow), "end": end}
    return Subscription(run, request, after)


def continue_as_new_suggested(max_bytes: int = 128 << 20) -> bool:
    """Whether the server suggests it, or this run has read more than `max_bytes`.

    The server sees only references. But a worker that takes over a run reads all its input again,
    and has one workflow task's time for that.
    """
    return Run.current().bytes_read > max_bytes or workflow.info().is_continue_as_new_suggested()
