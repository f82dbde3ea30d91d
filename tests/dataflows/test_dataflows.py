"""Dataflow files: connections, filters, transforms, stages."""

import json
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ruamel.yaml import YAML

import headrace
from headrace.testing.oracle import answer, multiset
from tests.incremental.shop import codes, refused
from tests.support.projects import cli

ORDERS = """
    CREATE TABLE orders (id int, status text, region text, price int, quantity int, updated_at timestamp);
    INSERT INTO orders VALUES (1, 'active', 'US', 60, 2, '2025-01-01'), (2, 'active', 'EU', 60, 2, '2025-01-02'),
        (3, 'active', 'US', 10, 1, '2025-01-03'), (4, 'closed', 'US', 60, 2, '2025-01-04')
"""
CONNECTIONS = [
    {
        "name": "shop",
        "connection_type": "database",
        "format": "sql",
        "configure": {"url": "SHOP_URL"},
        "secrets_ref": {"env:": ["url"]},
    },
    {"name": "lake", "connection_type": "file", "format": "parquet", "configure": {"base_path": "out"}},
    {"name": "inbox", "connection_type": "file", "format": "csv", "configure": {"base_path": "in"}},
    {"name": "mart", "connection_type": "database", "format": "sql", "configure": {"url": "duckdb:///mart.duckdb"}},
]


def us_orders(source=(), transform=(), destination=(), **keys) -> dict:
    flow = {
        "name": "us_orders",
        "stage": "bronze",
        "source": {
            "connection_name": "shop",
            "schema_name": "public",
            "table": "orders",
            "watermark_columns": ["updated_at"],
            "filter_expression": "status = 'active' AND region = 'US'",
        },
        "transform": {
            "additional_columns": [{"column": "total", "expression": "price * quantity"}],
            "filter_expression": "total > 100",
        },
        "destination": {"connection_name": "lake", "schema_name": "sales", "table": "orders", "load_type": "append"},
    }
    for part, changes in (("source", source), ("transform", transform), ("destination", destination)):
        flow[part] = {key: value for key, value in (flow[part] | dict(changes)).items() if value is not None}
    return flow | keys


def from_csv(transform: dict, source=(), destination=(), name: str = "flow") -> dict:
    return {
        "name": name,
        "source": {"connection_name": "inbox", "table": "t", **dict(source)},
        "transform": transform,
        "destination": {"connection_name": "lake", "table": name, "load_type": "overwrite", **dict(destination)},
    }


class Flows:
    def __init__(self, root: Path) -> None:
        self.root, self.path = root, root / "flows.json"

    def __call__(self, *flows: dict, connections=CONNECTIONS) -> headrace.Project:
        self.path.write_text(json.dumps({"connections": connections, "dataflows": flows}, indent=1))
        return headrace.load(self.path)

    def csv(self, text: str, name: str = "a") -> None:
        (self.root / "in/t").mkdir(parents=True, exist_ok=True)
        (self.root / f"in/t/{name}.csv").write_text(text)

    def output(self, table: str) -> pa.Table:
        return answer(f"FROM '{self.root}/out/{table}/**/*.parquet' ORDER BY 1")

    def ids(self, table: str = "sales/orders") -> list[int]:
        return self.output(table)["id"].to_pylist()

    def line_of(self, text: str) -> int:
        return next(n for n, line in enumerate(self.path.read_text().splitlines(), 1) if text in line)


@pytest.fixture
def flows(tmp_path) -> Flows:
    return Flows(tmp_path)


@pytest.fixture
def shop(pg, monkeypatch):
    pg.execute(ORDERS)
    monkeypatch.setenv("SHOP_URL", pg.url.replace("postgresql:", "postgresql+psycopg2:"))
    return pg


