"""Counts what was lost, repeated, reordered and invented. It uses nothing of ackline.

Each writer has a journal with the lines `sent N` and `confirmed N`: it may have sent the numbers
below N, or was told that they are stored. All readers append to one file, before they ack: a line
for each batch, of `KEY=VALUE` items that end in commas, and a closing semicolon.
"""

import zlib
from collections.abc import Iterator
from pathlib import Path

KEYS = 32
MARK = b"numbered"


def key(writer: int, number: int) -> bytes:
    """The key of a message."""
    return b"%d-%d" % (writer, number % KEYS)


def value(writer: int, number: int) -> bytes:
    """The value of a message. A few are long, so that frames and requests vary in size."""
    head = b"%s.%d.%d." % (MARK, writer, number)
    return head + b"%08x" % zlib.crc32(head) * (250 if number % 997 == 0 else 1)


class Tail:
    """The lines that a file has gained."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self._path, self._position = path, 0

    def lines(self) -> Iterator[bytes]:
        """Each whole line since the last call."""
        with self._path.open("rb") as file:
            file.seek(self._position)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._position += len(line)
                yield line[:-1]


class Journal:
    """How far one writer has come."""

    def __init__(self, path: Path) -> None:
        self._tail = Tail(path)
        self.sent = self.confirmed = 0
        self.update()

    def update(self) -> None:
        """Takes in what the writer has noted meanwhile."""
        for line in self._tail.lines():
            match line.split():
                case [b"sent", number]:
                    self.sent = max(self.sent, int(number))
                case [b"confirmed", number]:
                    self.confirmed = max(self.confirmed, int(number))


class Checker:
    """Follows the journals and the readers' file."""

    def __init__(self, folder: Path, writers: int) -> None:
        self.journals = [Journal(folder / f"writer{index}.journal") for index in range(writers)]
        self._handled = Tail(folder / "handled")
        self._seen = [bytearray() for _ in range(writers)]
        self._highest = [[-1] * KEYS for _ in range(writers)]
        self.duplicated = 0
        """Copies after a message's first."""
        self.reordered = 0
        """First copies that came after the first copy of a later message of their key."""
        self.invented = 0
        """Messages that no writer sent, or that differ from what it sent."""

    def update(self) -> None:
        """Takes in all that has happened meanwhile."""
        # A killed reader may leave half a line, of which it acked nothing.
        lines = [line for line in self._handled.lines() if line.endswith(b";")]
        # The journals come second, since a message is noted there before anyone can have read it.
        for journal, seen in zip(self.journals, self._seen, strict=True):
            journal.update()
            seen.extend(bytes(journal.sent - len(seen)))
        for line in lines:
            for item in line.split(b",")[:-1]:
                self._take(item)

    def _take(self, item: bytes) -> None:
        try:
            writer, number = map(int, item.split(b".")[1:3])
            before = self._seen[writer][number]
        except (ValueError, IndexError):
            self.invented += 1
            return
        if min(writer, number) < 0 or item != key(writer, number) + b"=" + value(writer, number):
            self.invented += 1
        elif before:
            self.duplicated += 1
        else:
            self._seen[writer][number] = 1
            highest = self._highest[writer]
            self.reordered += number < highest[number % KEYS]
            highest[number % KEYS] = max(number, highest[number % KEYS])

    def confirmed(self) -> list[int]:
        """How many messages each writer was told are stored."""
        return [journal.confirmed for journal in self.journals]

    def missing(self, counts: list[int]) -> int:
        """How many of each writer's first so many messages no reader has handled."""
        return sum(seen.count(0, 0, count) for seen, count in zip(self._seen, counts, strict=True))
