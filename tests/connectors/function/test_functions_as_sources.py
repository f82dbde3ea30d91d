"""What a function is called with, what it may return, and where it is found."""

import json
import sys
from datetime import datetime
from textwrap import dedent, indent

import pyarrow as pa
import pytest

from headrace.connectors.function import FunctionConnector
from headrace.connectors.records.functions import Function
from headrace.contract import Hint, TableRef
from headrace.errors import RunError
from headrace.testing.oracle import answer
from tests.support.projects import ProjectFiles

ROWS = [{"id": 1, "name": "a"}, {"id": 2, "name": None}, {"id": 3, "name": "c"}]


def declare(project, body, parameters="", **source):
    """The source `items`, whose function notes each call in calls.log."""
    noting = "with open(__file__.replace('feed.py', 'calls.log'), 'a') as log:\n    log.write(repr(given) + '\\n')\n"
    code = indent(f"given = dict(locals())\n{noting}{dedent(body)}", "    ")
    project.write("feed.py", f"import pyarrow as pa\nROWS = {ROWS}\ndef fetch({parameters}):\n{code}\n")
    project.catalog(code={"type": "function"})
    project.write("sources/items.yaml", json.dumps({"catalog": "code", "function": "feed:fetch", **source}))
    project.sink("stored", "items")
    return project.load()


def calls(project):
    log = project.root / "calls.log"
    return log.read_text().splitlines() if log.exists() else []


@pytest.mark.parametrize(
    "body",
    [
        "return ROWS",
        "yield from ROWS",
        "return pa.Table.from_pylist(ROWS)",
        "return pa.Table.from_pylist(ROWS).to_reader(1)",
        "import pandas; return pandas.DataFrame(ROWS).set_index('id')",
        "import polars; return polars.LazyFrame(ROWS)",
        "yield ROWS[:1]; yield pa.table({'id': pa.array([2], pa.int8())}); yield []; yield ROWS[2]",
        "row = {}\nfor found in ROWS:\n    row.update(found)\n    yield row",
    ],
)
def test_whatever_it_returns_is_filtered(project, body):
    declare(project, body, filter="id > 1").run()
    assert project.output("stored").to_pylist() == ROWS[1:]
    assert calls(project) == ["{}"]


def test_a_late_key_and_a_late_fraction_count(project):
    body = "yield from ({'n': n} for n in range(20_000))\nyield {'n': 2.75, 'late': 10**20}"
    rows = declare(project, body).read("items").read_all()
    assert rows[-1:].to_pylist() == [{"n": 2.75, "late": 10**20}]


@pytest.mark.parametrize("options", [{}, {"schema": {"id": "BIGINT", "name": "VARCHAR"}}], ids=["inferred", "declared"])
@pytest.mark.parametrize(
    ("sql", "columns", "limit"),
    [
        ("SELECT id FROM __self LIMIT 2", ["id"], 2),
        ("SELECT id FROM __self WHERE name = 'c' LIMIT 1", ["id", "name"], None),
        ("SELECT id FROM __self ORDER BY id DESC LIMIT 1", ["id"], None),
        ("SELECT DISTINCT id FROM __self LIMIT 1", ["id"], None),
    ],
)
def test_columns_and_limit_are_passed_when_they_cannot_change_the_answer(project, options, sql, columns, limit):
    loaded = declare(project, "return ROWS", "columns, limit", sql=sql, options=options)
    assert loaded.explain().ok and not calls(project)
    loaded.run()
    assert calls(project) == [repr({"columns": columns, "limit": limit})]


@pytest.mark.parametrize("outputs", ["*", "* EXCLUDE (name)", "* REPLACE (id + 1 AS id)", "DISTINCT *"])
@pytest.mark.parametrize("order", ["ALL DESC", "1 DESC"])
def test_an_order_by_columns_that_are_not_yet_known_sees_every_row(project, outputs, order):
    sql = f"SELECT {outputs} FROM __self ORDER BY {order} LIMIT 1"
    declare(project, "yield from ROWS[:limit]", "limit", sql=sql).run()
    assert project.output("stored").to_pylist() == answer(sql, __self=pa.Table.from_pylist(ROWS)).to_pylist()


