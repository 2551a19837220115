"""The figures of this process's readers and writers, as objects or for Prometheus."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Self

from ._native import metrics as _native

__all__ = [
    "Figures",
    "ReaderFigures",
    "Server",
    "Unacked",
    "WriterFigures",
    "figures",
    "serve",
    "text",
]


@dataclass(frozen=True, slots=True)
class Unacked:
    """A message that was handed over and is not acked."""

    place: str
    shard: int | None
    offset: int | None
    age: float
    """Seconds since it was first handed over."""


@dataclass(frozen=True, slots=True)
class ReaderFigures:
    """The readers of one stream in one group. The counts include those that have closed."""

    stream: str
    group: str | None
    open: int
    delivered: int
    redelivered: int
    skipped: int
    acked: int
    stale_acks: int
    nacked: int
    dead_letters: int
    retries: int
    lag: int | None
    """Messages that it is behind, if it is open and the back end told that in time."""
    oldest_unacked: Unacked | None


@dataclass(frozen=True, slots=True)
class WriterFigures:
    """The writers of one stream. The counts include those that have closed."""

    stream: str
    open: int
    accepted: int
    stored: int
    duplicates: int
    failed: int
    unknown: int
    retries: int


@dataclass(frozen=True, slots=True)
class Figures:
    """What this process has read and written."""

    readers: list[ReaderFigures]
    writers: list[WriterFigures]


def figures() -> Figures:
    """The figures as they stand. It waits up to 2 s for the back ends to tell the lag."""

    def reader(oldest_unacked: dict[str, Any] | None, **rest: Any) -> ReaderFigures:
        oldest = Unacked(**oldest_unacked) if oldest_unacked else None
        return ReaderFigures(oldest_unacked=oldest, **rest)

    found = json.loads(_native.figures().wait())
    return Figures(
        [reader(**fields) for fields in found["readers"]],
        [WriterFigures(**fields) for fields in found["writers"]],
    )


def text() -> str:
    """The figures in the OpenMetrics text format, for a web server of your own."""
    return _native.text().wait()


_serving: set[Server] = set()


class Server:
    """What `serve` gives. It answers until it is closed, even while Python code holds the GIL."""

    def __init__(self, native: _native.Server) -> None:
        self._native = native
        _serving.add(self)

    @property
    def url(self) -> str:
        """Where to scrape."""
        return f"http://{self._native.address}/metrics"

    def close(self) -> None:
        """Stops listening."""
        self._native.close()
        _serving.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def serve(address: int | str) -> Server:
    """Serves the figures at `"HOST:PORT"`, or on loopback given a port alone."""
    return Server(_native.serve(str(address)).wait())
