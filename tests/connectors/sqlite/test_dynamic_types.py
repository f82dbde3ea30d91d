import random
import struct
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.contract import Pushdown, ScanRequest, SortKey, Window
from headrace.errors import Code
from headrace.filters import Compare, any_of
from tests.connectors.database.stores import FileStore, column, fails, scan


@pytest.fixture
def store(tmp_path) -> FileStore:
    return FileStore("sqlite", tmp_path)


def fill(store, declared: str, *values) -> None:
    with closing(store.connect()) as connection, connection:
        connection.execute("BEGIN")
        connection.execute(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v {declared})")
        connection.executemany("INSERT INTO t VALUES (?, ?)", enumerate(values))


def v(operator, value):
    return Compare("v", operator, pa.scalar(value))


@pytest.mark.parametrize(
    ("declared", "good", "bad"),
    [
        ("INTEGER", 1, "abc"),
        ("INTEGER", 1, 2.5),
        ("REAL", 1.5, ""),
        ("NUMERIC", 1.5, 2**53 + 1),
        ("BOOLEAN", 1, 2),
        ("DECIMAL(9,2)", 0.1, 0.125),
        ("DATE", "2025-01-01", "2025-01-01 10:00:00"),
        ("DATETIME", "2025-01-01", 1735689600),
        ("TIMESTAMP", "2025-01-01", "01/02/2025"),
    ],
)
def test_a_value_of_the_wrong_kind_is_an_error_with_a_way_out(store, declared, good, bad):
    fill(store, declared, good, None, bad)
    with fails(Code.BAD_VALUE, "'v'", repr(bad), "types: {v:"):
        scan(store.source())
    assert column(store.source(types={"v": "VARCHAR"}), "v") == [str(good), None, str(bad)]
    assert scan(store.source(), native_filter="id < 2")[0].num_rows == 2


def test_a_stray_value_cannot_pass_a_filter_unseen(store):
    fill(store, "INTEGER", *[1] * 2000, "abc")
    with fails(Code.BAD_VALUE, "'abc'"):
        column(store.source(), "id", v(">", 5))


def test_a_filter_on_a_column_of_the_wrong_kind_is_not_an_empty_result(store):
    fill(store, "DATETIME", 1735689600)
    with fails(Code.BAD_VALUE, "1735689600"):
        scan(store.source(), v(">", datetime(2020, 1, 1)))


@pytest.mark.parametrize(("declared", "options"), [("DATETIME", {}), ("TEXT", {"types": {"v": "TIMESTAMP"}})])
def test_a_window_finds_timestamps_in_any_spelling_and_uses_the_index(store, declared, options):
    late = ["2025-01-01 10:00:00", "2025-01-01T09:30:00Z", "2024-12-31 23:30-10:00", "2025-01-01 11:30:00+02"]
    fill(store, declared, *late, "2025-01-01T09:00:00", "2025-01-01 11:00:00+02:00", "2025-01-01", "2020-01-01 10:00")
    store.sql("CREATE INDEX i ON t (v)")
    rows, plan = scan(store.source(**options), window=Window(v(">=", datetime(2025, 1, 1, 9, 30))), limit=1)
    assert sorted(rows["v"].to_pylist()) == [datetime(2025, 1, 1, 9, 30)] * 3 + [datetime(2025, 1, 1, 10)]
    assert "SEARCH" in str(store.sql(f"EXPLAIN QUERY PLAN {plan.text}"))


def test_a_date_may_be_spelled_with_midnight(store):
    fill(store, "DATE", "2025-01-01", "2025-01-01 00:00:00", "2025-01-02T00:00:00.000")
    day = date(2025, 1, 1)
    found = [column(store.source(), "id", v(operator, day)) for operator in ("=", "<>", "<", "<=", ">", ">=")]
    assert found == [[0, 1], [2], [], [0, 1], [2], [0, 1, 2]]
    assert column(store.source(), "v", distinct=True) == [day, date(2025, 1, 2)]


