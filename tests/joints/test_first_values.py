"""A column that was only ever NULL, [] or {} takes the type of its first value, from every reader and in every sink."""

import json
from datetime import datetime

import pytest

from tests.incremental.shop import codes
from tests.support.api import ApiServer
from tests.support.projects import oracle
from tests.support.stores import open_store

BLANK = {"id": 1, "whole": None, "part": None, "truth": None, "at": None, "word": None}
FIRST = {"id": 2, "whole": 42, "part": 1.5, "truth": True, "at": "2025-01-06T09:00:00", "word": "a"}
BLANK_NESTED = {"list": [], "object": {}, "deep": {"list": [{}], "value": None}}
FIRST_NESTED = {"list": ["a"], "object": {"x": 1}, "deep": {"list": [{"x": 1}], "value": "a"}}


def load(project, reader, sink, rows, **source):
    """Runs once for each row, and returns the last report."""
    with ApiServer() as api:
        inbox = {"type": "rest_api", "base_url": api.url, "endpoints": {"t": {"path": "t"}}}
        project.catalog(inbox=inbox if reader == "api" else {"type": "filesystem", "path": "in"}, target=sink)
        project.source("t", "inbox", **source)
        project.sink("copy", "t", "target")
        for row in rows:
            api.routes["/t"] = lambda _, row=row: [row]
            cells = ",".join("" if value is None else str(value) for value in row.values())
            project.write(f"in/t.{reader}", f"{','.join(row)}\n{cells}\n" if reader == "csv" else json.dumps(row))
            report = project.load().run()
    return report


def read_back(project):
    project.source("back", "target", "copy")
    project.sink("found", "back")
    project.load().run("found")
    with oracle() as connection:
        return connection.sql(f"FROM '{project.root}/out/found/*.parquet' ORDER BY id").to_arrow_table().to_pylist()


@pytest.mark.parametrize(
    ("reader", "kind"),
    [*(("csv", kind) for kind in ("parquet", "postgres", "duckdb", "sqlite", "delta", "iceberg")), ("json", "csv")],
)
def test_a_column_of_nulls_takes_the_type_of_its_first_value(project, request, reader, kind):
    store = open_store(kind, project.root, request.getfixturevalue)
    report = load(project, reader, store.catalog, [BLANK, FIRST])
    assert set(codes(report)) == {"HR-407"}
    first = FIRST | {"at": datetime(2025, 1, 6, 9)}
    assert repr(read_back(project)) == repr([BLANK, first])


@pytest.mark.parametrize(("reader", "kind"), [("json", "parquet"), ("api", "parquet"), ("api", "duckdb")])
def test_empty_lists_and_objects_take_the_type_of_their_first_value(project, reader, kind):
    store = open_store(kind, project.root, None)
    blank = BLANK | BLANK_NESTED
    rows = [blank, blank | {"id": 2}, FIRST | FIRST_NESTED | {"id": 3}, blank | {"id": 4}]
    load(project, reader, store.catalog, rows, watermark_columns="id")
    found = read_back(project)
    assert repr(found[2]) == repr(rows[2] | {"at": datetime(2025, 1, 6, 9)})
    assert [row["object"] for row in found] == [{"x": None}, {"x": None}, {"x": 1}, {"x": None}]


def test_a_sink_that_may_not_change_gets_the_cells_as_typed(project):
    project.catalog(inbox={"type": "filesystem", "path": "in"})
    project.source("t", "inbox")
    project.sink("copy", "t", on_schema_change="fail")
    for line in ("1,,", "2,1.10,42"):
        project.write("in/t.csv", f"id,a,b\n{line}\n")
        assert codes(project.load().run()) == []
    with oracle() as connection:
        assert connection.sql(f"FROM '{project.root}/out/copy/*.parquet' WHERE id = 2").fetchall() == [
            (2, "1.10", "42")
        ]
