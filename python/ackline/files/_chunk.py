"""One piece of one file, and the other things that a key or a value can be decoded as."""

from __future__ import annotations

import inspect
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self, TypeAlias

from .._errors import DataError, UsageError, wrong_type
from .._native import Message
from .._native.files import decode_chunk


@dataclass(frozen=True)
class Chunk:
    """A piece of a file, with the attributes of OpenMSIStream's `DataFileChunk`."""

    filename: str
    file_hash: bytes = field(repr=False)
    """The SHA-512 of the whole file."""
    chunk_hash: bytes = field(repr=False)
    chunk_offset_write: int
    """Where `data` lies in the file."""
    chunk_i: int
    """Its number, from 1."""
    n_total_chunks: int
    subdir_str: str
    """The file's folder, joined by `/`. It is empty at the top."""
    filename_append: str
    """What a receiver puts before the name's last extension."""
    data: bytes = field(repr=False)
    file_mtime: float | None

    chunk_offset_read = None
    rootdir = None

    @classmethod
    def decode(cls, value: bytes) -> Self:
        """Raises `DataError` if it is no chunk, is corrupt, or has a path that leaves its folder."""
        chunk = cls(*decode_chunk(value))
        name = chunk.filename + chunk.filename_append
        if (
            chunk.filename in ("", ".", "..")
            or "/" in name
            or "\0" in name + chunk.subdir_str
            or chunk.subdir_str.startswith("/")
            or ".." in chunk.subdir_str.split("/")
        ):
            raise DataError(f"the path of {chunk!r} does not name a file inside a folder")
        return chunk

    @property
    def relative_filepath(self) -> Path:
        """The file's path below the sender's folder, without `filename_append`."""
        return Path(self.subdir_str, self.filename)

    @property
    def filepath(self) -> Path:
        """The same as `relative_filepath`."""
        return self.relative_filepath

    @property
    def chunk_size(self) -> int:
        """The length of `data`."""
        return len(self.data)

    @property
    def msg_key(self) -> str:
        """The key of its message."""
        folder = self.subdir_str.replace("/", "_")
        return f"{folder}_{self.filename}_chunk_{self.chunk_i}_of_{self.n_total_chunks}"

    @property
    def msg_value(self) -> Self:
        """The chunk itself."""
        return self


Decoder: TypeAlias = Callable[[bytes, Message], Any]

_NAMED: dict[str, Decoder] = {
    "DataFileChunkDeserializer": lambda data, _: Chunk.decode(data),
    "StringDeserializer": lambda data, _: data.decode(),
    "IntegerDeserializer": lambda data, _: struct.unpack(">i", data)[0],
    "DoubleDeserializer": lambda data, _: struct.unpack(">d", data)[0],
}


def decoder(part: str, given: object) -> Decoder:
    """From one of OpenMSIStream's names, a function of bytes, or a confluent-kafka deserializer."""
    option = f"{part}.deserializer"
    if isinstance(given, str):
        for name, named in _NAMED.items():
            if name.lower() == given.lower():
                return named
        raise UsageError(f"`{option}` must be a function, or one of {', '.join(_NAMED)}")
    if not callable(given):
        raise wrong_type(f"`{option}`", "a name or a function", given)
    if not _takes_a_context(given):
        return lambda data, _: given(data)
    return lambda data, message: given(
        data, SimpleNamespace(topic=message.topic, field=part, headers=message.headers or None)
    )


def _takes_a_context(function: Callable[..., Any]) -> bool:
    try:
        _, second, *_ = inspect.signature(function).parameters.values()
    except ValueError:
        return False
    positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    return positional and (second.name == "ctx" or second.default is second.empty)
