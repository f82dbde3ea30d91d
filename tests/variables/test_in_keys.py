"""Where variables are declared and set, and `${name}` in the keys of joints, replications, dataflows and copies."""

import json

import pytest

import headrace
from tests.support.api import ApiServer
from tests.support.commands import in_process
from tests.support.stores import DuckDBStore
from tests.variables.conftest import ORDERS, problems, rows


def test_a_flag_goes_over_a_profile_which_goes_over_the_project(project, monkeypatch):
    project.write("headrace.yaml", "vars: {a: '1', b: '1', c: 1, d: '${WHO}', unused: '${NOT_SET}'}")
    project.write("profiles.yaml", "default: {vars: {b: 02, c: 2}}")
    project.joint("j", "SELECT $a, $b, $c, $d")
    assert problems(project.load()) == [("HR-105", "headrace.yaml", 1)]
    monkeypatch.setenv("WHO", "${a}")
    assert rows(project.load(), "j") == [("1", "02", 2, "${a}")]
    preview = ("preview", "j", "-p", project.root, "--format", "csv")
    assert in_process(*preview, "--var", "c=3", "--var=d=x=y")[:2] == (0, "a,b,c,d\n1,02,3,x=y\n")
    for wrong in (["--var", "c"], ["--var", "c=1", "--var", "c=2"], ["--var", "cc=1"]):
        assert in_process(*preview, *wrong)[0] == 2


@pytest.mark.parametrize(
    "declared",
    [
        "[a]",
        "{a-b: 1}",
        "{a: {value: 1, secert: true}}",
        "{a: {value: x, type: date}}",
        "{a: [[1]]}",
    ],
)
def test_a_wrong_declaration_has_its_place(project, declared):
    project.write("headrace.yaml", f"vars: {declared}")
    assert [found[1:] for found in problems(project.load())] == [("headrace.yaml", 1)]


def test_one_with_no_default_must_be_set(project):
    project.write("headrace.yaml", "vars:\n  a:\n  b: {type: integer}\n  c: null")
    project.joint("j", "SELECT $a, $b, $c IS NULL")
    assert problems(project.load()) == [("HR-105", "headrace.yaml", 2), ("HR-105", "headrace.yaml", 3)]
    assert rows(headrace.load(project.root, vars={"a": 1, "b": "2"}), "j") == [("1", 2, True)]


def test_a_value_stays_one_part_of_a_path_or_a_name(shop):
    shop.write("headrace.yaml", "vars: {tenant: acme, keys: [id], mode: merge, column: tenant}")
    shop.catalog(db=(store := DuckDBStore(shop.root)).catalog)
    shop.source("orders", "lake", columns=["id", "${column}"])
    shop.sink("files", "orders", table="by/${tenant}")
    shop.sink(
        "table", "orders", "db", table="t_${tenant}", write_strategy={"mode": "${mode}", "key_columns": "${keys}"}
    )
    headrace.load(shop.root, vars={"tenant": "a b'"}).run()
    assert len(shop.output("by/a b'")) == len(store.get("t_a b'")) == 4
    for value in ("..", "", "a/b", "*", "a.b"):
        assert "variable 'tenant'" in headrace.load(shop.root, vars={"tenant": value}).compile().diagnostics[0].message
    assert problems(headrace.load(shop.root, vars={"column": "upper(tenant)"}))[0][0] == "HR-207"


def test_a_value_stays_one_part_of_a_url_and_a_changed_one_is_seen(project):
    project.write("headrace.yaml", "vars: {who: 'a/b?c=d#e%20', n: 5}")
    with ApiServer() as api:
        api.routes["/of/a/b?c=d#e%20/rows"] = api.routes["/of/x/rows"] = lambda request: [{"id": 1}]
        project.catalog(api={"type": "rest_api", "base_url": api.url})
        options = {"path": "/of/${who}/rows?q=${who}", "method": "POST", "body": {"n": "${n}"}}
        project.source("t", "api", options=options, watermark_columns="id")
        project.sink("copy", "t")
        assert project.load().run().diagnostics == ()
        assert (api.requests[-1].params, json.loads(api.requests[-1].body)) == ({"q": "a/b?c=d#e%20"}, {"n": 5})
        [changed] = headrace.load(project.root, vars={"who": "x"}).run().diagnostics
    assert changed.code == "HR-507" and "--var who=x" in changed.hint


