"""A table is read whole, while DuckDB's cache holds only a part of it."""

import duckdb
import pyarrow.compute as pc

from headrace.connectors.duckdb import DuckDBConnector, cache
from headrace.contract import ScanRequest, TableRef

CACHED = "SELECT memory_usage_bytes FROM duckdb_memory() WHERE tag = 'BASE_TABLE'"
LIMIT = "SELECT current_setting('memory_limit')"


def test_the_cache_does_not_grow_with_the_table(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SECONDS_BETWEEN_LOOKS", 0)
    path = tmp_path / "large.duckdb"
    with duckdb.connect(path) as connection:
        noise = ", ".join(f"hash(n, {seed}) AS noise{seed}" for seed in range(6))
        connection.execute(f"CREATE TABLE t AS SELECT n, {noise} FROM range(2500000) AS numbers(n)")
        expected = connection.execute("SELECT sum(n), sum(noise5 >> 32) FROM t").fetchone()
    source = DuckDBConnector({"path": path.name}, tmp_path).source(TableRef("t"))
    plan = source.plan(ScanRequest(tuple(source.schema().names)))
    numbers = noises = most = 0
    with source.open() as snapshot, snapshot.connection.cursor() as watcher:
        limit = watcher.execute(LIMIT).fetchone()
        for batch in snapshot.read(*snapshot.splits(plan)):
            numbers += pc.sum(batch["n"]).as_py()
            noises += pc.sum(pc.shift_right(batch["noise5"], pc.cast(32, "uint64"))).as_py()
            most = max(most, watcher.execute(CACHED).fetchone()[0])
        assert watcher.execute(LIMIT).fetchone() == limit
    assert (numbers, noises) == expected
    assert 0 < most < path.stat().st_size / 2
