"""SQL that another parser reads otherwise than DuckDB, or not at all, gives DuckDB's rows."""

from datetime import date

import pyarrow as pa
import pytest

from headrace import HeadraceError
from headrace.sql import vocabulary
from headrace.sql.quoting import quote_name
from headrace.testing.oracle import answer
from tests.support.projects import multiset
from tests.support.stores import DuckDBStore, open_store

DAYS = [date(2020, 1, day) for day in (1, 2, 3)]
TABLE = pa.table(
    {
        "a": [1, 2, 3],
        "b": [30, 20, 10],
        "l": [[7, 8], [9], [5]],
        "st": [{"x": 1}, {"x": 2}, {"x": 1}],
        "d": DAYS,
        "current_date": DAYS[::-1],
        "interval": [4, 5, 6],
    }
)


@pytest.fixture
def database(project, tmp_path):
    store = DuckDBStore(tmp_path)
    store.put("t", TABLE)
    project.catalog(db=store.catalog)
    project.source("t", "db")
    return project


def rows(project, name):
    return multiset(project.load().read(name).read_all())


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT b AS a FROM t ORDER BY +a LIMIT 1",
        "SELECT b, a FROM t ORDER BY -(-2) LIMIT 1",
        "SELECT DISTINCT ON (+a) b // 100 AS a FROM t",
        "SELECT a FROM t WHERE d = current_date",
        'SELECT a FROM t WHERE "current_date" < today()',
        "SELECT a FROM (SELECT a, d FROM t) WHERE d < current_date",
        "SELECT interval + 1 AS n FROM t",
        "SELECT n FROM (SELECT a, b, count(*) AS n FROM t GROUP BY row(1, 2)) WHERE n = 1",
        "SELECT a FROM t WHERE NOT a = 1 IS NULL AND -a ^ 2 > 3",
        "SELECT a FROM t\u00a0WHERE\u00a0b > 10",
        "SELECT f.a, d.b FROM t f JOIN (FROM t WHERE b > 10) d USING (st)",
        "SELECT f.a, d.b FROM t f JOIN (FROM t WHERE b > 10) d USING (l)",
        "WITH RECURSIVE c(k, v) USING KEY (k) AS "
        "(SELECT a, b FROM t UNION SELECT c.k, c.v + r.v FROM c, recurring.c r WHERE c.k = r.k AND c.v < 50) FROM c",
        "SELECT bin, count FROM histogram(t, b)",
        "SELECT map_values(MAP {#1: #2}) AS m FROM t",
        "SELECT ARRAY(SELECT b) AS x FROM t",
        "PIVOT (SELECT a, b, interval FROM t) ON a USING sum(b)",
    ],
)
def test_joint(database, sql):
    database.joint("q", sql)
    assert rows(database, "q") == multiset(answer(sql, t=TABLE))


def test_a_column_may_have_the_name_of_any_type(database):
    reserved = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')"
    types = answer(f"SELECT lower(type_name) FROM duckdb_types() UNION SELECT 'vector' EXCEPT {reserved}")
    names = [name for name in types[0].to_pylist() if name.isidentifier()]
    assert {"list", "text", "json"} < set(names)
    firsts = ", ".join(f"{name}[1] AS first_{name}" for name in names)
    lists = ", ".join(f"l AS {quote_name(name)}" for name in names)
    database.joint("q", f"SELECT {firsts} FROM (SELECT {lists} FROM t)")
    assert rows(database, "q") == {(first,) * len(names): 1 for first in (7, 9, 5)}


@pytest.mark.parametrize("kind", ["duckdb", "postgres", "parquet", "sqlite"])
@pytest.mark.parametrize(
    ("own", "downstream"),
    [
        ("SELECT a FROM __self WHERE d = current_date", "FROM t"),
        ("SELECT * FROM __self", "SELECT a FROM t WHERE d = current_date"),
        ("SELECT * FROM __self", "SELECT b AS a FROM t ORDER BY +a LIMIT 1"),
        ("SELECT a, interval + 1 AS n FROM __self WHERE interval - 4 > 0", "FROM t"),
    ],
)
def test_what_reaches_a_storage(project, tmp_path, request, kind, own, downstream):
    table, store = TABLE.drop_columns(["l", "st"]), open_store(kind, tmp_path, request.getfixturevalue)
    store.put("t", table)
    project.catalog(db=store.catalog)
    project.source("t", "db", sql=own)
    project.joint("q", downstream)
    assert rows(project, "q") == multiset(answer(downstream, t=answer(own, __self=table)))


def test_a_source_with_no_schema_must_say_whether_it_means_the_clock(project):
    project.write("feed.py", "def fetch():\n    return [{'a': n, 'd': n, 'current_date': 2} for n in (1, 2)]\n")
    project.catalog(code={"type": "function"})

    def declare(condition):
        project.write("sources/t.yaml", f"catalog: code\nfunction: feed:fetch\ncolumns: [a]\nfilter: {condition}\n")

    declare("d = current_date")
    with pytest.raises(HeadraceError, match=r"__self\.current_date"):
        rows(project, "t")
    declare("d = __self.current_date")
    assert rows(project, "t") == multiset(pa.table({"a": [2]}))


def test_a_source_takes_reserved_words_as_names(project, tmp_path):
    words = sorted(vocabulary.NAMES_IN_SOURCES)
    store = DuckDBStore(tmp_path)
    store.put("t", pa.table({word: [1, 2] for word in words}))
    project.catalog(db=store.catalog)
    project.source("t", "db", columns=words, filter=" AND ".join(f"{word} > 1" for word in words))
    assert project.load().read("t").read_all().to_pylist() == [dict.fromkeys(words, 2)]


def test_a_type_that_cannot_leave_the_engine_is_named(database):
    database.joint("state", "SELECT sum(a) EXPORT_STATE AS s FROM t")
    database.joint("q", "SELECT finalize(s) FROM state")
    with pytest.raises(HeadraceError, match="AGGREGATE_STATE"):
        rows(database, "q")
