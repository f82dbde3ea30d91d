"""Columns that change with the rows, as deltalake and PyIceberg read them afterwards."""

from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.contract import SchemaChange
from headrace.errors import RunError
from tests.connectors.database.stores import checkpoint
from tests.connectors.lakehouse.support import Lake, as_tuples, stream, where

INT, TEXT = pa.int32(), pa.string()
NOON = datetime(2024, 1, 1, 12)


def load(lake: Lake, rows: pa.Table | dict, mode: str = "append", **write) -> list[tuple]:
    with lake.sink(mode, keys=("id",), **write) as sink:
        sink.commit([sink.stage(pa.table(rows).to_reader(max_chunksize=1))], None)
        return [(change.column, change.before, change.after) for change in sink.outcome.schema_changes]


def assert_rows(lake: Lake, expected: list[tuple]) -> None:
    assert sorted(lake.rows()) == sorted(as_tuples(lake.read()[0])) == expected


@pytest.mark.parametrize("mode", ["append", "merge", "delete_insert", "truncate_insert"])
def test_columns_take_the_types_that_new_values_need(lake, mode):
    old = {"id": pa.array([1], INT), "n": [5], "empty": [None], "list": [[]], "object": ["{}"], "s": [{"a": 1}]}
    lake.write(old | {"kept": ["k"]}, checkpoint=checkpoint(None, "v1"))
    lake.write(pa.table(old).set_column(0, "id", [[2]]))
    new = {"id": [2, 2**40], "n": [1.0, 1.5], "empty": [None, "12"], "list": [[], ["x"]], "object": [None, {"k": 1}]}
    assert load(lake, new | {"s": [None, {"b": "y", "a": 2}], "new": [True, None]}, mode) == [
        ("id", "INTEGER", "BIGINT"),
        ("n", "BIGINT", "DOUBLE"),
        ("empty", "INTEGER", "VARCHAR"),
        ("list", "INTEGER[]", "VARCHAR[]"),
        ("object", "VARCHAR", "STRUCT(k BIGINT)"),
        ("s.b", None, "VARCHAR"),
        ("new", None, "BOOLEAN"),
    ]
    first = (1, 5.0, None, [], {"k": None}, {"a": 1, "b": None}, "k", None)
    kept = {"append": [first, (2, *first[1:6], None, None)], "truncate_insert": []}.get(mode, [first])
    added = [(2, 1.0, None, [], None, None, None, True)]
    added += [(2**40, 1.5, "12", ["x"], {"k": 1}, {"a": 2, "b": "y"}, None, None)]
    assert_rows(lake, sorted(kept + added))
    assert lake.sink().checkpoint().version == (None if mode == "truncate_insert" else "v1")
    assert "claims" not in "".join(str(file) for file in lake.root.rglob("*") if file.is_file())


def test_a_new_field_leaves_the_files_as_they_are(lake):
    lake.write({"id": [1], "s": [{"a": 1}], "l": [[{"a": 1}]]})
    changes = load(lake, {"id": [2], "s": [{"b": NOON}], "l": [[{"b": "x"}]]})
    assert changes == [("s.b", None, "TIMESTAMP"), ("l.b", None, "VARCHAR")]
    first = (1, {"a": 1, "b": None}, [{"a": 1, "b": None}])
    assert_rows(lake, [first, (2, {"a": None, "b": NOON}, [{"a": None, "b": "x"}])])
    assert len(lake.data_files()) == 2


def test_the_items_of_a_map_gain_a_field(lake):
    def maps(name: str) -> pa.Array:
        return pa.array([[("k", {name: 1})]], pa.map_(TEXT, pa.struct({name: INT})))

    lake.write({"id": [1], "m": maps("a")})
    assert load(lake, {"id": [2], "m": maps("b")}) == [("m.b", None, "INTEGER")]
    assert_rows(lake, [(1, [("k", {"a": 1, "b": None})]), (2, [("k", {"a": None, "b": 1})])])


