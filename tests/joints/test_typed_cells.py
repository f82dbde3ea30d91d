"""Into a text column, or as a key, a cell arrives as it was typed."""

import json
import sqlite3
from contextlib import closing

import duckdb
import pytest
from openpyxl import Workbook

from tests.dataflows.test_dataflows import Flows, from_csv
from tests.incremental.shop import codes, refused
from tests.support.api import ApiServer
from tests.support.stores import SINKS, open_store

MERGE = {"mode": "merge", "key_columns": "code"}
TYPED = {"a": "12E3", "b": "yes", "c": "25/01/2024", "d": "1.10", "e": "2025-01-06T09:00:00Z", "f": "7", "g": "TRUE"}
SAME = "# rivet:upstream: [t]\ndef transform(t):\n    return t.to_arrow()\n"


@pytest.fixture
def load(project, request):
    """Loads CSV text into the table `codes` of a store, and returns the table's rows."""

    def loader(kind: str = "duckdb", strategy: object = MERGE, sql: str = "FROM t", **source):
        store = open_store(kind, project.root, request.getfixturevalue)
        project.catalog(lake={"type": "filesystem", "path": "in"}, target=store.catalog)
        project.source("t", "lake", **source)
        project.sink("codes", catalog="target", sql=sql, write_strategy=strategy)

        def run(text: str | None = None, warnings: tuple | None = ()) -> set[tuple]:
            if text:
                project.write("in/t.csv", text)
            found = codes(project.load().run())
            assert warnings is None or found == list(warnings)
            return {tuple(row.values()) for row in store.get("codes").to_pylist()}

        return run

    return loader


@pytest.mark.parametrize("kind", ["postgres", "duckdb", "sqlite", "delta", "iceberg"])
def test_a_key_that_looks_like_a_number_overwrites_no_other(load, kind):
    run = load(kind)
    run("code,name\n1.1,one\nA.1,annex\n")
    assert run("code,name\n1.10,ten\n") == {("1.1", "one"), ("A.1", "annex"), ("1.10", "ten")}


@pytest.mark.parametrize("kind", [*SINKS, "csv"])
def test_cells_reach_the_text_columns_of_every_sink(load, kind):
    run = load(kind, "append")
    run(f"{','.join(TYPED)}\n{','.join('x' * len(TYPED))}\n")
    assert tuple(TYPED.values()) in run(f"{','.join(TYPED)}\n{','.join(TYPED.values())}\n")


@pytest.mark.parametrize(
    "strategy", [MERGE, {"mode": "delete_insert", "partition_by": "code"}, MERGE | {"mode": "scd2"}]
)
@pytest.mark.parametrize("keys", [("1.1", "1.10"), ("12000", "12E3"), ("yes", "no"), ("25/01/2024", "26/1/2024")])
def test_the_key_of_a_new_table_is_as_typed(load, strategy, keys):
    rows = load(strategy=strategy)(f"code,name\n{keys[0]},a\n{keys[1]},b\n")
    assert {row[:2] for row in rows} == {(keys[0], "a"), (keys[1], "b")}


def test_plain_keys_and_other_columns_keep_their_types(load):
    run = load()
    assert run("code,price\n1,1.50\n") == {(1, 1.5)}
    assert run("code,price\n2,2.50\n") == {(1, 1.5), (2, 2.5)}
    assert "holds whole numbers" in refused(lambda: run("code,price\n1E0,3\n"), "HR-306")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT code, name FROM t WHERE code IS NOT NULL AND code <> 'x'",
        "FROM t QUALIFY row_number() OVER (PARTITION BY code ORDER BY name) = 1",
        "SELECT code, min(name) AS name FROM t GROUP BY code",
        "FROM t UNION ALL SELECT 'A.1', 'annex'",
    ],
)
def test_cells_stay_as_typed_through_sql_that_does_not_compute_with_them(load, sql):
    assert load(sql=sql)("code,name\n1.1,one\n1.10,ten\n") >= {("1.1", "one"), ("1.10", "ten")}


