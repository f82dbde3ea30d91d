"""Reads from a SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from headrace.connectors.database.embedded import EmbeddedSource
from headrace.connectors.database.names import SourceQuery, TableName, no_table, pick
from headrace.connectors.database.overrides import by_column
from headrace.connectors.database.select import Statement
from headrace.connectors.database.source import Batches, DatabaseSnapshot, SourceRelation
from headrace.connectors.sqlite import decode
from headrace.connectors.sqlite.dialect import SQLiteDialect
from headrace.connectors.sqlite.file import (
    Declaration,
    SQLiteTable,
    open_for_reading,
    query_columns,
    table_columns,
    tables,
)
from headrace.connectors.sqlite.types import SQLiteColumn, column_of, converted_column, declared_type, inferred_column
from headrace.contract import ScanPlan, ScanRequest, Snapshot
from headrace.errors import Code, RunError
from headrace.filters import all_of, columns_of
from headrace.sql.quoting import quote_name

_SAMPLE_ROWS = 1000
_COUNTED_ROWS = 1_000_000


class SQLiteSource(EmbeddedSource[SQLiteColumn]):
    """A table, view or query of a SQLite file as a source."""

    dialect = "sqlite"
    speaks = SQLiteDialect

    def describe(self, *, sample: bool) -> SourceRelation[SQLiteColumn]:
        with self.errors(), closing(self.connect()) as connection:
            sql, table, declarations = self.find(connection)
            utf8 = connection.execute("PRAGMA encoding").fetchone()[0] == "UTF-8"
            overrides = by_column(self.types, (found.name for found in declarations))
            types = {found.name: _promised_type(found, table) for found in declarations}
            untyped = [name for name, kind in types.items() if kind is None and name not in overrides]
            stored = _stored_kinds(connection, sql, untyped, sample)

        def column(found: Declaration) -> SQLiteColumn:
            if found.name in overrides:
                return converted_column(found, overrides[found.name])
            if found.name in stored:
                return inferred_column(found, stored[found.name], utf8=utf8)
            return column_of(found, types[found.name], bytewise=bool(table and table.bytewise), utf8=utf8)

        return SourceRelation(sql, tuple(map(column, declarations)))

    def estimate(self, plan: ScanPlan) -> int | None:
        """The rows of a table, whatever the filters, and counted only as far as it could matter."""
        with self.errors(), closing(self.connect()) as connection:
            sql, table, _ = self.find(connection)
            if table is None or table.is_view:
                return plan.limit
            most = min(plan.limit or _COUNTED_ROWS, _COUNTED_ROWS)
            return int(connection.execute(f"SELECT count(*) FROM (SELECT 1 FROM {sql} LIMIT {most})").fetchone()[0])

    def open(self, *, track_commits: bool = False) -> Snapshot:
        with self.errors(), ExitStack() as stack:
            connection = stack.enter_context(closing(self.connect()))
            self.check_unchanged({found.name: found.declared for found in self.find(connection)[2]})
            stack.pop_all()
        return SQLiteSnapshot(self, connection)

    def connect(self) -> sqlite3.Connection:
        self.file.require()
        return open_for_reading(self.file, Code.UNREACHABLE)

    def find(self, connection: sqlite3.Connection) -> tuple[str, SQLiteTable | None, list[Declaration]]:
        """What follows FROM, the table or view if it is one, and the columns."""
        known = tables(connection)
        if isinstance(self.subject, SourceQuery):
            return self.subject.derived_table, None, query_columns(connection, self.subject.text)
        if (name := pick(self.subject.table, known)) is None:
            raise no_table(self.subject, str(self.file), (TableName(None, name) for name in known))
        return quote_name(name), known[name], table_columns(connection, name)

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            message = f"Could not read {self.subject} from {self.file}: {str(error)[:300]}."
            if "Could not decode to UTF-8" in message:
                hint = "Read that column as bytes: give the source `options: {types: {COLUMN: BLOB}}`."
                raise RunError(Code.BAD_VALUE, message, hint) from error
            if getattr(error, "sqlite_errorname", "SQLITE_ERROR") == "SQLITE_ERROR":
                hint = "A 'query' and a native filter are in SQLite's own SQL, and can only read."
                raise RunError(Code.QUERY_FAILED, message, hint) from error
            raise RunError(Code.READ_FAILED, message, "Check that it is a SQLite file, and can be read.") from error


class SQLiteSnapshot(DatabaseSnapshot[SQLiteColumn]):
    """A read-only transaction on a SQLite file."""

    source: SQLiteSource

    def __init__(self, source: SQLiteSource, connection: sqlite3.Connection) -> None:
        super().__init__(source)
        self.clock = datetime.now(UTC)
        self._connection = connection
        self._cursors: list[sqlite3.Cursor] = []

    def run(self, statement: Statement) -> Batches:
        with self.source.errors():
            self._cursors.append(cursor := self._connection.execute(statement.sql))
            yield from decode.batches(cursor, statement)

    def before_reading(self, request: ScanRequest) -> None:
        """Raise if a tested column has values of the wrong kind, on which SQLite's verdict means nothing.

        A column that is full of them shows in its first rows. A stray one is an error if it lets its row through.
        """
        tested = columns_of(all_of(request.filters)) | {key.column for key in request.order}
        tested |= columns_of(request.window.filter) if request.window else set()
        columns = [column for column in self.source.relation.columns if column.name in tested]
        if not columns:
            return
        first = ScanRequest(tuple(c.name for c in columns), native_filter=request.native_filter, limit=_SAMPLE_ROWS)
        checks = [self.source.select(first).statement()]
        if unseen := tuple(column for column in columns if column.equated and column.name not in request.columns):
            passing = replace(request, columns=tuple(column.name for column in unseen), distinct=False, probes=())
            odd = " OR ".join(column.sql(_oddity(column.type)) for column in unseen)
            checks.append(Statement(f"SELECT * FROM ({self.source.select(passing).rows()}) WHERE {odd}", unseen))
        for statement in checks:
            for _ in self.fetch(statement):
                pass

    def interrupt(self) -> None:
        with suppress(sqlite3.ProgrammingError):  # It is closed already.
            self._connection.interrupt()

    def close(self) -> None:
        # The file stays locked for as long as a statement is unfinished, even on a closed connection.
        while self._cursors:
            self._cursors.pop().close()
        self._connection.close()


def _promised_type(declaration: Declaration, table: SQLiteTable | None) -> pa.DataType | None:
    """Return the declared type, if any. In a view or a query, SQLite reports BLOB for a column that has none."""
    if declaration.declared == "BLOB" and (table is None or table.is_view):
        return None
    return declared_type(declaration.declared)


def _stored_kinds(connection: sqlite3.Connection, sql: str, names: list[str], sample: bool) -> dict[str, set[str]]:
    if not names:
        return {}
    rows = f"(SELECT * FROM {sql} LIMIT {_SAMPLE_ROWS})" if sample else sql
    kinds = ", ".join(f"group_concat(DISTINCT typeof({quote_name(name)}))" for name in names)
    found = connection.execute(f"SELECT {kinds} FROM {rows}").fetchone()
    return {name: set((text or "null").split(",")) - {"null"} for name, text in zip(names, found, strict=True)}


def _oddity(kind: pa.DataType) -> str:
    """A condition that holds at least for the values of the wrong kind."""
    if pa.types.is_boolean(kind):
        return "{} NOT IN (0, 1)"
    if pa.types.is_date(kind):
        return "{} IS NOT date({})"
    kinds = "'text'" if kind == pa.string() else "'integer'" if pa.types.is_integer(kind) else "'integer', 'real'"
    return f"typeof({{}}) NOT IN ({kinds}, 'null')"
