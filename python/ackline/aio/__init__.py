"""The reader, the writer and administration for asyncio.

They take the same arguments as their twins in `ackline`, and give the same messages and receipts.
"""

from ._reader import Reader
from ._stream import Stream, latest, ls
from ._writer import Writer

__all__ = ["Reader", "Stream", "Writer", "latest", "ls"]

for _public in (Reader, Stream, Writer):
    _public.__module__ = __name__
