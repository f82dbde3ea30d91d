"""A file sink's columns change when a value needs it, and plain DuckDB reads the result."""

from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.contract import Mode, Outcome, SchemaChange, TableRef
from headrace.errors import Code
from tests.connectors.filesystem.support import everything, fails, load, mark, put, read, sink, stream
from tests.connectors.filesystem.test_s3 import Lake

TYPED = [("t", "parquet"), ("t", "csv"), ("t", "jsonl"), ("t.parquet", None)]
ALL = [*TYPED, ("t.csv", None), ("t.jsonl", None)]


def small(*values):
    return pa.array(values, pa.int32())


def outcome(root, table, rows, mode=Mode.APPEND, **write):
    with sink(root, table, mode, **write) as target:
        target.commit([target.stage(stream(rows))], None)
        return target.outcome


def seen_by_duckdb(root, table, form):
    files = root / (f"t/**/*.{form}" if form else table)
    with duckdb.connect() as connection:
        return [value for (value,) in connection.execute(f"SELECT v FROM '{files}' ORDER BY id").fetchall()]


@pytest.mark.parametrize(("table", "form"), TYPED)
@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        (small(1), [2], None),
        ([1], [2.0], None),
        (small(1), [2**40], ("INTEGER", "BIGINT")),
        ([1], [2.5], ("BIGINT", "DOUBLE")),
        ([Decimal("1.5")], [Decimal("10.25")], ("DECIMAL(2,1)", "DECIMAL(4,2)")),
        (small(None), ["a"], ("INTEGER", "VARCHAR")),
        (pa.array([None], pa.string()), [42], ("VARCHAR", "BIGINT")),
    ],
)
def test_a_column_takes_the_type_that_a_value_needs(tmp_path, table, form, old, new, change):
    options = {"format": form}
    assert outcome(tmp_path, table, {"id": [1], "v": old}, options=options) == Outcome(1, 0, 0)
    changes = (SchemaChange("v", *change),) if change else ()
    assert outcome(tmp_path, table, {"id": [2], "v": new}, options=options) == Outcome(1, 0, 0, changes)
    expected = [*pa.array(old).to_pylist(), *new]
    assert read(tmp_path, table).table.sort_by("id")["v"].to_pylist() == expected
    assert seen_by_duckdb(tmp_path, table, form) == expected


@pytest.mark.parametrize(("table", "form"), [each for each in TYPED if each[1] != "csv"])
def test_nested_columns_change(tmp_path, table, form):
    old = {"id": [1], "v": [{"list": pa.array([[]], pa.list_(pa.int32()))[0], "object": "{}"}]}
    new = {"id": [2], "v": [{"list": ["a"], "object": {"x": 1}, "zip": "01"}]}
    load(tmp_path, table, old, options={"format": form})
    assert set(outcome(tmp_path, table, new, options={"format": form}).schema_changes) == {
        SchemaChange("v.list", "INTEGER[]", "VARCHAR[]"),
        SchemaChange("v.object", "VARCHAR", "STRUCT(x BIGINT)"),
        SchemaChange("v.zip", None, "VARCHAR"),
    }
    assert seen_by_duckdb(tmp_path, table, form) == [{"list": [], "object": {"x": None}, "zip": None}, *new["v"]]


@pytest.mark.parametrize(("table", "form"), TYPED)
@pytest.mark.parametrize(("old", "new"), [([2**53 + 1], [0.5]), ([1], ["a"])])
def test_a_change_that_would_lose_something_is_refused(tmp_path, table, form, old, new):
    load(tmp_path, table, {"v": old}, options={"format": form})
    before = everything(tmp_path)
    with fails(Code.LOSSY_WRITE, "'v'"):
        load(tmp_path, table, {"v": new}, options={"format": form})
    assert everything(tmp_path) == before


