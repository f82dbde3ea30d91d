import pytest

from tests.connectors.database.stores import PostgresStore


@pytest.fixture
def store(pg) -> PostgresStore:
    return PostgresStore(pg)
