"""The options of a catalog, and connections that behave the same on every server."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias
from urllib.parse import unquote

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict

from headrace import secrets
from headrace.contract import Options, parse_options
from headrace.errors import Code, ProjectError, RunError

Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]

_SESSION = (
    "SET TimeZone = 'UTC'; SET DateStyle = 'ISO, MDY'; SET IntervalStyle = 'iso_8601'; SET extra_float_digits = 3; "
    "SET bytea_output = 'hex'; SET standard_conforming_strings = on; SET array_nulls = on; "
    # A transaction waits while other sources are read, and compiling a long filter takes longer than running it.
    "SET idle_in_transaction_session_timeout = 0; SET jit = off"
)
_DEFAULTS = {"connect_timeout": "5", "application_name": "headrace", "keepalives_idle": "60"}
_SCHEME = re.compile(r"^postgres(?:ql)?(?:\+\w+)?://")
_PASSWORD = re.compile(r"://[^:/@]*:(.*)@")


class PostgresOptions(Options, frozen=True, kw_only=True):
    url: str | None = None
    host: str | None = None
    port: Annotated[int, msgspec.Meta(ge=1, le=65_535)] | None = None
    database: str | None = None
    user: str | None = None
    password: str | None = None
    schema: str | None = None
    sslmode: Literal["disable", "allow", "prefer", "require", "verify-ca", "verify-full"] | None = None
    connect_timeout: Annotated[int, msgspec.Meta(ge=1)] | None = None
    connections: Annotated[int, msgspec.Meta(ge=1, le=256)] | None = None
    split_rows: Annotated[int, msgspec.Meta(ge=1)] = 250_000


@dataclass(frozen=True)
class Server:
    """One database on one server."""

    parameters: Mapping[str, str] = field(repr=False)
    namespace: str | None
    connections: int | None
    split_rows: int

    @classmethod
    def of(cls, given: Mapping[str, object]) -> "Server":
        options = parse_options(PostgresOptions, given, "a postgres catalog")
        stated = {key: getattr(options, key) for key in ("host", "port", "user", "password", "sslmode")}
        stated |= {"dbname": options.database, "connect_timeout": options.connect_timeout}
        parameters = _url_parameters(options.url) if options.url else {}
        parameters |= {key: str(value) for key, value in stated.items() if value is not None}
        secrets.remember(parameters.get("password"))
        if not parameters.keys() & {"host", "hostaddr", "dbname", "service"}:
            message = "A postgres catalog does not say which database it is."
            raise ProjectError(Code.BAD_SETTING, message, "Set 'url', or 'host' and 'database'.")
        return cls(parameters, options.schema, options.connections, options.split_rows)

    def __str__(self) -> str:
        get = self.parameters.get
        return f"postgresql://{get('host', 'localhost')}:{get('port', '5432')}/{get('dbname', get('user', ''))}"

    def connect(self) -> Connection:
        """In autocommit mode: transactions are begun in SQL."""
        secrets.remember(self.parameters.get("password"))
        parameters: dict[str, Any] = {**_DEFAULTS, **self.parameters, "client_encoding": "UTF8"}
        try:
            connection = psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)
            connection.execute(_SESSION)
        except psycopg.Error as error:
            hint = "Check that the server is running, and the catalog's host, port, database, user and password."
            raise RunError(Code.UNREACHABLE, f"Could not connect to {self}: {explain(error)}", hint) from None
        return connection


def explain(error: psycopg.Error) -> str:
    """The server's words, on one line and without the statement."""
    parts = [error.diag.message_primary or str(error), error.diag.message_detail, error.diag.message_hint]
    return " ".join(f"{' '.join(part.split()).rstrip('.')}." for part in parts if part)


def _url_parameters(url: str) -> dict[str, str]:
    password = _PASSWORD.search(url)
    if password:
        secrets.remember(password[1])
        secrets.remember(unquote(password[1]))
    # libpq's own message quotes the URL, and it would take part of a password with a bare @ or / for the host.
    refusal = ProjectError(
        Code.BAD_SETTING,
        "'url' of a postgres catalog is not a PostgreSQL URL.",
        "Write postgresql://USER@HOST:PORT/DATABASE. A password follows USER and a colon, with @, / and % encoded.",
    )
    if not _SCHEME.match(url) or (password and "?" not in password[1] and re.search("[@/]", password[1])):
        raise refusal
    try:
        return {key: str(value) for key, value in conninfo_to_dict(_SCHEME.sub("postgresql://", url)).items()}
    except (psycopg.Error, UnicodeError):
        raise refusal from None
