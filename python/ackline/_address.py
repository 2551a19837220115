"""An address with its options, from which each process makes its own native stream."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, TypeAlias
from urllib.parse import quote

from . import _native, _process
from ._errors import UsageError, wrong_type
from ._extending import Backend
from ._native.crypto import has_sections
from ._types import Duration

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Address: TypeAlias = "str | os.PathLike[str] | Backend | Place"
"""An address, the folder of an embedded stream, a back end of your own, or a `Stream`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """How failed calls are tried again: capped exponential backoff with jitter.

    Attributes:
        max_attempts: The most attempts, the first included. With `None` only time ends them.
        base_delay: The longest first wait.
        max_delay: The longest wait.
        factor: By how much each wait exceeds the last.
    """

    max_attempts: int | None = None
    base_delay: Duration = 0.1
    max_delay: Duration = 10.0
    factor: float = 2.0

    def __post_init__(self) -> None:
        _native.seconds("base_delay", self.base_delay)
        _native.seconds("max_delay", self.max_delay)
        if self.max_attempts is not None:
            require_positive("max_attempts", self.max_attempts)
        if not isinstance(self.factor, int | float):
            raise wrong_type("factor", "a number", self.factor)
        if not self.factor >= 1:
            raise UsageError("factor must be at least 1")


def require_positive(name: str, count: int) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise wrong_type(name, "an integer", count)
    if count < 1:
        raise UsageError(f"{name} must be at least 1")
    return int(count)


def policy_settings(name: str, policy: RetryPolicy | None) -> dict[str, Any] | None:
    if policy is not None and not isinstance(policy, RetryPolicy):
        raise wrong_type(name, "an ackline.RetryPolicy", policy)
    return None if policy is None else dataclasses.asdict(policy)


