import asyncio
import math
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from support import eventually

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


def test_a_cursor_is_refused_with_another_event_time():
    write("s", range(4))
    with ackline.windows("s", at(0), every=2, time_field="at") as series:
        cursor = next(series).cursor
    for other in [{}, {"time_field": "n"}, {"time_header": "at"}]:
        with pytest.raises(ackline.CursorError, match="another event time"):
            ackline.windows("s", every=2, after=cursor, **other)


def write_times(*times):
    with ackline.Writer("s") as writer:
        writer.send_many({"t": time} for time in times)


def test_days_can_begin_at_a_local_midnight():
    write_times("2018-02-03 07:59:59", "2018-02-03 00:00:00 -0800", "2018-02-04T08:00Z")
    start, day = "2018-02-03T00:00-08:00", np.timedelta64(1, "D")
    local = {"until": "2018-02-05T08:00Z", "every": day, "origin": start, "time_field": "t"}
    first, second = ackline.windows("s", start, **local)
    assert [[event.offset for event in window] for window in (first, second)] == [[1], [2]]
    [resumed] = ackline.windows("s", after=first.cursor, **local)
    assert (resumed.since, resumed.until) == (second.since, second.until)


def test_a_date_in_doubt_is_an_error_if_it_may_belong_and_is_shown_if_not(caplog):
    write_times("01/31/2018 10:00", "02/03/2018 10:00")
    for day in [("2018-02-03", "2018-02-04"), ("2018-03-02", "2018-03-03")]:
        with pytest.raises(ackline.DataError, match=r"swapped.*time_format"):
            ackline.window("s", *day, time_field="t")
    told = {"time_field": "t", "time_format": "%m/%d/%Y %H:%M"}
    assert len(ackline.window("s", "2018-02-03", "2018-02-04", **told)) == 1
    assert not caplog.text

    other = ackline.window("s", "2018-01-31", "2018-02-01", time_field="t")
    assert (len(other), other.bad) == (1, 1)
    assert "passed 1 message with no usable time" in other.reason
    assert other.reason in caplog.text


@pytest.mark.parametrize(
    ("time", "unit", "since", "until", "shown"),
    [
        (1517966773840, "ms", "1900-01-01", "2000-01-01", "2018-02-07"),
        (1517966773840, None, "1900-01-01", "2000-01-01", "2018-02-07"),
        (1201651218, "s", "2010-01-01", "2020-01-01", "2008-01-30"),
        (100, "s", 0, 5, "1970-01-01T00:01:40"),
        (100, "s", 2000, 2010, "1970-01-01T00:01:40"),
    ],
)
def test_a_window_far_from_the_data_is_empty_and_says_where_that_is(
    time, unit, since, until, shown
):
    write_times(time)
    window = ackline.window("s", since, until, time_field="t", time_unit=unit)
    assert (len(window), window.verdict) == (0, "settled")
    assert f"the times read go from {shown}" in window.reason


def test_a_narrow_window_that_gps_time_would_fill_doubts_a_stated_unit():
    write_times(1400000000)
    with pytest.raises(ackline.DataError, match="`gps`"):
        ackline.window("s", "gps:1400000000", "gps:1400000060", time_field="t", time_unit="s")


async def test_a_window_that_ends_tomorrow_says_that_it_waits(caplog):
    write("s", [0])
    waiting = asyncio.ensure_future(ackline.aio.window("s", at(0), "+1d"))
    await asyncio.to_thread(eventually, lambda: "waiting for the window's end" in caplog.text)
    assert waiting.cancel()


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
        ({"time_feild": "at"}, ackline.UsageError, "(?s)time_feild.*time_field"),
        ({"since": 2018, "until": "2019"}, ackline.UsageError, "Write a year as a date"),
        ({"time_format": "%Y"}, ackline.UsageError, "needs a field"),
        ({"origin": at(0)}, ackline.UsageError, "only consecutive"),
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
