"""Reads from a DuckDB file."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection

from headrace.batches import BATCH_ROWS, rows_within
from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.dialect import LONG_LIST, Sql, SqlDialect, SqlFilter, sql_of
from headrace.connectors.database.embedded import EmbeddedSource
from headrace.connectors.database.names import SourceQuery, TableName, no_table
from headrace.connectors.database.select import Statement
from headrace.connectors.database.source import Batches, DatabaseSnapshot, SourceRelation
from headrace.connectors.database.text import convert, parse
from headrace.connectors.duckdb.file import explain, find_table, open_file, stream, tables
from headrace.connectors.duckdb.types import columns_of
from headrace.contract import ScanPlan, Snapshot
from headrace.engines.duckdb.database import connect
from headrace.errors import Code, RunError
from headrace.filters import And, Filter, Or
from headrace.sql.quoting import quote_name, quote_text

_SAMPLE_ROWS = 8


class DuckDBDialect(SqlDialect[SqlColumn]):
    """Writes filters in the forms that DuckDB plans quickly."""

    def condition(self, tree: Filter) -> SqlFilter:
        """Spell a filter. IS TRUE hides the ANDs of a long OR, over which the optimizer takes quadratic time."""
        found = super().condition(tree)
        if not isinstance(found.tree, Or) or len(found.tree.parts) < LONG_LIST:
            return found
        parts = [Sql(f"({sql_of(part)}) IS TRUE") if isinstance(part, And) else part for part in found.tree.parts]
        return SqlFilter(Or(tuple(parts)), found.doubt)

    def member(self, subject: str, values: pa.Array, negated: bool) -> str:
        """Spell IN. A long list goes as one constant, which is parsed far faster, and is joined by hash."""
        if len(values) < LONG_LIST:
            return super().member(subject, values, negated)
        with connect() as connection:
            (kind,) = connection.from_arrow(pa.table({"value": values[:0]})).types
        texts = quote_text(json.dumps(values.cast(pa.string()).to_pylist(), ensure_ascii=False))
        items = f"SELECT CAST(unnest(from_json({texts}, '[\"VARCHAR\"]')) AS {kind})"
        return f"{subject} {'NOT ' if negated else ''}IN ({items})"


class DuckDBSource(EmbeddedSource[SqlColumn]):
    """A table, view or query of a DuckDB file as a source."""

    dialect = "duckdb"
    speaks = DuckDBDialect

    def describe(self, *, sample: bool) -> SourceRelation[SqlColumn]:
        with self.errors(), self._connect() as connection:
            return self._find(connection)

    def estimate(self, plan: ScanPlan) -> int | None:
        """The rows of a table, whatever the filters."""
        if isinstance(self.subject, SourceQuery):
            return plan.limit
        with self.errors(), self._connect() as connection:
            table = find_table(tables(connection), self.subject)
        bounds = (table.rows if table else None, plan.limit)
        return min((rows for rows in bounds if rows is not None), default=None)

    def open(self, *, track_commits: bool = False) -> Snapshot:
        with self.errors(), ExitStack() as stack:
            connection = stack.enter_context(self._connect())
            self.check_unchanged({column.name: column.declared for column in self._find(connection).columns})
            snapshot = DuckDBSnapshot(self, connection)
            stack.pop_all()
        return snapshot

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn the driver's errors into Headrace's. One in the middle of a result comes from Arrow."""
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            message = f"Could not read {self.subject} from {self.file}: {explain(error)}"
            if "Conversion Error" in message:
                hint = "If a column has more than 38 digits, give the source `options: {types: {COLUMN: VARCHAR}}`."
                raise RunError(Code.BAD_VALUE, message, hint) from error
            if "IO Error" in message:
                raise RunError(Code.READ_FAILED, message, "Check that it is a DuckDB file, and can be read.") from error
            hint = "A 'query' and a native filter are in DuckDB's SQL, and can only read."
            raise RunError(Code.QUERY_FAILED, message, hint) from error

    def _connect(self) -> DuckDBPyConnection:
        self.file.require()
        return open_file(self.file, read_only=True, locked=Code.UNREACHABLE)

    def _find(self, connection: DuckDBPyConnection) -> SourceRelation[SqlColumn]:
        if isinstance(self.subject, SourceQuery):
            sql, bytewise = self.subject.derived_table, False
        elif table := find_table(tables(connection), self.subject):
            sql, bytewise = table.sql, table.bytewise
        else:
            known = [TableName(None if t.namespace == "main" else t.namespace, t.name) for t in tables(connection)]
            raise no_table(self.subject, str(self.file), known)
        return SourceRelation(sql, tuple(columns_of(connection, sql, self.types, bytewise=bytewise)))


class DuckDBSnapshot(DatabaseSnapshot[SqlColumn]):
    """A read-only transaction on a DuckDB file."""

    source: DuckDBSource

    def __init__(self, source: DuckDBSource, connection: DuckDBPyConnection) -> None:
        super().__init__(source)
        self._connection = connection
        self._reader: pa.RecordBatchReader | None = None
        self.clock = connection.sql("SELECT now()").to_arrow_table()[0].cast(pa.timestamp("us", "UTC"))[0].as_py()
        table = None if isinstance(source.subject, SourceQuery) else find_table(tables(connection), source.subject)
        self._is_table = table is not None and table.rows is not None
        if table and self._is_table:
            # DuckDB counts a table from its metadata.
            ((self.meter.rows_total,),) = connection.sql(f"SELECT count(*) FROM {table.sql}").fetchall()

    def run(self, statement: Statement) -> Batches:
        with self.source.errors():
            self._end_read()
            self._reader = stream(self._connection, statement.sql, self._batch_rows(statement))
            for batch in self._reader:
                columns = list(map(_typed, statement.columns, batch.columns))
                yield pa.RecordBatch.from_arrays(columns, schema=statement.schema)

    def interrupt(self) -> None:
        with suppress(duckdb.ConnectionException):  # It is closed already.
            self._connection.interrupt()

    def close(self) -> None:
        self._end_read()
        self._connection.close()

    def _batch_rows(self, statement: Statement) -> int:
        """Choose the rows of a batch from the width of a table's first rows. A query is not run twice for that."""
        names = [column.name for column in statement.columns if not pa.types.is_primitive(column.type)]
        if not names or not self._is_table:
            return BATCH_ROWS
        lengths = " + ".join(f"coalesce(strlen(CAST({quote_name(name)} AS VARCHAR)), 0)" for name in names)
        sample = f"SELECT {lengths} FROM {self.source.relation.sql} LIMIT {_SAMPLE_ROWS}"
        sizes = [size for (size,) in self._connection.sql(sample).fetchall()]
        return rows_within(sum(sizes), len(sizes))

    def _end_read(self) -> None:
        """Close an unfinished result, which would keep the connection busy and the file open."""
        if self._reader is not None:
            self._reader.close()
            self._reader = None


def _typed(column: SqlColumn, values: pa.Array) -> pa.Array:
    if values.type == column.type:
        return values
    if values.type == pa.string():
        return convert(column, values, partial(parse, kind=column.type))
    return values.cast(column.type)
