"""What the components read and write, and how they wait and fail."""

import asyncio
import datetime
import decimal
import pickle

import msgspec
import numpy
import pytest
from plugboard.component import Component, IOController
from plugboard.connector.channel import CHAN_CLOSE_MSG
from plugboard.exceptions import IOStreamClosedError
from plugboard.process import LocalProcess, ProcessBuilder
from plugboard.schemas import ConfigSpec, Status
from plugboard.utils import build_actor_wrapper

import ackline
from ackline.plugboard import MessageDataReader, MessageDataWriter

from .models import (
    Collect,
    Relay,
    chain,
    fill,
    model,
    numbers,
    run,
    sink,
    source,
    stop,
    unacked,
    until,
)


def put(*values):
    with ackline.Writer("in") as writer:
        writer.send_many(values)


def written(address="out"):
    with ackline.Reader(address) as reader:
        return list(reader)


async def copy(fields, reading=None, writing=None):
    reader, writer = source(fields=fields, **reading or {}), sink(fields=fields, **writing or {})
    wires = [f"source.{field} sink.{field}" for field in reader.io.outputs]
    await run(model([reader, writer], *wires))
    return written()


async def outputs(reader):
    """Steps a reader that is in no process."""
    rows = []
    await reader.init()
    try:
        while True:
            await reader.step()
            rows.append(tuple(getattr(reader, field) for field in reader.io.outputs))
    except IOStreamClosedError:
        return rows
    finally:
        await reader.destroy()


async def test_a_payload_that_is_not_an_object_appears_in_data():
    put({"n": 2**70, "x": 0}, {}, {"data": 1}, [1, 2], "7", "plain text", b"\xff\x00", b"", None)
    data = [None, 1, [1, 2], 7, "plain text", b"\xff\x00", "", None]
    assert await outputs(source(fields=["n", "data"])) == [
        (2**70, None),
        *((None, d) for d in data),
    ]


async def test_such_a_payload_is_not_dropped_when_there_is_no_data_field():
    put({"n": 0}, "plain text", {"n": 2})
    with pytest.raises(ExceptionGroup) as raised:
        await copy(["n"])
    assert raised.group_contains(ackline.DataError, match=r"offset\D1.*Add `data`")
    with ackline.Reader("in", group="g", peek=True) as reader:
        assert b"plain text" in reader.read_all().values()


@pytest.mark.parametrize("field", ["data", "payload"])
async def test_unparsed_payloads_pass_byte_for_byte(field):
    values = [b'{ "n" : 1.0 }', b"\xff\x00", b"", None]
    put(*values)
    raw = {"parse_json": False}
    assert [message.value for message in await copy([field], raw, raw)] == values


async def test_fields_may_have_the_names_of_a_components_own_attributes():
    record = {"id": 1, "name": "Ada", "state": "NY", "status": "paid", "io": 2, "step": 3}
    put(record, record)
    assert [message.json() for message in await copy(list(record))] == [record, record]


async def test_a_dict_renames_members():
    put({"order-no": 7})
    assert await outputs(source(fields={"order-no": "order"}, group=None)) == [(7,)]
    assert [m.json() for m in await copy({"order-no": "order"})] == [{"order-no": 7}]


@pytest.mark.parametrize("per_step", ["record", "batch"])
async def test_keys_are_carried_on_request(per_step):
    put(ackline.Record({"n": 1}, key="a"), {"n": 2})
    keyed = {"key_field": "k", "per_step": per_step}
    found = [(message.key, message.json()) for message in await copy(["n", "k"], keyed, keyed)]
    assert found == [(b"a", {"n": 1, "k": "a"}), (None, {"n": 2, "k": None})]


async def test_plugboards_closing_mark_is_ordinary_data():
    put({"n": CHAN_CLOSE_MSG}, {"n": 1})
    await run(chain(source(), Relay(), sink()))
    assert numbers("out") == [CHAN_CLOSE_MSG, 1]


