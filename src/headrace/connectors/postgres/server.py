"""The options of a catalog, and connections that behave the same on every server."""

import os
import re
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import field, replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq.abc import PGconn

from headrace import secrets
from headrace.classes import dataclass
from headrace.connectors.database.connector import url_password
from headrace.connectors.database.failures import bad_url, unreachable
from headrace.connectors.database.pool import ConnectionPool
from headrace.connectors.database.watch import Activity, ServerOptions, Watch
from headrace.connectors.postgres.connection import AS_TEXT, Backend, PostgresConnection, Row
from headrace.contract import parse_options
from headrace.errors import Code, ProjectError, RunError

_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO, MDY",
    "IntervalStyle": "iso_8601",
    "extra_float_digits": 3,
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    # Compiling a long filter takes longer than running it.
    "jit": "off",
    # With these, the server frees the locks of a run whose machine has vanished.
    "tcp_keepalives_idle": 60,
    "tcp_keepalives_interval": 10,
}
_TRANSACTION_TIMEOUT_SINCE = 170_000
_DEFAULTS = {"connect_timeout": "5", "application_name": "headrace", "keepalives_idle": "60"}
_VARIABLES = {"host": "PGHOST", "hostaddr": "PGHOSTADDR", "dbname": "PGDATABASE", "service": "PGSERVICE"}
_VARIABLES |= {"port": "PGPORT", "user": "PGUSER", "connect_timeout": "PGCONNECT_TIMEOUT"}
_VARIABLES |= {"application_name": "PGAPPNAME"}
_SCHEME = re.compile(r"^postgres(?:ql)?(?:\+\w+)?://")
_FULL = re.compile("too many (clients|connections)|connection slots are reserved|no more connections allowed")


class PostgresOptions(ServerOptions, frozen=True, kw_only=True):
    """The options of a PostgreSQL catalog."""

    url: str | None = None
    host: str | None = None
    port: Annotated[int, msgspec.Meta(ge=1, le=65_535)] | None = None
    database: str | None = None
    user: str | None = None
    password: str | None = None
    schema: str | None = None
    sslmode: Literal["disable", "allow", "prefer", "require", "verify-ca", "verify-full"] | None = None
    sslrootcert: str | None = None
    sslcert: str | None = None
    sslkey: str | None = None
    connect_timeout: Annotated[int, msgspec.Meta(ge=1)] | None = None
    connections: Annotated[int, msgspec.Meta(ge=1, le=256)] | None = None
    split_rows: Annotated[int, msgspec.Meta(ge=1)] = 250_000
    slot: Annotated[str, msgspec.Meta(pattern="^[a-z0-9_]{1,63}$")] | None = None
    publication: Annotated[str, msgspec.Meta(min_length=1)] | None = None