def test_a_column_that_is_computed_with_keeps_its_type_and_is_reported(load):
    load()("code,day\nA,none\n")
    run = load(filter="day >= '2024-01-26'")
    assert run("code,day\nB,25/01/2024\nC,27/01/2024\n", ["HR-306"]) == {("A", "none"), ("C", "2024-01-27")}
    assert "{code: VARCHAR}" in refused(lambda: load(filter="code > 1")("code,day\n1.10,none\n"), "HR-306")


@pytest.mark.parametrize(
    "sql",
    [
        "FROM t WHERE n > '9'",
        "FROM t WHERE flag = 'true'",
        "FROM t ORDER BY n DESC LIMIT 1",
        "FROM t QUALIFY row_number() OVER (PARTITION BY kind ORDER BY n DESC) = 1",
        "FROM (SELECT DISTINCT ON (n) * FROM t) WHERE n > '9'",
        "SELECT n, flag, kind FROM t GROUP BY ALL HAVING n > '9' AND flag",
        "SELECT t.* FROM t JOIN (SELECT '10.5' AS m) ON n = m",
        "FROM t EXCEPT SELECT 2.5, false, 'a'",
    ],
)
def test_the_type_of_a_sinks_column_never_changes_which_rows_come(load, sql):
    load(strategy="append")("n,flag,kind\nx,x,x\n")
    run = load(strategy="append", sql=sql)
    rows = run("n,flag,kind\n2.50,no,a\n10.50,yes,a\n", warnings=None)
    assert {float(n) for n, _, kind in rows if kind == "a"} == {10.5}


def test_python_gets_the_inferred_type(load, project):
    load(strategy="append")("n,m\nx,x\n")
    project.write("joints/same.py", SAME)
    project.sink("numbers", "same")
    load(strategy="append")("n,m\n1.10,x\n", ["HR-306"])
    assert duckdb.sql(f"SELECT n FROM '{project.root}/out/numbers/*.parquet'").fetchall() == [(1.1,)]


@pytest.mark.parametrize("sql", ["FROM same", "SELECT COLUMNS('e') FROM t"])
def test_a_key_that_cannot_be_traced_is_refused_until_its_type_is_stated(load, project, sql):
    project.write("joints/same.py", SAME)
    run = load(sql=sql)
    run("code,name\n1.1,one\nA.1,annex\n")
    refused(lambda: run("code,name\n1.10,ten\n"), "HR-306")
    assert len(load(sql=sql, options={"types": {"code": "VARCHAR"}})()) == 3


@pytest.mark.parametrize("key", ["CAST(code AS VARCHAR)", "coalesce(code, '0')", "upper(code || '')"])
def test_a_key_that_spells_out_a_fraction_is_refused_until_its_type_is_stated(load, key):
    sql = f"SELECT {key} AS code, name FROM t"
    run = load(sql=sql)
    run("code,name\n1.1,one\nA.1,annex\n")
    refused(lambda: run("code,name\n1.10,ten\n"), "HR-306")
    rows = load(sql=sql, options={"types": {"code": "VARCHAR"}})()
    assert rows == {("1.1", "one"), ("A.1", "annex"), ("1.10", "ten")}


@pytest.mark.parametrize(
    ("key", "expected"),
    [("CASE WHEN n > 1 THEN 'high' END", "high"), ("n::INT::VARCHAR", "1"), ("'d' || day", "d2024-01-25")],
)
def test_a_key_may_be_computed_from_values(load, key, expected):
    run = load(sql=f"SELECT {key} AS code FROM t")
    assert run("n,day\n1.10,25/01/2024\n") == run() == {(expected,)}


