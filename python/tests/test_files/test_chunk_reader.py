"""`ChunkReader`."""

import json
import re
import struct

import confluent_kafka
import pytest
from confluent_kafka.serialization import StringDeserializer
from support import eventually

import ackline
from ackline import files
from ackline.files import ChunkReader, TopicPartition

from .lab import ACKLINE, config, plant, provision, running, topic_of

NAMES = ["in.csv", "sub/in.csv", "sub/x.raw"]


def send(folder, address, names=NAMES, **options):
    """One chunk for each name, in this order."""
    for name in names:
        subdir = name.rpartition("/")[0]
        path = plant(folder / "source", {name: name.encode()}) / name
        files.send(path, address, prefix=subdir, settle=0, again=True, **options)


def take(reader, count):
    return [reader.get_next_message(60) for _ in range(count)]


def paths(messages):
    return [str(message.value().relative_filepath) for message in messages]


def passed(**options):
    """The paths that pass, up to a last message that no filter can judge."""
    ackline.Writer("s").send(b"end")
    with ChunkReader("s", **options) as reader:
        return paths(iter(lambda: m if (m := reader.get_next_message(60)).key() else None, None))


def uncommitted(address, group="g"):
    with ackline.Reader(address, group=group, peek=True) as reader:
        return [message.offset for message in reader]


def test_several_topics_are_read_and_only_commits_move_the_group(tmp_path, fresh):
    addresses = [fresh("kafka", shards=1), fresh("kafka", shards=1)]
    topics = [topic_of(address) for address in addresses]
    for address in addresses:
        send(tmp_path, address)
    group = f"g-{topics[0]}"
    reader = ChunkReader.from_file(config(tmp_path), group_id=group, session_timeout_ms=7000)
    reader.subscribe(topics)
    messages = {(one.topic(), one.offset()): one for one in take(reader, 6)}
    assert reader.get_next_message(0.05) is None
    assert uncommitted(addresses[0], group) == [0, 1, 2]
    done = reader.commit(messages[topics[0], 1], asynchronous=False)
    assert done == [TopicPartition(topics[0], 0, 2)]
    assert uncommitted(addresses[0], group) == [2]
    assert reader.commit(offsets=[confluent_kafka.TopicPartition(topics[1], 0, 1)]) is None
    reader.close()
    assert uncommitted(addresses[1], group) == [1, 2]


def test_readers_from_one_set_of_arguments_share_a_group_and_survive_a_rebalance(tmp_path, fresh):
    address = fresh("kafka", shards=2)
    with ackline.Writer(address) as writer:
        writer.send_many([ackline.Record("x", key=str(n)) for n in range(20)])
    args, kwargs = ChunkReader.get_consumer_args_kwargs(config(tmp_path), value_deserializer=bytes)
    with ChunkReader(*args, **kwargs) as first, ChunkReader(*args, **kwargs) as second:
        first.subscribe([topic_of(address)])
        last = {message.partition(): message for message in take(first, 20)}
        second.subscribe([topic_of(address)])
        moved = second.get_next_message(100).partition()
        assert first.commit(last[moved], asynchronous=False)[0].error is not None
        offsets = [TopicPartition(topic_of(address), moved, 1)]
        assert first.commit(offsets=offsets, asynchronous=False)[0].error is not None
        assert first.commit(last[1 - moved], asynchronous=False)[0].error is None


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("sub", NAMES[1:]), ("in.csv", NAMES[:1]), (re.compile(r"(?!.*\.CSV)", re.I), NAMES[2:])],
)
def test_the_path_pattern_matches_from_the_start(tmp_path, pattern, expected):
    send(tmp_path, "s")
    assert passed(filepath_regex=pattern) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, NAMES[2:]),
        ({"restart_at_beginning": True}, NAMES[1:]),
        ({"restart_at_beginning": True, "filter_new_message_keys": True}, NAMES[1:2]),
        ({"restart_at_beginning": True, "starting_offsets": []}, NAMES),
        ({"group": "new", "starting_offsets": [TopicPartition("s", 0, 3)]}, NAMES[1:2]),
    ],
)
def test_the_key_pattern_applies_to_what_was_consumed_before(tmp_path, options, expected):
    send(tmp_path, "s")
    with ChunkReader("s", group="g") as reader:
        reader.commit(take(reader, 2)[1])
    assert passed(**{"group": "g", "message_key_regex": "sub_in"} | options) == expected


def test_a_replay_knows_what_was_consumed_and_never_moves_the_group_back(tmp_path):
    send(tmp_path, "s")
    with ChunkReader("s", group="g") as reader:
        reader.commit(take(reader, 2)[1])
    with ChunkReader("s", group="g", restart_at_beginning=True) as reader:
        messages = take(reader, 3)
        assert [reader.message_consumed_before(one) for one in messages] == [True, True, False]
        reader.commit(messages[0], asynchronous=False)
    assert uncommitted("s") == [2]


def test_automatic_commits_leave_out_the_message_in_hand(tmp_path):
    send(tmp_path, "s")
    with ChunkReader("s", group="g", enable_auto_commit=True) as reader:
        take(reader, 2)
    assert uncommitted("s") == [1, 2]


