"""Awaiting the engine on an event loop."""

from __future__ import annotations

import asyncio
import itertools
import weakref
from typing import Any, TypeVar

from . import _native

T = TypeVar("T")

_tokens = itertools.count()


class _Doorbell:
    """Wakes the tasks of one loop. It must not refer to the loop, which keeps it alive."""

    def __init__(self) -> None:
        self.bell = _native.Bell()
        self.waiters: dict[int, asyncio.Future[None]] = {}

    def answer(self) -> None:
        for token in self.bell.answer():
            waiter = self.waiters.get(token)
            if waiter is not None and not waiter.done():
                waiter.set_result(None)


_doorbells: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Doorbell]
_doorbells = weakref.WeakKeyDictionary()


async def finish(call: _native.Call[T]) -> T:
    """The call's result. A wake-up carries no data, so a cancellation has none to drop."""
    loop = asyncio.get_running_loop()
    doorbell = _doorbells.get(loop)
    if doorbell is None:
        doorbell = _doorbells[loop] = _Doorbell()
        loop.add_reader(doorbell.bell.fileno(), doorbell.answer)
    token = next(_tokens)
    try:
        while True:
            result: Any = call.poll(doorbell.bell, token)
            if result is not call:
                return result  # type: ignore[no-any-return]
            waiter = doorbell.waiters[token] = loop.create_future()
            await waiter
    finally:
        doorbell.waiters.pop(token, None)
        call.cancel()