class Place:
    """What `ackline.Stream` and `ackline.aio.Stream` share."""

    def __init__(
        self,
        address: Address = "",
        *,
        options: Mapping[str, Any] | None = None,
        config: str | os.PathLike[str] | None = None,
        retry: RetryPolicy | None = None,
        connect_timeout: Duration | None = None,
        config_section: Literal["producer", "consumer"] | None = None,
        key_file: str | os.PathLike[str] | None = None,
        node: str | os.PathLike[str] | None = None,
        allow_plaintext: bool | None = None,
        treat_undecryptable_as_plaintext: bool | None = None,
        key_wait: Duration | None = None,
        later_key_wait: Duration | None = None,
        serve_for: Duration | None = None,
        key_topic: str | None = None,
        **keywords: Any,
    ) -> None:
        """Checks the address and its options, and connects to nothing.

        Args:
            address: Such as `orders`, `kafka://host:9092/orders` or `sqs://orders`. A `Path` is the
                folder of an embedded stream.
            options: Back-end options, which win over those in the address and in `config`.
            config: A file of `name=value` lines with back-end options, or an OpenMSIStream config,
                beside which a bare name is a Kafka topic and `[kafkacrypto]` names the node.
            retry: How failed calls are tried again.
            connect_timeout: How long to try an unreachable back end at the start: 15 s by default.
            config_section: Which section of an OpenMSIStream config lies over `[broker]`. A reader
                and a writer choose by themselves, and otherwise both apply.
            key_file: Encrypt and decrypt with this file, which `ackline.crypto.new_key_file` makes.
            node: Encrypt and decrypt as this KafkaCrypto node: its folder or its config.
            allow_plaintext: Hand over messages that are not encrypted too, though anybody may have
                written them. It is off by default.
            treat_undecryptable_as_plaintext: OpenMSIStream's name for the same.
            key_wait: How long a node waits for a key: 30 s by default.
            later_key_wait: The same after a wait that was in vain: 5 s by default.
            serve_for: How long a node's writer waits at its close for a first reader to fetch its
                key: 5 s by default.
            key_topic: The topic whose KafkaCrypto keys apply, for a copy under another name.
            **keywords: More back-end options. For Kafka their underscores become dots.
        """
        base = address._settings if isinstance(address, Place) else _parse(address)
        if not isinstance(options, Mapping | None):
            raise wrong_type("options", "a dict", options)
        for name, path in {"config": config, "key_file": key_file, "node": node}.items():
            if not isinstance(path, str | os.PathLike | None):
                raise wrong_type(name, "a path", path)
        in_force = config or base.get("config")
        if _is_kafka(base.get("address", ""), in_force):
            keywords = {name.replace("_", "."): value for name, value in keywords.items()}
        named = {**(options or {}), **keywords}
        pairs = [_option(name, value) for name, value in named.items() if value is not None]
        if "backend" in base and (pairs or config):
            name = pairs[0][0] if pairs else "config"
            raise UsageError(f"unknown argument `{name}`: a back end of your own takes no options")
        given = {
            "options": [*base.get("options", []), *pairs] if pairs else None,
            "config": config,
            "retry": policy_settings("retry", retry),
            "connect_timeout": connect_timeout,
            "config_section": config_section if _is_openmsi(in_force) else None,
            # A child or a copy opens these again, maybe from another working folder.
            "key_file": None if key_file is None else os.path.abspath(key_file),
            "node": None if node is None else os.path.abspath(node),
            "allow_plaintext": (
                treat_undecryptable_as_plaintext if allow_plaintext is None else allow_plaintext
            ),
            "key_wait": key_wait,
            "later_key_wait": later_key_wait,
            "serve_for": serve_for,
            "key_topic": key_topic,
        }
        changed = {name: value for name, value in given.items() if value is not None}
        self._settings: dict[str, Any] = base | changed
        self._kept: _native.Stream | None = None
        if isinstance(address, Place) and not changed:
            self._kept = address._kept
        backend = base.get("backend")
        self._name: str = backend.name if backend is not None else self._open(None).name

    @property
    def name(self) -> str:
        """The address, without options or secrets."""
        return self._name

    @property
    def is_queue(self) -> bool:
        """Whether an ack removes a message, and there are no groups or cursors."""
        return "backend" in self._settings or self._open(None).is_queue

    def __repr__(self) -> str:
        return f"<{type(self).__module__}.{type(self).__name__} {self._name}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": None}

    def _open(self, loop: AbstractEventLoop | None) -> _native.Stream:
        """`loop` is where the coroutines of a back end of the user's own are to run."""
        _process.start()
        if (backend := self._settings.get("backend")) is not None:
            from ._hosting import backend_settings

            with backend_settings(backend, loop) as settings:
                return _native.Stream(self._settings | {"backend": settings})
        if self._kept is None or self._kept.inherited:
            self._kept = _native.Stream(self._settings)
        return self._kept


def _is_openmsi(config: str | os.PathLike[str] | None) -> bool:
    return config is not None and has_sections(config)


def _is_kafka(address: str, config: str | os.PathLike[str] | None) -> bool:
    is_bare = ":" not in address.partition("?")[0]
    return address.lower().startswith("kafka://") or (is_bare and _is_openmsi(config))


def _parse(address: object) -> dict[str, Any]:
    if isinstance(address, Backend):
        return {"backend": address}
    if isinstance(address, os.PathLike):
        return {"address": "file://" + quote(os.fsencode(os.path.abspath(address)))}
    if not isinstance(address, str):
        raise wrong_type("the address", "a str, a Path, a Stream or a Backend", address)
    return {"address": address}


def _option(name: object, value: object) -> tuple[str, str]:
    if not isinstance(name, str):
        raise wrong_type("an option's name", "a str", name)
    if isinstance(value, bool):
        return name, str(value).lower()
    if isinstance(value, timedelta):
        return name, f"{value // timedelta(microseconds=1)}us"
    if isinstance(value, os.PathLike):
        return name, os.fsdecode(value)
    if isinstance(value, list | tuple):
        return name, ",".join(_option(name, item)[1] for item in value)
    if not isinstance(value, str | int | float):
        raise wrong_type(f"option `{name}`", "a str, a number or a bool", value)
    return name, str(value)
