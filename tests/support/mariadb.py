"""A real MariaDB server from the system's binaries, or a MySQL server of the matrix."""

import itertools
import math
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

import pyarrow as pa
import pymysql
from pymysql.constants import FIELD_TYPE

from tests.support.certificates import self_signed
from tests.support.servers import server_folder
from tests.support.stores import Store, as_text

HOST = "127.0.0.1"
USER = "loader"
PLAIN_USER = "reader"
WRITER = "writer"
PASSWORD = "heron-Basalt-5127-never-print-me"

_SMALL = ("--innodb-buffer-pool-size=64M", "--innodb-flush-method=nosync")
_MARIADB = ("--innodb-log-file-size=8M", "--skip-sync-frm")
_MYSQL = ("--innodb-redo-log-capacity=16M", "--innodb-doublewrite=OFF", "--mysqlx=OFF")
# Each commit reaches the operating system, so that a killed server's tables and its binlog agree.
_BINLOG = ("--log-bin=binlog", "--server-id=1", "--sync-binlog=0", "--innodb-flush-log-at-trx-commit=2")
# The zone, the collation and the limit are awkward on purpose: a client that relies on defaults gets wrong rows.
_SETTINGS = (
    *("--default-time-zone=+05:45", "--character-set-server=utf8mb4", "--collation-server=utf8mb4_general_ci"),
    *("--skip-name-resolve", "--innodb-flush-log-at-trx-commit=0", "--innodb-file-per-table=0"),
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
    """A server of its own on a free loopback port, for the length of a `with` block.

    `name` is `mysql8` or `mysql9`, and by default the value of TEST_MYSQL. With a name, the product connects over TLS,
    as a user who may only read. A sink connects as WRITER, who has no global privilege. Tests connect as USER.
    With `binlog`, the server logs rows, and the product may read that log. `settings` are options of the server.
    """

    def __init__(self, name: str | None = None, *, binlog: bool = False, settings: tuple[str, ...] = ()) -> None:
        self.name = name or os.environ.get("TEST_MYSQL") or None
        self.user = PLAIN_USER if self.name else USER
        self._numbers = itertools.count(1)
        self._process = None
        self._binlog = binlog
        if binlog:
            # MySQL logs rows by default, and has deprecated the option.
            self._settings = (*_BINLOG, *(() if self.name else ("--binlog-format=ROW",)), *settings)
        else:
            self._settings = ("--skip-log-bin", *settings)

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

    def restart(self, *, kill: bool = False, settings: tuple[str, ...] = ()) -> None:
        """Stops or kills the server, and starts it on the same port, from now on with these further options."""
        self._command += settings
        self._process.send_signal(signal.SIGKILL if kill else signal.SIGTERM)
        self._process.wait()
        self._launch()

    def _start(self) -> None:
        folder = self._folder
        common = ["--no-defaults", f"--datadir={folder / 'data'}", *_SMALL, *(["--user=root"] * (os.geteuid() == 0))]
        if self.name:
            certificate, key = self_signed(folder)
            self.tls = {"sslmode": "verify-full", "sslrootcert": str(certificate)}
            server = [server_folder(self.name) / "bin/mysqld", *common, *_MYSQL]
            server += [f"--ssl-cert={certificate}", f"--ssl-key={key}"]
            lasting = [setting for setting in self._settings if setting.startswith("--lower-case-table-names")]
            install = [*server, *lasting, "--skip-log-bin", "--initialize-insecure"]
        else:
            self.tls = {"sslmode": "disable"}
            server = [_find("mariadbd"), *common, *_MARIADB]
            install = [_find("mariadb-install-db"), *common, *_MARIADB, "--skip-test-db"]
        done = subprocess.run(install, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{install[0]} failed:\n{done.stdout}{done.stderr}")
        replication = ", REPLICATION SLAVE, REPLICATION CLIENT" if self._binlog else ""
        users = (
            f"CREATE USER {USER}@'{HOST}' IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON *.* TO {USER}@'{HOST}' WITH GRANT OPTION;\n"
            f"CREATE USER {PLAIN_USER}@'{HOST}' IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT SELECT, SHOW VIEW, EXECUTE{replication} ON *.* TO {PLAIN_USER}@'{HOST}';\n"
            f"CREATE USER {WRITER}@'{HOST}' IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON `db%`.* TO {WRITER}@'{HOST}';\n"
        )
        with socket.create_server((HOST, 0)) as probe:
            self.port = probe.getsockname()[1]
        places = [f"--bind-address={HOST}", f"--port={self.port}", f"--socket={folder / 's'}", f"--tmpdir={folder}"]
        self._command = [*server, *places, *_SETTINGS, *self._settings, f"--init-file={folder / 'init.sql'}"]
        self._launch(users)

    def _launch(self, statements: str = "") -> None:
        log = self._folder / "server.log"
        (self._folder / "init.sql").write_text(f"{statements}SET GLOBAL sql_select_limit = 7;\n")
        with log.open("w") as output:
            self._process = subprocess.Popen(self._command, stdout=output, stderr=output)
        deadline = time.monotonic() + 60
        while True:
            try:
                return Database(self, None).connect().close()
            except pymysql.MySQLError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"MySQL did not start:\n{log.read_text(errors='replace')[-2000:]}") from None
                time.sleep(0.05)


@dataclass(frozen=True)
class Database:
    server: MariaDBServer
    name: str | None

    @property
    def url(self) -> str:
        server = self.server
        return f"mysql://{server.user}:{PASSWORD}@{HOST}:{server.port}/{self.name}?{urlencode(server.tls)}"

    @property
    def options(self) -> dict[str, object]:
        """The options of a catalog for this database, without its `type`."""
        login = {"user": self.server.user, "password": PASSWORD, **self.server.tls}
        return {"host": HOST, "port": self.server.port, "database": self.name, **login}

    @property
    def sink_options(self) -> dict[str, object]:
        """The same, for a user who may write there."""
        return self.options | {"user": WRITER}

    @property
    def sink_url(self) -> str:
        return self.url.replace(f"//{self.server.user}:", f"//{WRITER}:")

    def connect(self) -> pymysql.Connection:
        """A connection in UTC and in autocommit mode, which may store zero dates."""
        session = "SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES', sql_select_limit = 1000000000"
        login = {"host": HOST, "port": self.server.port, "database": self.name, "user": USER, "password": PASSWORD}
        return pymysql.connect(**login, autocommit=True, init_command=session, ssl_disabled=True)

    def execute(self, *statements: str) -> list[tuple]:
        """The rows of the last statement."""
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())


