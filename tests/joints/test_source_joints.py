"""A source joint means the same in each of its forms, on every storage, whatever reads it."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.errors import Code
from headrace.testing.oracle import answer
from tests.support.projects import ProjectFiles, multiset, oracle
from tests.support.stores import ParquetStore

ORDERS = pa.table(
    {
        "order_id": [1, 2, 3, 4, 5, 6],
        "customer_name": ["Ann", "O'Brien", None, "Ann", "émile", "Zed"],
        "raw_amount": ["10.5", "7", "n/a", "1e3", None, "-2"],
        "price": pa.array(map(Decimal, ["2.50", "10.00", "7.25", "2.50", "99.99", "0.01"]), pa.decimal128(12, 2)),
        "quantity": [3, 1, None, 4, 2, 100],
        "status": ["active", "active", "cancelled", "active", "Active", None],
        "created_at": [date(2025, 1, 1), date(2025, 1, 2), date(2025, 2, 1), date(2025, 3, 1), None, date(2024, 1, 1)],
    }
)


@dataclass(frozen=True)
class Case:
    keys: dict | None
    """None where only SQL can say it."""
    sql: str
    reads: str
    """The base columns that the storage must be asked for."""
    meaning: str | None = None
    """The same in plain DuckDB, where its rules for names are not a source's."""

    def expected(self) -> pa.Table:
        return answer(self.meaning or self.sql, __self=ORDERS)


CASES = {
    "big_orders": Case(
        {
            "columns": [
                "order_id",
                {"buyer": "customer_name"},
                {"amount": "CAST(raw_amount AS DOUBLE)"},
                {"total": "price * quantity"},
                {"tax": "total * 0.1"},
            ],
            "filter": "status = 'active' AND created_at > '2025-01-01'",
            "limit": 1000,
        },
        """SELECT order_id, customer_name AS buyer, CAST(raw_amount AS DOUBLE) AS amount,
               price * quantity AS total, total * 0.1 AS tax
        FROM __self WHERE status = 'active' AND created_at > '2025-01-01' LIMIT 1000""",
        "order_id customer_name raw_amount price quantity",
    ),
    "orders": Case({}, "SELECT * FROM __self", " ".join(ORDERS.column_names)),
    "limit_after_filter": Case(
        {"columns": ["order_id"], "filter": "quantity % 2 = 0 AND order_id > 4", "limit": 2},
        "SELECT order_id FROM __self WHERE quantity % 2 = 0 AND order_id > 4 LIMIT 2",
        "order_id quantity",
    ),
    "filter_before_columns": Case(
        {"columns": [{"amount": "CAST(raw_amount AS DOUBLE)"}], "filter": "lower(status) = 'active'"},
        "SELECT CAST(raw_amount AS DOUBLE) AS amount FROM __self WHERE lower(status) = 'active'",
        "raw_amount status",
    ),
    "hidden_column": Case(
        {
            "columns": [{"price": "price * 100"}, {"twice": "price * 2"}, {"base": "__self.price"}],
            "filter": "price > 5",
        },
        "SELECT price * 100 AS price, price * 2 AS twice, __self.price AS base FROM __self WHERE price > 5",
        "price",
        "SELECT price * 100 AS price, price * 100 * 2 AS twice, price AS base FROM __self WHERE price > 5",
    ),
    "swapped": Case(
        {"columns": [{"order_id": "quantity"}, {"quantity": "__self.order_id"}], "filter": "order_id <= 3"},
        "SELECT quantity AS order_id, __self.order_id AS quantity FROM __self WHERE order_id <= 3",
        "order_id quantity",
    ),
    "filter_on_outputs": Case(
        {
            "columns": [{"buyer": "customer_name"}, {"total": "price * quantity"}],
            "filter": "total > 8 AND buyer = 'Ann'",
        },
        "SELECT customer_name AS buyer, price * quantity AS total FROM __self WHERE total > 8 AND buyer = 'Ann'",
        "customer_name price quantity",
    ),
    "cast_in_filter": Case(
        {"columns": ["order_id"], "filter": "status = 'active' AND CAST(raw_amount AS DOUBLE) > 8"},
        "SELECT order_id FROM __self WHERE status = 'active' AND CAST(raw_amount AS DOUBLE) > 8",
        "order_id raw_amount",
    ),
    "duckdb_meaning": Case(
        {"columns": [{"half": "quantity / 2"}, {"Order Date": "strftime(created_at, '%d/%m')"}, {"order": "1"}]},
        """SELECT quantity / 2 AS half, strftime(created_at, '%d/%m') AS "Order Date", 1 AS "order" FROM __self""",
        "quantity created_at",
    ),
    "distinct_then_order": Case(
        None,
        "SELECT DISTINCT upper(customer_name) AS who FROM __self WHERE order_id < 6 ORDER BY who LIMIT 2",
        "customer_name",
    ),
}
FORMS = ("yaml", "sql", "yaml_with_sql")


def declare(project: ProjectFiles, form: str) -> None:
    for name, case in CASES.items():
        if form == "sql":
            project.write(f"sources/{name}.sql", f"-- rivet:catalog: shop\n-- rivet:table: orders\n{case.sql}")
        else:
            keys = case.keys if form == "yaml" and case.keys is not None else {"sql": case.sql}
            project.source(name, "shop", "orders", **keys)


def on_parquet(folder, form: str) -> ProjectFiles:
    store = ParquetStore(folder)
    store.put("orders", ORDERS)
    project = ProjectFiles(folder / form, shop=store.catalog)
    declare(project, form)
    return project


