"""`send`, `receive` and `process`."""

import hashlib
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import QUICK, eventually, finish_script, start_script, values

import ackline
from ackline import files

from .lab import command, plant, tree

FILES = {"a.csv": 5000, "run/b.csv": 100, "run/c.raw": 1, "empty": b""}


@pytest.fixture
def source(tmp_path):
    return plant(tmp_path / "source", FILES)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def sent(source):
    files.send(source, "s", chunk_size="1KiB", settle=0)


def test_a_tree_arrives_and_a_second_run_moves_only_the_change(source, out):
    plant(source, {"x.log": 1})
    seen = []
    report = files.send(source, "s", chunk_size=1024, settle=0, progress=seen.append)
    assert (report.files, report.chunks, report.bytes) == (4, 8, 5101)
    assert [skipped.path for skipped in report.skipped] == ["x.log"]
    assert (seen[-1].files, seen[-1].bytes) == (4, 5101)
    assert files.receive("s", out).files == 4
    (source / "x.log").unlink()
    plant(source, {"a.csv": b"shorter"})
    report = files.send(source, "s", settle=0)
    assert (report.files, report.unchanged) == (1, 3)
    assert files.receive("s", out).files == 1
    assert tree(out) == tree(source)


def test_filters_and_prefixes_apply_at_both_ends(source, out):
    files.send(source, "s", include="*.csv", exclude=["a.*"], prefix="xrd", settle=0)
    files.send(source, "s", path_regex=r"(?!run)", prefix="sem", settle=0, again=True)
    files.receive("s", out, path_regex=re.compile(r".*\.CSV", re.IGNORECASE), prefix="in")
    assert set(tree(out)) == {"in/xrd/run/b.csv", "in/sem/a.csv"}


def test_a_file_that_lacks_a_chunk_is_reported_and_does_not_appear(sent, out, caplog):
    with ackline.Reader("s") as reader, ackline.Writer("holed") as writer:
        writer.send_many([one for one in reader if one.key != b"_a.csv_chunk_2_of_5"])
    report = files.receive("holed", out)
    assert [(one.path, one.missing) for one in report.unfinished] == [("a.csv", [range(2, 3)])]
    assert not report.complete and "a.csv" not in tree(out)
    assert "1 of 5 chunks missing" in caplog.text
    with pytest.raises(files.IncompleteError, match="a.csv") as raised:
        files.receive("holed", out, require_complete=True)
    assert raised.value.report.unfinished == report.unfinished


def test_a_file_that_cannot_be_sent_raises_once_the_others_are_sent(source):
    (source / "not-utf8-\udcff").write_bytes(b"x")
    with pytest.raises(files.IncompleteError, match="not-utf8") as raised:
        files.send(source, "s", settle=0)
    assert raised.value.report.files == 4


def test_a_file_of_the_users_own_is_kept_and_the_other_is_set_aside(sent, source, out):
    plant(out, {"a.csv": b"mine"})
    [blocked] = files.receive("s", out).blocked
    assert (out / "a.csv").read_bytes() == b"mine"
    assert blocked.location.read_bytes() == (source / "a.csv").read_bytes()


def test_watching_and_following_go_on_until_they_are_stopped(source, out):
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        try:
            sending = pool.submit(files.send, source, "s", watch=True, settle=0.05, stop=stop)
            receiving = pool.submit(files.receive, "s", out, follow=True, stop=stop)
            eventually(lambda: (out / "a.csv").exists())
            plant(source, {"later.csv": 10})
            eventually(lambda: tree(out) == tree(source))
        finally:
            stop.set()
    assert sending.result().files == receiving.result().files == 5


@pytest.mark.parametrize("concurrency", [1, 3])
def test_each_file_is_handled_once_and_its_result_is_written(sent, source, out, concurrency):
    together = threading.Barrier(concurrency, timeout=60)

    def digest(file):
        assert (threading.current_thread() is threading.main_thread()) == (concurrency == 1)
        assert hashlib.sha512(file.read_bytes()).hexdigest() == file.sha512
        assert file.modified.timestamp() == pytest.approx(
            (source / file.path).stat().st_mtime, abs=1
        )
        if file.size:
            together.wait()
            return {"size": file.size}
        return None

    assert files.process("s", out, digest, results="r", concurrency=concurrency).handled == 4
    assert files.process("s", out, digest, results="r").handled == 0
    with ackline.Reader("r") as reader:
        assert sorted((one.key, one.json()["size"]) for one in reader) == [
            (b"_a.csv_chunk_processing_result", 5000),
            (b"run_b.csv_chunk_processing_result", 100),
            (b"run_c.raw_chunk_processing_result", 1),
        ]


