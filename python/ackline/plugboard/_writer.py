"""The component that turns inputs into messages."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Mapping
from typing import Any

from plugboard.exceptions import NotInitialisedError
from plugboard.schemas import Status

from .. import aio
from .._address import Address
from .._errors import DataError, Error, UsageError, wrong_type
from .._record import Record
from .._types import Duration
from ._acks import OnceWritten, offers_to
from ._component import Fields, PerStep, Retry, StreamComponent, period
from ._path import PROGRESS


class MessageDataWriter(StreamComponent):
    """Writes its inputs as one message in each step."""

    # YAML names a class by this, and Plugboard registers it as soon as it is defined.
    __module__ = "ackline.plugboard"

    _direction = "inputs"

    exports = [PROGRESS]  # noqa: RUF012

    confirmed_steps = 0
    """How many steps were confirmed at the last flush."""

    def __init__(
        self,
        address: Address,
        field_names: Fields,
        chunk_size: int | None = None,
        *,
        parse_json: bool = True,
        retry_policy: Retry = None,
        per_step: PerStep = "record",
        key_field: str | None = None,
        flush_interval: Duration = 0.25,
        **keywords: Any,
    ) -> None:
        """Checks the arguments, and connects to nothing.

        Args:
            address: As for `ackline.Writer`.
            field_names: The inputs, which become the members of a JSON object. A dict gives the
                input for each member.
            chunk_size: Messages wait until there are this many, or until the next flush. Without it
                they are sent at once, and gather only while a send is out.
            parse_json: If false, the first field alone is the message.
            retry_policy: An `ackline.RetryPolicy`, or a dict of its arguments.
            per_step: With `batch`, each input is a list, with a value for each message.
            key_field: One of the inputs, which is also the message's key.
            flush_interval: How often to flush, and so how soon a failed send is reported.
            **keywords: Those of `Component`, such as `name`, and those of `ackline.Writer`, such as
                `timeout` and back-end options.
        """
        super().__init__(
            address,
            field_names,
            chunk_size,
            parse_json,
            retry_policy,
            per_step,
            key_field,
            keywords,
        )
        self._interval = period("flush_interval", flush_interval)
        if self._options.setdefault("on_failure", "stop") != "stop":
            raise UsageError("on_failure cannot be changed, since a failed send fails the run")
        if self._chunk_size is not None:
            chunks = {"batch_size": self._chunk_size, "linger": self._interval}
            self._options = chunks | self._options
        self._writer: aio.Writer | None = None
        self._timer: asyncio.Task[None] | None = None
        self._readers: list[OnceWritten] | None = None
        self._steps = 0
        self._failure: Exception | None = None
        self._unreported = False
        self._flushing = asyncio.Lock()

    async def init(self) -> None:
        """Opens the stream."""
        self._writer = await aio.Writer(self._address, **self._options)
        self._readers, self._failure = None, None
        self._steps = self.confirmed_steps = 0
        self._timer = asyncio.create_task(self._flush_on_a_timer())

    def _bind_inputs(self) -> None:
        self._field_inputs.update(self.io.buf_fields["input"].flush())
        self._field_inputs_ready = len(self._field_inputs) == len(self._fields)
        self._show(self._field_inputs)

    async def step(self) -> None:
        """Hands the inputs to the writer, and waits only while its buffer is full."""
        async with self._in_order() as writer:
            inputs = [reader.take() for reader in self._claim_readers()]
            if self._batches:
                await writer.submit_many(self._records(), then_ack=inputs)
            else:
                await writer.submit(self._record(self._field_inputs), then_ack=inputs)
            self._steps += 1

    def _claim_readers(self) -> list[OnceWritten]:
        """It waits for the first step, since components are initialised in no order."""
        if self._readers is None:
            self._readers = list(offers_to(self._state, self.id).values()) if self._state else []
            for reader in self._readers:
                reader.claimed = True
        return self._readers

    def _record(self, row: Mapping[str, Any]) -> Record:
        key = None if self._key_field is None else row[self._key_field]
        if self._parse_json:
            return Record({member: row[field] for member, field in self._fields.items()}, key)
        return Record(row[self.io.inputs[0]], key)

    def _records(self) -> list[Record]:
        columns = self._field_inputs
        for field, column in columns.items():
            if isinstance(column, str | bytes | Mapping) or not isinstance(column, Collection):
                raise wrong_type(f"with per_step='batch', `{self.name}.{field}`", "a list", column)
        if len(set(map(len, columns.values()))) > 1:
            sizes = ", ".join(f"{field} has {len(column)}" for field, column in columns.items())
            raise DataError(f"the lists that `{self.name}` got differ in length: {sizes}")
        rows = zip(*columns.values(), strict=True)
        return [self._record(dict(zip(columns, row, strict=True))) for row in rows]

    @contextlib.asynccontextmanager
    async def _in_order(self) -> AsyncIterator[aio.Writer]:
        """Nothing may follow a failure, or the count of steps would pass over it."""
        if self._writer is None:
            raise NotInitialisedError(f"`{self.name}` must be initialised before it steps")
        self._raise_any_failure()
        try:
            yield self._writer
        except Exception as error:
            self._failure = error
            await self._set_status(Status.FAILED)
            raise

    async def _flush(self) -> None:
        async with self._flushing, self._in_order() as writer:
            if (steps := self._steps) > self.confirmed_steps:
                await writer.flush()
                self.confirmed_steps = steps
                await super()._set_status(self.status)

    async def _flush_on_a_timer(self) -> None:
        """It ends at a failure, which is kept for the component's own task to raise."""
        try:
            while True:
                await asyncio.sleep(self._interval)
                if self._failure is not None:
                    return
                await self._flush()
        except Exception:
            self._unreported = True

    def _raise_any_failure(self) -> None:
        if self._failure is not None:
            self._unreported = False
            raise self._failure

    async def _periodic_status_check(self) -> None:
        """This runs while the component waits for inputs, so an idle one reports a failure too."""
        check = asyncio.create_task(super()._periodic_status_check())
        try:
            await asyncio.wait([check, self._timer or check], return_when=asyncio.FIRST_COMPLETED)
            self._raise_any_failure()
            await check
        finally:
            check.cancel()

    async def _set_status(self, status: Status, publish: bool = True) -> None:
        if status == Status.COMPLETED:
            await self._flush()
        await super()._set_status(status if self._failure is None else Status.FAILED, publish)

    async def run(self) -> None:
        """Steps to the end or a stop, and waits until all that it took is confirmed."""
        await super().run()
        await self._flush()

    async def destroy(self) -> None:
        """Flushes and closes. It raises a failed send that has not been raised."""
        writer, self._writer = self._writer, None
        if self._timer is not None:
            self._timer.cancel()
        try:
            if writer is not None:
                await self._close(writer)
        finally:
            await super().destroy()

    async def _close(self, writer: aio.Writer) -> None:
        try:
            await writer.close()
        except Error:
            if self._failure is None:
                raise
        if self._failure is None:
            self.confirmed_steps = self._steps
        elif self._unreported:
            raise self._failure
