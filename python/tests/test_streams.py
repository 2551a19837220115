import pickle

import pytest
from support import fill, numbers, unacked, values

import ackline


def test_a_stream_is_made_described_moved_trimmed_and_deleted():
    stream = ackline.Stream("s")
    stream.create(max_age="7d", max_bytes="1GiB")
    stream.create(exist_ok=True)
    fill(stream, 10)
    stream.seek("g", offsets={0: 4})
    info = stream.info()
    assert (info.messages, info.shards, info.groups["g"].lag) == (
        10,
        [ackline.ShardInfo(0, 0, 10)],
        6,
    )
    trimmed = stream.trim(last=2)
    assert (trimmed.messages, trimmed.held_by, unacked("s")) == (4, "g", [4, 5, 6, 7, 8, 9])
    assert stream.trim(last=2, force=True).messages == 4
    with pytest.raises(ackline.ExpiredError):
        unacked("s")
    stream.delete_group("g")
    assert (stream.info().groups, numbers(ackline.Reader(stream))) == ({}, [8, 9])
    stream.delete()
    assert ackline.ls() == []


def test_a_seek_needs_a_place():
    fill("s", 1)
    with pytest.raises(ackline.UsageError, match="needs one of"):
        ackline.Stream("s").seek("g")


def test_damage_is_reported_and_can_be_repaired(folder):
    with ackline.Writer("s") as writer:
        for value in (b"first", b"second", b"third"):
            writer.send(value)
    (segment,) = (folder / "s").glob("*.seg")
    segment.write_bytes(segment.read_bytes().replace(b"second", b"sec0nd"))
    with pytest.raises(ackline.CorruptError):
        values("s")
    (damage,) = ackline.Stream("s").verify().damage
    assert (damage.offsets, damage.repaired) == (range(1, 2), False)
    assert ackline.Stream("s").repair().damage[0].repaired
    assert values("s") == [b"first", b"third"]


def test_a_path_is_a_folder_whatever_its_letters(tmp_path):
    path = tmp_path / "a b?c%20#@é" / "orders"
    fill(path, 1)
    assert (len(values(path)), path.is_dir()) == (1, True)


def test_options_come_from_a_file_the_address_a_dict_or_keywords_in_rising_order(tmp_path):
    config = tmp_path / "config"
    config.write_text(f"dir={tmp_path / 'file'}\n")
    address = f"s?dir={tmp_path / 'address'}"
    given = {"options": {"dir": tmp_path / "dict"}, "dir": tmp_path / "keyword"}
    for count, winner in enumerate(["file", "address", "dict", "keyword"]):
        options = dict(list(given.items())[: max(0, count - 1)])
        ackline.Stream(address if count else "s", config=config, **options).create()
        assert (tmp_path / winner / "s").is_dir()


def test_a_stream_can_be_pickled_and_an_open_end_says_why_it_cannot(tmp_path):
    stream = ackline.Stream("s", dir=tmp_path, retry=ackline.RetryPolicy(max_attempts=2))
    fill(pickle.loads(pickle.dumps(stream)), 1)
    assert len(values(tmp_path / "s")) == 1
    for end in (ackline.Reader(stream), ackline.Writer(stream)):
        with end, pytest.raises(ackline.UsageError, match=r"Pass an ackline\.Stream"):
            pickle.dumps(end)


@pytest.mark.parametrize(
    "options", [{"max_attempts": 0}, {"base_delay": -1}, {"max_delay": None}, {"factor": 0.5}]
)
def test_a_wrong_retry_policy_is_refused(options):
    with pytest.raises(ackline.UsageError, match=next(iter(options))):
        ackline.RetryPolicy(**options)


def test_reprs_say_what_and_where():
    with ackline.Writer("s") as writer:
        pending = writer.submit("abc")
        receipts = writer.send_many(["d"])
    with ackline.Reader("s", group="g") as reader:
        batch = reader.read_all()
        batch.ack()
        shown = [ackline.Stream("s"), writer, pending, pending.result(), receipts, reader, batch]
        assert list(map(repr, [*shown, batch[0]])) == [
            "<ackline.Stream s>",
            "<ackline.Writer s, closed>",
            "<ackline.Pending s, done>",
            "<ackline.Receipt stored shard=0 offset=0>",
            "<ackline.Receipts 1 stored>",
            "<ackline.Reader s group='g'>",
            "<ackline.Batch s, 2 messages>",
            "<ackline.Message s shard=0 offset=0, 3 bytes>",
        ]