@pytest.mark.parametrize(
    ("query", "relation"),
    [
        (None, '"public"."orders"'),
        (
            "WITH o AS (TABLE orders) SELECT * FROM o ORDER BY id; -- all",
            "(WITH o AS (TABLE orders) SELECT * FROM o ORDER BY id) AS q",
        ),
    ],
)
def test_one_where_holds_the_watermark_and_the_filter(flows, shop, query, relation):
    project = flows(us_orders({"query": query, "table": None, "schema_name": None} if query else {}))
    project.run()
    shop.execute("INSERT INTO orders VALUES (5, 'active', 'US', 101, 1, '2025-01-05')")
    with shop.statements() as statements:
        report = project.run("bronze")
    [read] = [statement for statement in statements if "'active'" in statement]
    where = """WHERE ("updated_at" >= '2025-01-03 00:00:00.000000') AND (status = 'active' AND region = 'US')"""
    assert f"FROM {relation} {where})" in read
    assert [(s.source, s.rows_read) for s in report.scans] == [("us_orders", 2)]
    assert [(s.sink, s.rows_written, s.watermark) for s in report.sinks] == [
        ("us_orders", 1, {"updated_at": "2025-01-05T00:00:00"})
    ]
    assert flows.output("sales/orders").select(["id", "total"]).to_pydict() == {"id": [1, 5], "total": [120, 101]}


def test_which_filter_moves_the_mark_and_how_history_comes_back(flows, shop):
    assert flows(us_orders()).run().sinks[0].watermark == {"updated_at": "2025-01-03T00:00:00"}
    wide = ({"filter_expression": "status = 'active'"}, {"filter_expression": "total > 5"})
    report = flows(us_orders(*wide)).run()
    assert (codes(report), flows.ids()) == (["HR-507"], [1])
    command = report.diagnostics[0].hint.partition("run: headrace ")[2]
    assert cli(*command.split()).returncode == 0
    flows(us_orders(*wide, {"table": "fresh"})).run()
    assert flows.ids() == [1, 2, 3]
    assert flows.output("sales/orders") == flows.output("sales/fresh")


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ({"filter_expression": "total > 1"}, "HR-210", "transform adds"),
        ({"query": "SELECT id, price, quantity, status, updated_at FROM orders"}, "HR-210", "'region'"),
        (
            {"query": "SELECT id, price, quantity, status, region FROM orders"},
            "HR-502",
            "watermark column 'updated_at'",
        ),
        ({"filter_expression": "true) OR (true"}, "RVT-764", "parentheses"),
    ],
)
def test_a_bad_source_leaves_sink_and_mark_alone(flows, shop, source, code, words):
    flows(us_orders()).run()
    before = flows(us_orders()).state()
    project = flows(us_orders(source | ({"table": None} if "query" in source else {})))
    message = refused(project.run, code)
    assert words in message and (code != "HR-210" or "transform.filter_expression" in message)
    assert (flows.ids(), flows(us_orders()).state()) == ([1], before)


def test_a_file_filter_is_duckdb_sql_and_cannot_see_an_added_column(flows):
    flows.csv("id,name\n1,ab\n2,AB\n")
    added = {"additional_columns": [{"column": "twice", "expression": "id * 2"}]}
    flows(from_csv(added, {"filter_expression": "name LIKE 'a%' AND id / 2 > 0"})).run()
    assert flows.ids("flow") == [1]
    refused(flows(from_csv(added, {"filter_expression": "twice > 2"})).run, "HR-210")


