import gc
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Sink, eventually, fill, numbers, unacked, values

import ackline


def test_iteration_never_acks_and_closing_says_so():
    fill("s", 3)
    with (
        pytest.warns(ackline.UnackedWarning, match="none of the 3 .* never acks") as caught,
        ackline.Reader("s", group="g") as reader,
    ):
        assert numbers(reader) == [0, 1, 2]
    assert caught[0].filename == __file__
    assert unacked("s") == [0, 1, 2]


def test_one_forgotten_ack_holds_the_group_and_is_told():
    fill("s", 4)
    with (
        pytest.warns(ackline.UnackedWarning, match="1 of the 4"),
        ackline.Reader("s", group="g") as reader,
    ):
        for message in reader:
            if message.offset != 1:
                message.ack()
    assert unacked("s") == [1, 2, 3]


def test_an_exception_keeps_the_acks_before_it_and_no_other():
    fill("s", 4)
    with pytest.raises(KeyError), ackline.Reader("s", group="g") as reader:
        for message in reader:
            if message.offset == 2:
                raise KeyError
            message.ack()
    assert unacked("s") == [2, 3]


def test_a_reader_that_waits_or_stalls_with_nothing_acked_says_so(caplog):
    for _ in range(30):
        fill("s", 1000)
    fill("quiet", 1)
    reader = ackline.Reader("s", group="g", max_unacked=100, prefetch=1000)
    follower = ackline.Reader("quiet", group="g", follow=True)
    with ThreadPoolExecutor() as pool, pytest.raises(ackline.StalledError, match="not been acked"):
        pool.submit(list, follower)
        with follower, reader:
            try:
                list(reader)
            finally:
                eventually(lambda: "quiet: none of the 1 messages read was acked" in caplog.text)


def test_a_dropped_reader_stores_its_acks_and_refuses_later_ones():
    fill("s", 2)
    reader = ackline.Reader("s", group="g")
    first, second = reader
    first.ack()
    del reader
    gc.collect()
    with pytest.raises(ackline.ClosedError, match="keep it in a variable"):
        second.ack()
    eventually(lambda: unacked("s") == [1])


def test_a_closed_reader_refuses_everything_and_its_messages_stay_readable():
    fill("s", 2)
    with ackline.Reader("s") as reader:
        batch = reader.next_batch()
    message = batch[0]
    for call in (reader.__next__, reader.next, reader.flush, message.ack, message.nack, batch.ack):
        with pytest.raises(ackline.ClosedError):
            call()
    reader.close()
    assert (reader.closed, message.held, numbers(batch)) == (True, False, [0, 1])


def test_a_nacked_message_comes_again_with_its_attempt():
    fill("s", 2)
    seen = []
    with ackline.Reader("s", group="g") as reader:
        for message in reader:
            seen.append((message.offset, message.attempt))
            message.nack("1ms") if seen[-1] in [(0, 1), (0, 2)] else message.ack()
    assert sorted(seen) == [(0, 1), (0, 2), (0, 3), (1, 1)]
    assert unacked("s") == []


def test_each_start_point_starts_where_it_says():
    before = ackline.latest("s")
    with ackline.Writer("s") as writer:
        rows = [{"n": n, "at": f"2018-02-0{n + 1}"} for n in range(5)]
        receipts = writer.send_many(rows, time_field="at")
    third = list(ackline.Reader("s"))[2]
    for start, first in [
        ({"after": before}, 0),
        ({"after": None}, 0),
        ({"after": third.cursor}, 3),
        ({"after": receipts[0].cursor}, 1),
        ({"after": ackline.latest("s")}, 5),
        ({"start": "latest"}, 5),
        ({"since": "2018-02-03"}, 2),
        ({"last": 1}, 4),
        ({"offsets": {0: 3}}, 3),
    ]:
        assert numbers(ackline.Reader("s", **start)) == list(range(first, 5)), start


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"after": "ak1nonsense"}, ackline.CursorError, "damaged"),
        ({"last": 1, "start": "latest"}, ackline.UsageError, "only one of"),
        ({"since": "yesterdayish"}, ackline.UsageError, "not a time"),
        ({"follow": "no"}, ackline.WrongTypeError, "True or False"),
        ({"group": 7}, ackline.WrongTypeError, "group must be a str"),
        ({"key_regex": "("}, ackline.UsageError, "not a regular expression"),
        ({"gruop": "g"}, ackline.UsageError, "unknown option `gruop`"),
        ({"group": "g", "shared": True, "filter": bool}, ackline.UsageError, "unmatched"),
        ({"group": "g", "rewind": True, "filter": bool}, ackline.UsageError, "filter_scope"),
    ],
)
def test_a_wrong_setting_is_refused(options, error, text):
    fill("s", 1)
    with pytest.raises(error, match=text):
        ackline.Reader("s", **options)


def test_a_missing_stream_and_a_foreign_cursor_are_errors():
    cursor = fill("other", 1)[0].cursor
    with pytest.raises(ackline.NotFoundError):
        ackline.Reader("s")
    fill("s", 1)
    with pytest.raises(ackline.CursorError, match="another stream"):
        ackline.Reader("s", after=cursor)


def test_the_checkpoint_is_the_acked_prefix():
    fill("s", 4)
    with ackline.Reader("s") as reader:
        for message in reader:
            if message.offset != 2:
                message.ack()
        assert numbers(ackline.Reader("s", after=reader.checkpoint())) == [2, 3]


