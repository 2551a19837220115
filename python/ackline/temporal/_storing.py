"""A worker's writes.

Where a back end dedupes, a parcel goes under its sender's producer id. A sender that runs again may
send something else under a used sequence, as after a reset. It then goes on under an id made from
the first message that differs, so that a later run which takes the same way finds that id too.

Elsewhere, this worker's memory of what it has stored saves a retry from storing it again.
"""

from __future__ import annotations

import asyncio
from collections.abc import Hashable

from .. import aio
from .._errors import SequenceError, UnsupportedError
from ._parcel import Parcel, Turn, fingerprint, identity
from ._pool import Pool
from ._streams import Named

_REMEMBERED = 10_000


class Storing:
    def __init__(self) -> None:
        self._writers = Pool[aio.Writer](aio.Writer.close)
        self._sending: dict[Hashable, asyncio.Task[Turn]] = {}
        self._stored: dict[Hashable, Turn] = {}

    async def store(self, named: Named, run: str, parcel: Parcel) -> Turn:
        """Gives the turn after the parcel. If it is cancelled the send goes on, for a retry to join.

        Nothing is remembered for another `run`: a reset may be meant to fill a topic anew.
        """
        key = named.key, run, parcel.turn, parcel.digest
        if key in self._stored:
            return self._stored[key]
        if key not in self._sending:
            task = self._sending[key] = asyncio.create_task(self._send(named, parcel))
            task.add_done_callback(lambda task: self._sent(key, task))
        return await asyncio.shield(self._sending[key])

    def _sent(self, key: Hashable, task: asyncio.Task[Turn]) -> None:
        del self._sending[key]
        if not task.cancelled() and task.exception() is None:
            self._stored[key] = task.result()
            if len(self._stored) > _REMEMBERED:
                del self._stored[next(iter(self._stored))]

    async def _send(self, named: Named, parcel: Parcel) -> Turn:
        if (writer := self._writers.take(named.key)) is None:
            if (turn := await _send_once(named.stream, parcel)) is not None:
                return turn
            writer = aio.Writer(named.stream, on_failure="stop")
        try:
            await writer.send_many(parcel.records)
        except BaseException:
            self._writers.discard(writer)
            raise
        self._writers.keep(named.key, writer)
        return Turn(parcel.turn.producer, parcel.turn.sequence + len(parcel.records))

    async def close(self) -> None:
        for task in self._sending.values():
            task.cancel()
        await asyncio.gather(*self._sending.values(), return_exceptions=True)
        await self._writers.close()


async def _send_once(stream: aio.Stream, parcel: Parcel) -> Turn | None:
    """`None`, with nothing sent, if the back end has no producer ids."""
    records, (producer, sequence) = parcel.records, parcel.turn
    while True:
        try:
            writer = await aio.Writer(stream, producer=producer, first_sequence=sequence)
        except UnsupportedError:
            return None
        async with writer:
            receipts = await writer.send_many(records, check=False)
        if not (unconfirmed := receipts.unconfirmed):
            return Turn(producer, sequence + len(records))
        first = unconfirmed[0]
        error = receipts[first].error
        assert error is not None
        if not isinstance(error, SequenceError):
            raise error
        records = records[first:]
        producer, sequence = identity(producer, sequence + first, fingerprint(records[0])), 0