def test_iceberg_promotes_types_in_place(iceberg):
    old = {"id": pa.array([1, 2], INT), "d": [Decimal("1.5")] * 2, "l": pa.array([[1.5]] * 2, pa.list_(pa.float32()))}
    iceberg.write(old, partition_by=("id",))
    big = Decimal("12345678901234567890.5")
    assert len(load(iceberg, {"id": [2**40], "d": [big], "l": [[0.1]]})) == 3
    assert len(iceberg.data_files()) == 3
    load(iceberg, {"id": [2], "d": [big], "l": [[]]}, "merge")
    assert_rows(iceberg, [(1, Decimal("1.5"), [1.5]), (2, big, []), (2**40, big, [0.1])])
    assert len(iceberg.read(where("id", "=", 1), where("d", "<", 2, pa.decimal128(21, 1)))[0]) == 1
    assert len(iceberg.store.table("t").scan("id = 1 and d < 2.0").to_arrow()) == 1


def test_a_partition_column_takes_a_new_type(lake):
    lake.write({"id": pa.array([1, 2], INT), "part": [None, None], "v": [1, 2]}, partition_by=("id", "part"))
    load(lake, {"id": [Decimal("2.0"), Decimal("2.5")], "part": ["a", "b"], "v": [3, 4]}, "merge")
    assert_rows(lake, [(1, None, 1), (2, "a", 3), (Decimal("2.5"), "b", 4)])


def test_a_widened_value_starts_no_new_version(lake):
    def versions(values: list) -> dict:
        ends = pa.nulls(2, pa.timestamp("us"))
        return {"id": [1, 2], "v": values, "valid_from": [NOON] * 2, "valid_to": ends, "is_current": [True] * 2}

    load(lake, versions([1, 2]), "scd2")
    assert load(lake, versions([1.0, 2.5]), "scd2") == [("v", "BIGINT", "DOUBLE")]
    assert_rows(lake, [(1, 1.0, NOON, None, True), (2, 2.0, NOON, NOON, False), (2, 2.5, NOON, None, True)])


def test_tokens_that_needed_different_types_commit_together(lake):
    lake.write({"id": pa.array([1], INT)})
    with lake.sink() as sink:
        sink.commit([sink.stage(stream({"id": [value]})) for value in (2, 2**40, 3)], None)
        assert sink.outcome.schema_changes == (SchemaChange("id", "INTEGER", "BIGINT"),)
    assert_rows(lake, [(1,), (2,), (3,), (2**40,)])


@pytest.mark.parametrize(("first", "meanwhile", "staged"), [(1, 2**53 + 1, 0.5), (None, 1, "a")])
def test_a_change_that_would_lose_a_value_written_meanwhile_is_refused(lake, first, meanwhile, staged):
    lake.write({"id": [1], "v": [first]})
    with lake.sink() as sink:
        token = sink.stage(stream({"id": [3], "v": [staged]}))
        lake.write({"id": [2], "v": pa.array([meanwhile], pa.int64() if first else INT)})
        with pytest.raises(RunError, match="HR-402"):
            sink.commit([token], None)
    assert_rows(lake, [(1, first), (2, meanwhile)])


def test_replace_reports_its_changes(lake):
    assert load(lake, {"id": [1], "gone": ["a"]}, "replace") == []
    assert load(lake, {"id": ["a"]}, "replace") == [("id", "BIGINT", "VARCHAR"), ("gone", "VARCHAR", None)]


def test_a_table_that_may_not_evolve_stays_as_it_is(lake):
    load(lake, {"id": pa.array([1], INT), "s": [{"a": 1}], "empty": [None]}, evolves=False)
    files = lake.data_files()
    for mode, rows, column in [
        ("append", {"id": [2, 2**40]}, "id"),
        ("merge", {"id": [2], "new": [1]}, "new"),
        ("truncate_insert", {"id": [2], "s": [{"b": 1}]}, "s.b"),
        ("append", {"id": [2], "empty": ["a"]}, "empty"),
        ("replace", {"id": pa.array([1], INT), "s": [{"a": 1}]}, "empty"),
    ]:
        with pytest.raises(RunError, match=f"HR-407.*'{column}'"):
            load(lake, rows, mode, evolves=False)
    assert lake.data_files() == files
    assert load(lake, {"id": [2], "empty": [3.0]}, evolves=False) == []
    assert_rows(lake, [(1, {"a": 1}, None), (2, None, 3)])


def test_an_append_only_table_is_not_rewritten(delta):
    delta.write({"id": pa.array([1], INT)})
    delta.store.table("t").alter.set_table_properties({"delta.appendOnly": "true"})
    with pytest.raises(RunError, match="appendOnly"):
        delta.write({"id": [2**40]})
