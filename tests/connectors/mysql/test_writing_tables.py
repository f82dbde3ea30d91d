"""A write changes the rows of its own table, and keeps what is attached to that."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from headrace.errors import Code
from tests.connectors.database.stores import checkpoint, fails
from tests.connectors.database.test_changes import OWN, change, has_columns_for
from tests.connectors.database.test_only_its_rows import DELETING

PARENT = ("CREATE TABLE t (id bigint PRIMARY KEY, name varchar(9) UNIQUE)", "INSERT INTO t VALUES (1, 'a'), (2, 'b')")


def with_child(store, column: str = "id bigint", value: str = "1", parent: str = "t") -> None:
    name = column.split()[0]
    store.sql(
        f"CREATE TABLE child ({column}, FOREIGN KEY ({name}) REFERENCES {parent} ({name}) "
        "ON DELETE CASCADE ON UPDATE CASCADE)",
        f"INSERT INTO child VALUES ({value}), (NULL)",
    )


@pytest.mark.parametrize(("mode", "keys"), DELETING)
def test_a_row_that_another_table_refers_to_keeps_its_key(store, mode, keys):
    store.sql(*PARENT)
    with_child(store)
    with fails(Code.WRITE_FAILED, "'child'"):
        store.write({"id": [3], "name": ["a"]}, mode, keys=keys)
    assert store.rows() == [(1, "a"), (2, "b")]
    store.write({"id": [1, 3], "name": ["a", "b"], "added": [7, 8]}, mode, keys=keys)
    assert (store.rows(), store.rows("child")) == ([(1, "a", 7), (3, "b", 8)], [(1,), (None,)])
    assert (store.sink(table="child").location, store.sink().location) in store.sink().linked_tables()


def test_an_update_does_not_cascade(store):
    store.sql(*PARENT)
    with_child(store, "name varchar(9)", "'a'")
    with fails(Code.WRITE_FAILED, "'child'"):
        store.write({"id": [1], "name": ["new"]}, "merge", keys=("id",))
    assert store.write({"id": [2], "name": ["new"]}, "merge", keys=("id",)) == 1
    assert store.rows("child") == [("a",), (None,)]


def test_an_orphan_that_gets_its_row_hides_no_new_one(store):
    store.sql(*PARENT)
    with_child(store)
    store.sql("SET foreign_key_checks = 0", "INSERT INTO child VALUES (3)")
    with fails(Code.WRITE_FAILED, "'child'"):
        store.write({"id": [3], "name": ["c"]}, "replace")
    assert store.write({"id": [1], "name": ["c"]}, "replace") == 1


def test_a_foreign_key_is_not_missed_while_its_table_is_being_renamed(store):
    store.sql(*PARENT, "CREATE TABLE z (id int)")
    store.sql("CREATE TABLE child (id bigint, FOREIGN KEY (id) REFERENCES t (id))", "INSERT INTO child VALUES (1)")
    waiting = "SELECT 1 FROM information_schema.processlist WHERE state LIKE 'Waiting for table%' AND info LIKE '{}%'"
    impatient = store.with_options(lock_timeout=1)
    with ThreadPoolExecutor() as pool, store.database.connect() as reader:
        reader.begin()
        reader.query("SELECT * FROM z")
        renaming = pool.submit(store.sql, "RENAME TABLE child TO kid, z TO zz")
        while not (renaming.done() or store.sql(waiting.format("RENAME"))):
            time.sleep(0.02)
        writing = pool.submit(impatient.write, {"id": [3], "name": ["c"]}, "truncate_insert")
        while not (writing.done() or store.sql(waiting.format("DELETE"))):
            time.sleep(0.02)
    with fails(Code.WRITE_FAILED, "lock"):
        writing.result()
    assert store.rows() == [(1, "a"), (2, "b")]


def test_a_trigger_leaves_no_orphan_in_another_table(store):
    trigger = "CREATE TRIGGER tidy AFTER DELETE ON t FOR EACH ROW DELETE FROM other WHERE id = old.id"
    store.sql(*PARENT, "CREATE TABLE other (id bigint PRIMARY KEY)", "INSERT INTO other VALUES (1), (2)", trigger)
    with_child(store, parent="other")
    with fails(Code.WRITE_FAILED, "trigger", "'child'"):
        store.write({"id": [1], "name": ["c"]}, "delete_insert", keys=("id",))
    store.write({"id": [2], "name": ["c"]}, "delete_insert", keys=("id",))
    assert (store.rows("other"), store.rows("child")) == ([(1,)], [(1,), (None,)])


@pytest.mark.parametrize(("mode", "keys"), [("replace", ()), ("merge", ("id",))])
def test_a_row_may_refer_to_a_later_row_of_its_table(store, mode, keys):
    store.sql(
        "CREATE TABLE t (id bigint PRIMARY KEY, boss bigint, FOREIGN KEY (boss) REFERENCES t (id))",
        "INSERT INTO t VALUES (1, NULL)",
    )
    with fails(Code.WRITE_FAILED, "refer to no row"):
        store.write({"id": [1, 2], "boss": [2, 9]}, mode, keys=keys)
    store.write({"id": [1, 2, 3], "boss": [2, 3, None]}, mode, keys=keys)
    assert store.rows() == [(1, 2), (2, 3), (3, None)]


def test_a_table_that_the_user_cannot_see_is_not_touched(store):
    other = type(store)(store.database.server.create_database())
    store.sql(*PARENT)
    with_child(other, parent=f"{store.database.name}.t")
    limited = store.as_user("ALL")
    limited.write({"id": [1], "name": ["b"]}, "replace", checkpoint=checkpoint(None, "v1"))
    with fails(Code.WRITE_FAILED, "foreign key"):
        limited.write({"id": [1], "name": ["c"], "added": [1]}, "replace", checkpoint=checkpoint("v1", "v2"))
    assert (store.rows(), other.rows("child")) == ([(1, "b")], [(1,), (None,)])
    assert store.sink().checkpoint().version == "v1"
    assert "`t`" in other.sql("SHOW CREATE TABLE child")[0][1]


def test_our_key_stays_while_a_foreign_key_refers_to_it(store):
    store.write({"k": [1, 2], "v": [0, 0]}, "replace", primary_key=("k",))
    with_child(store, "k bigint")
    assert change(store, {"k": [1], "v": [1]}, {"k": [2]}).deleted == 1
    with fails(Code.WRITE_FAILED, "primary key (k)", "child"):
        store.write({"k": [1, 1], "v": [1, 2]}, "replace", former_key=("k",))


def test_triggers_stay_and_fire(store):
    trigger = "CREATE TRIGGER noting AFTER INSERT ON t FOR EACH ROW INSERT INTO log VALUES (new.id)"
    store.sql("CREATE TABLE t (id int, old int)", "CREATE TABLE log (id int)", trigger)
    store.write({"id": [1], "old": [1], "added": ["a"]}, "replace")
    with fails(Code.WRITE_FAILED, "'noting'"):
        store.write({"id": [2]}, "replace")
    with fails(Code.WRITE_FAILED, "trigger"):
        store.as_user("SELECT, INSERT, DELETE, CREATE, ALTER, DROP").write({"id": [2]}, "replace")
    assert (store.rows(), store.rows("log")) == ([(1, 1, "a")], [(1,)])


def test_replace_keeps_the_history_of_a_versioned_table(store):
    if store.is_mariadb:  # MySQL has no such tables.
        store.sql("CREATE TABLE t (id bigint) WITH SYSTEM VERSIONING", "INSERT INTO t VALUES (1)")
        with store.configured("system_versioning_alter_history", "KEEP"):
            store.write({"id": [2], "added": [2]}, "replace")
        assert store.sql("SELECT id FROM t FOR SYSTEM_TIME ALL ORDER BY id") == [(1,), (2,)]


def test_replace_with_other_columns_keeps_the_rest_of_the_definition(store):
    store.sql(
        "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, name varchar(5) NOT NULL, origin varchar(9) DEFAULT 'load',"
        " old int, n int COMMENT 'a\\\\b', KEY by_name (name), CHECK (name <> '')) COMMENT 'it''s \\\\'",
        "INSERT INTO t (id, name) VALUES (50, 'old')",
    )
    rows = {"added": [0.5], "name": ["a"], "id": [0], "n": ["text"]}
    store.write(rows, "replace", checkpoint=checkpoint(None, "v1"))
    store.write(rows | {"more": [1]}, "replace", checkpoint=checkpoint("v1", "v2"))
    with fails(Code.WRITE_FAILED, "'name'", "index"):
        store.write({"id": [1]}, "replace")
    assert (store.rows(), store.sink().checkpoint().version) == ([(0, "a", "load", "text", 0.5, 1)], "v2")
    [(_, definition)] = store.sql("SHOW CREATE TABLE t")
    for kept in ("by_name", "`name` <> ", "'it''s \\\\ [", "AUTO_INCREMENT=51", "'a\\\\b'"):
        assert kept in definition
    assert (definition.count("[headrace "), len(store.rows("_headrace_checkpoints"))) == (1, 1)


def test_the_checkpoint_stays_while_the_owner_alters_the_table(store):
    store.sql("CREATE TABLE t (id int, old int) COMMENT 'mine'")
    store.write({"id": [1]}, checkpoint=checkpoint(None, "v1"))
    store.sql("ALTER TABLE t DROP COLUMN old", "ALTER TABLE t FORCE")
    assert store.sink().checkpoint().version == "v1"


def test_a_column_does_not_widen_if_a_stored_value_would_change(store):
    store.write({"v": [2**53 + 1]})
    for mode in ("append", "truncate_insert"):
        with fails(Code.LOSSY_WRITE, "'v'"):
            store.write({"v": [0.5], "new": [1]}, mode)
    assert store.rows() == [(2**53 + 1,)]


def test_a_column_of_nulls_takes_the_type_of_its_first_value(store):
    store.write({"k": [None], "v": [None]}, "merge", keys=("k",))
    store.write({"k": [1], "v": [0.5]}, "merge", keys=("k",))
    assert store.rows() == [(1, 0.5), (None, None)]


def test_a_table_without_transactions_is_refused(store):
    store.sql("CREATE TABLE t (id int) ENGINE=MyISAM", "CREATE VIEW v AS SELECT id FROM t")
    with fails(Code.WRITE_FAILED, "MyISAM", "ENGINE=InnoDB"):
        store.write({"id": [1]})
    with fails(Code.WRITE_FAILED, "view"):
        store.write({"id": [1]}, table="v")
    with store.configured("default_storage_engine", "MyISAM"):
        assert store.write({"id": [1]}, table="u", checkpoint=checkpoint(None, "v1")) == 1
    assert store.sink(table="u").checkpoint().version == "v1"


def test_a_server_that_requires_primary_keys(store):
    with store.configured("innodb_force_primary_key" if store.is_mariadb else "sql_require_primary_key", "ON"):
        store.write({"k": [1, 1]}, checkpoint=checkpoint(None, "v1", entries=2))
        assert has_columns_for(store, {"k": [1]})
        assert store.write({"k": [1, 2]}, "merge", keys=("k",)) == 1
        assert store.rows() == [(1,), (1,), (2,)]
        store.write({"k": ["a"]}, "replace", table="u", primary_key=("k",))
        store.write({"k": ["a"], "v": [1]}, "replace", table="u", **OWN)
        store.write({"k": ["a" * 999]}, table="u")
        assert store.rows("u") == [("a", 1), ("a" * 999, None)]


def test_a_user_who_may_not_alter_tables(store):
    store.sql("CREATE TABLE t (id bigint)")
    limited = store.as_user("SELECT, INSERT, DELETE, CREATE")
    limited.write({"id": [1]}, checkpoint=checkpoint(None, "v1"))
    store.write({"id": [2]}, checkpoint=checkpoint("v1", "v2"))
    limited.write({"id": [3]}, "replace", checkpoint=checkpoint("v2", "v3"))
    with fails(Code.WRITE_FAILED, "privilege"):
        limited.write({"id": [3]}, "merge", keys=("id",))
    assert store.rows() == [(3,)]


def test_a_missing_database_is_created(store):
    table = f"{store.database.name}_new.Orders"
    store.write({"id": [1]}, table=table, checkpoint=checkpoint(None, "v1"))
    store.write({"id": [1]}, "delete_insert", table=table.lower(), keys=("id",), checkpoint=checkpoint("v1", "v2"))
    assert store.rows(table) == [(1,)]


@pytest.mark.parametrize("index", ["", ", KEY (k(9))"])
def test_rows_are_matched_in_linear_time_whatever_the_statistics_say(store, index):
    def rows_read() -> int:
        return sum(int(count) for _, count in store.sql("SHOW GLOBAL STATUS LIKE 'Handler_read%'"))

    store.sql(f"CREATE TABLE t (k text, n bigint{index}) STATS_AUTO_RECALC = 0")
    rows = {"k": ["a", "A", None, "b"] * 250, "n": range(1000)}
    store.write(rows)
    before = rows_read()
    assert store.write({"k": ["a", None] * 500, "n": range(1000)}, "delete_insert", keys=("k",)) == 1000
    assert store.write({"k": ["c"] * 1000, "n": range(2000, 3000)}, "merge", keys=("n",)) == 1000
    assert rows_read() - before < 100_000
    counts = "SELECT CAST(k AS BINARY), count(*) FROM t GROUP BY 1"
    assert dict(store.sql(counts)) == {b"a": 500, None: 500, b"A": 250, b"b": 250, b"c": 1000}


def test_a_timestamp_in_the_key_does_not_follow_the_clock(store):
    rows = {"k": [datetime(2025, 1, 1, tzinfo=UTC)], "v": [1]}
    store.sql("CREATE TABLE t (k timestamp NOT NULL DEFAULT now() ON UPDATE now(), v int)")
    store.write(rows)
    change(store, rows | {"v": [2]}, None)
    store.write(rows | {"v": [3]}, "merge", keys=("k",))
    assert store.rows() == [(datetime(2025, 1, 1), 3)]