def numbers(count: int) -> str:
    """A derived table whose column `seq` counts from 1, in SQL that MySQL and MariaDB both take."""
    digits = " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(10))
    places = range(len(str(count - 1)))
    value = " + ".join(f"p{place}.d * {10**place}" for place in places)
    tables = ", ".join(f"({digits}) p{place}" for place in places)
    return f"(SELECT 1 + {value} AS seq FROM {tables} WHERE {value} < {count}) numbers"


class MySQLStore(Store):
    """Unless told otherwise, each column has an index, so that filters meet the server's range optimizer too."""

    def __init__(self, server: MariaDBServer, *, indexes: bool = True) -> None:
        self.database, self._indexes = server.create_database(), indexes
        self.catalog = {"type": "mysql", **self.database.sink_options}

    def holding(self, kind: pa.DataType, values: list) -> tuple[pa.DataType, list]:
        if kind == pa.bool_():
            return pa.int8(), [int(value) for value in values]
        if pa.types.is_floating(kind):
            return kind, [value for value in values if math.isfinite(value) and str(value) != "-0.0"]
        if pa.types.is_timestamp(kind) and kind.tz:
            return kind, [value for value in values if value.year > 1970]
        return kind, values

    def put(self, table: str, rows: pa.Table) -> None:
        names = list(map(_quoted, rows.column_names))
        columns = [f"{name} {_column_type(field.type)} NULL" for name, field in zip(names, rows.schema, strict=True)]
        keys = [f"KEY k{number} ({name})" for number, name in enumerate(names) if self._indexes]
        values = [
            [value.replace(tzinfo=None) if isinstance(value, datetime) else value for value in row.values()]
            for row in rows.to_pylist()
        ]
        with self.database.connect() as connection, connection.cursor() as cursor:
            cursor.execute(f"DROP TABLE IF EXISTS `{table}`")
            cursor.execute(f"CREATE TABLE `{table}` ({', '.join(columns + keys)})")
            cursor.executemany(f"INSERT INTO `{table}` VALUES ({', '.join(['%s'] * len(names))})", values)

    def get(self, table: str) -> pa.Table:
        with self.database.connect() as connection, connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM `{table}` LIMIT 0")
            kinds = {column[0]: column[1] for column in cursor.description}
            forms = {FIELD_TYPE.FLOAT: "{0} * 1e0 AS {0}", FIELD_TYPE.TIME: "CAST({0} AS CHAR) AS {0}"}
            outputs = (forms.get(kind, "{}").format(_quoted(name)) for name, kind in kinds.items())
            cursor.execute(f"SELECT {', '.join(outputs)} FROM `{table}`")
            return as_text(cursor)


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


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


@contextmanager
def global_setting(execute: Callable[[str], list[tuple]], name: str, value: str) -> Iterator[None]:
    """Gives new sessions of the server another setting, for the length of the block. `value` is SQL."""
    [(before,)] = execute(f"SELECT @@GLOBAL.{name}")
    execute(f"SET GLOBAL {name} = {value}")
    try:
        yield
    finally:
        execute(f"SET GLOBAL {name} = {before!r}")
