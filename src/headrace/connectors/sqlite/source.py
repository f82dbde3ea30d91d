"""Reads from a SQLite file."""

import sqlite3
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from headrace.connectors.database.embedded import EmbeddedSource
from headrace.connectors.database.names import SourceQuery, TableName, no_table, pick
from headrace.connectors.database.overrides import by_column
from headrace.connectors.database.select import Batches, Statement
from headrace.connectors.database.source import DatabaseSnapshot, SourceRelation
from headrace.connectors.sqlite.decode import read_rows
from headrace.connectors.sqlite.dialect import SQLiteDialect
from headrace.connectors.sqlite.file import primary_key, query_columns, table_columns, tables
from headrace.connectors.sqlite.types import SQLiteColumn, column_of, converted_column, declared_type, inferred_column
from headrace.contract import ScanPlan, ScanRequest
from headrace.errors import Code
from headrace.filters import all_of, columns_of
from headrace.sql.quoting import quote_name

_SAMPLE_ROWS = 1000
_COUNTED_ROWS = 1_000_000


class SQLiteSnapshot(DatabaseSnapshot[SQLiteColumn]):
    """A read-only transaction on a SQLite file."""

    source: "SQLiteSource"
    _cursors: tuple[sqlite3.Cursor, ...] = ()

    def begin(self, track_commits: bool) -> None:
        self.source.check_unchanged({found.name: found.declared for found in self.source.find(self.connection)[2]})
        self.clock = datetime.now(UTC)

    def run(self, statement: Statement) -> Batches:
        self._cursors += (self.connection.execute(statement.sql),)
        yield from read_rows(self._cursors[-1], statement)

    def before_reading(self, request: ScanRequest) -> None:
        """Raise if a tested column has values of the wrong kind, on which SQLite's verdict means nothing.

        A column that is full of them shows in its first rows. A stray one is an error if it lets its row through.
        """
        tested = columns_of(all_of(request.filters)) | {key.column for key in request.order}
        tested |= columns_of(request.window.filter) if request.window else set()
        columns = [column for column in self.relation.columns if column.name in tested]
        if not columns:
            return
        first = ScanRequest(tuple(c.name for c in columns), native_filter=request.native_filter, limit=_SAMPLE_ROWS)
        checks = [self.source.select(first).statement()]
        if unseen := tuple(column for column in columns if column.equated and column.name not in request.columns):
            passing = replace(request, columns=tuple(column.name for column in unseen), distinct=False, probes=())
            odd = " OR ".join(column.sql(oddity(column.type)) for column in unseen)
            checks.append(Statement(f"SELECT * FROM ({self.source.select(passing).rows()}) WHERE {odd}", unseen))
        for statement in checks:
            for _ in self.fetch(statement):
                pass

    def stop(self) -> None:
        # The file stays locked for as long as a statement is unfinished, even on a closed connection.
        for cursor in self._cursors:
            cursor.close()
        self._cursors = ()


class SQLiteSource(EmbeddedSource[SQLiteColumn]):
    """A table, view or query of a SQLite file as a source."""

    dialect = "sqlite"
    speaks = SQLiteDialect
    snapshot_class = SQLiteSnapshot
    driver_errors = (sqlite3.Error,)

    def describe(self, *, sample: bool) -> SourceRelation[SQLiteColumn]:
        with self.looking() as connection:
            sql, (is_table, bytewise), declarations = self.find(connection)
            utf8 = connection.execute("PRAGMA encoding").fetchone()[0] == "UTF-8"
            overrides = by_column(self.types, (found.name for found in declarations))
            # In a view or a query, SQLite reports BLOB for a column that has no declared type.
            types = {c.name: declared_type(c.declared) for c in declarations if is_table or c.declared != "BLOB"}
            untyped = [c.name for c in declarations if types.get(c.name) is None and c.name not in overrides]
            stored = stored_kinds(connection, sql, untyped, sample)
            key = primary_key(connection, self.subject.table) if isinstance(self.subject, TableName) else []

        def column(found: SQLiteColumn) -> SQLiteColumn:
            if found.name in overrides:
                return converted_column(found, overrides[found.name])
            if found.name in stored:
                return inferred_column(found, stored[found.name], utf8=utf8)
            return column_of(found, types[found.name], bytewise=bytewise, utf8=utf8)

        columns = tuple(map(column, declarations))
        # Several texts spell one date or time, and a column of mixed kinds reads 1 and '1' alike.
        distinct = {found.name for found in columns if found.equated and not pa.types.is_temporal(found.type)}
        return SourceRelation(sql, columns, tuple(key) if distinct.issuperset(key) else ())

    def estimate(self, plan: ScanPlan) -> int | None:
        """The rows of a table, whatever the filters, and counted only as far as it could matter."""
        with self.looking() as connection:
            sql, (is_table, _), _ = self.find(connection)
            if not is_table:
                return plan.limit
            most = plan.limit or _COUNTED_ROWS
            return int(connection.execute(f"SELECT count(*) FROM (SELECT 1 FROM {sql} LIMIT {most})").fetchone()[0])

    def find(self, connection: sqlite3.Connection) -> tuple[str, list[bool], list[SQLiteColumn]]:
        """What follows FROM, what `tables` says of it, and the columns."""
        known = tables(connection)
        if isinstance(self.subject, SourceQuery):
            return self.subject.derived_table, [False, False], query_columns(connection, self.subject.text)
        if (name := pick(self.subject.table, known)) is None:
            raise no_table(self.subject, str(self.store), (TableName(None, name) for name in known))
        return quote_name(name), known[name], table_columns(connection, name)

    def diagnose(self, error: Exception, connection: object) -> tuple[Code, str, str]:
        if "Could not decode to UTF-8" in (cause := f"{str(error)[:300]}."):
            hint = "Read that column as bytes: give the source `options: {types: {COLUMN: BLOB}}`."
            return Code.BAD_VALUE, cause, hint
        if getattr(error, "sqlite_errorname", "SQLITE_ERROR") == "SQLITE_ERROR":
            return Code.QUERY_FAILED, cause, "A 'query' and a native filter are in SQLite's own SQL, and can only read."
        return Code.READ_FAILED, cause, "Check that it is a SQLite file, and can be read."


def stored_kinds(connection: sqlite3.Connection, sql: str, names: list[str], sample: bool) -> dict[str, set[str]]:
    if not names:
        return {}
    rows = f"(SELECT * FROM {sql} LIMIT {_SAMPLE_ROWS})" if sample else sql
    kinds = ", ".join(f"group_concat(DISTINCT typeof({quote_name(name)}))" for name in names)
    found = connection.execute(f"SELECT {kinds} FROM {rows}").fetchone()
    return {name: set((text or "null").split(",")) - {"null"} for name, text in zip(names, found, strict=True)}


def oddity(kind: pa.DataType) -> str:
    """A condition that holds at least for the values of the wrong kind."""
    if pa.types.is_boolean(kind):
        return "{} NOT IN (0, 1)"
    if pa.types.is_date(kind):
        return "{} IS NOT date({})"
    kinds = "'text'" if kind == pa.string() else "'integer'" if pa.types.is_integer(kind) else "'integer', 'real'"
    return f"typeof({{}}) NOT IN ({kinds}, 'null')"
