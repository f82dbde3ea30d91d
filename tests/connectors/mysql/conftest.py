import pytest


@pytest.fixture
def db(mariadb_server, project):
    """A fresh database, which is the project's catalog `shop`."""
    database = mariadb_server.create_database()
    project.catalog(shop={"type": "mysql", "url": database.url.replace(":", "+pymysql:", 1)})
    return database