def test_replace_keeps_the_text_of_a_primary_key(pg, project):
    pg.execute("CREATE TABLE codes (code text PRIMARY KEY, price text)")
    project.catalog(lake={"type": "filesystem", "path": "in"}, db={"type": "postgres", **pg.options})
    project.write("in/t.csv", "code,price\n1.10,1.50\n12E3,2\n")
    project.source("t", "lake")
    project.sink("codes", "t", "db", write_strategy="replace")
    assert codes(project.load().run()) == ["HR-407"]
    assert pg.execute("TABLE codes ORDER BY price") == [("1.10", 1.5), ("12E3", 2)]


@pytest.mark.parametrize(("kind", "connect"), [("duckdb", duckdb.connect), ("sqlite", sqlite3.connect)])
def test_replace_keeps_the_text_of_a_primary_key_in_a_database_file(load, project, kind, connect):
    with closing(connect(project.root / f"store.{kind}")) as store:
        store.execute("CREATE TABLE codes (code text PRIMARY KEY, name text)")
    assert load(kind, "replace")("code,name\n1.10,a\n12E3,b\n") == {("1.10", "a"), ("12E3", "b")}


def test_a_time_keeps_its_key_where_times_are_stored_as_text(load):
    run = load("delta")
    run("code,name\n09:00,a\n")
    assert [name for _, name in run("code,name\n09:00,b\n")] == ["b"]


def test_a_dataflow_merges_by_the_key_as_typed(tmp_path):
    flows = Flows(tmp_path)
    destination = {"connection_name": "mart", "load_type": "merge_upsert", "merge_keys": ["code"]}
    transform = {"deduplicate_columns": ["code"], "latest_data_columns": ["n"], "rename_columns": {"n": "number"}}
    for text in ("code,n\n1.1,1\nA.1,2\n", "code,n\n1.10,3\n"):
        flows.csv(text)
        assert codes(flows(from_csv(transform, destination=destination)).run()) == []
    with duckdb.connect(tmp_path / "mart.duckdb") as mart:
        assert mart.sql("FROM flow ORDER BY 2").fetchall() == [("1.1", 1), ("A.1", 2), ("1.10", 3)]


def test_each_chunk_of_a_replay_has_the_keys_as_typed(load, project):
    run = load(watermark_columns="n")
    rows = run("code,n\n1.1,1\n1.10,2\n1.100,3\n")
    project.load().replay(start=1, end=4, chunk=1)
    assert run() == rows == {("1.1", 1), ("1.10", 2), ("1.100", 3)}


@pytest.mark.parametrize("reader", ["json", "excel", "api", "folders"])
def test_every_reader_that_infers_types_gives_the_text(load, project, reader):
    run = load(strategy="append")
    run("day,size,comma\nx,x,x\n")
    (project.root / "in/t.csv").unlink()
    row = {"day": "2025-01-06T09:00:00", "size": 1.25, "comma": "1,5"}
    with ApiServer() as api:
        if reader == "json":
            project.write("in/t.json", json.dumps(row))
        elif reader == "folders":
            project.write(f"in/t/day={row['day']}/a.csv", 'size,comma\n1.25,"1,5"\n')
        elif reader == "excel":
            book = Workbook()
            book.active.append(list(row))
            book.active.append(list(row.values()))
            book.save(project.root / "in/t.xlsx")
        else:
            api.routes["/t"] = lambda _: [row]
            project.catalog(lake={"type": "rest_api", "base_url": api.url, "endpoints": {"t": {"path": "t"}}})
        assert (row["day"], "1.25", "1,5") in run()


def test_a_single_file_keeps_the_cells_of_its_text_columns(project):
    project.catalog(lake={"type": "filesystem", "path": "."})
    project.source("t", "lake", "t.csv")
    project.sink("codes", "t", "lake", table="codes.csv")
    for cell in ("A.1", "1.10"):
        project.write("t.csv", f"code,n\n{cell},1\n")
        project.load().run()
    assert (project.root / "codes.csv").read_text() == "code,n\nA.1,1\n1.10,1\n"
