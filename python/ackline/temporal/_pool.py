"""Open readers and writers between two uses, since a broker takes long to connect to."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from .._errors import Error

T = TypeVar("T")

_IDLE_SECONDS = 30
_MOST = 64


class Pool(Generic[T]):
    """What is taken belongs to the taker, who keeps it here again or discards it."""

    def __init__(self, close: Callable[[T], Awaitable[object]]) -> None:
        self._close = close
        self._idle: dict[Hashable, tuple[T, asyncio.TimerHandle]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def take(self, key: Hashable) -> T | None:
        if key not in self._idle:
            return None
        item, expiry = self._idle.pop(key)
        expiry.cancel()
        return item

    def keep(self, key: Hashable, item: T) -> None:
        self._drop(key)
        if len(self._idle) >= _MOST:
            self._drop(next(iter(self._idle)))
        expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._drop, key)
        self._idle[key] = item, expiry

    def discard(self, item: T) -> None:
        async def close() -> None:
            # It has nothing unconfirmed whose failure its last user has not seen.
            with contextlib.suppress(Error):
                await self._close(item)

        task = asyncio.create_task(close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    def _drop(self, key: Hashable) -> None:
        if (item := self.take(key)) is not None:
            self.discard(item)

    async def close(self) -> None:
        for key in list(self._idle):
            self._drop(key)
        await asyncio.gather(*self._closing)
