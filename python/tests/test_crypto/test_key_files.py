"""Key files, from Python and from the command, on every back end."""

import asyncio
import json
import os
import pickle
import re
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from support import run_script, values

import ackline
from ackline import aio, crypto

PAGE = Path(__file__).parents[3] / "docs/encryption.md"
RECORDS = [
    ackline.Record(b"secret" + bytes(range(256)), b"secret/path", [("secret", b"\xff")]),
    ackline.Record(None, b"secret/path", [("a", None)]),
    ackline.Record(b"", None, []),
]


def contents(address, **options):
    """Takes three messages off a queue, or reads them from a log."""
    with ackline.Reader(address, limit=3, **options) as reader:
        batch = reader.read_all()
        batch.ack()
    return sorted(((one.value, one.key, one.headers) for one in batch), key=repr)


def test_each_back_end_carries_whole_messages_that_it_cannot_read(address, key, command):
    with ackline.Writer(address, key_file=key) as writer:
        writer.send_many(RECORDS)
    acks = ["-n", "3"] if ackline.Stream(address).is_queue else []
    command("pipe", address, "file://" + os.path.abspath("copy"), *acks)
    assert "secret" not in repr(contents(Path("copy")))
    expected = sorted(((one.value, one.key, list(one.headers)) for one in RECORDS), key=repr)
    assert contents(Path("copy"), key_file=key) == expected

    if acks:
        command("pipe", "file://" + os.path.abspath("copy"), address)
    assert contents(address, key_file=key) == expected


def test_a_key_keeps_its_partition_and_its_order_through_a_rotation(fresh, key):
    address = fresh("kafka", shards=8)
    for first in (0, 200):
        with ackline.Writer(address, key_file=key) as writer:
            writer.send_many(
                ackline.Record(b"%d" % n, b"%d" % (n % 20)) for n in range(first, first + 200)
            )
        crypto.rotate(key)
    with ackline.Reader(address, key_file=key, key_regex="^7$") as reader:
        messages = list(reader)
    assert [message.json() for message in messages] == list(range(7, 400, 20))
    assert len({message.shard for message in messages}) == 1
    with ackline.Reader(address) as reader:
        assert len({message.shard for message in reader}) > 1


def test_a_python_codec_a_filter_and_a_window_see_what_was_decrypted(key):
    class Doubling(ackline.Codec):
        def encode(self, record):
            return ackline.Record(record.value * 2, time=record.time)

        def decode(self, record):
            return ackline.Record(record.value[:1], time=record.time)

    stream = pickle.loads(pickle.dumps(ackline.Stream("s", key_file=key)))
    with ackline.Writer(stream, codec=Doubling()) as writer:
        for day in (1, 2, 3):
            writer.send(str(day), time=f"2024-01-0{day}")
    assert values(stream) == [b"11", b"22", b"33"]
    assert values(stream, codec=Doubling(), filter=lambda one: one.value != b"2") == [b"1", b"3"]
    window = ackline.window("s", since="2024-01-02", until="2024-01-03", key_file=key)
    assert [event.value for event in window] == [b"22"]

    async def first():
        async with aio.Reader("s", key_file=key, limit=1) as reader:
            return [message.value async for message in reader]

    assert asyncio.run(first()) == [b"11"]


def test_forked_writers_never_share_a_nonce(key):
    result = run_script("""
        import os, ackline
        stream = ackline.Stream("s", key_file="lab.key")
        def write():
            with ackline.Writer(stream) as writer:
                writer.send_many(["same"] * 50)
        write()
        for _ in range(2):
            if not (child := os.fork()):
                write()
                os._exit(0)
            os.waitpid(child, 0)
        write()
    """)
    assert result.returncode == 0, result.stderr
    assert len({value[12:24] for value in values("s")}) == 200