def test_what_is_no_sound_chunk_passes_every_filter_as_bytes_with_a_warning(tmp_path, caplog):
    send(tmp_path, "good", ["up/in.csv"])
    with ackline.Reader("good") as reader:
        good = next(reader).value
    corrupt, escaping = good.replace(b"up/in.csv", b"up/in.csV"), good.replace(b"\xa2up", b"\xa2..")
    with ackline.Writer("s") as writer:
        for value in (b"junk", corrupt, escaping, None):
            writer.send(ackline.Record(value, key=b"\xff"))
    patterns = {"filepath_regex": "none", "message_key_regex": "none"}
    with ChunkReader("s", filter_new_message_keys=True, **patterns) as reader:
        messages = take(reader, 4)
    assert [one.value() for one in messages] == [b"junk", corrupt, escaping, None]
    for message, cause in zip(
        messages, ["not a file's chunk", "corrupt", "inside", "None"], strict=True
    ):
        assert cause in str(message.error())
    assert caplog.text.count("passes message_key_regex") == 4
    assert caplog.text.count("passes filepath_regex") == 4


@pytest.mark.parametrize(
    ("decoder", "stored", "value"),
    [
        ("StringDeserializer", "μ", "μ"),
        ("IntegerDeserializer", struct.pack(">i", -7), -7),
        ("DoubleDeserializer", struct.pack(">d", 0.5), 0.5),
        (json.loads, {"a": 1}, {"a": 1}),
        (bytes.decode, "μ", "μ"),
        (StringDeserializer("utf_16"), "μ".encode("utf_16"), "μ"),
        (lambda data, context: (context.topic, context.field), "", ("s", "value")),
    ],
)
def test_another_decoder_can_be_asked_for(decoder, stored, value):
    ackline.Writer("s").send(stored)
    with ChunkReader("s", value_deserializer=decoder) as reader:
        assert reader.get_next_message(60).value() == value


def test_a_message_that_an_interrupt_kept_from_the_program_comes_next():
    ackline.Writer("s").send_many(["a", "b"])
    interrupts = [KeyboardInterrupt()]

    def decode(data):
        if interrupts:
            raise interrupts.pop()
        return data

    with ChunkReader("s", value_deserializer=decode) as reader:
        with pytest.raises(KeyboardInterrupt):
            reader.get_next_message(60)
        assert [message.value() for message in take(reader, 2)] == [b"a", b"b"]


def test_without_its_key_a_message_is_handed_over_undecrypted_and_comes_again(tmp_path, kafka):
    topic = topic_of(kafka)
    sender, receiver = provision(tmp_path, f"up-{topic}", f"down-{topic}")
    send(tmp_path, topic, ["in.csv"], config=sender, serve_for=0)
    options = {"group_id": topic, "enable_auto_commit": True, "filepath_regex": "in"}
    with ChunkReader.from_file(receiver, max_initial_wait_per_decrypt=0.2, **options) as reader:
        reader.subscribe([topic])
        sealed = reader.get_next_message(60)
        assert sealed.undecrypted and "has not come" in str(sealed.error())
        assert b"in.csv" not in sealed.key() + sealed.value()
        assert reader.get_next_message(0) is None
    with (
        running([*ACKLINE, "keys", "serve", topic, "--config", sender], tmp_path),
        ChunkReader.from_file(receiver, **options) as reader,
    ):
        reader.subscribe([topic])
        message = reader.get_next_message(100)
        assert not message.undecrypted
        assert message.value().data == message.value.data == b"in.csv"
        assert message.key() == message.key == "_in.csv_chunk_1_of_1"
        assert message.offset() == message.offset == 0
        reader.commit(message)
    eventually(lambda: uncommitted(kafka, topic) == [])


@pytest.mark.parametrize("allowed", [False, True])
def test_a_node_takes_plaintext_only_when_told_to(tmp_path, kafka, allowed):
    [receiver] = provision(tmp_path, f"down-{topic_of(kafka)}")
    send(tmp_path, kafka, ["in.csv"])
    with ChunkReader.from_file(receiver, treat_undecryptable_as_plaintext=allowed) as reader:
        reader.subscribe([topic_of(kafka)])
        message = reader.get_next_message(60)
    assert isinstance(message.value(), files.Chunk) == allowed != message.undecrypted


def test_mistakes_are_named_and_no_secret_is_shown(tmp_path):
    args, kwargs = ChunkReader.get_consumer_args_kwargs(config(tmp_path), sasl_password="hunter2")
    assert "hunter2" not in repr((args, kwargs, ChunkReader(*args, **kwargs)))
    send(tmp_path, "s", ["in.csv"])
    with ChunkReader("s") as reader:
        message = reader.get_next_message(60)
        for call, cause in [
            (lambda: ChunkReader().get_next_message(0), "subscribe"),
            (lambda: ChunkReader(filepath_regex="("), "not a regular expression"),
            (lambda: ChunkReader(value_deserializer="Avro"), "StringDeserializer"),
            (lambda: ChunkReader.from_file(tmp_path / "missing"), "cannot read"),
            (
                lambda: ChunkReader.from_file(config(tmp_path), nonsense=1).subscribe("t"),
                "nonsense",
            ),
            (lambda: reader.subscribe(["s"], on_assign=print), "restart_at_beginning"),
            (lambda: reader.commit(), "either"),
            (lambda: reader.commit(message, []), "either"),
            (lambda: reader.commit(offsets=[TopicPartition("s", 0, 9)]), "come only to 1"),
        ]:
            with pytest.raises(ValueError, match=cause):
                call()
    with pytest.raises(ackline.ClosedError):
        reader.get_next_message(0)
