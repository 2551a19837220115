"""Opening on first use, since a constructor cannot wait."""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from types import TracebackType
from typing import Any, Generic, Self, TypeVar

from .. import _native, _process
from .._errors import ClosedError, UsageError
from .._waiting import finish

Native = TypeVar("Native")


class Opening(Generic[Native]):
    """A reader or writer that `async with`, `await` or its first call opens."""

    _closed: bool

    def _begin(self) -> None:
        self._native: Native | None = None
        self._lock = asyncio.Lock()
        self._turn = _native.Turn()

    async def _open(self) -> Native:
        async with self._lock:
            if self._native is None:
                if self._closed:
                    raise ClosedError(f"{self!r} was closed before it was opened")
                self._native = await finish(self._connect(asyncio.get_running_loop()))
            return self._native

    def _opened(self) -> Native:
        if self._native is None:
            raise UsageError(f"{self!r} is not open yet. Enter it with `async with`, or await it.")
        return self._native

    def _connect(self, loop: asyncio.AbstractEventLoop) -> _native.Call[Native]:
        raise NotImplementedError

    async def _finish_closing(self, native: Native, kind: type[BaseException] | None) -> None:
        raise NotImplementedError

    async def _close(self, kind: type[BaseException] | None) -> None:
        # Calls that wait for the open are ahead in line, so what they write is not refused.
        async with self._lock:
            self._closed = True
        try:
            if self._native is not None:
                await self._finish_closing(self._native, kind)
        finally:
            _process.pass_on_log()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._close(kind)
