"""The reader, the writer and administration for asyncio.

They take the same arguments as their twins in `ackline`, and give the same messages and receipts.
"""

from ._history import History, replay
from ._reader import Reader
from ._stream import Stream, latest, ls
from ._window import Window, Windows, window, windows
from ._writer import Writer

__all__ = [
    "History",
    "Reader",
    "Stream",
    "Window",
    "Windows",
    "Writer",
    "latest",
    "ls",
    "replay",
    "window",
    "windows",
]

for _public in (History, Reader, Stream, Window, Windows, Writer):
    _public.__module__ = __name__
