"""The blocking writer, and what the asyncio one shares with it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypedDict, Unpack

from . import _native, _process
from ._address import Address, Place, RetryPolicy
from ._batch import Batch
from ._errors import Error, UsageError
from ._hosting import with_codec
from ._native import Message, Pending, PendingMany, Receipt, Receipts
from ._reports import WriterStats
from ._types import Duration, Headers, Size, Time

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from ._extending import Codec

Inputs: TypeAlias = Message | Batch | Iterable[Message | Batch]
"""What a confirmed write is to ack."""


class RowOptions(TypedDict, total=False):
    """The keyword arguments of `send_many` and `submit_many` that say how rows become messages."""

    key: Any
    """One key for all the messages."""
    key_field: str | None
    """The field or column that holds each message's key. It stays in the value too."""
    time_field: str | None
    """The field or column that holds each message's time. It stays in the value too."""
    time_unit: Literal["s", "ms", "us", "ns", "gps"] | None
    """What the numbers of `time_field` count. Without it, their size tells."""
    headers: Headers | None
    """Headers for all the messages."""


def row_settings(options: RowOptions) -> dict[str, Any]:
    if unknown := options.keys() - RowOptions.__annotations__.keys():
        known = ", ".join(RowOptions.__annotations__)
        raise UsageError(f"unknown argument `{min(unknown)}`. Rows take {known}.")
    return dict(options)


def note_rows_sent(error: Exception, receipts: Receipts | None) -> None:
    """Tells, on the error that cut some rows short, how many were sent."""
    if isinstance(error, Error):
        error.receipts = receipts or Receipts()
    count = len(receipts or ())
    error.add_note(f"The first {count} rows were sent." if count else "No row was sent.")


class WriterSettings:
    """The constructor and the state of both writers."""

    def __init__(
        self,
        address: Address,
        *,
        batch: Literal["auto", "linger", "off"] | None = None,
        linger: Duration | None = None,
        batch_size: int | None = None,
        timeout: Duration = 60,
        buffer: Size = "64MiB",
        max_message: Size = "64MiB",
        max_depth: int = 128,
        producer: str | None = None,
        first_sequence: int = 0,
        on_failure: Literal["hold_key", "stop", "pass_refused"] = "hold_key",
        codec: Codec | None = None,
        retry: RetryPolicy | None = None,
        connect_timeout: Duration | None = None,
        options: Mapping[str, Any] | None = None,
        config: str | os.PathLike[str] | None = None,
        **keywords: Any,
    ) -> None:
        """Opens a writer. The embedded log creates a missing stream, and a broker does not.

        Args:
            address: As for `Stream`, and so are `retry`, `connect_timeout`, `options`, `config`
                and any further keywords.
            batch: `auto` sends at once when idle, and gathers while a send is out. `linger` also
                waits for a batch to fill. `off` sends one message at a time.
            linger: How long a batch waits to fill. It implies `batch="linger"`, where it is 50 ms
                by default.
            batch_size: The most messages in a batch.
            timeout: How long to go on trying a batch after its first send.
            buffer: The bytes of unconfirmed messages at which callers wait.
            max_message: The most bytes in a message.
            max_depth: The deepest nesting of a value that is written as JSON.
            producer: An id under which a message that was stored before is not stored again.
            first_sequence: The number of this producer's first message.
            on_failure: What follows a failure. `hold_key` holds back later messages of its key
                until it has been raised. `stop` sends nothing more. `pass_refused` goes on past a
                message that is refused for its own size or content, and stops after any other.
            codec: Converts each message before it is stored.
        """
        self._place = Place(
            address,
            options=options,
            config=config,
            retry=retry,
            connect_timeout=connect_timeout,
            **{"config_section": "producer", **keywords},
        )
        self._settings = {
            "batch": batch,
            "linger": linger,
            "batch_size": batch_size,
            "timeout": timeout,
            "buffer": buffer,
            "max_message": max_message,
            "max_depth": max_depth,
            "producer": producer,
            "first_sequence": first_sequence,
            "on_failure": on_failure,
            "codec": codec,
        }
        self._closed = False
        self._begin()

    def _begin(self) -> None:
        raise NotImplementedError

    def _opened(self) -> _native.Writer:
        raise NotImplementedError

    def _opening(self, loop: AbstractEventLoop | None) -> _native.Call[_native.Writer]:
        with with_codec(self._settings, "encode", loop) as settings:
            return self._place._open(loop).writer(settings)

    @property
    def name(self) -> str:
        """The address, without options or secrets."""
        return self._place.name

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._closed

    def stats(self) -> WriterStats:
        """How many messages have met each fate so far."""
        return WriterStats(*self._opened().stats())

    def __repr__(self) -> str:
        state = ", closed" if self._closed else ""
        return f"<{type(self).__module__}.{type(self).__name__} {self.name}{state}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise UsageError("a writer cannot be pickled. Pass an ackline.Stream, and open one there.")


