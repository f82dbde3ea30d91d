"""The options of a catalog, and connections that behave the same on every server."""

import math
import re
import ssl
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import field
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
import pymysql
from pymysql.constants import CLIENT, ER

from headrace import secrets
from headrace.classes import dataclass
from headrace.connectors.database.connector import url_password
from headrace.connectors.database.failures import bad_url, unreachable
from headrace.connectors.database.pool import ConnectionPool
from headrace.connectors.database.watch import Activity, ServerOptions, Watch
from headrace.connectors.mysql.connection import MySQLConnection, close_driver
from headrace.contract import parse_options
from headrace.errors import Code, ProjectError

# A transaction waits while other sources are read, and a stream waits for its consumer.
_SESSION = {
    "time_zone": "'+00:00'",
    "sql_select_limit": 2**64 - 1,
    "sql_big_selects": 1,
    "sql_auto_is_null": 0,
    "max_sort_length": 1024,
    "net_write_timeout": 86_400,
    "wait_timeout": 86_400,
}
_WRITING = {
    "sql_mode": "'ANSI_QUOTES,STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'",
    "sql_notes": 1,
    "sql_safe_updates": 0,
    "sql_quote_show_create": 1,
    "foreign_key_checks": 1,
    "unique_checks": 1,
    "completion_type": 0,
    "explicit_defaults_for_timestamp": 1,
}
# The driver's own `local_infile` stays off, so it never opens a file that a server asks for.
_WRITING_FLAGS = CLIENT.FOUND_ROWS | CLIENT.LOCAL_FILES
_SENDING = ("Sending to client", "Writing to net", "Receiving from client", "Reading from net")
"""The states of a thread that waits for its client."""
_SECONDS_TO_KILL = 2
_CONNECTION_ERRORS = (pymysql.MySQLError, OSError, RuntimeError)
_FULL = (ER.CON_COUNT_ERROR, ER.TOO_MANY_USER_CONNECTIONS, ER.USER_LIMIT_REACHED)
_UNWANTED_MODES = {
    *("PAD_CHAR_TO_FULL_LENGTH", "EMPTY_STRING_IS_NULL", "NO_ZERO_DATE", "NO_ZERO_IN_DATE", "ONLY_FULL_GROUP_BY"),
    *("ORACLE", "MAXDB", "TRADITIONAL", "ANSI"),
}
"""They change the values that are read, refuse generated SQL, or stand for a set that has such a mode."""
_SCHEME = re.compile(r"(mysql|mariadb)(\+\w+)?")


class MySQLOptions(ServerOptions, frozen=True, kw_only=True):
    """The options of a MySQL catalog."""

    url: str | None = None
    host: str | None = None
    port: Annotated[int, msgspec.Meta(ge=1, le=65_535)] = 3306
    database: str | None = None
    user: str | None = None
    password: str = ""
    schema: str | None = None
    sslmode: Literal["disable", "prefer", "require", "verify-ca", "verify-full"] = "prefer"
    sslrootcert: str | None = None
    connect_timeout: Annotated[int, msgspec.Meta(ge=1, le=86_400)] = 5


