"""Foreign keys, inheritance and triggers, by which a statement on one table reaches others."""

import pytest

from headrace.errors import Code, HeadraceError
from tests.connectors.database.stores import fails

DELETING = [("replace", ()), ("truncate_insert", ()), ("delete_insert", ("id",))]
PARENT = "CREATE TABLE t (id bigint PRIMARY KEY, code text UNIQUE); INSERT INTO t VALUES (1, 'a')"
ROW = {"id": [1], "code": ["b"]}
PARTITIONED = """
CREATE TABLE t (id bigint PRIMARY KEY, code text) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF t DEFAULT;
INSERT INTO t VALUES (1, 'a');
CREATE TABLE child (id bigint REFERENCES {} ON DELETE CASCADE) PARTITION BY LIST (id);
CREATE TABLE leaf PARTITION OF child DEFAULT; INSERT INTO child VALUES (1)
"""
ROUTED = """
CREATE TABLE t (id bigint, code text); CREATE TABLE part (id bigint, code text) {};
CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  IF NEW.id = 0 THEN RETURN NEW; END IF;
  IF NEW.id > 0 THEN INSERT INTO part VALUES (NEW.*); END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER route BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION route()
"""


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL", "SET DEFAULT", "RESTRICT", "NO ACTION"])
def test_no_action_of_a_foreign_key_changes_another_table(store, action):
    store.sql(PARENT, f"CREATE TABLE child (id bigint REFERENCES t ON DELETE {action}); INSERT INTO child VALUES (1)")
    for mode, keys in DELETING:
        with fails(Code.WRITE_FAILED, "child", "'merge'"):
            store.write(ROW, mode, keys=keys)
    assert (store.rows(), store.rows("child")) == ([(1, "a")], [(1,)])


def test_a_deferred_foreign_key_lets_rows_be_replaced_whose_keys_stay(store):
    store.sql(PARENT, "CREATE TABLE child (id bigint REFERENCES t INITIALLY DEFERRED); INSERT INTO child VALUES (1)")
    assert store.write(ROW, "replace") == 1
    assert (store.rows(), store.rows("child")) == ([(1, "b")], [(1,)])


def test_merge_does_not_cascade_an_update(store):
    store.sql(PARENT, "CREATE TABLE child (code text REFERENCES t (code) ON UPDATE CASCADE)")
    store.sql("INSERT INTO child VALUES ('a')")
    with fails(Code.WRITE_FAILED, "child"):
        store.write(ROW, "merge", keys=("id",))
    assert store.rows("child") == [("a",)]


@pytest.mark.parametrize("counts", ["on", "off"])
def test_a_table_that_the_role_cannot_see_is_spared_too(store, counts):
    store.sql(PARENT, "CREATE TABLE child (id bigint REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (1)")
    role = store.as_role("GRANT ALL ON t TO {role}", f"ALTER ROLE {{role}} SET track_counts = {counts}")
    with fails(Code.WRITE_FAILED, "child"):
        role.write(ROW, "replace")
    assert store.rows("child") == [(1,)]


@pytest.mark.parametrize(("referenced", "sink"), [("t", "t"), ("low", "t"), ("t", "low"), ("t", "v")])
def test_references_are_followed_through_partitions_and_views(store, referenced, sink):
    store.sql(PARTITIONED.format(referenced), "CREATE VIEW v AS TABLE t")
    for mode, keys in DELETING:
        with fails(Code.WRITE_FAILED, "leaf"):
            store.write(ROW, mode, table=sink, keys=keys)
    assert (store.rows(), store.rows("child")) == ([(1, "a")], [(1,)])


def test_a_table_that_refers_to_itself_loses_only_the_rows_of_the_load(store):
    store.sql("CREATE TABLE t (id bigint PRIMARY KEY, boss bigint REFERENCES t ON DELETE CASCADE)")
    rows = {"id": [1, 2], "boss": [None, 1]}
    for mode, keys in DELETING:
        assert store.write(rows, mode, keys=keys) == 2
    with fails(Code.WRITE_FAILED, "itself"):
        store.write({"id": [1], "boss": [1]}, "delete_insert", keys=("id",))
    assert store.rows() == [(1, None), (2, 1)]


def test_the_rows_of_an_inheritance_child_are_not_the_sinks(store):
    store.sql(PARENT, "CREATE TABLE child (more int) INHERITS (t)")
    assert store.write({"id": [2], "code": ["x"]}, "replace") == 1
    store.sql("INSERT INTO child VALUES (1, 'a', 0)")
    for mode, keys in [*DELETING, ("merge", ("id",))]:
        with fails(Code.WRITE_FAILED, "child", "inherits"):
            store.write(ROW, mode, keys=keys)
    assert store.rows() == [(1, "a"), (2, "x")]


def test_a_full_refresh_spares_the_other_table(store, project):
    store.sql(PARENT, "CREATE TABLE child (id bigint REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (1)")
    store.sql("CREATE TABLE origin AS SELECT 2::bigint AS id, 'b' AS code")
    project.catalog(warehouse={"type": "postgres", **store.options})
    project.source("origin", "warehouse")
    project.sink("t", "origin", "warehouse")
    with pytest.raises(HeadraceError, match="child"):
        project.load().run(full_refresh=True)
    assert (store.rows(), store.rows("child")) == ([(1, "a")], [(1,)])


def test_rows_that_a_trigger_routes_to_children_are_counted_and_replaced(store):
    store.sql(ROUTED.format("INHERITS (t)"))
    assert store.write({"id": [-1, 0, 1, 2], "code": ["discarded", "a", "a", "a"]}) == 3
    assert store.write({"id": [1, 2, 3], "code": ["a", "b", "c"]}, "merge", keys=("id",)) == 2
    assert store.write({"id": [3], "code": ["d"]}, "delete_insert", keys=("id",)) == 1
    assert store.rows() == [(0, "a"), (1, "a"), (2, "b"), (3, "d")]
    assert store.write({"id": [7], "code": ["e"]}, "replace") == 1
    assert store.rows() == store.rows("part") == [(7, "e")]


def test_rows_that_a_trigger_routes_elsewhere_are_counted(store):
    store.sql(ROUTED.format(""))
    assert store.write({"id": [0, 1, 2]}) == 3
    assert (store.rows(), store.rows("part")) == ([(0, None)], [(1, None), (2, None)])
