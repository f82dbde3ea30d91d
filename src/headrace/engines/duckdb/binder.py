"""Asks DuckDB for types and constants, over tables that have no rows."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from headrace.contract.engine import BindError, Column
from headrace.engines.duckdb.database import Database
from headrace.sql.quoting import quote_name, typed_null


class DuckDBBinder:
    def __init__(self, database: Database) -> None:
        self._connection = database.connection()
        self._connection.execute("SET SESSION errors_as_json = true")
        self._constants: dict[tuple[str | None, ...], pa.Array] = {}

    def columns(self, schema: pa.Schema) -> list[Column]:
        with _translated(""):
            relation = self._connection.from_arrow(pa.RecordBatchReader.from_batches(schema, []))
            return [Column(name, str(kind)) for name, kind in zip(schema.names, relation.types, strict=True)]

    def define(self, name: str, columns: Sequence[Column]) -> None:
        outputs = ", ".join(f"{typed_null(column.type)} AS {quote_name(column.name)}" for column in columns)
        self._connection.execute(f"CREATE OR REPLACE TEMP VIEW {quote_name(name)} AS SELECT {outputs} WHERE false")

    def describe(self, sql: str) -> list[Column] | None:
        if self._statement_type(sql) == duckdb.StatementType.MULTI:
            return None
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
