"""The asyncio writer."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any, Unpack

from .. import _native, _process
from .._errors import Error
from .._native import Pending, PendingMany, Receipt, Receipts
from .._types import Headers, Time
from .._waiting import finish
from .._writer import Inputs, RowOptions, WriterSettings, note_rows_sent, row_settings
from ._opening import Opening


class Writer(Opening[_native.Writer], WriterSettings):
    """`ackline.Writer` for asyncio. Tasks may share it.

    A cancelled call leaves each message either not accepted, or on its way. A failure of those is
    then raised by `flush` or `close`.
    """

    def _connect(self, loop: asyncio.AbstractEventLoop) -> _native.Call[_native.Writer]:
        return self._opening(loop)

    async def send(
        self,
        value: Any,
        key: Any = None,
        *,
        headers: Headers | None = None,
        time: Time | None = None,
        then_ack: Inputs | None = None,
    ) -> Receipt:
        """See `ackline.Writer.send`."""
        pending = await self.submit(value, key, headers=headers, time=time, then_ack=then_ack)
        return await finish(pending._call())

    async def submit(
        self,
        value: Any,
        key: Any = None,
        *,
        headers: Headers | None = None,
        time: Time | None = None,
        then_ack: Inputs | None = None,
    ) -> Pending:
        """See `ackline.Writer.submit`. Await the handle for the receipt."""
        native = self._native or await self._open()
        pending = native.submit(value, key, headers, time, then_ack)
        if not isinstance(pending, Pending):
            return await finish(pending)
        # It yields only once the message is accepted, so that no other task overtakes it.
        if self._turn.over():
            await asyncio.sleep(0)
        return pending

    async def send_many(
        self,
        rows: Any,
        *,
        then_ack: Inputs | None = None,
        check: bool = True,
        **options: Unpack[RowOptions],
    ) -> Receipts:
        """See `ackline.Writer.send_many`. It also takes an asynchronous iterable."""
        pending = await self.submit_many(rows, then_ack=then_ack, **options)
        return await finish(pending._call(check))

    async def submit_many(
        self, rows: Any, *, then_ack: Inputs | None = None, **options: Unpack[RowOptions]
    ) -> PendingMany:
        """See `ackline.Writer.submit_many`. Await the handle for the receipts."""
        native = await self._open()
        shipment = native.shipment(then_ack)
        settings = row_settings(options)
        try:
            async for chunk in _chunks(native, rows, settings):
                await finish(shipment.add(chunk))
                if self._turn.over():
                    await asyncio.sleep(0)
        except Exception as error:
            sent = await finish(shipment.seal(False))
            note_rows_sent(error, sent and await sent)
            raise
        return await finish(shipment.seal(True))

    async def flush(self) -> None:
        """See `ackline.Writer.flush`."""
        await finish((await self._open()).flush())

    async def failure(self) -> Error:
        """Waits until any message has failed for good, and gives that first failure.

        It is for a task that watches a writer which is seldom flushed. The failure is still raised
        by its handle, or by `flush` or `close`.
        """
        return await finish((await self._open()).failure())

    async def close(self) -> None:
        """See `ackline.Writer.close`. If it is cancelled, closing goes on."""
        await self._close(None)

    async def _finish_closing(
        self, native: _native.Writer, kind: type[BaseException] | None
    ) -> None:
        await finish(native.close(_process.is_interrupt(kind)))


async def _chunks(
    writer: _native.Writer, rows: Any, settings: dict[str, Any]
) -> AsyncIterator[_native.Chunk]:
    if hasattr(rows, "__arrow_c_stream__"):
        # Exporting a frame copies it, and reading a relation runs its query.
        chunks = await asyncio.to_thread(writer.rows, rows, settings)
        while chunk := await asyncio.to_thread(next, chunks, None):
            yield chunk
    elif isinstance(rows, AsyncIterable):
        chunks = writer.rows((), settings)
        async for row in rows:
            chunks.resume((row,))
            for chunk in chunks:
                yield chunk
    else:
        for chunk in writer.rows(rows, settings):
            yield chunk
