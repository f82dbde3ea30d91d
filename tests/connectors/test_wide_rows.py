"""Batches are bounded in bytes, however wide the rows are, and wherever the wide ones begin."""

from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.batches import BATCH_BYTES, BATCH_ROWS
from headrace.connectors import connector_class
from headrace.contract import ScanRequest, TableRef
from headrace.engines.duckdb.database import Database
from headrace.engines.duckdb.engine import DuckDBEngine
from tests.support.stores import open_store

WIDE = 1 << 20
HELD = BATCH_BYTES + WIDE


def rows(narrow: int, wide: int) -> pa.Table:
    return pa.table({"id": range(narrow + wide), "body": ["a"] * narrow + ["b" * WIDE] * wide})


def read(catalog: dict, folder) -> list[pa.RecordBatch]:
    options = {key: value for key, value in catalog.items() if key != "type"}
    source = connector_class(catalog["type"])(options, folder).source(TableRef("t"))
    plan = source.plan(ScanRequest(tuple(name for name in source.schema().names if name in ("id", "body"))))
    with source.open() as snapshot:
        return [batch for split in snapshot.splits(plan) for batch in snapshot.read(split)]


def held(batches: list[pa.RecordBatch]) -> int:
    """The most memory that one batch keeps alive: a slice keeps all of what it was cut from."""
    return max(batch.get_total_buffer_size() for batch in batches)


@pytest.mark.parametrize("narrow", [0, 1500])
@pytest.mark.parametrize("kind", ["sqlite", "mysql", "postgres", "duckdb", "parquet", "delta", "iceberg"])
def test_a_source_bounds_its_batches(kind, narrow, tmp_path, request):
    store = open_store(kind, tmp_path, request.getfixturevalue)
    if kind == "mysql":
        ids = f"JSON_TABLE('{list(range(narrow + 40))}', '$[*]' COLUMNS (id INT PATH '$')) AS ids"
        store.database.execute(
            "CREATE TABLE t (id INT PRIMARY KEY, body LONGTEXT)",
            f"INSERT INTO t SELECT id, IF(id >= {narrow}, repeat('b', {WIDE}), 'a') FROM {ids}",
        )
    else:
        store.put("t", rows(narrow, 40))
    batches = read(store.catalog, tmp_path)
    assert pa.Table.from_batches(batches).sort_by("id").to_pydict() == rows(narrow, 40).to_pydict()
    assert max(batch.nbytes for batch in batches) <= BATCH_BYTES
    if not narrow or kind in ("sqlite", "mysql", "postgres"):
        assert held(batches) <= HELD


def test_a_parquet_dictionary_does_not_hide_the_width_of_rows(tmp_path):
    (tmp_path / "t").mkdir()
    pq.write_table(pa.table({"body": ["b" * 20_000] * 3000}), tmp_path / "t/0.parquet")
    batches = read({"type": "filesystem", "path": "."}, tmp_path)
    assert sum(map(len, batches)) == 3000
    assert held(batches) <= HELD


def through_engine(sql: str, given: pa.Table, batch_rows: int, memory_limit=None) -> list[pa.RecordBatch]:
    with DuckDBEngine(Database(datetime.now(UTC), memory_limit)) as engine:
        table = engine.stream_in(given.schema, iter(given.to_batches(batch_rows)))
        return list(engine.stream_out(sql.format(table)))


def test_the_engine_does_not_gather_wide_rows():
    batches = through_engine("SELECT id, body FROM {} WHERE id > 0", rows(0, 40), 1)
    assert pa.Table.from_batches(batches) == rows(0, 40)[1:]
    assert held(batches) <= HELD


def test_under_a_memory_limit_a_sort_does_not_gather_wide_rows():
    given = pa.table({"id": range(8000), "body": ["b" * 5000] * 8000})
    batches = through_engine("FROM {} ORDER BY id", given, 1000, "500MB")
    assert pa.Table.from_batches(batches) == given
    assert held(batches) <= HELD


def test_the_engine_cuts_up_rows_that_a_query_widens():
    batches = through_engine(f"SELECT repeat(body, {WIDE}) FROM {{}}", rows(40, 0), 40)
    assert sum(map(len, batches)) == 40
    assert max(batch.nbytes for batch in batches) <= BATCH_BYTES


@pytest.mark.parametrize("memory_limit", [None, "500MB"])
def test_narrow_rows_leave_the_engine_in_full_batches(memory_limit):
    batches = through_engine("SELECT id + 1 FROM {}", rows(2 * BATCH_ROWS, 0), BATCH_ROWS, memory_limit)
    assert list(map(len, batches)) == [BATCH_ROWS, BATCH_ROWS]
