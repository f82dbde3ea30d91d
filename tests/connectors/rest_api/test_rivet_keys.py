"""What Rivet's rest_api catalog takes. Expected rows are those that its plugin gave."""

import pytest

from headrace.errors import RunError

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
