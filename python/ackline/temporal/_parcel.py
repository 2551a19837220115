"""Messages on their way out, and the producer identity under which they go."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._native import history
from .._record import Record
from .._types import Headers, Time


class Turn(NamedTuple):
    """A producer id, and the sequence of its next message."""

    producer: str
    sequence: int = 0


@dataclass(frozen=True, eq=False)
class Parcel:
    records: list[Record]
    turn: Turn
    digest: str
    """Of all that its sender has sent, up to its end."""


def identity(*parts: object) -> str:
    """The same id for the same parts, in every process and version."""
    return "temporal-" + hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def frozen(
    value: Any, key: Any = None, headers: Headers | None = None, time: Time | None = None
) -> Record:
    """The bytes that a writer would store now, whatever becomes of the arguments."""
    return Record(*history.record(value, key, headers, time))


def fingerprint(record: Record) -> bytes:
    """For a record as `frozen` gives it."""
    time = record.time and record.time.isoformat()
    rest = ascii((record.value is None, record.key, record.headers, time)).encode()
    return hashlib.sha256(record.value or b"").digest() + hashlib.sha256(rest).digest()


def size(record: Record) -> int:
    headers = sum(len(name) + len(value or b"") for name, value in record.headers)
    return len(record.value or b"") + len(record.key or b"") + headers
