"""A run of many small mirrors asks about them together, and still sees each change."""

import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import duckdb
import pytest

import headrace
from benchmarks.small_tables import check_copies, create_varied
from headrace.connectors.duckdb import attachment
from headrace.engines.duckdb.binder import DuckDBBinder
from headrace.run.unchanged_mirrors import FEWEST_TABLES

ROWS = range(40, 80)


class Jobs:
    """A progress callback that notes the tables whose jobs start, and calls `before` for each."""

    def __init__(self, before=lambda table: None):
        self.tables, self.before = set(), before

    def __call__(self, *_):
        pass

    def step(self, job, step):
        if step == "open":
            self.tables.add(job[-4:])
            self.before(job[-4:])


def jobs_of(project):
    jobs = Jobs()
    project.run(progress=jobs)
    return jobs.tables


def calls(monkeypatch, owner, name):
    """Return a list that gains an item with each call of a method."""
    made, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: made.append(arguments) or method(*arguments))
    return made


def test_a_run_with_nothing_new_takes_no_job_and_no_more_messages_for_more_tables(pg, postgres_server, monkeypatch):
    names = create_varied(pg, 2 * FEWEST_TABLES, ROWS)
    views, costs = calls(monkeypatch, DuckDBBinder, "_create_view"), []
    for chosen in (names[:FEWEST_TABLES], names):
        to = postgres_server.create_database()
        project, jobs = headrace.mirror(pg.url, to.url, table=chosen), Jobs()
        first = project.run()
        with pg.statements() as read, to.statements() as looked:
            again = project.run(jobs=1, progress=jobs)
        assert (jobs.tables, views) == (set(), [])
        assert [(sink.sink, sink.rows_written) for sink in again.sinks] == [(sink.sink, 0) for sink in first.sinks]
        assert (again.mirrors, len(again.scans)) == (first.mirrors, len(chosen))
        costs.append((len(read), len(looked)))
    assert costs[0] == costs[1]


@pytest.mark.parametrize("kind", ["postgres", "duckdb", "sqlite", "delta"])
def test_only_the_tables_with_a_change_take_a_job(pg, postgres_server, tmp_path, kind):
    names = create_varied(pg, FEWEST_TABLES, ROWS)
    target = postgres_server.create_database() if kind == "postgres" else tmp_path / f"copy.{kind}"
    if kind == "delta":
        target = tmp_path / "lake"
    url = target.url if kind == "postgres" else f"delta://{target}" if kind == "delta" else target
    pg.execute("DELETE FROM t003")
    project = headrace.mirror(pg.url, url)
    project.run()

    pg.execute("UPDATE t000 SET t000_0 = 'changed' WHERE t000_id = 7; DELETE FROM t001 WHERE t001_id = 1")
    pg.execute("ALTER TABLE t002 ADD COLUMN note text; INSERT INTO t003 VALUES (1)")
    changed = set(names[:4])
    edits = ["DELETE FROM t004", "DROP TABLE t005", "ALTER TABLE t006 DROP COLUMN t006_3"]
    if kind == "postgres":
        target.execute("; ".join(edits))
    elif kind != "delta":
        with closing(duckdb.connect(target) if kind == "duckdb" else sqlite3.connect(target)) as connection:
            for edit in edits:
                connection.execute(edit)
            connection.commit()
    if kind != "delta":
        changed |= set(names[4:7])
    assert jobs_of(project) == changed
    check_copies(pg, target, names)
    assert jobs_of(project) == set()


def test_a_new_filter_and_a_large_table_are_left_to_the_jobs(pg, tmp_path):
    for number in range(FEWEST_TABLES):
        pg.execute(f"CREATE TABLE t00{number} (id int PRIMARY KEY, pad text); INSERT INTO t00{number} VALUES (1), (2)")
    pg.execute("ALTER TABLE t000 ALTER pad SET STORAGE EXTERNAL")
    pg.execute("UPDATE t000 SET pad = repeat('x', 5e6::int) WHERE id = 2")
    path = tmp_path / "copy.sqlite"
    headrace.mirror(pg.url, path, filter="id < 2").run()
    filtered = headrace.mirror(pg.url, path, filter="id <= 1")
    assert len(jobs_of(filtered)) == FEWEST_TABLES
    pg.execute("UPDATE t001 SET pad = 'read' WHERE id = 1; UPDATE t002 SET pad = 'not read' WHERE id = 2")
    assert jobs_of(filtered) == {"t000", "t001"}


def test_a_table_that_is_refilled_after_the_instant_does_not_pass_for_empty(pg, tmp_path, monkeypatch):
    names, path = create_varied(pg, FEWEST_TABLES, ROWS), tmp_path / "copy.duckdb"
    pg.execute("DELETE FROM t000")
    project = headrace.mirror(pg.url, path)
    project.run()
    pg.execute("INSERT INTO t000 VALUES (1)")
    attach, refills = attachment.Attachment._attach, ["TRUNCATE t000; INSERT INTO t000 VALUES (2)"]

    def refill_and_attach(own, *arguments):
        if refills:
            pg.execute(refills.pop())
        return attach(own, *arguments)

    monkeypatch.setattr(attachment.Attachment, "_attach", refill_and_attach)
    project.run(jobs=1)
    check_copies(pg, path, names)


def test_a_duckdb_file_is_attached_once_for_many_tables_and_is_free_while_no_sink_uses_it(pg, tmp_path, monkeypatch):
    names, path = create_varied(pg, 4, ROWS), tmp_path / "copy.duckdb"
    project, attached = headrace.mirror(pg.url, path), calls(monkeypatch, attachment.Attachment, "_attach")
    with monkeypatch.context() as patient:
        patient.setattr(attachment, "_IDLE_SECONDS", 600)
        patient.setattr(attachment, "_LONGEST_SECONDS", 600)
        project.run()
    assert len(attached) <= 2

    def open_from_outside(table):
        command = [sys.executable, "-c", "import sys, duckdb; duckdb.connect(sys.argv[1]).execute('DROP TABLE t003')"]
        deadline = time.monotonic() + 60
        while table == "t003" and subprocess.run([*command, path], capture_output=True).returncode:
            assert time.monotonic() < deadline

    project.run(jobs=1, progress=Jobs(open_from_outside))
    check_copies(pg, path, names)


def test_mirrors_read_their_own_duckdb_file_while_it_is_kept(project):
    path = project.root / "own.duckdb"
    project.catalog(own={"type": "duckdb", "path": str(path), "lock_timeout": 5})
    for name in ("a", "b"):
        project.source(name, "own")
        project.sink(f"{name}_copy", name, "own", write_strategy="mirror")
    created = "CREATE TABLE {0} (id int PRIMARY KEY); INSERT INTO {0} FROM range(9)"
    for change in (created, "DELETE FROM {0} WHERE id = 1"):
        with duckdb.connect(path) as connection:
            connection.execute(f"{change.format('a')}; {change.format('b')}")
        project.load().run()
    with duckdb.connect(path) as connection:
        assert connection.execute("SELECT count(*) FROM (FROM a_copy UNION ALL FROM b_copy)").fetchall() == [(16,)]
