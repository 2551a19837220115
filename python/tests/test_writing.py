import datetime as dt
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from support import QUICK, Sink, eventually, fill, numbers, unacked, values

import ackline


def test_each_kind_of_value_is_stored_as_its_bytes():
    given = [b"\x00\xff", "é", bytearray(b"a"), memoryview(b"abcd")[::2], b"", None, {"a": 1}, [1]]
    stored = [b"\x00\xff", "é".encode(), b"a", b"ac", b"", None, b'{"a":1}', b"[1]"]
    with ackline.Writer("s") as writer:
        receipts = [writer.send(value) for value in given]
        writer.send_many(given)
    assert values("s") == stored * 2
    assert [(r.status, r.shard, r.offset) for r in receipts] == [("stored", 0, n) for n in range(8)]
    assert values("s", after=receipts[-2].cursor) == stored[-1:] + stored


def test_keys_headers_and_times_come_back_and_survive_a_copy():
    headers = [("a", "1"), ("a", b"\xff"), ("null", None), (b"\xfe", 7)]
    with ackline.Writer("s") as writer:
        writer.send("v", key=b"\xff", headers=headers, time="2018-02-03T04:05:06.123456789Z")
    with ackline.Reader("s") as reader, ackline.Writer("copy") as writer:
        message = next(reader)
        writer.send(message)
        writer.send(ackline.Record("v", message.key, message.headers, message.time_ns))
    for copy in [message, *ackline.Reader("copy")]:
        assert (copy.text(), copy.key, copy.header("a")) == ("v", b"\xff", b"\xff")
        assert copy.headers == [("a", b"1"), ("a", b"\xff"), ("null", None), ("\udcfe", b"7")]
        assert copy.time == dt.datetime(2018, 2, 3, 4, 5, 6, 123456, dt.UTC)
        assert copy.time_ns == 1517630706123456789


@pytest.mark.parametrize(
    "time",
    [
        dt.datetime(2018, 2, 3),
        dt.datetime(2018, 2, 3, 1, tzinfo=dt.timezone(dt.timedelta(hours=1))),
        dt.date(2018, 2, 3),
        pd.Timestamp("2018-02-03", tz="UTC"),
        np.datetime64("2018-02-03T00:00:00.000000000"),
        np.int64(1517616000000),
        1517616000,
        1517616000.0,
        "2018-02-03",
    ],
    ids=repr,
)
def test_a_time_is_read_in_any_usual_form(time):
    with ackline.Writer("s") as writer:
        writer.send("v", time=time)
        writer.send_many([{"at": time}], time_field="at")
    assert [message.time_ns for message in ackline.Reader("s")] == [1517616000 * 10**9] * 2


def test_a_row_with_a_null_time_gets_the_present_and_one_without_the_field_is_refused():
    before = dt.datetime.now(dt.UTC)
    with (
        ackline.Writer("s") as writer,
        pytest.raises(ackline.DataError, match="2: it has no field"),
    ):
        writer.send_many([{"at": None}, {"at": pd.NaT}, {}], time_field="at")
    assert [message.time >= before for message in ackline.Reader("s")] == [True, True]


def test_a_key_is_the_same_whatever_type_its_number_has():
    with ackline.Writer("s") as writer:
        writer.send_many([{"k": k} for k in (7, 7.0, np.int8(7), "7", None, pd.NA)], key_field="k")
    assert [message.key for message in ackline.Reader("s")] == [b"7"] * 4 + [None] * 2


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"value": 7}, "a message must be bytes, a str"),
        ({"value": object()}, "not object"),
        ({"value": "v", "key": {"a": 1}}, "a key must be text"),
        ({"value": "v", "headers": "a=b"}, "headers must be a dict"),
        ({"value": "v", "headers": ["ab"]}, r"a \(name, value\) pair"),
        ({"value": "v", "time": True}, "a time must be"),
        ({"value": "v", "then_ack": 1}, "then_ack must be a Message"),
    ],
)
def test_a_wrong_type_is_refused_and_loses_nothing_accepted(arguments, text):
    with ackline.Writer("s", linger=60) as writer:
        writer.submit("before")
        with pytest.raises(TypeError, match=text) as caught:
            writer.submit(**arguments)
        writer.submit("after")
    assert isinstance(caught.value, ackline.Error)
    assert values("s") == [b"before", b"after"]


