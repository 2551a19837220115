"""What a transfer tells: its progress, its files and its report."""

from __future__ import annotations

import os
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from .._errors import Error


@dataclass(frozen=True, slots=True)
class File:
    """A whole, verified file, as a handler gets it. It can be opened as a path."""

    path: str
    """Its path in the folder, joined by `/`."""
    location: Path
    """Its absolute path on this machine."""
    size: int
    sha512: str
    modified: datetime | None
    attempt: int
    """How often this run has tried it, this time included."""

    def __fspath__(self) -> str:
        return os.fspath(self.location)

    def read_bytes(self) -> bytes:
        """All of its content."""
        return self.location.read_bytes()


@dataclass(frozen=True, slots=True)
class Progress:
    """The totals of a transfer so far."""

    files: int
    chunks: int
    bytes: int
    bytes_left: int | None
    """What is yet to go, where that is known. A receiver estimates it."""
    handled: int


@dataclass(frozen=True, slots=True)
class Omission:
    """A file or a folder that was passed over, and why."""

    path: str
    reason: str

    def __str__(self) -> str:
        return f"{self.path!r}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Unfinished:
    """A version of a file that is not whole."""

    path: str
    sha512: str
    chunks: int
    missing: list[range]
    """The numbers of the missing chunks. With none, the chunks do not add up to the hash."""

    def __str__(self) -> str:
        if not self.missing:
            return f"{self.path!r}: its chunks do not add up to its hash"
        count = sum(run.stop - run.start for run in self.missing)
        return f"{self.path!r}: {count} of {self.chunks} chunks missing"


@dataclass(frozen=True, slots=True)
class SetAside:
    """A whole file that is kept at `location`, and not under its path."""

    path: str
    reason: str
    location: Path

    def __str__(self) -> str:
        return f"{self.path!r}: {self.reason}. It is kept as {self.location}"


@dataclass(frozen=True, slots=True)
class SendReport:
    """What `send` did."""

    complete: bool
    """All that should be sent is confirmed."""
    files: int
    chunks: int
    bytes: int
    unchanged: int
    """Files that an earlier run had sent as they are."""
    chunk_size: int
    skipped: list[Omission]
    """What the settings leave out, and what is no regular file."""
    unsent: list[Omission]
    """What should have been sent and is not."""


@dataclass(frozen=True, slots=True)
class ReceiveReport:
    """What `receive` or `process` did, and what it leaves undone."""

    complete: bool
    """Every file that was seen is in the folder, and handled."""
    files: int
    chunks: int
    bytes: int
    duplicates: int
    """Chunks that the folder had already."""
    skipped: int
    """Chunks that `path_regex` left out."""
    handled: int
    unfinished: list[Unfinished]
    """Files that lack chunks, from earlier runs too."""
    abandoned: list[Unfinished]
    """Unfinished versions that a newer, whole one has overtaken."""
    older: list[SetAside]
    """Whole versions that came after a newer one."""
    blocked: list[SetAside]
    """Whole files whose path is taken or leads through a link. Every run tries them again."""
    set_aside: int
    """Messages that were foreign, corrupt or unsafe."""
    undecrypted: int
    """Messages that wait for their key, from earlier runs too."""
    unhandled: list[Omission]
    """Files whose handler failed or had no turn. The next run tries them again."""


class IncompleteError(Error):
    """A transfer ended with files left undone. All the others are done."""

    report: SendReport | ReceiveReport
    """What was done, and what was not."""


def sent(fields: dict[str, Any]) -> SendReport:
    for name in ("skipped", "unsent"):
        fields[name] = [Omission(*one) for one in fields[name]]
    return SendReport(**fields)


def received(fields: dict[str, Any]) -> ReceiveReport:
    for name in ("unfinished", "abandoned"):
        fields[name] = [
            Unfinished(path, sha512, chunks, [range(first, last + 1) for first, last in missing])
            for path, sha512, chunks, missing in fields[name]
        ]
    for name in ("older", "blocked"):
        fields[name] = [
            SetAside(path, reason, Path(os.fsdecode(bytes(location))))
            for path, reason, location in fields[name]
        ]
    fields["unhandled"] = [Omission(*one) for one in fields["unhandled"]]
    return ReceiveReport(**fields)


def shortfall(report: SendReport | ReceiveReport) -> str:
    """The first few things that are left undone, in words."""
    undone: list[object]
    if isinstance(report, SendReport):
        undone = [*report.unsent]
    else:
        counts = {"were set aside": report.set_aside, "wait for their key": report.undecrypted}
        undone = [f"{count} messages {what}" for what, count in counts.items() if count]
        undone += [*report.unhandled, *report.unfinished, *report.blocked]
    more = f"; and {len(undone) - 5} more" if len(undone) > 5 else ""
    return "; ".join(map(str, undone[:5])) + more
