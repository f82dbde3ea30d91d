"""DataCoolie's keys of connections and dataflows: switches, hints by table, order, queries and missing storages."""

import json
import os
import sqlite3
from contextlib import closing

import pytest
from deltalake import DeltaTable
from pyiceberg.catalog.sql import SqlCatalog

import headrace
from headrace.testing.oracle import answer, multiset
from tests.dataflows.test_dataflows import CONNECTIONS, Flows, from_csv

INBOX, LAKE = CONNECTIONS[2], CONNECTIONS[1]
DELTA = {"name": "delta", "format": "DELTA", "catalog": "main", "database": "sales", "configure": {"base_path": "d"}}
ICEBERG = DELTA | {"name": "ice", "format": "iceberg", "configure": {"base_path": "i"}}
SERVER = {"name": "far", "format": "sql", "configure": {"database_type": "mssql", "encrypt": "false"}}


@pytest.fixture
def flows(tmp_path) -> Flows:
    flows = Flows(tmp_path)
    flows.csv("id,n\n1,10\n2,20\n3,30\n")
    return flows


def load(flows: Flows, **document) -> headrace.Project:
    flows.path.write_text(json.dumps(document, indent=1))
    return headrace.load(flows.path)


def between(name: str, source: dict, destination: dict | None = None, **keys) -> dict:
    return from_csv({}, source, destination or {}, name) | keys


def test_other_spellings_and_keys_that_only_tune_give_one_notice(flows):
    inline = {
        "dataflow_id": "by_id",
        "workspace_id": 7,
        "processing_mode": "Streaming",
        "execution_order": 3,
        "configure": {"owner": "me"},
        "source": {"connection": INBOX, "table": "t"},
        "destination": {"connection": LAKE, "table": "a", "load_type": "OVERWRITE"},
    }
    inline["destination"]["configure"] = {"partition_columns": "n"}
    off = between("off", {"connection_name": "far"})
    again = from_csv({}, name="again") | {"processing_mode": "microbatch", "group_number": None}
    connections = [INBOX, SERVER | {"is_active": False}]
    report = load(flows, connections=connections, dataflows=[inline, off, again], extensions={"a": 1}).run()
    assert [sink.sink for sink in report.sinks] == ["by_id", "again"]
    assert sorted(path.name for path in (flows.root / "out/a").glob("n=*")) == ["n=10", "n=20", "n=30"]
    [notice] = report.diagnostics
    assert (notice.code, notice.severity) == ("HR-114", "notice")
    assert notice.message.endswith("'processing_mode', 'execution_order', 'configure'.")


def test_the_hints_of_a_table_go_to_dataflows_that_have_none(flows):
    def hint(kind: str) -> list[dict]:
        return [{"column_name": "id", "data_type": kind}]

    plain = INBOX | {"name": "plain", "configure": {"base_path": "in", "use_schema_hint": "false"}}
    hints = [{"connection_name": name, "table_name": "t", "hints": hint("double")} for name in ("inbox", "plain")]
    dataflows = [
        from_csv({}, name="given"),
        from_csv({"schema_hints": hint("string")}, name="own"),
        from_csv({"schema_hints": hint("string")}, {"connection_name": "plain"}, name="off"),
    ]
    document = {"connections": [INBOX, LAKE, plain], "dataflows": dataflows}
    load(flows, **document, schema_hints=hints).run()
    assert [repr(flows.ids(name)[0]) for name in ("given", "own", "off")] == ["1.0", "'1'", "1"]

    twice = [hints[0] | {"schema_name": name} for name in "ab"]
    found = load(flows, **document, schema_hints=[*twice, hints[0] | {"connection_name": "inbx"}]).compile()
    assert [problem.code for problem in found.diagnostics] == ["HR-106", "HR-306"]


@pytest.mark.parametrize("jobs", [1, 4])
def test_the_order_of_a_group_goes_over_what_reads_what(flows, jobs):
    def step(name: str, order: int | None, source: dict, destination: dict) -> dict:
        return between(name, source, destination, group_number=1, execution_order=order)

    log = {"connection_name": "lake", "table": "log"}
    # Only its turn says that it needs the others.
    (flows.root / "turns.py").write_text(
        "def count(source):\n    return [{'id': len(list((source.root / 'out').glob('[!.]*')))}]\n"
    )
    dataflows = [
        step("counted", 9, {"connection_name": "code", "python_function": "turns.count"}, {}),
        step("after", 4, log, {}),
        step("second", 3, {}, log | {"load_type": "append"}),
        step("failing", 2, {"table": "gone"}, {}),
        step("between", 2, log, {}),
        step("first", None, {}, log),
    ]
    project = flows(*dataflows, connections=[INBOX, LAKE, {"name": "code", "format": "function"}])
    with pytest.raises(headrace.RunFailed) as caught:
        project.run(jobs=jobs)
    assert [sink.sink for sink in caught.value.result.failed_sinks] == ["failing"]
    assert [flows.ids(name) for name in ("between", "after", "counted")] == [[1, 2, 3], [1, 1, 2, 2, 3, 3], [3]]


