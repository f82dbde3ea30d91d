from contextlib import ExitStack

import pytest

from tests.mirrors.mirrored import Mirrored
from tests.mirrors.targets import open_target


@pytest.fixture
def mirrored(project, request):
    """Makes a mirror from a new database of a dialect into a kind of sink. The test has the marks of their servers."""
    with ExitStack() as stack:

        def make(dialect: str = "postgres", sink: str = "sqlite") -> Mirrored:
            if dialect == "postgres":
                database = request.getfixturevalue("pg")
                connection = database.connect(autocommit=True)
                connection.prepare_threshold = None
            else:
                database = request.getfixturevalue("mariadb_server").create_database()
                connection = database.connect()
            server = request.getfixturevalue("pg") if sink == "postgres" else None
            if sink == "mysql":
                server = request.getfixturevalue("mariadb_server").create_database()
            target = open_target(sink, project.root, server)
            return Mirrored(project, dialect, database, stack.enter_context(connection), target)

        yield make


@pytest.fixture(params=["postgres", "mysql"])
def dialect(request) -> str:
    return request.param
