"""Time windows for asyncio."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self, Unpack

from .. import _native
from .._address import Address
from .._events import Result
from .._types import Duration, Time
from .._waiting import finish
from .._window import Series, WindowOptions
from ._opening import Opening


class Window(Result):
    """The messages between two times, in time order, and a verdict. It never changes."""

    async def refresh(self) -> Window:
        """A new result for the same span, which fetches only what this one had not read."""
        return Window(await finish(self._window.refresh()), self._required)


class Windows(Series, Opening[_native.Windows]):
    """Consecutive windows over one connection. Cancelling the wait for one loses nothing."""

    def __init__(self, address: Address, span: dict[str, Any], options: Mapping[str, Any]) -> None:
        super().__init__(address, span, options)
        self._closed = False
        self._begin()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Window:
        found = await finish((await self._open()).next())
        if found is None:
            raise StopAsyncIteration
        return Window(found, self._required)

    async def close(self) -> None:
        """Ends the series. A window that another task waits for is given to it as partial."""
        await self._close(None)

    async def _finish_closing(
        self, native: _native.Windows, kind: type[BaseException] | None
    ) -> None:
        await finish(native.close())


async def window(
    address: Address, since: Time, until: Time, **options: Unpack[WindowOptions]
) -> Window:
    """The twin of `ackline.window`."""
    async with Windows(address, {"since": since, "until": until}, options) as one:
        return await anext(one)


def windows(
    address: Address,
    since: Time | None = None,
    until: Time | None = None,
    *,
    every: Duration,
    after: str | None = None,
    **options: Unpack[WindowOptions],
) -> Windows:
    """The twin of `ackline.windows`, for `async for`."""
    span = {"since": since, "until": until, "every": every, "after": after}
    return Windows(address, span, options)
