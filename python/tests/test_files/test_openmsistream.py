"""Released OpenMSIStream at one end and ackline at the other, with the same config files."""

import contextlib
import json
from datetime import datetime

import pytest
from support import eventually, run_script

import ackline
from ackline import files

from .lab import ACKLINE, command, config, openmsistream, plant, provision, running, topic_of, tree

pytestmark = pytest.mark.timeout(240)

FILES = {
    "notes.txt": b"annealed at 450 C\r\n",
    "one_byte.dat": 1,
    "frames.raw": 5 * 524288 + 17,
    "two_chunks.bin": 2 * 524288,
    "run_01/xrd/scan.csv": 3000,
    "données/測定 μm.txt": 100,
    "a/b_c.txt": 10,
    "a_b/c.txt": 20,
}


@pytest.fixture
def topic(fresh):
    return topic_of(fresh("kafka", shards=3))


@pytest.fixture(params=["plain", "encrypted"])
def site(request, tmp_path, topic):
    """The config files of the sender and of the receiver, and whether they encrypt."""
    if request.param == "plain":
        return config(tmp_path), config(tmp_path), False
    sender, receiver = provision(tmp_path, f"up-{topic}", f"down-{topic}")
    for suffix in (".reqs", ".keys", ".subs"):
        ackline.Stream(f"kafka:///{topic}{suffix}", config=config(tmp_path)).create()
    return sender, receiver, True


def stored_keys(folder, topic):
    with ackline.Reader(topic, config=config(folder)) as reader:
        return [message.key for message in reader]


def test_what_openmsistream_uploads_arrives_as_it_is(tmp_path, topic, site):
    sender, receiver, encrypted = site
    source = plant(tmp_path / "source", FILES)
    flags = ["--upload_existing", "--watchdog_lag_time", "1"]
    with openmsistream("DataFileUploadDirectory", source, sender, topic, *flags):
        eventually(lambda: len(stored_keys(tmp_path, topic)) >= 14, 150)
        command("files", "receive", topic, tmp_path / "by-command", "--config", receiver)
        assert files.receive(topic, tmp_path / "by-python", config=receiver).complete
        with files.ChunkReader.from_file(receiver) as reader:
            reader.subscribe([topic])
            messages = [reader.get_next_message(60) for _ in range(14)]
    assert tree(tmp_path / "by-command") == tree(tmp_path / "by-python") == tree(source)
    assert {str(message.value().filepath) for message in messages} == set(FILES)
    assert (b"_notes.txt_chunk_1_of_1" in stored_keys(tmp_path, topic)) != encrypted
    times = [(folder / "notes.txt").stat().st_mtime for folder in (source, tmp_path / "by-python")]
    assert times[0] == pytest.approx(times[1], abs=1e-3)


def test_openmsistream_downloads_what_ackline_sends(tmp_path, topic, site):
    sender, receiver, encrypted = site
    source, out = plant(tmp_path / "source", FILES | {"empty.dat": b""}), tmp_path / "out"
    flags = ["--serve-for", "0s"] if encrypted else []
    command("files", "send", source, topic, "--config", sender, *flags)
    with contextlib.ExitStack() as stack:
        if encrypted:
            serve = [*ACKLINE, "keys", "serve", topic, "--config", sender]
            stack.enter_context(running(serve, tmp_path))
        # Two of its threads would race to make each folder.
        download = ("DataFileDownloadDirectory", out, receiver, topic, "--n_threads", "1")
        stack.enter_context(openmsistream(*download))
        expected = tree(source)
        eventually(lambda: tree(out) == expected, 150)
    assert (b"_notes.txt_chunk_1_of_1" in stored_keys(tmp_path, topic)) != encrypted


PROGRAM = """
    import pathlib, re
    from confluent_kafka import TopicPartition
    from {module} import OpenMSIStreamConsumer

    args, kwargs = OpenMSIStreamConsumer.get_consumer_args_kwargs(pathlib.Path(sys.argv[1]))
    starts = [TopicPartition(sys.argv[2], partition, 1) for partition in range(3)]
    consumer = OpenMSIStreamConsumer(
        *args, **kwargs, starting_offsets=starts, filepath_regex=re.compile(r"(?!a_b).*\\.(txt|csv)")
    )
    consumer.subscribe([sys.argv[2]])
    seen = 0
    while seen < 4:
        if (message := consumer.get_next_message(0.1)) is None:
            continue
        seen += 1
        c = message.value()
        [done] = consumer.commit(message, asynchronous=False)
        print(
            "got", message.key(), message.topic(), message.partition(), message.offset(),
            message.timestamp(), message.headers(), message.error(), done.offset, done.error,
            consumer.message_consumed_before(message), c.filename, c.filepath, c.relative_filepath,
            c.subdir_str, c.filename_append, c.file_hash, c.chunk_hash, c.chunk_i, c.n_total_chunks,
            c.chunk_offset_read, c.chunk_offset_write, c.chunk_size, c.data, c.file_mtime, c.rootdir,
            c.msg_key,
        )
    consumer.close()
"""


def test_a_consumer_program_gives_the_same_with_either_import(tmp_path, topic):
    files.send(plant(tmp_path / "source", FILES), topic, config=config(tmp_path), settle=0)
    outputs = []
    for module in ("openmsistream.kafka_wrapper", "ackline.files"):
        done = run_script(PROGRAM.format(module=module), str(config(tmp_path)), topic)
        assert done.returncode == 0, done.stderr
        outputs.append(sorted(line for line in done.stdout.splitlines() if line.startswith("got")))
    assert len(outputs[0]) == 4
    assert outputs[0] == outputs[1]


def test_heartbeats_have_the_keys_and_fields_of_openmsistreams(tmp_path, topic, fresh):
    beats, lab = fresh("kafka"), config(tmp_path)
    lab.write_text(
        lab.read_text() + "\n[heartbeat]\nkey.serializer = StringSerializer\n"
        "value.serializer = StringSerializer\n"
    )
    source = plant(tmp_path / "source", {"scan.csv": 3000})

    def heard(program):
        with ackline.Reader(beats) as reader:
            return [one.json() for one in reader if one.key == f"{program}_heartbeat".encode()]

    def flags(name):
        beating = ["--heartbeat_topic_name", topic_of(beats), "--heartbeat_interval_secs", "1"]
        return [*beating, "--heartbeat_program_id", name]

    own = {"config": lab, "heartbeat": topic_of(beats)}
    files.send(source, topic, heartbeat_id="our-up", **own)
    files.receive(topic, tmp_path / "ours", heartbeat_id="our-down", **own)
    with (
        openmsistream("DataFileUploadDirectory", source, lab, topic, *flags("up")),
        openmsistream("DataFileDownloadDirectory", tmp_path / "out", lab, topic, *flags("down")),
    ):
        eventually(lambda: heard("up") and heard("down"), 150)
    for program in ("up", "down"):
        [ours], theirs = heard(f"our-{program}"), heard(program)[0]
        assert set(ours) == set(theirs), json.dumps(theirs)
        assert datetime.fromisoformat(ours["timestamp"]) < datetime.fromisoformat(
            theirs["timestamp"]
        )
    assert (
        heard("our-up")[0]["n_bytes_produced"] == heard("our-down")[0]["n_bytes_processed"] == 3000
    )
