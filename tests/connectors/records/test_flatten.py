"""`flatten` makes columns of nested objects, in files and APIs alike."""

import json

import pytest

from headrace import load
from headrace.errors import HeadraceError
from tests.connectors.filesystem.support import put, read
from tests.support.api import ApiServer

ROWS = [
    {"id": 1, "user": None, "tags": [{"a": 1}], "either": 7},
    {"id": 2, "user": {"name": "a", "home": {"city": "b", "geo": {"x": 1}}}, "either": {"k": True}},
    {"id": 3, "user": {"name": "c", "home": {}}},
    {"id": 4},
]
FLAT = {
    "id": [1, 2, 3, 4],
    "user.name": [None, "a", "c", None],
    "user.home.city": [None, "b", None, None],
    "user.home.geo": [None, {"x": 1}, None, None],
    "tags": [[{"a": 1}], None, None, None],
    "either": [7, None, None, None],
    "either.k": [None, True, None, None],
}
SCHEMA = {"id": "BIGINT", "user.name": "VARCHAR", "user.home.city": "VARCHAR", "user.home.geo": "STRUCT(x BIGINT)"}
SCHEMA |= {"tags": "STRUCT(a BIGINT)[]", "either": "BIGINT", "either.k": "BOOLEAN"}


@pytest.fixture(scope="module")
def server():
    with ApiServer() as running:
        yield running


@pytest.fixture
def run(project, server):
    """Serves some more rows, in a new file or in place of the last ones, and returns the sink's columns."""

    def once(origin, rows, options=None, **source):
        server.routes["/items"] = lambda _: rows
        project.write(f"in/items/{rows[0]['id']}.json", json.dumps(rows))
        api = {"type": "rest_api", "base_url": server.url, "endpoints": {"items": {"path": "/items"}}}
        project.catalog(api=api, files={"type": "filesystem", "path": "in"})
        project.source("items", origin, options={"flatten": 2, **(options or {})}, **source)
        project.sink("stored", "items")
        project.load().run()
        return project.output("stored").sort_by("id").to_pydict()

    return once


@pytest.mark.parametrize(("origin", "options"), [("files", {}), ("api", {}), ("api", {"schema": SCHEMA})])
def test_members_become_columns_in_their_place(run, origin, options):
    assert list(run(origin, ROWS, options).items()) == list(FLAT.items())


@pytest.mark.parametrize(
    ("origin", "options"), [("files", {}), ("api", {}), ("api", {"schema": {"id": "BIGINT", "a.b": "BIGINT"}})]
)
def test_a_clash_with_a_real_key_is_an_error(run, origin, options):
    with pytest.raises(HeadraceError, match=r"one column 'a\.b' of the key 'a\.b' and the key 'b' in 'a'"):
        run(origin, [{"id": 1, "a.b": 1, "a": {"b": 2}}], options)


@pytest.mark.parametrize(("origin", "mark"), [("files", "__file_modification_time"), ("api", "id")])
def test_a_run_in_which_the_object_is_null_keeps_the_columns(run, origin, mark):
    run(origin, [{"id": 1, "user": {"name": "a"}}], watermark_columns=[mark])
    found = run(origin, [{"id": 2, "user": None}], watermark_columns=[mark])
    assert found == {"id": [1, 2], "user.name": ["a", None]}


def test_parameters_watermarks_and_filters_name_a_member(run, server):
    options = {"filter_params": {"user.name": "who"}, "watermark_params": {"meta.at": "since"}}
    source = {"filter": "\"user.name\" = 'a'", "watermark_columns": ["meta.at"]}
    rows = [{"id": n, "meta": {"at": 10 * n}, "user": {"name": name}} for n, name in enumerate("aba")]
    run("api", rows[:2], options, **source)
    assert run("api", rows, options, **source)["id"] == [0, 2]
    assert server.requests[-1].params == {"who": "a", "since": "0"}


def test_types_name_a_member_even_of_an_object_that_is_null(tmp_path):
    options = {"flatten": 1, "types": {"a.b": "DOUBLE"}}
    put(tmp_path, "t/1.jsonl", '{"id": 1, "a": null}')
    assert read(tmp_path, "t", options=options).columns == {"id": [1], "a.b": [None]}
    put(tmp_path, "t/2.jsonl", '{"id": 2, "a": {"b": "2"}}')
    assert read(tmp_path, "t", options=options).columns == {"id": [1, 2], "a.b": [None, 2.0]}


def test_a_later_file_with_one_of_two_cases_fills_its_own_column(run):
    run("files", [{"id": 1, "A": "x", "a": "y"}], watermark_columns=["__file_modification_time"])
    found = run("files", [{"id": 2, "a": "z"}], watermark_columns=["__file_modification_time"])
    assert found == {"id": [1, 2], "A": ["x", None], "a_1": ["y", "z"]}


def test_keys_that_differ_in_case_keep_their_columns_in_any_order(tmp_path):
    for name, content in enumerate(['{"A": "x"}', '{"A": "y", "a": 1}', '{"a": 2, "A": "z"}']):
        put(tmp_path, f"t/{name}.json", content)
    assert read(tmp_path, "t").columns == {"a_1": [None, 1, 2], "A": ["x", "y", "z"]}
    assert read(tmp_path, "t/1.json").columns == {"a_1": [1], "A": ["y"]}


@pytest.mark.parametrize("origin", ["files", "api"])
def test_a_name_with_a_dot_is_a_column_or_gets_a_hint(run, project, origin):
    keys = {"columns": ["id", "user.name"], "watermark_columns": ["id"]}
    run(origin, ROWS[:2], **keys)
    assert run(origin, ROWS[2:], **keys) == {"id": FLAT["id"], "user.name": FLAT["user.name"]}
    with pytest.raises(HeadraceError, match=r'write "user\.name"'):
        run(origin, ROWS, filter="user.name = 'a'")
    project.joint("names", "SELECT user.name FROM items")
    with pytest.raises(HeadraceError, match=r'write "user\.name"'):
        run(origin, ROWS)


def test_a_dataflow_flattens_files_and_endpoints(project, server):
    server.routes["/items"] = lambda _: ROWS
    project.write("in/items/1.json", json.dumps(ROWS))
    files = {"base_path": "in", "read_options": {"flatten": 2}}
    connections = [
        {"name": "files", "connection_type": "file", "format": "json", "configure": files},
        {"name": "api", "connection_type": "api", "format": "api", "configure": {"base_url": server.url}},
        {"name": "out", "connection_type": "file", "format": "parquet", "configure": {"base_path": "out"}},
    ]
    sources = {"files": {"table": "items"}, "api": {"configure": {"endpoint": "/items", "flatten": 2}}}
    flows = [
        {
            "name": name,
            "source": {"connection_name": name, **keys},
            "destination": {"connection_name": "out", "table": name, "load_type": "overwrite"},
        }
        for name, keys in sources.items()
    ]
    project.write("flows.json", json.dumps({"connections": connections, "dataflows": flows}))
    load(project.root / "flows.json").run()
    for name in sources:
        assert project.output(name).sort_by("id").select(list(FLAT)).to_pydict() == FLAT
