import collections
import contextvars
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from support import QUICK, Sink, eventually, fill, numbers, unacked, values

import ackline


def run(handler, **options):
    with ackline.Reader("s", group="g") as reader:
        return reader.run(handler, backoff=QUICK, **options)


def test_returning_acks_and_one_handler_runs_on_the_callers_thread():
    fill("s", 500)
    seen = []
    report = run(lambda message: seen.append((message.offset, threading.get_ident())))
    assert seen == [(n, threading.get_ident()) for n in range(500)]
    assert (report, unacked("s")) == (ackline.RunReport(500, 0, 0), [])


def test_threads_run_together_and_keep_the_order_of_each_key():
    with ackline.Writer("s") as writer:
        writer.send_many([{"n": n, "k": n % 4} for n in range(400)], key_field="k")
    together, seen = threading.Barrier(4), collections.defaultdict(list)
    variable = contextvars.ContextVar("variable")
    variable.set("the caller's")

    def handle(message):
        assert variable.get() == "the caller's"
        if message.offset < 4:
            together.wait(60)
        time.sleep(message.offset % 3 / 10_000)
        seen[int(message.key)].append(message.offset)

    assert run(handle, concurrency=8, max_attempts=1).handled == 400
    assert seen == {key: list(range(key, 400, 4)) for key in range(4)}


@pytest.mark.parametrize("concurrency", [1, 3])
def test_the_last_failure_stops_the_run_with_its_cause_and_no_ack(concurrency):
    fill("s", 3, key="k")
    attempts = []

    def handle(message):
        attempts.append((message.offset, message.attempt))
        if message.offset == 1:
            raise KeyError("price")

    with pytest.raises(ackline.HandlerError, match="offset 1 .* KeyError: 'price'") as caught:
        run(handle, max_attempts=2, concurrency=concurrency)
    assert isinstance(caught.value.__cause__, KeyError)
    assert (attempts, unacked("s")) == ([(0, 1), (1, 1), (1, 2)], [1, 2])


def test_a_nack_costs_an_attempt_and_reject_costs_them_all():
    fill("s", 2)

    def handle(message):
        if message.offset == 0:
            raise ackline.Reject("no such customer")
        message.nack()

    assert run(handle, max_attempts=3, dead_letter="dead") == ackline.RunReport(0, 4, 2)
    rejected, nacked = ackline.Reader("dead")
    assert rejected.header("ackline-dead-cause") == b"Reject: no such customer"
    assert (nacked.header("ackline-dead-attempts"), unacked("s")) == (b"3", [])


async def coroutine(message):
    pass


def generator(message):
    yield


@pytest.mark.parametrize(
    "handler", [coroutine, lambda message: coroutine(message), generator, lambda _: Future()]
)
def test_a_handler_that_returns_unfinished_work_is_an_error_and_acks_nothing(handler):
    fill("s", 2)
    with pytest.raises(ackline.UsageError, match="was not waited for"):
        run(handler, dead_letter="dead")
    assert (unacked("s"), values("dead")) == ([0, 1], [])


HANDLERS_THAT_WRITE = [
    lambda writer, message: writer.submit(message),
    lambda writer, message: writer.submit_many([message]),
    lambda writer, message: writer.submit(message, then_ack=message) and None,
]


@pytest.mark.parametrize("write", HANDLERS_THAT_WRITE)
def test_returning_does_not_ack_ahead_of_the_handlers_write(write):
    fill("s", 3)
    sink = Sink([b'{"n":1}'], open=False)
    reader, writer = ackline.Reader("s", group="g"), ackline.Writer(sink, linger=600)
    with pytest.raises(ackline.RejectedError), reader, writer, ThreadPoolExecutor() as pool:
        ran = pool.submit(reader.run, lambda message: write(writer, message), dead_letter="dead")
        eventually(lambda: writer.stats().accepted == 1)
        assert reader.stats().acked == 0
        sink.open.set()
        assert "offset 1 of shard 0 is not acked" in str(ran.exception())
    assert (unacked("s"), values("dead")) == ([1, 2], [])


@pytest.mark.parametrize("concurrency", [1, 3])
def test_an_exit_in_a_handler_ends_the_run_and_its_message_is_next(concurrency):
    fill("s", 3, key="k")
    with ackline.Reader("s", group="g") as reader:
        with pytest.raises(SystemExit):
            reader.run(lambda message: message.offset == 1 and sys.exit(), concurrency=concurrency)
        reader.flush()
        assert (unacked("s"), numbers(reader)) == ([1, 2], [1, 2])


def test_a_stop_lets_the_handler_finish():
    fill("s", 5)
    with ackline.Reader("s", group="g", follow=True) as reader:
        report = reader.run(lambda message: message.offset == 2 and reader.stop())
    assert (report.handled, unacked("s")) == (3, [3, 4])


@pytest.mark.parametrize(
    "options", [{"concurrency": 0}, {"max_attempts": "3"}, {"dead_letter": "s"}, {"handler": 1}]
)
def test_a_wrong_setting_is_refused_before_any_message(options):
    fill("s", 1)
    with pytest.raises(ackline.UsageError):
        run(**{"handler": print, **options})
    assert unacked("s") == [0]
