"""Pipelines on a running Spark session give DuckDB's rows and checkpoints."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.testing.oracle import multiset, oracle
from tests.differential.cases import check_world
from tests.incremental.shop import Shop, at, refused
from tests.mirrors.mirrored import Mirrored, rows_read
from tests.mirrors.targets import open_target
from tests.rejects.support import TO_REJECTS, quarantine
from tests.support.api import ApiServer
from tests.support.stores import PostgresStore, open_store
from tests.support.tpch_project import QUERIES, tpch_project

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.usefixtures("spark")]

SOME_QUERIES = ("q01", "q08", "q13", "q15", "q16", "q21", "q22")
"""Between them they have aggregates, inner and outer joins, a CTE, NOT IN, EXISTS and a scalar subquery."""


def test_tpch_queries_equal_duckdbs(tmp_path, tpch):
    """With TPCH=all, as in `make fuzz`, all 22 run."""
    names = list(QUERIES) if os.environ.get("TPCH") == "all" else SOME_QUERIES
    project = tpch_project(tmp_path, {"type": "filesystem", "path": str(tpch["lineitem"].parent)}, tpch)
    report = project.load().run(*names, engine="spark")
    assert len(report.sinks) == len(names) and len(report.scans) == 8
    plain = oracle(**{table: pq.read_table(path) for table, path in tpch.items()})
    for name in names:
        found, expected = project.output(f"{name}_out"), plain.sql(QUERIES[name]).to_arrow_table()
        assert found.schema.types == expected.schema.types, name
        assert multiset(_rounded(found)) == multiset(_rounded(expected)), name


def _rounded(rows: pa.Table) -> pa.Table:
    """SQL leaves the last digits of a floating-point sum open."""
    columns = [[v and f"{v:.11e}" for v in c.to_pylist()] if pa.types.is_floating(c.type) else c for c in rows.columns]
    return pa.table(columns, rows.column_names)


def test_generated_pipelines_equal_duckdbs(tmp_path, request):
    stores = {kind: open_store(kind, tmp_path, request.getfixturevalue) for kind in ("parquet", "postgres", "delta")}
    assert check_world(0, stores, tmp_path, engine="spark", cases=10)["compared"] >= 6


def test_keys_that_a_subquery_leaves_pass_an_outer_join_and_skip_row_groups(project):
    tables = {"f": pa.table({"k": range(600)}), "d": pa.table({"k": range(0, 600, 20), "x": range(30)})}
    project.catalog(lake={"type": "filesystem", "path": "."})
    for name, rows in tables.items():
        pq.write_table(rows, project.root / f"{name}.parquet", row_group_size=50)
        project.source(name, "lake", f"{name}.parquet")
    sql = "SELECT f.k FROM f LEFT JOIN (FROM d WHERE x = (SELECT max(x) FROM d)) e ON f.k = e.k WHERE x > 0"
    project.sink("result", sql=sql)
    assert {scan.source: scan.rows_read for scan in project.load().run(engine="spark").scans}["f"] == 50
    assert multiset(project.output("result")) == multiset(oracle(**tables).sql(sql).to_arrow_table())


def test_a_load_that_alternates_between_the_engines_delivers_each_row_once(project, pg, spark):
    shop = Shop(project, pg, PostgresStore(pg))
    project.catalog(shop={"type": "postgres", **pg.options, "split_rows": 1, "connections": 2})
    pg.execute("ALTER TABLE orders SET (fillfactor = 10)")
    shop.source(filter="lower(kind) <> 'b'")
    shop.add(*[(0, 0)] * 40)
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    for hour, engine in enumerate(["spark", "duckdb", "spark"], 1):
        shop.add((hour, hour - 1), (0, hour), (0, hour), (9, hour - 0.5, "B"))
        assert shop.run(engine=engine).sinks[0].watermark == {"at": at(hour).isoformat()}
    shop.source()
    shop.replay(missing=True, engine="spark")
    shop.run()
    assert sorted(pg.execute("TABLE copy")) == sorted(pg.execute("TABLE orders"))
    assert spark.conf.get("spark.sql.session.timeZone") == "Asia/Tokyo"


def test_a_mirror_shares_its_state_between_the_engines(project, pg):
    with pg.connect(autocommit=True) as connection:
        mirror = Mirrored(project, "postgres", pg, connection, open_target("delta", project.root))
        mirror.create()
        mirror.sink(answer := "SELECT id, n + 1 AS n FROM t WHERE n % 5 <> 0")
        mirror.run(answer, engine="spark")
        for number, engine in enumerate(["duckdb", "spark"], 1):
            mirror.execute(f"DELETE FROM t WHERE n = {number}", f"UPDATE t SET n = -n WHERE n = {900 + number}")
            assert mirror.run_on_little(answer, engine=engine) == (0, 1, 1)
        assert rows_read(mirror.run(answer)) == 0


def test_source_clauses_checks_and_a_merge(project, pg):
    shop = Shop(project, pg, open_store("sqlite", project.root, None))
    shop.add((1, 1, "x"), (1, 1, "x"), (2, 2, "y"), (3, 3, "z"))
    project.source("orders", "shop", sql="SELECT DISTINCT id, kind, TIME '10:00' AS t FROM __self")
    project.source("last", "shop", "orders", sql="SELECT id FROM __self ORDER BY id % 4 DESC LIMIT 2")
    strategy = {"mode": "merge", "key_columns": "id"}
    checks = {"assertions": ["unique(id)", "expression(id > 2, severity=warning)"]}
    shop.sink("SELECT id, kind, t FROM orders JOIN last USING (id)", write_strategy=strategy, quality=checks)
    [warning] = shop.run(engine="spark").diagnostics
    assert "id = 2" in warning.message
    assert shop.rows("id", "kind", "t") == [("2", "y", "10:00:00"), ("3", "z", "10:00:00")]


def test_an_error_on_an_executor_arrives_as_it_is(project, pg):
    shop = Shop(project, pg, PostgresStore(pg))
    shop.add((1, 1, "word"))
    shop.sink("SELECT CAST(kind AS INT) AS n FROM orders")
    assert "Could not convert string 'word'" in refused(lambda: shop.run(engine="spark"), "HR-307")
    assert pg.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("orders",)]


def test_settings_hold_until_the_last_of_two_executions_ends(spark):
    from headrace.spark.options import SparkOptions
    from headrace.spark.session import Spark

    zone = "spark.sql.session.timeZone"
    spark.conf.set(zone, "Asia/Tokyo")
    first = Spark(SparkOptions())
    with Spark(SparkOptions()):
        first.__exit__()
        assert spark.conf.get(zone) == "UTC"
    assert spark.conf.get(zone) == "Asia/Tokyo"


def test_an_offline_test_runs_on_the_engine_that_it_names(project):
    project.source("t", "out")
    project.joint("sums", "SELECT k, sum(v) AS v FROM t GROUP BY k")
    rows = "inputs: {t: {rows: [{k: a, v: 1}, {k: a, v: 2}]}}, expected: {rows: [{k: a, v: 3}]}"
    project.write("tests/a.test.yaml", f"{{target: sums, engine: spark, {rows}}}")
    assert [test.passed for test in project.load().test().tests] == [True]


def test_variables_are_constants(project):
    open_store("parquet", project.root, None).put("t", pa.table({"id": [1, 2], "name": ["a'\\\nb", "c"]}))
    project.catalog(lake={"type": "filesystem", "path": "lake"})
    declared = r"""{text: "a'\\\nb", n: -1, ids: [1, 2], day: 2025-01-01, at: 2025-01-01T10:00:00Z, rate: 1.50}"""
    project.write("headrace.yaml", f"vars: {declared}")
    project.source("t", "lake")
    sql = "SELECT $text, $day, $at, $rate, 1-$n, count(*) n FROM t WHERE lower(name) = $text AND id IN $ids GROUP BY $n"
    for engine in ("spark", "duckdb"):
        project.sink(engine, sql=sql)
        project.load().run(engine, engine=engine)
    assert project.output("spark") == project.output("duckdb") and project.output("spark")["n"].to_pylist() == [1]


def test_bad_and_quarantined_rows_are_set_aside(project):
    project.catalog(inbox={"type": "filesystem", "path": "inbox"})
    project.write("inbox/orders/1.csv", "id,amount\n1,5\n2,-1\n3,1,1\n4,2\n")
    project.write("inbox/known.csv", "id\n1\n2\n")
    project.source("known", "inbox", "known.csv")
    checks = [*quarantine()["assertions"], *quarantine(type="relationship", column="id", to="known")["assertions"]]
    project.source("orders", "inbox", watermark_columns=["id"], on_bad_row=TO_REJECTS, quality=checks)
    project.sink("copy", "orders")
    for rejected in (3, 0):
        assert sum(scan.rows_rejected for scan in project.load().run(engine="spark").scans) == rejected
    assert project.output("copy")["id"].to_pylist() == [1]
    assert sorted(project.output("rejects")["row"].to_pylist()) == [
        "3,1,1",
        '{"id":2,"amount":-1}',
        '{"id":4,"amount":2}',
    ]


def test_the_bad_items_of_an_api_are_set_aside(project):
    with ApiServer() as server:
        server.routes["/items"] = lambda _: [{"id": 1}, 7, {"id": "x"}]
        endpoints = {"items": {"path": "/items", "schema": {"id": "BIGINT"}}}
        project.catalog(api={"type": "rest_api", "base_url": server.url, "endpoints": endpoints})
        project.source("items", "api", on_bad_row=TO_REJECTS)
        project.sink("copy", "items")
        project.load().run(engine="spark")
    assert project.output("copy")["id"].to_pylist() == [1]
    assert sorted(project.output("rejects")["row"].to_pylist()) == ["7", '{"id": "x"}']
