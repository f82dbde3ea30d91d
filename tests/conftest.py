from collections.abc import Iterator

import pytest

from tests.support.postgres import Database, PostgresServer
from tests.support.projects import ProjectFiles
from tests.support.stores import STORES, open_store


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[PostgresServer]:
    with PostgresServer(log_statements=True) as server:
        yield server


@pytest.fixture
def pg(postgres_server: PostgresServer) -> Database:
    """A fresh, empty database."""
    return postgres_server.create_database()


@pytest.fixture(params=STORES)
def store(request, tmp_path):
    return open_store(request.param, tmp_path, request)


@pytest.fixture
def project(tmp_path) -> ProjectFiles:
    return ProjectFiles(tmp_path / "project")
