"""History files: replaying, exporting and verifying them."""

from __future__ import annotations

import os
from typing import Any, TypeVar

from . import _native, _process
from ._address import Address, Place, require_positive
from ._native import history as _files
from ._reader import Reader, ReaderSettings

R = TypeVar("R", bound=ReaderSettings)

_OF_A_READER = ("limit", "key_regex", "header_regex", "filter", "codec", "prefetch")
_OF_LIVE_READERS = ("group", "follow", "start", "since", "last", "after", "record", "reset")
# These reach no broker, so they are safe with an address that the file gives.
_LOCAL = ("key_file", "allow_plaintext", "retry", "connect_timeout")


class HistoryFile:
    """What `ackline.History` and `ackline.aio.History` share."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Reads the list of steps from a file that `record=` or an export has made.

        It connects to nothing. A step is what one read handed over, and they count from 1.
        """
        _process.start()
        self._native = _files.History.open(path).wait()
        self._path = os.path.abspath(path)

    @property
    def name(self) -> str:
        """The address that was read, without options or secrets."""
        return self._native.facts()[0]

    @property
    def steps(self) -> int:
        """The number of steps."""
        return self._native.facts()[1]

    @property
    def messages(self) -> int:
        """The number of messages in them, redeliveries included."""
        return self._native.facts()[2]

    @property
    def has_bodies(self) -> bool:
        """Whether it holds the messages themselves, as an export and a queue's history do."""
        return self._native.facts()[3]

    @property
    def unsure(self) -> int | None:
        """`None` if its reader was closed. Else how many of the last steps it may not have had."""
        return self._native.facts()[4]

    def __fspath__(self) -> str:
        return self._path

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._path,)

    def __repr__(self) -> str:
        kind = f"{type(self).__module__}.{type(self).__name__}"
        return f"<{kind} {self._path}, {self.steps} steps of {self.name}>"

    def _source(self, stream: Address | None, options: dict[str, Any]) -> tuple[Place, bool]:
        """Where the messages come from, and whether that is only there to hold the keys."""
        if stream is None:
            given = {name for name, value in options.items() if value is not None}
            stream = self._native.address(bool(given.difference(_LOCAL)))
        address = "file:///" if stream is None else stream
        return Place(address, **{"config_section": "consumer", **options}), stream is None

    def _reader(
        self, kind: type[R], stream: Address | None, from_step: int, options: dict[str, Any]
    ) -> R:
        names = [name for name in (*_OF_A_READER, *_OF_LIVE_READERS) if name in options]
        settings = {name: options.pop(name) for name in names}
        place, offline = self._source(stream, options)
        first = require_positive("from_step", from_step)
        return kind._replaying((self._native, offline, first), place, settings)

    def _exporting(
        self, to: str | os.PathLike[str], stream: Address | None, options: dict[str, Any]
    ) -> _native.Call[None]:
        place, offline = self._source(stream, options)
        return self._native.export(place._open(None), offline, to)

    def _verifying(self, stream: Address | None, options: dict[str, Any]) -> _native.Call[None]:
        place, offline = self._source(stream, options)
        return self._native.verify(place._open(None), offline)


class History(HistoryFile):
    """What a reader has handed over, step by step. It stands for its file wherever a path does."""

    def replay(
        self, stream: Address | None = None, *, from_step: int = 1, **options: Any
    ) -> Reader:
        """See `ackline.replay`."""
        return self._reader(Reader, stream, from_step, options)

    def export(
        self, to: str | os.PathLike[str], stream: Address | None = None, **options: Any
    ) -> History:
        """Writes a new file that holds every message as it is stored, and replays with no stream.

        Encrypted messages stay encrypted. `stream` and `options` are as for `ackline.replay`.
        """
        self._exporting(to, stream, options).wait()
        return History(to)

    def verify(self, stream: Address | None = None, **options: Any) -> None:
        """Checks every step as a replay would, and raises at the first that is not as recorded."""
        self._verifying(stream, options).wait()


def replay(
    history: str | os.PathLike[str],
    stream: Address | None = None,
    *,
    from_step: int = 1,
    **options: Any,
) -> Reader:
    """Opens a reader that hands over what a history has, in the same order and the same batches.

    Each step is verified first. Acks are stored nowhere, and a nack brings nothing back: the
    redeliveries are those that were recorded.

    Args:
        history: A file that `record=` or an export has made.
        stream: Where to fetch the messages, unless the file holds them. By default it is the
            recorded address, if that is embedded, or is Kafka and no back-end option is given.
            Credentials go only to a stream that is named here.
        from_step: The first step to hand over.
        **options: Those of `Stream`, such as `key_file`, and of a `Reader` the `codec`, the
            filters, `limit` and `prefetch`.
    """
    return History(history).replay(stream, from_step=from_step, **options)
