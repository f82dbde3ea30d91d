"""What a mirror asks of a sink: its rows as a source, changes by key, and a primary key."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.contract import EXACT, Outcome
from headrace.errors import Code
from headrace.filters import Compare
from tests.connectors.database.stores import Store, checkpoint, column, fails, ordered, scan

OWN = {"primary_key": ("k",), "former_key": ("k",)}


def change(store: Store, rows, deleted, keys=("k",), **write) -> Outcome:
    rows = pa.table(rows)
    gone = pa.table(deleted, pa.schema(map(rows.schema.field, keys))) if deleted else rows.select(keys)[:0]
    with store.sink("merge", keys=keys, **write) as sink:
        sink.commit([sink.stage_changes(rows.to_reader(), gone.to_reader())], None)
        return sink.outcome


def has_columns_for(store: Store, rows, **write) -> bool:
    with store.sink("replace", **write) as sink:
        return sink.has_columns_for(pa.table(rows).schema)


def primary_key(store: Store) -> list[str]:
    with store.sink() as sink, sink.looking() as table:
        return list(table.primary_key())


def test_changes_delete_then_update_and_insert(store):
    store.write({"k": [1, 2, 2, 3, None, 5], "v": list("abcdef")})
    rows = {"k": [2, 2, None, 6, 6, 5], "v": list("BCEGHf")}
    assert change(store, rows, {"k": [2, 3, 9]}) == Outcome(4, 2, 3)
    assert store.rows() == ordered([(1, "a"), *zip(*rows.values(), strict=True)])
    assert change(store, pa.table(rows)[:0], {"k": [None, 6]}) == Outcome(0, 0, 3)


def test_changes_overwrite_what_the_database_takes_for_equal(store):
    kind = "" if store.kind == "sqlite" else "FLOAT8"
    store.sql(f"CREATE TABLE t (k {kind}, v {kind}, own TEXT DEFAULT 'x')")
    store.write({"k": [0.0], "v": [0.0]})
    change(store, {"k": [-0.0], "v": [-0.0]}, None)
    assert repr(store.rows()) == "[(-0.0, -0.0, 'x')]"


def test_changes_widen_a_column_that_replace_would_have_kept(store):
    store.sql("CREATE TABLE t (k INTEGER PRIMARY KEY, v INTEGER NOT NULL)", "INSERT INTO t VALUES (1, 0), (2, 0)")
    rows = {"k": [1, 2**40], "v": [2**40, 0]}
    assert has_columns_for(store, rows)
    change(store, rows, {"k": [2]})
    assert store.rows() == [(1, 2**40), (2**40, 0)]


def test_changes_to_a_table_that_is_gone_are_a_conflict(store):
    with fails(Code.CONFLICT):
        change(store, {"k": [1]}, {"k": [2]})
    assert store.tables() == []


def test_rows_swap_their_values_of_a_primary_key_that_is_not_the_key_of_the_changes(store):
    store.write({"k": [1, 2], "name": ["a", "b"]}, "replace", primary_key=("k",))
    assert change(store, {"k": [2, 1, 3], "name": list("abc")}, None, ("name",), **OWN) == Outcome(1, 2, 0)
    assert store.rows() == [(1, "b"), (2, "a"), (3, "c")]


def test_changes_leave_the_rows_that_others_refer_to(store):
    store.write({"k": [1, 2], "v": [0, 0]}, "replace", primary_key=("k",))
    store.sql("CREATE TABLE child (k BIGINT REFERENCES t (k))", "INSERT INTO child VALUES (1)")
    assert change(store, {"k": [1], "v": [1]}, {"k": [2]}) == Outcome(0, 1, 1)
    with fails(Code.WRITE_FAILED):
        change(store, {"k": [3], "v": [1]}, {"k": [1]})
    with fails(Code.WRITE_FAILED, "primary key (k)", "child"):
        store.write({"k": [1, 1], "v": [1, 2]}, "replace", former_key=("k",))
    assert store.rows() == [(1, 1)]


@pytest.mark.parametrize("is_bare", [True, False])
def test_our_own_key_follows_the_rows(store, is_bare):
    rows = {"k": ["a", "b"], "n": [1, 2], "v": [1, 1]}
    store.write(rows, "replace", primary_key=("k",), checkpoint=checkpoint(None, "1"))
    if not is_bare:
        store.sql("CREATE INDEX mine ON t (v)", "CREATE VIEW w AS SELECT k FROM t")
    assert primary_key(store) == ["k"]
    assert has_columns_for(store, rows, **OWN)
    assert not has_columns_for(store, rows, primary_key=("n", "k"), former_key=("k",))
    store.write(rows | {"k": ["a", "a"]}, "replace", primary_key=("n", "k"), former_key=("k",))
    assert primary_key(store) == ["n", "k"]
    store.write(rows | {"k": ["a", None], "n": [1, 1]}, "replace", former_key=("n", "k"))
    assert (primary_key(store), store.rows()) == ([], [("a", 1, 1), (None, 1, 1)])
    if not is_bare:
        store.drop_index("mine")
        store.sql("DROP VIEW w")


def test_a_table_with_only_our_key_is_bare(store):
    store.write({"k": ["a"], "v": [1]}, "replace", primary_key=("k",), checkpoint=checkpoint(None, "1"))
    rows = {"v": [1], "k": ["a"]}
    assert not has_columns_for(store, rows, **OWN)
    store.write(rows, "replace", **OWN)
    store.write({"v": [1], "k": [7]}, "replace", **OWN)
    assert (primary_key(store), store.rows()) == (["k"], [(1, 7)])


def test_the_key_of_the_tables_owner_stays(store):
    store.sql("CREATE TABLE t (k INTEGER PRIMARY KEY, v TEXT, made TEXT DEFAULT 'x')")
    rows = {"k": [1], "v": ["a"]}
    assert has_columns_for(store, rows, primary_key=("v",))
    assert not has_columns_for(store, {"k": [1]})
    assert not has_columns_for(store, rows | {"new": [1]})
    store.write(rows, "replace", primary_key=("v",))
    assert (primary_key(store), store.rows()) == (["k"], [(1, "a", "x")])


def test_a_missing_table_has_no_columns(store):
    assert not has_columns_for(store, {"k": [1]})


def test_the_table_is_read_back_by_ranges_of_its_keys(store):
    rows = pa.table(
        {
            "number": [1, 2],
            "text": ["B", "a"],
            "day": [date(2024, 1, 1), date(2024, 1, 2)],
            "amount": [Decimal("9.50"), Decimal("10.25")],
            "at": [datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 2, tzinfo=UTC)],
        }
    )
    store.write(rows, "replace", primary_key=("text",))
    with store.sink() as sink:
        source = sink.as_source(rows.schema)
        assert scan(source)[0].equals(rows)
        for name in rows.column_names:
            found, plan = scan(source, Compare(name, ">=", rows[name][1]))
            assert found.equals(rows[1:])
            assert plan.verdicts == (EXACT,) or (store.kind, name) == ("sqlite", "at")


def test_numbers_are_read_back_with_all_their_digits(store):
    store.sql(f"CREATE TABLE t (v {'HUGEINT' if store.kind == 'duckdb' else 'NUMERIC'})")
    store.write({"v": [2**62 + 1]})
    store.write({"v": [1.0 if store.kind == "duckdb" else 1e-30]})
    with store.sink() as sink:
        found = column(sink.as_source(pa.schema([("v", pa.int64())])), "v")
    assert sorted(map(Decimal, found)) == [Decimal(1 if store.kind == "duckdb" else "1e-30"), 2**62 + 1]
