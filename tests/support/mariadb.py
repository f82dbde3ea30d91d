"""A real MariaDB server, started from the system's binaries."""

import itertools
import math
import os
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pymysql

from tests.support.stores import Store

HOST = "127.0.0.1"
USER = "loader"
PASSWORD = "heron-Basalt-5127-never-print-me"

_SMALL = ("--innodb-log-file-size=8M", "--innodb-buffer-pool-size=64M", "--innodb-flush-method=nosync")
# The zone, the collation and the limit are awkward on purpose: a client that relies on defaults gets wrong rows.
_SETTINGS = (
    *("--default-time-zone=+05:45", "--character-set-server=utf8mb4", "--collation-server=utf8mb4_general_ci"),
    *("--skip-name-resolve", "--innodb-flush-log-at-trx-commit=0", "--innodb-file-per-table=0", "--skip-sync-frm"),
)
_TYPES = {
    pa.int8(): "TINYINT",
    pa.int16(): "SMALLINT",
    pa.int32(): "INT",
    pa.int64(): "BIGINT",
    pa.uint64(): "BIGINT UNSIGNED",
    pa.bool_(): "BOOLEAN",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    pa.string(): "VARCHAR(100)",
    pa.binary(): "VARBINARY(100)",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME(6)",
    pa.timestamp("us"): "DATETIME(6)",
}


class MariaDBServer:
    """A server of its own on a free loopback port, for the length of a `with` block."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._process = None

    def __enter__(self) -> "MariaDBServer":
        self._folder = Path(tempfile.mkdtemp(prefix="headrace-mariadb-"))
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._folder)

    def create_database(self) -> "Database":
        name = f"db{next(self._numbers)}"
        Database(self, None).execute(f"CREATE DATABASE {name}")
        return Database(self, name)

    def _start(self) -> None:
        folder, log = self._folder, self._folder / "server.log"
        common = ["--no-defaults", f"--datadir={folder / 'data'}", *_SMALL, *(["--user=root"] * (os.geteuid() == 0))]
        done = subprocess.run([_find("mariadb-install-db"), *common, "--skip-test-db"], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"mariadb-install-db failed:\n{done.stdout}{done.stderr}")
        (folder / "init.sql").write_text(
            f"CREATE USER {USER}@'{HOST}' IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON *.* TO {USER}@'{HOST}' WITH GRANT OPTION;\n"
            "SET GLOBAL sql_select_limit = 7;\n"
        )
        with socket.create_server((HOST, 0)) as probe:
            self.port = probe.getsockname()[1]
        places = [f"--bind-address={HOST}", f"--port={self.port}", f"--socket={folder / 's'}", f"--tmpdir={folder}"]
        command = [_find("mariadbd"), *common, *places, *_SETTINGS, f"--init-file={folder / 'init.sql'}"]
        with log.open("w") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output)
        deadline = time.monotonic() + 60
        while True:
            try:
                return Database(self, None).connect().close()
            except pymysql.MySQLError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"MariaDB did not start:\n{log.read_text(errors='replace')[-2000:]}") from None
                time.sleep(0.05)


@dataclass(frozen=True)
class Database:
    server: MariaDBServer
    name: str | None

    @property
    def url(self) -> str:
        return f"mysql://{USER}:{PASSWORD}@{HOST}:{self.server.port}/{self.name}"

    @property
    def options(self) -> dict[str, object]:
        """The options of a catalog for this database, without its `type`."""
        return {"host": HOST, "port": self.server.port, "database": self.name, "user": USER, "password": PASSWORD}

    def connect(self) -> pymysql.Connection:
        """A connection in UTC and in autocommit mode, which may store zero dates."""
        session = "SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES', sql_select_limit = 1000000000"
        return pymysql.connect(**self.options, autocommit=True, init_command=session, ssl_disabled=True)

    def execute(self, *statements: str) -> list[tuple]:
        """The rows of the last statement."""
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())


class MySQLStore(Store):
    """Each column has an index, so that filters meet the server's range optimizer too."""

    def __init__(self, server: MariaDBServer) -> None:
        self.database = server.create_database()
        self.catalog = {"type": "mysql", **self.database.options, "sslmode": "disable"}

    def holding(self, kind: pa.DataType, values: list) -> tuple[pa.DataType, list]:
        if kind == pa.bool_():
            return pa.int8(), [int(value) for value in values]
        if pa.types.is_floating(kind):
            return kind, [value for value in values if math.isfinite(value) and str(value) != "-0.0"]
        if pa.types.is_timestamp(kind) and kind.tz:
            return kind, [value for value in values if value.year > 1970]
        return kind, values

    def put(self, table: str, rows: pa.Table) -> None:
        names = ["`" + name.replace("`", "``") + "`" for name in rows.column_names]
        columns = [f"{name} {_column_type(field.type)} NULL" for name, field in zip(names, rows.schema, strict=True)]
        keys = [f"KEY k{number} ({name})" for number, name in enumerate(names)]
        values = [
            [value.replace(tzinfo=None) if isinstance(value, datetime) else value for value in row.values()]
            for row in rows.to_pylist()
        ]
        with self.database.connect() as connection, connection.cursor() as cursor:
            cursor.execute(f"CREATE OR REPLACE TABLE `{table}` ({', '.join(columns + keys)})")
            cursor.executemany(f"INSERT INTO `{table}` VALUES ({', '.join(['%s'] * len(names))})", values)


def _column_type(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    return "TIMESTAMP(6)" if pa.types.is_timestamp(kind) and kind.tz else _TYPES[kind]


def _find(program: str) -> str:
    if found := shutil.which(program, path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/usr/libexec"])):
        return found
    raise RuntimeError(
        f"These tests start their own MariaDB, and found no {program}. Install the server: "
        "'apt install mariadb-server', 'dnf install mariadb-server' or 'brew install mariadb'."
    )
