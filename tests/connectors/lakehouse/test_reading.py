"""What is skipped, and that skipping changes no row. The tables are written by their makers' libraries."""

import pickle
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.contract import ScanRequest, TableRef, Window
from headrace.errors import Code
from headrace.filters import In, IsNull
from headrace.testing.oracle import answer, multiset
from headrace.testing.projects import ScratchProject
from tests.connectors.database.stores import fails
from tests.connectors.lakehouse.support import as_tuples, where

SEVEN_YEARS = """
    SELECT DATE '2019-01-01' + i::INT AS day, strftime(day, '%Y-%m') AS month, i AS amount FROM range(2557) r(i)
"""


@pytest.mark.parametrize("layout", ["partitioned", "sorted"])
def test_one_month_of_seven_years_opens_under_a_twentieth_of_the_files(lake, tmp_path, layout):
    rows = answer(SEVEN_YEARS)
    if layout == "partitioned":
        lake.store.append("t", rows, ["month"])
    else:
        with lake.sink() as sink:
            sink.commit([sink.stage(rows[start : start + 40].to_reader()) for start in range(0, len(rows), 40)], None)
    condition = "month = '2022-03'" if layout == "partitioned" else "day BETWEEN '2022-03-01' AND '2022-03-31'"
    project = ScratchProject(tmp_path / "project", lake=lake.store.catalog)
    project.source("t", "lake")
    project.sink("march", sql=f"SELECT day, amount FROM t WHERE {condition}")
    [scan] = project.load().run().scans
    assert multiset(project.output("march")) == multiset(answer(f"SELECT day, amount FROM t WHERE {condition}", t=rows))
    assert scan.files_read + scan.files_skipped == len(lake.store.files("t"))
    assert 0 < scan.files_read < 0.05 * len(lake.store.files("t"))


LONG = "x" * 100
BIG = Decimal("12345678901234567890.01")
HAZARDS = {
    "nan": ([1.0, float("nan")], [2.0], where("v", ">", 5.0), "v > 5"),
    "not in": ([1, 2, None], [1], In("v", pa.array([1]), negated=True), "v NOT IN (1)"),
    "unequal": ([1, 2, None], [1], where("v", "<>", 1), "v <> 1"),
    "null": ([1, None], [1], IsNull("v"), "v IS NULL"),
    "microseconds": (
        [datetime(2025, 1, 1, 10, 0, 0, 500)],
        [datetime(2025, 1, 1, 9)],
        where("v", ">", datetime(2025, 1, 1, 10, 0, 0, 100)),
        "v > '2025-01-01 10:00:00.0001'",
    ),
    "long text": ([f"{LONG}b", f"{LONG}😀"], ["a"], where("v", ">", f"{LONG}c"), f"v > '{LONG}c'"),
    "long decimal": ([BIG], [BIG - 10**18], where("v", "=", BIG), f"v = {BIG}"),
}


@pytest.mark.parametrize("writer", ["library", "headrace"])
def test_statistics_never_hide_a_row(lake, writer):
    """Each hazard is a column. The first file has the rows that pass, and the second has none."""

    def file(place):
        return pa.table({name: (case[place] * 6)[:6] for name, case in HAZARDS.items()})

    for rows in (file(0), file(1)):
        lake.store.append("t", rows) if writer == "library" else lake.write(rows)
    whole = pa.concat_tables([file(0), file(1)])
    for name, (_, _, tree, sql) in HAZARDS.items():
        found, meter = lake.read(type(tree)(**vars(tree) | {"column": name}), columns=(name,))
        expected = answer(f"FROM t WHERE {sql}", t=pa.table({"v": whole[name]}))
        assert len(expected) and multiset(found) == multiset(expected), name
        # Delta records no count of NaNs, and its library no bounds for long decimals.
        assert meter.files_read == 1 or name in ("nan", "long decimal"), name


def test_partition_values_have_the_tables_types(lake):
    rows = {"zip": ["01234", "1234", None], "city": ["São Paulo", "a%20b", "c"], "month": [9, 10, 10], "v": [1, 2, 3]}
    lake.store.append("t", pa.table(rows), ["zip", "city", "month"])
    cases = [(where("zip", "=", "01234"), [1]), (where("city", "=", "a%20b"), [2]), (IsNull("zip"), [3])]
    for tree, expected in [*cases, (where("month", "<", 10), [1]), (where("month", ">", 10), [])]:
        found, meter = lake.read(tree)
        assert (found["v"].to_pylist(), meter.files_read) == (expected, len(expected))
    assert as_tuples(lake.read()[0]) == as_tuples(pa.table(rows))


def test_a_column_that_older_files_lack_is_null_in_them(lake):
    lake.write({"a": [1]})
    lake.write({"b": ["x"], "a": [2]})
    assert as_tuples(lake.read(IsNull("b"))[0]) == [(1, None)]
    assert as_tuples(lake.read(where("b", "<>", "y"))[0]) == [(2, "x")]


def test_columns_window_limit_and_estimate(lake):
    rows = answer("SELECT i AS id, md5(i::VARCHAR) AS wide, DATE '2025-01-01' + i::INT AS day FROM range(600) r(i)")
    lake.store.put("t", rows)
    everything = lake.read()[1]
    assert lake.read(columns=("id",))[1].bytes_read < everything.bytes_read / 3
    found, meter = lake.read(window=Window(where("day", "<", date(2025, 1, 3))))
    assert (found["id"].to_pylist(), meter.files_read, meter.files_skipped) == ([0, 1], 1, 1)
    assert meter.bytes_read < everything.bytes_read / 3
    found, meter = lake.read(limit=5)
    assert (len(found), meter.files_read) == (5, 1)
    source = lake.source()
    assert source.takes_join_keys
    assert source.estimate(source.plan(ScanRequest(("id",), (where("id", "<", 5),)))) == 300


def test_splits_are_of_one_version_and_can_be_read_elsewhere(lake):
    lake.store.put("t", pa.table({"id": [1, 2]}))
    source = lake.source()
    plan = source.plan(ScanRequest(tuple(source.schema().names)))
    with source.open() as snapshot:
        lake.write({"id": [3]}, "replace")
        shipped = [pickle.dumps((source, split)) for split in snapshot.splits(plan)]
    found = [list(copy.open().read(split)) for copy, split in map(pickle.loads, shipped)]
    assert sorted(pa.Table.from_batches(batches)["id"].to_pylist() for batches in found) == [[1], [2]]


def test_a_table_that_changes_under_a_run(lake):
    lake.write({"id": [1]})
    source = lake.source()
    source.schema()
    lake.write({"id": ["a"]}, "replace")
    with fails(Code.READ_FAILED, "changed during the run"):
        source.open()
    [file] = lake.store.files("t")
    file.write_bytes(file.read_bytes()[:-9])
    with fails(Code.BAD_FILE, file.name):
        lake.read()
    file.unlink()
    with fails(Code.READ_FAILED, file.name, "gone"):
        lake.read()


def test_names_that_are_wrong(lake):
    lake.write({"id": [1]}, table="orders")
    with fails(Code.NO_TABLE, "Did you mean 'orders'?"):
        lake.source("order").schema()
    for ref in (TableRef("t", ".."), TableRef("../t"), TableRef("/t"), TableRef("_headrace")):
        with fails(Code.BAD_SETTING):
            lake.connector.source(ref)
    with fails(Code.UNSUPPORTED):
        lake.connector.source(TableRef(query="SELECT 1"))
    with fails(Code.UNKNOWN_KEY, "version"):
        lake.connector.source(TableRef("t", options={"version": 1}))
