import os
from pathlib import Path
from typing import Any, TypeAlias, final

from . import Call, Stream

_Path: TypeAlias = str | os.PathLike[str]

__all__ = [
    "Server",
    "has_sections",
    "key_ids",
    "new_key_file",
    "provision",
    "retire",
    "revoke",
    "rotate",
]

def has_sections(config: _Path) -> bool: ...
def new_key_file(path: _Path) -> str: ...
def rotate(path: _Path) -> str: ...
def retire(path: _Path, id: str) -> None: ...
def key_ids(path: _Path) -> list[str]: ...
def provision(folder: _Path, name: str, topics: list[str], settings: dict[str, Any]) -> Path: ...
def revoke(node: _Path, cluster: Stream, root: _Path) -> Call[str]: ...

@final
class Server:
    @staticmethod
    def start(stream: Stream, settings: dict[str, Any]) -> Call[Server]: ...
    @property
    def answered(self) -> int: ...
    def close(self) -> None: ...
