from collections.abc import Iterator

import pytest

from tests.support.postgres import Database, PostgresServer


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[PostgresServer]:
    with PostgresServer(log_statements=True) as server:
        yield server


@pytest.fixture
def pg(postgres_server: PostgresServer) -> Database:
    """A fresh, empty database."""
    return postgres_server.create_database()