@pytest.mark.parametrize("rows", ["text", b"bytes", {"a": 1}, 7, None], ids=repr)
def test_one_message_is_not_mistaken_for_many(rows):
    with ackline.Writer("s") as writer, pytest.raises(ackline.WrongTypeError, match="rows must be"):
        writer.send_many(rows)
    assert values("s") == []


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"batch": "fast"}, "batch must be one of 'auto', 'linger', 'off'"),
        ({"batch": "off", "linger": 1}, "linger goes only with"),
        ({"timeout": -1}, "timeout cannot be -1"),
        ({"timeout": float("nan")}, "timeout cannot be NaN"),
        ({"timeout": "soon"}, "not a duration"),
        ({"batch_size": -1}, "batch_size cannot be -1"),
        ({"buffer": 1.5}, "buffer must be an integer"),
        ({"retry": 3}, "retry must be an ackline.RetryPolicy"),
        ({"codec": "utf-8"}, "codec must be an object"),
        ({"lingre": 1}, "unknown option `lingre`"),
        ({"durability": ""}, "is empty"),
    ],
)
def test_a_wrong_setting_is_refused_before_anything_is_made(options, text):
    with pytest.raises(ackline.UsageError, match=text):
        ackline.Writer("s", **options)
    assert ackline.ls() == []


def test_a_closed_writer_refuses_more():
    with ackline.Writer("s") as writer:
        pending = writer.submit("kept")
    for call in (writer.send, writer.submit, lambda value: writer.send_many([value])):
        with pytest.raises(ackline.ClosedError, match="the writer is closed"):
            call("late")
    writer.close()
    assert (writer.closed, pending.result().status, values("s")) == (True, "stored", [b"kept"])


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"batch": "off"}, [1] * 5),
        ({"linger": 60, "batch_size": 2}, [2, 2, 1]),
        ({"linger": 60}, [5]),
    ],
)
def test_the_batching_mode_shapes_the_requests(options, sizes):
    sink = Sink()
    with ackline.Writer(sink, **options) as writer:
        for n in range(5):
            writer.submit(str(n))
    assert [len(batch) for batch in sink.batches] == sizes


def test_by_default_a_message_goes_at_once_and_later_ones_gather():
    sending = threading.Event()

    class Watched(Sink):
        def send(self, records):
            sending.set()
            return super().send(records)

    sink = Watched(open=False)
    with ackline.Writer(sink) as writer:
        writer.submit("first")
        assert sending.wait(60)
        for _ in range(9):
            writer.submit("later")
        sink.open.set()
    assert [len(batch) for batch in sink.batches] == [1, 9]


def test_a_failure_is_raised_once_by_its_handle_or_else_by_flush_or_close():
    writer = ackline.Writer(Sink([b"bad"]))
    pending = writer.submit("bad")
    for _ in range(2):
        with pytest.raises(ackline.RejectedError, match="not this one"):
            pending.result()
    writer.flush()
    for report in (writer.flush, writer.close):
        writer.submit("bad")
        with pytest.raises(ackline.RejectedError) as caught:
            report()
        assert caught.value.stream == "sink"
    assert writer.stats() == ackline.WriterStats(3, 0, 0, 3, 0)


def test_a_result_that_is_late_can_be_waited_for_again():
    sink = Sink(open=False)
    with ackline.Writer(sink) as writer:
        pending = writer.submit("v")
        with pytest.raises(TimeoutError):
            pending.result(timeout=0.01)
        assert not pending.done()
        sink.open.set()
        assert pending.result().confirmed


def test_send_many_raises_if_any_failed_and_still_gives_every_result():
    with ackline.Writer(Sink([b"bad"])) as writer:
        with pytest.raises(ackline.RejectedError, match="1 of 3 .* index 1") as caught:
            writer.send_many(["a", "bad", "c"])
        unchecked = writer.send_many(["a", "bad", "c"], check=False)
    for receipts in (caught.value.receipts, unchecked):
        assert [receipt.status for receipt in receipts] == ["stored", "failed", "stored"]
        assert (receipts.stored, receipts.failed, receipts.unconfirmed) == (2, 1, [1])
        assert isinstance(receipts[-2].error, ackline.RejectedError)
        assert [receipt.confirmed for receipt in receipts[::2]] == [True, True]
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.stream) == (
        ackline.RejectedError,
        str(caught.value),
        "sink",
    )


def test_a_lost_reply_is_unknown_and_raises():
    class Silent(ackline.Backend):
        def send(self, records):
            raise ConnectionResetError

    retry = ackline.RetryPolicy(max_attempts=2, base_delay=0.001)
    with ackline.Writer(Silent(), retry=retry) as writer, pytest.raises(ConnectionError) as caught:
        writer.send_many(["a"])
    assert (caught.value.in_doubt, caught.value.receipts[0].status) == (True, "unknown")


def test_a_bad_row_is_named_and_exactly_the_rows_before_it_are_sent():
    rows = [{"n": n, "pad": "x" * 500} for n in range(5000)]
    rows[4321]["pad"] = float("nan")
    with ackline.Writer("s") as writer, pytest.raises(ackline.DataError) as caught:
        writer.send_many(rows)
    assert "the row at index 4321: field `pad`: JSON cannot hold NaN" in str(caught.value)
    assert caught.value.receipts.stored == 4321
    assert numbers(ackline.Reader("s")) == list(range(4321))


