"""Sinks that a released version wrote go on loading. That version's own code writes them, taken from the history."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.folders.support import Drop
from tests.support.projects import ProjectFiles
from tests.support.stores import open_store

RELEASE = "93124f2"
APPENDING = ("postgres", "sqlite", "duckdb", "parquet", "s3", "delta", "iceberg")
MERGING = ("postgres", "sqlite", "duckdb", "delta", "iceberg")
CASES = [(kind, "append") for kind in APPENDING] + [(kind, "merge") for kind in MERGING]
SINGLE_FILE = ("single", "append")

# Three rows tie at the mark, and two of them are equal: only the ledger tells them from rows that come later.
FIRST = [(1, 1, "a"), (2, 2, "b"), (3, 2, "c"), (3, 2, "c")]
LATER = [(4, 2, "late"), (3, 2, "c"), (1, 3, "changed"), (5, 3, "new")]

RUN_ALL = """
import sys, headrace
assert headrace.__file__.startswith(sys.argv[1]), headrace.__file__
for root in sys.argv[2:]:
    headrace.load(root).run()
"""


class Load:
    """A project with one source in SQLite, and one sink."""

    def __init__(self, kind: str, mode: str, folder: Path, server) -> None:
        self.project, self.mode = ProjectFiles(folder), mode
        self.store = open_store("parquet" if kind == "single" else kind, folder, server)
        self.table = "copy.parquet" if kind == "single" else "copy"
        self.execute("CREATE TABLE events (id INTEGER, at INTEGER, note TEXT)")
        self.add(FIRST)
        self.project.catalog(shop={"type": "sqlite", "path": "shop.db"}, target=self.store.catalog)
        self.project.source("events", "shop", **({} if kind == "single" else {"watermark_columns": ["at"]}))
        strategy = {"mode": mode, "key_columns": ["id"]} if mode == "merge" else mode
        self.project.sink("copy", "events", "target", table=self.table, write_strategy=strategy)

    def execute(self, sql: str, values=()) -> list[tuple]:
        with closing(sqlite3.connect(self.project.root / "shop.db")) as connection, connection:
            return connection.execute(sql, values).fetchall()

    def add(self, rows: list[tuple]) -> None:
        """For a merge, a row takes the place of the one with its key."""
        for row in rows:
            if self.mode == "merge":
                self.execute("DELETE FROM events WHERE id = ?", row[:1])
            self.execute("INSERT INTO events VALUES (?, ?, ?)", row)

    def check(self) -> None:
        rows = pq.read_table(self.store.folder / self.table) if "." in self.table else self.store.get(self.table)
        columns = (rows[name].cast(pa.string()).to_pylist() for name in ("id", "at", "note"))
        expected = self.execute("SELECT CAST(id AS TEXT), CAST(at AS TEXT), note FROM events")
        assert sorted(zip(*columns, strict=True)) == sorted(expected)


@pytest.fixture(scope="module")
def drop(tmp_path_factory) -> Drop:
    drop = Drop(tmp_path_factory.mktemp("drop"))
    drop.drop("a.csv", "id,day\n1,25/01/2024\n")
    drop.drop("b.csv", "id,day\n2,01/02/2024\n", 10)
    return drop


@pytest.fixture(scope="module")
def nested(tmp_path_factory) -> Drop:
    nested = Drop(tmp_path_factory.mktemp("nested"), watermark_columns=["day"])
    nested.sink("copy", "orders")
    nested.drop("a.jsonl", [{"id": 1, "day": 1, "more": {"notes": {}}, "items": [{}]}])
    return nested


@pytest.fixture(scope="module")
def loads(tmp_path_factory, postgres_server, s3_server, drop, nested) -> dict[tuple[str, ...], Load]:
    """Each of the cases, after its first run by the released code."""
    old = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.fail(f"This test needs commit {RELEASE}: run `git fetch --unshallow`. {archive.stderr.decode()}")
    subprocess.run(["tar", "-x", "-C", old], input=archive.stdout, check=True)
    servers = {"postgres_server": postgres_server, "s3_server": s3_server}
    cases = (*CASES, SINGLE_FILE, *((kind, "merge", "to mirror") for kind in MERGING))
    loads = {case: Load(*case[:2], tmp_path_factory.mktemp("-".join(case[:2])), servers.get) for case in cases}
    command = [
        sys.executable,
        "-c",
        RUN_ALL,
        old,
        drop.root,
        nested.root,
        *(load.project.root for load in loads.values()),
    ]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(old / "src")}, check=True, timeout=300)
    return loads


@pytest.mark.xdist_group("released")
@pytest.mark.parametrize(("kind", "mode"), CASES)
def test_a_sink_of_the_release_goes_on_loading(loads, kind, mode):
    load = loads[kind, mode]
    load.check()
    # A run that ignored the stored mark would bring this row.
    load.execute("INSERT INTO events VALUES (9, 0, 'below the mark')")
    load.add(LATER)
    assert not load.project.load().run().diagnostics
    load.execute("DELETE FROM events WHERE id = 9")
    load.check()
    load.add([(6, 3, "ties again")])
    load.project.load().run()
    load.check()


@pytest.mark.xdist_group("released")
@pytest.mark.parametrize("kind", MERGING)
def test_a_merged_sink_with_stale_rows_becomes_a_mirror_in_place(loads, kind):
    load = loads[kind, "merge", "to mirror"]
    # Neither change moves the watermark, so no merge would see it. The third row is not written again.
    load.execute("DELETE FROM events WHERE id = 1")
    load.execute("UPDATE events SET note = 'changed' WHERE id = 2")
    load.project.sink("copy", "events", "target", write_strategy={"mode": "mirror", "key_columns": ["id"]})
    [sink] = load.project.load().run().sinks
    assert (sink.rows_inserted, sink.rows_updated, sink.rows_deleted) == (0, 1, 1) and sink.rows_written <= 2
    load.check()
    load.add([(0, 0, "below the old mark")])
    load.project.load().run()
    load.check()


@pytest.mark.xdist_group("released")
def test_a_drop_folder_of_the_release_is_read_once_more(loads, drop):
    drop.drop("late.csv", "id,day\n2,01/02/2024\n", 10)
    drop.run()
    drop.spoil()
    drop.drop("later.csv", "id,day\n2,01/02/2024\n", 10)
    drop.run()
    assert drop.rows("day") == ["2024-01-25", *["2024-02-01"] * 3]


@pytest.mark.xdist_group("released")
def test_rows_whose_empty_objects_the_release_read_as_text_are_known(loads, nested):
    nested.drop("b.jsonl", [{"id": 2, "day": 1, "more": {"notes": {}}, "items": [{}]}])
    nested.run()
    assert sorted(nested.output("copy")["id"].to_pylist()) == [1, 2]


@pytest.mark.xdist_group("released")
def test_a_single_file_of_the_release_is_appended_to(loads):
    """One file cannot be an incremental sink, so each run adds all of the source."""
    load = loads[SINGLE_FILE]
    load.add(LATER)
    load.project.load().run()
    load.add(FIRST)
    load.check()
