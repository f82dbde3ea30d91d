import pytest

from tests.connectors.database.stores import FileStore, PostgresStore, Store

KINDS = ["postgres", "sqlite", "duckdb"]


@pytest.fixture(params=KINDS)
def store(request, tmp_path) -> Store:
    if request.param == "postgres":
        return PostgresStore(request.getfixturevalue("pg"))
    return FileStore(request.param, tmp_path)


@pytest.fixture(params=KINDS, scope="module")
def shared_store(request, tmp_path_factory) -> Store:
    """One database for all the tests of a module."""
    if request.param == "postgres":
        return PostgresStore(request.getfixturevalue("postgres_server").create_database())
    return FileStore(request.param, tmp_path_factory.mktemp(request.param))
