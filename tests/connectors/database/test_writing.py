"""Append and replace, and what every mode shares: types, new columns and failures."""

from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.contract import Pushdown, ScanRequest
from headrace.errors import Code
from headrace.filters import Compare, In
from tests.connectors.database.stores import FileStore, fails, in_duckdb, scan

SCALARS = {
    "flag": "true, false",
    "tiny": "(-128)::TINYINT, 127::TINYINT",
    "unsigned": "255::UTINYINT, 0::UTINYINT",
    "wider": "4294967295::UINTEGER, 0::UINTEGER",
    "big": "9223372036854775807, -9223372036854775807",
    "ubig": "18446744073709551615::UBIGINT, 0::UBIGINT",
    "single": "0.1::FLOAT, '-inf'::FLOAT",
    "real": "0.1::DOUBLE + 0.2::DOUBLE, 'nan'::DOUBLE",
    "price": "-9999999999.99::DECIMAL(12,2), 0.10::DECIMAL(12,2)",
    "wide": "1234567890123456789012345678.0123456789::DECIMAL(38,10), 0::DECIMAL(38,10)",
    "empty": "'', 'NULL'",
    "lines": "chr(65279) || 'a\"b,' || chr(10) || '\\.' || chr(10) || chr(13), '007'",
    "bytes": "'\\x00\\xFF'::BLOB, ''::BLOB",
    "day": "DATE '0001-01-01', DATE '9999-12-31'",
    "clock": "TIME '23:59:59.999999', TIME '00:00'",
    "moment": "TIMESTAMP '1969-12-31 23:59:59.000001', TIMESTAMP '2025-01-01'",
    "zoned": "TIMESTAMPTZ '2025-10-26 02:30:00.5+02', TIMESTAMPTZ '2025-10-26 02:30:00+01'",
    "seconds": "TIMESTAMP_S '2025-01-01 10:00:01', TIMESTAMP_S '1900-01-01'",
    "nothing": "NULL::DATE, NULL::DATE",
}
NESTED = {
    "span": "INTERVAL '-14 months 3 days 100 hours 0.000001 seconds', INTERVAL '-0.5 seconds'",
    "numbers": "[1, NULL], []",
    "words": "['NULL', NULL, 'a\"b\\', '', '{,}'], ['é']",
    "blobs": "['\\x00'::BLOB, NULL], []",
    "moments": "[TIMESTAMPTZ '2025-01-01 10:00:00+02'], [NULL]",
    "spans": "[INTERVAL 1 DAY], [NULL]",
    "flags": "[true, false], [NULL]",
    "reals": "['nan'::DOUBLE, 0.1], [NULL]",
}


def table_of(values: dict[str, str]) -> pa.Table:
    return in_duckdb("SELECT " + ", ".join(f'unnest([{pair}, NULL]) AS "{name}"' for name, pair in values.items()))


def assert_reads_back(store, rows: pa.Table) -> None:
    differences = "(FROM given_rows EXCEPT ALL FROM found) UNION ALL (FROM found EXCEPT ALL FROM given_rows)"
    assert in_duckdb(differences, given_rows=rows, found=scan(store.source())[0]).to_pylist() == []


def test_every_type_is_written_exactly_in_every_mode(store):
    rows = table_of(SCALARS if store.kind == "sqlite" else SCALARS | NESTED)
    assert store.write(rows) == 3
    assert_reads_back(store, rows)
    assert store.write(rows, "merge", keys=("big",)) == 0
    assert store.write(rows, "merge", keys=tuple(rows.column_names[:-1])) == 0
    assert store.write(rows.slice(1), "truncate_insert") == 2
    assert_reads_back(store, rows.slice(1))


def test_what_was_written_is_found_by_a_filter(store):
    store.write(table_of({name: pair for name, pair in SCALARS.items() if name not in ("bytes", "nothing", "real")}))
    source = store.source()
    rows, _ = scan(source)
    with source.open() as snapshot:
        for name, values in zip(rows.column_names, rows.combine_chunks().columns, strict=True):
            if pa.types.is_floating(values.type):
                trees = [Compare(name, "=", values[0])]
            else:
                trees = [tree for v in values[:2] for tree in (Compare(name, "=", v), In(name, pa.repeat(v, 200)))]
            for tree in trees:
                plan = source.plan(ScanRequest(("tiny",), (tree,)))
                found = sum(batch.num_rows for batch in snapshot.read(*snapshot.splits(plan)))
                assert found == (3 if plan.verdicts[0].pushdown == Pushdown.RESIDUAL else 1), plan.text


def test_the_database_itself_sees_the_values(store):
    store.write({"text": ["", None, "NULL"], "price": [Decimal("1.25"), None, Decimal("-0.50")]})
    assert store.sql("SELECT text FROM t") == [("",), (None,), ("NULL",)]
    assert store.sql("SELECT sum(price) FROM t") == [(0.75,)]