@pytest.mark.parametrize("options", [{}, {"schema": {"n": "BIGINT"}}], ids=["inferred", "declared"])
def test_a_limit_stops_an_endless_generator(project, options):
    body = "import itertools\nyield from ({'n': n} for n in itertools.count())"
    loaded = declare(project, body, filter="n % 100 = 1", limit=3, options=options)
    assert loaded.read("items").read_all()["n"].to_pylist() == [1, 101, 201]


def test_it_gets_its_source_and_the_window(project):
    declare(project, "assert source.options == {'region': 'eu'}", "source, watermark_start, watermark_end, other=1")
    source = FunctionConnector({"region": "eu"}, project.root).source(TableRef(function="feed.fetch"))
    source.expect(Hint(watermarks=("at",), start={"at": pa.scalar(1_999, pa.timestamp("ns"))}))
    assert source.schema() == pa.schema([("at", pa.timestamp("ns"))])
    assert (
        f"'watermark_start': {{'at': {datetime(1970, 1, 1, 0, 0, 0, 1)!r}}}, 'watermark_end': None" in calls(project)[0]
    )


def test_a_column_of_nulls_serves_any_sql(project):
    declare(project, "return [{'id': 1, 'note': None}]")
    project.sink("stored", sql="SELECT id FROM items WHERE note LIKE 'a%' OR note > 5 OR note IS NULL")
    [found] = project.load().run().diagnostics
    assert "only NULLs for 'note'" in found.message
    assert project.output("stored").to_pylist() == [{"id": 1}]


def test_projects_with_modules_of_one_name_do_not_mix(tmp_path):
    loaded = []
    for name in ("first", "second"):
        project = ProjectFiles(tmp_path / name)
        project.write("helpers/names.py", f"NAME = '{name}'")
        loaded.append(declare(project, "from helpers.names import NAME\nyield {'name': NAME}"))
    names = [found.read("items").read_all()["name"][0].as_py() for found in loaded * 2]
    assert names == ["first", "second"] * 2
    assert not {"feed", "helpers"} & sys.modules.keys()


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("yield ROWS[0]\n1 / 0", r"failed at feed.py:8: ZeroDivisionError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("pass", "NoneType where rows should be"),
        ("return [(1, 2)]", "int where rows should be"),
        ("return {'id': [1, 2]}", "one row or columns"),
        ("return []", "no rows, so its columns are unknown"),
    ],
)
def test_a_failure_is_explained(project, body, said):
    with pytest.raises(RunError, match=said):
        declare(project, body).run()
    assert not (project.root / "out").exists()


@pytest.mark.parametrize(
    ("function", "parameters", "said"),
    [
        ("feed:fetc", "", "Did you mean 'fetch'"),
        ("feeds.orders:fetch", "", "feeds/orders.py"),
        ("fetch", "", "module:callable"),
        ("feed:fetch", "client", "needs the argument 'client'"),
    ],
)
def test_a_wrong_function_is_a_compile_error(project, function, parameters, said):
    [found] = declare(project, "return ROWS", parameters, function=function).compile().diagnostics
    assert found.severity == "error" and said in str(found)


def test_what_it_prints_stays_out_of_the_report(project, capsys):
    declare(project, "print('hello')\nreturn ROWS").run()
    assert capsys.readouterr() == ("", "hello\n")


def test_an_incremental_run_may_return_nothing(project):
    declare(project, "return [] if watermark_start else ROWS", "watermark_start", watermark_columns=["id"])
    project.sink("stored", sql="SELECT id, upper(name) AS name FROM items")
    assert [project.load().run().sinks[0].rows_written for _ in range(2)] == [3, 0]
    assert calls(project) == ["{'watermark_start': None}", "{'watermark_start': {'id': 3}}"]


def test_a_result_can_be_taken_whole(project):
    declare(project, "yield ROWS[0]\nyield pa.table({'id': [2.5]})")
    function = Function("feed:fetch", project.root)
    with function.running():
        returned = function.load()()
    assert function.rows(returned).read_all().to_pylist() == [ROWS[0], {"id": 2.5, "name": None}]


def test_a_filter_means_the_field_although_an_output_of_another_type_has_its_name(project):
    declare(project, "return ROWS", columns=[{"id": "CAST('2025-01-01' AS DATE)"}], filter="id > 1.5").run()
    assert len(project.output("stored")) == 2