def test_transforms_run_in_their_fixed_order(flows):
    flows.csv(
        "id,day,zip,amount,note\n1,01/02/2025,1.50,5,old\n1,03/02/2025,1.5,7,new\n2,01/03/2025,2,9,x\n2,02/03/2025,2,1,y\n"
    )
    transform = {
        "rename_columns": {"zip": "code", "month": "period"},
        "drop_columns": ["note"],
        "filter_expression": "big",
        "additional_columns": [
            {"column": "amount", "expression": "amount * 2 -- doubled"},
            {"column": "big", "expression": "amount > 10"},
            {"column": "file", "expression": "__file_name"},
        ],
        "latest_data_columns": ["day"],
        "deduplicate_columns": ["id"],
        "schema_hints": [
            {"column_name": "day", "data_type": "date", "format": "dd/MM/yyyy"},
            {"column_name": "zip", "data_type": "string"},
            {"column_name": "amount", "data_type": "decimal", "precision": 6, "scale": 2},
        ],
    }
    project = flows(from_csv(transform, (), {"partition_columns": [{"column": "month", "expression": "month(day)"}]}))
    project.run()
    expected = answer(
        "SELECT 1 AS id, DATE '2025-02-03' AS day, '1.5' AS code, 14.0 AS amount, true AS big, "
        "'a.csv' AS file, 2 AS period"
    )
    for found in (flows.output("flow"), project.preview("flow").table):
        assert (found.column_names, multiset(found)) == (expected.column_names, multiset(expected))
    assert [path.name for path in (flows.root / "out/flow").glob("period=*")] == ["period=2"]


def test_a_timestamp_hint_applies_an_offset_and_a_failed_cast_is_an_error(flows):
    flows.csv("id,at\n1,2025-01-01 10:00:00+02:00\n")
    options = {"configure": {"read_options": {"inferSchema": "false", "header": "true"}}}
    hints = [{"column_name": "at", "data_type": "timestamp"}]
    table = flows(from_csv({"schema_hints": hints}, options)).preview("flow").table
    assert (table["id"].to_pylist(), str(table["at"][0])) == (["1"], "2025-01-01 08:00:00")
    refused(flows(from_csv({"schema_hints": [{"column_name": "at", "data_type": "int"}]}, options)).run, "HR-307")


def test_select_and_a_transform_filter_reach_the_storage(flows, shop):
    source = {"watermark_columns": None, "filter_expression": None}
    transform = {"filter_expression": "region = 'EU'", "select_columns": ["total", "ID"]}
    project = flows(us_orders(source, transform))
    [scan] = project.explain("us_orders").scans
    assert set(scan.columns) == {"id", "region", "price", "quantity"}
    assert [(f.origin, f.pushdown) for f in scan.filters] == [(f"flows.json:{flows.line_of('EU')}", "exact")]
    assert project.run().scans[0].rows_read == 1
    assert flows.output("sales/orders").to_pylist() == [{"total": 120, "id": 2}]


@pytest.mark.parametrize(
    ("load_type", "expected"),
    [
        ("merge_upsert", [1, 2, 3, 4]),
        ("merge_overwrite", [1, 2, 3, 4]),
        ("scd2", [1, 1, 2, 3, 4]),
        ("full_load", [1, 3, 4]),
    ],
)
def test_each_load_type(flows, shop, load_type, expected):
    destination = {"connection_name": "mart", "load_type": load_type, "merge_keys": ["id"]}
    destination |= {"configure": {"scd2_effective_column": "updated_at"}} if load_type == "scd2" else {}
    source = {"filter_expression": None, "configure": {"backward_days": 1}}
    project = flows(us_orders(source, {"filter_expression": None}, destination))
    project.run()
    shop.execute("UPDATE orders SET price = 0, updated_at = '2025-01-03' WHERE id = 1")
    project.run()
    with duckdb.connect(flows.root / "mart.duckdb") as mart:
        rows = mart.sql("FROM sales.orders ORDER BY id, price").to_arrow_table()
    assert (rows["id"].to_pylist(), rows["price"][0].as_py()) == (expected, 0)
    assert ("__valid_from" in rows.column_names) == (load_type == "scd2")


