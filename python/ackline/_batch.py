"""Several messages at once, and their tables."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict, Unpack, overload

from . import _native
from ._errors import TableWarning, UsageError
from ._native import Message, Table
from ._types import Duration


class TableOptions(TypedDict, total=False):
    """The keyword arguments of `to_arrow`, `to_pandas` and `to_polars`."""

    schema: Any
    """A pyarrow or polars schema. It fixes the types, and without `fields` the columns too."""
    fields: Sequence[str] | None
    """The top-level fields to keep, in this order."""
    key: bool | str
    """Adds a column of keys: called `key`, or by the name given."""
    time: bool | str
    """Adds a column of message times in the same way."""
    headers: bool | str
    """Adds a column of headers in the same way."""
    data: bool | str
    """Adds a column for values that are not JSON objects, which are an error without it."""
    max_depth: int
    """The deepest nesting of a value: 128 by default."""
    max_columns: int
    """The most fields that are inferred, nested ones included: 4,096 by default."""


def table_settings(options: TableOptions) -> dict[str, Any]:
    settings: dict[str, Any] = dict(options)
    if unknown := settings.keys() - TableOptions.__annotations__.keys():
        known = ", ".join(TableOptions.__annotations__)
        raise UsageError(f"unknown argument `{min(unknown)}`. A table takes {known}.")
    for name in ("key", "time", "headers", "data"):
        if isinstance(wanted := settings.get(name), bool):
            settings[name] = name if wanted else None
    return settings


class Tabular:
    """Messages that can become a table."""

    __slots__ = ()

    def to_arrow(self, **options: Unpack[TableOptions]) -> Any:
        """The JSON values as columns, a row a message. See `TableOptions`.

        It is a `pyarrow.Table` if pyarrow is installed, and else an `ackline.Table`. Each table of
        a reader has the columns of its earlier ones, with the same types or wider.
        """
        return as_arrow(self._table(options))

    def to_pandas(self, **options: Unpack[TableOptions]) -> Any:
        """The same as a pandas frame, whose integers stay exact beside nulls. It needs pyarrow."""
        import pandas
        import pyarrow

        exact = {pyarrow.int64(): pandas.Int64Dtype(), pyarrow.uint64(): pandas.UInt64Dtype()}
        table = pyarrow.table(self._table(options))
        return table.to_pandas(types_mapper=exact.get, integer_object_nulls=True)

    def to_polars(self, **options: Unpack[TableOptions]) -> Any:
        """The same as a polars frame."""
        import polars

        return polars.DataFrame(self._table(options))

    def _table(self, options: TableOptions) -> Table:
        table, notices, stream = self._tabulate(table_settings(options))
        for notice in notices:
            warnings.warn(f"{stream}: {notice}", TableWarning, stacklevel=3)
        return table

    def _tabulate(self, settings: dict[str, Any]) -> tuple[Table, list[str], str]:
        """The table, what the user should be told about it, and the stream's name."""
        raise NotImplementedError


class Batch(Tabular, Sequence[Message]):
    """Messages in the order in which a reader handed them over. Dropping it never acks."""

    __slots__ = ("_native",)

    def __init__(self, native: _native.Batch) -> None:
        self._native = native

    def __len__(self) -> int:
        return len(self._native)

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        rows = range(len(self))[index]
        return self._native[rows] if isinstance(rows, int) else [self._native[row] for row in rows]

    def __iter__(self) -> Iterator[Message]:
        return map(self._native.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"<ackline.Batch {self._native.name}, {len(self)} messages>"

    @property
    def cursor(self) -> str | None:
        """On a log, the cursor after its last message."""
        return self._native.cursor

    def values(self) -> list[bytes | None]:
        """The value of each message."""
        return self._native.values()

    def ack(self) -> None:
        """Acks every message that was not nacked."""
        self._native.ack()

    def nack(self, delay: Duration | None = None, *, reason: str | None = None) -> None:
        """Asks again for every message that was not acked, as `Message.nack` does."""
        self._native.nack(delay, reason)

    def _tabulate(self, settings: dict[str, Any]) -> tuple[Table, list[str], str]:
        return *self._native.table(settings), self._native.name


def as_arrow(table: Table) -> Any:
    try:
        import pyarrow
    except ImportError:
        return table
    # Before version 14 it does not know the protocol.
    return pyarrow.table(table) if hasattr(pyarrow.Table, "__arrow_c_stream__") else table
