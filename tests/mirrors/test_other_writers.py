"""A mirror stays right while others write to its source, and after others have written to its table."""

import threading

import pytest

from headrace.connectors.mysql.source import MySQLSource
from headrace.connectors.postgres.source import PostgresSource
from headrace.run.mirrors.ranges import RangeComparer
from tests.mirrors.mirrored import ROWS, counts
from tests.mirrors.targets import SINKS

pytestmark = pytest.mark.postgres


def test_checksums_and_rows_come_from_one_snapshot(mirrored, dialect, monkeypatch):
    """A row changes between the two, and changes back after the run: the stored checksum fits it again."""
    mirror, stale = mirrored(dialect), RangeComparer.stale
    mirror.create()
    mirror.run()
    mirror.execute("UPDATE t SET s = 'A' WHERE id = 500")

    def stale_and_write(*arguments, **keywords):
        found = stale(*arguments, **keywords)
        mirror.execute("UPDATE t SET s = 'B' WHERE id = 500")
        return found

    with monkeypatch.context() as patch:
        patch.setattr(RangeComparer, "stale", stale_and_write)
        mirror.run(mirror.answer())
    mirror.execute("UPDATE t SET s = 'A' WHERE id = 500")
    assert mirror.run_on_little() == (0, 0, 0)


@pytest.mark.parametrize("rewrite", ["ALTER", "TRUNCATE"])
def test_a_table_that_is_rewritten_after_the_snapshot_does_not_empty_the_sink(mirrored, dialect, rewrite, monkeypatch):
    mirror = mirrored(dialect)
    mirror.create()
    mirror.execute("CREATE TABLE same AS SELECT * FROM t")
    mirror.run()
    if dialect == "postgres":
        source, alter = PostgresSource, "ALTER TABLE t ALTER n TYPE int USING n + 0"
        statement = alter if rewrite == "ALTER" else "TRUNCATE t; INSERT INTO t SELECT * FROM same"
        statements = [statement]
    else:
        source = MySQLSource
        refill = ["LOCK TABLES t WRITE, same READ", "TRUNCATE t", "INSERT INTO t SELECT * FROM same"]
        statements = ["ALTER TABLE t FORCE, ALGORITHM = COPY"] if rewrite == "ALTER" else refill
    writer, opened = threading.Thread(target=mirror.database.execute, args=statements), source.open

    def open_and_rewrite(*arguments, **keywords):
        snapshot = opened(*arguments, **keywords)
        if writer.ident is None:
            writer.start()
            writer.join(0.3)  # It ends at once, unless the snapshot holds a lock.
        return snapshot

    monkeypatch.setattr(source, "open", open_and_rewrite)
    report = mirror.project.load().run()
    writer.join()
    mirror.check()
    assert counts(report) == (0, 0, 0)


@pytest.mark.parametrize("writer", ["repair", "merge"])
@pytest.mark.parametrize("sink", ["postgres", "delta"])
def test_a_write_that_was_not_made_by_comparing_voids_the_checksums(mirrored, sink, writer):
    mirror = mirrored(sink=sink)
    mirror.create()
    mirror.run()
    mirror.execute("UPDATE t SET s = 'B' WHERE id = 500")
    if writer == "repair":
        mirror.project.load().diff(repair=True)
    else:
        mirror.sink(mode="merge", key_columns="id")
        mirror.project.load().run()
        mirror.sink()
    mirror.check()
    mirror.execute("UPDATE t SET s = 'row 50' WHERE id = 500")
    assert counts(mirror.run()) == (0, 1, 0)


@pytest.mark.parametrize("sink", SINKS)
def test_a_sink_that_was_emptied_or_dropped_is_filled_again(mirrored, sink):
    mirror = mirrored(sink=sink)
    mirror.create()
    mirror.run()
    for harm in mirror.target.empty, mirror.target.drop:
        harm()
        assert counts(mirror.run()) == (ROWS, 0, 0)


def test_other_edits_of_the_sink_are_found_by_diff(mirrored):
    mirror = mirrored()
    mirror.create()
    mirror.run()
    for edit in "UPDATE copy SET n = 0 WHERE id = 10", "DELETE FROM copy WHERE id IN (20, 9000)":
        mirror.target.execute(edit)
    [found] = mirror.project.load().diff().comparisons
    assert (found.missing, found.extra, found.changed) == (2, 0, 1)
    mirror.project.load().diff(repair=True)
    mirror.check()


@pytest.mark.parametrize("sink", ["postgres", "sqlite", "duckdb"])
def test_rows_swap_the_values_of_a_unique_column(mirrored, sink):
    mirror = mirrored("postgres", sink)
    mirror.create(rows=[(1, 1, "a"), (2, 2, "b"), (3, 3, "c")])
    mirror.target.execute("CREATE TABLE copy (id int PRIMARY KEY, n int, s text UNIQUE)")
    mirror.run()
    mirror.execute("UPDATE t SET s = CASE id WHEN 1 THEN 'b' ELSE 'a' END WHERE id < 3")
    assert counts(mirror.run()) == (0, 2, 0)
