"""What Rivet's rest_api catalog takes. Expected rows are those that its plugin gave."""

import pyarrow as pa
import pytest

from headrace.errors import HeadraceError, RunError
from tests.support.api import Reply

ROWS = [{"id": 1}, {"id": 2}]


def catalog(project, server, **options):
    project.catalog(api={"type": "rest_api", "base_url": server.url, **options})


def test_a_source_with_no_table_reads_the_endpoint_or_the_path_of_its_name(project, server):
    server.routes |= {"/v2/people": lambda _: ROWS, "/posts": lambda _: ROWS}
    catalog(project, server, endpoints={"users": {"path": "/v2/people"}})
    project.write("sources/users.sql", "-- rivet:catalog: api\nSELECT id FROM __self WHERE id > 1")
    project.write("sources/posts.yaml", "catalog: api")
    project.write("sources/usres.yaml", "catalog: api")
    loaded = project.load()
    assert loaded.read("users").read_all().to_pylist() == ROWS[1:]
    assert loaded.read("posts").read_all().to_pylist() == ROWS
    with pytest.raises(RunError, match=r"(?s)/usres answered 404.*Did you mean 'users'"):
        loaded.read("usres")


NESTED = {"id": 1, "a": {"b": {"c": {"d": "ä", "e": [1.5, None]}, "n": 2}}, "tags": ["x", {"y": True}], "no": {}}


def test_objects_are_flattened_to_a_depth_that_is_set(project, server):
    server.routes["*"] = lambda _: [NESTED]
    project.write("rivet.yaml", "profiles: profiles.yaml")
    project.catalog(plain={"type": "rest_api", "base_url": server.url})
    catalog(project, server, max_flatten_depth=3)
    project.source("three", "api")
    project.source("one", "api", options={"max_flatten_depth": 1})
    project.source("unset", "plain")
    project.sink("stored", "unset")
    loaded, deepest, tags = project.load(), '{"d": "\\u00e4", "e": [1.5, null]}', '["x", {"y": true}]'
    assert loaded.read("three").read_all().to_pylist() == [{"id": 1, "a.b.c": deepest, "a.b.n": 2, "tags": tags}]
    assert loaded.read("one").read_all()["a"].to_pylist() == [f'{{"b": {{"c": {deepest}, "n": 2}}}}']
    notices = [found for found in loaded.run("stored").diagnostics if found.severity == "notice"]
    assert ["max_flatten_depth: 3" in found.hint for found in notices] == [True]


def test_pages_of_csv(project, server):
    pages = [b'\xef\xbb\xbfid,zip,ok,note\r\n1,01234,True,"a,""b""\nc"\r\n2,56789,false,\r\n', b"id,zip,ok,note\n"]
    server.routes["/items"] = lambda request: Reply(body=[pages[int(request.params["page"]) - 1]])
    server.routes["/json"] = lambda _: {"error": "no"}
    catalog(project, server, response_format="csv")
    paged = {"pagination": {"strategy": "page_number"}}
    project.source("items", "api", options=paged)
    schema = {"id": "int64", "zip": "large_utf8", "ok": "bool", "note": "utf8"}
    project.source("declared", "api", "items", options=paged | {"schema": schema})
    project.source("json", "api")
    loaded = project.load()
    expected = {"id": [1, 2], "zip": ["01234", "56789"], "ok": [True, False], "note": ['a,"b"\nc', None]}
    assert [loaded.read(name).read_all().to_pydict() for name in ("items", "declared")] == [expected] * 2
    with pytest.raises(RunError, match="other than CSV"):
        loaded.read("json")


def test_types_in_arrows_names(declare):
    kinds = [pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.date32(), pa.decimal128(9, 2), pa.list_(pa.float64())]
    schema = {f"c{number}": str(kind) for number, kind in enumerate(kinds)}
    assert declare(lambda _: [], {"schema": schema}).read("items").schema.types == kinds


def test_a_credential_falls_back_on_the_environment(declare, server, monkeypatch):
    monkeypatch.setenv("REST_API_TOKEN", "from-the-environment")
    for options in ({"auth": "bearer"}, {"auth": "bearer", "token": "own"}, {"rate_limit": {"max_retries": 1}}):
        declare(lambda _: ROWS, catalog=options).read("items")
    sent = [request.headers["Authorization"] for request in server.requests]
    assert sent == ["Bearer from-the-environment", "Bearer own", None]


def test_an_endpoint_as_a_sink_fails_alone(project, server):
    server.routes["/items"] = lambda _: ROWS
    catalog(project, server, endpoints={"up": {"path": "/up", "method": "PUT", "write_method": "PUT", "batch_size": 9}})
    project.source("items", "api")
    project.sink("stored", "items")
    project.write("sinks/sent.yaml", "{catalog: api, table: up, upstream: items}")
    with pytest.raises(HeadraceError, match="lacks writing to an API"):
        project.load().run()
    assert project.output("stored").to_pylist() == ROWS
    assert [request.method for request in server.requests] == ["GET"]