def test_what_a_generator_gave_before_it_raised_is_sent():
    def rows():
        yield "a"
        yield "b"
        raise KeyError("mine")

    with ackline.Writer("s") as writer, pytest.raises(KeyError) as caught:
        writer.send_many(rows())
    assert caught.value.__notes__ == ["The first 2 rows were sent."]
    assert values("s") == [b"a", b"b"]


def test_a_slow_generator_does_not_wait_for_a_full_batch():
    sink = Sink()

    def rows():
        for n in range(3):
            threading.Event().wait(0.02)
            yield str(n)
            eventually(lambda n=n: len(sink.stored) == n + 1)

    with ackline.Writer(sink) as writer:
        assert writer.send_many(rows()).stored == 3


def test_a_message_over_the_limit_is_refused_by_name():
    with ackline.Writer("s", max_message="1KiB") as writer:
        for value in (b"x" * 2000, {"a": ["x" * 600] * 9}):
            with pytest.raises(ackline.TooLargeError, match="max_message"):
                writer.send(value)
        assert writer.send_many(["a", "x" * 2000, "c"], check=False).unconfirmed == [1]
    assert values("s") == [b"a", b"c"]


def test_a_full_buffer_makes_the_caller_wait():
    sink = Sink(open=False)
    with ackline.Writer(sink, buffer=100) as writer, ThreadPoolExecutor() as pool:
        writer.submit(b"x" * 200)
        second = pool.submit(writer.submit, b"y")
        with pytest.raises(TimeoutError):
            second.result(0.1)
        assert writer.stats().accepted == 1
        sink.open.set()
        assert second.result().result().confirmed


def test_a_producer_id_makes_a_second_run_store_nothing():
    for status in ("stored", "duplicate"):
        with ackline.Writer("s", producer="job") as writer:
            receipts = writer.send_many(["a", "b"])
        assert [receipt.status for receipt in receipts] == [status] * 2
    assert (receipts[0].cursor, values("s")) == (None, [b"a", b"b"])


def test_threads_share_a_writer_and_each_keeps_its_order():
    def write(thread):
        for n in range(500):
            (writer.send if n % 50 == 0 else writer.submit)({"n": n, "at": dt.time(1)}, key=thread)

    with ackline.Writer("s", buffer=2000) as writer, ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(8)))
    for thread in range(8):
        assert numbers(ackline.Reader("s", key_regex=f"^{thread}$")) == list(range(500))


@pytest.mark.parametrize("first_to_close", ["reader", "writer"])
def test_then_ack_holds_whichever_closes_first(first_to_close):
    fill("in", 100)
    ends = [ackline.Reader("in", group="g"), ackline.Writer("out", linger=600)]
    for message in ends[0]:
        ends[1].submit(message, then_ack=message)
    assert ends[0].stats().acked == 0
    for end in ends if first_to_close == "reader" else reversed(ends):
        end.close()
    assert (unacked("in"), numbers(ackline.Reader("out"))) == ([], list(range(100)))


def test_then_ack_never_passes_a_failed_write():
    fill("in", 5)
    writer = ackline.Writer(Sink([b'{"n":2}']), retry=QUICK)
    with pytest.raises(ackline.RejectedError), ackline.Reader("in", group="g") as reader, writer:
        for message in reader:
            writer.submit(message, then_ack=message)
    assert unacked("in") == [2, 3, 4]


def test_an_input_with_no_outputs_still_waits_for_the_writes_before_it():
    fill("in", 1)
    sink = Sink(open=False)
    with ackline.Reader("in", group="g") as reader, ackline.Writer(sink) as writer:
        batch = reader.next_batch()
        writer.submit("earlier")
        pending = writer.submit_many([], then_ack=batch)
        assert (pending.done(), reader.stats().acked) == (False, 0)
        sink.open.set()
    assert unacked("in") == []


def test_rows_that_are_cut_short_ack_nothing():
    fill("in", 2)
    reader = ackline.Reader("in", group="g")
    with pytest.raises(ackline.WrongTypeError), reader, ackline.Writer("out") as writer:
        writer.send_many(["fine", 7], then_ack=reader.next_batch())
    assert (unacked("in"), values("out")) == ([0, 1], [b"fine"])


def test_a_message_follows_one_write_unless_that_failed():
    fill("in", 1)
    sink = Sink([b"bad"], open=False)
    with ackline.Reader("in", group="g") as reader, ackline.Writer(sink) as writer:
        message = next(reader)
        pending = writer.submit("bad", then_ack=message)
        with pytest.raises(ackline.UsageError, match="only with the last"):
            writer.submit("second", then_ack=message)
        sink.open.set()
        with pytest.raises(ackline.RejectedError):
            pending.result()
        writer.send("again", then_ack=message)
    assert (sink.stored, unacked("in")) == ([b"again"], [])
