"""Asks DuckDB for types, for constants, and for the columns that a query uses, without reading a row."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from headrace.contract.engine import BindError, Column
from headrace.engines.duckdb.database import Database
from headrace.sql.macros import define_macros
from headrace.sql.quoting import quote_name, quote_text, typed_error, typed_null

_MARKER = re.compile(r"headrace column (\d+)")


class DuckDBBinder:
    """Binds queries over views that stand for the joints. No query is ever run on them."""

    def __init__(self, database: Database) -> None:
        self._connection = database.connection()
        self._connection.execute("SET SESSION errors_as_json = true")
        self._constants: dict[tuple[str | None, ...], pa.Array] = {}
        self._marked_tables: dict[str, tuple[Column, ...]] = {}
        self._marked: list[tuple[str, str]] = []
        self._types: dict[bytes, str] = {}
        """By a field without its name, DuckDB's type."""
        self._kept_types: dict[str | None, bool] = {None: False}
        self._deferred: dict[str, str] = {}
        """The views that no query has needed yet."""

    def columns(self, schema: pa.Schema) -> list[Column]:
        fields = [pa.schema([field.with_name("")]).serialize().to_pybytes() for field in schema]
        if not self._types.keys() >= set(fields):
            with _translated(""):
                relation = self._connection.from_arrow(pa.RecordBatchReader.from_batches(schema, []))
            self._types.update(zip(fields, map(str, relation.types), strict=True))
        return [Column(name, self._types[field]) for name, field in zip(schema.names, fields, strict=True)]

    def keeps(self, columns: Sequence[Column]) -> bool:
        if unknown := list({column.type for column in columns} - self._kept_types.keys()):
            try:
                described = self._connection.execute(f"DESCRIBE SELECT {', '.join(map(typed_null, unknown))}")
            except duckdb.Error:
                return False  # The query that uses them tells why.
            for kind, (_, found, *_) in zip(unknown, described.fetchall(), strict=True):
                # A view may give the type of NULL another.
                self._kept_types[kind] = found == kind and '"NULL"' not in found
        return all(self._kept_types[column.type] and column.name and column.name.isprintable() for column in columns)

    def define(self, name: str, columns: Sequence[Column]) -> None:
        outputs = (f"{typed_null(column.type)} AS {quote_name(column.name)}" for column in columns)
        sql = f"SELECT {', '.join(outputs)} WHERE false"
        if columns and self.keeps(columns):
            self._deferred[name] = sql
        else:
            self._create_view(name, sql)

    def _create_deferred(self) -> None:
        for name, sql in list(self._deferred.items()):
            self._create_view(name, sql)

    def _mark(self, name: str, columns: Sequence[Column]) -> None:
        """Define a table whose columns are calls of `error()`, each with a number of its own."""
        if self._marked_tables.get(name) == tuple(columns):
            return
        outputs = []
        for column in columns:
            marker = typed_error(column.type, f"headrace column {len(self._marked)}")
            outputs.append(f"{marker} AS {quote_name(column.name)}")
            self._marked.append((name, column.name))
        self._create_view(name, f"SELECT {', '.join(outputs)} FROM range(1000)")
        self._marked_tables[name] = tuple(columns)

    def _create_view(self, name: str, sql: str) -> None:
        self._marked_tables.pop(name, None)
        self._deferred.pop(name, None)
        define_macros(self._connection, sql)
        with _translated(""):
            self._connection.execute(f"CREATE OR REPLACE TEMP VIEW {quote_name(name)} AS {sql}")

    def columns_used(
        self, sql: str, tables: Mapping[str, Sequence[Column]], views: Sequence[tuple[str, str]] = ()
    ) -> set[tuple[str, str]] | None:
        """Return the columns that a query uses: those whose calls of `error()` are left in its optimized plan.

        A run puts the same call in place of a column that was not read, and has the same optimizer, so it meets none.
        """
        self._create_deferred()
        for name, columns in tables.items():
            self._mark(name, columns)
        for name, query in views:
            self._create_view(name, f"SELECT * FROM ({query}\n)")
        define_macros(self._connection, sql)
        call = f"json_serialize_plan({quote_text(sql)}, optimize := true, skip_null := true, skip_empty := true)"
        [(plan,)] = self._connection.execute(f"SELECT {call}").fetchall()
        if not plan.startswith('{"error":false'):
            return None
        numbers = set(map(int, _MARKER.findall(plan)))
        return {self._marked[number] for number in numbers if number < len(self._marked)}

    def describe(self, sql: str) -> list[Column] | None:
        if self._statement_type(sql) == duckdb.StatementType.MULTI:
            return None
        self._create_deferred()
        define_macros(self._connection, sql)
        prefix = "DESCRIBE SELECT * FROM ("
        with _translated(sql, len(prefix)):
            return [Column(row[0], row[1]) for row in self._connection.execute(f"{prefix}{sql}\n)").fetchall()]

    def check_syntax(self, sql: str) -> None:
        self._statement_type(sql)

    def _statement_type(self, sql: str) -> duckdb.StatementType:
        with _translated(sql):
            statements = self._connection.extract_statements(sql)
        if len(statements) != 1:
            raise BindError(f"it has {len(statements)} statements, not one", is_syntax=True)
        kind = statements[0].type
        if kind == duckdb.StatementType.MULTI:
            # A PIVOT without a list of values is several statements inside DuckDB. Only a query fits in parentheses.
            with _translated(sql):
                self._connection.extract_statements(f"FROM ({sql}\n)")
        elif kind != duckdb.StatementType.SELECT:
            raise BindError("it is not a query", is_syntax=True)
        return kind

    def coerce(self, column_type: str | None, constants: Sequence[str]) -> pa.Array:
        key = (column_type, *constants)
        if key not in self._constants:
            with _translated(""):
                query = f"SELECT [{typed_null(column_type)}, {', '.join(constants)}]"
                self._constants[key] = self._connection.sql(query).to_arrow_table()[0][0].values[1:]
        return self._constants[key]

    def close(self) -> None:
        self._connection.close()


@contextmanager
def _translated(sql: str, offset: int = 0) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        text = str(error)
        details = json.JSONDecoder().raw_decode(text, text.index('{"'))[0] if '{"exception_type"' in text else {}
        message = details.get("exception_message", text).strip()
        if isinstance(error, duckdb.PermissionException):
            message = "SQL cannot open files or URLs. Declare a source joint, and read that"
        position = max(int(details.get("position", 0)) - offset, 0)
        missing = re.search(r'(?:Referenced column|does not have a column named) "(.*?)"', message)
        raise BindError(
            re.sub(r"\s*\n\s*", " ", message)[:1000],
            lines_down=sql.encode()[:position].count(b"\n"),
            is_syntax=isinstance(error, duckdb.ParserException),
            missing_column=missing[1] if missing else None,
        ) from error