@dataclass(frozen=True)
class MySQLServer:
    """One database on one MySQL or MariaDB server."""

    options: MySQLOptions = field(repr=False)
    root: Path
    pool: ConnectionPool[Any]
    default_namespace = ""

    @classmethod
    def of(cls, given: Mapping[str, object], root: Path, pool: ConnectionPool[Any] | None = None) -> "MySQLServer":
        from_url = _url_options(url) if isinstance(url := given.get("url"), str) else {}
        options = parse_options(MySQLOptions, {**from_url, **given}, "a mysql catalog")
        secrets.remember(options.password)
        if not options.host and not options.database:
            message = "A mysql catalog does not say which database it is."
            raise ProjectError(Code.BAD_SETTING, message, "Set 'url', or 'host' and 'database'.")
        return cls(options, root, pool or ConnectionPool(options.max_connections, close_driver))

    @property
    def namespace(self) -> str | None:
        """The default database. To MySQL a schema and a database are the same thing."""
        return self.options.schema or self.options.database

    def __str__(self) -> str:
        return f"mysql://{self.options.host or 'localhost'}:{self.options.port}/{self.options.database or ''}"

    def connect(self, *, writes: bool = False) -> MySQLConnection:
        """Take a connection from the pool, or open one. It is read-only, unless it `writes`. Closing gives it back."""
        key = (self.options, writes)
        idle = self.pool.take(key)
        try:
            connection = (idle and self._resume(idle)) or self._open(writes)
        except BaseException:
            self.pool.give_back(key, None)
            raise
        connection.give_back = partial(self.pool.give_back, key)
        return connection

    def _open(self, writes: bool) -> MySQLConnection:
        try:
            connection = self._watched(self._log_in(_WRITING_FLAGS if writes else 0))
            connection.set(_SESSION)
            connection.set(self._settings(connection))
            if writes:
                self._prepare_to_write(connection)
            else:
                connection.rows("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        except _CONNECTION_ERRORS as error:
            raise unreachable(self, explain(error)) from None
        return connection

    def _prepare_to_write(self, connection: MySQLConnection) -> None:
        """READ COMMITTED locks no gaps in the tables that sinks share. A binary log of statements forbids it."""
        connection.set(_WRITING | {"innodb_lock_wait_timeout": "@@lock_wait_timeout"})
        [(logs_statements,)] = connection.rows("SELECT @@log_bin AND @@binlog_format = 'STATEMENT'")
        level = "REPEATABLE READ" if logs_statements == "1" else "READ COMMITTED"
        connection.rows(f"SET SESSION TRANSACTION ISOLATION LEVEL {level}")

    def _resume(self, idle: Any) -> MySQLConnection | None:
        """Let the clock of an idle connection run again. Returns None if the server has closed it."""
        connection = self._watched(idle)
        try:
            connection.rows("SET timestamp = DEFAULT")
        except _CONNECTION_ERRORS:
            connection.close()
            return None
        return connection

    def _watched(self, driver: Any) -> MySQLConnection:
        connection, ask = MySQLConnection(driver), partial(self._activity, driver.thread_id())
        connection.wait_under(Watch(str(self), self.options, ask, self.pool.has_room), partial(self.kill, connection))
        return connection

    def kill(self, connection: MySQLConnection) -> None:
        """End the statement of a connection. If the server cannot be told, it stops when it finds that one closed."""
        thread, connection.is_reusable = connection.driver.thread_id(), False

        def tell() -> None:
            with suppress(*_CONNECTION_ERRORS), closing(MySQLConnection(self._log_in())) as other:
                other.rows(f"KILL QUERY {thread}")

        teller = Thread(target=tell, name="headrace-kill", daemon=True)
        teller.start()
        # On a connection that stays in use, a late KILL would end the next statement.
        teller.join(_SECONDS_TO_KILL if connection.watch.is_cancelled else None)

    def _log_in(self, flags: int = 0) -> Any:
        options = self.options
        secrets.remember(options.password)
        return pymysql.connect(
            charset="utf8mb4",
            use_unicode=False,
            conv={},
            autocommit=True,
            client_flag=flags,
            host=options.host,
            port=options.port,
            database=self.namespace,
            user=options.user,
            password=options.password.encode(),
            connect_timeout=options.connect_timeout,
            read_timeout=options.connect_timeout,
            write_timeout=options.network_timeout,
            **self._encryption(),
        )

    def _settings(self, connection: MySQLConnection) -> dict[str, object]:
        """The `sql_mode`, and the catalog's time limits in place of the server's. MySQL and MariaDB each have some."""
        seconds = self.options.statement_timeout or 0
        limits = {"max_execution_time": math.ceil(seconds * 1000), "max_statement_time": seconds}
        limits |= {"idle_transaction_timeout": 0, "idle_readonly_transaction_timeout": 0}
        limits |= {"lock_wait_timeout": max(math.ceil(self.options.lock_timeout), 1)}
        shown = connection.rows(f"SHOW SESSION VARIABLES WHERE Variable_name IN {('sql_mode', *limits)}")
        known = {row[0]: row[1] for row in shown}
        modes = ",".join(mode for mode in re.findall(r"\w+", known["sql_mode"]) if mode not in _UNWANTED_MODES)
        return {**{name: limits[name] for name in limits if name in known}, "sql_mode": f"'{modes}'"}

    def _activity(self, thread: int) -> Activity:
        """Ask what a connection is doing. A server that cannot be asked gives no sign of life, unless it is full."""
        sql = f"SELECT command, state FROM information_schema.processlist WHERE id = {thread} LIMIT 1"
        # No idle connection has this key, so one is closed if there is no room.
        self.pool.take(None)
        try:
            with closing(MySQLConnection(self._log_in())) as other:
                found = other.rows(sql)
        except _CONNECTION_ERRORS as error:
            return Activity(is_working=bool(error.args) and error.args[0] in _FULL)
        finally:
            self.pool.give_back(None, None)
        for command, state in found:
            lock = re.fullmatch("Waiting for (.*lock)", state)
            return Activity(command != "Sleep" and state not in _SENDING, f"a {lock[1]}" if lock else None)
        return Activity(is_working=False)

    def _encryption(self) -> dict[str, Any]:
        mode, certificate = self.options.sslmode, self.options.sslrootcert
        if mode in ("disable", "prefer"):
            return {"ssl_disabled": mode == "disable"}
        context = ssl.create_default_context(cafile=certificate and self.root / certificate)
        context.check_hostname = mode == "verify-full"
        context.verify_mode = ssl.CERT_NONE if mode == "require" else ssl.CERT_REQUIRED
        return {"ssl": context}


def explain(error: Exception) -> str:
    """The server's words, on one line."""
    words = str(error.args[-1] if isinstance(error, pymysql.MySQLError) and error.args else error)
    return f"{' '.join(words.split()).rstrip('.') or 'the connection was lost'}."


def number_of(error: pymysql.MySQLError) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0


def _url_options(url: str) -> dict[str, object]:
    password = url_password(url)
    with suppress(ValueError):
        parts = urlsplit(url)
        if _SCHEME.fullmatch(parts.scheme) and not re.search("[/?#]", password):
            texts = {"host": parts.hostname, "user": parts.username, "password": parts.password}
            texts["database"] = parts.path[1:]
            found: dict[str, object] = {key: unquote(value) for key, value in texts.items() if value}
            # Text is always read as utf8mb4, which holds every character set.
            found |= {key: value for key, value in parse_qsl(parts.query) if key != "charset"}
            return found | ({"port": parts.port} if parts.port else {})
    raise bad_url("mysql", "MySQL")
