"""A dataflow's spelling of an API."""

import hmac
from datetime import UTC, datetime
from hashlib import sha256

import pyarrow as pa
import pytest

from headrace.connectors.rest_api import RestApiConnector
from headrace.contract import Hint, TableRef
from headrace.errors import Place, ProjectError
from headrace.spec.dataflows.api import api_catalog
from headrace.spec.documents import parse_yaml
from tests.connectors.rest_api.routes import paged


def catalog_of(connection, source):
    return api_catalog(parse_yaml(connection, Place("flows.yaml", 1)), parse_yaml(source, Place("flows.yaml", 20)))


def test_the_keys_reach_the_server(server, tmp_path):
    server.routes["/v1/items"] = paged()
    options, name = catalog_of(
        f"{{base_url: '{server.url}/v1', auth_type: api_key, api_key_header: Key, api_key_value: 007, page_size: 5}}",
        """
        endpoint: /items
        params: {kind: a}
        data_path: data
        pagination_type: cursor
        page_size: 20
        cursor_path: meta.after
        watermark_param_mapping: {at: since}
        watermark_to_param: until
        watermark_param_format: date
        """,
    )
    source = RestApiConnector(options, tmp_path).source(TableRef(name))
    start, end = ({"at": pa.scalar(datetime(2025, 1, day, 9, tzinfo=UTC))} for day in (5, 9))
    source.expect(Hint(watermarks=("at",), start=start, end=end))
    source.schema()
    first = {"kind": "a", "since": "2025-01-05", "until": "2025-01-10", "limit": "20"}
    assert [request.params for request in server.requests] == [first, first | {"cursor": "20"}]
    assert server.requests[0].headers["Key"] == "007"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("data_pth: data", "Did you mean 'data_path'"),
        ("auth_type: ntlm", "aws_sigv4"),
        ("cursor_path: next", "Add 'pagination_type'"),
    ],
)
def test_a_bad_key_is_told_with_its_line(line, said):
    with pytest.raises(ProjectError, match=rf"(?s)flows.yaml:21: .*{said}"):
        catalog_of("base_url: http://127.0.0.1", f"endpoint: /items\n{line}")


@pytest.mark.parametrize(
    ("mode", "repeated"), [("opaque", {}), ("repeat_query_bounds", {"since": "7"})], ids=["opaque", "bounds"]
)
def test_what_a_link_is_given(server, tmp_path, mode, repeated):
    server.routes["/"] = lambda request: {
        "data": [{"id": len(server.requests)}],
        "next": "page" not in request.params and "?page=2",
    }
    options, name = catalog_of(
        f"base_url: {server.url}",
        f"""
        params: {{kind: a}}
        data_path: data
        pagination_type: next_link
        next_link_bound_mode: {mode}
        range_param_mapping: {{id: {{lower: since, format: integer}}}}
        """,
    )
    source = RestApiConnector(options, tmp_path).source(TableRef(name))
    source.expect(Hint(watermarks=("id",), start={"id": pa.scalar(7)}))
    source.schema()
    assert [request.params for request in server.requests] == [{"kind": "a", "since": "7"}, {"page": "2", **repeated}]


def test_a_request_is_signed_as_aws_checks_it(server, tmp_path):
    server.routes["/a b"] = lambda _: [{"id": 1}]
    options, name = catalog_of(
        f"""
        base_url: {server.url}
        auth_type: aws_sigv4
        aws_region: eu-west-1
        aws_access_key_id: dummy
        aws_secret_access_key: dummy-secret
        """,
        "{endpoint: /a b, method: POST, params: {q: 'x y/ä'}, body: {n: 1}}",
    )
    RestApiConnector(options, tmp_path).source(TableRef(name)).schema()
    [request] = server.requests
    stated = dict(part.split("=") for part in request.headers["Authorization"].partition(" ")[2].split(", "))
    scope = f"{request.headers['X-Amz-Date'][:8]}/eu-west-1/execute-api/aws4_request"
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in stated["SignedHeaders"].split(";"))
    lines = ["POST", "/a%2520b", "q=x%20y%2F%C3%A4", headers, stated["SignedHeaders"], sha256(request.body).hexdigest()]
    text = ["AWS4-HMAC-SHA256", request.headers["X-Amz-Date"], scope, sha256("\n".join(lines).encode()).hexdigest()]
    key = b"AWS4dummy-secret"
    for part in (*scope.split("/"), "\n".join(text)):
        key = hmac.digest(key, part.encode(), "sha256")
    assert (stated["Credential"], stated["Signature"]) == (f"dummy/{scope}", key.hex())
