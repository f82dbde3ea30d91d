"""`discover` describes tables, and writes joints that work as they are."""

import json
import sqlite3
from contextlib import closing

import pytest

import headrace
from tests.support.commands import in_process
from tests.support.postgres import PASSWORD

ODD = ["../up", "a: b #c", 'q"uo.te', "null", "2025", "__x", "Ünï\u2028", "*", "x" * 300, "a b", "a-b"]


def sqlite_file(path, *statements):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("; ".join(statements))


def test_a_database_with_no_project(pg, tmp_path, monkeypatch):
    pg.execute("""
        CREATE TABLE orders (id int PRIMARY KEY, born date, created_at timestamptz, updated_at timestamp);
        INSERT INTO orders (id) VALUES (1), (2); CREATE SCHEMA sales; CREATE VIEW sales.orders AS SELECT 7 AS n; ANALYZE
    """)
    status, output, errors = in_process("discover", pg.url, "--write", "--json", "-p", tmp_path)
    assert (status, errors) == (0, "")
    table, view = json.loads(output)["tables"]
    assert (table["name"], table["namespace"], table["key"], table["rows_estimated"]) == ("orders", "public", ["id"], 2)
    assert table["watermarks"] == ["updated_at", "created_at", "id"]
    assert (view["name"], view["is_view"], view["schema"]) == ("sales.orders", True, [{"name": "n", "type": "INTEGER"}])
    files = json.loads(output)["files"]
    assert files == ["profiles.yaml", "sources/orders.yaml", "sources/sales_orders.yaml"]
    assert not any(PASSWORD in text for text in (output, *((tmp_path / name).read_text() for name in files)))
    assert f"{pg.name.upper()}_PASSWORD" in output
    assert headrace.discover(pg.url, write=True, root=tmp_path).files == ()

    monkeypatch.setenv(f"{pg.name.upper()}_PASSWORD", PASSWORD)
    project = headrace.load(tmp_path)
    assert project.read("sales_orders").read_all().to_pylist() == [{"n": 7}]
    compiled = project.compile().joints["orders"].schema
    assert [found.schema for found in project.discover(pg.name, "PUBLIC.*").tables] == [compiled]
    assert [found.name for found in project.discover(pg.name, "sales.*").tables] == ["sales.orders"]


def test_odd_names_and_clashes_in_a_project_with_errors(project):
    quoted = ['"' + name.replace('"', '""') + '"' for name in (*ODD, "taken", "broken")]
    tables = (f"CREATE TABLE {name} AS SELECT {number} AS n" for number, name in enumerate(quoted))
    sqlite_file(project.root / "a.db", *tables, "CREATE VIEW lost AS SELECT * FROM nowhere")
    project.catalog(db={"type": "sqlite", "path": "a.db"})
    project.write("joints/other.sql", "-- rivet:name: Taken\nSELECT -1 AS n")
    project.write("sources/broken.yaml", "a: [")
    found = project.load().discover("db", write=True)
    assert [problem.message.startswith("'lost' cannot be described") for problem in found.diagnostics] == [True]
    assert not found.ok
    assert (project.root / "sources/broken.yaml").read_text() == "a: ["
    (project.root / "sources/broken.yaml").unlink()
    loaded = project.load()
    names = [name.removeprefix("sources/").removesuffix(".yaml") for name in found.files]
    assert sorted(loaded.read(name).read_all()["n"][0].as_py() for name in names) == list(range(len(quoted)))
    assert loaded.discover("db", write=True).files == ()


def test_files_by_their_folder_or_alone(tmp_path):
    (tmp_path / "data").mkdir()
    for name, text in {"a.csv": "x\n1\n", "b.csv": "y\n1\n", "b.jsonl": '{"z": 1}', "empty.csv": ""}.items():
        (tmp_path / "data" / name).write_text(text)
    status, output, errors = in_process("discover", "data", "-p", tmp_path)
    assert status == 1
    assert [line.partition(":")[0] for line in output.splitlines()[::2]] == ["a", "b.csv", "b.jsonl"]
    assert "'empty' cannot be described" in errors
    assert headrace.discover("data/a.csv", write=True, root=tmp_path).files == ("profiles.yaml", "sources/a.yaml")
    assert headrace.load(tmp_path).read("a").read_all().to_pylist() == [{"x": 1}]


def test_a_connection_of_a_dataflow_file(tmp_path):
    sqlite_file(tmp_path / "a.db", "CREATE TABLE t (id INTEGER PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    connection = {"name": "db", "connection_type": "database", "configure": {"url": "sqlite:///a.db"}}
    (tmp_path / "flows.json").write_text(json.dumps({"connections": [connection], "dataflows": []}))
    project = headrace.load(tmp_path / "flows.json")
    assert [(found.name, found.key, found.rows_estimated) for found in project.discover("db").tables] == [
        ("t", ("id",), 1)
    ]
    with pytest.raises(headrace.ProjectError, match="no source joints"):
        project.discover("db", write=True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["bd"], "There is no catalog, file or folder 'bd'"),
        (["db", "nothing*"], "'nothing*' matches none"),
        (["b.db", "--write"], "Add `b_db: {type: sqlite, path: b.db}`"),
    ],
)
def test_mistakes_write_nothing(project, arguments, words):
    for name in ("a.db", "b.db"):
        sqlite_file(project.root / name, "CREATE TABLE t (id INTEGER)")
    project.catalog(db={"type": "sqlite", "path": "a.db"})
    status, _, errors = in_process("discover", *arguments, "-p", project.root)
    assert status == 2
    assert words in errors
    assert not (project.root / "sources").exists()
