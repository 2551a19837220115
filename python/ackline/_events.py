"""The result of a time window."""

from __future__ import annotations

import html
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias, overload

from . import _native
from ._address import require_positive
from ._batch import Tabular
from ._errors import DataError, PartialWindowError, WrongTypeError
from ._process import log

Span: TypeAlias = tuple[datetime, datetime]

_COLOURS = {"clear": "#2a7ab0", "gap": "#d1495b", "excluded": "#999"}


@dataclass(frozen=True, slots=True)
class Event:
    """One message of a window. `time` is its event time, and `time_ns` the same exactly."""

    value: bytes | None
    key: bytes | None
    headers: list[tuple[str, bytes | None]]
    time: datetime
    time_ns: int
    shard: int
    offset: int

    def json(self) -> Any:
        """The value, parsed as JSON."""
        try:
            return json.loads(b"null" if self.value is None else self.value)
        except ValueError as cause:
            place = f"the message at offset {self.offset} of shard {self.shard}"
            raise DataError(f"{place}: the value is not JSON: {cause}") from None


class Events(Tabular, Sequence[Event]):
    """Messages in the order of their event times. In a table, `time=` gives those times."""

    def __init__(self, native: _native.Events, name: str) -> None:
        self._events, self._stream = native, name

    def __len__(self) -> int:
        return len(self._events)

    @overload
    def __getitem__(self, index: int) -> Event: ...
    @overload
    def __getitem__(self, index: slice) -> list[Event]: ...
    def __getitem__(self, index: int | slice) -> Event | list[Event]:
        if isinstance(index, str):
            raise WrongTypeError(f"a column is in a table: use `.to_pandas()[{index!r}]`")
        rows = range(len(self))[index]
        return Event(*self._events.get(rows)) if isinstance(rows, int) else [self[n] for n in rows]

    def __iter__(self) -> Iterator[Event]:
        return (Event(*self._events.get(row)) for row in range(len(self)))

    def __repr__(self) -> str:
        return f"<ackline.Events {self._stream}, {len(self)} messages>"

    def _tabulate(self, settings: dict[str, Any]) -> tuple[_native.Table, list[str], str]:
        return *self._events.table(settings), self._stream


def _spans(pairs: list[list[str]]) -> list[Span]:
    return [(datetime.fromisoformat(start), datetime.fromisoformat(end)) for start, end in pairs]


class Result(Events):
    """What `ackline.Window` and `ackline.aio.Window` share."""

    def __init__(self, native: _native.Window, require_complete: bool) -> None:
        self._window, self._report = native, json.loads(native.report())
        self._required = require_complete
        super().__init__(native.events(), self._report["stream"])
        if require_complete and self.verdict == "partial":
            error = PartialWindowError(f"{self._stream}: {self._summary()}")
            error.stream, error.window = self._stream, self
            raise error
        if self.bad:
            log.warning("%s: %s", self._stream, self._summary())

    def __bool__(self) -> bool:
        """True even with no message, since an empty window is a result too."""
        return True

    @property
    def since(self) -> datetime:
        """The first time that belongs."""
        return datetime.fromisoformat(self._report["since"])

    @property
    def until(self) -> datetime:
        """The first time after that does not."""
        return datetime.fromisoformat(self._report["until"])

    @property
    def verdict(self) -> Literal["complete", "settled", "partial"]:
        """Every slot is there; nothing is known to be missing; or something is, or may be."""
        return self._report["verdict"]  # type: ignore[no-any-return]

    @property
    def reason(self) -> str:
        """Why, in words."""
        return str(self._report["reason"])

    @property
    def gaps(self) -> list[Span]:
        """The times whose slots are missing, or that retention may have removed."""
        return _spans(self._report["gaps"])

    @property
    def gaps_by_key(self) -> dict[str, list[Span]]:
        """The gaps of each expected key."""
        return {key: _spans(gaps) for key, gaps in self._report["gaps_by_key"].items()}

    @property
    def covered(self) -> list[Span]:
        """The times whose slots are there. Without a sample rate, none is claimed."""
        return _spans(self._report["covered"])

    @property
    def late(self) -> Events:
        """Among consecutive windows, what has come for earlier ones since the last."""
        return Events(self._window.late(), self._stream)

    @property
    def bad(self) -> int:
        """How many messages had no usable time. `report["bad_records"]` shows the first."""
        return int(self._report["bad"])

    @property
    def report(self) -> dict[str, Any]:
        """The verdict with all its evidence, such as the ranges read, as `--report` writes it."""
        return dict(json.loads(self._window.report()))

    @property
    def cursor(self) -> str:
        """Give it as `after` to go on with the next window."""
        return self._window.cursor()

    def channels(self) -> dict[str, Events]:
        """The rows of each channel whose own time is in the window.

        It is for messages with a `features` object of row lists, or one row with a `channel`, and
        needs a `time_field`.
        """
        found = self._window.channels()
        return {name: Events(rows, self._stream) for name, rows in found.items()}

    def timeline(self, width: int = 64) -> str:
        """A bar for the messages in each part of the window, a dot for none, a cross for a gap."""
        return self._window.timeline(require_positive("width", width))

    def _summary(self) -> str:
        span = f"{self._report['since']} to {self._report['until']}"
        return f"{span}: {len(self)} messages, {self.verdict}: {self.reason}"

    def __repr__(self) -> str:
        return f"<ackline.Window {self._stream}, {self._summary()}>"

    def __str__(self) -> str:
        return f"{self._summary()}\n|{self.timeline()}|"

    def _repr_html_(self) -> str:
        cells = json.loads(self._window.cells(128))
        most = max(1, *(cell["count"] for cell in cells))
        bars = []
        for place, cell in enumerate(cells):
            height = 40 if cell["cover"] == "gap" else 1 + 39 * cell["count"] // most
            bars.append(
                f'<rect x="{place * 5}" y="{40 - height}" width="5" height="{height}"'
                f' fill="{_COLOURS[cell["cover"]]}"><title>{cell["start"]}:'
                f" {cell['count']} messages, {cell['cover']}</title></rect>"
            )
        heading = f"<b>{html.escape(self._stream)}</b> {html.escape(self._summary())}"
        drawing = '<svg viewBox="0 0 640 40" width="640" role="img" aria-label="coverage">'
        return f"<div>{heading}<br>{drawing}{''.join(bars)}</svg></div>"
