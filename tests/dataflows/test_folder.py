"""DataCoolie's project folder: metadata in several files, environments, and files of SQL and functions."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import headrace
from headrace.testing.oracle import answer

MANIFEST = """
schema_version: 1
project: {name: shop}
components:
  metadata: {path: meta, output: {layout: single, format: json}}
  sql: {path: code/sql}
  functions: [{path: code/feeds, packaging: auto}]
environments: {dev: {platform: local}, prod: {platform: aws}}
"""
CONNECTIONS = [
    {"name": "inbox", "format": "csv", "connection_id": "c-1", "configure": {"base_path": "in"}},
    {"name": "lake", "configure": {"base_path": "out"}},
    {"name": "db", "format": "sql", "database": "shop.db", "configure": {"database_type": "sqlite"}},
    {"name": "code", "connection_type": "function"},
]
HINTS = {"connection_id": "c-1", "table_name": "T", "hints": [{"column_name": "id", "data_type": "double"}]}


def flow(name: str, source: dict, **keys) -> dict:
    destination = {"connection_name": "lake", "table": name, "load_type": "overwrite"}
    return {"name": name, "stage": "bronze", "source": source, "destination": destination, **keys}


def write(root: Path, files: dict) -> None:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))


def rows(root: Path, table: str) -> list[tuple]:
    return [tuple(row.values()) for row in answer(f"FROM '{root}/{table}/*.parquet' ORDER BY 1").to_pylist()]


@pytest.fixture
def root(tmp_path) -> Path:
    copied = flow("copied", {"connection_name": "inbox", "table": "t"}, transform={"filter_expression": "id > 1"})
    write(
        tmp_path,
        {
            "datacoolie.yml": MANIFEST,
            "in/t/a.csv": "id,n\n1,10\n2,20\n3,30\n",
            "meta/connections.json": {"$schema": "a", "connections": CONNECTIONS},
            "meta/schema_hints.json": {"$schema": "b", "schema_hints": [HINTS]},
            "meta/dataflows/bronze.json": {"dataflows": [copied]},
            "meta/dataflows/.gitkeep": "",
            "meta/README.md": "notes",
        },
    )
    return tmp_path


def test_a_folder_runs_with_its_files_of_sql_and_functions(root):
    with closing(sqlite3.connect(root / "shop.db")) as database:
        database.executescript("CREATE TABLE o (id int); INSERT INTO o VALUES (1), (2), (3)")
    names = ("big.sql", "sql/big.sql", "artifact:/code/sql/big.sql")
    queries = [flow(f"q{n}", {"connection": "db", "table": "o", "query": name}) for n, name in enumerate(names)]
    made = flow("made", {"connection_name": "code", "python_function": "feeds.folder_rows.rows"})
    files = {"code/sql/big.sql": "-- the large ones\nSELECT id FROM o WHERE id > 2;\n", "code/feeds/__init__.py": ""}
    files["code/feeds/folder_rows.py"] = "def rows():\n    return [{'id': 7}]\n"
    write(root, files | {"meta/dataflows/more.yaml": {"dataflows": [*queries, made]}})
    report = headrace.load(root, profile="dev").run("bronze")
    assert [rows(root, f"out/{name}") for name in ("q0", "q1", "q2", "made")] == [[(3,)]] * 3 + [[(7,)]]
    assert repr(rows(root, "out/copied")) == "[(2.0, 20), (3.0, 30)]"
    [notice] = report.diagnostics
    assert (notice.severity, notice.file) == ("notice", "datacoolie.yml")
    assert "'output', 'packaging'" in notice.message
    assert len(headrace.load(root / "datacoolie.yml", profile="dev").runs().runs) == 1


def test_an_environment_patches_and_then_merges(root, monkeypatch):
    hint = {"column_name": "n", "data_type": "string"}
    patches = [
        {"match": {"type": "dataflows", "where": {"stage": "bronze"}}, "patch": {"stage": "silver"}},
        # It still matches, and leaves the destination's other keys alone.
        {"match": {"type": "dataflows", "where": {"stage": "bronze"}}, "patch": {"destination": {"table": "new"}}},
        {"match": {"type": "schema_hints", "where": {"table_name": "T"}}, "patch": {"data_type": "string"}},
    ]
    overlay = {
        "patches": patches,
        "connections": [{"name": "lake", "configure": {"base_path": "prod"}}],
        "schema_hints": [HINTS | {"hints": [hint]}],
        "dataflows": [
            {"name": "copied", "transform": {"filter_expression": "id = '3'"}},
            flow("added", {"connection_name": "inbox", "table": "t"}, stage="silver"),
        ],
    }
    write(root, {"meta/environments/prod.json": overlay})
    monkeypatch.setenv("HEADRACE_PROFILE", "prod")
    headrace.load(root).run("silver")
    assert rows(root, "prod/new") == [("3", "30")]
    assert rows(root, "prod/added") == [("1", "10"), ("2", "20"), ("3", "30")]
    assert not (root / "out").exists()


def patch(where: dict, change: dict) -> dict:
    return {"patches": [{"match": {"type": "connections", "where": where}, "patch": change}]}


@pytest.mark.parametrize(
    ("files", "profile", "words", "file"),
    [
        ({}, None, "several environments", "datacoolie.yml"),
        ({}, "prd", "Did you mean 'prod'", "datacoolie.yml"),
        ({"datacoolie.yml": "schema_version: 2"}, "dev", "schema_version", "datacoolie.yml"),
        ({"datacoolie.yml": "environments: {dev: {}}"}, None, "'metadata' is not that", "datacoolie.yml"),
        ({"meta/environments/dev.yaml": "{}"}, "dev", "Make it dev.json", "meta/environments/dev.yaml"),
        ({"meta/environments/dev.json": patch({"name": "x"}, {"a": 1})}, "dev", "matches none", None),
        ({"meta/environments/dev.json": patch({"name": "db"}, {"name": "y"})}, "dev", "cannot change", None),
        ({"meta/environments/dev.json": patch({"name": "db"}, {"fromat": "y"})}, "dev", "'format'", None),
        ({"meta/environments/dev.json": {"connections": [{"name": "db"}] * 2}}, "dev", "twice", None),
        ({"meta/more.xlsx": ""}, "dev", "lacks metadata in an Excel workbook", "meta/more.xlsx"),
        ({"meta/more.json": {"dataflow": []}}, "dev", "Did you mean 'dataflows'", "meta/more.json"),
        ({"meta/more.json": {"connections": CONNECTIONS[:1]}}, "dev", "there twice", "meta/more.json"),
        ({"meta/z.json": {"dataflows": [flow("q", {"connection": "db", "query": "a.sql"})]}}, "dev", "no SQL", None),
    ],
)
def test_a_mistake_is_told_with_its_file(root, files, profile, words, file):
    write(root, files)
    errors = [
        found for found in headrace.load(root, profile=profile).compile().diagnostics if found.severity == "error"
    ]
    assert [(words in str(found), found.file) for found in errors] == [(True, file or next(iter(files)))], errors


def test_metadata_in_a_service_is_named_as_missing():
    with pytest.raises(headrace.ProjectError, match="lacks metadata in a database or a REST service"):
        headrace.load("postgresql://db/metadata")
