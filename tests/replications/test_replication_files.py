"""`replications/*.yaml` and `mirror`: which tables they take, what they call them, and what they refuse."""

import json
import shutil

import duckdb
import pytest

import headrace
from tests.support.commands import in_process

SHOP = """
CREATE TABLE orders (id int PRIMARY KEY, region text); INSERT INTO orders VALUES (1, 'US'), (2, 'EU'), (3, 'US');
CREATE TABLE customers (id int PRIMARY KEY, email text); INSERT INTO customers VALUES (1, 'a@example.com');
CREATE TABLE audit_log AS SELECT 1 AS id;
CREATE VIEW us AS FROM orders WHERE region = 'US';
CREATE SCHEMA sales; CREATE TABLE sales.leads AS SELECT 7 AS id
"""


class Shop:
    """A project with the catalogs `shop` and `lake`, both DuckDB files."""

    def __init__(self, project):
        self.project, self.root = project, project.root
        project.catalog(**{name: {"type": "duckdb", "path": f"{name}.duckdb"} for name in ("shop", "lake")})
        self.sql("shop", SHOP)

    def sql(self, database, statement):
        with duckdb.connect(self.root / f"{database}.duckdb") as connection:
            return connection.execute(statement).fetchall()

    def declare(self, keys=""):
        self.project.write("replications/shop.yaml", f"from: shop\nto: lake\n{keys}")
        return self.project.load()

    def copies(self):
        names = "SELECT replace(schema_name || '.', 'main.', '') || table_name FROM duckdb_tables"
        return {name for (name,) in self.sql("lake", names) if "_headrace" not in name}


@pytest.fixture
def shop(project):
    return Shop(project)


def codes(result):
    return [found.code for found in result.diagnostics]


@pytest.mark.parametrize(
    ("keys", "copies"),
    [
        ("", "orders customers audit_log leads"),
        ("tables: ['main.*']", "orders customers audit_log"),
        ("tables: ['*']\nexclude: ['*.audit_*', LEADS]", "orders customers"),
        ("tables: [us, sales.leads, 'cust?mers', customers]", "us leads customers"),
        ("tables: l*\nto_table: '{schema}_{table}'", "sales_leads"),
        ("tables: l*\nto_table: '{schema}.{table}'", "sales.leads"),
        ("tables: [leads, orders]\neach: {orders: {to_table: raw.bought}}", "leads raw.bought"),
    ],
)
def test_the_tables_and_their_names(shop, keys, copies):
    assert codes(shop.declare(keys).run()) == []
    assert shop.copies() == set(copies.split())


