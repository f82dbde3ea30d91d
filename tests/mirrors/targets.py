"""The table of a mirror in each kind of sink: read, emptied and dropped without Headrace."""

import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cache
from pathlib import Path
from uuid import UUID

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from tests.support.lakehouse import DeltaStore, IcebergStore

SINKS = ("postgres", "duckdb", "sqlite", "delta", "iceberg", "parquet", "csv", "file", "mysql")
FILE_SINKS = ("parquet", "csv", "file")


@dataclass(frozen=True)
class Table:
    """Rows of Python values. A table that is missing has no columns."""

    columns: tuple[str, ...] = ()
    rows: tuple[tuple, ...] = ()

    @classmethod
    def of_cursor(cls, cursor) -> "Table":
        rows = (tuple(str(value) if isinstance(value, UUID) else value for value in row) for row in cursor.fetchall())
        return cls(tuple(column[0] for column in cursor.description), tuple(rows))

    @classmethod
    def of_arrow(cls, rows: pa.Table) -> "Table":
        return cls(tuple(rows.column_names), tuple(zip(*(column.to_pylist() for column in rows.columns), strict=True)))

    def values(self, columns) -> list[tuple]:
        places = [self.columns.index(column) for column in columns]
        return [tuple(map(row.__getitem__, places)) for row in self.rows]

    def exactly(self, columns=None) -> Counter:
        """The rows as text, which tells 5 from 5.00, and 0.0 from -0.0."""
        return Counter(map(repr, self.values(sorted(self.columns) if columns is None else columns)))


class Target:
    """A sink's catalog and table."""

    catalog: dict
    table = "copy"
    keeps_order = True
    """Whether `replace` always gives the table the rows' order of columns."""

    def holding(self, table: Table) -> Table:
        """The table as `read` would give it."""
        return Table(table.columns, tuple(tuple(map(self.stored, row)) for row in table.rows))

    def stored(self, value: object) -> object:
        return value


class _Database(Target):
    keeps_order = False

    def read(self) -> Table:
        exists = self.execute(f"SELECT 1 FROM {self.tables} = '{self.table}'").rows
        return self.execute(f"SELECT * FROM {self.table}") if exists else Table()

    def empty(self) -> None:
        self.execute(f"DELETE FROM {self.table}")

    def drop(self) -> None:
        self.execute(f"DROP TABLE IF EXISTS {self.table}")


def _answer(cursor) -> Table:
    return Table.of_cursor(cursor) if cursor.description else Table()


class PostgresTarget(_Database):
    tables = "pg_tables WHERE tablename"

    def __init__(self, database) -> None:
        self.database, self.catalog = database, {"type": "postgres", **database.options}

    def execute(self, sql: str) -> Table:
        with self.database.connect(autocommit=True) as connection:
            return _answer(connection.execute(sql))

    def read(self) -> Table:
        with self.database.connect(autocommit=True) as connection:
            [(exists,)] = connection.execute("SELECT to_regclass(%s)", [self.table])
            return _answer(connection.execute(f"TABLE {self.table}")) if exists else Table()


class MySQLTarget(_Database):
    tables = "information_schema.tables WHERE table_schema = database() AND table_name"

    def __init__(self, database) -> None:
        self.database, self.catalog = database, {"type": "mysql", **database.sink_options}

    def execute(self, sql: str) -> Table:
        with self.database.connect() as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return _answer(cursor)


class SQLiteTarget(_Database):
    tables = "sqlite_master WHERE name"

    def __init__(self, folder: Path) -> None:
        self.path = folder / "target.sqlite"
        self.catalog = {"type": "sqlite", "path": str(self.path)}

    def execute(self, sql: str) -> Table:
        with closing(sqlite3.connect(self.path)) as connection, connection:
            return _answer(connection.execute(sql))

    def stored(self, value: object) -> object:
        if isinstance(value, Decimal):
            return int(value) if value == int(value) else float(value)
        return str(value) if isinstance(value, date) else value


@cache
def _duckdb() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"threads": 1})


