"""Offline tests of whole projects, whose storages are all out of reach."""

import json

import pyarrow as pa
import pytest
from pyarrow import parquet

import headrace
from tests.support.commands import in_process

CLEAN = "{target: clean, inputs: {orders: {rows: [{id: 1, total: 5}]}}, expected: {rows: [{id: 1, total: 5}]}}"


@pytest.fixture
def shop(project):
    project.catalog(db={"type": "postgres", "host": "127.0.0.1", "port": 1, "password": "${NO_SUCH_PASSWORD}"})
    project.write("headrace.yaml", "{fixtures: rows, vars: {least: 2, salt: '${NO_SUCH_SALT}'}}")
    columns = ["id", {"total": "price * 2"}]
    project.source("orders", "db", columns=columns, filter="price > 0", native_filter="id < 9", watermark_columns="id")
    project.source("people", "db", columns=[{"email": "md5($salt || email)"}])
    project.write("joints/clean.sql", "-- rivet:assert: not_null(id)\nFROM orders WHERE total > $least")
    project.joint("known", "SELECT count(*) AS n FROM people")
    project.write("joints/doubled.py", "# rivet:upstream: [clean]\ndef transform(m): return [m.to_arrow()] * 2")
    audits = {"audits": [{"type": "unique", "columns": ["id"]}]}
    project.sink("orders", "clean", "db", write_strategy={"mode": "merge", "key_columns": ["id"]}, quality=audits)
    project.write("replications/crm.yaml", "{from: db, to: out, each: {users: {columns: ['* EXCLUDE (ssn)']}, x: {}}}")
    project.joint("names", "FROM crm.users")
    return project


def passed(project, *names, **options) -> dict[str, bool]:
    return {test.name: test.passed for test in project.load().test(*names, **options).tests}


def test_each_kind_of_target_and_of_rows(shop):
    shop.write("rows/orders.csv", "id;total\n1;5\n2;1\n")
    shop.write("tests/expected.json", '[{"id": 1, "total": 5}]')
    parquet.write_table(pa.table({"id": [1], "total": [5]}), shop.root / "o[1].parquet")
    judge = "def is_longer(actual, expected): return ComparisonResult(len(actual) > len(expected), 'Too few.')"
    shop.write("judges.py", f"from rivet_core.testing.models import ComparisonResult\n{judge}")
    shop.write("joints/clean.test.yaml", CLEAN)
    shop.write(
        "tests/more/all.test.yaml",
        """
        name: base
        inputs: {orders: {file: orders.csv}, people: {columns: [email], rows: [[a], [null]]}}
        ---
        {name: sink, extends: base, scope: assembly, target: orders, expected: {file: tests/expected.json}}
        ---
        name: several
        extends: base
        engine: duckdb
        targets: {clean: {expected: {file: "o[1].parquet"}}, known: {expected: {rows: [{n: 2}]}}}
        ---
        {name: python, extends: clean, target: doubled, compare: custom, compare_function: judges.is_longer}
        ---
        {name: refused, extends: python, target: clean}
        ---
        name: source
        target: orders:source
        inputs: {orders: {columns: [id, price], types: [int8, "decimal128(4, 1)"], rows: [[1, 1.5], [2, 0], [9, 4]]}}
        expected: {rows: [{id: 1, total: 3}]}
        ---
        name: raw
        target: clean
        inputs: {orders: {raw: true, rows: [{id: 1, price: 1}, {id: 2, price: 2}]}}
        expected: {rows: [{id: 2, total: 4}]}
        ---
        name: replicated
        target: names
        inputs: {crm.users: {raw: true, rows: [{zip: 01234, ssn: x, day: 2024-01-02}, {zip: 55555, note: null}]}}
        compare: schema_only
        expected: {types: {zip: VARCHAR, day: date32, note: INTEGER}, rows: []}
        ---
        {name: checked, target: clean, inputs: {orders: {rows: [{id: 1, total: 5}]}}}
        ---
        {name: unchecked, target: clean, inputs: {orders: {rows: [{id: null, total: 5}]}}}
        ---
        {name: audited, target: orders, inputs: {clean: {rows: [{id: 1}, {id: 1}]}}}
        ---
        {name: error, target: clean, inputs: {orders: {rows: [{id: 1}]}}}
        """,
    )
    before = set(shop.root.rglob("*"))
    assert [name for name, ok in passed(shop).items() if not ok] == ["refused", "unchecked", "audited", "error"]
    assert set(shop.root.rglob("*")) == before
    assert not headrace.load(shop.root, vars={"least": 5}).test("raw").ok


def test_raw_rows_are_read_as_a_folder_is(project):
    keys = {"options": {"types": {"zip": "VARCHAR"}}, "watermark_columns": "id", "limit": 1}
    project.source("t", "out", columns=["*", {"file": "__file_name"}], **keys)
    given = "{columns: [id, zip, __file_name], rows: [[2, 5, b], [1, 4, a]]}"
    expected = "{rows: [{id: 1, zip: '4', file: a}]}"
    project.write("tests/t.test.yaml", f"{{target: t, inputs: {{t: {given}}}, expected: {expected}}}")
    assert passed(project) == {"t": True}


