"""Wherever rows can change with no entry in the log, the table is compared."""

import json

import pytest

pytestmark = pytest.mark.postgres


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"native_filter": "n IN (SELECT n FROM wanted)"}, "native_filter"),
        ({"table": "shown"}, "view"),
        ({"table": None, "query": "SELECT * FROM shown"}, "query"),
    ],
)
def test_rows_that_depend_on_another_table(mirror, keys, cause):
    mirror.create()
    mirror.execute(
        "CREATE TABLE wanted AS SELECT 1 AS n", "CREATE VIEW shown AS SELECT t.* FROM t JOIN wanted USING (n)"
    )
    mirror.project.write("sources/t.yaml", json.dumps({"catalog": "shop", "table": "t", "changes": "log"} | keys))
    mirror.sink(key_columns="id")
    mirror.run("SELECT * FROM shown")
    mirror.execute("UPDATE wanted SET n = 2")
    assert mirror.by_comparing(cause, "SELECT * FROM shown") == []
    assert cause in mirror.explained()[1] and mirror.slots() == mirror.publications() == []


def test_a_row_ages_out_of_a_filter(mirror):
    mirror.execute("CREATE TABLE t (id int PRIMARY KEY, ends timestamptz)")
    mirror.execute("INSERT INTO t VALUES (1, now() + interval '1 day')")
    mirror.source(filter="ends > now()", columns=["id"])
    mirror.by_comparing("asks for the time", "SELECT id FROM t")
    assert mirror.explained()[0] == "compare" and mirror.published() == []


def test_row_level_security(loaded):
    role = f"{loaded.database.name}_reader"
    loaded.execute(f"CREATE ROLE {role} LOGIN REPLICATION PASSWORD '{loaded.database.options['password']}'")
    loaded.execute(f"GRANT SELECT ON t TO {role}", "ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    loaded.execute("CREATE POLICY own ON t USING (n < 10)")
    loaded.options(user=role)
    loaded.by_comparing("row-level security", "SELECT * FROM t WHERE n < 10")
    loaded.execute("ALTER POLICY own ON t USING (n < 5)")
    loaded.by_comparing("row-level security", "SELECT * FROM t WHERE n < 5")


def test_another_access_method_may_write_no_log(mirror):
    mirror.execute("CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler")
    mirror.execute("CREATE TABLE t (id int PRIMARY KEY) USING other")
    assert mirror.by_comparing("access method") == [] and mirror.published() == []


def test_key_columns_that_the_old_row_lacks(mirror):
    mirror.create()
    mirror.sink(key_columns="n")
    mirror.run()
    mirror.execute("UPDATE t SET n = -1 WHERE id = 10")
    mirror.by_comparing("does not have 'n' of the old rows")
    assert mirror.explained()[0] == "compare"


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t ALTER n TYPE int USING n * 100",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
        "ALTER TYPE size RENAME VALUE 's' TO 'small'",
        "TRUNCATE t",
        "ALTER TABLE t ADD more int DEFAULT 7",
        "ALTER TABLE t DROP n, ADD n int",
        "ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old INCLUDING ALL); INSERT INTO t SELECT * FROM old LIMIT 1",
    ],
)
def test_a_change_of_the_definition_is_compared_once(mirror, change):
    mirror.execute("CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE size AS ENUM ('s')")
    mirror.execute("CREATE TYPE parcel AS (sizes size[]); CREATE DOMAIN feeling AS mood")
    mirror.create("id int PRIMARY KEY, m feeling, b parcel, n int", [(1, "sad", "({s})", 1), (2, "glad", None, 2)])
    mirror.run()
    mirror.execute(change)
    assert "HR-313" not in mirror.by_comparing("altered, truncated or rewritten")
    mirror.execute("INSERT INTO t (id) VALUES (3)")
    assert mirror.by_log() == 1


def test_upkeep_costs_no_comparison(loaded):
    loaded.execute("VACUUM (FREEZE, ANALYZE) t", "CREATE INDEX ON t (n)", "CREATE TABLE other (id int)")
    assert loaded.by_log() == 0


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t ATTACH PARTITION spare DEFAULT",
        "ALTER TABLE t DETACH PARTITION low",
        "DROP TABLE low",
        "TRUNCATE low",
        "ALTER TABLE t DETACH PARTITION low; ALTER TABLE t ATTACH PARTITION low FOR VALUES IN (1, 2)",
    ],
)
def test_a_change_of_the_partitions_is_compared_once(mirror, change):
    mirror.execute(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE spare (id int PRIMARY KEY)",
        "CREATE TABLE low PARTITION OF t FOR VALUES IN (1); CREATE TABLE high PARTITION OF t FOR VALUES IN (8, 9)",
        "INSERT INTO t VALUES (1), (8); INSERT INTO spare VALUES (5)",
    )
    mirror.run()
    mirror.execute(change)
    mirror.by_comparing("altered")
    mirror.execute("INSERT INTO t VALUES (9)")
    assert mirror.by_log() == 1
