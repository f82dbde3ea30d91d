"""`headrace diff` finds what a sink lacks or has too much, and `--repair` mends it."""

import json
import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest

from headrace import ProjectError
from headrace.run.commands import diff as command
from headrace.testing.oracle import cast_like
from tests.support.commands import in_process
from tests.support.projects import ProjectFiles, multiset
from tests.support.stores import SQLiteStore, open_store

MERGE = {"mode": "merge", "key_columns": ["id"]}
MARKING = {"mode": "mirror", "on_delete": "mark"}
BY_VERSION = {"watermark_columns": ["version"]}
CHANGES = (
    "DELETE FROM t WHERE id = 1; UPDATE t SET name = 'B' WHERE id = 2; INSERT INTO t VALUES (0, 'x', 0), (9, 'y', 0)"
)
CHANGED = pa.table({"id": [0, 2, 3, 9], "name": ["x", "B", None, "y"], "version": [0, 2, 3, 0]})


class Shop(ProjectFiles):
    """A source `t` in one SQLite file, and sinks in another."""

    def __init__(self, folder):
        self.store = SQLiteStore(folder)
        super().__init__(
            folder / "project", shop={"type": "sqlite", "path": "../shop.sqlite"}, store=self.store.catalog
        )
        self.change("CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, version INTEGER)")
        self.change("INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2), (3, NULL, 3)")
        self.source("t", "shop")

    def change(self, sql, file="shop.sqlite"):
        with closing(sqlite3.connect(self.root.parent / file)) as connection:
            connection.executescript(sql)

    def edit_sink(self, sql):
        self.change(sql, self.store.path)

    def loaded(self, mode, sql="FROM t", name="copy", **keys):
        self.sink(name, catalog="store", sql=sql, write_strategy=mode, **keys)
        self.load().run()

    def diff(self, *names, **flags):
        """The counts of each sink, and the codes of the diagnostics."""
        found = self.load().diff(*names, **flags)
        counts = [(each.missing, each.extra, each.changed) for each in found.comparisons]
        return counts, [str(problem.code) for problem in found.diagnostics]


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


SAME = ([(0, 0, 0)], [])


@pytest.mark.parametrize("kind", ["postgres", "duckdb", "delta"])
def test_a_merge_is_repaired_and_keeps_its_mark(shop, kind, request, tmp_path):
    store = open_store(kind, tmp_path, request.getfixturevalue)
    shop.catalog(store=store.catalog)
    shop.source("t", "shop", **BY_VERSION)
    shop.loaded(MERGE)
    marks = shop.load().state()
    shop.change(CHANGES)
    assert shop.diff() == ([(2, 1, 1)], ["HR-321"])
    assert shop.diff(repair=True) == ([(2, 1, 1)], [])
    assert multiset(cast_like(store.get("copy"), CHANGED)) == multiset(CHANGED)
    assert shop.load().state() == marks
    assert shop.load().run().sinks[0].rows_written == 0


@pytest.mark.parametrize(
    ("mode", "counts", "is_repaired"),
    [
        ("append", (3, 2, 0), False),
        ("replace", (3, 2, 0), False),
        ({"mode": "delete_insert", "partition_by": ["id"]}, (3, 2, 0), False),
        (MERGE, (2, 1, 1), True),
        ("mirror", (2, 1, 1), True),
        (MARKING, (2, 1, 1), True),
    ],
)
def test_each_mode(shop, mode, counts, is_repaired):
    shop.sink("copy", "t", "store", write_strategy=mode)
    assert shop.diff() == ([(3, 0, 0)], ["HR-321"])
    assert not shop.store.path.exists()
    shop.load().run()
    assert shop.diff() == SAME
    shop.change(CHANGES)
    before = shop.store.path.read_bytes()
    assert shop.diff() == ([counts], ["HR-321"])
    assert shop.store.path.read_bytes() == before
    assert shop.diff(repair=True) == ([counts], [] if is_repaired else ["HR-321"])
    assert shop.diff() == (SAME if is_repaired else ([counts], ["HR-321"]))


def test_the_command_prints_counts_and_rows(shop):
    shop.loaded("mirror")
    assert in_process("diff", "-p", shop.root)[:2] == (0, "same copy: 3 rows\n")
    shop.edit_sink("UPDATE copy SET name = 'edited' WHERE id = 2")
    status, text, errors = in_process("diff", "copy", "-p", shop.root)
    assert status == 1
    assert " ".join(text.split()) == (
        "different copy: 0 missing, 0 extra, 1 changed "
        "only in the pipeline: id name version 2 b 2 only in the sink: id name version 2 edited 2"
    )
    assert "HR-321" in errors and "headrace diff copy --repair" in errors
    status, text, _ = in_process("diff", "--repair", "--json", "-p", shop.root)
    [found] = json.loads(text)["comparisons"]
    assert (status, found["sink"], found["missing"], found["extra"], found["changed"]) == (0, "copy", 0, 0, 1)
    assert found["repaired"]


def test_a_mirror_is_repaired_though_its_source_is_as_it_was(shop, pg):
    pg.execute("CREATE TABLE t (id int PRIMARY KEY, n numeric); INSERT INTO t VALUES (1, 1e-15), (2, 1e20)")
    shop.catalog(shop={"type": "postgres", **pg.options})
    shop.loaded("mirror")
    assert shop.diff() == SAME
    shop.edit_sink("DELETE FROM copy WHERE id = 2")
    assert shop.diff(repair=True) == ([(1, 0, 0)], [])
    assert shop.diff() == SAME