def test_choosing_and_the_command_line(shop):
    shop.write("tests/a.test.yaml", CLEAN.replace("{target", "{tags: [x, y], target"))
    shop.write("tests/b.test.yaml", "- {name: bad, extends: a, tags: x, expected: {rows: [{id: 1, total: 6}]}}")
    shop.write("tests/c.test.yaml", "{extends: a, tags: [], target: orders}")
    assert passed(shop, tags=["x", "y"], tag_all=True) == passed(shop, "tests/a.test.yaml") == {"a": True}
    assert passed(shop, target="orders") == {"c": True}
    status, output, errors = in_process("test", "-p", shop.root, "--fail-fast")
    assert status == 1
    assert [" ".join(line.split()) for line in output.splitlines()[1:]] == [
        *("failed bad: 1 row", "expected of clean:", "id total", "1 6", "given by clean:", "id total", "1 5"),
        "Tests: 1 passed, 1 failed, 1 not run",
    ]
    assert "error HR-340 tests/b.test.yaml:1" in errors
    status, output, _ = in_process("test", "-p", shop.root, "--format", "json", "-t", "y")
    assert (status, [test["name"] for test in json.loads(output)["tests"]]) == (0, ["a"])
    for arguments in (["nothing"], ["--tag", "z"], ["--target", "known"], ["c", "--tag", "x"]):
        assert in_process("test", "-p", shop.root, *arguments)[0] == 2


def test_snapshots_are_written_in_their_own_format(project):
    project.joint("j", "FROM (VALUES ('007', '1', '', '2024-01-02', 1.50, true), ('a,\"b', '2', NULL, NULL, 2, NULL))")
    tests = (
        f"- {{name: {form}, target: j, expected: {{file: new/j.{form}}}}}\n" for form in ("csv", "json", "parquet")
    )
    project.write("tests/a.test.yaml", "".join(tests))
    with pytest.raises(headrace.ProjectError, match="--update-snapshots"):
        passed(project)
    assert project.load().test(update_snapshots=True).ok
    assert (project.root / "new/j.csv").read_text().splitlines()[1] == '007,1,"",2024-01-02,1.50,true'
    project.joint("j", "FROM (VALUES ('007', '1', NULL, '2024-01-02', 1.50, true), ('a,\"b', '2', '', NULL, 2, NULL))")
    assert not any(passed(project).values())


MISTAKES = [
    ("{target: clean, expect: {rows: []}}", "Did you mean 'expected'"),
    ("{target: clean, options: {ignore_column: [a]}}", "Did you mean 'ignore_columns'"),
    ("{target: clean, expected: {}}", "either 'rows' or 'file'"),
    ("{target: clean, expected: }", "either 'rows' or 'file'"),
    ("{target: known, inputs: {people: {rows: [{a: 1}]}}}", "cannot fail"),
    ("{target: claen}", "Did you mean 'clean'"),
    ("{target: orders, expected: {rows: []}}", "no rows for 'orders'.*\n.*: clean"),
    ("{target: known, expected: {rows: []}}", "NO_SUCH_SALT"),
    ("{extends: a, target: doubled, scope: joint}", "no rows for 'clean'"),
    ("{extends: a, inputs: {people: {rows: [{a: 1}]}}}", "does not use the input 'people'"),
    ("{extends: a, inputs: {clean: {rows: [{a: 1}]}}}", "does not use the input 'clean'"),
    ("{extends: a, inputs: {orders: {rows: [{total: 1}, {totla: 1}]}}}", "'totla' where those above have 'total'"),
    ("{extends: a, inputs: {orders: {columns: [a, b], rows: [[1]]}}}", "number of values"),
    ("{extends: a, inputs: {orders: {types: [int64], rows: [{a: 1.5}]}}}", "1.5 of the column 'a' does not fit"),
    ("{extends: a, inputs: {orders: {file: none.csv}}}", "no file none.csv"),
    ("{extends: a, engine: fast}", "no engine 'fast'"),
    ("{extends: a, compare: custom}", "go together"),
    ("{extends: b}", "cycle"),
    ("{name: a}", "also defined"),
    ("{target: [", "not valid YAML"),
]


def test_a_broken_test_is_named_with_its_place(shop):
    shop.write("tests/a.test.yaml", CLEAN)
    project = shop.load()
    for text, message in MISTAKES:
        shop.write("tests/b.test.yaml", f"\n{text}")
        with pytest.raises(headrace.ProjectError, match=message) as raised:
            project.test("b")
        assert str(raised.value.diagnostics[-1].place) == "tests/b.test.yaml:2", text
    (shop.root / "tests/b.test.yaml").rename(shop.root / "tests/b.yaml").write_text("target: clean")
    with pytest.raises(headrace.ProjectError, match="not read under this name"):
        project.test()


@pytest.mark.parametrize(
    "keys",
    [
        {"configure": {"url": "NO_URL"}, "secrets_ref": {"env:": ["url"]}},
        {"configure": {"database_type": "mssql"}},
    ],
)
def test_a_dataflow_takes_the_rows_of_its_source(tmp_path, keys):
    database = {"name": "db", "format": "sql", **keys}
    flow = {
        "name": "load",
        "source": {"connection_name": "db", "table": "orders", "filter_expression": "id > 1"},
        "transform": {"additional_columns": [{"column": "twice", "expression": "id * 2"}]},
        "destination": {"connection_name": "db", "table": "out"},
    }
    (tmp_path / "flows.json").write_text(json.dumps({"connections": [database], "dataflows": [flow]}))
    (tmp_path / "tests").mkdir()
    test = "- {name: %s, target: load, inputs: {%s: {%s rows: [{id: 1}, {id: 2}]}}, "
    test += "expected: {rows: [{id: 2, twice: 4}]}}\n"
    cases = [(name, name, "") for name in ("load", "orders", "source")] + [("unfiltered", "load", "raw: false,")]
    (tmp_path / "tests/a.test.yaml").write_text("".join(test % case for case in cases))
    assert [test.passed for test in headrace.load(tmp_path / "flows.json").test().tests] == [True, True, True, False]


def test_the_starter_has_a_test_that_passes(tmp_path):
    in_process("init", tmp_path)
    assert in_process("test", "-p", tmp_path)[:2] == (0, "passed sums_each_region: 2 rows\nTests: 1 passed, 0 failed\n")
