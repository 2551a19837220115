"""Key files and KafkaCrypto nodes.

This module makes and serves keys. To use them, give `key_file=` or `node=` to a `Stream`, a
`Reader`, a `Writer` or a window. Messages are then encrypted and decrypted in native code.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from . import _process
from ._address import Address, Place
from ._errors import wrong_type
from ._native import crypto as _native
from ._types import Duration

__all__ = [
    "KeyServer",
    "key_ids",
    "new_key_file",
    "provision",
    "renew",
    "retire",
    "revoke",
    "rotate",
]

_Path: TypeAlias = "str | os.PathLike[str]"


def _checked(name: str, path: _Path) -> _Path:
    if not isinstance(path, str | os.PathLike):
        raise wrong_type(name, "a path", path)
    _process.start()
    return path


def _text(name: str, text: str) -> str:
    if not isinstance(text, str):
        raise wrong_type(name, "a str", text)
    return text


def new_key_file(path: _Path) -> str:
    """Makes a key file that only this user can read, and gives its key's id.

    A file that exists is a `ConflictError`. Keep a copy: nothing can be read without it.
    """
    return _native.new_key_file(_checked("the key file", path))


def rotate(path: _Path) -> str:
    """Adds a key to a key file, and gives its id. Writers use it, and the older keys stay."""
    return _native.rotate(_checked("the key file", path))


def retire(path: _Path, key_id: str) -> None:
    """Removes an old key from a key file. What it encrypted can no longer be read."""
    _native.retire(_checked("the key file", path), _text("the key's id", key_id))


def key_ids(path: _Path) -> list[str]:
    """The ids of a key file's keys. The last is the one that writers use."""
    return _native.key_ids(_checked("the key file", path))


def provision(
    name: str,
    folder: _Path = ".",
    *,
    root: _Path | None = None,
    role: Literal["both", "writer", "reader"] = "both",
    topics: str | Iterable[str] = (),
    valid_for: Duration | None = None,
    brokers: str | None = None,
) -> Path:
    """Makes a KafkaCrypto node, and gives the path of its config.

    Args:
        name: The name of the node, and of its new folder.
        folder: Where that folder goes.
        root: An existing root that signs it. By default that is `root.secret` in `folder`, which is
            made if it is missing.
        role: What it may do.
        topics: Topics' names up to their first dot, or patterns that start with `^`. By default it
            may use all.
        valid_for: How long it is trusted. By default that is until it is revoked.
        brokers: The Kafka brokers to name in its config.
    """
    named = [_text("a topic", one) for one in ([topics] if isinstance(topics, str) else topics)]
    signer = None if root is None else _checked("root", root)
    settings = {"root": signer, "role": role, "valid_for": valid_for, "brokers": brokers}
    return _native.provision(_checked("folder", folder), _text("name", name), named, settings)


def renew(node: _Path, *, root: _Path, valid_for: Duration | None = None) -> None:
    """Gives a node that `root` has made a new end, or none, with the rights that it had."""
    _native.renew(_checked("node", node), _checked("root", root), {"valid_for": valid_for})


def revoke(node: _Path, cluster: Address = "", *, root: _Path, **options: Any) -> str:
    """Tells a cluster's nodes to give a node no more keys, and gives its public key.

    Args:
        node: Its folder, its config, or its public key in hexadecimal.
        cluster: Such as `kafka://host:9092`.
        root: The root that the other nodes trust.
        **options: The arguments of `Stream`.
    """
    stream = Place(cluster, **{"config_section": "producer", **options})._open(None)
    return _native.revoke(_checked("node", node), stream, _checked("root", root)).wait()


class KeyServer:
    """Hands out a KafkaCrypto node's keys in the background, until it is closed."""

    def __init__(self, address: Address, **options: Any) -> None:
        """Serves the keys of an address's topics.

        Args:
            address: As for `Stream`.
            **options: The arguments of `Stream`. `node` or `config` names the writer's node.
        """
        place = Place(address, **{"config_section": "producer", **options})
        self._server = _native.Server.start(place._open(None), place._settings).wait()

    @property
    def answered(self) -> int:
        """How many requests it has answered."""
        return self._server.answered

    def close(self) -> None:
        """Serves no more."""
        self._server.close()
        _process.pass_on_log()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
