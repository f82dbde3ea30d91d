from collections.abc import Iterator

import pytest

from tests.support.mariadb import MariaDBServer
from tests.support.postgres import Database, PostgresServer


@pytest.fixture(scope="session")
def log_postgres() -> Iterator[PostgresServer]:
    with PostgresServer(logical=True, log_statements=True) as server:
        yield server


@pytest.fixture(scope="session")
def log_mariadb() -> Iterator[MariaDBServer]:
    with MariaDBServer(binlog=True) as server:
        yield server


@pytest.fixture
def log_database(log_postgres: PostgresServer) -> Iterator[Database]:
    """A fresh, empty database, whose slots are dropped afterwards."""
    database = log_postgres.create_database()
    yield database
    database.drop_slots()
