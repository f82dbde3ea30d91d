"""Compiling gives each joint its names and types, checks its readers against them, and never guesses."""

import pyarrow as pa
import pytest

import headrace
from headrace.errors import Code

COLUMNS = ["id", {"buyer": "name"}, {"small": "CAST(id AS SMALLINT)"}, {"half": "id / 2"}]


@pytest.fixture
def shop(store, project):
    store.put("t", pa.table({"id": [1, 2], "name": ["a", "b"], "amount": [1.5, 2.5]}))
    project.catalog(shop=store.catalog)
    return project


def schemas(compilation) -> dict[str, dict]:
    return {name: {column.name: column.type for column in joint.schema} for name, joint in compilation.joints.items()}


def test_types_travel_downstream(shop):
    shop.source("whole", "shop", "t")
    shop.source("picked", "shop", "t", columns=COLUMNS)
    shop.joint("summed", "SELECT buyer, sum(half) AS total FROM picked GROUP BY ALL")
    shop.sink("copy", "summed")
    summed = {"buyer": "VARCHAR", "total": "DOUBLE"}
    assert schemas(shop.load().compile()) == {
        "whole": {"id": "BIGINT", "name": "VARCHAR", "amount": "DOUBLE"},
        "picked": {"id": "BIGINT", "buyer": "VARCHAR", "small": "SMALLINT", "half": "DOUBLE"},
        "summed": summed,
        "copy": summed,
    }


def test_a_joint_cannot_use_what_its_source_left_out(shop):
    shop.source("picked", "shop", "t", columns=COLUMNS)
    shop.joint("later", "SELECT id,\n  amount\nFROM picked")
    [found] = shop.load().compile().diagnostics
    assert (found.code, found.severity, found.file, found.line) == (Code.UNKNOWN_COLUMN, "error", "joints/later.sql", 2)


@pytest.mark.parametrize("keys", [{"filter": "amonut > 1"}, {"columns": ["id", {"twice": "amonut * 2"}]}])
def test_a_column_that_the_storage_lacks_warns_and_then_fails_the_run(shop, keys):
    shop.source("t", "shop", **keys)
    shop.sink("copy", "t")
    [found] = shop.load().compile().diagnostics
    assert (found.code, found.severity, found.hint) == (Code.UNKNOWN_COLUMN, "warning", "Did you mean 'amount'?")
    with pytest.raises(headrace.RunError, match="amonut"):
        shop.load().run()
    assert not (shop.root / "out").exists()


@pytest.mark.parametrize("kind", ["filesystem", "duckdb", "sqlite", "postgres"])
def test_compiling_works_with_no_storage(project, kind, request):
    if kind == "postgres":
        options = request.getfixturevalue("pg").options | {"database": "absent"}
    else:
        options = {"path": "absent"}
    project.catalog(shop={"type": kind, **options})
    project.source("picked", "shop", "t", columns=COLUMNS, filter="amount > 1")
    project.source("whole", "shop", "t")
    project.joint("later", "SELECT buyer, small FROM picked JOIN whole USING (id)")
    project.joint("renamed", "SELECT buyer AS who, small FROM picked")
    project.sink("copy", "later")
    compilation = project.load().compile()
    assert compilation.ok
    assert [found.code for found in compilation.diagnostics] == [Code.UNKNOWN_TYPES] * 2
    assert schemas(compilation)["picked"] == {"id": None, "buyer": None, "small": "SMALLINT", "half": None}
    assert schemas(compilation)["renamed"] == {"who": None, "small": "SMALLINT"}
    assert project.load().explain().ok
    with pytest.raises(headrace.RunError):
        project.load().run()
    assert sorted(path.name for path in project.root.glob("[!.]*")) == ["joints", "profiles.yaml", "sinks", "sources"]


def test_with_no_storage_the_compiled_sql_keeps_the_stars_modifiers(project):
    project.source("s", "out", "absent", sql="SELECT * EXCLUDE (secret) REPLACE (a + 1 AS a), 1 AS one FROM __self")
    sql = project.load().compile().joints["s"].sql
    assert sql == "SELECT * EXCLUDE (secret) REPLACE (a + 1 AS a), 1 AS one FROM out.absent"
