"""One reader and one writer for message streams, with nothing lost.

    with ackline.Writer("orders") as writer:
        writer.send({"id": 1}, key="a")  # returns once it is stored

    with ackline.Reader("orders", group="billing") as reader:
        for message in reader:
            print(message.json())
            message.ack()  # iteration never acks

An address is a name in the embedded log, or `kafka://`, `sqs://`, `sns://` or `pubsub://`.
`ackline.aio` has the same classes for asyncio.
"""

import importlib
from typing import TYPE_CHECKING

from ._address import RetryPolicy
from ._batch import Batch, TableOptions
from ._errors import (
    ClosedError,
    ConflictError,
    ConnectionError as ConnectionError,
    CorruptError,
    CursorError,
    DataError,
    DeniedError,
    EndOfStream,
    Error,
    ExpiredError,
    ForkError,
    HandlerError,
    HeldBackError,
    NotFoundError,
    PartialWindowError,
    Reject,
    RejectedError,
    SequenceError,
    StalledError,
    StorageError,
    TableWarning,
    TimeoutError as TimeoutError,
    TooLargeError,
    TransientError,
    UnackedWarning,
    UnsupportedError,
    UsageError,
    Warning as Warning,
    WrongTypeError,
)
from ._events import Event, Events
from ._extending import Backend, Codec
from ._history import History, replay
from ._native import Message, Pending, PendingMany, Receipt, Receipts, Table, __version__
from ._reader import Reader
from ._record import Delivery, Record
from ._reports import (
    Damage,
    GroupInfo,
    GroupShard,
    Listing,
    PipeReport,
    ReaderStats,
    RunReport,
    ShardInfo,
    StreamInfo,
    TrimReport,
    VerifyReport,
    WriterStats,
)
from ._stream import Stream, latest, ls
from ._window import Window, WindowOptions, Windows, window, windows
from ._writer import RowOptions, Writer

__all__ = [
    "Backend",
    "Batch",
    "ClosedError",
    "Codec",
    "ConflictError",
    "CorruptError",
    "CursorError",
    "Damage",
    "DataError",
    "Delivery",
    "DeniedError",
    "EndOfStream",
    "Error",
    "Event",
    "Events",
    "ExpiredError",
    "ForkError",
    "GroupInfo",
    "GroupShard",
    "HandlerError",
    "HeldBackError",
    "History",
    "Listing",
    "Message",
    "NotFoundError",
    "PartialWindowError",
    "Pending",
    "PendingMany",
    "PipeReport",
    "Reader",
    "ReaderStats",
    "Receipt",
    "Receipts",
    "Record",
    "Reject",
    "RejectedError",
    "RetryPolicy",
    "RowOptions",
    "RunReport",
    "SequenceError",
    "ShardInfo",
    "StalledError",
    "StorageError",
    "Stream",
    "StreamInfo",
    "Table",
    "TableOptions",
    "TableWarning",
    "TooLargeError",
    "TransientError",
    "TrimReport",
    "UnackedWarning",
    "UnsupportedError",
    "UsageError",
    "VerifyReport",
    "Window",
    "WindowOptions",
    "Windows",
    "Writer",
    "WriterStats",
    "WrongTypeError",
    "__version__",
    "latest",
    "ls",
    "replay",
    "window",
    "windows",
]

# These three are not in `__all__`, where a star import would let them hide the built-in ones.
for _name in [*__all__, "ConnectionError", "TimeoutError", "Warning"]:
    if isinstance(_public := globals()[_name], type) and _public.__module__ != __name__:
        _public.__module__ = __name__

if TYPE_CHECKING:
    from . import aio as aio, crypto as crypto, files as files, metrics as metrics
else:

    def __getattr__(name: str) -> object:
        """Loads a part on first use, since asyncio takes longer to import than all the rest."""
        if name in ("aio", "crypto", "files", "metrics"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
