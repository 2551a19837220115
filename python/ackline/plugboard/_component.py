"""What the reader and the writer share: their arguments, and fields that are chosen at run time."""

from __future__ import annotations

import contextlib
import inspect
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from plugboard.component import Component, IOController
from plugboard.connector import Connector
from plugboard.exceptions import IOSetupError

from .. import _native
from .._address import Address, RetryPolicy, _parse, require_positive
from .._errors import UsageError, wrong_type
from .._types import Duration

Fields: TypeAlias = Sequence[str] | Mapping[str, str]
"""The names of the fields, or a field's name for each name in the messages."""

Retry: TypeAlias = RetryPolicy | Mapping[str, Any] | None
"""A policy, or its arguments as YAML gives them."""

PerStep: TypeAlias = Literal["record", "batch"]

Dict: TypeAlias = dict[str, Any]
"""For annotations within a component, where `dict` is a method."""

_COMPONENT_ARGUMENTS = inspect.signature(Component.__init__).parameters.keys()


class WiredIO(IOController):
    """Keeps the connectors, since the state does not record of which kind they are."""

    _connectors: Sequence[Connector] = ()

    async def connect(self, connectors: list[Connector]) -> None:
        self._connectors = connectors
        await super().connect(connectors)


class StreamComponent(Component, ABC):
    """A component that is tied to a stream. It connects to nothing until `init`."""

    io: WiredIO
    _direction: Literal["inputs", "outputs"]

    # On a Ray worker, Plugboard would set this only after a check that run-time fields fail.
    _implements_step = True

    def __init_subclass__(cls, *args: Any, **kwargs: Any) -> None:
        with contextlib.suppress(IOSetupError):
            super().__init_subclass__(*args, **kwargs)

    def __init__(
        self,
        address: Address,
        field_names: Fields,
        chunk_size: int | None,
        parse_json: bool,
        retry_policy: Retry,
        per_step: PerStep,
        key_field: str | None,
        keywords: Dict,
    ) -> None:
        own = {name: keywords[name] for name in keywords.keys() & _COMPONENT_ARGUMENTS}
        initial_values = own.pop("initial_values", None)
        super().__init__(**own)
        _parse(address)
        self._address = address
        self._fields = _fields(field_names)
        self._chunk_size = (
            None if chunk_size is None else require_positive("chunk_size", chunk_size)
        )
        self._batches = require_one_of("per_step", per_step, "record", "batch") == "batch"
        if not isinstance(parse_json, bool):
            raise wrong_type("parse_json", "a bool", parse_json)
        if key_field is not None and key_field not in self._fields.values():
            raise UsageError(f"key_field `{key_field}` must be one of the field_names")
        self._parse_json, self._key_field = parse_json, key_field
        self._options = {name: value for name, value in keywords.items() if name not in own}
        self._options.pop("initial_values", None)
        self._options["retry"] = _policy(self._options.get("retry", retry_policy))
        # A field such as `id` travels like any other, but cannot be an attribute as well.
        self._shadowed = {
            field
            for field in self._fields.values()
            if field == "name" or hasattr(type(self), field)
        }
        declared, names = type(self).io, list(self._fields.values())
        self.io = WiredIO(
            inputs=names if self._direction == "inputs" else None,
            outputs=names if self._direction == "outputs" else None,
            initial_values=initial_values,
            input_events=declared.input_events,
            output_events=declared.output_events,
            event_field_coverage=declared.event_field_coverage,
            namespace=self.name,
            component=self,
        )

    @abstractmethod
    async def step(self) -> None:
        """Moves one record, or one batch."""

    def _show(self, values: Dict) -> None:
        """Makes the fields readable as attributes, as those of any component are."""
        vars(self).update(item for item in values.items() if item[0] not in self._shadowed)

    def export(self) -> Dict:
        """The class and its arguments, in a form that YAML and the state can hold."""
        exported = super().export()
        arguments = {name: _plain(value) for name, value in exported["args"].items()}
        if isinstance(address := exported["args"].get("address"), os.PathLike):
            arguments |= _parse(address)
        return {**exported, "args": arguments}

    def dict(self) -> Dict:
        """Its state, less the fields that Ray would copy over attributes of the same name."""

        def values(names: Iterable[str]) -> Dict:
            return {name: getattr(self, name) for name in names if name not in self._shadowed}

        return {
            "__export": self.export(),
            "id": self.id,
            "name": self.name,
            "status": str(self.status),
            "input": values(self.io.inputs),
            "output": values(self.io.outputs),
            "exports": values(self.exports or ()),
            "io": self.io.dict(),
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is built afresh from the arguments, as Ray builds its actors."""
        return _build, (type(self), self.export()["args"])


def _build(kind: type[StreamComponent], arguments: Dict) -> StreamComponent:
    return kind(**arguments)


def _plain(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def period(name: str, value: Duration) -> float:
    """The seconds between the turns of a loop, which must not take the event loop for itself."""
    return max(_native.seconds(name, value), 0.001)


def require_one_of(name: str, value: object, *choices: str) -> object:
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def _fields(field_names: Fields) -> dict[str, str]:
    if isinstance(field_names, str | bytes) or not isinstance(field_names, Iterable):
        raise wrong_type("field_names", "a list or a dict", field_names)
    keys = list(field_names)
    names = list(field_names.values()) if isinstance(field_names, Mapping) else keys
    for key, name in zip(keys, names, strict=True):
        if not (isinstance(key, str) and isinstance(name, str)):
            raise wrong_type("a field's name", "a str", name if isinstance(key, str) else key)
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
            raise UsageError(
                f"{name!r} cannot name a Plugboard field, which is a letter and then letters, "
                f"digits or `_`. Give field_names as a dict, such as {{{key!r}: 'my_field'}}."
            )
    if not names or len(set(names)) < len(names):
        raise UsageError("field_names needs at least one field, and each only once")
    return dict(zip(keys, names, strict=True))


def _policy(policy: Retry) -> RetryPolicy | None:
    if policy is None or isinstance(policy, RetryPolicy):
        return policy
    if not isinstance(policy, Mapping):
        raise wrong_type("retry_policy", "an ackline.RetryPolicy or a dict", policy)
    arguments, known = dict(policy), [*inspect.signature(RetryPolicy).parameters, "max_retries"]
    if unknown := arguments.keys() - set(known):
        raise UsageError(f"retry_policy has no `{min(unknown)}`. It takes {', '.join(known)}.")
    if (retries := arguments.pop("max_retries", None)) is not None:
        if not isinstance(retries, int):
            raise wrong_type("max_retries", "an integer", retries)
        arguments["max_attempts"] = require_positive("max_retries + 1", retries + 1)
    return RetryPolicy(**arguments)
