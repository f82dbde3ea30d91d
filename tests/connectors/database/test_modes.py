"""The modes that match rows by key."""

from datetime import date

import pyarrow as pa
import pytest

from headrace.contract import Versions
from tests.connectors.database.stores import in_duckdb, ordered


def test_merge_updates_inserts_and_leaves_unchanged_rows_alone(store):
    store.write({"a": [1, 1, None, None], "b": ["x", None, "x", None], "v": [1, 2, None, 4]})
    rows = {"a": [1, 1, None, None, 2, 1], "b": ["x", None, "x", None, None, ""], "v": [1, 20, 30, None, 5, 6]}
    assert store.write(rows, "merge", keys=("a", "b")) == 5
    assert store.rows() == ordered(zip(*rows.values(), strict=True))
    assert store.write(rows, "merge", keys=("A", "b")) == 0


@pytest.mark.parametrize("names", [("_rowid_",), ("_ROWID_", "rowid", "oid"), ("t", "s", "__row", "version")])
def test_merge_takes_columns_named_like_its_own(store, names):
    store.write({"k": [1]} | dict.fromkeys(names, (7,)), "merge", keys=("k",))
    assert store.write({"k": [1, 2]} | dict.fromkeys(names, (7, 7)), "merge", keys=("k",)) == 1
    assert [row[0] for row in store.rows()] == [1, 2]


def test_merge_of_keys_alone_inserts_what_is_missing(store):
    store.write({"k": [1]}, "merge", keys=("k",))
    assert store.write({"k": [1, 2]}, "merge", keys=("k",)) == 1
    assert store.rows() == [(1,), (2,)]


def test_merge_adds_new_columns_and_clears_those_that_the_rows_lack(store):
    store.sql("CREATE TABLE t (k BIGINT PRIMARY KEY, old TEXT, made TEXT DEFAULT 'default')")
    store.sql("INSERT INTO t VALUES (1, 'a', 'then'), (2, 'b', 'then')")
    assert store.write({"k": [2, 3], "new": [20, 30]}, "merge", keys=("k",)) == 2
    assert store.rows() == [(1, "a", "then", None), (2, None, "then", 20), (3, None, "default", 30)]


def test_keys_and_values_are_compared_exactly_whatever_the_collation(store):
    text = store.case_blind_text()
    store.sql(f"CREATE TABLE t (k {text}, v {text})", "INSERT INTO t VALUES ('a', 'x'), ('b', 'x')")
    assert store.write({"k": ["A", "b"], "v": ["y", "X"]}, "merge", keys=("k",)) == 2
    assert store.rows() == [("A", "y"), ("a", "x"), ("b", "X")]


def test_a_large_merge_with_null_keys_and_no_index_is_a_join(store):
    keys = "nullif(i // 300, 7) AS a, nullif(i % 300, 7)::VARCHAR AS b"
    store.write(in_duckdb(f"SELECT {keys}, 0 AS v FROM range(100000) r(i)"))
    rows = in_duckdb(f"SELECT {keys}, i % 2 AS v FROM range(1000, 101000) r(i)")
    assert store.write(rows, "merge", keys=("a", "b")) == 49_500 + 1000
    assert store.sql("SELECT count(*), sum(v) FROM t") == [(101_000, 50_000)]


def test_delete_insert_replaces_the_rows_that_share_the_keys(store):
    store.write({"day": ["a", "a", "b", None], "v": [1, 2, 3, 4]})
    rows = pa.table({"day": ["a", None, None, "c"], "v": [10, 40, 41, 5]})
    assert store.write(rows, "delete_insert", keys=("day",)) == 4
    assert store.write(rows.slice(0, 0), "delete_insert", keys=("day",)) == 0
    assert store.rows() == ordered([("a", 10), ("b", 3), (None, 40), (None, 41), ("c", 5)])


def test_scd2_makes_a_version_only_for_a_change(store):
    def load(day, keys, values):
        bookkeeping = {"valid_from": [date(2025, 1, day)], "valid_to": [None], "is_current": [True]}
        rows = pa.table({"k": keys, "v": values} | {name: value * len(keys) for name, value in bookkeeping.items()})
        rows = rows.set_column(3, "valid_to", rows["valid_to"].cast(pa.date32()))
        return store.write(rows, "scd2", keys=("k",), versions=Versions())

    assert load(1, [1, None], ["A", None]) == 2
    assert load(2, [1, None, 3], ["B", None, "C"]) == 3
    assert load(3, [1], ["A"]) == 2
    assert load(4, [1], ["A"]) == 0
    days = "CAST(valid_from AS CHAR(10)), CAST(valid_to AS CHAR(10))"
    assert ordered(store.sql(f"SELECT k, v, {days}, is_current FROM t")) == [
        (1, "A", "2025-01-01", "2025-01-02", False),
        (1, "A", "2025-01-03", None, True),
        (1, "B", "2025-01-02", "2025-01-03", False),
        (3, "C", "2025-01-02", None, True),
        (None, None, "2025-01-01", None, True),
    ]
