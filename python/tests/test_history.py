"""Record and replay, from Python and the command, on the embedded log, Kafka and SQS."""

import asyncio
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import confluent_kafka
import pytest
from conftest import server
from support import QUICK, eventually, fill, numbers, run_script, unacked

import ackline
from ackline import aio

PAGE = Path(__file__).parents[2] / "docs/replay.md"
COMMAND = [sys.executable, "-m", "ackline"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments, status=0):
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=100)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def facts(m):
    return (m.value, m.key, m.headers, m.time_ns, m.shard, m.offset, m.id, m.attempt)


def steps(reader, **options):
    with reader:
        return [[facts(message) for message in batch] for batch in reader.batches(**options)]


@pytest.mark.parametrize("kind", ["embedded", "kafka", "sqs"])
def test_a_run_with_nacks_and_a_filter_replays_the_same_and_its_export_needs_no_stream(kind, fresh):
    address = fresh(kind, shards=4 if kind == "kafka" else None)
    with ackline.Writer(address) as writer:
        writer.send_many(ackline.Record({"n": n}, f"k{n % 10}", {"h": "1"}) for n in range(60))
    options = {"unmatched": "ack", "idle": 2} if kind == "sqs" else {"group": uuid.uuid4().hex}
    live = []
    with ackline.Reader(address, record="h", key_regex="[0-8]", **options) as reader:
        for batch in reader.batches(7):
            live.append([facts(message) for message in batch])
            for message in batch:
                again = message.json()["n"] % 20 == 3 and message.attempt == 1
                message.nack(0) if again else message.ack()
    assert sum(map(len, live)) == 54 + 3
    history = ackline.History("h")
    assert (history.steps, history.messages, history.unsure) == (len(live), 57, None)
    assert history.has_bodies == (b'{"n":42}' in Path("h").read_bytes()) == (kind == "sqs")
    assert steps(ackline.replay("h")) == live
    history.verify()

    command("history", "export", "h", "e")
    ackline.Stream(address).delete()
    try:
        assert steps(ackline.replay("e")) == live
        printed = [json.loads(line) for line in command("replay", "e", "-J").splitlines()]
        assert [one["value"].encode() for one in printed] == [m[0] for step in live for m in step]
        if kind != "sqs":
            text = command("replay", "h", "--connect-timeout", "2s", status=1)
            assert re.search(r"steps? 1.*offsets? \d.*no bodies.*Give the address.*export", text)
    finally:
        if kind != "embedded":
            ackline.Stream(address).create()


def test_kafkas_transactions_leave_holes_and_its_retention_is_named(fresh):
    address = fresh("kafka", shards=1)
    topic, hosts = address.rpartition("/")[2], server("ACKLINE_TEST_KAFKA")
    producer = confluent_kafka.Producer({"bootstrap.servers": hosts, "transactional.id": topic})
    producer.init_transactions(60)
    for turn in range(5):
        producer.begin_transaction()
        for n in range(3):
            producer.produce(topic, f"{turn}.{n}")
        producer.flush(60)
        producer.abort_transaction(60) if turn == 1 else producer.commit_transaction(60)
    live = steps(ackline.Reader(address, record="h", follow=True, limit=12), size=5, linger=60)
    assert [[m[5] for m in step] for step in live] == [
        [0, 1, 2, 8, 9],
        [10, 12, 13, 14, 16],
        [17, 18],
    ]
    assert steps(ackline.replay("h")) == live
    assert steps(ackline.Reader(address, reset=("h", 2)), size=5, linger=60) == live[1:]

    ackline.Stream(address).trim(last=10)
    with pytest.raises(ackline.ExpiredError, match=r"steps? 1.*\(offsets? 0 .*has expired"):
        ackline.History("h").verify()


def test_credentials_stay_out_of_a_history_and_go_only_to_a_stream_that_is_named(kafka):
    fill(kafka, 3)
    command("read", f"{kafka}?client.id=hunter2", "-X", "client.rack=hunter3", "--record", "h")
    assert b"hunter" not in Path("h").read_bytes()
    assert Path("h").stat().st_mode & 0o077 == 0
    refusal = command("replay", "h", "-X", "client.id=x", status=2)
    assert kafka in refusal and "--stream" in refusal
    with pytest.raises(ackline.UsageError, match="credentials"):
        ackline.replay("h", client_id="x")
    assert len(command("replay", "h", "--stream", kafka, "-X", "client.id=x").split()) == 3
    assert numbers(ackline.replay("h", kafka, client_id="x")) == [0, 1, 2]


