"""Reads an endpoint through its connector alone, which is many times quicker than a run."""

from pathlib import Path

from headrace.connectors.records.source import Fetch
from headrace.connectors.rest_api import RestApiConnector
from headrace.contract import Hint, TableRef


def walked(server, route, endpoint=None, hint=None, **catalog):
    """Return the rows of /items, which `route` serves, and the warnings of the read as text."""
    server.routes["/items"] = route
    server.requests.clear()
    options = {"base_url": server.url, "retry_delay": 0, "endpoints": {"items": {"path": "/items", **(endpoint or {})}}}
    source = RestApiConnector(options | catalog, Path()).source(TableRef("items"))
    fetch = Fetch(lambda: None)
    kept = source.read_ahead(hint or Hint(), fetch)
    return kept.reader().read_all().to_pylist() if kept.rows else [], "\n".join(map(str, fetch.warnings))
