"""Whole programs: exits, forks and signals."""

import signal

import pytest
from support import fill, finish_script, run_script, start_script, unacked, values

import ackline


@pytest.mark.parametrize("ending", ["writer.close()", "pass", "del writer", "raise KeyError"])
@pytest.mark.parametrize("kind", ["embedded", "kafka"])
def test_a_program_that_ends_stores_all_that_it_submitted(address, ending):
    code = f"""
        import ackline
        writer = ackline.Writer(sys.argv[1], linger=600)
        for n in range(100_005):
            writer.submit(b"%d" % n, "key")
        {ending}
    """
    result = run_script(code, address)
    assert result.returncode == (ending == "raise KeyError"), result.stderr
    assert ackline.Reader(address).read_all().values() == [b"%d" % n for n in range(100_005)]


@pytest.mark.parametrize("ending", ["pass", "del writer"])
def test_a_program_whose_writes_fail_unseen_reports_their_number_and_exits_1(ending):
    result = run_script(f"""
        import ackline, support
        writer = ackline.Writer(support.Sink([b"bad"]), linger=600)
        for value in ["bad", "good", "bad", "bad"]:
            writer.submit(value)
        print("ended")
        {ending}
    """)
    assert (result.returncode, result.stdout) == (1, "ended\n")
    assert "did not store everything: sink: 3 " in result.stderr


def test_an_exit_runs_codecs_and_stores_acks_that_follow_writes():
    fill("in", 100)
    result = run_script("""
        import ackline

        class Upper(ackline.Codec):
            async def encode(self, record):
                return ackline.Record(record.value.upper())

        reader = ackline.Reader("in", group="g")
        writer = ackline.Writer("out", linger=600, codec=Upper())
        for message in reader:
            writer.submit(message, then_ack=message)
    """)
    assert (result.returncode, result.stderr) == (0, "")
    assert (unacked("in"), values("out")) == ([], [b'{"N":%d}' % n for n in range(100)])


def test_a_reader_that_is_never_closed_and_never_acks_says_so():
    fill("s", 2)
    result = run_script("""
        import ackline
        for message in ackline.Reader("s", group="g"):
            pass
    """)
    assert (result.returncode, result.stderr.count("none of the 2 messages")) == (0, 1)


def test_an_exit_with_busy_threads_does_not_crash():
    fill("s", 1000)
    code = """
        import asyncio, contextlib, threading, ackline

        def start(work):
            def quietly():
                with contextlib.suppress(ackline.ClosedError):
                    work()
            threading.Thread(target=quietly, daemon=True).start()

        def write():
            while True:
                writer.send({"n": 1})
                writing.set()

        writer, writing = ackline.Writer("s", codec=ackline.Codec()), threading.Event()
        readers = [ackline.Reader("s", follow=True, codec=ackline.Codec()) for _ in range(2)]
        start(write)
        start(lambda: list(readers[0]))
        start(lambda: readers[1].run(lambda message: None, concurrency=3))
        start(lambda: asyncio.run(ackline.aio.Reader("s", follow=True).run(id)))
        writing.wait()
    """
    for result in map(finish_script, [start_script(code) for _ in range(5)]):
        assert result.returncode == 0, result.stderr
        assert "Fatal" not in result.stderr
        assert "panicked" not in result.stderr


def test_after_a_fork_the_inherited_writer_raises_and_the_others_work(address, kind):
    code = """
        import os, ackline
        stream = ackline.Stream(sys.argv[1])
        with ackline.Writer(stream, linger=600) as writer:
            pending = writer.submit("before")
            if os.fork() == 0:
                for call in (lambda: writer.send("lost"), writer.flush, pending.result):
                    try:
                        call()
                    except ackline.ForkError as error:
                        print("fork" in str(error))
                ackline.Writer(stream).submit("child")
                sys.exit(0)
            print(os.wait()[1])
            writer.submit("parent")
    """
    result = run_script(code, address)
    assert (result.returncode, result.stdout.split()) == (0, ["True"] * 3 + ["0"]), result.stderr
    queue = kind in ("sqs", "pubsub")
    with ackline.Reader(address, idle=1 if queue else None) as reader:
        batch = reader.read_all()
        batch.ack()
    assert sorted(batch.values()) == [b"before", b"child", b"parent"]


