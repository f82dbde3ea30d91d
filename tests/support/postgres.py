"""A real PostgreSQL server, started from the system's binaries."""

import io
import itertools
import os
import pwd
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from psycopg import sql

HOST = "127.0.0.1"
USER = "loader"
PASSWORD = "otter-Quartz-7391-never-print-me"

# The zone and the styles are awkward on purpose: a client that relies on the server's defaults gets wrong values.
_SETTINGS = """
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
timezone = 'Asia/Kathmandu'
datestyle = 'SQL, DMY'
intervalstyle = 'sql_standard'
extra_float_digits = 0
bytea_output = 'escape'
fsync = off
synchronous_commit = off
full_page_writes = off
max_prepared_transactions = 4
max_wal_size = '4GB'
lc_messages = 'C'
log_line_prefix = '@@%d@@ '
"""
_STATEMENT = re.compile(r"LOG:  (?:statement|execute [^:]*): (.*)", re.DOTALL)
_TYPES = {
    pa.bool_(): "boolean",
    pa.int8(): "smallint",
    pa.int16(): "smallint",
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.uint8(): "smallint",
    pa.uint16(): "integer",
    pa.uint32(): "bigint",
    pa.uint64(): "numeric(20,0)",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.string(): "text",
    pa.large_string(): "text",
    pa.string_view(): "text",
    pa.binary(): "bytea",
    pa.date32(): "date",
    pa.time64("us"): "time",
}


class PostgresServer:
    """A server of its own on a free loopback port, for the length of a `with` block."""

    def __init__(self, *, log_statements: bool = False) -> None:
        self._log_statements = log_statements
        self._numbers = itertools.count(1)

    def __enter__(self) -> "PostgresServer":
        self.binaries = _find_binaries()
        self._folder = Path(tempfile.mkdtemp(prefix="headrace-postgres-"))
        self._data = self._folder / "data"
        self.log = self._folder / "server.log"
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if (self._data / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--mode=immediate")
        shutil.rmtree(self._folder)

    def create_database(self, encoding: str = "UTF8") -> "Database":
        name = f"db{next(self._numbers)}"
        with Database(self, "postgres").connect(autocommit=True) as admin:
            # As on most servers, text sorts by language and not by bytes.
            linguistic = encoding == "UTF8" and admin.info.server_version >= 150000
            locale = "LOCALE_PROVIDER icu ICU_LOCALE 'en-US'" if linguistic else ""
            admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}' {locale}")
        return Database(self, name)

    def _start(self) -> None:
        password = self._folder / "password"
        password.write_text(PASSWORD)
        if owner := _unprivileged():
            os.chown(self._folder, owner["user"], owner["group"])
        # SCRAM is slow by design, and the tests open thousands of connections.
        access = (f"--username={USER}", f"--pwfile={password}", "--auth=md5")
        self._run("initdb", *access, "--encoding=UTF8", "--locale=C", "--no-sync")
        with socket.create_server((HOST, 0)) as probe:
            self.port = probe.getsockname()[1]
        with (self._data / "postgresql.conf").open("a") as settings:
            settings.write(f"{_SETTINGS}port = {self.port}\n")
            settings.write(f"log_statement = '{'all' if self._log_statements else 'none'}'\n")
        self._run("pg_ctl", "start", "--wait", f"--log={self.log}")

    def _run(self, program: str, *arguments: str) -> None:
        command = [self.binaries / program, f"--pgdata={self._data}", *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, **_unprivileged())
        if done.returncode:
            log = self.log.read_text(errors="replace")[-2000:] if self.log.exists() else ""
            raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}{log}")


@dataclass(frozen=True)
class Database:
    server: PostgresServer
    name: str

    @property
    def url(self) -> str:
        return f"postgresql://{USER}:{PASSWORD}@{HOST}:{self.server.port}/{self.name}"

    @property
    def options(self) -> dict[str, object]:
        """The options of a catalog for this database, without its `type`."""
        return {"host": HOST, "port": self.server.port, "database": self.name, "user": USER, "password": PASSWORD}

    def connect(self, *, autocommit: bool = False) -> psycopg.Connection:
        """A connection in UTC, with the styles that psycopg can read."""
        styles = "-c TimeZone=UTC -c DateStyle=ISO -c IntervalStyle=postgres -c extra_float_digits=1"
        return psycopg.connect(self.url, autocommit=autocommit, options=styles, client_encoding="UTF8")

    def execute(self, statement, params=None) -> list[tuple]:
        with self.connect(autocommit=True) as connection:
            cursor = connection.execute(statement, params)
            return cursor.fetchall() if cursor.description else []

    def load(self, table: str, rows: pa.Table | Path | str) -> None:
        """Create `table` (`name` or `schema.name`) and fill it from an Arrow table or a Parquet file."""
        if isinstance(rows, pa.Table):
            schema, batches = rows.schema, rows.to_batches()
        else:
            schema, batches = pq.read_schema(rows), pq.ParquetFile(rows).iter_batches()
        parts = table.split(".")
        name = sql.Identifier(*parts).as_string()
        columns = ", ".join(f"{sql.Identifier(field.name).as_string()} {_column_type(field.type)}" for field in schema)
        with self.connect() as connection:
            if len(parts) == 2:
                connection.execute(sql.SQL("CREATE SCHEMA IF NOT EXISTS {}").format(sql.Identifier(parts[0])))
            connection.execute(f"CREATE TABLE {name} ({columns})")
            with connection.cursor().copy(f"COPY {name} FROM STDIN (FORMAT csv, FREEZE)") as copy:
                for batch in batches:
                    copy.write(_csv(batch))
            connection.execute(f"ANALYZE {name}")

    @contextmanager
    def statements(self) -> Iterator[list[str]]:
        """After the block, the list holds the statements that the server logged for this database during it."""
        found: list[str] = []
        start = self.server.log.stat().st_size
        yield found
        with self.server.log.open("rb") as log:
            log.seek(start)
            entries = re.split(r"^@@(.*?)@@ ", log.read().decode(errors="replace"), flags=re.MULTILINE)
        for database, entry in zip(entries[1::2], entries[2::2], strict=True):
            if database == self.name and (statement := _STATEMENT.match(entry)):
                found.append(statement[1].replace("\n\t", "\n").strip())


def _find_binaries() -> Path:
    folders = [Path(found).resolve().parent for found in [shutil.which("initdb")] if found]
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    if pg_config := shutil.which("pg_config"):
        folders.append(Path(subprocess.check_output([pg_config, "--bindir"], text=True).strip()))
    for folder in folders:
        if (folder / "initdb").exists() and (folder / "pg_ctl").exists():
            return folder
    raise RuntimeError(
        "These tests start their own PostgreSQL, and found no initdb and pg_ctl. Install the server: "
        "'apt install postgresql', 'dnf install postgresql-server postgresql-contrib' or 'brew install postgresql'."
    )


def _unprivileged() -> dict:
    """The arguments of `subprocess.run` that leave root behind: PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _column_type(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"numeric({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return "timestamptz" if kind.tz else "timestamp"
    return _TYPES[kind]


def _csv(batch: pa.RecordBatch) -> bytes:
    columns = []
    for column in batch.columns:
        if pa.types.is_binary(column.type):
            column = pa.array([None if raw is None else rf"\x{raw.hex()}" for raw in column.to_pylist()], pa.string())
        columns.append(column.cast(pa.string()))
    text = io.BytesIO()
    options = pyarrow.csv.WriteOptions(include_header=False)
    pyarrow.csv.write_csv(pa.record_batch(columns, names=batch.schema.names), text, options)
    return text.getvalue()
