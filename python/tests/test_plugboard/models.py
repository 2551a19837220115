"""Components, and the means to run them."""

import asyncio
import copy
import pickle
import time

from plugboard.component import Component, IOController
from plugboard.connector import AsyncioConnector, ConnectorBuilder
from plugboard.events import StopEvent
from plugboard.process import LocalProcess
from plugboard.schemas import ConnectorSpec

import ackline
from ackline.plugboard import MessageDataReader, MessageDataWriter


class Relay(Component):
    """Passes `n` on as `out`, and first awaits what `at` gives for that value."""

    io = IOController(inputs=["n"], outputs=["out"])

    def __init__(self, name="relay", **keywords):
        super().__init__(name=name, **keywords)
        self._at = {}

    def at(self, value, action):
        self._at[value] = action
        return self

    async def step(self):
        if isinstance(self.n, int) and self.n in self._at:
            await self._at[self.n](self)
        self.out = self.n


async def fail(_):
    raise RuntimeError("the component broke")


async def hang(_):
    await asyncio.Event().wait()


async def stop(component):
    component.io.queue_event(StopEvent(source=component.name, data={}))


class Collect(Component):
    io = IOController(inputs=["n"])

    def __init__(self, name="collect", **keywords):
        super().__init__(name=name, **keywords)
        self.seen = []

    async def step(self):
        self.seen.append(self.n)


class Process(LocalProcess):
    """Does not wait a second for connections that are made at once."""

    async def _connect_components(self):
        for component in self.components.values():
            await component.io.connect(list(self.connectors.values()))


class Scattered(Process):
    """As under Ray, components are built again from their arguments, and share no state object."""

    def __init__(self, components, connectors):
        def again(component):
            if not isinstance(component, MessageDataReader | MessageDataWriter):
                return component
            return type(component)(**pickle.loads(pickle.dumps(component.export()["args"])))

        super().__init__(map(again, components), connectors)

    async def _connect_state(self):
        await super()._connect_state()
        for component in self.components.values():
            component._state = copy.copy(self._state)


def model(components, *wires, kind=Process, connector=AsyncioConnector, **keywords):
    """A process with the event connectors that YAML adds. A wire is `source.field target.field`."""
    components = list(components)
    specs = [ConnectorSpec(source=a, target=b) for a, b in map(str.split, wires)]
    events = ConnectorBuilder(AsyncioConnector).build_event_connectors(components)
    return kind(components, [*(connector(spec=spec) for spec in specs), *events], **keywords)


def source(address="in", fields=("n",), **keywords):
    return MessageDataReader(address, fields, **{"name": "source", "group": "g", **keywords})


def sink(address="out", fields=("n",), **keywords):
    return MessageDataWriter(address, fields, **{"name": "sink", **keywords})


def chain(reader, middle, last, **keywords):
    wires = f"source.n {middle.name}.n", f"{middle.name}.out {last.name}.n"
    return model([reader, middle, last], *wires, **keywords)


async def run(process):
    async with process:
        await process.run()
    return process


def fill(count, address="in", start=0):
    with ackline.Writer(address) as writer:
        writer.send_many([{"n": number} for number in range(start, start + count)])


def numbers(address, **options):
    with ackline.Reader(address, **options) as reader:
        return [message.json()["n"] for message in reader]


def unacked(address="in"):
    return numbers(address, group="g", peek=True)


async def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.02)