@pytest.mark.parametrize(
    ("keys", "code", "line", "words"),
    [
        ("tables:\n- orders\n- 'sale.*'", "HR-106", 5, "'sale.*' matches none"),
        ("tables: [ordres]", "HR-106", 3, "Did you mean 'orders'"),
        ("tables: ['u*']", "HR-106", 3, "matches only views"),
        ("tables: []", "HR-104", 3, "'tables' is empty"),
        ("tables:\n- orders: {filter: id > 1}", "HR-104", 4, "under 'each'"),
        ("exclude: ['audits_*']", "HR-106", 3, "'audits_*' matches none"),
        ("exclude: '*'", "HR-302", 1, "no table to load"),
        ("each:\n  customer: {columns: [id]}", "HR-106", 4, "Did you mean 'customers'"),
        ("each:\n  orders: {filtr: id > 1}", "HR-103", 4, "'filter'"),
        ("each:\n  orders: {filter: nope(id)}", "RVT-764", 4, "nope"),
        ("each:\n  'c*': {columns: [id]}\n  customers: {columns: ['*']}", "HR-107", 5, "both set 'columns'"),
        ("to_table: all", "HR-107", 3, "would both be written to 'all'"),
        ("to_table: '{tabel}'", "HR-104", 3, "'{tabel}'"),
        ("write_strategy: upsert", "HR-104", 3, "upsert"),
        ("table: orders", "HR-103", 3, "'tables'"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(shop, keys, code, line, words):
    with pytest.raises(headrace.ProjectError) as raised:
        shop.declare(keys).run()
    found = raised.value.diagnostics[0]
    assert (found.code, found.file, found.line) == (code, "replications/shop.yaml", line)
    assert words in str(found)
    assert len(set(raised.value.diagnostics)) == len(raised.value.diagnostics)
    assert not (shop.root / "lake.duckdb").exists()


def test_two_tables_with_one_name_need_their_schemas(shop):
    shop.sql("shop", "CREATE TABLE sales.orders AS SELECT 9 AS id")
    with pytest.raises(
        headrace.ProjectError, match=r"main\.orders and sales\.orders would both be written to 'orders'"
    ):
        shop.declare().run()
    project = shop.declare("to_table: '{schema}_{table}'\neach: {main.orders: {filter: id = 2}}")
    assert [sink.sink for sink in project.run("shop.sales.orders", "shop.main.orders").sinks] == [
        "shop.main.orders",
        "shop.sales.orders",
    ]
    assert shop.sql("lake", "SELECT id FROM main_orders UNION ALL FROM sales_orders") == [(2,), (9,)]


def test_the_keys_of_a_table_go_over_the_defaults(shop):
    keys = """
tables: [orders, customers, leads]
filter: id < 3
write_strategy: {on_delete: mark}
each:
  orders: {filter: id > 1, write_strategy: {max_deleted: 1}}
  '*s': {write_strategy: {max_deleted: 0}}
  leads: {filter: id > 0, write_strategy: append, quality: [not_null(id)]}
"""
    shop.declare(keys).run()
    shop.sql("shop", "DELETE FROM orders WHERE id = 2; DELETE FROM customers")
    with pytest.raises(headrace.RunFailed) as raised:
        shop.project.load().run()
    assert [(found.code, "shop.customers" in found.message) for found in raised.value.diagnostics] == [("HR-408", True)]
    assert shop.sql("lake", "SELECT id, __deleted_at IS NULL FROM orders ORDER BY id") == [(2, False), (3, True)]
    assert shop.sql("lake", "FROM leads") == [(7,), (7,)]
    shop.sql("shop", "INSERT INTO sales.leads VALUES (NULL)")
    with pytest.raises(headrace.RunFailed, match="HR-330"):
        shop.declare("tables: leads\nquality: [not_null(id)]").run()


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM shop.orders WHERE region = 'US'",
        "SELECT orders.id FROM \"shop\" . /* ö */ ORDERS WHERE shop.orders.region = 'US'",
        "SELECT shop.id FROM shop.orders shop WHERE region = 'US'",
        "SELECT o.id FROM \"shop.orders\" o WHERE region = 'US'",
        "WITH orders AS (FROM shop.orders WHERE region = 'US') SELECT id FROM orders",
    ],
)
def test_other_joints_read_its_sources_with_pushdown(shop, sql):
    shop.project.joint("american", sql)
    project = shop.declare()
    assert sorted(project.read("american").read_all()["id"].to_pylist()) == [1, 3]
    [scan] = project.explain("american").scans
    assert (scan.source, [found.pushdown for found in scan.filters]) == ("shop.orders", ["exact"])


def test_commands_name_a_table_or_the_whole_replication(shop):
    shop.project.sink("also", "shop.orders")
    project = shop.declare("tables: [orders, leads]")
    assert {sink.sink for sink in project.run("shop.orders").sinks} == {"also", "shop.orders"}
    assert {sink.sink for sink in project.run("shop").sinks} == {"shop.orders", "shop.leads"}
    assert project.preview("shop.leads").table.to_pylist() == [{"id": 7}]
    assert [state.mirror.rows for state in project.state("shop.orders").states] == [3]
    assert project.verify().ok
    assert [column.name for column in project.compile().joints["shop.orders"].schema] == ["id", "region"]
    with pytest.raises(headrace.ProjectError, match=r"Did you mean 'shop\.orders'"):
        project.run("shop.order")


@pytest.mark.parametrize("mode", ["mirror", "replace", "append"])
@pytest.mark.parametrize("lake", [{"type": "duckdb", "path": "lake.duckdb"}, {"type": "filesystem", "path": "lake"}])
def test_a_new_table_is_picked_up_and_one_that_has_gone_is_left_with_a_warning(shop, mode, lake):
    shop.project.catalog(lake=lake, other={"type": "duckdb", "path": "other.duckdb"})
    shop.sql("other", "CREATE TABLE foreign_rows AS SELECT 1 AS id")
    shop.project.write("replications/other.yaml", "{from: other, to: lake}")
    project = shop.declare(f"write_strategy: {mode}\nexclude: audit_log")
    assert codes(project.run()) == []
    shop.sql("shop", "DROP TABLE sales.leads; CREATE TABLE refunds AS SELECT 5 AS id")
    for _ in range(2):
        report = project.run("shop")
        assert [(found.code, "sales.leads" in found.message) for found in report.diagnostics] == [("HR-310", True)]
        assert "shop.refunds" in {sink.sink for sink in report.sinks}
    shop.project.source("left", "lake", "leads")
    assert shop.project.load().preview("left").table.to_pylist() == [{"id": 7}]
    assert codes(shop.declare(f"write_strategy: {mode}\ntables: orders").run()) == []


def test_a_catalog_that_cannot_be_listed_stops_only_what_needs_it(shop):
    shop.project.write("out/seed.csv", "id\n1\n")
    shop.project.source("seed", "out", "seed.csv")
    shop.project.sink("apart", "seed", tags="daily")
    shop.project.sink("joined", sql="FROM seed JOIN shop.orders USING (id)")
    project = shop.declare("each: {orders: {tags: daily}}")
    (shop.root / "shop.duckdb").unlink()
    with pytest.raises(headrace.RunFailed, match=r"shop\.duckdb") as raised:
        project.run()
    assert [sink.sink for sink in raised.value.result.sinks] == ["apart"]
    assert project.run("apart").ok
    assert [found.severity for found in project.compile().diagnostics] == ["warning"]
    for name in ("shop", "shop.orders", "joined", "seed"):
        with pytest.raises(headrace.RunError, match=r"shop\.duckdb"):
            project.run(name)
    with pytest.raises(headrace.RunError, match=r"shop\.duckdb"):
        project.run(tags="daily")


@pytest.mark.parametrize("target", ["copy.duckdb", "copy.sqlite", "delta://copy", "copy", "iceberg://copy"])
def test_odd_names_stay_names(shop, target):
    names = ["a.b", 'say "hi"', "../up", "50%2F", "x*", "__mine", "orders_source", "it's; --", "{schema}", "Größe"]
    shop.sql(
        "odd", "".join(f"""CREATE TABLE "{n.replace('"', '""')}" AS SELECT {i} AS id;""" for i, n in enumerate(names))
    )
    before = set(shop.root.parent.rglob("*"))
    there = headrace.mirror("odd.duckdb", target, root=shop.root)
    assert {sink.sink for sink in there.run().sinks} == set(names)
    assert all(
        path.relative_to(shop.root).parts[0].startswith("copy") for path in set(shop.root.parent.rglob("*")) - before
    )
    headrace.mirror(target, "lake.duckdb", root=shop.root).run()
    tables = (name.replace('"', '""') for name in shop.copies())
    assert sorted(shop.sql("lake", f'FROM "{name}"')[0][0] for name in tables) == [*range(len(names))]


def test_copy_takes_patterns(shop):
    flags = ["--table", "*s", "--exclude", "leads", "--filter", "id = 1", "--to-table", "raw_{table}", "--json"]
    status, output, _ = in_process("copy", "shop.duckdb", "lake.duckdb", *flags, "-p", shop.root)
    assert (status, [sink["rows_written"] for sink in json.loads(output)["sinks"]]) == (0, [1, 1])
    assert shop.copies() == {"raw_customers", "raw_orders"}
    assert shop.sql("lake", "FROM raw_orders") == [(1, "US")]


def test_an_empty_list_of_tables_is_not_every_table():
    with pytest.raises(headrace.ProjectError, match="'table' is empty"):
        headrace.mirror("shop.duckdb", "lake.duckdb", table=[])


def test_a_database_is_not_mirrored_onto_itself(shop):
    status, _, errors = in_process("mirror", "shop.duckdb", "./shop.duckdb", "--filter", "id = 1", "-p", shop.root)
    assert (status, "HR-514" in errors) == (2, True)
    assert shop.sql("shop", "SELECT count(*) FROM orders") == [(3,)]


def test_a_folder_whose_name_just_misses_is_an_error(shop):
    shop.declare()
    shutil.move(shop.root / "replications", shop.root / "replication")
    with pytest.raises(headrace.ProjectError, match="Did you mean 'replications'"):
        shop.project.load().run()


def test_two_replications_share_a_table_only_to_add_to_it(shop):
    shop.project.write("replications/again.yaml", "from: shop\nto: lake\ntables: [orders]\nwrite_strategy: append")
    assert "HR-107" in codes(shop.declare("each: {orders: {filter: id = 1}}").compile())
    assert shop.declare("write_strategy: append").compile().ok


def test_a_table_may_have_the_name_of_the_sink_of_another(shop):
    shop.sql("shop", 'CREATE TABLE "orders:sink" AS SELECT 1 AS id')
    shop.declare("tables: [orders*]").run()
    assert shop.copies() == {"orders", "orders:sink"}


def test_the_hint_of_preview_and_the_report_of_verify_have_names_that_commands_take(shop):
    project = shop.declare("tables: [orders, customers]")
    assert "Name one of: shop.customers, shop.orders." in in_process("preview", "shop", "-p", shop.root)[2]
    assert [found.joint for found in project.verify().comparisons] == ["shop.customers", "shop.orders"]


@pytest.mark.parametrize("tables", [("order*", "orders"), ("orders", "order*")])
def test_a_copy_by_pattern_and_one_by_name_do_not_append_the_same_rows(shop, tables):
    for table in tables:
        *_, errors = in_process(
            "copy", "shop.duckdb", "lake.duckdb", "--table", table, "--watermark", "id", "-p", shop.root
        )
    assert "HR-505" in errors
    assert shop.sql("lake", "SELECT count(*) FROM orders") == [(3,)]
