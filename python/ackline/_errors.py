"""The exceptions and warnings. The native module finds them here by name."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._native import Receipts


_LOCAL = ("receipts", "window")
"""Attributes that cannot be pickled."""


class Error(Exception):
    """The base of every exception. Its text says what failed and what to do."""

    stream: str | None = None
    """The stream on which it happened, if it is about one."""

    in_doubt: bool = False
    """Whether the back end may have acted all the same, as after a lost reply."""

    receipts: Receipts | None = None
    """From `send_many`: a result for each message that the writer accepted."""

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name not in _LOCAL}
        return type(self), self.args, state


class ConnectionError(Error, builtins.ConnectionError):
    """The back end cannot be reached, or the connection broke."""


class TransientError(Error):
    """The back end is busy, throttling or between leaders."""


class UsageError(Error, ValueError):
    """An address, an option or an argument is wrong."""


class UnsupportedError(Error):
    """This back end cannot do what was asked."""


class NotFoundError(Error):
    """The stream, group or subscription does not exist."""


class ConflictError(Error):
    """The stream exists already, or another process holds what was asked for."""


class DeniedError(Error):
    """Credentials are missing or wrong, or permission was refused."""


class TooLargeError(Error):
    """One message is over a size limit."""


class RejectedError(Error):
    """The back end will not take one message, for a reason other than size."""


class HeldBackError(Error):
    """The message was not sent, because an earlier one that it must follow failed."""


class SequenceError(Error):
    """A producer's sequence is stored with other content, or would leave a hole."""


class DataError(Error, ValueError):
    """A message cannot be parsed, encoded or decoded."""


class WrongTypeError(UsageError, DataError, TypeError):
    """An argument, or a value in a message, is of a type that cannot be used."""


class PartialWindowError(DataError):
    """A window is partial, and the caller required it to be complete."""

    window: Any = None
    """The window, with all that it did get."""


class CursorError(Error):
    """A cursor is damaged or belongs to another stream."""


class ExpiredError(Error):
    """Messages were removed before they were read."""


class CorruptError(Error):
    """Stored data fails its checksum."""


class StorageError(Error, OSError):
    """A local file cannot be read or written."""


class HandlerError(Error):
    """A message used up its attempts, and there is no dead-letter stream."""


class StalledError(Error):
    """A group reader cannot go on, because a message that was not acked holds it."""


class ClosedError(Error):
    """The reader or writer is closed."""


class ForkError(ClosedError):
    """The reader, writer or message belongs to the process that forked this one."""


class TimeoutError(Error, builtins.TimeoutError):
    """The time that the caller gave ran out. Nothing was cancelled or taken."""


class Reject(Error):
    """A handler raises it to say that further attempts at this message are pointless."""


class EndOfStream(Error):
    """A back end's `receive` raises it once a finite source is used up."""


class Warning(Error, UserWarning):
    """The base of every warning."""


class UnackedWarning(Warning):
    """A reader closed with messages that were read and not acked. They will come again."""


class TableWarning(Warning):
    """A field became JSON text, was repeated in an object, or is not in the schema."""


def describe(error: BaseException) -> str:
    """The class and text of a user's exception, in a form that UTF-8 can hold."""
    text = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    return text.encode(errors="backslashreplace").decode()


def wrong_type(what: str, expected: str, value: object) -> WrongTypeError:
    """The value is not shown, since it may be a secret."""
    return WrongTypeError(f"{what} must be {expected}, not {type(value).__qualname__}")
