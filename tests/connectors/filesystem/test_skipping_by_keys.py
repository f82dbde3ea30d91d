"""Join keys skip row groups, files and partitions, and are left alone where they can skip nothing."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.run import execution
from tests.support.projects import multiset, oracle
from tests.support.stores import open_store

ROWS = range(1000)
LARGE = pa.table(
    {
        "id": ROWS,
        "code": [f"c{i:04}" for i in ROWS],
        "mixed": [i * 37 % 100 for i in ROWS],
        "part": [i // 250 for i in ROWS],
    }
)
SMALL = pa.table({"id": pa.array([3, 120, 990, -5, None], pa.int16()), "code": ["c0003", "c0120", "c0990", "x", None]})


@pytest.fixture
def lake(project):
    """The large table has four files, of five row groups of 50 rows."""
    project.catalog(lake={"type": "filesystem", "path": "lake"})
    for part in range(4):
        (folder := project.root / "lake" / "large" / f"part={part}").mkdir(parents=True)
        pq.write_table(LARGE.slice(part * 250, 250).drop_columns("part"), folder / "0.parquet", row_group_size=50)
    pq.write_table(SMALL, project.root / "lake" / "small.parquet")
    project.source("large", "lake")
    project.source("small", "lake", "small.parquet")
    return project


def run(project, sql):
    """Checks the rows, and returns the scan of the large table."""
    project.sink("result", sql=sql)
    scan = next(scan for scan in project.load().run().scans if scan.source == "large")
    with oracle(large=LARGE, small=SMALL) as plain:
        assert multiset(project.output("result")) == multiset(plain.sql(sql).to_arrow_table())
    return scan


def explained(project):
    return next(scan for scan in project.load().explain().scans if scan.source == "large")


@pytest.mark.parametrize(
    ("sql", "rows", "files"),
    [
        ("SELECT mixed FROM large JOIN small USING (id)", 150, 2),
        ("SELECT mixed FROM large WHERE code IN (SELECT code FROM small)", 150, 2),
        ("SELECT mixed FROM large JOIN small ON part = small.id", 250, 1),
        ("SELECT mixed FROM large JOIN small USING (id) WHERE small.code = 'x'", 0, 0),
        ("SELECT mixed FROM small JOIN large USING (id) WHERE id = (SELECT max(id) FROM small)", 50, 1),
        ("SELECT mixed FROM large JOIN small USING (id) UNION ALL SELECT id FROM large WHERE id = 600", 200, 3),
        ("SELECT mixed FROM large LEFT JOIN small USING (id)", 1000, 4),
    ],
)
def test_scattered_keys_skip_row_groups_and_files(lake, sql, rows, files):
    scan = run(lake, sql)
    assert (scan.rows_read, scan.files_read) == (rows, files)


def test_too_many_keys_skip_as_a_range(lake, monkeypatch):
    monkeypatch.setattr(execution, "MOST_KEYS", 1)
    assert run(lake, "SELECT mixed FROM large JOIN small USING (id) WHERE small.code < 'c05'").rows_read == 150
    [found] = (found for found in explained(lake).filters if found.sql == "USING (id)")
    assert (found.pushdown, "its keys skip the files and row groups" in found.reason) == ("superset", True)


@pytest.mark.parametrize(("condition", "rows", "again"), [("id % 100 < 50", 500, 1), ("id % 2 = 0", 1000, 0)])
def test_many_keys_are_collected_only_if_a_sample_skips_something(lake, monkeypatch, condition, rows, again):
    monkeypatch.setattr(execution, "SAMPLED_KEYS", 500)
    lake.source("half", "lake", "large", filter=condition)
    lake.sink("result", sql="SELECT id FROM large SEMI JOIN half USING (id)")
    collected, collect = [], execution.Execution._keys
    monkeypatch.setattr(execution.Execution, "_keys", lambda *a, **k: collected.append(k) or collect(*a, **k))
    scans = {scan.source: scan for scan in lake.load().run().scans}
    assert (scans["large"].rows_read, len(collected) - 1) == (rows, again)
    with oracle(large=LARGE) as plain:
        expected = plain.sql(f"SELECT id FROM large WHERE {condition}").to_arrow_table()
    assert multiset(lake.output("result")) == multiset(expected)


def test_no_keys_are_collected_for_a_column_whose_values_fall_at_random(lake):
    assert run(lake, "SELECT part FROM large JOIN small ON mixed = small.id").rows_read == 1000
    assert explained(lake).keys_from == ()


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_scattered_keys_skip_the_files_of_a_lakehouse(lake, kind):
    lake.catalog(house=open_store(kind, lake.root, None).catalog)
    lake.source("files", "lake", "large")
    for part in range(3):
        lake.sink("filling", sql=f"FROM files WHERE part = {part}", catalog="house", table="large")
        lake.load().run("filling")
    (lake.root / "sinks" / "filling.yaml").unlink()
    lake.source("large", "house")
    scan = run(lake, "SELECT mixed FROM large JOIN small USING (id) WHERE small.id < 500")
    assert (scan.rows_read, scan.files_read) == (2, 1)


@pytest.mark.parametrize(("step", "reads"), [(500, 2), (20, 1)])
def test_the_engine_reads_a_file_itself_unless_keys_leave_too_many_gaps(project, engine_files, step, reads):
    pq.write_table(LARGE, project.root / "large.parquet", row_group_size=10)
    pq.write_table(pa.table({"id": ROWS[::step]}), project.root / "small.parquet")
    project.catalog(lake={"type": "filesystem", "path": "."})
    for name in ("large", "small"):
        project.source(name, "lake", f"{name}.parquet")
    project.sink("result", sql="SELECT id FROM large JOIN small USING (id)")
    scans = {scan.source: scan for scan in project.load().run().scans}
    assert sorted(project.output("result")["id"].to_pylist()) == list(ROWS[::step])
    assert (scans["large"].rows_read, engine_files.count("read")) == (10_000 // step, reads)