def test_a_lakehouse_is_named_by_its_database_and_can_be_queried(flows):
    join = "SELECT o.id, b.n FROM `main`.`sales`.`orders` o JOIN big b ON b.id = o.id + 1 WHERE '`' <> ''"
    big = "WITH big AS (FROM sales.orders) SELECT * FROM big WHERE n > 10"
    dataflows = [
        between("a", {}, {"connection_name": "delta", "table": "orders"}),
        between("b", {}, {"connection_name": "ice", "table": "orders", "schema_name": "eu"}),
        between(
            "c", {"connection_name": "delta", "table": None, "query": big}, {"connection_name": "delta", "table": "big"}
        ),
        between(
            "joined", {"connection_name": "delta", "table": "orders", "query": join, "filter_expression": "n > 20"}
        ),
        between(
            "added",
            {"connection_name": "ice", "query": "SELECT id FROM sales.eu.orders", "watermark_columns": "id"},
            {"load_type": "append"},
        ),
    ]
    project = flows(*reversed(dataflows), connections=[INBOX, LAKE, DELTA, ICEBERG])
    project.run()
    assert flows.output("joined").to_pylist() == [{"id": 2, "n": 30}]
    flows.csv("id,n\n4,40\n", "b")
    project.run("b", "added")
    assert flows.ids("added") == [1, 2, 3, 4]
    stored = SqlCatalog("main", uri=f"sqlite:///{flows.root}/i/catalog.db").load_table("sales.eu.orders")
    assert multiset(stored.scan().to_arrow()) == multiset(answer(f"FROM '{flows.root}/in/t/*.csv'"))
    assert DeltaTable(flows.root / "d/big").count() == 2


def test_secrets_and_placeholders_make_a_url(flows, monkeypatch):
    with closing(sqlite3.connect(flows.root / "shop.db")) as database:
        database.executescript("CREATE TABLE t (id int); INSERT INTO t VALUES (5)")
    monkeypatch.setenv("WHICH", "shop.db")
    configure = {"url": "sqlite:///{database}", "database": "WHICH", "auth_type": "password"}
    db = {"name": "db", "format": "sql", "database": "x", "configure": configure, "secrets_ref": {"": ["database"]}}
    flows(between("flow", {"connection_name": "db"}), connections=[db, LAKE]).run()
    assert flows.ids("flow") == [5]


@pytest.mark.parametrize(
    ("connection", "words"),
    [
        (SERVER, "SQL Server"),
        (SERVER | {"configure": {"url": "oracle+oracledb://db/x"}}, "Oracle"),
        (SERVER | {"configure": {"database_type": "mysql", "auth_type": "access_token"}}, "a login by access_token"),
        (INBOX | {"secrets_ref": {"arn:aws:secretsmanager:x": ["base_path"]}}, "the vault 'arn:aws"),
        (INBOX | {"configure": {"base_path": "abfss://a@b/c"}}, "Azure"),
        (DELTA | {"configure": {}}, "Unity"),
        (ICEBERG | {"configure": {"base_path": "s3://a/b"}}, "where its Iceberg catalog is"),
        ({"connection_type": "streaming", "format": "kafka"}, "a streaming source"),
        (DELTA | {"configure": {"base_path": "d", "register_symlink_table": True}}, "Glue"),
    ],
)
def test_a_missing_storage_is_named(flows, connection, words):
    connections = [INBOX, LAKE, connection | {"name": "far"}]
    compiled = flows(between("bad", {}, {"connection_name": "far"}), connections=connections).compile()
    [error] = [found for found in compiled.diagnostics if found.severity != "notice"]
    assert (error.code, error.severity) == ("HR-111", "error")
    assert words in error.message
    assert flows(from_csv({}), connections=connections).compile().ok


def test_a_missing_storage_fails_only_its_own_dataflows(flows):
    bad = between("bad", {"connection_name": "far"}, stage="s", tags=["x"])
    project = flows(bad, from_csv({}) | {"stage": "s"}, connections=[INBOX, LAKE, SERVER])
    assert project.run("flow").ok
    for names in ((), ("s",), ("bad", "flow")):
        with pytest.raises(headrace.RunFailed, match=r"'bad' cannot run\. .* SQL Server") as caught:
            project.run(*names)
        assert [sink.sink for sink in caught.value.result.sinks] == ["flow"]
        assert [sink.sink for sink in caught.value.result.failed_sinks] == ["bad"]
    for refused in (lambda: project.run("bad"), lambda: project.run(tags="x"), lambda: project.read("bad")):
        with pytest.raises(headrace.ProjectError, match="SQL Server"):
            refused()


def test_a_later_turn_may_merge_or_replace_by_the_time_of_files(flows):
    flows.csv("id,n,day\n1,10,2025-01-01\n3,30,2025-01-01\n")
    flows.csv("id,n,day\n3,31,2025-01-02\n", "b")
    os.utime(flows.root / "in/t/a.csv", (1e9, 1e9))
    source = {"watermark_columns": "__file_modification_time", "configure": {"backward": {"days": 7}}}
    merged = {"connection_name": "delta", "load_type": "merge_upsert", "merge_keys": "id"}
    window = merged | {"load_type": "merge_overwrite", "configure": {"replace_by_watermark": True}}
    versions = merged | {"load_type": "scd2", "configure": {"scd2_effective_column": "day"}}
    ends = {"first": {"load_type": "append"}, "merged": merged, "window": window | {"partition_columns": ["day"]}}
    ends["versions"] = versions
    dataflows = [between(name, source, ends[name], group_number=1, execution_order=n) for n, name in enumerate(ends)]
    for _ in range(2):
        flows(*dataflows, connections=[INBOX, LAKE, DELTA]).run()
        for name in ("merged", "window", "versions"):
            files = DeltaTable(flows.root / "d" / name).file_uris()
            assert answer(f"SELECT n FROM read_parquet({files}) ORDER BY 1")["n"].to_pylist() == [10, 31]