def test_columns_without_a_type_get_one_that_holds_every_value(store):
    fill(store, "", *range(1500), 2.5)
    source = store.source(query="SELECT v, id + 1 AS n, NULL AS none, iif(id, id, 'x') AS mixed, x'00' AS raw FROM t")
    assert source.schema().types == [pa.float64(), pa.int64(), pa.string(), pa.string(), pa.binary()]
    assert column(source, "v", v(">", 1498.0)) == [1499.0]
    assert column(source, "mixed")[:2] == ["x", "1"]
    assert source.schema(sample=True).field("v").type == pa.int64()


def test_text_in_a_column_of_numeric_affinity_is_compared_as_text(store):
    fill(store, "UUID", "1a", "9b")
    assert column(store.source(), "v", v("<", "5")) == ["1a"]


def test_every_double_is_spelled_exactly(store):
    bits = random.Random(1)
    numbers = [struct.unpack("d", struct.pack("Q", bits.getrandbits(62)))[0] for _ in range(1500)]
    fill(store, "REAL", *numbers)
    assert column(store.source(), "v", any_of(v("=", number) for number in numbers)) == numbers


def test_wide_decimals_are_kept_as_text_and_compared_locally(store):
    store.write({"v": [Decimal("12345678901234567890.12"), Decimal("9.00")]})
    assert store.rows() == [("12345678901234567890.12",), ("9.00",)]
    plan = store.source().plan(ScanRequest(("v",), (v(">", Decimal(10)),)))
    assert plan.verdicts[0].pushdown == Pushdown.RESIDUAL


def test_utf16_text_is_ordered_locally(store):
    store.sql("PRAGMA encoding = 'UTF-16le'", "CREATE TABLE t (v TEXT)", "INSERT INTO t VALUES ('Ā'), ('b')")
    assert column(store.source(), "v", v("=", "Ā")) == ["Ā"]
    assert scan(store.source(), order=(SortKey("v"),), limit=1)[1].limit is None


def test_text_that_is_not_utf8_can_be_read_as_bytes(store):
    store.sql("CREATE TABLE t (v TEXT)", "INSERT INTO t VALUES (CAST(x'ff' AS TEXT))")
    with fails(Code.BAD_VALUE, "'v'", "BLOB"):
        scan(store.source())
    assert column(store.source(types={"v": "BLOB"}), "v") == [b"\xff"]


@pytest.mark.parametrize(
    ("declared", "value"), [("STRING", "007"), ("DECIMAL(30,2)", Decimal("12345678901234567.89")), ("", [1])]
)
def test_a_sink_refuses_what_would_not_read_back(store, declared, value):
    store.sql(f"CREATE TABLE t (v {declared})")
    with fails(Code.LOSSY_WRITE, "'v'"):
        store.write({"v": [value]})


def test_merge_matches_a_timestamp_in_another_spelling(store):
    fill(store, "DATETIME", "2025-01-01T12:00:00.500+02:00", "2025-01-01 10:00:00.500001")
    store.write({"v": [datetime(2025, 1, 1, 10, 0, 0, 500000)], "n": [7]}, "merge", keys=("v",))
    assert store.sql("SELECT id, n FROM t") == [(0, 7), (1, None)]


def test_a_locked_file_is_reported(store):
    fill(store, "TEXT")
    with closing(store.connect()) as writer, fails(Code.UNREACHABLE, "locked", "lock_timeout"):
        writer.execute("BEGIN EXCLUSIVE")
        store.source(lock_timeout=0).schema()


def test_values_of_several_kinds_keep_their_rows(store):
    values = [1, None, 2.5, "é", 2**63 - 1, b"b", "", 1.0e-7, None, -3] * 2000
    fill(store, "", *values)
    texts = ["1", None, "2.5", "é", str(2**63 - 1), "b", "", "1e-7", None, "-3"]
    assert column(store.source(types={"v": "VARCHAR"}), "v") == texts * 2000
