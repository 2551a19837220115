import asyncio
import dataclasses
import gc
import sqlite3
import threading

import pytest
from support import QUICK, Sink, eventually, fill, numbers, unacked, values

import ackline
from ackline import aio


class Reverse(ackline.Codec):
    def encode(self, record):
        if record.value == b"unwritable":
            raise ValueError("not this one")
        return dataclasses.replace(record, value=record.value[::-1], key=(record.key or b"")[::-1])

    def decode(self, record):
        if record.value == b"unreadable":
            raise ValueError("wrong key")
        return Reverse.encode(self, record)


class AsyncReverse:
    async def encode(self, record):
        await asyncio.sleep(0)
        return Reverse().encode(record)

    async def decode(self, record):
        await asyncio.sleep(0)
        return Reverse().decode(record)


@pytest.mark.parametrize("codec", [Reverse(), AsyncReverse()], ids=["plain", "async"])
def test_a_codec_converts_both_ways_and_filters_see_its_result(codec):
    with ackline.Writer("s", codec=codec) as writer:
        writer.send("abc", key="xy", headers={"h": "v"}, time=1517630706123456789)
        with pytest.raises(
            ackline.DataError, match=r"ValueError: not this one \(test_extending.py"
        ):
            writer.send("unwritable")
        writer.send_many([{"n": n} for n in range(300)])
    assert values("s")[:2] == [b"cba", b'}0:"n"{']
    (message,) = ackline.Reader("s", codec=codec, key_regex="^xy$")
    assert (message.value, message.headers) == (b"abc", [("h", b"v")])
    assert message.time_ns == 1517630706123456789
    kept = ackline.Reader("s", codec=codec, filter=lambda record: record.value.endswith(b"99}"))
    assert numbers(kept) == [99, 199, 299]


def test_a_codec_keeps_messages_in_batches():
    fill("s", 5000)
    assert len(list(ackline.Reader("s", codec=ackline.Codec()).batches())) < 500


async def test_a_waiting_codec_runs_on_the_callers_loop_and_holds_back_only_later_messages():
    fill("s", 3)
    key_came = asyncio.Event()

    class Waiting(ackline.Codec):
        async def decode(self, record):
            if record.value == b'{"n":1}':
                await key_came.wait()
            return record

    async with aio.Reader("s", codec=Waiting()) as reader:
        assert (await reader.next(60)).offset == 0
        with pytest.raises(TimeoutError):
            await reader.next(0.05)
        key_came.set()
        assert numbers(await reader.read_all()) == [1, 2]


def test_a_message_that_cannot_be_decoded_stops_the_reader_or_is_set_aside_as_stored():
    with ackline.Writer("s") as writer:
        writer.send_many(["ba", "unreadable", "dc"])
    reader = ackline.Reader("s", group="g", codec=Reverse())
    with pytest.raises(ackline.DataError, match="offset 1 .* wrong key"), reader:
        for message in reader:
            message.ack()
    with ackline.Reader("s", group="g", codec=Reverse()) as reader:
        reader.pipe("out", dead_letter="dead")
    assert (values("dead"), values("out")) == ([b"unreadable"], [b"cd"])


@pytest.mark.parametrize("result", [None, b"bytes", True, ackline.Record(7)], ids=repr)
def test_a_codec_that_returns_no_record_stores_nothing(result):
    class Forgetful(ackline.Codec):
        def encode(self, record):
            return result

    with ackline.Writer("s", codec=Forgetful()) as writer, pytest.raises(ackline.DataError):
        writer.send("v")
    assert values("s") == []


def test_a_filter_that_raises_skips_nothing():
    fill("s", 2)
    reader = ackline.Reader("s", group="g", filter=lambda record: record.missing)
    with pytest.raises(ackline.DataError, match="`filter` failed: AttributeError"), reader:
        next(reader)
    assert unacked("s") == [0, 1]


class Table(ackline.Backend):
    """A queue in SQLite, whose connection works only on the thread that made it."""

    max_batch = 7

    def __init__(self, path):
        self.path = path

    def connect(self):
        self.db, self.last = sqlite3.connect(self.path), 0
        self.db.execute("create table if not exists q (id integer primary key, value, key)")

    def disconnect(self):
        self.db.close()

    def send(self, records):
        assert len(records) <= self.max_batch
        with self.db:
            rows = [(record.value, record.key) for record in records]
            self.db.executemany("insert into q (value, key) values (?, ?)", rows)

    def receive(self, max_messages, timeout):
        query = "select * from q where id > ? order by id limit ?"
        rows = self.db.execute(query, (self.last, max_messages)).fetchall()
        if not rows:
            raise ackline.EndOfStream
        self.last = rows[-1][0]
        return [ackline.Delivery(value, key, receipt=(id,)) for id, value, key in rows]

    def ack(self, receipts):
        with self.db:
            self.db.executemany("delete from q where id = ?", receipts)


def test_a_finite_back_end_gets_batching_attempts_and_acks(tmp_path):
    path = tmp_path / "queue.db"
    fill(Table(path), 50, key_field="n")
    with pytest.warns(ackline.UnackedWarning), ackline.Reader(Table(path)) as reader:
        for message in reader:
            if int(message.key) % 10:
                message.ack()
    seen = []

    def handle(message):
        assert message.attempt == 2
        seen.append(message)

    with ackline.Reader(Table(path)) as reader:
        assert reader.run(handle, backoff=QUICK) == ackline.RunReport(5, 5, 0)
    assert (numbers(seen), values(Table(path))) == ([0, 10, 20, 30, 40], [])


