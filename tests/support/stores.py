"""Each kind of storage, filled and read back without Headrace."""

import sqlite3
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from headrace.connectors.filesystem import FilesystemConnector
from headrace.contract import TableRef
from headrace.testing.oracle import answer
from tests.support.postgres import Database
from tests.support.projects import oracle


class Store:
    catalog: dict

    def holding(self, kind: pa.DataType, values: list) -> tuple[pa.DataType, list]:
        """The nearest type, and those of the values, that this storage gives back as they are."""
        return kind, values


class ParquetStore(Store):
    def __init__(self, folder: Path) -> None:
        self.folder = folder / "lake"
        self.catalog = {"type": "filesystem", "path": str(self.folder)}

    def put(self, table: str, rows: pa.Table) -> None:
        """Two files of small row groups, so that statistics have something to skip."""
        (self.folder / table).mkdir(parents=True, exist_ok=True)
        half = len(rows) // 2
        for number, part in enumerate((rows[:half], rows[half:])):
            pq.write_table(part, self.folder / table / f"{number}.parquet", row_group_size=max(half // 3, 1))

    def get(self, table: str) -> pa.Table:
        files = map(pq.read_table, sorted((self.folder / table).glob("*.parquet")))
        return pa.concat_tables(files, promote_options="default")


class CsvStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / "exports"
        self.catalog = {"type": "filesystem", "path": str(self.folder), "format": "csv"}

    def put(self, table: str, rows: pa.Table) -> None:
        (self.folder / table).mkdir(parents=True, exist_ok=True)
        with oracle(filling=rows) as connection:
            connection.execute(f"COPY filling TO '{self.folder / table / '0.csv'}'")

    def get(self, table: str) -> pa.Table:
        options = "header = true, delim = ',', all_varchar = true, allow_quoted_nulls = false, union_by_name = true"
        return answer(f"FROM read_csv('{self.folder / table}/*.csv', {options})")


class InferredStore(Store):
    """Files in `folder` whose types are not declared."""

    def typed(self, table: str) -> pa.Table:
        """The rows as DuckDB casts them to the types that Headrace infers from all values."""
        source = FilesystemConnector({"path": str(self.folder)}, self.folder).source(TableRef(table))
        texts = self.get(table)
        with oracle(texts=texts, model=source.schema().empty_table()) as connection:
            types = {name: kind for name, kind, *_ in connection.execute("DESCRIBE model").fetchall()}
            casts = ", ".join(f"CAST({name} AS {types[name]}) AS {name}" for name in texts.column_names)
            return connection.sql(f"SELECT {casts} FROM texts").to_arrow_table()


class InferredCsvStore(CsvStore, InferredStore):
    pass


class PostgresStore(Store):
    def __init__(self, database: Database) -> None:
        self.database = database
        self.catalog = {"type": "postgres", **database.options}

    def put(self, table: str, rows: pa.Table) -> None:
        self.database.execute(f'DROP TABLE IF EXISTS "{table}"')
        self.database.load(table, rows)

    def get(self, table: str) -> pa.Table:
        with self.database.connect() as connection:
            return as_text(connection.execute(f'SELECT * FROM "{table}"'))


class DuckDBStore(Store):
    def __init__(self, folder: Path) -> None:
        self.path = folder / "store.duckdb"
        self.catalog = {"type": "duckdb", "path": str(self.path)}

    def put(self, table: str, rows: pa.Table) -> None:
        with oracle(filling=rows) as connection:
            connection.execute(f"ATTACH '{self.path}' AS store")
            connection.execute(f'CREATE OR REPLACE TABLE store."{table}" AS FROM filling')

    def get(self, table: str) -> pa.Table:
        with oracle() as connection:
            connection.execute(f"ATTACH '{self.path}' AS store (READ_ONLY)")
            return connection.sql(f'FROM store."{table}"').to_arrow_table()


class SQLiteStore(Store):
    def __init__(self, folder: Path) -> None:
        self.path = folder / "store.sqlite"
        self.catalog = {"type": "sqlite", "path": str(self.path)}

    def holding(self, kind: pa.DataType, values: list) -> tuple[pa.DataType, list]:
        wider = {pa.int32(): pa.int64(), pa.float32(): pa.float64()}
        return wider.get(kind, kind), [value for value in values if value == value]

    def put(self, table: str, rows: pa.Table) -> None:
        """Dates and decimals are written as text, as applications write them. SQLite makes a NaN NULL."""
        kinds = [_sqlite_type(field.type) for field in rows.schema]
        names = ('"' + name.replace('"', '""') + '"' for name in rows.column_names)
        declared = ", ".join(f"{name} {kind}" for name, kind in zip(names, kinds, strict=True))
        columns = [
            column.to_pylist() if kind in _NATIVE else column.cast(pa.string()).to_pylist()
            for column, kind in zip(rows.columns, kinds, strict=True)
        ]
        with closing(sqlite3.connect(self.path)) as connection, connection:
            connection.execute(f'DROP TABLE IF EXISTS "{table}"')
            connection.execute(f'CREATE TABLE "{table}" ({declared})')
            marks = ", ".join("?" * len(kinds))
            connection.executemany(f'INSERT INTO "{table}" VALUES ({marks})', zip(*columns, strict=True))

    def get(self, table: str) -> pa.Table:
        with closing(sqlite3.connect(self.path)) as connection:
            return as_text(connection.execute(f'SELECT * FROM "{table}"'))


def as_text(cursor) -> pa.Table:
    rows = [[value if value is None or isinstance(value, bytes) else str(value) for value in row] for row in cursor]
    return pa.table({column[0]: [row[i] for row in rows] for i, column in enumerate(cursor.description)})


_NATIVE = ("INTEGER", "REAL", "TEXT", "BOOLEAN", "BLOB")


def _sqlite_type(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return "TIMESTAMPTZ" if kind.tz else "TIMESTAMP"
    names = {"INTEGER": "integer", "REAL": "floating", "BOOLEAN": "boolean", "DATE": "date", "TIME": "time"}
    return next(
        (name for name, test in (names | {"BLOB": "binary"}).items() if getattr(pa.types, f"is_{test}")(kind)), "TEXT"
    )


STORES = ("parquet", "postgres", "duckdb", "sqlite")
SINKS = (*STORES, "delta", "iceberg", "s3", "mysql")
SOURCES = (*SINKS, "api", "function", "jsonl", "avro")


def open_store(kind: str, folder: Path, server) -> Store:
    """`server` gives a running server by the name of its fixture. It is called only for a store that needs one."""

    def from_module(module: str, name: str):
        return getattr(import_module(f"tests.support.{module}"), name)

    openers = {
        "parquet": lambda: ParquetStore(folder),
        "csv": lambda: CsvStore(folder),
        "duckdb": lambda: DuckDBStore(folder),
        "sqlite": lambda: SQLiteStore(folder),
        "postgres": lambda: PostgresStore(server("postgres_server").create_database()),
        "mysql": lambda: from_module("mariadb", "MySQLStore")(server("mariadb_server")),
        "delta": lambda: from_module("lakehouse", "DeltaStore")(folder),
        "iceberg": lambda: from_module("lakehouse", "IcebergStore")(folder),
        "s3": lambda: from_module("files", "S3Store")(server("s3_server")),
        "jsonl": lambda: from_module("files", "JsonLinesStore")(folder),
        "avro": lambda: from_module("files", "AvroStore")(folder),
        "api": lambda: from_module("api", "ApiStore")(),
        "function": lambda: from_module("functions", "FunctionStore")(folder),
    }
    return openers[kind]()
