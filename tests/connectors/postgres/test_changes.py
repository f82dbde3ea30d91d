"""Changes of rows and of types, under PostgreSQL's own types, roles and indexes."""

import pickle
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.contract import Outcome, with_native_type
from headrace.errors import Code
from headrace.filters import Compare
from tests.connectors.database.stores import fails, scan
from tests.connectors.database.test_changes import OWN, change, has_columns_for
from tests.connectors.database.test_schema_changes import changes, load
from tests.connectors.postgres.test_roles import GRANT, without_temp

OWNER = "ALTER TABLE t OWNER TO {role}"


def native(**columns: tuple[str, list]) -> pa.Table:
    rows = pa.table({name: values for name, (_, values) in columns.items()})
    return rows.cast(pa.schema(with_native_type(field, "postgres", columns[field.name][0]) for field in rows.schema))


def test_changes_set_keys_and_values_that_are_equal_but_spelled_otherwise(store):
    store.write(native(k=("numeric", ["1.0"]), doc=("jsonb", ["1.0"])), "replace", primary_key=("k",))
    assert change(store, native(k=("numeric", ["1.00"]), doc=("jsonb", ["1.00"])), None, **OWN) == Outcome(0, 1, 0)
    assert store.sql("SELECT t::text FROM t") == [("(1.00,1.00)",)]


def test_a_role_without_temp_changes_rows_in_pieces(store, monkeypatch):
    monkeypatch.setattr("headrace.connectors.postgres.staging._BYTES_AT_ONCE", 1)
    monkeypatch.setattr("headrace.connectors.postgres.staging._ROWS_AT_ONCE", 1)
    store.write({"k": [1, 2], "v": [0, 0]})
    role = without_temp(store, GRANT)
    assert has_columns_for(role, {"k": [1], "v": [0]})
    assert change(role, {"k": [3, 1, 3], "v": [1, 2, 3]}, {"k": [2]}) == Outcome(2, 1, 1)
    assert store.rows() == [(1, 2), (3, 1), (3, 3)]


def test_changes_need_a_policy_for_each_of_their_statements(store):
    store.write({"k": [1]})
    policies = [f"CREATE POLICY may_{verb} ON t FOR {verb} USING (true)" for verb in ("SELECT", "UPDATE")]
    role = store.as_role(GRANT, "ALTER TABLE t ENABLE ROW LEVEL SECURITY", *policies)
    with fails(Code.WRITE_FAILED, "row-level security"):
        change(role, {"k": [1]}, {"k": [1]})


def test_changes_leave_identities_and_generated_columns_to_a_published_table(store):
    columns = "k int GENERATED ALWAYS AS IDENTITY, v int, twice int GENERATED ALWAYS AS (2 * v) STORED"
    store.sql(f"CREATE TABLE t ({columns}); INSERT INTO t (v) VALUES (1), (1); CREATE PUBLICATION p FOR TABLE t")
    if store.sql("SELECT 1 WHERE current_setting('server_version_num')::int >= 180000"):
        store.sql("ALTER PUBLICATION p SET (publish_generated_columns = stored)")
    assert change(store, {"k": [1, 7], "v": [2, 3], "twice": [0, 0]}, {"k": [2]}) == Outcome(1, 1, 1)
    assert store.rows() == [(1, 2, 4), (7, 3, 6)]


@pytest.mark.parametrize(
    "key", [("text", ["a"]), ("uuid", ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]), ("numeric", [Decimal("1.5")])]
)
def test_the_index_of_our_key_serves_a_range(store, key):
    rows = native(k=key)
    store.write(rows, "replace", primary_key=("k",))
    with store.sink("merge", keys=("k",)) as sink:
        found, plan = scan(sink.as_source(rows.schema), Compare("k", ">=", rows["k"][0]))
    assert found["k"].equals(rows["k"])
    assert "Index Cond" in str(store.sql("SET enable_seqscan = off", f"EXPLAIN {plan.text}"))


def test_arrays_are_read_back_as_they_were_written(store):
    rows = native(grid=("integer[]", ["{{1},{2}}"]), numbers=("numeric[]", [[Decimal("1e-30")]]))
    store.write(rows)
    with store.sink() as sink:
        found, _ = scan(sink.as_source(rows.schema))
    assert found.to_pylist() == [{"grid": "{{1},{2}}", "numbers": [f"{Decimal('1e-30'):f}"]}]


def test_text_outgrows_its_length_and_keeps_its_collation(store):
    store.sql('CREATE TABLE t (v varchar(2) COLLATE "C", many varchar(1)[]); CREATE VIEW w AS SELECT v FROM t')
    rows = {"v": ["ab "], "many": [["ab"]]}
    with fails(Code.SCHEMA_CHANGED, "VARCHAR(2)"):
        load(store, rows, evolves=False)
    assert changes(load(store, rows, "merge", keys=("v",))) == [
        ("v", "VARCHAR(2)", "VARCHAR"),
        ("many", "VARCHAR(1)[]", "VARCHAR[]"),
    ]
    assert store.sql("SELECT v, pg_collation_for(v) FROM w") == [("ab ", '"C"')]


def test_a_column_under_a_materialized_view_does_not_widen(store):
    store.sql("CREATE TABLE t (v integer); CREATE MATERIALIZED VIEW kept AS SELECT v FROM t")
    with fails(Code.WRITE_FAILED, "kept"):
        load(store, {"v": [2**40]})


def test_only_the_owner_widens_a_column_and_needs_no_temp_for_it(store):
    store.write({"v": [1]})
    with fails(Code.LOSSY_WRITE, "'v'"):
        load(store.as_role(GRANT), {"v": [0.5]})
    assert changes(load(without_temp(store, OWNER), {"v": [2.0, 0.5]})) == [("v", "BIGINT", "DOUBLE")]
    assert store.rows() == [(0.5,), (1.0,), (2.0,)]


def test_parts_that_were_staged_elsewhere_widen_one_column_each(store):
    store.write({"a": [1], "b": [1]})
    parts = [{"a": [2.0], "b": [2.0]}, {"a": [0.5], "b": [3.0]}, {"a": [4.0], "b": [0.5]}]
    with store.sink() as sink:
        sink.commit([pickle.loads(pickle.dumps(sink)).stage(pa.table(part).to_reader()) for part in parts], None)
    assert (store.rows(), store.tables()) == ([(0.5, 3.0), (1.0, 1.0), (2.0, 2.0), (4.0, 0.5)], ["t"])


def test_a_value_that_was_stored_after_staging_is_not_changed_either(store):
    store.write({"v": [1]})
    with store.sink() as sink, fails(Code.LOSSY_WRITE, str(2**53 + 1)):
        token = sink.stage(pa.table({"v": [0.5]}).to_reader())
        store.sql(f"INSERT INTO t VALUES ({2**53 + 1})")
        sink.commit([token], None)
