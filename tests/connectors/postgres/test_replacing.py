"""`replace` with other columns alters the table in place, or refuses."""

import subprocess
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.errors import Code
from tests.connectors.database.stores import fails

TENDED = """
CREATE TABLE t (id integer PRIMARY KEY, tenant text NOT NULL, price numeric(9,2) CHECK (price > 0), spare text)
  PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF t DEFAULT; CREATE INDEX ON low (price);
ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (tenant = current_user);
COMMENT ON TABLE t IS 'table'; COMMENT ON COLUMN t.price IS 'column';
CREATE TRIGGER quiet BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
CREATE PUBLICATION feed FOR TABLE t; GRANT SELECT (id) ON t TO PUBLIC; CREATE VIEW v AS SELECT id, price FROM t;
INSERT INTO t VALUES (9, 'old', 9, 'old')
"""
ROWS = {"id": [1], "tenant": ["a"], "price": [1.5], "spare": ["s"]}
STORED = (1, "a", Decimal("1.5"), "s")


def definition(store) -> set[str]:
    """The lines of a dump of the schema."""
    command = [store.database.server.binaries / "pg_dump", "--schema-only", store.database.admin_url]
    lines = subprocess.check_output(command, text=True).splitlines()
    return {line.strip(" ,") for line in lines if "restrict " not in line}


def types(store) -> list[str]:
    columns = "FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    return [name for (name,) in store.sql(f"SELECT format_type(atttypid, atttypmod) {columns}")]


@pytest.fixture
def tended(store):
    store.sql(TENDED)
    owned = (
        "ALTER TABLE t OWNER TO {role}",
        "ALTER TABLE low OWNER TO {role}",
        f"GRANT {{role}} TO {store.options['user']}",
    )
    store.as_role(*owned, f"ALTER DEFAULT PRIVILEGES FOR ROLE {store.options['user']} GRANT ALL ON TABLES TO PUBLIC")
    return store


@pytest.mark.parametrize(
    ("rows", "stored", "changed"),
    [
        ({"first": [True]} | ROWS, (*STORED, True), {"first boolean"}),
        ({name: ROWS[name] for name in ("id", "tenant", "price")}, STORED[:3], {"spare text"}),
        (ROWS | {"spare": [7]}, (*STORED[:3], 7), {"spare text", "spare bigint"}),
        (dict(reversed(ROWS.items())), STORED, set()),
    ],
)
def test_nothing_but_the_columns_changes(tended, rows, stored, changed):
    before = definition(tended)
    assert tended.write(rows, "replace") == 1
    assert (tended.rows(), definition(tended) ^ before) == ([stored], changed)


@pytest.mark.parametrize(
    ("rows", "obstacle"),
    [
        ({name: ROWS[name] for name in ("id", "price")}, "policy own"),
        ({name: ROWS[name] for name in ("id", "tenant")}, "'price'"),
        (ROWS | {"tenant": [1]}, "policy"),
        (ROWS | {"id": [2**40]}, "partition key"),
    ],
)
def test_a_change_that_would_lose_something_is_refused(tended, rows, obstacle):
    before = definition(tended)
    with fails(Code.WRITE_FAILED, obstacle):
        tended.write(rows, "replace")
    assert (tended.rows(), definition(tended)) == ([(9, "old", 9, "old")], before)


def test_a_column_with_an_index_keeps_its_type_while_that_holds_the_values(store):
    store.sql(
        'CREATE TABLE t (a uuid, b integer, c timestamp, d varchar(2) COLLATE "C", e date, UNIQUE (a, b, c, d, e))'
    )
    before = types(store)
    rows = {
        "a": ["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"],
        "b": [1.0],
        "c": [date(2025, 1, 1)],
        "d": ["ab"],
        "e": [None],
    }
    store.write(rows, "replace")
    assert types(store) == before
    store.write(rows | {"a": ["no uuid"], "b": [1.5], "d": ["abc"], "e": [1]}, "replace")
    assert types(store) == ["text", "double precision", "timestamp without time zone", "text", "bigint"]
    assert store.sql("SELECT a, b, d, collation for (d), e FROM t") == [("no uuid", 1.5, "abc", '"C"', 1)]
    assert store.sql("SELECT count(*) FROM pg_indexes WHERE tablename = 't'") == [(1,)]


def test_a_view_on_a_changed_column_is_made_again_as_it_was(store):
    store.sql(
        "CREATE TABLE t (id integer); CREATE VIEW v AS TABLE t; CREATE VIEW w WITH (security_barrier) AS TABLE v",
        "COMMENT ON VIEW v IS 'view'; COMMENT ON COLUMN v.id IS 'column'; GRANT SELECT ON w TO PUBLIC",
        f"ALTER DEFAULT PRIVILEGES FOR ROLE {store.options['user']} GRANT ALL ON TABLES TO PUBLIC",
    )
    before = definition(store)
    store.write({"id": [2**40]}, "replace")
    assert (store.rows("w"), definition(store) ^ before) == ([(2**40,)], {"id integer", "id bigint"})


def test_a_materialized_view_is_never_dropped(store):
    store.sql("CREATE TABLE t (id integer); CREATE MATERIALIZED VIEW m AS TABLE t")
    store.write({"first": ["a"], "id": [1]}, "replace")
    with fails(Code.WRITE_FAILED, "public.m"):
        store.write({"first": ["a"], "id": [2**40]}, "replace")
    assert store.rows() == [(1, "a")]


def test_a_role_that_does_not_own_the_table_loads_what_fits(store):
    store.sql("CREATE TABLE t (id bigint, name varchar(5))")
    role = store.as_role("GRANT ALL ON t TO {role}")
    assert role.write({"name": ["a"], "id": pa.array([1], pa.int32())}, "replace") == 1
    with fails(Code.WRITE_FAILED, "ADD COLUMN", "owner"):
        role.write({"id": [2], "name": ["b"], "added": [0]}, "replace")
    assert store.rows() == [(1, "a")]


@pytest.mark.parametrize("mode", ["append", "replace", "merge", "delete_insert"])
def test_an_identity_is_generated_or_given(store, mode):
    store.sql("CREATE TABLE t (id integer GENERATED ALWAYS AS IDENTITY, code text, v bigint)")
    keys = ("code",) if mode in ("merge", "delete_insert") else ()
    assert store.write({"code": ["a"], "v": [1]}, mode, keys=keys) == 1
    assert store.write({"id": [1, 7], "code": ["a", "b"], "v": [2, 2]}, mode, keys=keys) == 2
    assert store.rows() == [(1, "a", 1)] * (mode == "append") + [(1, "a", 2), (7, "b", 2)]
    assert types(store)[0] == "integer"


def test_merge_does_not_pass_over_another_identity(store):
    store.sql("CREATE TABLE t (id integer GENERATED ALWAYS AS IDENTITY, code text); INSERT INTO t (code) VALUES ('a')")
    with fails(Code.LOSSY_WRITE, "'id'", "identity"):
        store.write({"id": [2], "code": ["a"]}, "merge", keys=("code",))