def test_a_child_can_neither_read_nor_ack_for_its_parent():
    fill("s", 2)
    result = run_script("""
        import os, ackline
        with ackline.Reader("s", group="g") as reader:
            message = next(reader)
            if os.fork() == 0:
                for call in (message.ack, reader.next):
                    try:
                        call()
                    except ackline.ForkError:
                        print(message.json())
                sys.exit(0)
            os.wait()
            print(next(reader).offset)
            message.ack()
    """)
    assert (result.stdout, unacked("s")) == ("{'n': 0}\n{'n': 0}\n1\n", [1]), result.stderr


def test_a_multiprocessing_worker_that_does_not_close_stores_or_fails():
    result = run_script("""
        import multiprocessing, ackline, support

        def work(address):
            global writer
            writer = ackline.Writer(address, linger=600)
            writer.submit("v")

        ackline.Writer("s").send("parent")
        for address in ("s", support.Sink([b"v"])):
            worker = multiprocessing.get_context("fork").Process(target=work, args=(address,))
            worker.start()
            worker.join()
            print(worker.exitcode)
    """)
    assert (result.stdout, values("s")) == ("0\n1\n", [b"parent", b"v"]), result.stderr


STUCK = "ackline.Writer(support.Sink(open=False), buffer=1)"


@pytest.mark.parametrize(
    ("setup", "wait"),
    [
        ("end = ackline.Reader('s', follow=True)", "list(end)"),
        ("end = ackline.Reader('s', follow=True)", "list(end.batches(9, linger=600))"),
        ("end = ackline.Reader('s', follow=True)", "end.run(id)"),
        ("end = ackline.Reader('s', follow=True)", "end.run(lambda m: sleep(600), concurrency=2)"),
        ("end = ackline.Reader('s', follow=True)", "end.pipe('out')"),
        ("end = ackline.aio.Reader('s', follow=True)", "asyncio.run(end.run(id))"),
        (f"end = {STUCK}", "end.send('v')"),
        (f"end = {STUCK}; end.submit('v')", "end.send_many(['v'])"),
        (f"end = {STUCK}; end.submit('v')", "end.close()"),
        ("pass", "ackline.Writer(f'kafka://{sys.argv[1]}/t', connect_timeout=600, timeout=600)"),
    ],
)
def test_ctrl_c_ends_every_wait(setup, wait, dead_port):
    fill("s", 1)
    code = f"""
        import asyncio, os, signal, threading, ackline, support
        from time import sleep
        signal.signal(signal.SIGINT, signal.default_int_handler)
        {setup}
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {wait}
        except KeyboardInterrupt:
            os._exit(42)
    """
    result = run_script(code, dead_port)
    assert result.returncode == 42, result.stderr


def test_ctrl_c_does_not_wait_out_an_outage_and_tells_what_is_unconfirmed():
    process = start_script("""
        import signal, ackline, support
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with ackline.Writer(support.Sink(open=False), timeout=600) as writer:
            writer.submit_many(["a", "b"])
            print("waiting", flush=True)
            writer.flush()
    """)
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    result = finish_script(process)
    assert result.returncode == -signal.SIGINT
    assert "2 messages are not confirmed" in result.stderr


def test_an_exit_that_must_wait_says_so_and_ctrl_c_gives_up_with_status_1():
    process = start_script("""
        import signal, ackline, support
        signal.signal(signal.SIGINT, signal.default_int_handler)
        writer = ackline.Writer(support.Sink(open=False), timeout=600)
        writer.submit("v")
    """)
    assert "waiting for 1 messages" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    result = finish_script(process)
    assert (result.returncode, "1 messages are not confirmed" in result.stderr) == (1, True)


def test_a_kill_between_reading_and_writing_repeats_and_never_skips():
    fill("in", 20_000)
    code = """
        import os, ackline
        with ackline.Writer("out") as writer, ackline.Reader("in", group="g") as reader:
            for count, message in enumerate(reader):
                writer.submit(message, then_ack=message)
                if count == 3000:
                    reader.flush()
                if count == 6000:
                    os.kill(os.getpid(), 9)
    """
    statuses = []
    while 0 not in statuses:
        statuses.append(run_script(code).returncode)
        assert statuses[-1] in (0, -9)
    assert len(statuses) > 2
    assert set(values("out")) == set(values("in"))
