"""Everything between two times, with a verdict on whether it is complete."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack

from . import _native
from ._address import Address, Place, RetryPolicy
from ._errors import UsageError
from ._events import Result
from ._extending import Codec
from ._hosting import with_codec
from ._types import Duration, Size, Time

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class WindowOptions(TypedDict, total=False):
    """The keyword arguments of `window` and `windows`. Others are back-end options."""

    time_field: str | None
    """The field of the JSON value that holds the event time, in place of the message's own."""
    time_header: str | None
    """The header that does."""
    time_unit: Literal["s", "ms", "us", "ns", "gps"] | None
    """What a number there counts. By default its size tells which Unix unit."""
    time_format: str | None
    """How the time is written there, as a strftime pattern such as `%m/%d/%Y %H:%M`."""
    origin: Time | None
    """For `windows`: a time at which one begins, such as a local midnight."""
    seek_clock: Literal["message", "gps", "append", "none"] | None
    """What to seek by. By default a field or a header is scanned for from the oldest message."""
    seek_margin: Duration | None
    """How much earlier than the window to seek, for a field or a header: 5 s by default."""
    shards: Iterable[int] | None
    """The shards to read. All by default."""
    lateness: Duration | None
    """Stop reading a shard once it has passed the window by this much, and not at its head."""
    latency_timeout: Duration | None
    """How long after the window's end to wait for data: 5 s by default."""
    sample_rate: float | None
    """How many messages a second are expected. Missing slots are then gaps."""
    expect_keys: Iterable[str | bytes] | None
    """The keys that must each fill every slot."""
    segments: Iterable[Sequence[Time]] | str | os.PathLike[str] | None
    """The times that count: pairs of a start and an end, or a file of them."""
    unique: bool
    """Keep only the first message of a key in each slot, or with no sample rate at each time."""
    strict: bool
    """Raise at a message with no usable time, rather than count it."""
    require_complete: bool
    """Raise `PartialWindowError` for a partial window. The error holds it."""
    poll_timeout: Duration | None
    """The longest single wait for a message. It never decides a window."""
    retry_cadence: Duration | None
    """The pause between attempts to reach the back end."""
    max_bytes: Size | None
    """The most memory for one window's messages: 1 GiB by default."""
    max_depth: int | None
    """The deepest nesting of JSON that is searched for a field: 128 by default."""
    codec: Codec | None
    """Converts each stored message."""
    options: Mapping[str, Any] | None
    """Back-end options. This and the next three are as for `Stream`."""
    config: str | os.PathLike[str] | None
    retry: RetryPolicy | None
    connect_timeout: Duration | None


_OWN = WindowOptions.__annotations__.keys() - {"options", "config", "retry", "connect_timeout"}


class Series:
    """What `ackline.Windows` and `ackline.aio.Windows` share."""

    def __init__(self, address: Address, span: dict[str, Any], options: Mapping[str, Any]) -> None:
        try:
            self._place = Place(address, **{name: options[name] for name in options.keys() - _OWN})
        except UsageError as error:
            if options.keys() - WindowOptions.__annotations__.keys():
                error.add_note(f"A window's own options are {', '.join(sorted(_OWN))}.")
            raise
        self._settings = span | {name: options[name] for name in options.keys() & _OWN}
        self._required = bool(options.get("require_complete"))

    def _connect(self, loop: AbstractEventLoop | None) -> _native.Call[_native.Windows]:
        with with_codec(self._settings, "decode", loop) as settings:
            return _native.Windows.open(self._place._open(loop), settings)

    def __repr__(self) -> str:
        return f"<{type(self).__module__}.Windows {self._place.name}>"


class Window(Result):
    """The messages between two times, in time order, and a verdict. It never changes."""

    def refresh(self) -> Window:
        """A new result for the same span, which fetches only what this one had not read."""
        return Window(self._window.refresh().wait(), self._required)


class Windows(Series, Iterator[Window]):
    """Consecutive windows over one connection, which `close` or a `with` block lets go."""

    def __init__(self, address: Address, span: dict[str, Any], options: Mapping[str, Any]) -> None:
        super().__init__(address, span, options)
        self._native = self._connect(None).wait()

    def __next__(self) -> Window:
        found = self._native.next().wait()
        if found is None:
            raise StopIteration
        return Window(found, self._required)

    def close(self) -> None:
        """Ends the series. A window that another thread waits for is given to it as partial."""
        self._native.close().wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def window(address: Address, since: Time, until: Time, **options: Unpack[WindowOptions]) -> Window:
    """The messages of `[since, until)`. See `WindowOptions`.

    It reads all that is stored, and waits for missing data until `until + latency_timeout`.
    """
    with Windows(address, {"since": since, "until": until}, options) as one:
        return next(one)


def windows(
    address: Address,
    since: Time | None = None,
    until: Time | None = None,
    *,
    every: Duration,
    after: str | None = None,
    **options: Unpack[WindowOptions],
) -> Windows:
    """Windows of length `every`, aligned to whole multiples of it, from the one that holds `since`.

    The multiples count from `origin`, or else from 1970 in UTC. With no `until` the windows go on
    for ever. `after` takes a window's cursor, and wins over `since`.
    """
    span = {"since": since, "until": until, "every": every, "after": after}
    return Windows(address, span, options)
