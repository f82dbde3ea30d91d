"""JSON values that change their kind between rows, files and runs stay what they were."""

import json

import pytest

from tests.connectors.filesystem.support import put, read
from tests.support.api import ApiServer
from tests.support.stores import open_store

ROWS = [
    {"id": 1, "note": None, "tags": [], "o": {"z": {}, "v": 1}, "p": {"z": {}}, "l": ["a"]},
    {"id": 2, "note": "x", "tags": ["a"], "o": {"z": {}, "v": "x"}, "p": {"z": {"a": "b"}}, "l": [1, "a"]},
]


def parsed(value):
    return json.loads(value) if isinstance(value, str) else value


def test_a_member_of_several_kinds_keeps_its_column_json(tmp_path):
    rows = [{"o": {"z": {}, "v": 1}, "l": [{"a": [1, "x"]}]}, {"o": {"z": {}, "v": "x"}, "l": []}]
    for name, lines in {"one/a": rows, "two/a": rows[:1], "two/b": rows[1:]}.items():
        put(tmp_path, f"{name}.jsonl", "\n".join(map(json.dumps, lines)))
    for found in (read(tmp_path, "one"), read(tmp_path, "two")):
        assert [{key: json.loads(text) for key, text in row.items()} for row in found.table.to_pylist()] == rows
        assert "column 'o' is JSON text, as o.v has values of several kinds" in found.warnings


@pytest.mark.parametrize(("origin", "kind"), [("api", "duckdb"), ("api", "jsonl"), ("files", "parquet")])
def test_a_later_run_brings_other_kinds(project, tmp_path, origin, kind):
    store = open_store(kind, tmp_path, None)
    project.sink("stored", "items", "store")
    with ApiServer() as server:
        api = {"type": "rest_api", "base_url": server.url, "endpoints": {"items": {"path": "/items"}}}
        project.catalog(store=store.catalog, api=api, files={"type": "filesystem", "path": "in"})
        project.source("items", origin, watermark_columns=["id" if origin == "api" else "__file_modification_time"])
        for count in (1, 2):
            server.routes["/items"] = lambda _, count=count: ROWS[:count]
            project.write(f"in/items/{count}.jsonl", json.dumps(ROWS[count - 1]))
            project.load().run()
            if kind == "jsonl" and count == 1:
                [written] = (store.folder / "stored").glob("*.jsonl")
                assert json.loads(written.read_text()) == ROWS[0]
    rows = store.get("stored").sort_by("id").to_pylist()
    assert [(row["note"], row["tags"], parsed(row["o"])) for row in rows] == [
        (row["note"], row["tags"], row["o"]) for row in ROWS
    ]
    assert [row["p"] for row in rows] == [{"z": {"a": None}}, {"z": {"a": "b"}}]
    assert [parsed(row["l"]) for row in rows] == [row["l"] for row in ROWS]


def test_postgres_gets_the_objects_as_they_came(project, pg):
    project.catalog(db={"type": "postgres", **pg.options}, files={"type": "filesystem", "path": "in"})
    project.source("items", "files", watermark_columns=["id"], columns=["* EXCLUDE (l)"])
    project.sink("stored", "items", "db")
    for row in ROWS:
        project.write(f"in/items/{row['id']}.jsonl", json.dumps(row))
        project.load().run()
    with pg.connect() as connection:
        stored = connection.execute("SELECT to_jsonb(stored) FROM stored ORDER BY id").fetchall()
    assert [row for (row,) in stored] == [{key: row[key] for key in row if key != "l"} for row in ROWS]
