import pytest

from tests.connectors.mysql.sinks import MySQLSinks


@pytest.fixture
def db(mariadb_server, project):
    """A fresh database, which is the project's catalog `shop`."""
    database = mariadb_server.create_database()
    project.catalog(shop={"type": "mysql", "url": database.url.replace(":", "+pymysql:", 1)})
    return database


@pytest.fixture
def store(mariadb_server):
    """A fresh database to write to."""
    return MySQLSinks(mariadb_server.create_database())


@pytest.fixture(params=["ON", "OFF"], ids=["load_data", "insert"])
def either_way(request, store):
    """The same, on a server that takes LOAD DATA LOCAL and on one that does not."""
    with store.configured("local_infile", request.param):
        yield store
