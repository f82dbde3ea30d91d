"""A real PostgreSQL server: that of the system, or one of the matrix."""

import io
import itertools
import os
import pwd
import re
import shutil
import socket
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from psycopg import sql

from tests.support.certificates import self_signed
from tests.support.servers import server_folder

HOST = "127.0.0.1"
USER = "loader"
PLAIN_USER = "etl"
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
_LOGICAL = "wal_level = logical\nmax_replication_slots = 64\nmax_wal_senders = 32\n"
# The session is reset after each transaction, so that a client which relies on it fails every time.
_POOL = f"""
[pgbouncer]
listen_addr = {HOST}
unix_socket_dir =
pool_mode = transaction
server_reset_query_always = 1
server_round_robin = 1
server_idle_timeout = 1
server_login_retry = 0
auth_type = md5
auth_user = {USER}
client_tls_sslmode = allow
log_connections = 0
log_disconnections = 0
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
    """A server of its own on a free loopback port, for the length of a `with` block.

    `name` is `postgres13`, `postgres18` or `pgbouncer`, and by default the value of TEST_POSTGRES. With a name, the
    product connects over TLS, as a role that has the rights of USER over tables and is not a superuser. Tests still
    connect as USER, and past the pooler. `settings` are lines of postgresql.conf, and `pool` of pgbouncer.ini.
    With `logical`, the server allows logical decoding, and the product's role may make publications and slots.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        log_statements: bool = False,
        logical: bool = False,
        settings: str = "",
        pool: str = "",
    ) -> None:
        self.name = name or os.environ.get("TEST_POSTGRES") or None
        self.user = PLAIN_USER if self.name else USER
        self._logical = logical
        if logical:
            settings = _LOGICAL + settings
        self._settings = f"{_SETTINGS}log_statement = '{'all' if log_statements else 'none'}'\n{settings}\n"
        self._pool = pool
        self._pooler = None
        self._numbers = itertools.count(1)

    def __enter__(self) -> "PostgresServer":
        self.binaries = _find_binaries() if self.name in (None, "pgbouncer") else server_folder(self.name) / "bin"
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
        if self._pooler:
            self._pooler.kill()
            self._pooler.wait()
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
            if self._logical and self.name:
                admin.execute(f"GRANT CREATE ON DATABASE {name} TO {PLAIN_USER}")
        return Database(self, name)

    def restart(self, mode: str = "fast") -> None:
        """Stops the server, and starts it on the same port. The mode `immediate` is a crash."""
        self._run("pg_ctl", "restart", "--wait", f"--mode={mode}", f"--log={self.log}")

    def _start(self) -> None:
        password = self._folder / "password"
        password.write_text(PASSWORD)
        self.tls = {}
        if self.name:
            certificate, key = self_signed(self._folder)
            self.tls = {"sslmode": "verify-full", "sslrootcert": str(certificate)}
            self._settings += f"ssl = on\nssl_cert_file = '{certificate}'\nssl_key_file = '{key}'\n"
        if owner := self._unprivileged():
            for path in (self._folder, *self._folder.iterdir()):
                os.chown(path, owner["user"], owner["group"])
        # SCRAM is slow by design, and the tests open thousands of connections.
        method = "scram-sha-256" if self.name == "postgres18" else "md5"
        access = (f"--username={USER}", f"--pwfile={password}", f"--auth={method}")
        self._run("initdb", *access, "--encoding=UTF8", "--locale=C", "--no-sync")
        self.port = self.direct_port = _free_port()
        with (self._data / "postgresql.conf").open("a") as settings:
            settings.write(f"{self._settings}port = {self.port}\n")
        self._run("pg_ctl", "start", "--wait", f"--log={self.log}")
        if self.name:
            role = f"CREATE ROLE {PLAIN_USER} LOGIN PASSWORD '{PASSWORD}' IN ROLE {USER}, pg_read_all_stats"
            Database(self, "postgres").execute(f"{role} REPLICATION" if self._logical else role)
        if self.name == "pgbouncer":
            self._start_pooler(certificate, key)

    def _start_pooler(self, certificate: Path, key: Path) -> None:
        self.port = _free_port()
        users, settings, log = (self._folder / name for name in ("users.txt", "pgbouncer.ini", "pgbouncer.log"))
        users.write_text(f'"{USER}" "{PASSWORD}"\n')
        settings.write_text(
            f"[databases]\n* = host={HOST} port={self.direct_port}\n{_POOL}listen_port = {self.port}\n"
            f"auth_file = {users}\nclient_tls_cert_file = {certificate}\nclient_tls_key_file = {key}\n{self._pool}\n"
        )
        program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        with log.open("w") as output:
            self._pooler = subprocess.Popen([program, settings], stdout=output, stderr=output, **self._unprivileged())
        while "process up" not in log.read_text():
            if self._pooler.poll() is not None:
                raise RuntimeError(f"PgBouncer did not start:\n{log.read_text()}")
            time.sleep(0.02)

    def _run(self, program: str, *arguments: str) -> None:
        command = [self.binaries / program, f"--pgdata={self._data}", *arguments]
        owner = self._unprivileged()
        if os.geteuid() == 0 and not owner:
            command = ["unshare", "--user", "--map-user=65534", "--map-group=65534", *command]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, **owner)
        if done.returncode:
            log = self.log.read_text(errors="replace")[-2000:] if self.log.exists() else ""
            raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}{log}")

    def _unprivileged(self) -> dict:
        """The arguments of `subprocess.run` that leave root behind: PostgreSQL refuses to run as root.

        There are none for programs in a folder that only root may enter. Those get another user id in a namespace.
        """
        if os.geteuid() != 0 or not all(folder.stat().st_mode & stat.S_IXOTH for folder in self.binaries.parents):
            return {}
        nobody = pwd.getpwnam("nobody")
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@dataclass(frozen=True)
class Database:
    server: PostgresServer
    name: str

    @property
    def url(self) -> str:
        """The way in for the product, as `options` is."""
        server = self.server
        url = f"postgresql://{server.user}:{PASSWORD}@{HOST}:{server.port}/{self.name}"
        return f"{url}?{urlencode(server.tls)}" if server.tls else url

    @property
    def admin_url(self) -> str:
        """The way in for the superuser, past any pooler."""
        return f"postgresql://{USER}:{PASSWORD}@{HOST}:{self.server.direct_port}/{self.name}?sslmode=disable"

    @property
    def options(self) -> dict[str, object]:
        """The options of a catalog for this database, without its `type`."""
        login = {"user": self.server.user, "password": PASSWORD, **self.server.tls}
        return {"host": HOST, "port": self.server.port, "database": self.name, **login}

    @property
    def version(self) -> int:
        """The server's major version."""
        return int(self.execute("SHOW server_version_num")[0][0]) // 10_000

    def connect(self, *, autocommit: bool = False) -> psycopg.Connection:
        """A connection of the superuser in UTC, with the styles that psycopg can read."""
        styles = "-c TimeZone=UTC -c DateStyle=ISO -c IntervalStyle=postgres -c extra_float_digits=1"
        return psycopg.connect(self.admin_url, autocommit=autocommit, options=styles, client_encoding="UTF8")

    def execute(self, statement, params=None) -> list[tuple]:
        with self.connect(autocommit=True) as connection:
            cursor = connection.execute(statement, params)
            return cursor.fetchall() if cursor.description else []

    def end_sessions(self) -> None:
        """Ends the connections that a pooler keeps to this database, so that its new settings apply."""
        sessions = "pg_stat_activity WHERE datname = %s AND usename = %s"
        admin = Database(self.server, "postgres")
        while admin.execute(f"SELECT pg_terminate_backend(pid) FROM {sessions}", [self.name, PLAIN_USER]):
            time.sleep(0.01)

    def drop_slots(self) -> None:
        """Drops the replication slots of this database."""
        self.execute(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = %s", [self.name]
        )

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


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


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
