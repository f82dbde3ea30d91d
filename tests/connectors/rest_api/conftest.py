import pytest

from tests.support.api import ApiServer
from tests.support.tracker import Tracker


@pytest.fixture
def server():
    with ApiServer() as running:
        yield running


@pytest.fixture
def other_server():
    with ApiServer() as running:
        yield running


@pytest.fixture
def declare(project, server):
    """Declares the source `items` on the endpoint /items, which `route` serves, and loads the project."""

    def declared(route, endpoint=None, catalog=None, **source):
        server.routes["/items"] = route
        endpoints = {"items": {"path": "/items", **(endpoint or {})}}
        options = {"base_url": server.url, "retry_delay": 0, "max_retries": 2, "endpoints": endpoints}
        project.catalog(api={"type": "rest_api", **options, **(catalog or {})})
        project.source("items", "api", **source)
        project.sink("stored", "items", write_strategy="replace")
        return project.load()

    return declared


@pytest.fixture
def tracker(server):
    return Tracker(server)
