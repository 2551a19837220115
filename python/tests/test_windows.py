import asyncio
import math
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import ackline

START = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=1)


def at(seconds):
    return START + timedelta(seconds=seconds)


def write(address, seconds, key=None):
    with ackline.Writer(address) as writer:
        for second in seconds:
            writer.submit({"n": second, "at": at(second)}, key=key, time=at(second))


@pytest.mark.parametrize("back_end", ["embedded", "kafka"])
def test_a_window_is_a_table_in_time_order_and_a_refresh_fills_its_gap(fresh, back_end):
    address = fresh(back_end)
    write(address, [3, 0, 9, 1])
    first = ackline.window(address, at(0), at(4), time_field="at", sample_rate=1)
    assert (first.verdict, first.gaps) == ("partial", [(at(2), at(3))])
    assert first.covered == [(at(0), at(2)), (at(3), at(4))]

    write(address, [2])
    second = first.refresh()
    assert (second.verdict, len(first), second[-1].time) == ("complete", 3, at(3))
    table = second.to_arrow(time=True)
    assert table["n"].to_pylist() == [0, 1, 2, 3]
    assert table["time"].to_pylist() == [at(n) for n in range(4)]


def test_requiring_completeness_raises_with_the_data_and_segments_limit_what_is_expected():
    write("s", [0, 1], key="a")
    required = {"sample_rate": 1, "expect_keys": ["a"], "require_complete": True}
    with pytest.raises(ackline.PartialWindowError, match="2 slots are missing") as raised:
        ackline.window("s", at(0), at(4), **required)
    partial = raised.value.window
    assert (len(partial), partial.gaps_by_key) == (2, {"a": [(at(2), at(4))]})
    assert partial.timeline(4) == "██\u00d7\u00d7"
    assert partial._repr_html_().count(", gap</title>") == 64
    assert len(ackline.window("s", at(0), at(4), segments=[(at(1), at(2))], **required)) == 1


def test_a_notebook_shows_a_name_as_text(tmp_path):
    address = f"file://{tmp_path}/<i>/s"
    write(address, [0])
    page = ackline.window(address, at(0), at(1))._repr_html_()
    assert "&lt;i&gt;" in page
    assert "<i>" not in page


def test_consecutive_windows_resume_and_hand_over_late_messages_apart():
    write("s", range(6))
    with ackline.windows("s", at(0.5), at(6), every=2) as series:
        first = next(series)
    assert next(series, None) is None
    write("s", [1])
    rest = list(ackline.windows("s", until=at(6), every=2, after=first.cursor))
    assert [window.since for window in [first, *rest]] == [at(0), at(2), at(4)]
    assert [[event.offset for event in window.late] for window in rest] == [[6], []]


def test_channels_are_tables_in_which_nan_and_null_rows_are_ordinary():
    rows = '[null, {"time": 1400000000.5, "snr": NaN}, {"time": 1400000001.5, "snr": 8}]'
    with ackline.Writer("s") as writer:
        writer.send(f'{{"time": 1400000001.5, "features": {{"H1:A": {rows}, "H1:B": [null]}}}}')
    window = ackline.window(
        "s", "gps:1400000000", "gps:1400000001", time_field="time", time_unit="gps"
    )
    [(name, channel)] = window.channels().items()
    [snr] = channel.to_arrow()["snr"].to_pylist()
    assert (name, math.isnan(snr), len(window)) == ("H1:A", True, 0)


async def test_a_cancelled_wait_loses_no_window():
    write("s", [0])
    live = {"every": 1, "sample_rate": 1, "latency_timeout": "1d"}
    async with ackline.aio.windows("s", at(0), **live) as series:
        assert len(await anext(series)) == 1
        for _ in range(3):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(series), 0.05)
        write("s", [1])
        second = await anext(series)
    assert (second.since, second.verdict) == (at(1), "complete")
    assert len(await (await ackline.aio.window("s", at(0), at(2))).refresh()) == 2


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"since": at(1), "until": at(0)}, ackline.UsageError, "not after its start"),
        ({"since": "soon"}, ackline.UsageError, "not a time"),
        ({"time_field": "when"}, ackline.DataError, "no field `when`"),
        ({"time_feild": "at"}, ackline.UsageError, "time_feild"),
        ({"sample_rate": 1, "expect_keys": "a"}, ackline.WrongTypeError, "a list"),
        ({"max_bytes": "1kB"}, ackline.TooLargeError, "size limit"),
    ],
)
def test_bad_input_names_its_cause(arguments, error, cause):
    write("s", [0, 1])
    with pytest.raises(error, match=cause):
        ackline.window("s", **{"since": at(0), "until": at(2)} | arguments)


def test_a_queue_is_refused(sqs):
    with pytest.raises(ackline.UnsupportedError, match="a queue has no"):
        ackline.window(sqs, at(0), at(1))


def test_the_detector_example_shows_its_outage():
    example = Path(__file__).parents[2] / "examples" / "detector.py"
    lines = subprocess.check_output([sys.executable, example], text=True).splitlines()
    assert len(lines) == 5
    assert all("partial" in line and "\u00d7" * 8 in line for line in lines[2:4])
    assert any("complete" in line for line in lines)
