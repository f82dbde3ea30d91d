"""The options of a catalog, and read-only connections that behave the same on every server."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
import pymysql

from headrace import secrets
from headrace.contract import Options, parse_options
from headrace.errors import Code, ProjectError, RunError

# A transaction waits while other sources are read, and a stream waits for its consumer.
_SESSION = (
    "SET SESSION time_zone = '+00:00', sql_select_limit = 18446744073709551615, sql_auto_is_null = 0, "
    "max_sort_length = 1024, net_write_timeout = 86400, wait_timeout = 86400"
)
_UNWANTED_MODES = {
    *("PAD_CHAR_TO_FULL_LENGTH", "EMPTY_STRING_IS_NULL", "NO_ZERO_DATE", "NO_ZERO_IN_DATE", "ONLY_FULL_GROUP_BY"),
    *("ORACLE", "MAXDB", "TRADITIONAL", "ANSI"),
}
"""They change the values that are read, refuse generated SQL, or stand for a set that has such a mode."""
_SCHEME = re.compile(r"(mysql|mariadb)(\+\w+)?")
_PASSWORD = re.compile(r"://[^:/@]*:(.*)@")


class MySQLOptions(Options, frozen=True, kw_only=True):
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


class Connection:
    """Values arrive as the bytes of their text, with no conversion by the driver."""

    def __init__(self, **parameters: Any) -> None:
        driver: Any = pymysql.connect(charset="utf8mb4", use_unicode=False, conv={}, autocommit=True, **parameters)
        # The time-out was for the handshake. The driver has no public way to lift it.
        driver._read_timeout = None
        self.driver = driver

    def rows(self, sql: str) -> list[tuple[str, ...]]:
        with self.driver.cursor() as cursor:
            cursor.execute(sql)
            return [tuple((value or b"").decode() for value in row) for row in cursor.fetchall()]

    def fields(self, relation: str) -> list[Any]:
        """The server's own descriptions: those of the cursor leave out the sign and the character set."""
        self.rows(f"SELECT * FROM {relation} LIMIT 0")
        return list(self.driver._result.fields)

    def close(self) -> None:
        if self.driver._result:
            # Else the driver would try to read the rest of the rows when it is collected.
            self.driver._result.unbuffered_active = False
        if self.driver.open:
            self.driver.close()


@dataclass(frozen=True)
class Server:
    options: MySQLOptions = field(repr=False)
    root: Path

    @classmethod
    def of(cls, given: Mapping[str, object], root: Path) -> "Server":
        url = given.get("url")
        options = parse_options(
            MySQLOptions, {**(_url_options(url) if isinstance(url, str) else {}), **given}, "a mysql catalog"
        )
        secrets.remember(options.password)
        if not options.host and not options.database:
            message = "A mysql catalog does not say which database it is."
            raise ProjectError(Code.BAD_SETTING, message, "Set 'url', or 'host' and 'database'.")
        return cls(options, root)

    @property
    def namespace(self) -> str | None:
        """To MySQL a schema and a database are the same thing."""
        return self.options.schema or self.options.database

    def __str__(self) -> str:
        return f"mysql://{self.options.host or 'localhost'}:{self.options.port}/{self.options.database or ''}"

    def connect(self) -> Connection:
        options = self.options
        secrets.remember(options.password)
        try:
            connection = Connection(
                host=options.host,
                port=options.port,
                database=self.namespace,
                user=options.user,
                password=options.password.encode(),
                connect_timeout=options.connect_timeout,
                read_timeout=options.connect_timeout,
                **self._encryption(),
            )
            [(modes,)] = connection.rows("SELECT @@sql_mode")
            kept = ",".join(mode for mode in re.findall(r"\w+", modes) if mode not in _UNWANTED_MODES)
            connection.rows(f"{_SESSION}, sql_mode = '{kept}'")
            connection.rows("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        except (pymysql.MySQLError, OSError, RuntimeError) as error:
            hint = "Check that the server is running, and the catalog's host, port, database, user and password."
            raise RunError(Code.UNREACHABLE, f"Could not connect to {self}: {explain(error)}", hint) from None
        return connection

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


def _url_options(url: str) -> dict[str, object]:
    password = _PASSWORD.search(url)
    if password:
        secrets.remember(password[1])
    refusal = ProjectError(
        Code.BAD_SETTING,
        "'url' of a mysql catalog is not a MySQL URL.",
        "Write mysql://USER@HOST:PORT/DATABASE. A password follows USER and a colon, with @, / and % encoded.",
    )
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise refusal from None
    if not _SCHEME.fullmatch(parts.scheme) or (password and re.search("[/?#]", password[1])):
        raise refusal
    texts = {"host": parts.hostname, "user": parts.username, "password": parts.password, "database": parts.path[1:]}
    found: dict[str, object] = {key: unquote(value) for key, value in texts.items() if value}
    # Text is always read as utf8mb4, which holds every character set.
    found |= {key: value for key, value in parse_qsl(parts.query) if key != "charset"}
    return found | ({"port": port} if port else {})
