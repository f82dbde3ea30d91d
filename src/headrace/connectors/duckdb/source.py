"""Reads from a DuckDB file."""

import json
from dataclasses import replace

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection

from headrace.batches import BATCH_BYTES, BATCH_ROWS, evened, rows_within
from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.dialect import Sql, SqlDialect, SqlFilter, sql_of
from headrace.connectors.database.embedded import EmbeddedSource
from headrace.connectors.database.names import SourceQuery, TableName, no_table, qualified
from headrace.connectors.database.select import Batches, Statement
from headrace.connectors.database.source import DatabaseSnapshot, SourceRelation
from headrace.connectors.database.text import convert
from headrace.connectors.duckdb.cache import in_flat_memory
from headrace.connectors.duckdb.catalog import DuckDBTable, find_table, tables
from headrace.connectors.duckdb.file import explain
from headrace.connectors.duckdb.types import columns_of
from headrace.contract import ScanPlan
from headrace.errors import Code
from headrace.filters import And, Filter, Or
from headrace.sql.database import cursor
from headrace.sql.quoting import quote_name, quote_text

_SAMPLE_ROWS = 8
_PIECES_A_BATCH = 8
"""Scattered rows come from many blocks. Between the pieces of their batch, the cache can be emptied."""
_KEYS = """
SELECT database_name, schema_name, table_name, constraint_column_names FROM duckdb_constraints()
WHERE constraint_type = 'PRIMARY KEY'
"""


class DuckDBDialect(SqlDialect[SqlColumn]):
    """Writes filters in the forms that DuckDB plans quickly."""

    def condition(self, tree: Filter) -> SqlFilter:
        """Spell a filter. IS TRUE hides the ANDs of a long OR, over which the optimizer takes quadratic time."""
        found = super().condition(tree)
        if not isinstance(found.tree, Or) or len(found.tree.parts) < self.long_list:
            return found
        parts = [Sql(f"({sql_of(part)}) IS TRUE") if isinstance(part, And) else part for part in found.tree.parts]
        return SqlFilter(Or(tuple(parts)), found.doubt)

    def member(self, subject: str, values: pa.Array, negated: bool) -> str:
        """Spell IN. A long list goes as one constant, which is parsed far faster, and is joined by hash."""
        if len(values) < self.long_list:
            return super().member(subject, values, negated)
        with cursor() as connection:
            (kind,) = connection.from_arrow(pa.table({"value": values[:0]})).types
        texts = quote_text(json.dumps(values.cast(pa.string()).to_pylist(), ensure_ascii=False))
        items = f"SELECT CAST(unnest(from_json({texts}, '[\"VARCHAR\"]')) AS {kind})"
        return f"{subject} {'NOT ' if negated else ''}IN ({items})"


class DuckDBSnapshot(DatabaseSnapshot[SqlColumn]):
    """A read-only transaction on a DuckDB file."""

    source: "DuckDBSource"
    _reader: pa.RecordBatchReader | None = None

    def begin(self, track_commits: bool) -> None:
        connection, source = self.connection, self.source
        source.check_unchanged({column.name: column.declared for column in source.find(connection).columns})
        self.clock = connection.sql("SELECT now()").to_arrow_table()[0].cast(pa.timestamp("us", "UTC"))[0].as_py()
        table = source.look_up(connection)
        self._is_table = table is not None and table.rows is not None
        if table and self._is_table:
            # DuckDB counts a table from its metadata.
            ((self.meter.rows_total,),) = connection.sql(f"SELECT count(*) FROM {table.sql}").fetchall()

    def run(self, statement: Statement) -> Batches:
        self.stop()
        piece_rows = -(-self._batch_rows(statement) // _PIECES_A_BATCH)
        self._reader = self.connection.sql(statement.sql).to_arrow_reader(piece_rows)
        for batch in evened(in_flat_memory(self.connection, self._reader), BATCH_BYTES // 2):
            yield statement.batch(batch.columns, _typed)

    def _batch_rows(self, statement: Statement) -> int:
        """Choose the rows of a batch from the width of a table's first rows. A query is not run twice for that."""
        names = [column.name for column in statement.columns if not pa.types.is_primitive(column.type)]
        if not names or not self._is_table:
            return BATCH_ROWS
        lengths = " + ".join(f"coalesce(strlen(CAST({quote_name(name)} AS VARCHAR)), 0)" for name in names)
        sample = f"SELECT {lengths} FROM {self.relation.sql} LIMIT {_SAMPLE_ROWS}"
        sizes = [size for (size,) in self.connection.sql(sample).fetchall()]
        return rows_within(sum(sizes), len(sizes))

    def stop(self) -> None:
        """Close an unfinished result, which would keep the connection busy and the file open."""
        if self._reader is not None:
            self._reader.close()
            self._reader = None


class DuckDBSource(EmbeddedSource[SqlColumn]):
    """A table, view or query of a DuckDB file as a source."""

    dialect = "duckdb"
    speaks = DuckDBDialect
    snapshot_class: type[DuckDBSnapshot] = DuckDBSnapshot
    # An error in the middle of a result comes from Arrow.
    driver_errors = (duckdb.Error, pa.ArrowException, OSError)

    def describe(self, *, sample: bool) -> SourceRelation[SqlColumn]:
        with self.looking() as connection:
            relation = self.find(connection)
            if isinstance(self.subject, SourceQuery):
                return relation
            keys = connection.execute(_KEYS).fetchall()
        return replace(relation, key=next((tuple(key) for *name, key in keys if qualified(*name) == relation.sql), ()))

    def estimate(self, plan: ScanPlan) -> int | None:
        """The rows of a table, whatever the filters."""
        if isinstance(self.subject, SourceQuery):
            return plan.limit
        with self.looking() as connection:
            table = self.look_up(connection)
        bounds = (table.rows if table else None, plan.limit)
        return min((rows for rows in bounds if rows is not None), default=None)

    def diagnose(self, error: Exception, connection: object) -> tuple[Code, str, str]:
        if "Conversion Error" in (cause := explain(error)):
            hint = "If a column has more than 38 digits, give the source `options: {types: {COLUMN: VARCHAR}}`."
            return Code.BAD_VALUE, cause, hint
        if "IO Error" in cause:
            return Code.READ_FAILED, cause, "Check that it is a DuckDB file, and can be read."
        return Code.QUERY_FAILED, cause, "A 'query' and a native filter are in DuckDB's SQL, and can only read."

    def look_up(self, connection: DuckDBPyConnection) -> DuckDBTable | None:
        """Return the source's table or view; None if it is missing, or the source is a query."""
        return None if isinstance(self.subject, SourceQuery) else find_table(tables(connection), self.subject)

    def find(self, connection: DuckDBPyConnection) -> SourceRelation[SqlColumn]:
        if isinstance(self.subject, SourceQuery):
            sql, bytewise = self.subject.derived_table, False
        elif table := self.look_up(connection):
            sql, bytewise = table.sql, table.bytewise
        else:
            known = [TableName(None if t.namespace == "main" else t.namespace, t.name) for t in tables(connection)]
            raise no_table(self.subject, str(self.store), known)
        return SourceRelation(sql, tuple(columns_of(connection, sql, self.types, bytewise=bytewise)))


def _typed(column: SqlColumn, values: pa.Array) -> pa.Array:
    if values.type == column.type:
        return values
    return convert(column, values) if values.type == pa.string() else values.cast(column.type)
