"""Streams in the user's own activities."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any

from temporalio import activity, worker

from .._errors import UsageError, wrong_type
from .._record import Record
from .._stream import Stream
from .._types import Headers, Time
from ._errors import StreamError
from ._parcel import Parcel, Turn, fingerprint, frozen, identity
from ._storing import Storing
from ._streams import Named, Streams, require_name


class Appender:
    """An activity's way into one stream. `appender` gives it.

    Where the back end dedupes, a retry stores only what differs from the earlier attempts, and all
    that follows it. An attempt that resumes from heartbeat details stores all that it sends.
    """

    def __init__(self, storing: Storing, named: Named, info: activity.Info) -> None:
        self._storing, self._named = storing, named
        # A workflow may use an activity id again, so the time is a part of it.
        self._sender = identity(
            info.workflow_run_id or info.activity_run_id,
            info.activity_id,
            info.scheduled_time.isoformat(),
            info.attempt if info.heartbeat_details else 1,
            named.key,
        )
        self._turn = Turn(self._sender)
        self._content = hashlib.sha256()
        self._lock = asyncio.Lock()

    def __repr__(self) -> str:
        return f"<ackline.temporal.Appender {self._named.name}>"

    async def send(
        self,
        value: Any,
        key: Any = None,
        *,
        headers: Headers | None = None,
        time: Time | None = None,
    ) -> None:
        """Stores a message, given as to `Writer.send`. If it is cancelled, that may still happen."""
        await self._send([frozen(value, key, headers, time)])

    async def send_many(self, values: Iterable[Any]) -> None:
        """Stores these values, `Record`s or `Message`s, in order and as one batch."""
        if isinstance(values, str | bytes | bytearray | Mapping):
            raise wrong_type("the values", "an iterable of messages", values)
        if records := [frozen(value) for value in values]:
            await self._send(records)

    async def _send(self, records: list[Record]) -> None:
        async with self._lock:
            for record in records:
                self._content.update(fingerprint(record))
            parcel = Parcel(records, self._turn, self._content.hexdigest())
            try:
                self._turn = await self._storing.store(self._named, self._sender, parcel)
            except BaseException:
                # Some of the sequences may be used, and a like message that follows is no duplicate.
                self._turn = Turn(identity(parcel.turn, parcel.digest))
                raise


class _Attempt:
    def __init__(self, streams: Streams, storing: Storing) -> None:
        self.streams, self.storing = streams, storing
        self.appenders: dict[tuple[str, str | None], Appender] = {}


_attempt: ContextVar[_Attempt] = ContextVar("ackline.temporal")


class Inbound(worker.ActivityInboundInterceptor):
    def __init__(
        self, next: worker.ActivityInboundInterceptor, streams: Streams, storing: Storing
    ) -> None:
        super().__init__(next)
        self._attempt = _Attempt(streams, storing)

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        _attempt.set(self._attempt)
        return await super().execute_activity(input)


def _find(name: str, workflow_id: str | None) -> tuple[_Attempt, Named]:
    require_name(name, workflow_id)
    if not activity.in_activity():
        raise UsageError(
            "this call is for an activity. A workflow has ackline.temporal.publisher, and any "
            "other program opens Plugin.stream with a Reader or a Writer."
        )
    if (attempt := _attempt.get(None)) is None:
        raise UsageError(
            "this activity uses ackline.temporal, but its process has no plug-in. Give "
            "plugins=[ackline.temporal.Plugin(streams)] to Client.connect."
        )
    owner = workflow_id or activity.info().workflow_id
    if owner is None and attempt.streams.is_per_workflow(name):
        raise StreamError(
            f"this activity was started with no workflow, and each workflow has its own stream "
            f"`{name}`. Give a workflow_id.",
            "UsageError",
        )
    return attempt, attempt.streams.find(name, owner)


def appender(name: str, *, workflow_id: str | None = None) -> Appender:
    """This activity's appender for a stream. Every call for that stream gives the same one.

    Args:
        name: One of the names that the worker's `Plugin` was given.
        workflow_id: Whose stream, if each workflow has its own. By default it is that of the
            workflow which started this activity.
    """
    attempt, named = _find(name, workflow_id)
    if named.key not in attempt.appenders:
        attempt.appenders[named.key] = Appender(attempt.storing, named, activity.info())
    return attempt.appenders[named.key]


def activity_stream(name: str, *, workflow_id: str | None = None) -> Stream:
    """The stream that `appender` would write, for a `Reader` or a `Writer` in any activity."""
    return Stream(_find(name, workflow_id)[1].stream)