@pytest.mark.parametrize("kind", ["embedded", "sqs"])
def test_what_is_encrypted_stays_so_and_replays_with_its_key(kind, fresh):
    address = fresh(kind)
    ackline.crypto.new_key_file("key")
    with ackline.Writer(address, key_file="key") as writer:
        writer.send("top secret", key="who")
    command("read", address, "--key-file=key", "--record=h", "-n1", "--exec", "grep -q secret")
    ackline.History("h").export("e").verify()
    assert b"secret" not in Path("h").read_bytes() + Path("e").read_bytes()
    for file in "he":
        assert command("replay", file, "--key-file", "key") == "top secret\n"
        assert [m.value for m in ackline.replay(file, key_file="key")] == [b"top secret"]
        assert b"secret" not in next(ackline.replay(file)).value


@pytest.mark.parametrize(("fatal", "exact"), [(0, True), (700, True), (150_000, False)])
def test_the_message_that_killed_the_program_is_in_its_history(fatal, exact):
    fill("s", max(2 * fatal, 10))
    script = """
        import os, ackline
        for message in ackline.Reader("s", group="g", record="h"):
            if message.offset == int(sys.argv[1]):
                os.kill(os.getpid(), 9)
            message.ack()
    """
    assert run_script(script, str(fatal)).returncode == -signal.SIGKILL
    history = ackline.History("h").export("e")
    assert history.unsure == 0 if exact else history.unsure < 1024
    assert history.steps - history.unsure <= fatal + 1 <= history.steps
    assert [message.offset for message in history.replay()] == list(range(history.steps))
    assert next(ackline.Reader("s", reset=("h", fatal + 1))).offset == fatal


