"""The blocking reader, and what the asyncio one shares with it."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypeVar, Unpack

from . import _native, _process
from ._address import Address, Place, RetryPolicy
from ._batch import Batch, TableOptions, as_arrow, table_settings
from ._errors import UnackedWarning, UsageError
from ._hosting import with_codec
from ._native import Message
from ._native.history import History, recorded_in
from ._record import Record
from ._reports import PipeReport, ReaderStats, RunReport, WriterStats
from ._running import Attempts, run_in_threads
from ._taking import Steps, all_of, batch_of, first_of
from ._types import Duration, Offsets, Size, Time
from ._writer import WriterSettings

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from pathlib import Path

    from ._extending import Codec

T = TypeVar("T")

Replay: TypeAlias = tuple[History, bool, int]
"""A history, whether it needs no stream, and the first step."""


class _PipeWriter(WriterSettings):
    """Only collects a writer's arguments."""

    def _begin(self) -> None:
        pass


class ReaderSettings:
    """The constructor and the state of both readers."""

    _replay: Replay | None = None

    def __init__(
        self,
        address: Address,
        *,
        group: str | None = None,
        shared: bool = False,
        peek: bool = False,
        follow: bool = False,
        start: Literal["beginning", "latest"] | None = None,
        since: Time | None = None,
        last: int | None = None,
        after: str | None = None,
        offsets: Offsets | None = None,
        rewind: bool = False,
        end: str | None = None,
        limit: int | None = None,
        idle: Duration | None = None,
        key_regex: str | None = None,
        header_regex: Mapping[str, str] | None = None,
        filter: Callable[[Record], Any] | None = None,
        filter_scope: Literal["replayed", "all"] | None = None,
        unmatched: Literal["ack", "release"] | None = None,
        codec: Codec | None = None,
        prefetch: Size = "64MiB",
        max_unacked: int = 1_000_000,
        max_hold: Duration = "12h",
        ack_timeout: Duration = 30,
        revoke_timeout: Duration = 10,
        record: str | os.PathLike[str] | None = None,
        reset: tuple[str | os.PathLike[str], int] | None = None,
        retry: RetryPolicy | None = None,
        connect_timeout: Duration | None = None,
        options: Mapping[str, Any] | None = None,
        config: str | os.PathLike[str] | None = None,
        **keywords: Any,
    ) -> None:
        """Opens a reader. By default it reads a log from its oldest message to its present end.

        Args:
            address: As for `Stream`, and so are `retry`, `connect_timeout`, `options`, `config`
                and any further keywords.
            group: The group whose acks are stored. One that exists goes on from its commit.
            shared: The group is an unordered work queue, in which every member gets messages.
            peek: Read what the group has yet to read, without joining it or changing it.
            follow: Wait for new messages rather than end. A queue has no end in any case.
            start: Start at the oldest message, or after the newest.
            since: Start at this time.
            last: Start at the newest so many messages.
            after: Start after this cursor.
            offsets: Start at these offsets, by shard.
            rewind: Use the start point in spite of the group's commit, which never moves backwards.
            end: End at this cursor, and not where the stream ends at the open.
            limit: End after this many messages.
            idle: End once nothing new has come for this long. An outage is not idleness.
            key_regex: Hand over only messages in whose key this is found.
            header_regex: The same for the value of each header named.
            filter: Hand over only messages for whose `Record` this function is true.
            filter_scope: On a rewind, filter only what the group had acked, or all.
            unmatched: What becomes of the messages that a filter skips on a queue or in a shared
                group. In an ordinary group they count as acked.
            codec: Converts each stored message, before any filter.
            prefetch: The most bytes to fetch ahead.
            max_unacked: How far a group's reader may run ahead of its oldest unacked message.
            max_hold: How long to keep extending a message's lease.
            ack_timeout: How long `flush` and `close` wait for acks to be stored.
            revoke_timeout: How long messages in hand may take when their shard moves to another
                member.
            record: Keep a history of what is handed over in this file, which must not exist. Given
                a folder, each reader makes a file of its own there. See `replay`.
            reset: A history and one of its steps. That step is handed over again, and reading then
                goes on live from where the recorded reader stood after it.
        """
        self._place = Place(
            address,
            options=options,
            config=config,
            retry=retry,
            connect_timeout=connect_timeout,
            **{"config_section": "consumer", **keywords},
        )
        self._settings: dict[str, Any] = {
            "group": group,
            "shared": shared,
            "peek": peek,
            "follow": follow,
            "start": start,
            "since": since,
            "last": last,
            "after": after,
            "offsets": offsets,
            "rewind": rewind,
            "end": end,
            "limit": limit,
            "idle": idle,
            "key_regex": key_regex,
            "header_regex": header_regex,
            "filter": filter,
            "filter_scope": filter_scope,
            "unmatched": unmatched,
            "codec": codec,
            "prefetch": prefetch,
            "max_unacked": max_unacked,
            "max_hold": max_hold,
            "ack_timeout": ack_timeout,
            "revoke_timeout": revoke_timeout,
            "record": record,
            "reset": reset,
        }
        self._closed = False
        self._begin()

    @classmethod
    def _replaying(cls, replay: Replay, place: Place, settings: dict[str, Any]) -> Self:
        reader = cls.__new__(cls)
        reader._replay = replay
        ReaderSettings.__init__(reader, place, **settings)
        return reader

    def _begin(self) -> None:
        raise NotImplementedError

    def _opened(self) -> _native.Reader:
        raise NotImplementedError

    def _opening(self, loop: AbstractEventLoop | None) -> _native.Call[_native.Reader]:
        with with_codec(self._settings, "decode", loop) as settings:
            stream = self._place._open(loop)
            if self._replay is None:
                return stream.reader(settings)
            history, offline, from_step = self._replay
            return history.replay(stream, offline, settings | {"from_step": from_step})

    def _piping(
        self,
        to: Address,
        dead_letter: Address | None,
        options: dict[str, Any],
        loop: AbstractEventLoop | None,
    ) -> _native.Call[tuple[list[int], int]]:
        if "on_failure" in options:
            raise UsageError("a pipe takes no on_failure: its dead_letter decides that")
        writer = _PipeWriter(to, **options)
        dead = None if dead_letter is None else Place(dead_letter)._open(loop)
        with with_codec(writer._settings, "encode", loop) as settings:
            return self._opened().pipe(writer._place._open(loop), settings | {"dead_letter": dead})

    def _require_an_end(self) -> None:
        settings = self._settings
        endless = self._replay is None and (settings["follow"] or self._place.is_queue)
        bounded = settings["limit"] is not None or settings["idle"] is not None
        if endless and not bounded and "backend" not in self._place._settings:
            raise UsageError(
                f"{self.name}: this reader has no end to read to. Give it a limit or an idle time, "
                "or read it in batches()."
            )

    def _require_no_acks(self, options: TableOptions) -> None:
        table_settings(options)
        if self.stores_acks:
            raise UsageError(
                f"{self.name}: a table cannot be acked, so these messages would come again. Use "
                "read_all() or batches(), and ack each batch once its table is dealt with."
            )

    def _warn_of_missing_acks(self, note: str | None, kind: type[BaseException] | None) -> None:
        if note is not None and kind is None:
            frame, level = sys._getframe(), 1
            while frame.f_back and frame.f_globals.get("__name__", "").startswith("ackline."):
                frame, level = frame.f_back, level + 1
            warnings.warn(note, UnackedWarning, stacklevel=level)

    @property
    def name(self) -> str:
        """The address, without options or secrets."""
        return self._place.name if self._replay is None else self._replay[0].facts()[0]

    @property
    def history(self) -> Path | None:
        """The file that it records in, if it does."""
        return recorded_in(self._opened())

    @property
    def group(self) -> str | None:
        """Its group, if it has one."""
        group: str | None = self._settings["group"]
        return group

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._closed

    @property
    def stores_acks(self) -> bool:
        """True in a group and on a queue. Otherwise acks only move the `checkpoint`."""
        return self._opened().stores_acks

    def checkpoint(self) -> str | None:
        """The cursor after the acked prefix: the one to store when messages finish out of order."""
        return self._opened().checkpoint()

    def stats(self) -> ReaderStats:
        """What it has done so far."""
        return ReaderStats(*self._opened().stats())

    def stop(self) -> None:
        """Hands over nothing more, as if the end had come. Messages in hand can still be acked.

        Any thread or signal handler may call it. `run` and `pipe` finish what they have and return.
        """
        self._opened().stop()

    def __repr__(self) -> str:
        group = "" if self.group is None else f" group={self.group!r}"
        state = ", closed" if self._closed else ""
        return f"<{type(self).__module__}.{type(self).__name__} {self.name}{group}{state}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise UsageError("a reader cannot be pickled. Pass an ackline.Stream, and open one there.")


