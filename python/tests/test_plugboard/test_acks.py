"""No message is acked before its result is safe."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from plugboard.component import Component, IOController, component
from plugboard.connector import AsyncioConnector, Connector
from plugboard.events import Event
from plugboard.library import DataWriter
from plugboard.schemas import Status
from plugboard.state import SqliteStateBackend

import ackline

from .models import (
    Collect,
    Process,
    Relay,
    Scattered,
    chain,
    fail,
    fill,
    hang,
    model,
    numbers,
    run,
    sink,
    source,
    stop,
    unacked,
    until,
)

ALL = list(range(50))
placements = pytest.mark.parametrize("kind", [Process, Scattered])


@pytest.fixture(autouse=True)
def fifty():
    fill(50)


class Twice(Relay):
    async def step(self):
        self.out = self.n
        self._bind_outputs()
        await self.io.write()


class Evens(Relay):
    @property
    def _can_step(self):
        return super()._can_step and self.n % 2 == 0


class Alarm(Event):
    type = "alarm"


class Alarming(Relay):
    io = IOController(output_events=[Alarm])


class Pair(Component):
    io = IOController(inputs=["n", "other"], outputs=["out"])

    async def step(self):
        self.out = self.n


class Ten(Component):
    io = IOController(outputs=["n"])

    async def step(self):
        self.n = (self.n or 0) + 1
        if self.n > 10:
            await self.io.close()


class Opaque(Connector):
    """A connector of a kind that the reader knows nothing about."""

    def __init__(self, spec):
        super().__init__(spec)
        self._inner = AsyncioConnector(spec=spec)

    async def connect_send(self):
        return await self._inner.connect_send()

    async def connect_recv(self):
        return await self._inner.connect_recv()


@placements
async def test_a_finite_run_completes_with_all_written_and_acked(kind):
    async with chain(source(), Relay(), sink(), kind=kind) as process:
        await process.run()
        assert (numbers("out"), unacked()) == (ALL, [])
        assert {part.status for part in process.components.values()} == {Status.COMPLETED}


@placements
async def test_an_endless_run_acks_what_is_written_and_nothing_that_is_on_its_way(kind):
    async with chain(source(follow=True), Relay().at(20, hang), sink(), kind=kind) as process:
        running = asyncio.create_task(process.run())
        await until(lambda: process.components["source"].n == 49 and len(unacked()) <= 30)
        process.cancel()
        await running
    assert (numbers("out"), unacked()) == (ALL[:20], ALL[20:])


KILLED = """
import asyncio, sys
from test_plugboard.models import *

async def main():
    kind = globals()[sys.argv[1]]
    async with chain(source(follow=True), Relay().at(20, hang), sink(), kind=kind) as process:
        running = asyncio.create_task(process.run())
        await until(lambda: process.components["source"].n == 49 and len(unacked()) <= 30)
        print("thirty records lie between reader and writer", flush=True)
        await running

