from collections.abc import Iterator

import pytest

from tests.support.mariadb import MariaDBServer


@pytest.fixture(scope="session")
def log_mariadb() -> Iterator[MariaDBServer]:
    with MariaDBServer(binlog=True) as server:
        yield server