@dataclass(frozen=True)
class PostgresServer:
    """One database on one server."""

    parameters: Mapping[str, str] = field(repr=False)
    options: PostgresOptions = field(repr=False)
    namespace: str | None
    pool: ConnectionPool[PGconn]
    default_namespace = "public"

    @classmethod
    def of(cls, given: Mapping[str, object], root: Path, pool: ConnectionPool[PGconn] | None = None) -> Self:
        options = parse_options(PostgresOptions, given, "a postgres catalog")
        if options.slot and not options.publication:
            hint = "Name one that was made before the slot. A slot cannot decode a publication that is younger."
            raise ProjectError(Code.BAD_SETTING, "'slot' needs a 'publication' beside it.", hint)
        if options.connections and "max_connections" not in given:
            # One more connection holds the snapshot.
            limit = max(options.max_connections, options.connections + 1)
            options = msgspec.structs.replace(options, max_connections=limit)
        stated = {key: getattr(options, key) for key in ("host", "port", "user", "password", "sslmode")}
        stated |= {"dbname": options.database, "connect_timeout": options.connect_timeout}
        for key in ("sslrootcert", "sslcert", "sslkey"):
            if path := getattr(options, key):
                stated[key] = path if path == "system" else root / Path(path).expanduser()
        parameters = _url_parameters(options.url) if options.url else {}
        parameters |= {key: str(value) for key, value in stated.items() if value is not None}
        # libpq reads its variables itself, but messages and a table's location need them too. A service goes over them.
        variables = {key: value for key, name in _VARIABLES.items() if (value := os.environ.get(name))}
        service = parameters.get("service") or variables.get("service")
        parameters = ({"service": service} if service else variables) | parameters
        secrets.remember(os.environ.get("PGPASSWORD"))
        secrets.remember(parameters.get("password"))
        if not parameters.keys() & {"host", "hostaddr", "dbname", "service"}:
            message = "A postgres catalog does not say which database it is."
            hint = "Set 'url', or 'host' and 'database', or the variables PGHOST and PGDATABASE."
            raise ProjectError(Code.BAD_SETTING, message, hint)
        pool = pool or ConnectionPool(options.max_connections, methodcaller("finish"))
        return cls(parameters, options, options.schema, pool)

    def __str__(self) -> str:
        get = self.parameters.get
        return f"postgresql://{get('host', 'localhost')}:{get('port', '5432')}/{get('dbname', get('user', ''))}"

    def connect(self) -> PostgresConnection:
        """Take a connection from the pool, or open one. Closing it gives it back."""
        idle = self.pool.take(self.parameters)
        try:
            connection = PostgresConnection(idle or self._log_in())
        except BaseException:
            self.pool.give_back(self.parameters, None)
            raise
        connection.give_back = partial(self.pool.give_back, self.parameters)
        connection.reconnect = self._log_in if idle else None
        settings = self._timeouts(connection.info) | _SETTINGS
        connection.settings = "; ".join(f"SET LOCAL {name} = '{value}'" for name, value in settings.items())
        # Of several hosts or addresses, the watch has to ask the same one.
        info = connection.info
        address = {"host": info.host, "hostaddr": info.hostaddr, "port": str(info.port)}
        same = replace(self, parameters={**self.parameters, **address})
        connection.watch = Watch(str(self), self.options, partial(same._activity, connection), self.pool.has_room)
        connection.autocommit, connection.prepare_threshold = True, None
        return connection

    def _log_in(self) -> PGconn:
        secrets.remember(self.parameters.get("password"))
        parameters: dict[str, Any] = {**_DEFAULTS, **self.parameters, "client_encoding": "UTF8"}
        try:
            return PostgresConnection.connect(**parameters).detach()
        except psycopg.Error as error:
            raise unreachable(self, explain(error)) from None

    def _timeouts(self, info: psycopg.ConnectionInfo) -> dict[str, object]:
        """Return the time limits in milliseconds. Those of role and server are lifted; those in `options` stay."""
        lifted = ["statement_timeout", "idle_in_transaction_session_timeout"]
        if info.server_version >= _TRANSACTION_TIMEOUT_SINCE:
            lifted.append("transaction_timeout")
        timeouts = dict.fromkeys(lifted, 0) | {"lock_timeout": max(round(self.options.lock_timeout * 1000), 1)}
        given = re.findall(r"(\w+)=", info.options.lower().replace("-c", " ").replace("--", " ").replace("-", "_"))
        kept: dict[str, object] = {name: value for name, value in timeouts.items() if name not in given}
        if seconds := self.options.statement_timeout:
            kept["statement_timeout"] = max(round(seconds * 1000), 1)
        return kept

    def _activity(self, waiting: PostgresConnection) -> Activity:
        """Ask what a connection is doing. A server that cannot be asked gives no sign of life, unless it is full."""
        if (backend := waiting.backend) is None:
            return Activity(is_working=False)
        try:
            with closing(self.connect()) as other:
                return activity(other, backend)
        except (RunError, psycopg.Error) as error:
            return Activity(is_working=bool(_FULL.search(str(error))))


def explain(error: psycopg.Error) -> str:
    """The server's words, on one line and without the statement."""
    parts = [error.diag.message_primary or str(error), error.diag.message_detail, error.diag.message_hint]
    return " ".join(f"{' '.join(part.split()).rstrip('.')}." for part in parts if part)


def _url_parameters(url: str) -> dict[str, str]:
    password = url_password(url)
    # libpq's own message quotes the URL, and it would take part of a password with a bare @ or / for the host.
    if _SCHEME.match(url) and ("?" in password or not re.search("[@/]", password)):
        with suppress(psycopg.Error, UnicodeError):
            return {key: str(value) for key, value in conninfo_to_dict(_SCHEME.sub("postgresql://", url)).items()}
    raise bad_url("postgres", "PostgreSQL")


# A process that is idle, or whose rows nobody takes, waits for its client.
# Without track_activities it has no xact_start.
_ACTIVITY = f"""
SELECT a.wait_event_type IS DISTINCT FROM 'Client', a.wait_event_type = 'Lock',
  (SELECT relation::regclass::text FROM pg_locks WHERE pid = a.pid AND NOT granted LIMIT 1),
  b.pid, b.usename, b.application_name, b.state
FROM pg_stat_activity a LEFT JOIN pg_stat_activity b ON b.pid = (pg_blocking_pids(a.pid))[1]
WHERE a.pid <> pg_backend_pid() AND a.usename = session_user
  AND (a.pid = %s AND coalesce({AS_TEXT.format("a.xact_start")} = %s, true) OR starts_with(a.query, %s))
"""


def activity(connection: psycopg.Connection[Row], backend: Backend) -> Activity:
    found = connection.execute(_ACTIVITY, backend).fetchone()
    if found is None:
        return Activity(is_working=False)
    is_working, is_blocked, table, holder, *facts = found
    if not is_blocked:
        return Activity(is_working)
    lock = f"a lock on {table}" if table else "a lock"
    return Activity(is_working, f"{lock} behind {session(holder, *facts) if holder else 'a prepared transaction'}")


def session(process: int, role: str | None, application: str | None, state: str | None) -> str:
    """Describe a session in words. Its statement is left out, as that may hold a secret."""
    facts = [role and f"role {role}", application and f"application {application}", state]
    return f"process {process} ({', '.join(filter(None, facts)) or 'no role'})"
