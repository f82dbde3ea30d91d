"""A dataflow's spelling of an API."""

from datetime import UTC, datetime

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
        ("auth_type: aws_sigv4", "aws_sigv4"),
        ("cursor_path: next", "Add 'pagination_type'"),
    ],
)
def test_a_bad_key_is_told_with_its_line(line, said):
    with pytest.raises(ProjectError, match=rf"(?s)flows.yaml:21: .*{said}"):
        catalog_of("base_url: http://127.0.0.1", f"endpoint: /items\n{line}")
