"""The input tables: files that are made once and kept, and servers that are loaded as jobs need them."""

import csv
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from headrace.sql.quoting import quote_text
from tests.support.mariadb import Database as MariaDatabase
from tests.support.mariadb import MariaDBServer
from tests.support.postgres import Database, PostgresServer

# The test server's styles are awkward on purpose. Peers are owed a usual one, with no background work in their time.
_SETTINGS = {
    "timezone": "UTC",
    "datestyle": "ISO, MDY",
    "intervalstyle": "postgres",
    "extra_float_digits": "1",
    "bytea_output": "hex",
    "autovacuum": "off",
}
_MARIADB_SETTINGS = ("--default-time-zone=+00:00", "--innodb-buffer-pool-size=2G", "--innodb-log-file-size=512M")
_INDEXED = {"orders": "o_orderdate", "ties": "updated_at"}
# Half a per cent of the orders get another price, and as many come under keys that TPC-H does not use.
_CHANGES = """
    SELECT * REPLACE (CAST(o_totalprice + 1 AS DECIMAL(15, 2)) AS o_totalprice) FROM {orders}
    WHERE md5_number(o_orderkey::VARCHAR) % 200 = 0
    UNION ALL
    SELECT * REPLACE (o_orderkey + (SELECT max(o_orderkey) FROM {orders}) AS o_orderkey) FROM {orders}
    WHERE md5_number(o_orderkey::VARCHAR) % 200 = 1
"""
_TIES = "SELECT i AS id, md5(i::VARCHAR) AS note, TIMESTAMP '2025-01-01' AS updated_at FROM range({rows}) AS t(i)"


def literal(path: Path) -> str:
    return quote_text(str(path))


def psql(database: Database, *statements: str) -> list[str | Path]:
    options = ["--no-psqlrc", "--quiet", "--single-transaction", "--set=ON_ERROR_STOP=1"]
    return [database.server.binaries / "psql", *options, *(f"--command={sql}" for sql in statements), database.url]


def mariadb(database: MariaDatabase, statements: str) -> list[str | Path]:
    """Return the command that runs the statements, and prints their rows as they arrive."""
    login = [f"--{name}={database.options[name]}" for name in ("host", "port", "user", "password", "database")]
    return ["mariadb", "--no-defaults", "--batch", "--quick", "--local-infile", *login, f"--execute={statements}"]


def column_definitions(parquet: Path, text: str = "text") -> str:
    columns = duckdb.sql(f"DESCRIBE FROM {literal(parquet)}").fetchall()
    return ", ".join(f"{name} {text if kind == 'VARCHAR' else kind}" for name, kind, *_ in columns)


class Data(ExitStack):
    def __init__(self, folder: Path, *, logical: bool = False) -> None:
        super().__init__()
        self._logical = logical
        self._folder = folder
        self._databases: dict[float, Database] = {}
        self._loaded: set[tuple[str, float]] = set()
        self._mariadb_databases: dict[tuple[str, float], MariaDatabase] = {}

    @cached_property
    def server(self) -> PostgresServer:
        server = self.enter_context(PostgresServer(logical=self._logical))
        admin = Database(server, "postgres")
        for name, value in _SETTINGS.items():
            admin.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        admin.execute("SELECT pg_reload_conf()")
        return server

    @cached_property
    def mariadb_server(self) -> MariaDBServer:
        server = self.enter_context(MariaDBServer(settings=_MARIADB_SETTINGS))
        MariaDatabase(server, None).execute("SET GLOBAL sql_select_limit = DEFAULT")
        return server

    def file(self, table: str, scale: float, kind: str = "parquet") -> Path:
        folder = self._folder / f"scale-{scale:g}" / kind / table
        if not folder.exists():
            unfinished = folder.with_name(f".{table}")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            generate = self._generate_sqlite if kind == "sqlite" else self._generate
            generate(table, scale, unfinished / f"{table}.{kind}")
            unfinished.rename(folder)
        return folder / f"{table}.{kind}"

    def bytes_in_memory(self, table: str, scale: float) -> int:
        return sum(batch.nbytes for batch in pq.ParquetFile(self.file(table, scale)).iter_batches())

    def database(self, table: str, scale: float) -> Database:
        """The database of that scale, which then has the table."""
        if scale not in self._databases:
            self._databases[scale] = self.server.create_database()
        database = self._databases[scale]
        if (table, scale) not in self._loaded:
            statements = [
                f"CREATE UNLOGGED TABLE {table} ({column_definitions(self.file(table, scale))})",
                rf"\copy {table} FROM {literal(self.file(table, scale, 'csv'))} (FORMAT csv, HEADER, FREEZE)",
                *([f"CREATE INDEX ON {table} ({_INDEXED[table]})"] if table in _INDEXED else []),
                f"ANALYZE {table}",
            ]
            subprocess.run(psql(database, *statements), check=True)
            self._loaded.add((table, scale))
        return database

    def mariadb_database(self, table: str, scale: float) -> MariaDatabase:
        """Return a database that has the table, with its first column as the primary key."""
        if (table, scale) not in self._mariadb_databases:
            database = self.mariadb_server.create_database()
            columns = column_definitions(self.file(table, scale), "VARCHAR(200)")
            statements = (
                f"CREATE TABLE {table} ({columns}, PRIMARY KEY ({columns.split()[0]})); "
                f"LOAD DATA LOCAL INFILE {literal(self.file(table, scale, 'csv'))} INTO TABLE {table} "
                """FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '"' ESCAPED BY '' IGNORE 1 LINES; """
                # Or else its pages are written in a contender's time.
                f"FLUSH TABLES {table} FOR EXPORT"
            )
            subprocess.run(mariadb(database, statements), check=True)
            self._mariadb_databases[table, scale] = database
        return self._mariadb_databases[table, scale]

    def _generate_sqlite(self, table: str, scale: float, file: Path) -> None:
        columns = column_definitions(self.file(table, scale)).replace("BIGINT", "INTEGER PRIMARY KEY", 1)
        with closing(sqlite3.connect(file)) as connection, self.file(table, scale, "csv").open(newline="") as text:
            rows = csv.reader(text)
            connection.execute(f"CREATE TABLE {table} ({columns})")
            connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(next(rows)))})", rows)
            connection.commit()

    def _generate(self, table: str, scale: float, file: Path) -> None:
        raw = file.parent / "raw"
        if file.suffix != ".parquet":
            query = f"FROM {literal(self.file(table, scale))}"
        elif table == "changes":
            query = _CHANGES.format(orders=literal(self.file("orders", scale)))
        elif table == "one_order":
            query = f"FROM {literal(self.file('orders', scale))} LIMIT 1"
        elif table == "ties":
            query = _TIES.format(rows=round(1_000_000 * scale))
        else:
            options = [f"--scale-factor={scale:g}", f"--output-dir={raw}", f"--tables={table}"]
            subprocess.run([Path(sys.executable).with_name("tpchgen-cli"), "parquet", "--quiet", *options], check=True)
            # The generator marks its text as Arrow string views, which dlt refuses. DuckDB writes plain Parquet.
            query = f"FROM {literal(raw / file.name)}"
        with duckdb.connect() as connection:
            connection.execute(f"COPY ({query}) TO {literal(file)}")
        shutil.rmtree(raw, ignore_errors=True)
