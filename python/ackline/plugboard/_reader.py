"""The component that turns messages into outputs."""

from __future__ import annotations

import asyncio
import sys
import time
from collections import deque
from typing import Any, Literal

from plugboard.connector.channel import CHAN_CLOSE_MSG
from plugboard.exceptions import NotInitialisedError
from plugboard.schemas import Status

from .. import aio
from .._address import Address, require_positive
from .._errors import DataError, TimeoutError, UsageError
from .._extending import Backend
from .._native import Message
from .._process import log
from .._types import Duration
from ._acks import Acks, OnceSent, OnceWritten, OnSuccess, Sent, withdraw_offers
from ._component import Dict, Fields, PerStep, Retry, StreamComponent, period, require_one_of
from ._path import Path


class MessageDataReader(StreamComponent):
    """Sends the fields of one message in each step, and acks it once its result is safe."""

    # YAML names a class by this, and Plugboard registers it as soon as it is defined.
    __module__ = "ackline.plugboard"

    _direction = "outputs"

    def __init__(
        self,
        address: Address,
        field_names: Fields,
        chunk_size: int | None = None,
        *,
        parse_json: bool = True,
        retry_policy: Retry = None,
        ack: Literal["auto", "written", "success", "sent"] = "auto",
        per_step: PerStep = "record",
        key_field: str | None = None,
        max_ahead: int | None = None,
        idle_poll_delay: Duration = 0.1,
        **keywords: Any,
    ) -> None:
        """Checks the arguments, and connects to nothing.

        Args:
            address: As for `ackline.Reader`.
            field_names: The outputs. Each takes the member of that name from a JSON object, or
                `None`. Any other payload appears in `data`. A dict renames members.
            chunk_size: The most messages to take at a time: 100, or 1,000 for batches.
            parse_json: If false, each payload appears as bytes, in `data` or in the only field.
            retry_policy: An `ackline.RetryPolicy`, or a dict of its arguments.
            ack: When to ack. `written`: once each `MessageDataWriter` downstream has confirmed the
                result. `success`: once the whole run has succeeded. `sent`: once the record is in
                the channels, so that a crash loses it. `auto` is `written` on a path that is seen
                to be one-to-one, and else `success`, which an endless reader cannot have.
            per_step: With `batch`, each output is a list, with a value for each message of a chunk.
            key_field: One of the outputs, which takes the message's key instead.
            max_ahead: With `written`, the most steps by which to lead the writers: 1,000, or 16 for
                batches.
            idle_poll_delay: How often to look for a stop or a failure. A message is seen at once.
            **keywords: Those of `Component`, such as `name`, and those of `ackline.Reader`, such
                as `group`, `follow`, `limit`, `idle` and back-end options.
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
        self._ack = require_one_of("ack", ack, "auto", "written", "success", "sent")
        if max_ahead is None:
            max_ahead = 16 if self._batches else 1_000
        self._max_ahead = require_positive("max_ahead", max_ahead)
        self._patience = period("idle_poll_delay", idle_poll_delay)
        self._members = {key: field for key, field in self._fields.items() if field != key_field}
        self._data_field = self._members.get("data")
        if not parse_json and self._data_field is None:
            if len(self._members) != 1:
                raise UsageError(
                    "with parse_json=False, field_names needs `data` or just one field"
                )
            (self._data_field,) = self._members.values()
        self._reader: aio.Reader | None = None
        self._acks = Acks()
        self._chunk: deque[Message] = deque()
        self._next: tuple[Sent, Dict] | None = None
        self._next_look = 0.0
        self._process_failed = False

    async def init(self) -> None:
        """Decides when to ack, and opens the stream. It does not wait for a message."""
        # `max_ahead` is the bound here, and a run that acks on success has none.
        reader = aio.Reader(self._address, **{"max_unacked": sys.maxsize, **self._options})
        self._acks = await self._choose_acks(reader)
        self._reader = await reader

    async def _choose_acks(self, reader: aio.Reader) -> Acks:
        state = self._state if self._state_is_connected else None
        components = (await state.get_process_for_component(self.id))["components"] if state else {}
        path = Path(self.id, components, self.io._connectors)
        doubt = next(path.doubts(), None)
        if self._ack == "sent":
            return OnceSent()
        if (
            state
            and path.writers
            and (self._ack == "written" or (self._ack, doubt) == ("auto", None))
        ):
            return OnceWritten(state, self.id, path.writers, self._max_ahead)
        if self._ack == "written":
            raise self._refusal(f"cannot tell which result belongs to a message, since {doubt}")
        settings, is_queue = reader._settings, reader._place.is_queue
        if not is_queue and (settings["group"] is None or settings["peek"]):
            return OnceSent()  # Its acks are stored nowhere, so every run reads it all again.
        bounded = settings["limit"] is not None or settings["idle"] is not None
        # Only its user knows whether a back end of their own has an end.
        bounded |= self._ack == "success" and isinstance(self._address, Backend)
        if not bounded and (is_queue or settings["follow"]):
            if self._ack == "success":
                raise self._refusal("has no end, so its run can never succeed")
            raise self._refusal(f"has no end, and its path is not one-to-one, since {doubt}")
        if self._ack == "auto" and (risk := path.hidden_early_end()):
            raise self._refusal(f"cannot tell whether its run has succeeded, since {risk}")
        return OnSuccess(state, self.id, path) if state else Acks()

    def _refusal(self, reason: str) -> UsageError:
        return UsageError(
            f"`{self.name}` {reason}. Choose when it acks: ack='written' if a MessageDataWriter "
            "gets one result for each record; ack='success', with a limit or an idle time if it "
            "has no end; or ack='sent', if a crash may lose the records that are on their way."
        )

    async def step(self) -> None:
        """Waits for the next record. At an event it returns, and then nothing is sent."""
        if self._reader is None:
            raise NotInitialisedError(f"`{self.name}` must be initialised before it steps")
        self._acks.begin_step()
        while not self.io.is_closed:
            await self._look()
            if self._acks.abandoned or self._process_failed:
                await self.io.close()
                await self._set_status(Status.STOPPED)
                return
            if await self._acks.has_room(self._patience) and await self._take(self._reader):
                return
            if self.io._has_received_events.is_set():
                return

    async def _take(self, reader: aio.Reader) -> bool:
        """Readies the next step's outputs, or closes them. It is false if nothing came in time."""
        if not self._chunk:
            size = self._chunk_size or (1_000 if self._batches else 100)
            try:
                batch = await reader.next_batch(size, timeout=self._patience)
            except TimeoutError:
                return False
            if batch is None:
                await self.io.close()
                return True
            if self._batches:
                rows = [self._row(message) for message in batch]
                self._ready(batch, {name: [row[name] for row in rows] for name in self.io.outputs})
                return True
            self._chunk.extend(batch)
        row = {name: _sendable(value) for name, value in self._row(self._chunk[0]).items()}
        self._ready(self._chunk.popleft(), row)
        return True

    def _ready(self, sent: Sent, outputs: Dict) -> None:
        self._next = sent, outputs
        self._show(outputs)

    def _row(self, message: Message) -> Dict:
        payload = _payload(message) if self._parse_json else message.value
        if isinstance(payload, dict):
            row = {field: payload.get(key) for key, field in self._members.items()}
        elif self._data_field is not None:
            row = {**dict.fromkeys(self._members.values()), self._data_field: payload}
        else:
            raise DataError(
                f"`{self.name}`: {message!r} is not a JSON object, and stays unacked. Add `data` "
                "to field_names to receive such payloads."
            )
        if self._key_field is not None:
            row[self._key_field] = _text(message.key)
        return row

    def _bind_outputs(self) -> None:
        """Plugboard would send the previous values again after a step that has no record."""
        if self._next is not None:
            (sent, outputs), self._next = self._next, None
            self._acks.held.append(sent)
            # A subclass's `step` may have changed the attributes.
            outputs |= {name: vars(self)[name] for name in outputs.keys() - self._shadowed}
            self.io.buf_fields["output"].put(outputs.items())

    async def _look(self) -> None:
        """Under Ray nothing else tells a component with no inputs that the process has failed."""
        if (
            self._state is None
            or not self._state_is_connected
            or time.monotonic() < self._next_look
        ):
            return
        await self._acks.look()
        status = await self._state.get_process_status_for_component(self.id)
        # An error raised here could cancel the failed component before it has raised its own.
        self._process_failed = status == Status.FAILED
        self._next_look = time.monotonic() + self._patience

    async def run(self) -> None:
        """Steps to the end, and then waits until the acks of all that is written are stored."""
        await super().run()
        while self.status == Status.COMPLETED and self._acks.awaits_writers():
            if self._process_failed:
                break
            await asyncio.sleep(self._patience)
            await self._look()
        if self._reader is not None:
            await self._reader.flush()

    async def destroy(self) -> None:
        """Stores the acks that are due, and gives back every other message."""
        reader, self._reader = self._reader, None
        if self._state is not None:
            withdraw_offers(self._state)
        try:
            if reader is not None:
                await self._close(reader)
        finally:
            self._acks, self._next, self._process_failed = Acks(), None, False
            self._chunk.clear()
            await super().destroy()

    async def _close(self, reader: aio.Reader) -> None:
        try:
            await self._acks.conclude()
        finally:
            # As if on an error, since the reader's own advice about missing acks does not apply.
            await reader._close(Exception)
        if self._acks.held and reader.stores_acks:
            log.warning(
                "%s: the run did not finish with all that `%s` read. The rest will come again.",
                reader.name,
                self.name,
            )


def _payload(message: Message) -> Any:
    try:
        return message.json()
    except DataError:
        return _text(message.value)


def _text(data: bytes | None) -> str | bytes | None:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return data


class _NotTheEnd(str):
    """The text with which Plugboard closes a channel, as data. It equals only itself."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _NotTheEnd)

    def __ne__(self, other: object) -> bool:
        return not self == other


def _sendable(value: object) -> object:
    return _NotTheEnd(value) if value == CHAN_CLOSE_MSG else value
