"""The asyncio reader."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any, Self, TypeVar, Unpack

from .. import _native, _process
from .._address import Address, RetryPolicy
from .._batch import Batch, TableOptions
from .._native import Message
from .._reader import ReaderSettings
from .._reports import PipeReport, RunReport, WriterStats
from .._running import Attempts
from .._taking import Steps, all_of, batch_of, first_of
from .._types import Duration, Offsets
from .._waiting import finish
from ._opening import Opening
from ._running import run_in_tasks

T = TypeVar("T")


class Reader(Opening[_native.Reader], ReaderSettings):
    """`ackline.Reader` for asyncio. Tasks may share it.

    A cancelled read takes nothing: its message stays next in line. `ack` and `nack` never wait, and
    so are not awaited.
    """

    def _connect(self, loop: asyncio.AbstractEventLoop) -> _native.Call[_native.Reader]:
        return self._opening(loop)

    async def _follow(self, steps: Steps[T]) -> T:
        if self._turn.over():
            await asyncio.sleep(0)
        with contextlib.closing(steps):
            while True:
                try:
                    ready, seconds = next(steps)
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await finish(ready)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        native = self._native or await self._open()
        # It yields before it takes, since a cancellation would drop a message in hand.
        if self._turn.over():
            await asyncio.sleep(0)
        while (message := native.take()) is None:
            await finish(native.ready(False))
        if message is False:
            raise StopAsyncIteration
        return message

    async def next(self, timeout: Duration | None = None) -> Message | None:
        """See `ackline.Reader.next`."""
        native = self._native or await self._open()
        return await self._follow(first_of(native, native.take, timeout))

    async def next_batch(
        self,
        size: int | None = None,
        *,
        linger: Duration | None = None,
        timeout: Duration | None = None,
    ) -> Batch | None:
        """See `ackline.Reader.next_batch`."""
        native = self._native or await self._open()
        return await self._follow(batch_of(native, size, linger, timeout))

    async def batches(
        self, size: int | None = None, *, linger: Duration | None = None
    ) -> AsyncIterator[Batch]:
        """See `ackline.Reader.batches`."""
        while (batch := await self.next_batch(size, linger=linger)) is not None:
            yield batch

    async def read_all(self) -> Batch:
        """See `ackline.Reader.read_all`."""
        self._require_an_end()
        return await self._follow(all_of(await self._open()))

    async def to_arrow(self, **options: Unpack[TableOptions]) -> Any:
        """See `ackline.Reader.to_arrow`. The parsing runs on a thread."""
        await self._open()
        self._require_no_acks(options)
        batch = await self.read_all()
        return await asyncio.to_thread(batch.to_arrow, **options)

    async def run(
        self,
        handler: Callable[[Message], object],
        *,
        concurrency: int = 1,
        max_attempts: int = 5,
        dead_letter: Address | None = None,
        backoff: RetryPolicy | None = None,
    ) -> RunReport:
        """See `ackline.Reader.run`. A coroutine runs in a task, and a plain function on a thread.

        Cancelling the run cancels the handlers, whose messages come again. `stop` lets them end.
        """
        native, loop = await self._open(), asyncio.get_running_loop()
        settings = (concurrency, max_attempts, dead_letter, backoff)
        return await run_in_tasks(Attempts(native, handler, loop, *settings))

    async def pipe(
        self, to: Address, *, dead_letter: Address | None = None, **options: Any
    ) -> PipeReport:
        """See `ackline.Reader.pipe`. Cancelling it leaves the messages on their way unacked."""
        await self._open()
        call = self._piping(to, dead_letter, options, asyncio.get_running_loop())
        written, dead_letters = await finish(call)
        return PipeReport(WriterStats(*written), dead_letters)

    async def commit(self, through: Message | Batch | Offsets) -> None:
        """See `ackline.Reader.commit`."""
        (await self._open()).commit(through)
        await self.flush()

    async def flush(self) -> None:
        """See `ackline.Reader.flush`."""
        await finish((await self._open()).flush())

    async def close(self) -> None:
        """See `ackline.Reader.close`. If it is cancelled, closing goes on."""
        await self._close(None)

    async def _finish_closing(
        self, native: _native.Reader, kind: type[BaseException] | None
    ) -> None:
        self._warn_of_missing_acks(await finish(native.close(_process.is_interrupt(kind))), kind)
