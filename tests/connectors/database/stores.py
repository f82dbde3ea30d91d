"""The three databases behind one face: plain SQL through their own drivers, and Headrace through the contract."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from uuid import uuid4

import duckdb
import pyarrow as pa
import pytest

from headrace.connectors import connector_class
from headrace.contract import LEDGER_SCHEMA, Mode, NewCheckpoint, ScanPlan, ScanRequest, Sink, Source, TableRef, Write
from headrace.errors import Code, HeadraceError
from tests.support.postgres import PASSWORD, Database


class Store:
    def __init__(self, kind: str, options: dict, root: Path) -> None:
        self.kind = kind
        self.options = options
        self.connector = connector_class(kind)(options, root)

    def sql(self, *statements: str) -> list[tuple]:
        """Run the statements, and return the rows of the last."""
        with closing(self.connect()) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def connect(self):
        raise NotImplementedError

    def case_blind_text(self) -> str:
        """A column type whose comparisons ignore case."""
        return "TEXT COLLATE nocase"

    def drop_index(self, name: str) -> None:
        self.sql(f"DROP INDEX {name}")

    def rows(self, table: str = "t") -> list[tuple]:
        return ordered(self.sql(f"SELECT * FROM {table}"))

    def tables(self) -> list[str]:
        sql = "SELECT table_name FROM information_schema.tables WHERE table_schema !~ 'pg_.*|information_schema'"
        if self.kind == "sqlite":
            sql = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
        return sorted(name for (name,) in self.sql(sql))

    def source(self, table: str | None = "t", *, query: str | None = None, **options) -> Source:
        return self.connector.source(TableRef(None if query else table, query=query, options=options))

    def sink(self, mode: str = "append", *, table: str = "t", **write) -> Sink:
        return self.connector.sink(TableRef(table), Write(Mode(mode), **write))

    def write(self, rows: pa.Table | dict, mode: str = "append", *, checkpoint=None, **write) -> int:
        with self.sink(mode, **write) as sink:
            sink.recover()
            return sink.commit([sink.stage(pa.table(rows).to_reader())], checkpoint)


class PostgresStore(Store):
    def __init__(self, database: Database) -> None:
        super().__init__("postgres", database.options, Path())
        self.database = database

    def connect(self):
        return self.database.connect(autocommit=True)

    def case_blind_text(self) -> str:
        if not self.sql("SELECT 1 FROM pg_collation WHERE collprovider = 'i'"):
            # This build has no ICU.
            self.sql("CREATE EXTENSION citext")
            return "citext"
        self.sql("CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
        return super().case_blind_text()

    def as_role(self, *statements: str) -> Store:
        """The database as a new role sees it, after `statements`. In those, `{role}` is its name."""
        role = f"role_{uuid4().hex[:8]}"
        self.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'", *(sql.format(role=role) for sql in statements))
        return Store("postgres", self.options | {"user": role}, Path())


class FileStore(Store):
    def __init__(self, kind: str, folder: Path) -> None:
        super().__init__(kind, {"path": f"shop.{kind}"}, folder)
        self.path = folder / f"shop.{kind}"

    def connect(self):
        return sqlite3.connect(self.path, isolation_level=None) if self.kind == "sqlite" else duckdb.connect(self.path)


def scan(source: Source, *filters, columns=None, **request) -> tuple[pa.Table, ScanPlan]:
    """What the database returns, with nothing applied afterwards."""
    schema = source.schema()
    columns = tuple(schema.names if columns is None else columns)
    plan = source.plan(ScanRequest(columns, filters, **request))
    with source.open() as snapshot:
        batches = [batch for split in snapshot.splits(plan) for batch in snapshot.read(split)]
    expected = [schema.field(name) for name in columns] + [(name, pa.bool_()) for name, _ in plan.request.probes]
    return pa.Table.from_batches(batches, pa.schema(expected)), plan


def column(source: Source, name: str, *filters, **request) -> list:
    return scan(source, *filters, columns=[name], **request)[0][name].to_pylist()


def in_duckdb(sql: str, **tables: pa.Table) -> pa.Table:
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        for name, rows in tables.items():
            connection.register("given", rows)
            connection.execute(f"CREATE TABLE {name} AS FROM given")
        return connection.sql(sql).to_arrow_table()


def ordered(rows) -> list:
    return sorted(rows, key=repr)


def checkpoint(expected: str | None, version: str, document: str | None = "{}", entries: int = 0) -> NewCheckpoint:
    return NewCheckpoint(expected, version, document, ledger(entries).to_reader)


def ledger(entries: int) -> pa.Table:
    rows = [["orders", 1, f"{n:032x}", '["2025-01-01"]', ""] for n in range(entries)]
    return pa.Table.from_pylist([dict(zip(LEDGER_SCHEMA.names, row, strict=True)) for row in rows], LEDGER_SCHEMA)


@contextmanager
def fails(code: Code, *words: str) -> Iterator[None]:
    with pytest.raises(HeadraceError) as caught:
        yield
    assert caught.value.diagnostics[0].code == code, str(caught.value)
    for word in words:
        assert word in str(caught.value)