class Writer(WriterSettings):
    """Writes to a stream. Threads may share it.

    A message is `bytes`, a `str`, `None`, a dict, list or dataclass to write as JSON, a `Record`,
    or a `Message` to copy.
    """

    def _begin(self) -> None:
        self._native = self._opening(None).wait()

    def _opened(self) -> _native.Writer:
        return self._native

    def send(
        self,
        value: Any,
        key: Any = None,
        *,
        headers: Headers | None = None,
        time: Time | None = None,
        then_ack: Inputs | None = None,
    ) -> Receipt:
        """Writes one message, and returns once it is confirmed. Concurrent calls share batches."""
        return self.submit(value, key, headers=headers, time=time, then_ack=then_ack).result()

    def submit(
        self,
        value: Any,
        key: Any = None,
        *,
        headers: Headers | None = None,
        time: Time | None = None,
        then_ack: Inputs | None = None,
    ) -> Pending:
        """Accepts one message, and waits only while the buffer is full.

        A failure is raised by the handle, or else by `flush` or `close`. `then_ack` is acked once
        this message and all before it are confirmed.
        """
        pending = self._native.submit(value, key, headers, time, then_ack)
        return pending if isinstance(pending, Pending) else pending.wait()

    def send_many(
        self,
        rows: Any,
        *,
        then_ack: Inputs | None = None,
        check: bool = True,
        **options: Unpack[RowOptions],
    ) -> Receipts:
        """Writes an iterable of messages or a table, and gives a result for each.

        If any is failed or unknown it raises the first failure, with all the results in its
        `receipts`, unless `check` is false. At a row that cannot be written it stops, and raises
        once the rows before it are confirmed. `then_ack` is acked once all are confirmed. See
        `RowOptions` for the other arguments.
        """
        return self.submit_many(rows, then_ack=then_ack, **options).result(check=check)

    def submit_many(
        self, rows: Any, *, then_ack: Inputs | None = None, **options: Unpack[RowOptions]
    ) -> PendingMany:
        """`send_many` that returns as soon as the last row is accepted."""
        shipment = self._native.shipment(then_ack)
        chunks = self._native.rows(rows, row_settings(options))
        try:
            for chunk in chunks:
                shipment.add(chunk).wait()
        except Exception as error:
            sent = shipment.seal(False).wait()
            note_rows_sent(error, sent and sent.result())
            raise
        return shipment.seal(True).wait()

    def flush(self) -> None:
        """Waits for all that was accepted, and raises any failure that has not been raised."""
        self._native.flush().wait()

    def close(self) -> None:
        """Accepts nothing more, flushes, and lets go of the connection."""
        self._close(hurried=False)

    def _close(self, *, hurried: bool) -> None:
        self._closed = True
        try:
            self._native.close(hurried).wait()
        finally:
            _process.pass_on_log()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close(hurried=_process.is_interrupt(kind))
