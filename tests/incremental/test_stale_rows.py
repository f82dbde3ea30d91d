"""The warnings about rows that a load by watermark leaves as they were."""

import json

import pytest

from tests.incremental.shop import Shop, codes
from tests.support.stores import open_store

MERGE = {"mode": "merge", "key_columns": "id"}
SQL = "SELECT id, upper(kind || 'x') AS kind, amount * 2 AS double FROM t"


@pytest.fixture
def run(project):
    """Loads a file, which gets a row more each time, through SQL into a folder. Returns the warnings."""
    project.catalog(lake={"type": "filesystem", "path": "in"})
    lines = ["id,kind,amount"]

    def runner(sql: str, *, grows: bool = True, source: dict | None = None, **sink):
        lines.extend([f"{len(lines)},a,1"] * grows)
        project.write("in/t.csv", "\n".join(lines))
        project.source("t", "lake", **{"watermark_columns": "id"} if source is None else source)
        project.sink("copy", sql=sql, **sink)
        return project.load().run()

    return runner


def test_a_changed_expression_is_reported_once(run):
    assert codes(run(SQL)) == []
    respelled = "select O.id, UPPER( o.\"kind\"||'x' ) /* why */ as KIND,\n amount*2 double, 1 AS new FROM (FROM t) o"
    assert "HR-409" not in codes(run(respelled))
    changed = SQL.replace("'x'", "'X'").replace("* 2", "* 3")
    [found] = run(changed, grows=False).diagnostics
    assert found.code == "HR-409"
    assert "'double', 'kind'" in found.message
    assert "headrace run copy --full-refresh" in found.hint
    assert "loses" in found.hint
    assert codes(run(changed)) == []
    assert codes(run(SQL)) == ["HR-409"]


@pytest.mark.parametrize(
    ("sql", "source"),
    [
        ("SELECT id, unnest([amount]) + {} AS v FROM t", {}),
        ("WITH a AS (SELECT id, amount + {} AS v FROM t) SELECT id, -v AS v FROM a", {}),
        ("SELECT id, {} AS v FROM t UNION ALL SELECT 0, 0 WHERE false", {}),
        ("FROM t", {"columns": ["id", {"v": "amount + {}"}]}),
    ],
)
def test_a_change_is_seen_wherever_it_is_made(run, sql, source):
    for number, expected in ((1, []), (1, []), (2, ["HR-409"])):
        own = json.loads(json.dumps(source).replace("+ {}", f"+ {number}"))
        assert codes(run(sql.format(number), source={"watermark_columns": "id", **own})) == expected


def test_a_state_without_digests_gives_no_warning(run, project):
    run(SQL)
    path = project.root / "out/copy/_headrace/state"
    state = json.loads(path.read_text())
    document = json.loads(state["checkpoint"]["document"])
    del document["tracks"][0]["expressions"]
    state["checkpoint"]["document"] = json.dumps(document)
    path.write_text(json.dumps(state))
    assert codes(run(SQL.replace("* 2", "* 3"), grows=False)) == []
    assert codes(run(SQL)) == ["HR-409"]


def test_a_change_in_the_query_of_a_source_is_seen(project, pg):
    shop = Shop(project, pg, open_store("parquet", project.root, None))
    shop.add((1, 1))
    for column, expected in (("upper(kind)", []), ("UPPER( kind )", []), ("lower(kind)", ["HR-409"])):
        shop.source(query=f"SELECT id, at, {column} AS kind FROM orders", table=None)
        assert codes(shop.run()) == expected


@pytest.mark.parametrize(
    ("source", "sql", "strategy", "warns"),
    [
        ({"filter": "kind = 'a'"}, "FROM orders", MERGE, True),
        ({"native_filter": "kind = 'a'"}, "FROM orders", MERGE, True),
        ({}, "FROM orders WHERE kind = 'a'", MERGE, True),
        ({}, "FROM orders", MERGE, False),
        ({}, "FROM orders QUALIFY row_number() OVER (PARTITION BY id ORDER BY amount) = 1", MERGE, False),
        ({}, "SELECT orders.* FROM orders LEFT JOIN (SELECT 1 AS n WHERE true) ON n = amount", MERGE, False),
        ({"filter": "kind = 'a'"}, "FROM orders", "append", False),
        ({"filter": "kind = 'a'", "watermark_columns": None}, "FROM orders", MERGE, False),
    ],
)
def test_a_filtered_incremental_source_into_merge_names_the_mirror(project, pg, source, sql, strategy, warns):
    shop = Shop(project, pg, open_store("duckdb", project.root, None))
    shop.source(**source)
    shop.sink(sql, write_strategy=strategy)
    found = project.load().compile().diagnostics
    assert [(each.code, "mirror" in each.hint) for each in found] == [("HR-516", True)] * warns