@pytest.mark.parametrize(("mode", "codes"), [("replace", ["HR-321"]), ("mirror", ["HR-321"]), (MERGE, [])])
def test_a_column_that_only_the_table_has(shop, mode, codes):
    shop.loaded(mode)
    shop.edit_sink("ALTER TABLE copy ADD COLUMN note TEXT")
    assert shop.diff() == ([(0, 0, 0)], codes)


@pytest.mark.parametrize("mode", [MERGE, "mirror"])
def test_a_stored_value_of_another_kind_is_a_change(shop, mode):
    shop.loaded(mode)
    shop.edit_sink("UPDATE copy SET version = CASE id WHEN 1 THEN 1.5 WHEN 2 THEN 'abc' ELSE version END")
    assert shop.diff(repair=True) == ([(0, 0, 2)], [])
    assert shop.diff() == SAME


def test_a_key_of_another_kind_stops_the_repair_of_a_merge(shop):
    shop.loaded(MERGE)
    shop.edit_sink("UPDATE copy SET id = 'abc' WHERE id = 1")
    assert shop.diff(repair=True) == ([(1, 1, 0)], ["HR-402", "HR-321"])


def test_a_repair_fills_a_new_column_and_a_missing_table(shop):
    shop.sink("copy", catalog="store", sql="SELECT id FROM t", write_strategy=MERGE)
    assert shop.diff(repair=True) == ([(3, 0, 0)], [])
    shop.sink("copy", "t", "store", write_strategy=MERGE)
    assert shop.diff(repair=True) == ([(0, 0, 3)], ["HR-407"] * 2)
    assert shop.diff() == SAME


def test_a_merge_has_the_latest_row_of_each_key_whatever_the_limit_of_a_run(shop):
    shop.source("t", "shop", limit=2, **BY_VERSION)
    shop.loaded(MERGE, "SELECT id % 2 AS id, version FROM t")
    assert shop.diff() == ([(0, 0, 1)], ["HR-321"])
    shop.load().run()
    shop.sink("first", "t", "store", write_strategy="mirror")
    shop.load().run("first")
    assert shop.diff() == ([(0, 0, 0)] * 2, [])


def test_cells_stay_as_they_were_typed(shop):
    shop.write("out/prices.csv", "id,price\n1.10,1\n1.1,2\n")
    shop.source("t", "out", "prices.csv")
    shop.loaded(MERGE)
    assert shop.diff() == SAME


def test_columns_that_no_run_repeats_are_left_out(shop):
    shop.joint("stamped", "SELECT id, name, now() AS loaded, current_timestamp AS seen, random() AS luck FROM t")
    shop.loaded(MERGE, "SELECT *, if(id < 0, error('negative'), id) AS checked FROM stamped")
    [warning] = shop.load().diff().diagnostics
    assert warning.message.endswith(": loaded, seen, luck.")
    shop.change(CHANGES)
    assert shop.diff(repair=True) == ([(2, 1, 1)], ["HR-322"])
    assert not shop.store.get("copy")["loaded"].null_count


def test_a_table_of_two_sinks_is_compared_for_the_rows_of_each(shop):
    shop.sink("other", catalog="store", table="copy", sql="FROM t WHERE id > 2", write_strategy=MERGE)
    shop.loaded(MERGE, "FROM t WHERE id <= 2")
    assert shop.diff() == ([(0, 0, 0)] * 2, ["HR-322"] * 2)
    shop.change(CHANGES)
    assert shop.diff("copy", repair=True) == ([(1, 0, 1)], ["HR-322", "HR-514", "HR-321"])
    assert len(shop.store.get("copy")) == 3


def test_scd2_is_not_compared(shop):
    shop.loaded({"mode": "scd2", "key_columns": ["id"]})
    assert shop.diff() == shop.diff("t") == ([], ["HR-322"])
    with pytest.raises(ProjectError, match="scd2"):
        shop.diff("copy")


def test_a_failed_check_stops_a_repair(shop):
    shop.loaded(MERGE, quality={"assertions": [{"type": "expression", "sql": "id < 9"}]})
    shop.change(CHANGES)
    assert shop.diff(repair=True) == ([(2, 1, 1)], ["HR-330", "HR-321"])
    assert shop.diff() == ([(2, 1, 1)], ["HR-321"])


@pytest.mark.parametrize("has_mark", [True, False])
def test_a_repair_fails_if_a_run_committed_meanwhile(shop, monkeypatch, has_mark):
    shop.source("t", "shop", **BY_VERSION)
    shop.loaded(MERGE)
    if not has_mark:
        shop.load().reset_state()
    shop.change(CHANGES)
    repair = command._repair_merge

    def after_a_run(*arguments):
        shop.change("UPDATE t SET name = 'newest', version = 4 WHERE id = 2")
        shop.load().run()
        repair(*arguments)

    monkeypatch.setattr(command, "_repair_merge", after_a_run)
    assert shop.diff(repair=True)[1] == ["HR-403", "HR-321"]
    assert "newest" in shop.store.get("copy")["name"].to_pylist()


def test_a_source_that_cannot_be_read_repairs_nothing(shop):
    shop.loaded(MERGE)
    shop.change("DROP TABLE t")
    found = shop.load().diff(repair=True)
    assert not found.ok and not found.comparisons
    assert len(shop.store.get("copy")) == 3