def test_a_command_that_is_killed_leaves_its_attempts_and_a_replay_acks_nowhere():
    fill("s", 6)
    handler = (
        'echo "$ACKLINE_OFFSET.$ACKLINE_ATTEMPT"; test $ACKLINE_OFFSET.$ACKLINE_ATTEMPT != 1.1'
    )
    killer = f"test $ACKLINE_OFFSET = 3 && kill -9 $PPID; {handler}"
    live = subprocess.run(
        [*COMMAND, "read", "s", "-g", "g", "--record", "h", "--exec", killer],
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (live.returncode, live.stdout.split()) == (-9, ["0.1", "1.1", "1.2", "2.1", "3.1"])
    before = unacked("s")
    assert command("replay", "h", "--exec", handler) == live.stdout
    assert unacked("s") == before
    assert "redelivery 1" in command("history", "show", "h")
    assert "exists" in command("read", "s", "--record", "h", status=1)


def test_a_pipe_records_and_a_replay_pipes_and_runs():
    fill("s", 20)
    command("pipe", "s", "t", "--record", "h", "-n", "15")
    with ackline.replay("h") as reader:
        assert reader.pipe("u").written.stored == 15
    assert numbers(ackline.Reader("u")) == numbers(ackline.Reader("t")) == list(range(15))
    handled = []
    with ackline.replay("h", filter=lambda record: b"1" in record.value) as reader:
        reader.run(lambda message: handled.append(message), backoff=QUICK)
        assert (reader.name, reader.stores_acks, reader.checkpoint()) == ("s", False, None)
    assert [(m.offset, m.step) for m in handled] == [(n, 1) for n in (1, 10, 11, 12, 13, 14)]
    assert ackline.replay("h").to_arrow()["n"].to_pylist() == list(range(15))


def test_a_batch_that_lingered_is_one_step():
    with ackline.Writer("s") as writer, ackline.Reader("s", follow=True, record="h") as reader:

        def trickle():
            for n in range(7):
                writer.send({"n": n})
                eventually(lambda n=n: reader.stats().delivered > n)

        thread = threading.Thread(target=trickle)
        thread.start()
        live = [numbers(reader.next_batch(size, linger=60)) for size in (3, 1, 3)]
        thread.join()
    assert live == [[0, 1, 2], [3], [4, 5, 6]]
    assert ackline.History("h").steps == 3
    for options in [{}, {"linger": 60}]:
        assert [numbers(batch) for batch in ackline.replay("h").batches(**options)] == live
    assert [len(batch) for batch in ackline.replay("h").batches(2)] == [2, 1, 1, 2, 1]


def test_asyncio_records_replays_exports_and_resets():
    fill("s", 5)
    os.mkdir("runs")

    async def main():
        async with aio.Reader("s", record="runs", limit=4) as reader:
            live = [facts(message) async for message in reader]
        history = aio.History(reader.history)
        await history.verify()
        copy = await history.export("e")
        for file in (history, pickle.loads(pickle.dumps(copy))):
            async with aio.replay(file) as again:
                assert [facts(message) async for message in again] == live
        async with aio.Reader("s", reset=(copy, 4)) as reader:
            assert [(m.offset, m.step) async for m in reader] == [(3, 4), (4, None)]

    asyncio.run(main())


def test_a_history_that_cannot_be_written_stops_the_reader_and_loses_nothing():
    fill("s", 500)
    result = run_script("""
        import resource, signal, ackline
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        with ackline.Reader("s", record="h") as reader:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
            seen = 0
            for _ in range(2):
                try:
                    while batch := reader.next_batch(2 if seen % 3 else 1):
                        seen += len(batch)
                except ackline.StorageError as error:
                    print(seen, error)
    """)
    first, second = result.stdout.splitlines()
    assert first == second and "cannot write" in first, result.stderr
    history = ackline.History("h")
    assert 0 < int(first.split()[0]) <= len(list(history.replay())) < 500


def test_a_stream_that_was_made_anew_is_not_taken_for_the_recorded_one():
    fill("s", 3)
    command("read", "s", "--record", "h")
    ackline.Stream("s").delete()
    fill("s", 3)
    with pytest.raises(ackline.CorruptError, match=r"offsets 0 to 2.*altered.*made anew"):
        ackline.replay("h")
    with pytest.raises(ackline.CursorError, match="another stream"):
        ackline.Reader("s", reset=("h", 1))


def test_bad_arguments_are_refused_by_name():
    fill("s", 3)
    command("read", "s", "--record", "h")
    Path("text").write_text("this is no history, whatever its name")
    for error, cause, call in [
        (
            ackline.NotFoundError,
            "missing: there is no such file",
            lambda: ackline.replay("missing"),
        ),
        (ackline.DataError, "text: it is not a history", lambda: ackline.History("text")),
        (ackline.UsageError, "not a regular file", lambda: ackline.History(".")),
        (ackline.UsageError, "no step 2", lambda: ackline.replay("h", from_step=2)),
        (ackline.UsageError, "no group", lambda: ackline.replay("h", group="g")),
        (ackline.UsageError, "start point", lambda: ackline.Reader("s", reset=("h", 1), last=1)),
        (ackline.WrongTypeError, "reset", lambda: ackline.Reader("s", reset="h")),
        (ackline.WrongTypeError, "record", lambda: ackline.Reader("s", record=True)),
        (ackline.StorageError, "cannot create", lambda: ackline.Reader("s", record="no/h")),
        (ackline.ConflictError, "exists", lambda: ackline.History("h").export("text")),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert "--step" in command("read", "s", "--reset", "h", status=2)
    assert "--ack" in command("read", "s", "-g", "g", "--reset", "h", "--step", "1", status=2)


def test_the_examples_of_the_page_hold():
    (program,) = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.M | re.S)
    result = run_script(program)
    assert result.returncode == 0, result.stderr
    (block,) = re.findall(r"^```console(.*?)\n```", PAGE.read_text(), re.M | re.S)
    for example in block.split("\n$ ")[1:]:
        line, _, shown = example.partition("\n")
        script = f'ackline() {{ "$0" -m ackline "$@"; }}; exec 2>&1; {line}'
        printed = subprocess.check_output(["sh", "-c", script, sys.executable], text=True)
        assert printed.rstrip() == shown, line


async def test_a_cancelled_batch_read_is_no_step():
    fill("s", 3)
    async with aio.Reader("s", follow=True, record="h") as reader:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(reader.next_batch(100, linger=60), 1)
        assert len(await reader.next_batch(3, linger=60)) == 3
    assert [len(step) for step in steps(ackline.replay("h"))] == [3]