class Reader(ReaderSettings):
    """Reads a stream. Iteration gives each `Message`, and never acks. Threads may share it."""

    def _begin(self) -> None:
        self._native = self._opening(None).wait()

    def _opened(self) -> _native.Reader:
        return self._native

    def _follow(self, steps: Steps[T]) -> T:
        with contextlib.closing(steps):
            while True:
                try:
                    ready, seconds = next(steps)
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]
                ready.wait(seconds)

    def __iter__(self) -> Iterator[Message]:
        return self._native

    def __next__(self) -> Message:
        return next(self._native)

    def next(self, timeout: Duration | None = None) -> Message | None:
        """The next message, or `None` at the end. After `timeout` it raises `TimeoutError`."""
        return self._follow(first_of(self._native, self._native.take, timeout))

    def next_batch(
        self,
        size: int | None = None,
        *,
        linger: Duration | None = None,
        timeout: Duration | None = None,
    ) -> Batch | None:
        """The next batch, as `batches` gives them, or `None` at the end.

        If no message comes within `timeout` it raises `TimeoutError`.
        """
        return self._follow(batch_of(self._native, size, linger, timeout))

    def batches(
        self, size: int | None = None, *, linger: Duration | None = None
    ) -> Iterator[Batch]:
        """Gives the messages at hand, in batches of at most `size` and of about 1 MiB at most.

        With `linger`, a batch waits that long after its first message to reach `size`.
        """
        while (batch := self.next_batch(size, linger=linger)) is not None:
            yield batch

    def read_all(self) -> Batch:
        """All the messages up to the end, as one batch in memory."""
        self._require_an_end()
        return self._follow(all_of(self._native))

    def to_arrow(self, **options: Unpack[TableOptions]) -> Any:
        """`read_all().to_arrow()`, for a reader with no group."""
        self._require_no_acks(options)
        return as_arrow(self.read_all()._table(options))

    def run(
        self,
        handler: Callable[[Message], object],
        *,
        concurrency: int = 1,
        max_attempts: int = 5,
        dead_letter: Address | None = None,
        backoff: RetryPolicy | None = None,
    ) -> RunReport:
        """Calls `handler` for each message until the end or a `stop`, and then flushes the acks.

        Returning acks the message. After an exception or a nack it is tried again, while later
        messages of its key wait.

        Args:
            handler: A function of one `Message`. For a coroutine, use `ackline.aio.Reader`.
            concurrency: The most handlers at a time, each on a thread. With 1 it is this thread.
                Messages with the same key are never handled together, or out of order.
            max_attempts: How often to try a message.
            dead_letter: Where a message goes after its last attempt. Without it the run raises
                `HandlerError` there, and the message stays unacked.
            backoff: Gives the waits between attempts.
        """
        settings = (concurrency, max_attempts, dead_letter, backoff)
        return run_in_threads(Attempts(self._native, handler, None, *settings))

    def pipe(
        self, to: Address, *, dead_letter: Address | None = None, **options: Any
    ) -> PipeReport:
        """Copies messages until the end or a `stop`, and acks each once its copy is confirmed.

        `dead_letter` takes what cannot be decoded, or what `to` refuses for its size or content.
        The other arguments are those of `Writer`.
        """
        written, dead_letters = self._piping(to, dead_letter, options, None).wait()
        return PipeReport(WriterStats(*written), dead_letters)

    def commit(self, through: Message | Batch | Offsets) -> None:
        """Acks all of a shard up to and including a message, and waits until that is stored.

        Given offsets by shard, it acks all that lies before each.
        """
        self._native.commit(through)
        self.flush()

    def flush(self) -> None:
        """Waits until the acks made so far are stored, and those that follow a write."""
        self._native.flush().wait()

    def close(self) -> None:
        """Flushes, gives back every unacked message, and lets go of the connection."""
        self._close(None)

    def _close(self, kind: type[BaseException] | None) -> None:
        self._closed = True
        try:
            note = self._native.close(_process.is_interrupt(kind)).wait()
        finally:
            _process.pass_on_log()
        self._warn_of_missing_acks(note, kind)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close(kind)
