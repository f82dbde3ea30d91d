"""DuckDB says which columns a query uses. The others are not read, and using one is an error."""

import pyarrow as pa
import pytest

from headrace import RunError
from headrace.engines.duckdb.binder import DuckDBBinder
from headrace.testing.oracle import answer
from tests.support.projects import multiset
from tests.support.stores import open_store

TABLE = pa.table({"id": [1, 2, 3], "parent": [None, 1, 2], "x1": [4, 5, 6], "x2": [7, 8, 9], "note": list("abc")})


def declare(project, store, sql):
    store.put("t", TABLE)
    project.catalog(db=store.catalog)
    project.source("t", "db")
    project.joint("q", sql)
    project.sink("result", "q")
    return project.load()


@pytest.mark.parametrize(
    ("sql", "columns"),
    [
        ("SELECT max(COLUMNS('x.')) FROM t", {"x1", "x2"}),
        ("SELECT x1 FROM t NATURAL JOIN (VALUES (2)) v(id)", {"id", "x1"}),
        ("SELECT #3 FROM t", {"x1"}),
        ("SELECT to_json(u) AS j FROM (SELECT id, note FROM t) u", {"id", "note"}),
        (
            "WITH RECURSIVE r AS (SELECT 1 AS id UNION SELECT t.id FROM t JOIN r ON t.parent = r.id) FROM r",
            {"id", "parent"},
        ),
    ],
)
def test_only_the_used_columns_are_read(project, tmp_path, sql, columns):
    loaded = declare(project, open_store("duckdb", tmp_path, None), sql)
    loaded.run()
    assert multiset(project.output("result")) == multiset(answer(sql, t=TABLE))
    assert set(loaded.explain().scans[0].columns) == columns


@pytest.mark.parametrize(
    "below",
    [
        "FROM t WHERE x1 + id > 5",
        "FROM t QUALIFY row_number() OVER (ORDER BY x1) > 1",
        "FROM t WHERE id < 2 UNION ALL FROM t WHERE x1 > 5",
        "FROM t WHERE EXISTS (FROM t u WHERE u.id > t.id)",
    ],
)
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM below WHERE (SELECT count(*) FROM t WHERE t.parent = below.id) <> 2",
        "SELECT id FROM below WHERE id < ALL (SELECT id FROM t WHERE t.parent = below.id)",
        "SELECT id, n FROM below, LATERAL (SELECT count(*) AS n FROM t WHERE t.parent = below.id)",
        "SELECT count(below.id) AS n FROM below POSITIONAL JOIN t",
    ],
)
def test_the_sql_of_an_earlier_joint_brings_no_unread_column_into_use(project, tmp_path, below, sql):
    project.joint("below", below)
    loaded = declare(project, open_store("duckdb", tmp_path, None), sql)
    loaded.run()
    assert multiset(project.output("result")) == multiset(answer(f"WITH below AS ({below}) {sql}", t=TABLE))
    assert "note" not in loaded.explain().scans[0].columns


@pytest.mark.parametrize(
    "below",
    [
        "FROM t UNION ALL FROM t",
        "SELECT x1 FROM (FROM t UNION ALL BY NAME SELECT 9 AS x1)",
        "WITH m AS MATERIALIZED (FROM t) FROM m",
        "SELECT t.* FROM t, unnest([t.x1, t.x2])",
        "SELECT a.* FROM t a LEFT JOIN LATERAL (SELECT a.x1 FROM t b WHERE a.x2 = b.x2) ON true",
    ],
)
@pytest.mark.parametrize(
    "sql", ["SELECT count(*) AS n FROM between_ WHERE x1 > 4", "SELECT n FROM between_, range(2) r(n) WHERE x1 > 4"]
)
def test_rows_of_a_union_or_a_cte_are_counted_after_a_filter(project, tmp_path, below, sql):
    project.joint("below", below)
    project.joint("between_", "FROM below")
    loaded = declare(project, open_store("duckdb", tmp_path, None), sql)
    loaded.run()
    assert multiset(project.output("result")) == multiset(answer(f"WITH between_ AS ({below}) {sql}", t=TABLE))
    assert "note" not in loaded.explain().scans[0].columns


@pytest.mark.parametrize(
    ("below", "sql"),
    [
        ("SELECT x1, (SELECT count(*) FROM t b WHERE b.x2 = a.x2) AS n FROM t a", "SELECT n FROM below WHERE x1 > 4"),
        ("SELECT x1, n FROM (FROM t UNION ALL FROM t), range(2) r(n)", "SELECT n FROM below WHERE x1 > 4"),
        ("SELECT a.* FROM t a, LATERAL (SELECT a.x2 + 1)", "SELECT count(*) AS n FROM below WHERE x1 > 4"),
        ("SELECT x1, x2 FROM (FROM t UNION ALL FROM t)", "PIVOT (SELECT 1 AS k FROM below WHERE x1 > 4) ON k"),
    ],
)
def test_a_filter_that_sinks_into_an_earlier_joint_needs_no_unread_column(project, tmp_path, below, sql):
    project.joint("below", below)
    loaded = declare(project, open_store("duckdb", tmp_path, None), sql)
    loaded.run()
    assert multiset(project.output("result")) == multiset(answer(sql, below=answer(below, t=TABLE)))
    assert "note" not in loaded.explain().scans[0].columns


def test_a_union_whose_values_are_used_reads_no_column_to_count_by(project, tmp_path):
    project.joint("below", "FROM t UNION ALL FROM t")
    loaded = declare(project, open_store("duckdb", tmp_path, None), "SELECT x2 FROM below WHERE x1 + x2 > 11")
    loaded.run()
    assert sorted(project.output("result")["x2"].to_pylist()) == [8, 8, 9, 9]
    assert set(loaded.explain().scans[0].columns) == {"x1", "x2"}


@pytest.mark.parametrize("kind", ["duckdb", "parquet", "sqlite"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, x1 FROM t",
        "SELECT id FROM t WHERE x1 + id > 5",
        "SELECT id, coalesce(x1, 0) AS n FROM t",
        "SELECT id, TRY_CAST(x1 AS VARCHAR) AS n FROM t",
        "SELECT id, TRY(x1 + 1) AS n FROM t",
        "SELECT count(x1) AS n, max(id) AS m FROM t",
        "SELECT a.id FROM t a JOIN t b ON a.id + 3 = b.x1",
    ],
)
def test_a_column_that_the_analysis_misses_fails_the_run(project, tmp_path, monkeypatch, kind, sql):
    columns_used = DuckDBBinder.columns_used
    monkeypatch.setattr(DuckDBBinder, "columns_used", lambda *given: columns_used(*given) - {("t", "x1")})
    with pytest.raises(RunError, match="x1") as failure:
        declare(project, open_store(kind, tmp_path, None), sql).run()
    assert failure.value.diagnostics[-1].code == "HR-901"
    assert not list(project.root.glob("out/result/*.parquet"))
