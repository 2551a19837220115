"""A worker's reads: a new batch for a reference, and a reference's batch again."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Hashable
from typing import Any

from .. import _errors as errors, aio
from .._batch import Batch
from .._native import history
from .._waiting import finish
from ._pool import Pool
from ._streams import Named, Streams
from ._wire import REFERENCE

_BATCH_BYTES = 4 << 20
"""A batch stops growing here. Smaller ones would fill a history sooner, and larger ones a task."""

_BATCH_MESSAGES = 10_000
"""Unless a size is given. Workflow code has two seconds for a batch, before it counts as stuck."""

_RECENT_BYTES = 64 << 20
_FETCH_SECONDS = 60

_REMEDIES = (
    "Give ackline.temporal.Plugin access to the stream as it was, or replay a history made by "
    "Plugin.export_history and opened by ackline.temporal.load_history."
)


class Reading:
    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._readers = Pool[aio.Reader](aio.Reader.close)
        self._fetchers = Pool[history.Fetcher](lambda fetcher: finish(fetcher.close()))
        self._recent: dict[Hashable, bytes] = {}
        self._recent_bytes = 0

    async def read(
        self,
        named: Named,
        owner: Hashable,
        after: str | None,
        *,
        end: str | None,
        wait: bool,
        size: int | None,
        linger: float,
    ) -> dict[str, Any] | None:
        """A reference to the batch after a cursor, or without `wait`, `None` at the stream's end.

        A reader that does not wait ends at `end`, or where the stream did at its open, so no other `owner` may
        take it over.
        """
        key = named.key, owner, wait
        reader = self._readers.take((key, after))
        if reader is None:
            reader = aio.Reader(
                named.stream, after=after, end=end, follow=wait, prefetch=_BATCH_BYTES
            )
        try:
            batch = await _gather(reader, size or _BATCH_MESSAGES, linger)
            if batch is None:
                self._readers.discard(reader)
                return None
            step, stored = await asyncio.to_thread(history.describe, batch._native)
            # It has no group, so this only frees the batch.
            batch.ack()
        except BaseException:
            self._readers.discard(reader)
            raise
        self._readers.keep((key, batch.cursor), reader)
        self._remember((named.key, step), stored)
        return {
            REFERENCE: 1,
            "stream": named.name,
            "workflow_id": named.workflow_id,
            "encrypted": named.has_key,
            "count": len(batch),
            "bytes": len(stored),
            "step": step,
        }

    def _remember(self, key: Hashable, stored: bytes) -> None:
        """The workflow task that follows a read most often comes to the same worker."""
        self._recall(key)
        self._recent[key] = stored
        self._recent_bytes += len(stored)
        while self._recent_bytes > _RECENT_BYTES:
            self._recall(next(iter(self._recent)))

    def _recall(self, key: Hashable) -> bytes | None:
        stored = self._recent.pop(key, None)
        self._recent_bytes -= len(stored or b"")
        return stored

    async def fetch(self, reference: dict[str, Any], owner: Hashable) -> bytes:
        """The messages as they are stored, which is encrypted if the stream is.

        Each `owner` has its own connection, which has most likely read ahead to its next step.
        """
        step = _step(reference)
        try:
            named = self._streams.find(reference["stream"], reference["workflow_id"])
            return self._recall((named.key, step)) or await self._fetch(named, step, owner)
        except errors.Error as error:
            cause = str(error).rstrip(".")
            raise type(error)(
                f"this history needs {describe(reference)}, and holds no copy: {cause}. {_REMEDIES}"
            ) from None

    async def _fetch(self, named: Named, step: str, owner: Hashable) -> bytes:
        key = named.key, owner
        fetcher = self._fetchers.take(key) or history.Fetcher(named.stream._open(None))
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                stored = await finish(fetcher.fetch(step))
        except BaseException as error:
            self._fetchers.discard(fetcher)
            if type(error) is TimeoutError:
                raise errors.TimeoutError(f"no answer came in {_FETCH_SECONDS} s") from None
            raise
        self._fetchers.keep(key, fetcher)
        return stored

    async def load(self, reference: dict[str, Any], stored: bytes) -> Batch:
        """Checks the messages against the reference, and decrypts them if the stream has a key."""
        named = None
        if reference["stream"] in self._streams:
            named = self._streams.find(reference["stream"], reference["workflow_id"])
        if reference["encrypted"] and not (named and named.has_key):
            raise errors.DeniedError(
                f"{describe(reference)} was read with a key. Give ackline.temporal.Plugin a Stream "
                "of that name with the key."
            )
        stream = named.stream._open(None) if named else None
        return Batch(
            await finish(history.load(_step(reference), stored, stream, reference["stream"]))
        )

    async def close(self) -> None:
        self._recent.clear()
        self._recent_bytes = 0
        await self._readers.close()
        await self._fetchers.close()


def describe(reference: dict[str, Any]) -> str:
    return f"{history.places(_step(reference))} of stream `{reference['stream']}`"


def _step(reference: dict[str, Any]) -> str:
    if reference[REFERENCE] != 1:
        raise errors.UnsupportedError("this history was made by a newer ackline. Upgrade this one.")
    return str(reference["step"])


async def _gather(reader: aio.Reader, room: int, linger: float) -> Batch | None:
    """Waits for a message, and adds those that come within `linger`, up to a size in bytes too."""
    if (part := await reader.next_batch(room)) is None:
        return None
    parts, held, deadline = [], 0, time.monotonic() + linger
    while part is not None:
        parts.append(part._native)
        room -= len(part)
        held += history.nbytes(part._native)
        if not room or held >= _BATCH_BYTES:
            break
        try:
            part = await reader.next_batch(room, timeout=max(0, deadline - time.monotonic()))
        except errors.Error:
            # The time is up, or the next read meets the same failure.
            break
    return Batch(reader._opened().join(parts))
