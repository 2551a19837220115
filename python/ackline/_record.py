"""The content of a message, apart from any stream."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Record:
    """A value with its key, headers and time.

    Give one wherever a message is written. The records that a codec, a filter or a back end gets
    hold `bytes` or `None`, a list of `(name, value)` pairs, and a `datetime` or `None`.
    """

    value: Any
    key: Any = None
    headers: Any = ()
    time: Any = None


@dataclass(slots=True)
class Delivery(Record):
    """A record that a back end's `receive` gives, with what the back end needs to ack it."""

    receipt: Any = field(default=None, kw_only=True)
    """What `ack` will be given for it."""

    attempt: int | None = field(default=None, kw_only=True)
    """How often it has been delivered, this time included, if the back end counts."""
