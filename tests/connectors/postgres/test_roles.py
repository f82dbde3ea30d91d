"""Sinks under roles with few rights: row-level security, no temporary tables, and a schema that others load too."""

import re

import pyarrow as pa
import pytest

from headrace.contract import LEDGER_SCHEMA, Versions
from headrace.errors import Code, RunError
from tests.connectors.database.stores import checkpoint, fails, in_duckdb, ledger
from tests.connectors.database.test_writing import NESTED, SCALARS, assert_reads_back, table_of

SECURED = """
CREATE TABLE t (id bigint, tenant text, valid_from bigint, valid_to bigint, is_current boolean);
INSERT INTO t VALUES (1, 'theirs', 0, NULL, true); ALTER TABLE t ENABLE ROW LEVEL SECURITY
"""
ROW = {"id": [1], "tenant": ["ours"], "valid_from": [1], "valid_to": pa.nulls(1, pa.int64()), "is_current": [True]}
MODES = {
    "replace": {},
    "truncate_insert": {},
    "merge": {"keys": ("id",)},
    "delete_insert": {"keys": ("id",)},
    "scd2": {"keys": ("id",), "versions": Versions()},
}
OURS = "CREATE POLICY ours ON t USING (tenant = 'ours')"
GRANT = "GRANT SELECT, INSERT, UPDATE, DELETE ON t TO {role}"
CREATE = "GRANT CREATE ON SCHEMA public TO {role}"


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ([GRANT, OURS], "policy ours"),
        (["GRANT ALL ON t TO {role}", OURS], "policy ours"),
        (["ALTER TABLE t OWNER TO {role}, FORCE ROW LEVEL SECURITY", OURS], "policy ours"),
        (
            [GRANT, "CREATE POLICY every ON t USING (true)", OURS.replace("USING", "AS RESTRICTIVE USING")],
            "policy ours",
        ),
        ([GRANT, "CREATE POLICY reading ON t FOR SELECT USING (true)"], "no policy"),
        ([GRANT, "CREATE POLICY others ON t TO pg_monitor USING (true)"], "no policy"),
    ],
)
def test_rows_that_a_policy_hides_stop_every_mode_that_needs_them(store, setup, cause):
    store.sql(SECURED)
    role = store.as_role(*setup)
    for mode, options in MODES.items():
        with fails(Code.WRITE_FAILED, "row-level security", cause):
            role.write(ROW, mode, **options)
    assert store.sql("SELECT tenant, is_current FROM t") == [("theirs", True)]


@pytest.mark.parametrize(
    "setup",
    ["CREATE POLICY every ON t TO {role} USING (true)", "ALTER ROLE {role} BYPASSRLS", "ALTER TABLE t OWNER TO {role}"],
)
def test_a_role_that_sees_every_row_loads(store, setup):
    store.sql(SECURED, OURS)
    role = store.as_role(GRANT, setup)
    assert [role.write(ROW, mode, **options) for mode, options in MODES.items()] == [1, 1, 0, 1, 0]
    assert store.sql("SELECT tenant FROM t") == [("ours",)]


def test_a_policy_under_a_view_counts_too(store):
    store.sql(SECURED, OURS, "CREATE VIEW v AS TABLE t")
    role = store.as_role(GRANT, "ALTER VIEW v OWNER TO {role}")
    with fails(Code.WRITE_FAILED, "row-level security"):
        role.write(ROW, "truncate_insert", table="v")


def test_hidden_rows_count_as_rows_and_let_an_append_pass(store):
    store.sql(SECURED, OURS)
    role = store.as_role(GRANT)
    assert role.sink().checkpoint().has_rows
    assert role.write(ROW) == 1
    store.sql("TRUNCATE t")
    assert not role.sink().checkpoint().has_rows


def without_temp(store, *grants):
    nothing = [
        f"REVOKE TEMP ON DATABASE {store.database.name} FROM PUBLIC",
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC",
    ]
    return store.as_role(*nothing, *grants)


def test_a_role_that_may_create_nothing_writes_every_type(store):
    rows = table_of(SCALARS | NESTED)
    store.write(rows.slice(0, 0))
    role = without_temp(store, GRANT)
    assert role.write(rows) == 3
    assert_reads_back(store, rows)
    assert role.write(rows, "merge", keys=tuple(rows.column_names[:-1])) == 0
    assert role.write(rows.slice(0, 0), "merge", keys=("big",)) == 0
    assert role.write(rows.slice(1), "replace") == 2
    assert_reads_back(store, rows.slice(1))
    with fails(Code.LOSSY_WRITE, "NUL"):
        role.write({"lines": ["a\0"]})


def test_a_role_without_temp_matches_keys_across_pieces(store, monkeypatch):
    monkeypatch.setattr("headrace.connectors.postgres.staging._BYTES_AT_ONCE", 1)
    store.sql("CREATE TABLE t (k bigint, v varchar(1)); INSERT INTO t VALUES (0, 'x'), (NULL, 'x'), (-1, 'x')")
    role = without_temp(store, GRANT)
    rows = in_duckdb("SELECT nullif(i, 39999) AS k, 'y' AS v FROM range(40000) r(i)")
    assert role.write(rows, "merge", keys=("k",)) == 40_000
    assert role.write(in_duckdb("SELECT i % 2 AS k, 'z' AS v FROM range(40000) r(i)"), "delete_insert", keys=("k",))
    assert store.sql("SELECT v, count(*) FROM t GROUP BY v ORDER BY v") == [("x", 1), ("y", 39_998), ("z", 40_000)]
    with fails(Code.LOSSY_WRITE, "'v'"):
        role.write(in_duckdb("SELECT CASE i WHEN 39999 THEN 'ab' END AS v FROM range(40000) r(i)"))


def test_a_role_without_temp_keeps_a_checkpoint(store):
    role = without_temp(store, CREATE)
    role.write({"id": [1]}, checkpoint=checkpoint(None, "v1", entries=2))
    role.write({"id": [2]}, checkpoint=checkpoint("v1", "v2", entries=3))
    assert pa.Table.from_batches(role.sink().ledger("v2"), LEDGER_SCHEMA) == ledger(3)
    assert store.rows() == [(1,), (2,)]


def test_a_second_role_loads_its_own_table_in_the_same_schema(store):
    first, second = store.as_role(CREATE), store.as_role(CREATE)
    first.write({"id": [1]}, checkpoint=checkpoint(None, "v1", entries=1))
    for _ in range(2):
        assert second.write({"id": [2]}, "replace", table="u") == 1
    second.write({"id": [3]}, table="u", checkpoint=checkpoint(None, "w1", entries=1))
    second.write({"id": [4]}, table="u", checkpoint=checkpoint("w1", "w2", entries=1))
    superuser = store.as_role("ALTER ROLE {role} SUPERUSER")
    assert [first.sink().checkpoint().version, superuser.sink(table="u").checkpoint().version] == ["v1", "w2"]
    assert store.rows("u") == [(2,), (3,), (4,)]
    assert store.sql("SELECT relacl FROM pg_class WHERE relname = '_headrace_checkpoints'") == [(None,)]


def test_roles_that_take_turns_on_one_table_are_told_what_to_grant(store):
    store.as_role(CREATE).write({"id": [1]}, checkpoint=checkpoint(None, "v1", entries=1))
    second = store.as_role(CREATE, GRANT)
    with pytest.raises(RunError) as caught:
        second.sink().checkpoint()
    store.sql(re.search("GRANT .*(?=\\.$)", caught.value.diagnostics[0].hint)[0])
    assert second.write({"id": [2]}, checkpoint=checkpoint("v1", "v2", entries=1)) == 1