class Scripted(ackline.Backend):
    """Notes each call, and raises what its script holds for that method."""

    def __init__(self, **script):
        self.script, self.calls = script, []

    def step(self, method, *notes):
        self.calls.append((method, *notes) if notes else method)
        result = self.script[method].pop(0) if self.script.get(method) else None
        if isinstance(result, Exception):
            raise result
        return result

    def connect(self):
        return self.step("connect")

    def disconnect(self):
        return self.step("disconnect")

    def send(self, records):
        return self.step("send", *(record.value for record in records))

    def receive(self, max_messages, timeout):
        return self.step("receive") if self.script["receive"] else []

    def ack(self, receipts):
        return self.step("ack", *receipts)


def test_a_broken_connection_is_replaced_and_only_failed_messages_go_again():
    backend = Scripted(
        connect=[ConnectionRefusedError()],
        disconnect=[OSError("already gone")],
        send=[BrokenPipeError(), [None, ackline.TransientError("busy")]],
    )
    with ackline.Writer(backend, retry=QUICK) as writer:
        assert writer.send_many(["a", "b"]).stored == 2
    assert backend.calls == [
        *["connect", "connect", ("send", b"a", b"b")],
        *["disconnect", "connect", ("send", b"a", b"b"), ("send", b"b"), "disconnect"],
    ]


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (KeyError("bug"), "KeyError: 'bug'"),
        ({"ok": False}, "must return None"),
        ([None, None], "must return None"),
        ([False], "must return None"),
    ],
)
def test_a_send_that_ends_oddly_confirms_nothing_and_is_not_retried(result, text):
    backend = Scripted(send=[result])
    with ackline.Writer(backend) as writer:
        (receipt,) = writer.send_many(["a"], check=False)
    assert (receipt.status, len(backend.calls)) == ("unknown", 3)
    assert text in str(receipt.error)


def test_receives_and_acks_are_retried_and_an_empty_receive_is_not_the_end():
    backend = Scripted(receive=[[], TimeoutError(), ["a"]], ack=[ackline.TransientError()])
    with ackline.Reader(backend, retry=QUICK) as reader:
        next(reader).ack()
        reader.flush()
        with pytest.raises(ackline.TimeoutError):
            reader.next(0.05)
    assert backend.calls.count(("ack", "a")) == backend.calls.count("connect") == 2


def test_an_ack_that_cannot_be_stored_is_raised_by_close():
    reader = ackline.Reader(Scripted(receive=[["a"]], ack=[PermissionError("read-only")]))
    with pytest.raises(ackline.Error, match="acks may not be stored.* read-only"), reader:
        next(reader).ack()


def test_a_back_end_that_lacks_a_side_or_misuses_one_says_so():
    with pytest.raises(ackline.UnsupportedError, match="sink: .* no `receive` method"):
        ackline.Reader(Sink())
    with pytest.raises(ackline.UsageError, match="unknown argument `lingre`"):
        ackline.Writer(Sink(), lingre=1)
    for result in (None, "text", [7]):
        with pytest.raises(ackline.DataError, match="`receive` failed: .* must be"):
            next(ackline.Reader(Scripted(receive=[result])))


def test_leases_are_extended_and_released():
    class Leasing(Scripted):
        lease = "2s"

        def extend(self, receipts, seconds):
            self.step("extend", *receipts, seconds)

        def release(self, receipts, delay):
            self.step("release", *receipts, delay)

    backend = Leasing(receive=[["slow"], ["nacked"]])
    with pytest.warns(ackline.UnackedWarning), ackline.Reader(backend) as reader:
        slow = next(reader)
        next(reader).nack(5)
        eventually(lambda: ("extend", "slow", 2.0) in backend.calls)
        assert slow.held
    assert ("release", "nacked", 5.0) in backend.calls
    assert backend.calls[-2:] == [("release", "slow", 0.0), "disconnect"]


async def test_an_async_back_end_acks_beside_a_waiting_receive_which_close_cancels():
    events = []

    class Mailbox(ackline.Backend):
        inbox = asyncio.Queue()

        async def send(self, records):
            for record in records:
                await self.inbox.put(record.value)

        async def receive(self, max_messages, timeout):
            try:
                return [await self.inbox.get()]
            except asyncio.CancelledError:
                events.append("cancelled")
                raise

        async def ack(self, receipts):
            events.extend(receipts)

    async with aio.Writer(Mailbox()) as writer, aio.Reader(Mailbox()) as reader:
        await writer.send("a")
        message = await reader.next(60)
        with pytest.raises(TimeoutError):
            await reader.next(0.2)
        message.ack()
        await reader.flush()
        assert events == [b"a"]
    assert events == [b"a", "cancelled"]


def test_no_thread_outlives_the_reader_or_writer_that_it_served():
    def hosts():
        gc.collect()
        return {thread for thread in threading.enumerate() if thread.name == "ackline-host"}

    before = hosts()
    with ackline.Writer(Sink(), codec=Reverse()) as writer:
        writer.send("v")
        assert len(hosts() - before) == 2
    del writer
    with pytest.raises(ackline.UsageError):
        ackline.Reader("s", codec=Reverse(), limit=-1)
    eventually(lambda: not hosts() - before)
