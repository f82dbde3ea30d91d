import datetime as dt
import uuid
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.contract import Pushdown, ScanRequest, SortKey
from headrace.errors import Code
from headrace.filters import Compare, In, IsNull, Like
from tests.connectors.filesystem.support import fails, put, read, source

ID = uuid.UUID("12345678-1234-5678-1234-567812345678")


def save(root, name, columns, **options):
    pq.write_table(pa.table(columns), put(root, name, ""), **options)


@pytest.fixture
def sorted_files(tmp_path):
    for part in range(4):
        numbers = pa.array(range(part * 1000, (part + 1) * 1000))
        columns = {
            "n": numbers,
            "text": [f"k{number:05}" for number in numbers.to_pylist()],
            "day": numbers.cast(pa.int32()).cast(pa.date32()),
            "at": numbers.cast(pa.timestamp("ms", "Europe/Paris")),
            "money": numbers.cast(pa.decimal128(22, 2)),
            "big": pa.array([2**64 - 4000 + number for number in numbers.to_pylist()], pa.uint64()),
        }
        save(tmp_path, f"t/{part}.parquet", columns, row_group_size=100)
    return tmp_path


@pytest.mark.parametrize(
    ("tree", "rows"),
    [
        (Compare("n", ">=", pa.scalar(3998)), [3998, 3999]),
        (In("n", pa.array([5, 7, 9000])), [5, 7]),
        (Like("text", "k0100_"), list(range(1000, 1010))),
        (Compare("day", "=", pa.scalar(dt.date(1970, 1, 3))), [2]),
        (Compare("at", "<", pa.scalar(1001, pa.timestamp("us", "UTC"))), [0, 1]),
        (Compare("money", ">", pa.scalar(Decimal("3998.50"), pa.decimal128(22, 2))), [3999]),
        (Compare("big", "=", pa.scalar(2**64 - 1, pa.uint64())), [3999]),
    ],
)
def test_statistics_skip_files_and_row_groups(sorted_files, tree, rows):
    result = read(sorted_files, "t", tree, columns=["n"])
    assert result.columns == {"n": rows}
    assert (result.meter.files_read, result.meter.files_skipped, result.meter.rows_total) == (1, 3, 4000)
    assert 0 < result.meter.bytes_read < result.meter.bytes_total / 40
    opened = source(sorted_files, "t")
    plan = opened.plan(ScanRequest(("n",), (tree,)))
    assert [verdict.pushdown for verdict in plan.verdicts] == [Pushdown.EXACT]
    assert opened.estimate(plan) == 100


def test_only_the_columns_asked_for_are_read(sorted_files):
    some, every = read(sorted_files, "t", columns=["day", "n"]), read(sorted_files, "t")
    assert some.table.column_names == ["day", "n"]
    assert some.meter.bytes_read < every.meter.bytes_read / 2


def test_no_columns(sorted_files):
    result = read(sorted_files, "t", columns=[])
    assert (result.table.num_rows, result.meter.bytes_read) == (4000, 0)
    assert read(sorted_files, "t", Compare("n", "<", pa.scalar(7)), columns=[]).table.num_rows == 7


def test_a_limit_counts_rows_that_pass_and_stops_the_read(sorted_files):
    result = read(sorted_files, "t", Like("text", "%00"), columns=["n"], limit=12)
    assert result.columns == {"n": list(range(0, 1200, 100))}
    assert (result.meter.files_read, result.meter.files_skipped) == (2, 2)
    assert read(sorted_files, "t", limit=1, order=(SortKey("n"),)).table.num_rows == 4000
    assert read(sorted_files, "t", limit=1, distinct=True).table.num_rows == 4000


def test_nan_is_above_the_statistics(tmp_path):
    save(tmp_path, "t.parquet", {"id": [1, 2], "x": [1.0, float("nan")]})
    assert read(tmp_path, "t", Compare("x", ">", pa.scalar(5.0)), columns=["id"]).columns == {"id": [2]}


