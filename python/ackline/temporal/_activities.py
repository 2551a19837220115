"""The activities through which a workflow reaches its streams.

They wait out trouble by failing. The server keeps an activity's attempts out of the history, and
shows its last failure.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from .. import aio
from .._errors import DataError, Error, NotFoundError, UnsupportedError
from . import _wire as wire
from ._errors import FINAL, StreamError
from ._reading import Reading
from ._storing import Storing
from ._streams import Named, Streams

T = TypeVar("T")

_LOOK_AGAIN = timedelta(seconds=1)
_SHORTEST_WAIT = 0.1


class Activities:
    def __init__(
        self, streams: Streams, reading: Reading, storing: Storing, max_waiting: int
    ) -> None:
        self._streams, self._reading, self._storing = streams, reading, storing
        self._free_seats = max_waiting

    def remote(self) -> list[Callable[..., Any]]:
        return [self.locate, self.read, self.ready]

    def _find(self, request: dict[str, Any]) -> Named:
        owner = request["workflow_id"] or activity.info().workflow_id
        return self._streams.find(request["stream"], owner)

    def _find_log(self, request: dict[str, Any]) -> Named:
        named = self._find(request)
        if named.stream.is_queue:
            raise UnsupportedError(
                f"{named.stream.name} is a queue, which cannot give a workflow the same messages "
                "again. Pipe it into a log, and subscribe to that."
            )
        return named

    @activity.defn(name=wire.LOCATE)
    async def locate(self, request: RawValue) -> RawValue:
        """A start point as a cursor. A read that found it anew at each attempt could skip."""
        return wire.pack({"cursor": await _attend(self._locate(wire.unpack(request.payload)))})

    async def _locate(self, request: dict[str, Any]) -> str | None:
        stream = self._find_log(request).stream
        if request["start"] == "latest":
            return await stream.latest()
        try:
            async with aio.Reader(stream, since=request["since"], last=request["last"]) as reader:
                return reader.checkpoint()
        except NotFoundError:
            return None

    @activity.defn(name=wire.READ)
    async def read(self, request: RawValue) -> RawValue:
        """A reference to the next batch, or nothing at the end of a stream that is not followed."""
        return wire.pack(await _attend(self._read(wire.unpack(request.payload))))

    async def _read(self, request: dict[str, Any]) -> dict[str, Any]:
        named, follow = self._find_log(request), request["follow"]
        owner = activity.info().workflow_run_id, request["subscription"]
        # Reads that wait must leave slots for the activities which would end their wait.
        wait = follow and self._free_seats > 0
        self._free_seats -= wait
        try:
            reference = await self._reading.read(
                named,
                owner,
                request["after"],
                end=request["end"],
                wait=wait,
                size=request["size"],
                linger=request["linger"],
            )
        except NotFoundError as error:
            if request["exists"] or not follow:
                raise StreamError(str(error), "NotFoundError") from None
            raise _later(str(error)) from None
        except DataError as error:
            # Another worker, or this one after a restart, may have the key.
            raise ApplicationError(str(error), type="DataError") from None
        finally:
            self._free_seats += wait
        if reference is not None:
            return reference | {"read": activity.info().activity_id}
        if follow:
            raise _later("no message has come yet")
        return {}

    @activity.defn(name=wire.READY)
    async def ready(self, request: RawValue) -> None:
        """Its result begins a new workflow task. After a failed store, it waits for the stream."""
        await _attend(self._ready(wire.unpack(request.payload)))

    async def _ready(self, request: dict[str, Any]) -> None:
        with contextlib.suppress(*FINAL):
            stream = self._find(request).stream
            if request["failures"]:
                await stream.latest()

    @activity.defn(name=wire.STORE)
    async def store(self, request: RawValue) -> RawValue:
        """A local activity, which answers before its workflow task would have to be renewed."""
        fields = wire.unpack(request.payload)
        if (parcel := wire.find_parcel(fields["ticket"])) is None:
            raise _later("its workflow has left this worker")
        run = activity.info().workflow_run_id or ""
        seconds = fields["seconds"]
        if fields["deadline"] is not None:
            seconds = min(seconds, max(fields["deadline"] - time.time(), _SHORTEST_WAIT))
        try:
            async with asyncio.timeout(seconds):
                turn = await self._storing.store(self._find(fields), run, parcel)
        except (Error, TimeoutError) as error:
            cause = str(error) or f"no confirmation came in {seconds:.1f} s"
            activity.logger.warning("Publishing to `%s` failed: %s", fields["stream"], cause)
            final = isinstance(error, FINAL)
            return wire.pack({"error": cause, "type": type(error).__name__, "final": final})
        return wire.pack(turn._asdict())


def _later(why: str) -> ApplicationError:
    benign = ApplicationErrorCategory.BENIGN
    return ApplicationError(why, type="Waiting", next_retry_delay=_LOOK_AGAIN, category=benign)


async def _attend(work: Coroutine[Any, Any, T]) -> T:
    """Heartbeats until the work is done, and gives it up as soon as the worker is to stop."""
    timeout = activity.info().heartbeat_timeout
    period = timeout.total_seconds() / 4 if timeout else None
    task = asyncio.create_task(work)
    stopping = asyncio.create_task(activity.wait_for_worker_shutdown())
    try:
        while True:
            await asyncio.wait([task, stopping], timeout=period, return_when="FIRST_COMPLETED")
            if task.done():
                return task.result()
            if stopping.done():
                raise _later("the worker is shutting down")
            activity.heartbeat()
    except FINAL as error:
        raise StreamError(str(error), type(error).__name__) from None
    finally:
        task.cancel()
        stopping.cancel()
        await asyncio.gather(task, stopping, return_exceptions=True)