def test_the_wrong_form_stays_text_and_is_warned_of(shop):
    shop.write("headrace.yaml", "vars: {tenant: acme, odd: ''}")
    shop.source("orders", "lake", filter="tenant IN ('${tenant}', '$tenant', '${other}', $odd)")
    shop.sink("copy", "orders", table="$tenant")
    hints = [found.hint for found in headrace.load(shop.root, vars={"odd": "${other}"}).run().diagnostics]
    assert ["write $tenant" in hints[0], "'vars'" in hints[1], "write $tenant" in hints[2]] == [True] * 3
    assert hints[3:] == ["For the variable, write ${tenant}."] and not len(shop.output("$tenant"))


def test_convert_keeps_them(shop):
    shop.write("headrace.yaml", "vars: {t: orders, tenant: acme, n: 1, ids: [1, 4]}")
    keys = {"columns": ["id", "$tenant"], "filter": "tenant = $tenant AND id IN $ids", "limit": "${n}"}
    shop.source("orders", "lake", "${t}", **keys)
    for form, path in (("sql", "sources/orders.sql"), ("yaml", "sources/orders.yaml")):
        text = shop.load().convert("orders", form)
        next(shop.root.glob("sources/*")).unlink()
        shop.write(path, text)
        assert "${t}" in text and rows(shop.load(), "orders") == [(1, "acme")]
        assert rows(headrace.load(shop.root, vars={"tenant": "007", "ids": [2]}), "orders") == [(2, "007")]


def test_in_a_replication_whose_mirrors_stay_true(project):
    (store := DuckDBStore(project.root)).put("orders", ORDERS)
    store.put("acme_items", ORDERS)
    project.catalog(db=store.catalog)
    project.write("headrace.yaml", "vars: {tenant: acme, own: acme, n: 1}")
    text = """
        {from: db, to: out, tables: [orders, "${own}_*"], to_table: "${own}_{table}", native_filter: id > $n,
         each: {orders: {filter: tenant = $tenant, quality: ["expression(tenant = $tenant)"]},
                "${own}_items": {limit: $n}}}
    """
    project.write("replications/shop.yaml", text)
    for tenant, expected in (("acme", [4]), ("007", [2])):
        assert headrace.load(project.root, vars={"tenant": tenant}).run().diagnostics == ()
        assert project.output("acme_orders")["id"].to_pylist() == expected
        assert len(project.output("acme_acme_items")) == 1


def test_in_a_dataflow(shop):
    DuckDBStore(shop.root).put("orders", ORDERS)
    text = """
        vars: {tenant: acme, since: 2025-01-01, root: ./out, active: true}
        connections:
          - {name: lake, format: parquet, configure: {base_path: lake}}
          - {name: db, connection_type: database, configure: {url: "duckdb:///store.duckdb"}}
          - {name: out, format: parquet, configure: {base_path: "${root}/${tenant}"}}
        dataflows:
          - name: files
            source: {connection_name: lake, table: orders, filter_expression: tenant = $tenant}
            transform:
              additional_columns: [{column: age, expression: day - $since}]
              filter_expression: day > $since
              select_columns: [id, age]
            destination: {connection_name: out, table: files}
          - name: asked
            is_active: ${active}
            source: {connection_name: db, query: FROM orders WHERE tenant = $tenant, filter_expression: day < $since}
            destination: {connection_name: out, table: asked}
          - {name: off, is_active: false, source: {connection_name: db},
             destination: {}, transform: {filter_expression: $x}}
    """
    shop.write("flows.yaml", text)
    assert headrace.load(shop.root / "flows.yaml", vars={"since": "2025-01-02"}).run().diagnostics == ()
    assert shop.output("acme/files").to_pylist() == [{"id": 4, "age": 1}]
    assert shop.output("acme/asked")["id"].to_pylist() == [1]


def test_a_copy_and_a_mirror_declare_theirs(shop):
    DuckDBStore(shop.root).put("orders", ORDERS)
    given = ("--var", "code=007", "--var", "ids=[2, 3]", "--var", "since=2025-01-01", "-p", shop.root)
    filters = ("--filter", "tenant = $code AND id IN $ids", "--filter", "day + 1 > $since")
    assert in_process("copy", "lake/orders", "out/${code}/t", "--column", "$code", *filters, *given)[0] == 0
    assert shop.output("007/t").to_pylist() == [{"code": "007"}]
    assert in_process("mirror", "store.duckdb", "out", "--to-table", "{table}_${code}", *filters, *given)[0] == 0
    assert shop.output("orders_007")["id"].to_pylist() == [2]
    assert "no variable 'code'" in in_process("mirror", "store.duckdb", "out", *filters, "-p", shop.root)[2]