class DuckDBTarget(_Database):
    def __init__(self, folder: Path) -> None:
        self.path = folder / "target.duckdb"
        self.catalog = {"type": "duckdb", "path": str(self.path)}

    def execute(self, sql: str, options: str = "READ_WRITE") -> Table:
        _duckdb().execute(f"ATTACH '{self.path}' AS target ({options}); USE target")
        try:
            found = _duckdb().sql(sql)
            return Table() if found is None else Table.of_arrow(found.to_arrow_table())
        finally:
            _duckdb().execute("USE memory; DETACH target")

    def read(self) -> Table:
        try:
            return self.execute(f"FROM {self.table}", "READ_ONLY") if self.path.exists() else Table()
        except duckdb.CatalogException:
            return Table()


class DeltaTarget(Target):
    def __init__(self, folder: Path) -> None:
        self.store = DeltaStore(folder)
        self.catalog = self.store.catalog

    def read(self) -> Table:
        exists = any(self.store.root(self.table).glob("_delta_log/*.json"))
        return Table.of_arrow(self.store.get(self.table)) if exists else Table()

    def empty(self) -> None:
        self.store.table(self.table).delete()

    def drop(self) -> None:
        self.store.drop(self.table)


class IcebergTarget(DeltaTarget):
    def __init__(self, folder: Path) -> None:
        self.store = IcebergStore(folder)
        self.catalog = self.store.catalog

    def read(self) -> Table:
        exists = self.store.folder.exists() and self.store.client.table_exists(("default", self.table))
        return Table.of_arrow(self.store.get(self.table)) if exists else Table()


class ParquetTarget(Target):
    """A folder of files, maybe in partitions of one integer. Those of a commit cut short count as its `intent` says."""

    format = "parquet"

    def __init__(self, folder: Path) -> None:
        self.catalog = {"type": "filesystem", "path": str(folder / "target"), "format": self.format}
        self.path = folder / "target" / self.table

    def files(self) -> list[Path]:
        found = {file for file in self.path.rglob(f"*.{self.format}") if "_headrace" not in file.parts}
        intent, state = (self.path / "_headrace" / name for name in ("intent", "state"))
        if intent.exists():
            commit = json.loads(intent.read_text())
            has_happened = state.exists() and json.loads(state.read_text())["commit"] == commit["commit"]
            found -= {self.path / name for name in commit["remove" if has_happened else "add"]}
        return sorted(found)

    def read(self) -> Table:
        parts = list(map(self.read_file, self.files()))
        assert all(part.columns == parts[0].columns for part in parts), "The files have different columns."
        return Table(parts[0].columns, tuple(row for part in parts for row in part.rows)) if parts else Table()

    def read_file(self, file: Path) -> Table:
        rows = pq.ParquetFile(file).read()
        name, is_partition, value = file.parent.name.partition("=")
        if is_partition:
            number = None if value == "__HIVE_DEFAULT_PARTITION__" else int(value)
            rows = rows.append_column(name, pa.repeat(pa.scalar(number, pa.int64()), len(rows)))
        return Table.of_arrow(rows)

    def empty(self) -> None:
        for file in self.files():
            file.unlink()

    def drop(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


class CsvTarget(ParquetTarget):
    format = "csv"

    def read_file(self, file: Path) -> Table:
        names = file.read_text("utf-8").partition("\n")[0].replace('"', "").split(",")
        nulls = {"null_values": [""], "strings_can_be_null": True, "quoted_strings_can_be_null": False}
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), **nulls)
        lines = pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
        return Table.of_arrow(pyarrow.csv.read_csv(file, parse_options=lines, convert_options=as_text))

    def stored(self, value: object) -> object:
        return None if value is None else str(value)


class FileTarget(ParquetTarget):
    table = "copy.parquet"

    def files(self) -> list[Path]:
        return [self.path] * self.path.exists()

    def empty(self) -> None:
        pq.write_table(pq.read_schema(self.path).empty_table(), self.path)

    def drop(self) -> None:
        self.path.unlink(missing_ok=True)


def open_target(kind: str, folder: Path, database=None) -> Target:
    """A target that has no table yet. One on a server is in `database`."""
    if kind in ("postgres", "mysql"):
        return (PostgresTarget if kind == "postgres" else MySQLTarget)(database)
    kinds = {"duckdb": DuckDBTarget, "sqlite": SQLiteTarget, "delta": DeltaTarget, "iceberg": IcebergTarget}
    return (kinds | {"parquet": ParquetTarget, "csv": CsvTarget, "file": FileTarget})[kind](folder)