def test_plaintext_and_a_wrong_key_stop_the_reader_and_lose_nothing(key, command):
    command("write", "s", given="plain\n")
    command("write", "s", "--key-file", key, given="sealed\n")
    refused = command("read", "s", "-g", "g", "--ack", "--key-file", key, status=1)
    assert "--allow-plaintext" in refused.stderr
    with pytest.raises(ackline.DataError, match="not encrypted"):
        values("s", key_file=key)
    assert values("s", key_file=key, treat_undecryptable_as_plaintext=True) == [b"plain", b"sealed"]

    command("keys", "new", "other.key")
    reading = ["read", "s", "-g", "g", "--ack", "--allow-plaintext", "--key-file"]
    wrong = command(*reading, "other.key", status=1)
    assert wrong.stdout == "plain\n" and crypto.key_ids(key)[0] in wrong.stderr
    assert command(*reading, key).stdout == "sealed\n"


def test_a_pipe_changes_keys_only_on_the_side_that_is_given_one(key, command):
    command("keys", "new", "new.key")
    command("write", "plain", "-k", "path", given="text\n")
    command("pipe", "plain", "a", "--dest-key-file", key, "-H", "added=1")
    command("pipe", "a", "b", "--source-key-file", key, "--dest-key-file", "new.key")
    opened = command("pipe", "b", "c", "--source-key-file", "new.key")
    assert "not encrypted" in opened.stderr
    copy = json.loads(command("read", "c", "-J").stdout)
    assert (copy["value"], copy["key"], copy["headers"][0]["name"]) == ("text", "path", "added")
    command("read", "b", "--key-file", key, status=1)


def test_a_dead_letter_on_another_back_end_is_encrypted_and_can_be_read(key, command, kafka):
    command("write", "s", "--key-file", key, given="secret\n")
    failing = ["--exec", "false", "--max-attempts", "1", "--dead-letter", kafka]
    command("read", "s", "-g", "g", "--key-file", key, *failing)
    assert b"secret" not in values(kafka)[0]
    assert values(kafka, key_file=key) == [b"secret"]


def test_an_export_holds_ciphertext_that_replays_with_the_key(key, command):
    command("write", "s", "-k", "secret/path", "--key-file", key, given="secret\n")
    command("read", "s", "--key-file", key, "--record", "run.history")
    command("history", "export", "run.history", "run.export")
    command("delete", "s", "--yes")
    assert b"secret" not in Path("run.export").read_bytes()
    assert command("replay", "run.export", "--key-file", key).stdout == "secret\n"


def test_a_key_that_cannot_be_used_is_refused_before_anything_is_written(command):
    Path("notes.txt").write_text("hunter2\n")
    for path, cause in [("missing.key", "cannot read"), ("notes.txt", "ackline keys new")]:
        refused = command("write", "s", "--key-file", path, given="text\n", status=2)
        assert cause in refused.stderr and "hunter2" not in refused.stderr
        with pytest.raises(ackline.UsageError, match=cause):
            ackline.Writer("s", key_file=path)
    with pytest.raises(ackline.UsageError):
        ackline.Writer("s", key_file="")
    with pytest.raises(ackline.WrongTypeError):
        ackline.Writer("s", key_file=b"bytes")
    assert ackline.ls() == []


def test_keys_are_listed_and_an_old_one_is_retired_only_on_request(key, command):
    command("keys", "new", key, status=1)
    command("keys", "rotate", key)
    old, new = command("keys", "list", key).stdout.split()
    command("keys", "retire", key, old, status=2)
    command("keys", "retire", key, old, "--yes")
    newest = crypto.rotate(key)
    crypto.retire(key, new)
    assert crypto.key_ids(key) == [newest]


def test_the_examples_of_the_page_run_and_print_what_it_shows(kafka, monkeypatch):
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", kafka.split("/")[2])
    text = PAGE.read_text().replace("lab.xrd", f"lab{uuid.uuid4().hex[:8]}.xrd")
    blocks = re.findall(r"^```console\n(.*?)^```", text, re.M | re.S)
    examples = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks), re.M)
    assert len(examples) > 5
    for line, shown in examples:
        script = f'ackline() {{ "$0" -m ackline -q "$@"; }}; {line}'
        printed = subprocess.check_output(["bash", "-c", script, sys.executable], text=True)
        assert re.fullmatch(re.escape(shown).replace("…", ".*"), printed), line
    result = run_script("".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)))
    assert (result.stdout, result.returncode) == ("b'21.5'\nb'scan'\n", 0), result.stderr


def test_everything_public_is_documented():
    assert all(getattr(crypto, name).__doc__ for name in crypto.__all__)
