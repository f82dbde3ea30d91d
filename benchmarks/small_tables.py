"""Databases of many small tables, and the comparison of a copy with them."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
import psycopg
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from benchmarks.oracle import Wrong
from tests.support.postgres import Database

_VALUES = (
    ("text", "md5('{name}' || n)"),
    ("numeric(12, 2)", "n * 1.25"),
    ("timestamp", "timestamp '2025-01-01' + n * interval '1 hour'"),
    ("integer", "nullif(n % 97, 0)"),
    ("boolean", "n % 3 = 0"),
    ("date", "date '2020-01-01' + n"),
    ("double precision", "n / 7.0"),
)


def create_varied(database: Database, count: int, rows: range) -> list[str]:
    """Make tables with a key and four further columns, which differ in names, types and rows. Returns their names."""
    names = [f"t{number:03}" for number in range(count)]
    with database.connect(autocommit=True) as connection:
        for number, name in enumerate(names):
            stride = 1 + number // len(_VALUES) % (len(_VALUES) - 1)
            chosen = [_VALUES[(number + place * stride) % len(_VALUES)] for place in range(4)]
            columns = ", ".join(f"{name}_{place} {kind}" for place, (kind, _) in enumerate(chosen))
            values = ", ".join(value.format(name=name) for _, value in chosen)
            connection.execute(
                f"CREATE TABLE {name} ({name}_id bigint PRIMARY KEY, {columns}); INSERT INTO {name} "
                f"SELECT n, {values} FROM generate_series(1, {rows[number * 379 % len(rows)]}) AS n; ANALYZE {name}"
            )
    return names


def check_copies(source: Database, target: Database | Path, names: Sequence[str]) -> None:
    """Raise Wrong unless each table has its source's rows. A path is a DuckDB or SQLite file, or a folder of Delta."""
    try:
        written = list(_rows(target, names))
    except (duckdb.Error, psycopg.Error, sqlite3.Error, DeltaError) as error:
        raise Wrong(f"the sink cannot be read: {str(error).splitlines()[0]}") from error
    for name, found, expected in zip(names, written, _rows(source, names), strict=True):
        if isinstance(target, Path) and target.suffix == ".sqlite":
            expected = [tuple(map(_in_sqlite, row)) for row in expected]
        if found != expected:
            raise Wrong(f"{name} differs from its source")


def _rows(store: Database | Path, names: Sequence[str]) -> Iterator[list[tuple]]:
    with closing(_connect(store)) as connection:
        for name in names:
            if isinstance(store, Path) and store.is_dir():
                connection.register(name, DeltaTable(store / name).to_pyarrow_dataset())
            yield connection.execute(f"SELECT * FROM {name} ORDER BY 1").fetchall()


def _connect(store: Database | Path) -> psycopg.Connection | sqlite3.Connection | duckdb.DuckDBPyConnection:
    if isinstance(store, Database):
        return store.connect(autocommit=True)
    if store.suffix == ".sqlite":
        return sqlite3.connect(store)
    return duckdb.connect() if store.is_dir() else duckdb.connect(store, read_only=True)


def _in_sqlite(value: object) -> object:
    """Return a value as SQLite holds it, which has no dates and no decimals."""
    if isinstance(value, Decimal):
        return float(value)
    return str(value) if isinstance(value, date) else value
