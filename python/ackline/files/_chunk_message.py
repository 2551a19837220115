"""What a `ChunkReader` hands over, in the shapes of confluent-kafka."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

from .._errors import Error
from .._native import Message
from ._chunk import Chunk


@dataclass
class TopicPartition:
    """An offset in a partition. confluent-kafka's class of this name serves as well."""

    topic: str
    partition: int
    offset: int
    error: Error | None = None
    """In the result of a commit, why this offset is not stored."""


class ChunkMessage:
    """A message with its key and value decoded, and the methods of confluent-kafka's `Message`."""

    def __init__(
        self, stored: Message, key: Any, value: Any, error: Error | None, *, undecrypted: bool
    ) -> None:
        self._stored, self._key, self._value, self._error = stored, key, value, error
        self._undecrypted = undecrypted

    @property
    def undecrypted(self) -> bool:
        """It could not be decrypted in time. Its key and value are the bytes that are stored."""
        return self._undecrypted

    def key(self) -> Any:
        """The key: text by default, and bytes if it cannot be decoded."""
        return self._key

    def value(self) -> Any:
        """The value: a `Chunk` by default, and bytes if it cannot be decoded."""
        return self._value

    def error(self) -> Error | None:
        """Why the value is not decrypted or not decoded, if it is not."""
        return self._error

    def topic(self) -> str:
        """The topic that it came from."""
        return self._stored.topic

    def partition(self) -> int:
        """Its partition."""
        return self._stored.shard or 0

    def offset(self) -> int:
        """Its offset in its partition."""
        return self._stored.offset or 0

    def headers(self) -> list[tuple[str, bytes | None]] | None:
        """Its headers, or `None` if it has none."""
        return self._stored.headers or None

    def timestamp(self) -> tuple[int, int]:
        """1 and its time in milliseconds since 1970, or `(0, -1)` if it has none."""
        nanos = self._stored.time_ns
        return (0, -1) if nanos is None else (1, nanos // 1_000_000)

    def __repr__(self) -> str:
        state = ", undecrypted" if self._undecrypted else ""
        place = f"{self._stored.topic} partition={self._stored.shard} offset={self._stored.offset}"
        return f"<ackline.files.ChunkMessage {place}{state}>"


def with_fields(message: ChunkMessage) -> ChunkMessage:
    """Lets `message.value` stand for `message.value()`, and so on.

    With KafkaCrypto, OpenMSIStream hands over named tuples, so programs use either spelling.
    """
    for name in ("topic", "partition", "offset", "timestamp", "key", "value"):
        value = getattr(message, name)()
        kind: Any = type(value)
        if kind is Chunk:
            fields = (getattr(value, field.name) for field in dataclasses.fields(value))
            setattr(message, name, _CallableChunk(*fields))
        elif kind in (str, bytes, int, float, tuple, list, dict):
            setattr(message, name, _callable(kind)(value))
    return message


class _CallableChunk(Chunk):
    def __call__(self) -> Chunk:
        return Chunk(**vars(self))


@functools.cache
def _callable(kind: Any) -> Any:
    members = {"__call__": lambda self: kind(self), "__reduce__": lambda self: (kind, (self(),))}
    return type(kind.__name__, (kind,), members)