async def test_dates_decimals_and_numpy_numbers_are_written():
    writer = sink(key_field="n", fields=["n", "rest"])
    await writer.init()
    writer.n, writer.rest = numpy.int64(3), [datetime.date(2024, 1, 2), decimal.Decimal("1.5")]
    await writer.step()
    await writer.destroy()
    assert [(m.key, m.json()) for m in written()] == [(b"3", {"n": 3, "rest": ["2024-01-02", 1.5]})]


async def test_an_empty_source_completes():
    fill(0)
    process = await run(chain(source(), Relay(), sink()))
    assert {part.status for part in process.components.values()} == {Status.COMPLETED}


async def test_an_idle_reader_repeats_nothing_and_can_be_stopped():
    fill(2)
    relay, collect = Relay(), Collect()
    reader = source(group=None, follow=True, idle_poll_delay=0)
    async with chain(reader, relay, collect) as process:
        running = asyncio.create_task(process.run())
        await until(lambda: len(collect.seen) >= 2)
        await asyncio.sleep(0.2)
        fill(1, start=2)
        await until(lambda: 2 in collect.seen)
        await stop(relay)
        await relay.io.write()
        await running
    assert (collect.seen, reader.status) == ([0, 1, 2], Status.STOPPED)


async def test_a_step_of_the_process_waits_for_a_message():
    fill(0)
    collect = Collect()
    async with chain(source(group=None, follow=True), Relay(), collect) as process:
        asyncio.get_running_loop().call_later(0.3, fill, 1)
        await process.step()
    assert collect.seen == [0]


async def test_a_part_filled_chunk_is_flushed_on_a_timer():
    fill(3)
    writer = sink(chunk_size=1000, linger="1h")
    async with chain(source(follow=True), Relay(), writer) as process:
        running = asyncio.create_task(process.run())
        await until(lambda: numbers("out") == [0, 1, 2])
        process.cancel()
        await running


class Refusing(ackline.Backend):
    def send(self, records):
        raise ackline.DeniedError("no entry")


async def test_a_failed_send_fails_the_run_though_no_more_input_comes():
    fill(1)
    writer = sink(Refusing())
    with pytest.raises(ExceptionGroup) as raised:
        await run(chain(source(follow=True), Relay(), writer))
    assert raised.group_contains(ackline.DeniedError)
    assert (writer.status, unacked()) == (Status.FAILED, [0])


@pytest.mark.parametrize("flush_interval", [0.01, 3600])
async def test_teardown_raises_a_failed_send_that_no_step_has(flush_interval):
    writer = sink(Refusing(), flush_interval=flush_interval)
    await writer.init()
    writer.n = 1
    await writer.step()
    await until(lambda: flush_interval > 1 or writer.status == Status.FAILED)
    with pytest.raises(ackline.DeniedError):
        await writer.destroy()


class Unreliable(ackline.Backend):
    def __init__(self):
        self.attempts = 0

    def send(self, records):
        self.attempts += 1
        raise ackline.TransientError("busy")


@pytest.mark.parametrize(
    "policy",
    [
        ackline.RetryPolicy(max_attempts=3, base_delay=0.001),
        {"max_attempts": 3, "base_delay": "1ms"},
        {"max_retries": 2, "base_delay": 0.001},
    ],
)
async def test_the_retry_policy_is_followed(policy):
    fill(1)
    backend = Unreliable()
    with pytest.raises(ExceptionGroup):
        await run(chain(source(), Relay(), sink(backend, retry_policy=policy)))
    assert (backend.attempts, unacked()) == (3, [0])


class Apply(Component):
    io = IOController(inputs=["n"], outputs=["out"])

    def __init__(self, function):
        super().__init__(name="apply")
        self._function = function

    async def step(self):
        self.out = self._function(self.n)


async def test_a_value_that_json_cannot_hold_fails_the_run_and_keeps_what_came_before():
    fill(5)
    with pytest.raises(ExceptionGroup) as raised:
        await run(chain(source(), Apply(lambda n: {n} if n == 3 else n), sink()))
    assert raised.group_contains(ackline.WrongTypeError, match="set")
    assert (numbers("out"), unacked()) == ([0, 1, 2], [3, 4])


