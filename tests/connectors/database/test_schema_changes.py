"""What a commit reports, and how a table follows rows whose schema has changed."""

from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.contract import Outcome, SchemaChange, Versions
from headrace.errors import Code
from tests.connectors.database.stores import FileStore, Store, checkpoint, column, fails, in_duckdb, ordered


def load(store: Store, rows, mode: str = "append", **write) -> Outcome:
    """Write the rows, each in a batch of its own."""
    with store.sink(mode, **write) as sink:
        sink.commit([sink.stage(pa.table(rows).to_reader(max_chunksize=1))], None)
        return sink.outcome


def changes(outcome: Outcome) -> list[tuple]:
    return [(change.column, change.before, change.after) for change in outcome.schema_changes]


def test_each_mode_counts_its_rows(store):
    assert load(store, {"k": [1, 2], "v": [0, 0]}, "replace") == Outcome(2, 0, 0)
    assert load(store, {"k": [2], "v": [0]}) == Outcome(1, 0, 0)
    assert load(store, {"k": [2], "v": [1]}, "delete_insert", keys=("k",)) == Outcome(1, 0, 2)
    assert load(store, {"k": [1, 2, 3], "v": [0, 2, 3]}, "merge", keys=("k",)) == Outcome(1, 1, 0)
    assert load(store, {"k": [1], "v": [0]}, "truncate_insert") == Outcome(
        1, 0, None if store.kind == "postgres" else 3
    )
    for values, expected in (([0], Outcome(1, 0, 0)), ([1, 1], Outcome(2, 1, 0))):
        versions = "DATE '2025-01-01' AS valid_from, NULL::DATE AS valid_to, true AS is_current"
        rows = in_duckdb(f"SELECT unnest(range({len(values)})) AS k, unnest({values}) AS v, {versions}")
        assert load(store, rows, "scd2", table="history", keys=("k",), versions=Versions()) == expected


def test_replace_reports_what_changed_or_refuses_it(store):
    store.write({"same": [1], "typed": [1], "gone": ["x"]})
    rows = {"typed": ["a"], "same": [1], "new": [0.5]}
    with fails(Code.SCHEMA_CHANGED, "'typed'", "'new'", "'gone'"):
        load(store, rows, "replace", evolves=False)
    assert store.rows() == [(1, 1, "x")]
    expected = [("typed", "BIGINT", "VARCHAR"), ("new", None, "DOUBLE"), ("gone", "VARCHAR", None)]
    assert changes(load(store, rows, "replace")) == expected
    assert changes(load(store, rows, "replace", evolves=False)) == []


def test_a_column_widens_when_a_value_needs_it_and_all_else_stays(store):
    store.sql(
        "CREATE TABLE t (k INTEGER PRIMARY KEY, price DECIMAL(4,1) NOT NULL, share BIGINT DEFAULT 7)",
        "CREATE INDEX mine ON t (price)",
        "CREATE VIEW w AS SELECT k, price FROM t",
    )
    store.write({"k": [1], "price": [Decimal("999.9")], "share": [2**53]}, checkpoint=checkpoint(None, "v1"))
    rows = pa.table({"k": [2, 2**40], "price": [Decimal("1.50"), Decimal("0.25")], "share": [1.0, 0.5]})
    assert changes(load(store, rows[:1], "merge", keys=("k",), evolves=False)) == []
    with fails(Code.SCHEMA_CHANGED, "'price'"):
        load(store, rows, "merge", keys=("k",), evolves=False)
    outcome = load(store, rows, "merge", keys=("k",))
    expected = [("k", "INTEGER", "BIGINT"), ("price", "DECIMAL(4,1)", "DECIMAL(5,2)"), ("share", "BIGINT", "DOUBLE")]
    assert (outcome.inserted, outcome.updated, changes(outcome)) == (1, 0, expected[store.kind == "sqlite" :])
    assert [(k, float(price), share) for k, price, share in store.sql("SELECT * FROM t ORDER BY k")] == [
        (1, 999.9, 2**53),
        (2, 1.5, 1),
        (2**40, 0.25, 0.5),
    ]
    assert (len(store.rows("w")), store.sink().checkpoint().version) == (3, "v1")
    with fails(Code.WRITE_FAILED):
        store.write(rows)
    store.drop_index("mine")


