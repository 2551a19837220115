"""The classes that users subclass: a codec and a back end."""

from collections.abc import Awaitable, Sequence
from typing import Any

from ._record import Record
from ._types import Duration


class Codec:
    """Converts each message on its way into and out of a stream, as encryption does.

    Either method may be `async def`. Messages pass one at a time and in order, on a thread of the
    reader's or writer's own. Any object with these methods will do.
    """

    def encode(self, record: Record) -> Record | Awaitable[Record]:
        """Gives the record to store. An exception refuses the message."""
        return record

    def decode(self, record: Record) -> Record | Awaitable[Record]:
        """Gives the record to hand over.

        After an exception the message goes to the dead-letter stream if there is one, and else the
        reader stops at it.
        """
        return record


class Backend:
    """A back end of your own. Give an instance to one `Reader` or one `Writer` as its address.

    Override `receive` and `ack` to read, and `send` to write. The engine adds retries, batching,
    prefetch and the tracking of acks, and treats it as a queue.

    Plain methods all run on one thread, one at a time. Methods that are `async def` run on the
    caller's event loop if it has one, and an `ack` may then run while a `receive` waits.

    What a method raises decides what follows. After the built-in `ConnectionError` or
    `TimeoutError` the engine disconnects, connects and tries again. After `TransientError` it tries
    again. Anything else is final.
    """

    max_batch: int = 1000
    """The most messages in one call of `send`, `receive` or `ack`."""

    lease: Duration | None = None
    """How long a received message stays hidden from other readers. `None` means until `disconnect`,
    and the engine then redelivers a nacked message from memory."""

    @property
    def name(self) -> str:
        """What errors and logs call it. A subclass may set a plain attribute in its place."""
        return str(vars(self).get("name") or f"{type(self).__name__}@{id(self):x}")

    @name.setter
    def name(self, name: str) -> None:
        vars(self)["name"] = name

    def connect(self) -> Awaitable[None] | None:
        """Opens the connection."""
        return None

    def disconnect(self) -> Awaitable[None] | None:
        """Closes the connection. It must leave every unacked message deliverable."""
        return None

    def receive(
        self, max_messages: int, timeout: float
    ) -> Sequence[Any] | Awaitable[Sequence[Any]]:
        """Gives a list of up to `max_messages`, which is empty if none came in `timeout` seconds.

        Each is a `Delivery`, or anything that a writer takes, which is then its own receipt. A
        finite source raises `EndOfStream` once it is used up.
        """
        raise NotImplementedError

    def ack(self, receipts: list[Any]) -> Awaitable[None] | None:
        """Removes these messages for good. They come in any order, and again after a failure."""
        return None

    def release(self, receipts: list[Any], delay: float) -> Awaitable[None] | None:
        """With a `lease`: gives these messages back, to be delivered after `delay` seconds."""
        return None

    def extend(self, receipts: list[Any], seconds: float) -> Awaitable[None] | None:
        """With a `lease`: keeps these messages hidden for this long from now."""
        raise NotImplementedError

    def send(
        self, records: list[Record]
    ) -> Sequence[Exception | None] | Awaitable[Sequence[Exception | None] | None] | None:
        """Stores these records, and returns only once they are safe.

        It returns `None` if all are stored, or a list with `None` or an exception for each. Only
        those that failed are tried again.
        """
        raise NotImplementedError