def test_a_dataflow_that_reads_anothers_destination_runs_after_it(flows):
    flows.csv("id\n1\n2\n")
    gold = from_csv(
        {}, {"connection_name": "mart", "table": None, "query": "SELECT sum(id)::int AS id FROM silver"}, name="gold"
    )
    silver = from_csv({}, {"connection_name": "lake", "table": "bronze"}, {"connection_name": "mart"}, "silver")
    bronze = from_csv({}, name="bronze")
    resting = from_csv({"nonsense": 1}, name="resting") | {"is_active": False}
    project = flows(gold, silver, bronze, resting)
    assert [sink.sink for sink in project.run().sinks] == ["bronze", "silver", "gold"]
    assert (flows.ids("gold"), project.run("resting").sinks) == ([3], ())
    (flows.root / "in/t/a.csv").unlink()
    with pytest.raises(headrace.RunFailed, match="'gold' was not run"):
        project.run()
    refused(flows(silver, from_csv({}, {"connection_name": "mart", "table": "silver"}, name="bronze")).run, "HR-108")


def test_yaml_is_the_same_and_paths_start_at_the_file(flows, tmp_path_factory):
    flows.csv("id\n1\n")
    YAML().dump({"connections": CONNECTIONS, "dataflows": [from_csv({})]}, flows.root / "flows.yaml")
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    assert cli("run", "-p", str(flows.root / "flows.yaml"), cwd=elsewhere).returncode == 0
    assert flows.ids("flow") == [1]
    (flows.root / "in").rename(elsewhere / "in")
    done = cli("run", "-p", str(flows.root / "flows.yaml"), cwd=elsewhere)
    assert done.returncode == 2 and "The working directory has one" in done.stderr


def test_secrets_come_from_the_environment_and_are_never_shown(flows, pg, monkeypatch):
    pg.execute(ORDERS)
    options = {key: pg.options[key] for key in ("host", "port", "database")}
    configure = {"database_type": "postgresql", **options, "username": "USER", "password": "PASSWORD"}
    connections = [
        CONNECTIONS[0] | {"configure": configure, "secrets_ref": {"env:APP_": ["username", "password"]}},
        CONNECTIONS[1],
    ]
    assert "APP_PASSWORD" in refused(flows(us_orders(), connections=connections).run, "HR-105")
    monkeypatch.setenv("APP_USER", "nobody")
    monkeypatch.setenv("APP_PASSWORD", "hunter2-hunter2")
    done = cli("run", "--debug", "-p", str(flows.path))
    assert done.returncode == 1 and "hunter2" not in done.stdout + done.stderr
    monkeypatch.setenv("APP_USER", pg.options["user"])
    monkeypatch.setenv("APP_PASSWORD", pg.options.get("password", "unused"))
    headrace.load(flows.path).run()
    assert pq.read_table(flows.root / "out/sales/orders").num_rows == 1


def test_every_mistake_is_reported_at_once_with_its_line(flows):
    flows.csv("id\n1\n")
    project = flows(
        from_csv({"masking_rules": [{"method": "blur", "columns": ["id"]}]}, name="a"),
        from_csv({"filter_expression": "id > 1; DROP"}, {"filtre": 1}, name="b"),
        from_csv({}, (), {"load_type": "upsert"}, "c"),
        from_csv({}, {"connection_name": "inbx"}, name="d"),
        from_csv({"rename_columns": {"ident": "x"}}, name="e"),
        from_csv({"schema_hints": [{"column_name": "id", "data_type": "money"}]}, name="f"),
        from_csv({}, {"configure": {"read_options": {"mode": "PERMISSIVE"}}}, name="g"),
        from_csv({}, name="h") | {"processing_mode": "live"},
    )
    expected = {"blur": "HR-104", "DROP": "RVT-764", "filtre": "HR-103", "upsert": "HR-104", "inbx": "HR-106"}
    expected |= {"rename_columns": "HR-207", "money": "HR-104", "PERMISSIVE": "HR-103", "live": "HR-104"}
    found = {(found.line, found.code) for found in project.compile().diagnostics}
    assert found == {(flows.line_of(text), code) for text, code in expected.items()}
    assert not (flows.root / "out").exists()