def test_a_column_does_not_widen_if_a_stored_value_would_change(store):
    store.write({"v": [1, 2**53 + 1]})
    with fails(Code.LOSSY_WRITE, "'v'"):
        load(store, {"v": [0.5], "new": [1]})
    assert store.rows() == [(1,), (2**53 + 1,)]
    assert changes(load(store, {"v": [0.5]}, "truncate_insert")) == [("v", "BIGINT", "DOUBLE")]


def test_keys_still_match_after_their_decimals_have_widened(store):
    store.write({"k": pa.array([Decimal("1.5")], pa.decimal128(20, 1)), "v": [0]})
    outcome = load(store, {"k": [Decimal("1.50"), Decimal("1.25")], "v": [1, 1]}, "merge", keys=("k",))
    assert outcome == Outcome(1, 1, 0, (SchemaChange("k", "DECIMAL(20,1)", "DECIMAL(21,2)"),))


def test_a_column_of_nulls_takes_the_type_of_its_first_value(store):
    store.write({"number": pa.nulls(1, pa.int32()), "text": pa.nulls(1), "flag": pa.nulls(1, pa.int32())})
    assert changes(load(store, {"text": [1]}, table="t", evolves=False)) == []
    store.sql("DELETE FROM t WHERE text IS NOT NULL")
    rows = {"number": [None, "007"], "text": [None, date(2025, 1, 1)], "flag": [None, True]}
    assert [(name, after) for name, _, after in changes(load(store, rows))] == [
        ("number", "VARCHAR"),
        ("text", "DATE"),
        ("flag", "BOOLEAN"),
    ]
    assert ordered(column(store.source(), "number")) == ["007", None, None]


def test_an_empty_table_keeps_the_types_that_its_owner_chose(store):
    store.sql("CREATE TABLE t (code TEXT, day DATE)")
    with fails(Code.LOSSY_WRITE, "'day'"):
        load(store, {"day": ["soon"]})
    assert (changes(load(store, {"code": [7]})), store.rows()) == ([], [("7", None)])


@pytest.mark.parametrize("store", ["postgres", "duckdb"], indirect=True)
def test_empty_lists_and_objects_take_the_type_of_their_first_values(store):
    store.write(in_duckdb("SELECT []::INT[] AS tags, []::INT[] AS items, '{}' AS extra, [1]::INT[] AS sizes"))
    rows = in_duckdb("SELECT ['a'] AS tags, [{'n': 1}] AS items, {'n': 1} AS extra, [2 ** 40]::BIGINT[] AS sizes")
    assert [change.column for change in load(store, rows).schema_changes] == rows.column_names
    blank = {} if store.kind == "postgres" else {"n": None}
    assert store.rows() == [(["a"], [{"n": 1}], {"n": 1}, [2**40]), ([], [], blank, [1])]


def test_a_struct_gains_and_widens_fields(tmp_path):
    store = FileStore("duckdb", tmp_path)
    store.write(in_duckdb("SELECT 1 AS k, {'zip': 1, 'old': 'x', 'lines': [{'n': NULL}]} AS address"))
    rows = in_duckdb("SELECT 2 AS k, {'city': 'c', 'lines': [{'n': 'one'}], 'zip': 2.5::DOUBLE} AS address")
    assert changes(load(store, rows, "merge", keys=("k",))) == [
        ("address.zip", "INTEGER", "DOUBLE"),
        ("address.lines.n", "INTEGER", "VARCHAR"),
        ("address.city", None, "VARCHAR"),
    ]
    assert store.rows() == [
        (1, {"zip": 1.0, "old": "x", "lines": [{"n": None}], "city": None}),
        (2, {"zip": 2.5, "old": None, "lines": [{"n": "one"}], "city": "c"}),
    ]


def test_sqlite_keeps_triggers_and_counters_of_a_table_that_it_makes_again(tmp_path):
    store = FileStore("sqlite", tmp_path)
    store.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, -- a remark\n [v] int CHECK (v > 0))",
        "INSERT INTO t VALUES (1, 1), (9, 1)",
        "DELETE FROM t WHERE id = 9",
        "CREATE TABLE log (id)",
        "CREATE TRIGGER logged AFTER INSERT ON t BEGIN INSERT INTO log VALUES (new.id); END",
    )
    load(store, {"v": [0.5]})
    assert (store.rows(), store.rows("log")) == ([(1, 1.0), (10, 0.5)], [(10,)])
