import datetime as dt
import json
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import fill, numbers, run_script, values

import ackline


def batch_of(*rows, **options):
    with ackline.Writer("s") as writer:
        writer.send_many(rows, **options)
    return ackline.Reader("s").read_all()


def test_a_table_feeds_each_library_with_large_integers_exact():
    big = 2**53 + 1
    batch = batch_of({"id": big, "tags": [big, None]}, {"late": "x"})
    table = batch.to_arrow()
    rows = [{"id": big, "tags": [big, None], "late": None}, {"id": None, "tags": None, "late": "x"}]
    assert isinstance(table, pa.Table)
    assert (
        table.to_pylist() == pl.DataFrame(table).to_dicts() == batch.to_polars().to_dicts() == rows
    )
    assert duckdb.sql('select max(id), count(late) from "table"').fetchall() == [(big, 1)]
    frame = batch.to_pandas()
    assert (int(frame["id"][0]), int(frame["tags"][0][0])) == (big, big)


def test_tables_need_no_other_library():
    fill("s", 3)
    result = run_script("""
        sys.modules.update(pyarrow=None, pandas=None, numpy=None, polars=None, duckdb=None)
        import ackline
        table = ackline.Reader("s").to_arrow()
        print(table, len(table), table.num_columns, table.column_names)
        with ackline.Writer("copy") as writer:
            writer.send_many(table)

        del sys.modules["polars"], sys.modules["duckdb"]
        import duckdb, polars
        print(polars.DataFrame(table)["n"].sum(), duckdb.sql('select sum(n) from "table"').fetchall())
    """)
    assert result.stdout == "<ackline.Table of 3 rows: n: Int64> 3 1 ['n']\n3 [(3,)]\n", (
        result.stderr
    )
    assert values("copy") == values("s")


def test_keys_times_and_headers_come_on_request_and_never_replace_a_field():
    batch = batch_of(
        {"time": 1517616000, "k": "a"}, key_field="k", time_field="time", headers={"h": 1}
    )
    with pytest.raises(ackline.DataError, match="two columns would be called `time`"):
        batch.to_arrow(time=True)
    assert batch.to_arrow(fields=["k"], key=True, time="sent", headers=True).to_pylist() == [
        {
            "k": "a",
            "key": "a",
            "sent": dt.datetime(2018, 2, 3, tzinfo=dt.UTC),
            "headers": [{"name": "h", "value": "1"}],
        }
    ]


@pytest.mark.parametrize(
    "schema",
    [
        pa.schema({"on": pa.date32(), "price": pa.decimal128(9, 2), "name": pa.string()}),
        pl.Schema({"on": pl.Date, "price": pl.Decimal(9, 2), "name": pl.String}),
    ],
    ids=["pyarrow", "polars"],
)
def test_a_schema_fixes_the_types_and_what_it_leaves_out_is_told(schema):
    row = {"on": dt.date(2018, 2, 3), "price": Decimal("0.10"), "name": "a"}
    with pytest.warns(ackline.TableWarning, match="extra") as caught:
        assert batch_of(row | {"extra": 1}).to_arrow(schema=schema).to_pylist() == [row]
    assert caught[0].filename == __file__
    with pytest.raises(ackline.DataError, match="offset 1 of shard 0: field `price`"):
        batch_of(row | {"price": 0.123}).to_arrow(schema=schema)


def test_a_field_that_changes_type_is_kept_as_json_with_a_warning():
    batch = batch_of({"v": 1}, {"v": "1"})
    with pytest.warns(ackline.TableWarning, match="`v`"):
        table = batch.to_arrow()
    assert table["v"].to_pylist() == list(batch.to_pandas()["v"]) == ["1", '"1"']


def test_a_readers_tables_keep_their_columns():
    batch_of({"a": 1, "b": "x"}, {"a": 2})
    first, second = (batch.to_arrow() for batch in ackline.Reader("s").batches(1))
    assert pa.concat_tables([first, second])["b"].to_pylist() == ["x", None]


def test_a_value_that_is_no_object_is_named_or_lands_in_a_data_column():
    batch = batch_of({"a": 1}, "plain text")
    with pytest.raises(ackline.DataError, match="s: the message at offset 1 of shard 0"):
        batch.to_arrow()
    assert batch.to_arrow(data=True).to_pydict() == {"a": [1, None], "data": [None, "plain text"]}


@pytest.mark.parametrize("options", [{"feilds": []}, {"fields": "a"}, {"schema": {"a": int}}])
def test_a_wrong_table_option_is_refused(options):
    with pytest.raises(ackline.UsageError, match=next(iter(options))):
        batch_of({"a": 1}).to_arrow(**options)


def test_a_whole_stream_is_one_table_only_where_nothing_needs_an_ack():
    fill("s", 0)
    assert ackline.Reader("s").to_arrow(fields=["n"]).shape == (0, 1)
    for _ in range(3):
        fill("s", 50_000)
    assert ackline.Reader("s").to_arrow()["n"].to_pylist() == list(range(50_000)) * 3
    with pytest.raises(ackline.UsageError, match="read_all"):
        ackline.Reader("s", group="g").to_arrow()


COLUMNS = {"n": list(range(10_000)), "at": [dt.datetime(2018, 2, 3)] * 10_000}


@pytest.mark.parametrize(
    "make",
    [
        lambda: pa.table(COLUMNS),
        lambda: pa.record_batch(COLUMNS),
        lambda: pa.table(COLUMNS).to_reader(max_chunksize=999),
        lambda: pd.DataFrame(COLUMNS),
        lambda: pd.DataFrame(COLUMNS).sample(frac=1, random_state=1).sort_values("n"),
        lambda: pl.DataFrame(COLUMNS),
        lambda: duckdb.from_arrow(pa.table(COLUMNS)),
    ],
    ids=["table", "batch", "reader", "pandas", "pandas sorted", "polars", "duckdb"],
)
def test_send_many_takes_each_librarys_table(make):
    with ackline.Writer("s") as writer:
        receipts = writer.send_many(make(), key_field="n", time_field="at", headers={"h": "v"})
    batch = ackline.Reader("s").read_all()
    assert (receipts.stored, numbers(batch)) == (10_000, COLUMNS["n"])
    last = batch[-1]
    assert last.json() == {"n": 9999, "at": "2018-02-03T00:00:00"}
    assert (last.key, last.time.date(), last.header("h")) == (b"9999", dt.date(2018, 2, 3), b"v")


def test_a_series_and_a_batch_are_sent_as_their_items():
    with ackline.Writer("s") as writer, ackline.Writer("copy") as copy:
        writer.send_many(pl.Series(["a"]), key="k")
        writer.send_many(pd.Series(["b"]))
        copy.send_many(ackline.Reader("s").read_all())
    assert [(m.value, m.key) for m in ackline.Reader("copy")] == [(b"a", b"k"), (b"b", None)]


def test_a_bad_row_of_a_table_is_named_and_the_rows_before_it_are_sent():
    table = pa.table({"x": [1.0] * 5000 + [float("inf"), 2.0]})
    with ackline.Writer("s") as writer:
        with pytest.raises(ackline.DataError, match="the row at index 5000: field `x`") as caught:
            writer.send_many(table)
        with pytest.raises(ackline.UsageError, match="no column `y`"):
            writer.send_many(table, key_field="y")
    assert len(caught.value.receipts) == 5000
    assert [json.loads(value) for value in values("s")] == [{"x": 1.0}] * 5000