asyncio.run(main())
"""


@placements
async def test_a_kill_between_reader_and_writer_loses_nothing(kind):
    script = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n{KILLED}"
    command = [sys.executable, "-c", script, kind.__name__]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert any(line.startswith("thirty records") for line in child.stdout)
        finally:
            child.kill()
    assert numbers("out") == ALL[:20]
    await run(chain(source(), Relay(), sink()))
    assert (numbers("out"), unacked()) == (ALL, [])


@placements
async def test_a_failed_component_loses_nothing(kind):
    with pytest.raises(ExceptionGroup) as raised:
        await run(chain(source(), Relay().at(20, fail), sink(), kind=kind))
    assert raised.group_contains(RuntimeError)
    assert sorted({*numbers("out"), *unacked()}) == ALL


@placements
async def test_a_stop_loses_nothing(kind):
    await run(chain(source(follow=True), Relay().at(20, stop), sink(), kind=kind))
    assert len(numbers("out")) < 50
    assert sorted({*numbers("out"), *unacked()}) == ALL


async def test_a_result_that_waits_for_its_chunk_is_not_acked_until_teardown_flushes_it():
    writer = sink(chunk_size=1000, flush_interval="1h")
    async with chain(source(), Relay(), writer) as process:
        for _ in range(5):
            await process.step()
        assert (numbers("out"), unacked()) == ([], ALL)
    assert (numbers("out"), unacked()) == (ALL[:5], ALL[5:])


async def test_the_reader_leads_by_no_more_than_max_ahead():
    reader = source(max_ahead=5)
    leads = []

    async def lag(relay):
        await asyncio.sleep(0.02)
        leads.append(reader.n - relay.n)

    relay = Relay()
    for number in range(20):
        relay.at(number, lag)
    await run(chain(reader, relay, sink()))
    assert max(leads) < 5
    assert numbers("out") == ALL


async def test_with_two_writers_the_slower_decides(tmp_path):
    components = [source(follow=True), sink("fast", name="fast"), Relay().at(20, hang), sink()]
    wires = "source.n fast.n", "source.n relay.n", "relay.out sink.n"
    state = SqliteStateBackend(str(tmp_path / "state.db"))
    async with model(components, *wires, state=state) as process:
        running = asyncio.create_task(process.run())
        await until(lambda: components[1].confirmed_steps == 50 and len(unacked()) <= 30)
        running.cancel()
    assert (numbers("fast"), unacked()) == (ALL, ALL[20:])


async def test_two_readers_are_acked_as_far_as_they_were_paired():
    fill(10, "short")
    components = [source(), source("short", name="short"), Pair(name="pair"), sink()]
    await run(model(components, "source.n pair.n", "short.n pair.other", "pair.out sink.n"))
    assert (numbers("out"), unacked(), unacked("short")) == (ALL[:10], ALL[10:], [])


async def test_an_endless_reader_stops_when_its_writer_has_ended():
    components = [source(follow=True), Ten(name="ten"), Pair(name="pair"), sink()]
    await run(model(components, "source.n pair.n", "ten.n pair.other", "pair.out sink.n"))
    assert (components[0].status, unacked()) == (Status.STOPPED, ALL[10:])


async def test_a_function_is_a_one_to_one_component():
    @component(inputs=["n"], outputs=["out"])
    def double(n):
        return {"out": 2 * n}

    async with chain(source(follow=True), double.component(name="double"), sink()) as process:
        running = asyncio.create_task(process.run())
        await until(lambda: not unacked())
        process.cancel()
        await running
    assert numbers("out") == [2 * number for number in ALL]


def with_a_branch(reader):
    return model([reader, sink(), Collect()], "source.n sink.n", "source.n collect.n")


def with_a_merge(reader):
    return model([reader, Ten(name="ten"), sink()], "source.n sink.n", "ten.n sink.n")


def with_a_lag(reader):
    return chain(reader, Relay(initial_values={"n": [-1]}), sink())


DOUBTFUL = {
    "`collect` does not lead to": with_a_branch,
    "`sink.n` has several sources": with_a_merge,
    "`relay.n` has initial values": with_a_lag,
    "`sink.n` has initial values": lambda r: chain(r, Relay(), sink(initial_values={"n": [-1]})),
    "`twice` decides for itself": lambda reader: chain(reader, Twice("twice"), sink()),
    "`evens` decides for itself": lambda reader: chain(reader, Evens("evens"), sink()),
    "`relay` uses events": lambda reader: chain(reader, Alarming(), sink()),
    "Opaque may drop": lambda reader: chain(reader, Relay(), sink(), connector=Opaque),
    "no MessageDataWriter is downstream": lambda reader: model([reader]),
}


async def refused(process, reason):
    with pytest.raises(ExceptionGroup) as raised:
        await run(process)
    assert raised.group_contains(ackline.UsageError, match=reason)


@pytest.mark.parametrize("reason", DOUBTFUL)
async def test_an_endless_reader_on_a_doubtful_path_must_choose(reason):
    await refused(DOUBTFUL[reason](source(follow=True)), f"has no end.*{reason}.*ack='sent'")
    assert unacked() == ALL


@pytest.mark.parametrize("build", [with_a_merge, with_a_lag])
async def test_a_count_that_is_known_to_be_wrong_cannot_be_vouched_for(build):
    await refused(build(source(ack="written")), "cannot tell which result")


async def test_an_endless_reader_cannot_wait_for_success():
    await refused(with_a_branch(source(follow=True, ack="success")), "can never succeed")


async def test_a_reader_whose_acks_are_not_stored_need_not_choose():
    collect = Collect()
    await run(chain(source(group=None, follow=True), Relay().at(20, stop), collect))
    assert collect.seen[:10] == ALL[:10]


async def test_a_branch_can_be_vouched_for():
    async with with_a_branch(source(follow=True, ack="written")) as process:
        running = asyncio.create_task(process.run())
        await until(lambda: not unacked())
        process.cancel()
        await running
    assert numbers("out") == ALL


async def test_a_false_promise_of_one_result_each_fails_the_run():
    process = chain(source(ack="written"), Twice("twice"), sink())
    await refused(process, "more results than `source` has sent")


async def test_sent_acks_without_waiting_for_a_result():
    async with chain(source(follow=True, ack="sent"), Relay().at(0, hang), Collect()) as process:
        running = asyncio.create_task(process.run())
        await until(lambda: not unacked())
        process.cancel()
        await running
    assert process.components["collect"].seen == []


@pytest.mark.parametrize("sqlite", [False, True])
async def test_any_other_finite_run_acks_when_it_has_succeeded(sqlite, tmp_path):
    async def check(_):
        assert unacked() == ALL

    collect, state = Collect(), SqliteStateBackend(str(tmp_path / "state.db")) if sqlite else None
    await run(chain(source(), Relay().at(49, check), collect, state=state))
    assert (collect.seen, unacked()) == (ALL, [])


async def test_a_filter_before_the_writer_is_acked_on_success():
    await run(chain(source(max_ahead=2), Evens("evens"), sink()))
    assert (numbers("out"), unacked()) == (ALL[::2], [])


async def test_a_failure_after_the_reader_has_completed_acks_nothing():
    reader = source()

    async def fail_last(relay):
        await until(lambda: reader.status == Status.COMPLETED)
        await fail(relay)

    with pytest.raises(ExceptionGroup):
        await run(chain(reader, Relay().at(49, fail_last), Collect()))
    assert unacked() == ALL


async def test_a_last_save_that_fails_after_its_component_has_completed_acks_nothing():
    class FullDisk(DataWriter):
        async def _convert(self, data):
            return data

        async def _save(self, data):
            raise OSError("the disk is full")

    with pytest.raises(ExceptionGroup) as raised:
        await run(chain(source(), Relay(), FullDisk(["n"], name="file")))
    assert raised.group_contains(OSError)
    assert unacked() == ALL


async def test_a_stop_is_not_a_success(caplog):
    process = await run(chain(source(), Relay().at(20, stop), Collect()))
    assert (process.status, unacked()) == (Status.COMPLETED, ALL)
    assert "will come again" in caplog.text


def cut_short(**keywords):
    components = [source(), Ten(name="ten"), Pair(name="pair"), Collect()]
    wires = "source.n pair.n", "ten.n pair.other", "pair.out collect.n"
    return model(components, *wires, **keywords)


async def test_a_run_that_completes_with_records_unread_is_not_a_success():
    process = await run(cut_short())
    assert {part.status for part in process.components.values()} == {Status.COMPLETED}
    assert unacked() == ALL


async def test_success_is_not_assumed_where_unread_records_cannot_be_seen():
    await refused(cut_short(connector=Opaque), "`pair` ends when `ten` does")


async def test_a_reader_that_nothing_cancels_stops_when_another_component_fails():
    """Ray's driver waits for every actor, whichever fails."""
    process = chain(source(follow=True, ack="sent"), Relay().at(20, fail), Collect())
    async with process:
        others = asyncio.gather(process.components["relay"].run(), return_exceptions=True)
        await process.components["source"].run()
        await others
        assert process.components["source"].status == Status.STOPPED
