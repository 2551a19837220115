"""What the statistics and the administration calls give."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class WriterStats:
    """How many of a writer's messages have met each fate. The rest are on their way."""

    accepted: int
    stored: int
    duplicates: int
    failed: int
    unknown: int
    """Those that may or may not be stored."""


@dataclass(frozen=True, slots=True)
class ReaderStats:
    """What a reader has done so far."""

    delivered: int
    """Messages handed over, not counting those that it redelivered from memory."""
    redelivered: int
    skipped: int
    """Messages that a filter skipped."""
    acked: int
    nacked: int
    dead_letters: int
    stale_acks: int
    """Acks that came after the shard or the lease had gone. Their messages come again."""
    remaining: int | None
    """About how many messages are left before the end, where there is one."""


@dataclass(frozen=True, slots=True)
class RunReport:
    """What `run` did."""

    handled: int
    failures: int
    """Attempts that failed."""
    dead_letters: int


@dataclass(frozen=True, slots=True)
class PipeReport:
    """What `pipe` did."""

    written: WriterStats
    dead_letters: int


@dataclass(frozen=True, slots=True)
class Listing:
    """One stream in a list. Its size is given where that is cheap to know."""

    address: str
    kind: str
    messages: int | None
    bytes: int | None


@dataclass(frozen=True, slots=True)
class ShardInfo:
    """The offsets that a shard holds: from `oldest` up to `head`, which the next message gets."""

    shard: int
    oldest: int
    head: int
    topic: str | None = None


@dataclass(frozen=True, slots=True)
class GroupShard:
    """How far a group has come in one shard."""

    shard: int
    committed: int | None
    lag: int
    topic: str | None = None


@dataclass(frozen=True, slots=True)
class GroupInfo:
    """How far a group has come."""

    name: str
    lag: int
    """The messages that it has yet to ack."""
    shards: list[GroupShard]
    members: list[str]


@dataclass(frozen=True, slots=True)
class StreamInfo(Listing):
    """A stream's state."""

    shards: list[ShardInfo]
    groups: dict[str, GroupInfo]
    details: dict[str, str]
    """Whatever else the back end has to tell, such as its retention."""


@dataclass(frozen=True, slots=True)
class TrimReport:
    """What `trim` removed."""

    messages: int
    bytes: int
    held_by: str | None
    """The group that kept more from being removed."""


@dataclass(frozen=True, slots=True)
class Damage:
    """Stored data that fails its checks."""

    place: str
    cause: str
    offsets: range
    """The messages that cannot be read."""
    repaired: bool
    """Whether it has been set aside, so that readers pass it."""


@dataclass(frozen=True, slots=True)
class VerifyReport:
    """What `verify` or `repair` found."""

    messages: int
    """The messages that are intact."""
    bytes: int
    damage: list[Damage]


def stream_info(found: dict[str, Any]) -> StreamInfo:
    found["shards"] = [ShardInfo(**shard) for shard in found["shards"]]
    for group in found["groups"]:
        group["shards"] = [GroupShard(**shard) for shard in group["shards"]]
    found["groups"] = {group["name"]: GroupInfo(**group) for group in found["groups"]}
    return StreamInfo(**found)


def verify_report(found: dict[str, Any]) -> VerifyReport:
    for damage in found["damage"]:
        damage["offsets"] = range(damage["offsets"]["start"], damage["offsets"]["end"])
    found["damage"] = [Damage(**damage) for damage in found["damage"]]
    return VerifyReport(**found)
