"""Files in OpenMSIStream's chunks, over any stream."""

from ._chunk import Chunk
from ._chunk_message import ChunkMessage, TopicPartition
from ._chunk_reader import ChunkReader
from ._reports import (
    File,
    IncompleteError,
    Omission,
    Progress,
    ReceiveReport,
    SendReport,
    SetAside,
    Unfinished,
)
from ._transfer import process, receive, send

OpenMSIStreamConsumer = ChunkReader

__all__ = [
    "Chunk",
    "ChunkMessage",
    "ChunkReader",
    "File",
    "IncompleteError",
    "Omission",
    "OpenMSIStreamConsumer",
    "Progress",
    "ReceiveReport",
    "SendReport",
    "SetAside",
    "TopicPartition",
    "Unfinished",
    "process",
    "receive",
    "send",
]

for _name in __all__:
    globals()[_name].__module__ = __name__
