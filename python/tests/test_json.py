import collections
import dataclasses
import datetime as dt
import enum
import json
import random
import struct
import uuid
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest
from support import values

import ackline


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


@dataclasses.dataclass
class Point:
    x: int
    on: dt.date


def written(value, **options):
    with ackline.Writer("s", **options) as writer:
        writer.send(value)
    return values("s")[-1].decode()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (dt.date(2018, 2, 3), '"2018-02-03"'),
        (dt.datetime(2018, 2, 3, 4, 5, tzinfo=dt.UTC), '"2018-02-03T04:05:00+00:00"'),
        (dt.time(12, 30), '"12:30:00"'),
        (dt.timedelta(seconds=-100), '"-PT100S"'),
        (dt.timedelta(0), '"PT0S"'),
        (Decimal("12345678901234567890.10"), "12345678901234567890.10"),
        (Decimal("1E+3"), "1E+3"),
        (uuid.UUID(int=1), '"00000000-0000-0000-0000-000000000001"'),
        (-(10**30), "-1" + "0" * 30),
        (np.int8(-3), "-3"),
        (np.uint64(2**64 - 1), str(2**64 - 1)),
        (np.float32(0.1), "0.1"),
        (np.float64(0.1), "0.1"),
        (np.bool_(True), "true"),
        (np.str_("a"), '"a"'),
        (np.datetime64("2018-02-03T00:00:00.000000001"), '"2018-02-03T00:00:00.000000001"'),
        (np.datetime64("NaT", "s"), "null"),
        (np.timedelta64(1500, "ns"), '"PT0.0000015S"'),
        (np.array([5]), "[5]"),
        (np.array(5), "5"),
        (np.array([[0.1], [2]], dtype="f4"), "[[0.1],[2.0]]"),
        (np.array(["2018-02-03"], dtype="M8[ns]"), '["2018-02-03T00:00:00.000000000"]'),
        (pd.Timestamp("2018-02-03 00:00:00.000000001"), '"2018-02-03T00:00:00.000000001"'),
        (pd.Timedelta(1001), '"PT0.000001001S"'),
        ([pd.NaT, pd.NA], "[null,null]"),
        ((Colour.RED, Level.HIGH, True), '["red",3,true]'),
        (Point(1, dt.date(2018, 2, 3)), '{"x":1,"on":"2018-02-03"}'),
        (collections.OrderedDict(b=1, a=2), '{"b":1,"a":2}'),
        (MappingProxyType({1: 2, None: 3, Colour.RED: 4}), '{"1":2,"null":3,"red":4}'),
        ('"\\\n\x00é', '"\\"\\\\\\n\\u0000é"'),
    ],
    ids=lambda value: type(value).__name__,
)
def test_usual_values_are_written_exactly(value, text):
    assert written({"v": value}) == f'{{"v":{text}}}'


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (float("nan"), "JSON cannot hold NaN"),
        (np.float32("inf"), "JSON cannot hold inf"),
        (Decimal("-Infinity"), "JSON cannot hold -Infinity"),
        (Decimal("sNaN"), "JSON cannot hold sNaN"),
        (b"bytes", "type bytes. Decode it"),
        ({1}, "type set. Give it as a list"),
        (1j, "type complex"),
        (np.complex64(1j), "type complex64"),
        (object(), "type object"),
        (Point, "type type"),
        ("\ud800", "the text has a lone surrogate"),
        ({1: "a", "1": "b"}, "two fields would be called `1`"),
        ({(1, 2): "a"}, "a field's name must be"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_json_cannot_hold_is_refused_with_its_field(value, text):
    with pytest.raises(ackline.DataError) as caught:
        written({"order": {"lines": [0, value]}})
    assert str(caught.value).startswith("field `order.lines[1]`: ")
    assert text in str(caught.value)
    assert values("s") == []


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value


def test_nesting_has_a_limit_that_can_be_raised():
    assert written(nested(128)) == "[" * 128 + "]" * 128
    circle = {}
    circle["self"] = circle
    for value in (nested(129), circle):
        with pytest.raises(ackline.DataError, match=r"128 levels \(max_depth\)"):
            written(value)
    assert len(written(nested(1000), max_depth=1000)) == 2000


def test_a_value_that_repeats_itself_without_end_is_refused_at_the_size_limit():
    value = ["x"]
    for _ in range(100):
        value = [value, value]
    with pytest.raises(ackline.TooLargeError):
        written(value, max_message="64KiB")


def test_parsing_gives_what_the_standard_library_gives():
    rng = random.Random(1)
    floats = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(2000)]
    texts = [json.dumps({f"name{n}": value}) for n, value in enumerate(floats)]
    texts += [repr(rng.random() * 10 ** rng.randrange(-9, 18)) for _ in range(2000)]
    texts += [str(2**bits + step) for bits in (53, 63, 64, 200) for step in (-1, 0, 1)]
    texts += [str(-(2**63)), str(-(2**63) - 1), "-0", "-0.0", "1e999", "NaN", "1.0", "1E2"]
    texts += [
        '"\\ud83d\\ude00"',
        '"\\ud800"',
        '{"a":1,"a":2}',
        '{"\\u0061":[]}',
        " [ ] ",
        "\ufeff{}",
    ]
    texts += [json.dumps(nested(300))]
    with ackline.Writer("s") as writer:
        writer.send_many(texts)
    parsed = [repr(message.json()) for message in ackline.Reader("s")]
    assert parsed == [repr(json.loads(text.encode())) for text in texts]


@pytest.mark.parametrize("value", [b"", b"{", b"1 2", b"\xff", b"[" * 100_000], ids=len)
def test_a_value_that_is_not_json_is_named(value):
    with ackline.Writer("s") as writer:
        writer.send_many([None, value])
    null, message = ackline.Reader("s")
    assert null.json() is None
    with pytest.raises(ackline.DataError, match="s: the message at offset 1 .* is not JSON"):
        message.json()
