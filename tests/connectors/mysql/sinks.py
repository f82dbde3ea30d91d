"""A database of MySQL as a place to write to: plain SQL through the driver, and Headrace through the contract."""

from pathlib import Path
from uuid import uuid4

from tests.connectors.database.stores import Store
from tests.support.mariadb import HOST, PASSWORD, Database, global_setting


class MySQLSinks(Store):
    def __init__(self, database: Database, **options) -> None:
        super().__init__("mysql", database.sink_options | options, Path())
        self.database = database
        self.is_mariadb = database.server.name is None

    def sql(self, *statements: str) -> list[tuple]:
        return self.database.execute(*statements)

    def tables(self) -> list[str]:
        return sorted(name for (name,) in self.sql("SHOW TABLES"))

    def case_blind_text(self) -> str:
        return "TEXT COLLATE utf8mb4_general_ci"

    def drop_index(self, name: str) -> None:
        self.sql(f"DROP INDEX {name} ON t")

    def types(self, table: str = "t") -> dict[str, str]:
        return {row[0]: row[1] for row in self.sql(f"SHOW COLUMNS FROM {table}")}

    def with_options(self, **options) -> "MySQLSinks":
        return MySQLSinks(self.database, **options)

    def as_user(self, privileges: str) -> "MySQLSinks":
        """The database as a new user sees it, who has these privileges on it and no others."""
        user = f"user_{uuid4().hex[:8]}"
        self.sql(
            f"CREATE USER {user}@'{HOST}' IDENTIFIED BY '{PASSWORD}'",
            f"GRANT {privileges} ON {self.database.name}.* TO {user}@'{HOST}'",
        )
        return self.with_options(user=user)

    def configured(self, variable: str, value: str):
        return global_setting(self.sql, variable, value)