def test_nanoseconds_are_kept_or_refused(store):
    rows = pa.table({"at": pa.array([1], pa.timestamp("ns")), "zoned": pa.array([1], pa.timestamp("ns", "UTC"))})
    if store.kind == "postgres":
        with fails(Code.LOSSY_WRITE, "'at'"):
            store.write(rows)
    else:
        store.write(rows)
        assert scan(store.source())[0] == rows


@pytest.mark.parametrize("value", ["DATE 'infinity'", "TIMESTAMP '-infinity'", "DATE '0044-03-15 (BC)'"])
def test_dates_out_of_range_are_kept_or_refused(store, value):
    rows = in_duckdb(f"SELECT {value} AS far")
    if store.kind == "duckdb":
        store.write(rows)
        assert store.sql(f"SELECT far = {value} FROM t") == [(True,)]
    else:
        with fails(Code.LOSSY_WRITE, "far"):
            store.write(rows)


def test_no_rows_still_make_a_table_in_a_new_schema(store):
    schema = pa.schema([("id", pa.int64()), ("Order Date", pa.date32())])
    assert store.write(schema.empty_table(), table="shop.Orders") == 0
    assert scan(store.source("shop.Orders"))[0].schema == schema


def test_columns_are_matched_by_name_added_and_left_null(store):
    store.write({"a": [1], "b": ["x"], "gone": [True]})
    store.write({"B": ["y"], '50% "new"': [2.5], "a": pa.array([2], pa.int8())})
    assert store.rows() == [(1, "x", True, None), (2, "y", None, 2.5)]


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("BIGINT", "007"),
        ("DECIMAL(9,2)", 1.005),
        ("DOUBLE PRECISION", 2**53 + 1),
        ("DATE", datetime(2025, 1, 1, 10)),
    ],
)
def test_a_value_that_the_column_would_change_is_refused(store, declared, value):
    stored = "'2025-01-01'" if declared == "DATE" else 1
    store.sql(f"CREATE TABLE t (v {declared})", f"INSERT INTO t VALUES ({stored})")
    before = store.rows()
    with fails(Code.LOSSY_WRITE, "'v'"):
        store.write({"v": [value], "added": [1]}, "truncate_insert")
    assert store.rows() == before


def test_replace_keeps_an_unchanged_table_and_its_indexes(store):
    store.sql("CREATE TABLE t (id BIGINT PRIMARY KEY, name VARCHAR(5))", "INSERT INTO t VALUES (1, 'old')")
    store.write({"id": [1, 2], "name": ["a", "b"]}, "replace")
    with fails(Code.WRITE_FAILED):
        store.write({"id": [3, 3], "name": ["c", "d"]}, "replace")
    assert store.rows() == [(1, "a"), (2, "b")]


def test_replace_takes_the_new_schema_and_views_go_on_working(store):
    store.sql(
        "CREATE TABLE t (id INTEGER, old TEXT)", "CREATE VIEW v AS SELECT id FROM t", "CREATE VIEW w AS SELECT * FROM v"
    )
    assert store.write({"name": ["a"], "id": [2**40]}, "replace") == 1
    assert (store.rows(), store.rows("w"), store.tables()) == ([("a", 2**40)], [(2**40,)], ["t", "v", "w"])


@pytest.mark.parametrize("error", [OSError("gone"), pa.ArrowInvalid("bad"), KeyboardInterrupt()])
def test_an_error_in_the_rows_passes_through_and_changes_nothing(store, error):
    store.write({"id": [1]})

    def batches():
        yield pa.record_batch({"name": ["a"]})
        raise error

    with store.sink("replace") as sink, pytest.raises(type(error)):
        sink.stage(pa.RecordBatchReader.from_batches(pa.schema([("name", pa.string())]), batches()))
    assert (store.rows(), store.tables()) == ([(1,)], ["t"])


def test_sinks_stage_beside_an_open_source_and_each_other(store):
    store.write({"id": [1, 2]})
    source = store.source()
    with store.sink("replace") as same, store.sink(table="new.a") as first, store.sink(table="new.b") as second:
        with source.open():
            sinks = (same, first, second)
            assert [sink.checkpoint().has_rows for sink in sinks] == [True, False, False]
            tokens = [[sink.stage(pa.table({"id": [n]}).to_reader()) for n in (3, 4)] for sink in sinks]
            assert scan(source)[0]["id"].to_pylist() == [1, 2]
        assert [sink.commit(staged, None) for sink, staged in zip(sinks, tokens, strict=True)] == [2, 2, 2]
    assert store.rows() == [(3,), (4,)]
    assert len(store.tables()) == 3


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
def test_a_missing_folder_is_created(kind, tmp_path):
    store = FileStore(kind, tmp_path / "a b" / "50%#")
    store.write({"id": [1]})
    assert (store.rows(), list(store.path.parent.iterdir())) == ([(1,)], [store.path])