@pytest.mark.parametrize("form", FORMS)
def test_straight_into_a_sink(store, project, form):
    store.put("orders", ORDERS)
    project.catalog(shop=store.catalog)
    declare(project, form)
    for name in CASES:
        project.sink(f"{name}_copy", name)
    assert {scan.source: set(scan.columns) for scan in project.load().explain().scans} == {
        name: set(case.reads.split()) for name, case in CASES.items()
    }
    project.load().run()
    for name, case in CASES.items():
        found, expected = project.output(f"{name}_copy"), case.expected()
        assert (found.schema, multiset(found)) == (expected.schema, multiset(expected)), name


@pytest.mark.parametrize("form", FORMS)
def test_through_a_sql_joint(store, project, form):
    store.put("orders", ORDERS)
    project.catalog(shop=store.catalog)
    declare(project, form)
    tables = {name: case.expected() for name, case in CASES.items()}
    parts = (
        f"SELECT '{name}' AS source, * FROM {name} WHERE {rows.column_names[0]} IS NOT NULL"
        for name, rows in tables.items()
    )
    sql = " UNION ALL BY NAME ".join(parts)
    project.joint("together", sql)
    project.sink("copy", "together")
    project.load().run()
    assert multiset(project.output("copy")) == multiset(answer(sql, **tables))


def test_without_pushdown_everything_is_read_and_the_rows_are_the_same(store, project):
    store.put("orders", ORDERS)
    project.catalog(shop=store.catalog)
    project.source("big", "shop", "orders", **CASES["big_orders"].keys)
    project.sink("copy", "big")
    assert project.load().run(pushdown=False).scans[0].rows_read == len(ORDERS)
    assert multiset(project.output("copy")) == multiset(CASES["big_orders"].expected())


def test_the_forms_compile_to_one_plan(tmp_path):
    def plan(form):
        project = on_parquet(tmp_path, form).load()
        scans = {
            s.source: (s.columns, s.limit, [(f.sql, f.pushdown) for f in s.filters]) for s in project.explain().scans
        }
        return project.compile().joints, scans

    assert plan("yaml") == plan("sql") == plan("yaml_with_sql")


def test_compiled_sql_runs_in_plain_duckdb_and_has_the_stated_types(tmp_path):
    connection = oracle(given=ORDERS)
    connection.execute("ATTACH ':memory:' AS shop; CREATE TABLE shop.orders AS FROM given")
    for name, joint in on_parquet(tmp_path, "yaml").load().compile().joints.items():
        assert "FROM shop.orders" in joint.sql and "__self" not in joint.sql
        relation = connection.sql(joint.sql)
        assert [(c.name, c.type) for c in joint.schema] == list(
            zip(relation.columns, map(str, relation.types), strict=True)
        )
        assert multiset(relation.to_arrow_table()) == multiset(CASES[name].expected()), name


@pytest.mark.parametrize(("start", "other"), [("yaml", "sql"), ("sql", "yaml")])
def test_convert_there_and_back(tmp_path, start, other):
    project = on_parquet(tmp_path, start)
    description = 'Orders: "big" ones # all of them\nand a second line'
    project.source("noted", "shop", "orders", description=description, tags=["a", "b c"], options={"format": "parquet"})
    original = project.load().compile().joints
    for form in (other, start):
        loaded = project.load()
        for path in list((project.root / "sources").iterdir()):
            path.unlink()
            path.with_suffix(f".{form}").write_text(loaded.convert(path.stem, form), encoding="utf-8")
        assert project.load().compile().joints == original
        assert json.dumps(description) in project.load().convert("noted", "sql")


def test_a_warning_says_which_column_a_hidden_name_means(tmp_path):
    [found] = on_parquet(tmp_path, "yaml").load().compile().diagnostics
    assert (found.code, found.severity, found.file) == (Code.HIDDEN_COLUMN, "warning", "sources/hidden_column.yaml")
    assert "'twice'" in found.message and "__self.price" in found.hint


@pytest.mark.parametrize("store", ["postgres", "duckdb", "sqlite"], indirect=True)
@pytest.mark.parametrize("pushdown", [True, False])
def test_a_query_and_a_native_filter_are_sent_as_written(store, project, pushdown):
    store.put("orders", ORDERS)
    project.catalog(shop=store.catalog)
    query = """WITH o AS (SELECT * FROM orders WHERE order_id < 6)
        SELECT order_id AS "Order Id", customer_name AS "50%", '%s :x $1 ?' AS marks FROM o ORDER BY 1; -- note"""
    native = """"50%" LIKE 'O''B%' OR "Order Id" = 1 -- note"""
    project.source("picked", "shop", query=query, native_filter=native, filter='"Order Id" > 1')
    project.sink("copy", "picked")
    assert project.load().run(pushdown=pushdown).scans[0].rows_read == (1 if pushdown else 2)
    assert project.output("copy").to_pylist() == [{"Order Id": 2, "50%": "O'Brien", "marks": "%s :x $1 ?"}]
    assert "FROM __self" in project.load().compile().joints["picked"].sql


def test_a_table_in_a_schema(pg, project):
    pg.load("sales.orders", ORDERS)
    project.catalog(warehouse={"type": "postgres", **pg.options})
    project.source("orders", "warehouse", "sales.orders")
    assert project.load().compile().joints["orders"].sql.endswith("FROM warehouse.sales.orders")
    assert multiset(project.load().read("orders").read_all()) == multiset(ORDERS)


def test_options_go_over_the_catalogs(project):
    project.catalog(lake={"type": "filesystem", "path": "data", "delimiter": ";"})
    project.write("data/t.csv", "a;b|c\nx;y|z\n")
    project.source("plain", "lake", "t.csv")
    project.source("own", "lake", "t.csv", options={"delimiter": "|"})
    assert project.load().read("plain").read_all().to_pylist() == [{"a": "x", "b|c": "y|z"}]
    assert project.load().read("own").read_all().to_pylist() == [{"a;b": "x;y", "c": "z"}]