def test_a_file_without_statistics(tmp_path):
    save(tmp_path, "t.parquet", {"n": [1, None]}, write_statistics=False)
    assert read(tmp_path, "t", IsNull("n")).columns == {"n": [None]}


def test_files_are_matched_by_name(tmp_path):
    save(tmp_path, "t/1.parquet", {"a": [1], "b": ["x"]})
    save(tmp_path, "t/2.parquet", {"c": [True], "B": ["y"], "a": [2]})
    assert read(tmp_path, "t").columns == {"a": [1, 2], "b": ["x", "y"], "c": [None, True]}
    assert read(tmp_path, "t", Compare("b", "=", pa.scalar("y"))).meter.files_read == 1
    assert read(tmp_path, "t", IsNull("c", negated=True)).meter.files_read == 1
    assert read(tmp_path, "t", columns=["c"]).columns == {"c": [None, True]}


def test_awkward_names(tmp_path):
    rows = pa.table([[{"b": 1, "c": 2}], [3], [4], [5]], names=["a", "a.b", "x", "X"])
    save(tmp_path, "t.parquet", rows)
    assert read(tmp_path, "t", columns=["X_1", "a.b"]).columns == {"X_1": [5], "a.b": [3]}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([-1], pa.int8()), pa.array([2**32 - 1], pa.uint32()), pa.array([-1, 2**32 - 1])),
        (pa.array([-1]), pa.array([2**64 - 1], pa.uint64()), pa.array([-1, 2**64 - 1], pa.decimal128(20, 0))),
        (pa.array([1]), pa.array([0.5], pa.float32()), pa.array([1.0, 0.5])),
        (
            pa.array([100], pa.int8()),
            pa.array([Decimal("0.25")]),
            pa.array([100, Decimal("0.25")], pa.decimal128(5, 2)),
        ),
        (
            pa.array([1], pa.date32()),
            pa.array([1], pa.timestamp("ms")),
            pa.array([86_400 * 10**6, 1000], "timestamp[us]"),
        ),
        (pa.array([1], pa.timestamp("us")), pa.array([1], pa.timestamp("ns")), pa.array([1000, 1], pa.timestamp("ns"))),
        (pa.nulls(1), pa.array(["a"]), pa.array([None, "a"])),
        (pa.array([10]), pa.array(["007"]), pa.array(["10", "007"])),
        (pa.array([{"a": 1}]), pa.array([{"b": "x", "a": 0.5}]), pa.array([{"a": 1.0}, {"a": 0.5, "b": "x"}])),
        (pa.array([[], None]), pa.array([[1]]), pa.array([[], None, [1]])),
    ],
)
def test_types_widen(tmp_path, first, second, expected):
    save(tmp_path, "t/1.parquet", {"v": first})
    save(tmp_path, "t/2.parquet", {"v": second})
    assert read(tmp_path, "t").table["v"].combine_chunks() == expected
    if first[0].is_valid and not pa.types.is_nested(expected.type):
        assert read(tmp_path, "t", Compare("v", "=", expected[0])).table["v"].combine_chunks() == expected[:1]