async def test_a_batch_may_grow_shrink_or_vanish():
    fill(1000)
    sizes = []

    def keep(batch):
        sizes.append(len(batch))
        return [n for n in batch if n < 150 for _ in range(2)]

    reader = source(per_step="batch", chunk_size=100, follow=True)
    async with chain(reader, Apply(keep), sink(per_step="batch")) as process:
        running = asyncio.create_task(process.run())
        await until(lambda: not unacked())
        process.cancel()
        await running
    assert sizes == [100] * 10
    assert numbers("out") == sorted([*range(150)] * 2)


@pytest.mark.parametrize(
    ("function", "error"),
    [(len, "must be a list"), (str, "must be a list"), (lambda n: n[1:], "differ in length")],
)
async def test_a_batch_that_is_not_lists_of_one_length_is_refused(function, error):
    fill(5)
    components = [
        source(per_step="batch"),
        Apply(function),
        sink("out", ["a", "b"], per_step="batch"),
    ]
    with pytest.raises(ExceptionGroup) as raised:
        await run(model(components, "source.n apply.n", "source.n sink.a", "apply.out sink.b"))
    assert raised.group_contains(ackline.DataError, match=error)
    assert (numbers("out"), len(unacked())) == ([], 5)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"field_names": "n"}, "field_names must be a list"),
        ({"field_names": []}, "at least one"),
        ({"field_names": ["n", "n"]}, "only once"),
        ({"field_names": ["order-no"]}, "as a dict"),
        ({"field_names": [1]}, "must be a str"),
        ({"address": 5}, "the address must be"),
        ({"chunk_size": 0}, "at least 1"),
        ({"per_step": "row"}, "one of record, batch"),
        ({"key_field": "k"}, "one of the field_names"),
        ({"parse_json": "no"}, "parse_json must be a bool"),
        ({"retry_policy": 3}, "retry_policy must be"),
        ({"retry_policy": {"tries": 3}}, "no `tries`"),
    ],
)
@pytest.mark.parametrize("kind", [MessageDataReader, MessageDataWriter])
def test_bad_arguments_are_refused_at_once(kind, arguments, error):
    with pytest.raises(ackline.UsageError, match=error):
        kind(**{"address": "in", "field_names": ["n"], "name": "it", **arguments})


async def test_a_misspelt_keyword_and_a_missing_stream_fail_at_the_start():
    with pytest.raises(ackline.UsageError, match="folow"):
        await source(folow=True).init()
    with pytest.raises(ackline.NotFoundError):
        await source().init()


async def test_components_can_be_pickled_even_while_they_run():
    fill(3)
    reader, writer = source(limit=2, retry_policy=ackline.RetryPolicy(max_attempts=2)), sink()
    async with chain(reader, Relay(), writer) as process:
        await process.run()
        reader, writer = pickle.loads(pickle.dumps((reader, writer)))
    await run(chain(reader, Relay(), writer))
    assert numbers("out") == [0, 1, 2]


@pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecationWarning")
async def test_the_actor_that_ray_would_build_works():
    fill(1)
    actor = build_actor_wrapper(MessageDataReader)(**source().export()["args"])
    await actor.io_connect([])
    await actor.init()
    await actor.step()
    assert pickle.loads(pickle.dumps(actor.dict()))["output"] == {"n": 0}
    await actor.destroy()


async def test_a_dumped_process_runs(tmp_path):
    fill(3, tmp_path / "folder")
    reader = source(tmp_path / "folder", retry_policy=ackline.RetryPolicy(max_attempts=2))
    model([reader, sink()], "source.n sink.n", kind=LocalProcess).dump(tmp_path / "model.yaml")
    config = ConfigSpec.model_validate(msgspec.yaml.decode((tmp_path / "model.yaml").read_bytes()))
    await run(ProcessBuilder.build(config.plugboard.process))
    assert numbers("out") == [0, 1, 2]