def test_a_follower_waits_without_the_gil_until_another_thread_stops_it():
    fill("s", 1)
    with ackline.Reader("s", follow=True, start="latest") as reader, ThreadPoolExecutor() as pool:
        read = pool.submit(numbers, reader)
        fill("s", 2)
        eventually(lambda: reader.stats().delivered == 2)
        reader.stop()
        assert read.result() == [0, 1]


def test_a_timeout_is_not_the_end_and_takes_nothing():
    fill("s", 0)
    with ackline.Reader("s", follow=True, limit=1) as reader:
        for wait in (reader.next, reader.next_batch):
            with pytest.raises(ackline.TimeoutError):
                wait(timeout=0.01)
        fill("s", 2)
        assert (reader.next(60).offset, reader.next(60)) == (0, None)
    assert numbers(ackline.Reader("s", follow=True, idle="50ms")) == [0, 1]


def test_filters_skip_messages_and_the_group_passes_them():
    with ackline.Writer("s") as writer:
        for n in range(12):
            writer.submit({"n": n}, key=f"k{n % 2}", headers={"third": n % 3})
    options = {"key_regex": "0$", "header_regex": {"third": "[01]"}}
    assert numbers(ackline.Reader("s", **options)) == [0, 4, 6, 10]
    with ackline.Reader("s", group="g", filter=lambda r: b"1" not in r.value, **options) as reader:
        batch = reader.read_all()
        batch.ack()
    assert (numbers(batch), reader.stats().skipped, unacked("s")) == ([0, 4, 6], 9, [])


def test_a_filter_function_in_a_shared_group_can_leave_the_rest_for_others():
    fill("s", 4)
    options = {"group": "g", "shared": True}
    odd = {"filter": lambda record: int(record.value[-2:-1]) % 2, "unmatched": "release"}
    for filters, expected in [({**odd, "limit": 2}, [1, 3]), ({}, [0, 2])]:
        with ackline.Reader("s", **options, **filters) as reader:
            batch = reader.read_all()
            batch.ack()
        assert sorted(numbers(batch)) == expected


def test_a_rewind_replays_through_the_filter_and_keeps_the_commit():
    fill("s", 4, key_field="n")
    for scope, expected in [("all", [(1, True)]), (None, [(1, True), (3, False)])]:
        options = {"group": "g", "rewind": True, "key_regex": "1", "filter_scope": scope}
        ackline.Stream("s").seek("g", offsets={0: 3})
        with ackline.Reader("s", **options) as reader:
            batch = reader.read_all()
            batch.ack()
        assert [(message.offset, message.consumed_before) for message in batch] == expected


def test_a_commit_takes_a_message_a_batch_or_offsets():
    fill("s", 9)
    with ackline.Reader("s", group="g") as reader:
        first, second, _ = reader.batches(3)
        for through, left in [(first[1], 2), (second, 6), ({0: 7}, 7)]:
            reader.commit(through)
            assert unacked("s") == list(range(left, 9))
        with pytest.raises(ackline.UsageError, match="has come only to 9"):
            reader.commit({0: 10})
        with pytest.raises(ackline.UsageError, match="only its own"):
            reader.commit(next(ackline.Reader("s", last=1)))


def test_a_batch_is_a_sequence_whose_ack_spares_what_was_nacked():
    fill("s", 5)
    with ackline.Reader("s", group="g") as reader:
        batch = reader.next_batch(4)
        assert (len(batch), batch[-1].offset, numbers(batch[1:3])) == (4, 3, [1, 2])
        assert batch.values() == [message.value for message in batch]
        assert numbers(ackline.Reader("s", after=batch.cursor)) == [4]
        batch[2].nack(0)
        batch.ack()
        rest = reader.read_all()
        rest.ack()
    assert (numbers(rest), unacked("s")) == ([2, 4], [])


def test_a_lingering_batch_waits_for_its_size():
    fill("s", 1)
    with ackline.Reader("s", follow=True) as reader, ThreadPoolExecutor() as pool:
        batch = pool.submit(reader.next_batch, 3, linger=600)
        eventually(lambda: reader.stats().delivered == 1)
        fill("s", 3)
        assert numbers(batch.result()) == [0, 0, 1]
        assert numbers(reader.next_batch(3, linger=0.01)) == [2]
        with pytest.raises(ackline.UsageError, match="no end"):
            reader.read_all()


def test_members_of_a_shared_group_get_each_message_once():
    fill("s", 2000)
    together = threading.Barrier(3)

    def work(_):
        with ackline.Reader("s", group="g", shared=True) as reader:
            together.wait()
            return [(message.offset, message.ack())[0] for message in reader]

    with ThreadPoolExecutor(3) as pool:
        shares = list(pool.map(work, range(3)))
    assert sorted(offset for share in shares for offset in share) == list(range(2000))


def test_a_pipe_sets_aside_what_is_refused_and_acks_the_rest():
    fill("s", 3, key_field="n")
    sink = Sink([b'{"n":1}'])
    with pytest.raises(ackline.RejectedError), ackline.Reader("s", group="g") as reader:
        reader.pipe(sink, batch="off")
    assert unacked("s") == [1, 2]
    with ackline.Reader("s", group="g") as reader:
        report = reader.pipe(sink, dead_letter="dead")
    assert (report.written.stored, report.dead_letters, unacked("s")) == (1, 1, [])
    assert (sink.stored, values("dead")) == ([b'{"n":0}', b'{"n":2}'], [b'{"n":1}'])


def test_the_engine_logs_through_logging(caplog):
    with caplog.at_level(logging.WARNING, "ackline"), ackline.Reader("missing", follow=True):
        eventually(lambda: "missing: the stream does not exist yet" in caplog.text)
    assert ("ackline", logging.WARNING) in [entry[:2] for entry in caplog.record_tuples]
