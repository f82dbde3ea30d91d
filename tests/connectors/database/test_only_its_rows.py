"""A sink changes the rows of its table: not other tables, and not what is attached to its own."""

import pytest

from headrace.errors import Code
from tests.connectors.database.stores import FileStore, checkpoint, fails

DELETING = [("replace", ()), ("truncate_insert", ()), ("delete_insert", ("name",))]
INDEXES = {
    "postgres": "SELECT indexname FROM pg_indexes WHERE indexname = 'by_name'",
    "sqlite": "SELECT name FROM sqlite_master WHERE name = 'by_name'",
    "duckdb": "SELECT index_name FROM duckdb_indexes()",
}


def with_child(store) -> None:
    action = "" if store.kind == "duckdb" else " ON DELETE CASCADE"
    store.sql(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, name TEXT)",
        f"CREATE TABLE child (id BIGINT REFERENCES t{action})",
        "INSERT INTO t VALUES (1, 'a'), (2, 'b')",
        "INSERT INTO child VALUES (1), (NULL)",
    )


@pytest.mark.parametrize(("mode", "keys"), DELETING)
@pytest.mark.parametrize("more", [{}, {"added": [0]}])
def test_a_row_that_another_table_refers_to_is_not_deleted(store, mode, keys, more):
    with_child(store)
    with fails(Code.WRITE_FAILED):
        store.write({"id": [3], "name": ["a"]} | more, mode, keys=keys)
    assert (store.rows(), store.rows("child")) == ([(1, "a"), (2, "b")], [(1,), (None,)])


def test_a_referenced_table_takes_what_harms_no_other(store):
    with_child(store)
    assert store.write({"id": [1, 3], "name": ["A", "c"]}, "merge", keys=("id",)) == 2
    assert store.write({"id": [4], "name": ["b"]}, "delete_insert", keys=("name",)) == 1
    assert (store.rows(), store.rows("child")) == ([(1, "A"), (3, "c"), (4, "b")], [(1,), (None,)])
    store.sql("DELETE FROM child WHERE id = 1")
    assert store.write({"id": [5], "name": ["e"]}, "replace") == 1
    assert (store.rows(), store.rows("child")) == ([(5, "e")], [(None,)])


def test_sqlite_replaces_rows_whose_keys_stay(tmp_path):
    with_child(store := FileStore("sqlite", tmp_path))
    assert store.write({"id": [1], "name": ["new"]}, "replace") == 1
    with fails(Code.WRITE_FAILED, "'child'"):
        store.write({"name": ["would get the id 1"]}, "replace")
    assert (store.rows(), store.rows("child")) == ([(1, "new")], [(1,), (None,)])


def test_replace_with_one_more_column_keeps_indexes_constraints_and_defaults(store):
    store.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT NOT NULL, origin TEXT DEFAULT 'load')",
        "CREATE INDEX by_name ON t (name)",
        "INSERT INTO t VALUES (1, 'old', 'then')",
    )
    assert store.write({"added": [0.5], "name": ["a"], "id": [1]}, "replace") == 1
    for rows in ({"id": [2, 2], "name": ["a", "b"]}, {"id": [2, 3], "name": ["a", None]}, {"id": [2]}):
        with fails(Code.WRITE_FAILED):
            store.write(rows | {"added": [0.5] * len(rows["id"])}, "replace")
    assert (store.rows(), store.sql(INDEXES[store.kind])) == ([(1, "a", "load", 0.5)], [("by_name",)])


def test_replace_with_one_column_fewer_keeps_the_key(store):
    store.sql("CREATE TABLE t (id BIGINT PRIMARY KEY, old TEXT)")
    assert store.write({"id": [1]}, "replace") == 1
    with fails(Code.WRITE_FAILED):
        store.write({"id": [1]})
    assert store.rows() == [(1,)]


def test_a_table_that_a_sink_made_takes_any_new_schema(store):
    store.write({"a b": [1], "select": ["x"]}, checkpoint=checkpoint(None, "v1"))
    store.write({"select": [2.5], "A B": ["y"]}, "replace", checkpoint=checkpoint("v1", "v2"))
    assert (store.rows(), store.source().schema().names) == ([(2.5, "y")], ["select", "A B"])
    assert store.sink().checkpoint().version == "v2"


def test_duckdb_keeps_comments_through_a_change_of_type(tmp_path):
    store = FileStore("duckdb", tmp_path)
    store.sql("CREATE TABLE t (id INTEGER, v TEXT)", "COMMENT ON TABLE t IS 'table'", "COMMENT ON COLUMN t.id IS 'id'")
    store.write({"id": [2**40], "v": [True]}, "replace")
    comments = "SELECT t.comment, c.comment FROM duckdb_tables() t JOIN duckdb_columns() c USING (table_oid) ORDER BY 2"
    assert (store.rows(), store.sql(comments)) == ([(2**40, True)], [("table", "id"), ("table", None)])


def test_sqlite_keeps_triggers(tmp_path):
    store = FileStore("sqlite", tmp_path)
    trigger = "CREATE TRIGGER noting AFTER INSERT ON T BEGIN INSERT INTO log VALUES (new.id); END"
    store.sql("CREATE TABLE t (id INTEGER)", "CREATE TABLE log (id)", trigger)
    store.write({"id": [1], "added": ["a"]}, "replace")
    assert (store.rows(), store.rows("log")) == ([(1, "a")], [(1,)])


@pytest.mark.parametrize("mode", ["append", "replace", "truncate_insert", "merge", "delete_insert"])
def test_generated_columns_are_left_to_the_database(store, mode):
    kind = "VIRTUAL" if store.kind == "duckdb" else "STORED"
    store.sql(f"CREATE TABLE t (id BIGINT, twice BIGINT GENERATED ALWAYS AS (v * 2) {kind}, v BIGINT)")
    keys = ("id",) if mode in ("merge", "delete_insert") else ()
    assert store.write({"id": [1], "v": [1]}, mode, keys=keys) == 1
    assert store.write({"id": [1], "twice": [6], "v": [3]}, mode, keys=keys) == 1
    assert store.rows() == ([(1, 2, 1), (1, 6, 3)] if mode == "append" else [(1, 6, 3)])
