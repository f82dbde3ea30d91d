"""The right answer: plain DuckDB over whole tables in memory, and a way to compare rows with it."""

from collections import Counter
from collections.abc import Mapping
from functools import cache

import duckdb
import pyarrow as pa

from headrace.sql.quoting import quote_name


def oracle(**tables: pa.Table) -> duckdb.DuckDBPyConnection:
    """Plain DuckDB, holding the whole tables in memory."""
    connection = duckdb.connect()
    _fill(connection, "TABLE", tables)
    return connection


def answer(sql: str, /, **tables: pa.Table) -> pa.Table:
    """The rows of one query, without the cost of starting a database."""
    with _database().cursor() as connection:
        _fill(connection, "TEMP TABLE", tables)
        return connection.sql(sql).to_arrow_table()


def multiset(rows: pa.Table) -> Counter[tuple[object, ...]]:
    """Rows in a form that compares equal whatever their order, with NaN equal to NaN and zero equal to minus zero."""

    def comparable(value: object) -> object:
        if isinstance(value, float):
            return "NaN" if value != value else value
        return repr(value) if isinstance(value, list | dict) else value

    columns = [[comparable(value) for value in column.to_pylist()] for column in rows.columns]
    return Counter(zip(*columns, strict=True))


def cast_like(rows: pa.Table, model: pa.Table) -> pa.Table:
    """`rows`, whose values may be text, in the types of `model`. A column that `rows` lacks is an error."""
    if rows.schema == model.schema:
        return rows
    outputs = (f"cast_to_type(given.{name}, model.{name}) AS {name}" for name in map(quote_name, model.column_names))
    return answer(f"SELECT {', '.join(outputs)} FROM given LEFT JOIN model ON false", given=rows, model=model)


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect()


def _fill(connection: duckdb.DuckDBPyConnection, kind: str, tables: Mapping[str, pa.Table]) -> None:
    """Copy `tables` into DuckDB's own storage. On Arrow data, it would hand filters to Arrow."""
    connection.execute("SET TimeZone = 'UTC'")
    for name, rows in tables.items():
        connection.register("incoming", rows)
        connection.execute(f"CREATE {kind} {quote_name(name)} AS FROM incoming")
        connection.unregister("incoming")
