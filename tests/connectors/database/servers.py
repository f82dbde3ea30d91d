"""PostgreSQL and MySQL behind one face, for what only a server does."""

from pathlib import Path
from uuid import uuid4

from tests.connectors.database.stores import PostgresStore, Store
from tests.support.mariadb import HOST, PASSWORD, Database


class MySQLStore(Store):
    def __init__(self, database: Database) -> None:
        super().__init__("mysql", database.options, Path())
        self.database = database

    def sql(self, *statements: str) -> list[tuple]:
        return self.database.execute(*statements)

    def as_role(self, *statements: str) -> Store:
        """The database as a new user sees it, after `statements`. In those, `{role}` is its name."""
        user = f"user_{uuid4().hex[:8]}"
        role = f"{user}@'{HOST}'"
        self.sql(f"CREATE USER {role} IDENTIFIED BY '{PASSWORD}'", *(sql.format(role=role) for sql in statements))
        return Store("mysql", self.options | {"user": user}, Path())


def open_server(kind: str, fixture) -> PostgresStore | MySQLStore:
    """Return a new database. `fixture` gets one of pytest's fixtures by its name."""
    if kind == "postgres":
        return PostgresStore(fixture("postgres_server").create_database())
    return MySQLStore(fixture("mariadb_server").create_database())
