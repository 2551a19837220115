"""What becomes of a reader's records, as far as the process shows it.

A channel carries bare values, so nothing says which input a result came from. But a component steps
once for each full set of inputs, and sends each output once a step. Unless something upsets that
count, a writer's nth step therefore holds the result of the reader's nth.
"""

from __future__ import annotations

import inspect
import pydoc
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from plugboard.component import Component
from plugboard.connector import AsyncioConnector, Channel, Connector, RayConnector
from plugboard.events import StopEvent

PROGRESS = "confirmed_steps"
"""The export by which one of our writers is known, and tells how far it is."""

_PACING = {
    "_bind_inputs",
    "_bind_outputs",
    "_can_step",
    "_field_inputs",
    "_input_channels",
    "_output_channels",
    "_reset_input_trackers",
    "buf_fields",
}
"""A component cannot skip a step or add one without defining or using one of these."""


class Path:
    """The components that a reader's records reach."""

    def __init__(
        self, reader: str, components: Mapping[str, Any], connectors: Sequence[Connector]
    ) -> None:
        self._components = components
        # The other connectors carry events.
        self._wires = [wire for wire in connectors if wire.spec.target.entity in components]
        self._feeds = Counter(wire.spec.target.id for wire in self._wires)
        self._reached = _reach(reader, self._wires)
        self._used = [wire for wire in self._wires if wire.spec.source.entity in self._reached]
        self._downstream = sorted(self._reached - {reader})
        ours = [name for name in self._downstream if PROGRESS in components[name]["exports"]]
        in_step = _reach(reader, [wire for wire in self._used if not self._offset(wire)])
        self.writers = [name for name in ours if name in in_step]
        """Our writers that can be reached without passing a merge or an initial value."""

    def doubts(self) -> Iterator[str]:
        """Each reason why the confirmations of `writers` may not show that a record is safe."""
        yield from filter(None, map(self._offset, self._used))
        for name in self._downstream:
            yield from self._doubts_about(name)
        for wire in self._used:
            if not isinstance(wire, AsyncioConnector | RayConnector):
                yield f"a {type(wire).__name__} may drop or repeat values"
        if not self.writers:
            yield "no MessageDataWriter is downstream"

    def _doubts_about(self, name: str) -> Iterator[str]:
        component = self._components[name]
        if _reach(name, self._used).isdisjoint(self.writers):
            yield f"`{name}` does not lead to a MessageDataWriter"
        events = {*component["io"]["input_events"], *component["io"]["output_events"]}
        if events - {StopEvent.safe_type()}:
            yield f"`{name}` uses events"
        if name in self.writers:
            return
        if not (kinds := _classes(component["__export"]["type"])):
            yield f"the class of `{name}` cannot be found"
        if any(not _PACING.isdisjoint(_names_in(kind)) for kind in kinds):
            yield f"`{name}` decides for itself when it steps or sends"

    def _offset(self, wire: Connector) -> str | None:
        """Why the nth value on a wire is not taken in its target's nth step, if it is not."""
        target = wire.spec.target
        if self._feeds[target.id] > 1:
            return f"`{target.id}` has several sources"
        return f"`{target.id}` has initial values" if self._has_initial_values(wire) else None

    def _has_initial_values(self, wire: Connector) -> bool:
        target = wire.spec.target
        return target.descriptor in self._components[target.entity]["io"]["initial_values"]

    def hidden_early_end(self) -> str | None:
        """Why a run could complete with records unread, where `unread` would not see it."""
        if all(map(_receiving_end, self._used)):
            return None
        for wire in self._wires:
            source, target = wire.spec.source.entity, wire.spec.target.entity
            if target in self._reached and source not in self._reached:
                return f"`{target}` ends when `{source}` does, perhaps with records unread"
        return None

    def unread(self) -> str | None:
        """A field whose component has not read it to its end.

        A component is completed once any of its inputs ends, whatever waits in the others. Initial
        values leave as many values unread by design.
        """
        for wire in self._used:
            channel = _receiving_end(wire)
            if channel and not channel._is_recv_closed and not self._has_initial_values(wire):
                return wire.spec.target.id
        return None


def _receiving_end(wire: Connector) -> Channel | None:
    """The channel that a wire's target reads, if that can be seen from here."""
    if isinstance(wire, AsyncioConnector) and wire._subscribers is None:
        return wire._send_channel
    return None


def _reach(start: str, wires: Iterable[Connector]) -> set[str]:
    targets: dict[str, set[str]] = {}
    for wire in wires:
        targets.setdefault(wire.spec.source.entity, set()).add(wire.spec.target.entity)
    reached, fresh = set[str](), {start}
    while fresh:
        reached |= fresh
        fresh = {target for name in fresh for target in targets.get(name, ())} - reached
    return reached


def _classes(path: str) -> list[type]:
    """All the classes that go by a path. One that is made in a function cannot be imported."""
    found: list[type] = []
    kinds: list[type] = [Component]
    while kinds:
        kinds += (kind := kinds.pop()).__subclasses__()
        if f"{kind.__module__}.{kind.__name__}" == path:
            found.append(kind)
    if not found and isinstance(located := pydoc.locate(path), type):
        found.append(located)
    return found


def _names_in(kind: type) -> Iterator[str]:
    """The attributes that a class defines or uses, beyond those of `Component` itself."""
    for base in set(kind.__mro__) - set(Component.__mro__):
        for name, member in vars(base).items():
            yield name
            # Plugboard puts wrappers of its own methods into every subclass.
            if inspect.isfunction(member) and member.__module__ != Component.__module__:
                yield from inspect.unwrap(member).__code__.co_names