@pytest.mark.parametrize(("table", "form"), ALL)
def test_new_and_dropped_columns_are_reported_or_refused(tmp_path, table, form):
    options, rows = {"format": form}, {"id": [2], "new": [True]}
    load(tmp_path, table, {"id": [1], "old": ["a"]}, options=options, evolves=False)
    assert outcome(tmp_path, table, {"id": [1]}, options=options, evolves=False) == Outcome(1, 0, 0)
    before = everything(tmp_path)
    for mode in (Mode.APPEND, Mode.REPLACE):
        with fails(Code.SCHEMA_CHANGED, "'new'"):
            load(tmp_path, table, rows, mode, options=options, evolves=False)
        assert everything(tmp_path) == before
    assert outcome(tmp_path, table, rows, options=options).schema_changes == (SchemaChange("new", None, "BOOLEAN"),)
    dropped = (SchemaChange("old", "VARCHAR", None),)
    assert outcome(tmp_path, table, rows, Mode.REPLACE, options=options) == Outcome(1, 0, None, dropped)
    assert outcome(tmp_path, table, rows, Mode.REPLACE, options=options, evolves=False) == Outcome(1, 0, None)


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
def test_a_type_changes_in_the_middle_of_a_load(tmp_path, form):
    write = {"options": {"format": form}, "partition_by": ("k",)}
    load(tmp_path, "t", {"id": [1], "v": [1], "k": small(None)}, checkpoint=mark(None, "1"), **write)
    rows = pa.table({"id": [2, 3, 4], "v": [2.0, 3.5, 4.0], "k": ["007", None, "a"]})
    with sink(tmp_path, "t", **write) as target:
        tokens = [target.stage(part.to_reader(max_chunksize=1)) for part in (rows[:2], rows[2:])]
        assert target.commit(tokens, None) == 3
        assert [change.after for change in target.outcome.schema_changes] == ["DOUBLE", "VARCHAR"]
        assert target.checkpoint().version == "1"
    assert read(tmp_path, "t").table.sort_by("id")["k"].to_pylist() == [None, "007", None, "a"]
    assert seen_by_duckdb(tmp_path, "t", form) == [1, 2, 3.5, 4]


def test_a_column_that_another_run_has_filled_keeps_its_type(tmp_path):
    load(tmp_path, "t", {"v": small(None)})
    with sink(tmp_path, "t") as slow:
        token = slow.stage(stream({"v": ["a"]}))
        load(tmp_path, "t", {"v": [1]})
        with fails(Code.LOSSY_WRITE):
            slow.commit([token], None)
    assert read(tmp_path, "t").columns == {"v": [None, 1]}


def test_files_of_another_program_are_rewritten_whole(tmp_path):
    load(tmp_path, "t", {"v": [1]})
    pq.write_table(pa.table({"v": [2], "more": ["kept"]}), tmp_path / "t/other.parquet")
    load(tmp_path, "t", {"v": [2.5]})
    assert read(tmp_path, "t").table.sort_by("v").to_pydict() == {"v": [1, 2, 2.5], "more": [None, "kept", None]}


def test_an_empty_table_keeps_its_columns(tmp_path):
    load(tmp_path, "t", {"old": small()}, options={"format": "jsonl"})
    load(tmp_path, "t", {"new": [1]}, options={"format": "jsonl"})
    assert read(tmp_path, "t").columns == {"old": [None], "new": [1]}


@pytest.mark.parametrize("table", ["t.parquet", "t.jsonl"])
def test_replace_mends_a_damaged_file(tmp_path, table):
    put(tmp_path, table, "{damaged")
    assert outcome(tmp_path, table, {"id": [1]}, Mode.REPLACE) == Outcome(1, 0, None)


@pytest.mark.parametrize("table", ["t", "t.parquet"])
def test_a_column_widens_on_s3(s3_server, table):
    lake = Lake(s3_server)
    lake.load({"id": [1]}, table=table)
    lake.load({"id": [1.5]}, table=table)
    assert lake.ids(table) == [1, 1.5]
    assert lake.connector().source(TableRef(table)).schema().field("id").type == pa.float64()
