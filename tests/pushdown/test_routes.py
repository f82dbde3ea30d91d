"""Each route that a filter, a column or a limit takes to the storage, and each place where it must stop.

A case gives the SQL, and for each source the plain condition that describes the rows to be read.
"""

from datetime import datetime, timedelta

import pyarrow as pa
import pytest

from headrace.testing.oracle import answer
from tests.support.projects import multiset, oracle
from tests.support.stores import DuckDBStore, ParquetStore, PostgresStore

ROWS = range(60)
TABLES = {
    "ta": pa.table(
        {
            "id": list(ROWS),
            "k": [i % 10 if i % 13 else None for i in ROWS],
            "x": [i % 4 for i in ROWS],
            "price": [i % 9 for i in ROWS],
            "name": [f"n{i % 7}" for i in ROWS],
            "ts": [datetime(2024, 6, 1, 12) + timedelta(days=11 * i) for i in ROWS],
        }
    ),
    "tb": pa.table(
        {
            "id": [i * 2 for i in range(20)],
            "k": [i % 8 for i in range(20)],
            "y": [i % 3 if i % 5 else None for i in range(20)],
            "code": [f"{i % 8:0{1 + i % 2}}" for i in range(20)],
        }
    ),
}
ALL = "true"

PUSHED = {
    "rename": ("SELECT n FROM (SELECT k AS n FROM a) WHERE n = 3", {"a": "k = 3"}),
    "swapped names": ("SELECT * FROM (SELECT k AS x, x AS k FROM a) WHERE k = 3", {"a": "x = 3"}),
    "alias in where": ("SELECT k AS n FROM a WHERE n = 3", {"a": "k = 3"}),
    "cte": ("WITH c AS (SELECT * FROM a WHERE x = 1) SELECT id FROM c WHERE k > 4", {"a": "x = 1 AND k > 4"}),
    "cte that hides a joint": ("WITH a AS (SELECT x AS k FROM a) SELECT * FROM a WHERE k = 1", {"a": "x = 1"}),
    "union all": (
        "SELECT * FROM (SELECT k FROM a UNION ALL SELECT y FROM b) WHERE k = 1",
        {"a": "k = 1", "b": "y = 1"},
    ),
    "union with a constant": (
        "SELECT * FROM (SELECT k FROM a UNION ALL SELECT 1 FROM b) WHERE k = 1",
        {"a": "k = 1", "b": ALL},
    ),
    "grouping key": ("SELECT * FROM (SELECT k, sum(x) AS s FROM a GROUP BY k) WHERE k = 3 AND s > 1", {"a": "k = 3"}),
    "having": ("SELECT k, count(*) FROM a GROUP BY ALL HAVING k < 2", {"a": "k < 2"}),
    "grouped by year": (
        "SELECT * FROM (SELECT year(ts) AS y, count(*) AS n FROM a GROUP BY 1) WHERE y = 2025",
        {"a": "year(ts) = 2025"},
    ),
    "partition key": (
        "SELECT * FROM (SELECT *, rank() OVER (PARTITION BY k, x ORDER BY id) AS r FROM a) WHERE k = 3 AND r = 1",
        {"a": "k = 3"},
    ),
    "deduplication key": (
        "SELECT * FROM (SELECT DISTINCT ON (k) * FROM a ORDER BY k, ts DESC) WHERE k = 3",
        {"a": "k = 3"},
    ),
    "preserved side": ("SELECT a.id, y FROM a LEFT JOIN b ON a.id < b.id WHERE x = 1", {"a": "x = 1", "b": ALL}),
    "matching side in on": ("SELECT a.id, y FROM a LEFT JOIN b ON a.id < b.id AND y = 1", {"a": ALL, "b": "y = 1"}),
    "right join": (
        "SELECT a.id, y FROM a RIGHT JOIN b ON a.id < b.id AND x = 1 WHERE y = 2",
        {"a": "x = 1", "b": "y = 2"},
    ),
    "equality": ("SELECT a.id FROM a JOIN b ON a.k = b.k AND a.k = 7", {"a": "k = 7", "b": "k = 7"}),
    "using": ("SELECT x, y FROM a JOIN b USING (k) WHERE k IN (1, 2)", {"a": "k IN (1, 2)", "b": "k IN (1, 2)"}),
    "or of ands": (
        "SELECT a.id FROM a, b WHERE (x = 1 AND y = 1) OR (x = 2 AND y = 0 AND b.k > 1)",
        {"a": "x IN (1, 2)", "b": "y = 1 OR y = 0 AND k > 1"},
    ),
    "part of an or": ("SELECT id FROM a WHERE (x = 1 AND upper(name) = 'N1') OR x = 2", {"a": "x IN (1, 2)"}),
    "not over or": ("SELECT id FROM a WHERE NOT (x = 1 OR upper(name) = 'N1')", {"a": "x <> 1"}),
    "subquery": ("SELECT id FROM a WHERE id > (SELECT min(id) FROM b WHERE y = 2)", {"a": ALL, "b": "y = 2"}),
    "year": ("SELECT id FROM (SELECT id, year(ts) AS y FROM a) WHERE y = 2025", {"a": "year(ts) = 2025"}),
    "date": ("SELECT id FROM a WHERE CAST(ts AS DATE) = '2024-06-12'", {"a": "id = 1"}),
    "month": ("SELECT id FROM a WHERE date_trunc('month', ts) <= '2024-07-15'", {"a": "ts < '2024-08-01'"}),
    "now": (
        "SELECT id FROM a WHERE ts > now() - INTERVAL 500 YEAR AND ts < current_date + 200000 AND x = 1",
        {"a": "x = 1"},
    ),
    "self-join": ("SELECT l.id FROM a AS l, a AS r WHERE l.x = 1 AND r.k = 2", {"a": "x = 1 OR k = 2"}),
}

