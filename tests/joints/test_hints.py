"""A hint names the real mistake."""

import json

import pytest

import headrace
from headrace.errors import HeadraceError
from tests.support.commands import in_process

TEXT = "Double quotes name a column. For text, write 'paid' in single quotes."
MERGE = "write_strategy: {mode: merge, key_columns: [id]}"


@pytest.fixture
def shop(project):
    project.write("in/orders.csv", "id,status\n1,paid\n")
    project.catalog(files={"type": "filesystem", "path": "in"})
    project.source("orders", "files", "orders.csv")
    project.sink("stored", "orders")
    return project


def hints(loaded):
    return "\n".join(found.hint or "" for found in loaded.compile().diagnostics)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"filter": 'status = "paid"'}, TEXT),
        ({"filter": "status IN ('open', \"paid\")"}, TEXT),
        ({"filter": "status = paid"}, "If it is text, write 'paid'"),
        ({"filter": '"statsu" = 1'}, "Did you mean 'status'?"),
        ({"quality": ['expression(status <> "paid")']}, TEXT),
        ({"incremental": True}, "Did you mean 'watermark_columns'?"),
        ({"replicationKey": "id"}, "Did you mean 'watermark_columns'?"),
        ({"where": "id = 1"}, "Did you mean 'filter'?"),
        ({"primary_key": "id"}, f"on the sink, as {MERGE}"),
    ],
)
def test_of_a_source(shop, keys, said):
    shop.source("orders", "files", "orders.csv", **keys)
    assert said in hints(shop.load())


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"sql": 'FROM orders WHERE status = "paid"'}, TEXT),
        ({"write_strategy": {"key_columns": ["id"]}}, "Add mode: merge or scd2 or mirror."),
        ({"write_strategy": {"mode": "append", "key_columns": ["id"]}}, "use the mode merge"),
        ({"write_strategy": {"mode": "merge", "unique_key": "id"}}, "Did you mean 'key_columns'?"),
        ({"write_strategy": "upsert"}, "Did you mean 'merge'?"),
        ({"write_strategy": "overwrite"}, "Did you mean 'replace'?"),
        ({"write_strategy": "incremental"}, "if its source has 'watermark_columns'"),
        ({"write_disposition": "merge"}, "Did you mean 'write_strategy'?"),
        ({"key_columns": ["id"]}, MERGE),
        ({"primary_key": ["id"]}, MERGE),
        ({"incremental": True}, "give the source watermark_columns"),
    ],
)
def test_of_a_sink(shop, keys, said):
    shop.sink("stored", "orders", **keys)
    assert said in hints(shop.load())


def flow_file(shop, source=(), destination=()):
    connection = {"name": "here", "connection_type": "file", "format": "csv", "configure": {"base_path": "in"}}
    flow = {
        "name": "orders",
        "source": {"connection_name": "here", "table": "orders.csv", **dict(source)},
        "destination": {"connection_name": "here", "table": "copy", **dict(destination)},
    }
    shop.write("flows.json", json.dumps({"connections": [connection], "dataflows": [flow]}, indent=1))
    return shop.root / "flows.json"


@pytest.mark.parametrize(
    ("source", "destination", "said"),
    [
        ({"filter_expression": 'status = "paid"'}, {}, TEXT),
        ({"incremental": "id"}, {}, "Did you mean 'watermark_columns'?"),
        ({"primary_key": "id"}, {}, "Give the destination"),
        ({}, {"load_type": "upsert"}, "Did you mean 'merge_upsert'?"),
        ({}, {"load_type": "replace"}, "Did you mean 'overwrite'?"),
        ({}, {"load_type": "incremental"}, "if its source has 'watermark_columns'"),
        ({}, {"primary_key": ["id"]}, "Did you mean 'merge_keys'?"),
    ],
)
def test_of_a_dataflow(shop, source, destination, said):
    assert said in hints(headrace.load(flow_file(shop, source, destination)))


@pytest.mark.parametrize("comment", ["// the flows", "// note: a, b", "/* the flows */"])
def test_of_a_comment_in_json(shop, comment):
    path = flow_file(shop, {"filter_expression": "status <> ' // '"})
    lines = path.read_text().split("\n")
    assert not hints(headrace.load(path))
    for number in (0, 1, 3, len(lines) - 1):
        path.write_text("\n".join([*lines[:number], f"{lines[number]} {comment}", *lines[number + 1 :]]))
        found = headrace.load(path).compile().diagnostics[0]
        assert (found.line, "JSON has no comments" in found.hint) == (number + 1, True)


def test_of_a_key_inside_an_option(shop):
    endpoint = {"path": "/a", "pagination": {"strategy": "cursor", "cursor_heder": "X"}}
    shop.catalog(files={"type": "rest_api", "base_url": "http://127.0.0.1", "endpoints": {"a": endpoint}})
    assert "Did you mean 'cursor_header'?" in hints(shop.load())


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--filter", 'status = "paid"'], TEXT),
        (["--mode", "upsert"], "Did you mean 'merge'?"),
        (["--primary-key", "id"], "Did you mean '--key'?"),
        (["--incremental"], "Did you mean '--watermark'?"),
        (["--key", "id,status"], "by repeating the flag"),
    ],
)
def test_of_the_command_line(shop, flags, said):
    status, _, errors = in_process("copy", "in/orders.csv", "a.duckdb", *flags, "-p", shop.root)
    assert status and said in errors


def test_in_python_one_text_stands_for_a_list_of_it(shop):
    copy = headrace.copy("in/orders.csv", "a.duckdb", keys="id", columns="id", watermarks="id", root=shop.root)
    assert copy.run().sinks[0].rows_written == 1
    with pytest.raises(HeadraceError, match="Did you mean 'keys'"):
        headrace.copy("in/orders.csv", "a.duckdb", primary_key="id")
    with pytest.raises(HeadraceError, match=r"run\(\*names\)"):
        copy.run(["a", "b"])


def test_of_a_star_without_quotes(shop):
    shop.write("sources/orders.yaml", "catalog: files\ntable: orders.csv\ncolumns:\n  - * EXCLUDE (status)\n")
    assert "starts with * in quotes" in hints(shop.load())