def test_a_value_that_the_wider_type_would_round(tmp_path):
    save(tmp_path, "t/1.parquet", {"v": [2**53 + 1]})
    save(tmp_path, "t/2.parquet", {"v": [0.5]})
    with fails(Code.BAD_VALUE, "'v' of t/1.parquet"):
        read(tmp_path, "t")
    assert read(tmp_path, "t", options={"types": {"v": "VARCHAR"}}).columns == {"v": ["9007199254740993", "0.5"]}


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (pa.array(["a", None], pa.large_string()), pa.array(["a", None])),
        (pa.array(["a", None], pa.string_view()), pa.array(["a", None])),
        (pa.array(["a", None]).dictionary_encode(), pa.array(["a", None])),
        (pa.array([b"ab"], pa.binary(2)), pa.array([b"ab"])),
        (pa.array([ID.bytes, None], pa.uuid()), pa.array([str(ID), None])),
        (pa.array(["{}"], pa.json_()), pa.array(["{}"])),
        (pa.array([1, 0], pa.bool8()), pa.array([True, False])),
        (pa.array([1.5], pa.float32()).cast(pa.float16()), pa.array([1.5], pa.float32())),
        (pa.array([Decimal("1.5")], pa.decimal32(3, 1)), pa.array([Decimal("1.5")], pa.decimal128(3, 1))),
        (pa.array([Decimal("1.5")], pa.decimal256(30, 1)), pa.array([Decimal("1.5")], pa.decimal128(30, 1))),
        (pa.array([10**50 + 1], pa.decimal256(60, 0)), pa.array([str(10**50 + 1)])),
        (pa.nulls(1), pa.nulls(1, pa.int32())),
        (pa.array([86_400_000], pa.date64()), pa.array([1], pa.date32())),
        (pa.array([1], pa.time32("ms")), pa.array([1000], pa.time64("us"))),
        (pa.array([1], pa.timestamp("ms", "Asia/Tokyo")), pa.array([1000], pa.timestamp("us", "UTC"))),
        (pa.array([1], pa.timestamp("ns", "Asia/Tokyo")), pa.array([1], pa.timestamp("ns", "UTC"))),
        (pa.array([5000], pa.duration("ns")), pa.array([(0, 0, 5000)], pa.month_day_nano_interval())),
        (pa.array([["a"], None, []], pa.large_list(pa.large_string())), pa.array([["a"], None, []])),
        (pa.array([[1, 2]], pa.list_(pa.int64(), 2)), pa.array([[1, 2]])),
        (
            pa.array([[("k", "v")], None, []], pa.map_(pa.string(), pa.large_string())),
            pa.array([[("k", "v")], None, []], pa.map_(pa.string(), pa.string())),
        ),
    ],
    ids=lambda values: str(values.type),
)
def test_types_are_plain(tmp_path, stored, expected):
    save(tmp_path, "t.parquet", {"v": stored})
    assert read(tmp_path, "t").table["v"].combine_chunks() == expected
    assert read(tmp_path, "t", IsNull("v", negated=True)).table["v"].combine_chunks() == expected.drop_null()


@pytest.mark.parametrize(
    "values", [pa.array([dt.datetime(1, 1, 2), dt.datetime(9999, 12, 31), None]), pa.array([1], pa.timestamp("ns"))]
)
def test_int96_keeps_its_years_and_its_nanoseconds(tmp_path, values):
    save(tmp_path, "t.parquet", {"v": values}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(tmp_path, "t").table["v"].combine_chunks() == values


def test_duckdbs_own_types(tmp_path):
    query = f"SELECT INTERVAL '14 months 2 days 3.5 seconds' AS span, ['{ID}'::UUID] AS ids, 'a'::ENUM('a') AS choice"
    duckdb.connect().sql(query).write_parquet(str(tmp_path / "t.parquet"))
    assert read(tmp_path, "t").columns == {"span": [(14, 2, 3_500_000_000)], "ids": [[str(ID)]], "choice": ["a"]}


def test_a_cut_or_corrupt_file_names_itself(sorted_files):
    path = sorted_files / "t/2.parquet"
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], whole[:4] + bytes(2000) + whole[2004:]):
        path.write_bytes(content)
        with fails(Code.BAD_FILE, "t/2.parquet"):
            read(sorted_files, "t")


def test_tiny_row_groups_arrive_in_order_as_one_batch(tmp_path):
    columns = {"n": list(range(100)), "tags": [[str(n)] for n in range(100)]}
    save(tmp_path, "t.parquet", columns, row_group_size=7)
    found = read(tmp_path, "t.parquet")
    assert (found.columns, len(found.table.to_batches())) == (columns, 1)