STOPPED = {
    "anti join": "SELECT a.id FROM a LEFT JOIN b ON a.id < b.id WHERE b.id IS NULL",
    "coalesce on the matching side": "SELECT a.id FROM a LEFT JOIN b ON a.id < b.id WHERE coalesce(b.y, 0) = 0",
    "left side inside on": "SELECT a.id, y FROM a LEFT JOIN b ON a.id < b.id AND x = 1",
    "full join": "SELECT a.id, y FROM a FULL JOIN b ON a.k = b.k AND y = 1 WHERE x IS NULL",
    "limit": "SELECT * FROM (SELECT * FROM a ORDER BY id + 0 LIMIT 9) WHERE x = 1",
    "distinct on": "SELECT * FROM (SELECT DISTINCT ON (k) * FROM a ORDER BY k, ts DESC) WHERE x = 1",
    "qualify": "SELECT * FROM (FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC) = 1) WHERE x = 1",
    "beside qualify": "FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC) = 1 AND x = 1",
    "window": "SELECT * FROM (SELECT id, x, sum(price) OVER (PARTITION BY k) FROM a) WHERE x = 1",
    "rollup": "SELECT * FROM (SELECT k, count(*) FROM a GROUP BY ROLLUP (k)) WHERE k IS NULL",
    "aggregate": "SELECT * FROM (SELECT k, max(x) AS x FROM a GROUP BY k) WHERE x = 2",
    "self-join with one filter": "SELECT l.id FROM a AS l, a AS r WHERE l.x = 1",
    "volatile": "SELECT id FROM (SELECT *, random() AS r FROM a) WHERE x = 1 AND r < 2",
    "join that changes a type": "SELECT a.id, code FROM b JOIN a ON a.k = b.code WHERE b.code = '7' OR b.id + 0 > 0",
    "union that changes a type": "SELECT * FROM (SELECT id FROM a UNION ALL SELECT code || '' FROM b) WHERE id < '2'",
    "collation": "SELECT * FROM (SELECT name FROM a UNION ALL SELECT code COLLATE NOCASE FROM b) WHERE name = 'N1'",
    "columns": "SELECT max(COLUMNS(*)) FROM a",
    "position": "SELECT #2 FROM a",
    "whole row": "SELECT CAST(a AS VARCHAR) FROM a",
    "natural join": "SELECT x FROM a NATURAL JOIN b",
    "pivot": "PIVOT (SELECT k, x, price FROM a) ON x USING max(price)",
    "recursive": "WITH RECURSIVE r (n) AS (SELECT 0 UNION SELECT k FROM a, r WHERE x = n) FROM r WHERE n > 1",
}

