"""The streams that a worker was given. A history knows them only by name."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from .. import aio
from .._address import Address
from .._errors import UsageError, wrong_type
from .._extending import Backend
from ._errors import UnknownStreamError

Source: TypeAlias = "Address | Callable[[str], Address]"
"""An address, which may hold `{workflow_id}`, or a function from that id to an address."""

_FIELD = "{workflow_id}"
_LONGEST_ID = 64
"""It leaves room in the 100 characters of an embedded stream's name."""


class Named(NamedTuple):
    """A stream, and how a history refers to it."""

    name: str
    workflow_id: str | None
    """Whose it is, if each workflow has its own."""
    stream: aio.Stream

    @property
    def key(self) -> tuple[str, str | None]:
        return self.name, self.workflow_id

    @property
    def has_key(self) -> bool:
        return self.stream._open(None).has_key


class Streams:
    def __init__(self, sources: Mapping[str, Source]) -> None:
        if not isinstance(sources, Mapping):
            raise wrong_type("streams", "a dict from names to addresses", sources)
        self._shared: dict[str, aio.Stream] = {}
        self._own: dict[str, Callable[[str], Address]] = {}
        for name, source in sources.items():
            require_name(name)
            if isinstance(source, Backend):
                raise UsageError(f"stream `{name}`: a back end of your own cannot be used here")
            if isinstance(source, str) and _FIELD in source:
                self._own[name] = _filling(source)
                self.find(name, "id")
            elif callable(source):
                self._own[name] = source
            else:
                self._shared[name] = aio.Stream(source)

    def __contains__(self, name: str) -> bool:
        return name in self._shared or name in self._own

    def is_per_workflow(self, name: str) -> bool:
        return name in self._own

    def find(self, name: str, workflow_id: str | None) -> Named:
        if name in self._shared:
            return Named(name, None, self._shared[name])
        if name not in self._own:
            known = ", ".join(f"`{name}`" for name in [*self._shared, *self._own]) or "none"
            raise UnknownStreamError(
                f"no stream named `{name}` was given to ackline.temporal.Plugin. It has {known}."
            )
        if not workflow_id:
            raise UsageError(f"each workflow has its own stream `{name}`, so give a workflow_id")
        return Named(name, workflow_id, aio.Stream(self._own[name](escape(workflow_id))))


def _filling(template: str) -> Callable[[str], str]:
    return lambda workflow_id: template.replace(_FIELD, workflow_id)


def escape(workflow_id: str) -> str:
    """A different piece of a stream's name for each id, which cannot add a folder or an option."""
    # The embedded log refuses two names that differ only in case.
    plain = re.sub(r"[^a-z0-9_-]", "-", workflow_id.lower())
    if plain == workflow_id and len(plain) <= _LONGEST_ID:
        return plain
    return f"{plain[: _LONGEST_ID - 25]}.{hashlib.sha256(workflow_id.encode()).hexdigest()[:24]}"


def require_name(name: str, workflow_id: str | None = None) -> None:
    """An address in place of a name could put its secrets into a history."""
    if not isinstance(name, str):
        raise wrong_type("a stream's name", "a str", name)
    if not re.fullmatch(r"[\w.-]{1,200}", name):
        raise UsageError(
            "a stream's name holds up to 200 letters, digits, `.`, `_` and `-`. Its address goes "
            "to the worker, as in ackline.temporal.Plugin({name: address})."
        )
    if workflow_id is not None and not isinstance(workflow_id, str):
        raise wrong_type("workflow_id", "a str", workflow_id)
    if workflow_id == "":
        raise UsageError("workflow_id is empty")
