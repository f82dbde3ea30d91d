"""A mirror reads and writes what changed, and no more."""

import pyarrow as pa
import pytest

from tests.mirrors.mirrored import ROWS, counts, rows_read
from tests.mirrors.targets import SINKS
from tests.support.commands import in_process
from tests.support.stores import open_store


def stored(mirror) -> object:
    """What changes with any commit: the bytes of each file, or the version of each row or of the checkpoint."""
    if mirror.target.catalog["type"] == "mysql":
        return mirror.target.execute("SELECT version FROM _headrace_checkpoints")
    if hasattr(mirror.target, "database"):
        return [mirror.target.execute(f"SELECT xmin::text FROM {table}") for table in ("copy", "_headrace_checkpoints")]
    paths = (path for path in mirror.project.root.rglob("*") if ".headrace" not in path.parts)
    return {path: path.read_bytes() for path in paths if path.is_file()}


@pytest.mark.postgres
@pytest.mark.parametrize("sink", SINKS)
def test_an_unchanged_source_commits_nothing(mirrored, sink):
    mirror = mirrored(sink=sink)
    mirror.create()
    mirror.run()
    before = stored(mirror)
    mirror.execute("UPDATE t SET n = n")
    report = mirror.run()
    assert (counts(report), report.sinks[0].rows_written) == ((0, 0, 0), 0) and stored(mirror) == before
    assert rows_read(report) == (ROWS if sink == "file" else 0)


@pytest.mark.postgres
@pytest.mark.parametrize("sql", ["FROM t", "SELECT id, max(n) AS n, max(s) AS s FROM t GROUP BY id"])
def test_unchanged_rows_are_not_written(mirrored, sql):
    mirror = mirrored(sink="postgres")
    mirror.create()
    mirror.sink(sql, key_columns="id")
    mirror.run()
    versions = "SELECT id, xmin::text FROM copy"
    before = set(mirror.target.execute(versions).rows)
    mirror.execute("UPDATE t SET n = 0 WHERE id = 500", "DELETE FROM t WHERE id = 510")
    mirror.insert([(505, 0, "new")])
    assert counts(mirror.run()) == (1, 1, 1)
    assert sorted(number for number, _ in set(mirror.target.execute(versions).rows) - before) == [500, 505]


@pytest.mark.postgres
@pytest.mark.parametrize(("dialect", "sink"), [("postgres", "postgres"), ("postgres", "parquet"), ("mysql", "delta")])
def test_a_first_load_that_is_killed_goes_on(mirrored, dialect, sink, killer):
    mirror = mirrored(dialect, sink)
    mirror.create()
    mirror.sink(chunk_rows=ROWS // 5 + 20)
    assert killer.run(mirror.project.root, commits=4) == ["killed"]
    loaded = len(mirror.target.read().rows)
    assert 0.7 * ROWS < loaded < 0.85 * ROWS
    _, shown, _ = in_process("state", "show", "-p", mirror.project.root)
    assert f"a mirror of {loaded:,} rows" in shown and f"unfinished, at {loaded:,} of about {ROWS:,} rows" in shown
    report = mirror.run()
    assert counts(report) == (ROWS - loaded, 0, 0) and rows_read(report) < 0.4 * ROWS
    assert "unfinished" not in in_process("state", "show", "-p", mirror.project.root)[1]


@pytest.mark.parametrize("kind", ["delta", "iceberg", "parquet"])
def test_an_unchanged_version_or_list_of_files_is_not_read(project, kind):
    store = open_store(kind, project.root, None)
    store.put("t", pa.table({"id": [1, 2, 3], "n": [1, 2, 3]}))
    project.catalog(lake=store.catalog)
    project.source("t", "lake")
    project.sink("copy", "t", write_strategy={"mode": "mirror", "key_columns": "id"})
    assert counts(project.load().run()) == (3, 0, 0)
    report = project.load().run()
    assert counts(report) == (0, 0, 0) and not any(scan.rows_read or scan.bytes_read for scan in report.scans)
    store.put("t", changed := pa.table({"id": [2, 3, 4], "n": [2, 0, 4]}))
    assert counts(project.load().run()) == (1, 1, 1)
    assert project.output("copy").sort_by("id").to_pylist() == changed.to_pylist()
