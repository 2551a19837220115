"""Reads that need more than one step, written once for both readers."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Literal, TypeAlias, TypeVar

from . import _native
from ._address import require_positive
from ._batch import Batch
from ._errors import ClosedError, Error, TimeoutError
from ._native.history import gather, gathered, give_back, step_goes_on
from ._types import Duration

T = TypeVar("T")

Steps: TypeAlias = Generator[tuple["_native.Call[None]", float | None], None, T]
"""A read that both readers share. It yields each wait, with the seconds that it may take."""


def first_of(
    reader: _native.Reader, take: Callable[[], T | Literal[False] | None], timeout: Duration | None
) -> Steps[T | None]:
    deadline = None if timeout is None else time.monotonic() + _native.seconds("timeout", timeout)
    while (taken := take()) is None:
        left = None if deadline is None else deadline - time.monotonic()
        if left is not None and left <= 0:
            raise TimeoutError("no message came in time")
        yield reader.ready(False), left
    return None if taken is False else taken


def batch_of(
    reader: _native.Reader, size: int | None, linger: Duration | None, timeout: Duration | None
) -> Steps[Batch | None]:
    room = most = sys.maxsize if size is None else min(require_positive("size", size), sys.maxsize)
    seconds = None if linger is None else _native.seconds("linger", linger)
    first = yield from first_of(reader, partial(gather, reader, room, True), timeout)
    if first is None:
        return None
    parts = [first]
    if (goes_on := step_goes_on(first)) is not None:
        # A recorded batch has the bounds that it had, whatever the time.
        with _given_back_on_interrupt(parts):
            while goes_on and (room := room - len(parts[-1])):
                more = yield from first_of(reader, partial(gather, reader, room, True), None)
                if more is None:
                    break
                parts.append(more)
                goes_on = step_goes_on(more)
    elif seconds is not None:
        # A failure is raised again by the next read, after these messages have been dealt with.
        with contextlib.suppress(Error), _given_back_on_interrupt(parts, Error):
            yield from _gather(reader, parts, room - len(first), time.monotonic() + seconds)
    return _joined(reader, parts, most)


def all_of(reader: _native.Reader) -> Steps[Batch]:
    parts: list[_native.Batch] = []
    with _given_back_on_interrupt(parts):
        yield from _gather(reader, parts, sys.maxsize, None)
    return _joined(reader, parts, sys.maxsize)


def _joined(reader: _native.Reader, parts: list[_native.Batch], most: int) -> Batch:
    batch = parts[0] if len(parts) == 1 else reader.join(parts)
    gathered(reader, batch, most)
    return Batch(batch)


def _gather(
    reader: _native.Reader, parts: list[_native.Batch], room: int, deadline: float | None
) -> Steps[None]:
    while room:
        taken = gather(reader, room, deadline is None)
        if taken is False:
            return
        if taken is not None:
            parts.append(taken)
            room -= len(taken)
        left = None if deadline is None else deadline - time.monotonic()
        if left is not None and left <= 0:
            return
        if taken is None:
            yield reader.ready(True), left


@contextlib.contextmanager
def _given_back_on_interrupt(parts: list[_native.Batch], *kept: type[Exception]) -> Iterator[None]:
    """The caller never sees what was gathered, so the reader must hand it over again."""
    try:
        yield
    except kept:
        raise
    except BaseException:
        with contextlib.suppress(ClosedError):
            for part in parts:
                give_back(part)
        raise