def test_files_that_failed_are_handled_by_the_next_run(sent, out):
    attempts = []

    def picky(file):
        attempts.append(file.path)
        if file.path == "a.csv":
            raise KeyError("no header")
        if file.path == "empty":
            raise ackline.Reject("nothing in it")
        return ValueError("as OpenMSIStream's do") if file.path == "run/b.csv" else None

    with pytest.raises(files.IncompleteError, match="KeyError: 'no header'") as raised:
        files.process("s", out, picky, max_attempts=2, backoff=QUICK)
    assert raised.value.__cause__ is not None
    assert sorted(attempts) == ["a.csv", "a.csv", "empty", "run/b.csv", "run/b.csv", "run/c.raw"]
    again = []
    assert files.process("s", out, lambda file: again.append(file.path)).complete
    assert sorted(again) == ["a.csv", "empty", "run/b.csv"]


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_handler_that_cannot_work_ends_the_run_and_no_file_counts_as_done(sent, out, concurrency):
    async def never_awaited(file):
        pass

    def leaves(file):
        raise SystemExit(4)

    for handler, error in [
        (never_awaited, ackline.UsageError),
        (lambda file: object(), ackline.WrongTypeError),
        (leaves, SystemExit),
    ]:
        with pytest.raises(error):
            files.process("s", out, handler, results="r", concurrency=concurrency)
    assert files.process("s", out, lambda file: None).handled == 4


@pytest.mark.parametrize(
    "call",
    [
        "files.send(source, 's', watch=True, progress=tell)",
        "files.receive('s', out, follow=True, progress=tell)",
        "files.process('s', out, lambda file: (tell(), time.sleep(1000)))",
        "files.process('s', out, lambda file: (tell(), time.sleep(1000)), concurrency=2)",
        "reader = files.ChunkReader('s', filepath_regex='none'); tell(); reader.get_next_message()",
    ],
)
def test_ctrl_c_ends_the_call_and_loses_nothing(sent, source, out, call):
    process = start_script(
        f"""
        import os, time
        from ackline import files
        source, out = sys.argv[1:]
        tell = lambda *_: os.write(1, b"running\\n")
        {call}
        """,
        str(source),
        str(out),
    )
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert finish_script(process).stderr.endswith("KeyboardInterrupt\n")
    report = files.process("s", out, lambda file: None)
    assert tree(out) == tree(source)
    assert report.handled == 4 or "process" not in call


def test_results_and_heartbeats_are_encrypted_as_the_files_are(source, out, tmp_path):
    key = tmp_path / "lab.key"
    command("keys", "new", key)
    files.send(source, "s", key_file=key, settle=0)
    files.process("s", out, lambda file: "secret", results="r", heartbeat="beats", key_file=key)
    assert tree(out) == tree(source)
    assert values("r", key_file=key) == [b"secret"] * 4
    assert b"secret" not in b"".join(values("r"))
    with ackline.Reader("beats", key_file=key) as reader:
        [beat] = reader
        assert (beat.key, beat.json()["n_messages_produced"]) == (f"{out}_heartbeat".encode(), 4)


def test_wrong_arguments_are_named(source, out):
    for call, cause in [
        (lambda: files.send(source / "missing", "s"), "missing"),
        (lambda: files.send(7, "s"), "the source must be a path"),
        (lambda: files.send(source, "s", path_regex="("), "not a regular expression"),
        (lambda: files.send(source, "s", heartbeat_id="x"), "need a stream"),
        (lambda: files.send(source, "s", wach=True), "wach"),
        (lambda: files.receive("s", out, stop=True), "threading.Event"),
        (lambda: files.receive("missing", out), "missing"),
        (lambda: files.process("s", out, None), "a function"),
    ]:
        with pytest.raises(ackline.Error, match=cause):
            call()