COLUMNS = {
    "count alone": ("SELECT count(*) FROM a", []),
    "distinct": ("SELECT k FROM (SELECT DISTINCT k, x FROM a)", ["k", "x"]),
    "union": ("SELECT k FROM (SELECT k, x FROM a UNION SELECT k, y FROM b)", ["k", "x"]),
    "except": ("SELECT k FROM (SELECT k, x FROM a EXCEPT SELECT k, y FROM b)", ["k", "x"]),
    "union all": ("SELECT k FROM (SELECT k, x FROM a UNION ALL SELECT k, y FROM b)", ["k"]),
    "unused expression": ("SELECT id FROM (SELECT id, CAST(name AS INT) AS broken FROM a)", ["id"]),
    "unused aggregate": ("SELECT k FROM (SELECT k, sum(price) FROM a GROUP BY k)", ["k"]),
    "group by all": ("SELECT n FROM (SELECT k, x, count(*) AS n FROM a GROUP BY ALL)", ["k", "x"]),
    "sort key": ("SELECT x FROM a ORDER BY id DESC LIMIT 3", ["id", "x"]),
    "method call": ("SELECT name.upper() FROM a", ["name"]),
    "lambda": ("SELECT list_transform([1], lambda x: x + k) FROM a", ["k"]),
    "exists": ("SELECT id FROM b WHERE EXISTS (SELECT * FROM a WHERE a.x > y)", ["x"]),
}


@pytest.fixture(scope="module", params=["postgres", "parquet"])
def filled(request, tmp_path_factory):
    if request.param == "postgres":
        store = PostgresStore(request.getfixturevalue("postgres_server").create_database())
    else:
        store = ParquetStore(tmp_path_factory.mktemp("routes"))
    for name, rows in TABLES.items():
        store.put(name, rows)
    return store


def run(project, store, sql, a=None, plain_a="FROM ta"):
    """Runs `sql` over the sources a and b, checks its rows, and returns the scans."""
    project.catalog(db=store.catalog)
    project.source("a", "db", "ta", **(a or {}))
    project.source("b", "db", "tb")
    project.joint("result", sql)
    project.sink("written", "result")
    scans = {scan.source: scan for scan in project.load().run().scans}
    expected = answer(f"CREATE TEMP VIEW a AS {plain_a}; CREATE TEMP VIEW b AS FROM tb; {sql}", **TABLES)
    assert multiset(project.output("written")) == multiset(expected)
    return scans


def count(source, condition):
    return answer(f"SELECT count(*) FROM t{source} WHERE {condition}", **TABLES)[0][0].as_py()


def explained(project, source="a"):
    return next(scan for scan in project.load().explain().scans if scan.source == source)


@pytest.mark.parametrize("name", PUSHED)
def test_filter_reaches_the_storage(project, filled, name):
    sql, expected = PUSHED[name]
    scans = run(project, filled, sql)
    assert {source: scan.rows_read for source, scan in scans.items()} == {
        source: count(source, condition) for source, condition in expected.items()
    }


@pytest.mark.parametrize("name", STOPPED)
def test_filter_stays_where_it_is(project, filled, name):
    scans = run(project, filled, STOPPED[name])
    assert {source: scan.rows_read for source, scan in scans.items()} == {s: count(s, ALL) for s in scans}
    assert {f.pushdown for scan in project.load().explain().scans for f in scan.filters} <= {"residual"}


@pytest.mark.parametrize("name", COLUMNS)
def test_only_needed_columns_are_read(project, tmp_path, name):
    sql, expected = COLUMNS[name]
    store = DuckDBStore(tmp_path)
    for table, rows in TABLES.items():
        store.put(table, rows)
    run(project, store, sql)
    assert list(explained(project).columns) == expected


def test_filter_means_the_computed_column_that_hides_the_base_one(project, filled):
    declared = {"columns": ["id", {"price": "price * 100"}]}
    scans = run(project, filled, "FROM a WHERE price > 500", declared, "SELECT id, price * 100 AS price FROM ta")
    assert scans["a"].rows_read == 60
    [found] = explained(project).filters
    assert (found.sql, found.origin, found.pushdown) == ("price > 500", "joints/result.sql:1", "residual")
    assert "'price' is computed" in found.reason


def test_filters_travel_through_many_joints_and_join_the_sources_own(project, filled):
    project.catalog(db=filled.catalog)
    project.source("a", "db", "ta", columns=["id", {"key": "k"}, "x", "name"], filter="price > 1")
    project.joint("step0", "SELECT * FROM a\nWHERE key > 2")
    for number in range(1, 60):
        project.joint(f"step{number}", f"SELECT * FROM step{number - 1}")
    project.sink("written", sql="SELECT id FROM step59 WHERE x <> 1")
    [scan] = project.load().run().scans
    expected = oracle(**TABLES).sql("SELECT id FROM ta WHERE price > 1 AND k > 2 AND x <> 1").to_arrow_table()
    assert multiset(project.output("written")) == multiset(expected)
    assert scan.rows_read == len(expected)
    assert explained(project).columns == ("id", "k", "x")
    assert {(f.sql, f.origin.split(":")[0], f.pushdown) for f in explained(project).filters} == {
        ("price > 1", "sources/a.yaml", "exact"),
        ("key > 2", "joints/step0.sql", "exact"),
        ("x <> 1", "sinks/written.yaml", "exact"),
    }


@pytest.mark.parametrize(
    ("first", "second", "read", "limit"),
    [
        ("WHERE x = 1", "WHERE k = 2", "x = 1 OR k = 2", None),
        ("WHERE x = 1", "", ALL, None),
        ("WHERE x = 1", "WHERE x = 1 AND k = 3", "x = 1", None),
        ("LIMIT 3", "LIMIT 7", "id < 7", 7),
        ("LIMIT 3", "", ALL, None),
        ("WHERE x = 1 LIMIT 3", "WHERE x = 2 LIMIT 3", "x IN (1, 2)", None),
        ("ORDER BY id LIMIT 3", "ORDER BY id DESC LIMIT 3", ALL, None),
    ],
)
def test_shared_source_is_read_once_for_all_consumers(project, filled, first, second, read, limit):
    project.catalog(db=filled.catalog)
    project.source("a", "db", "ta")
    project.sink("one", sql=f"SELECT id FROM a {first}")
    project.sink("two", sql=f"SELECT name FROM a {second}")
    [scan] = project.load().run().scans
    assert (scan.rows_read, scan.limit) == (count("a", read), limit)
    assert {"id", "name"} <= set(explained(project).columns) <= {"id", "name", "x", "k"}
    plain = oracle(a=TABLES["ta"])
    assert multiset(project.output("one")) == multiset(plain.sql(f"SELECT id FROM a {first}").to_arrow_table())
    assert multiset(project.output("two")) == multiset(plain.sql(f"SELECT name FROM a {second}").to_arrow_table())


@pytest.mark.parametrize(
    ("declared", "sql", "limit"),
    [
        ({"limit": 20}, "FROM a LIMIT 5", 5),
        ({"limit": 5}, "FROM a LIMIT 20", 5),
        ({"limit": 20}, "FROM a WHERE x = 1 LIMIT 2", 20),
        ({}, "FROM a WHERE x = 1 LIMIT 2 OFFSET 3", 5),
        ({}, "FROM a WHERE upper(name) = 'N1' LIMIT 2", None),
        ({"filter": "upper(name) <> 'N1'", "limit": 10}, "FROM a", None),
        ({}, "SELECT count(*) FROM a LIMIT 1", None),
        ({}, "SELECT id, count(*) OVER () FROM a LIMIT 1", None),
        ({}, "SELECT unnest(range(x)) FROM a LIMIT 1", None),
    ],
)
def test_limit(project, filled, declared, sql, limit):
    plain_a = f"FROM ta WHERE {declared.get('filter', ALL)} LIMIT {declared.get('limit', 60)}"
    scans = run(project, filled, sql, declared, plain_a)
    assert explained(project).limit == limit
    # The engine may have its rows, and stop the read, before the source's limit is reached.
    assert not limit or 0 < scans["a"].rows_read <= limit


@pytest.mark.parametrize(
    ("sql", "read"),
    [
        ("SELECT id FROM a ORDER BY name DESC, id LIMIT 4", 4),
        ("SELECT DISTINCT x FROM a", 4),
        ("SELECT DISTINCT x FROM a ORDER BY x DESC LIMIT 2", 2),
        ("SELECT DISTINCT x // 2 AS half FROM a ORDER BY half LIMIT 2", 4),
    ],
)
def test_order_and_distinct_reach_a_database(project, pg, sql, read):
    store = PostgresStore(pg)
    store.put("ta", TABLES["ta"])
    store.put("tb", TABLES["tb"])
    assert run(project, store, sql)["a"].rows_read == read
