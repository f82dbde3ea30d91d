"""The options of an iceberg catalog, as PyIceberg's properties, and connections to it."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import field
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from pyiceberg import io
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.catalog.sql import SqlCatalog
from sqlalchemy import URL, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from headrace.classes import dataclass
from headrace.connectors.datafiles.s3 import attempt_timeout
from headrace.connectors.waiting import DEFAULT_TIMEOUT, LockTimeout, NetworkTimeout, Patience
from headrace.contract import Options, parse_options
from headrace.errors import Code, ProjectError
from headrace.secrets import redact, remember

T = TypeVar("T")

_SECRET = re.compile(r"(secret|password|token|credential|(account|access|api|sse)[-_.]key|authorization)$", re.I)
_SQL_TABLES = ("iceberg_tables", "iceberg_namespace_properties")
_OF_STORAGE = {value for name, value in vars(io).items() if name.isupper() and isinstance(value, str)}
# Not taken from the modules of the catalogs, most of which cannot be imported without an extra.
_OF_AWS = "profile-name region access-key-id secret-access-key session-token"
_OF_CATALOGS = {
    "": "type py-catalog-impl DEFAULT_SCHEME DEFAULT_NETLOC "
    "echo pool_pre_ping schema_version init_catalog_tables "
    "prefix token credential scope audience resource oauth2-server-uri auth ssl snapshot-loading-mode "
    "scan-planning-mode view-endpoints-supported rest-page-size namespace-separator "
    "ugi lock-check-min-wait-time lock-check-max-wait-time lock-check-retries table-name",
    "rest.": "sigv4-enabled signing-region signing-name sigv4.max-retries",
    "hive.": "hive2-compatible kerberos-authentication kerberos-service-name",
    "glue.": f"id skip-archive endpoint max-retries retry-mode {_OF_AWS}",
    "dynamodb.": _OF_AWS,
    "gcp.bigquery.": "project-id location credential-file credentials-info",
}
KNOWN = _OF_STORAGE | {prefix + name for prefix, names in _OF_CATALOGS.items() for name in names.split()}
"""The catalog properties that PyIceberg reads."""


class _OwnOptions(Options, frozen=True, kw_only=True):
    """Every other key is a property of PyIceberg's."""

    path: str | None = None
    uri: str | None = None
    warehouse: str | None = None
    catalog_name: str = "default"
    catalog_type: str | None = None
    lock_timeout: LockTimeout = DEFAULT_TIMEOUT
    network_timeout: NetworkTimeout = DEFAULT_TIMEOUT


@dataclass(frozen=True)
class CatalogSettings:
    """Reaches an Iceberg catalog. Threads may share it."""

    name: str
    properties: Mapping[str, Any] = field(repr=False)
    database: Path | None
    """The file of a catalog in SQLite."""
    timeout: float
    """The seconds to wait for a lock on that file, or for the answer of any other catalog."""
    ignored: Mapping[str, str]
    """The options that have no effect, each with the reason."""

    @classmethod
    def of(cls, options: Mapping[str, object], root: Path) -> Self:
        known = {key: value for key, value in options.items() if key in _OwnOptions.__struct_fields__}
        others = _properties({key: value for key, value in options.items() if key not in known})
        own = parse_options(_OwnOptions, known, "an iceberg catalog")
        uri, warehouse, database = own.uri, own.warehouse, None
        if own.path is not None:
            if uri or warehouse or "://" in own.path:
                message = "`path` of an iceberg catalog is a local folder, and stands for `uri` and `warehouse`."
                raise ProjectError(Code.BAD_SETTING, message, "Give either a local `path`, or `uri` and `warehouse`.")
            uri = URL.create("sqlite", database=str(Path(own.path, "catalog.db"))).render_as_string()
            warehouse = own.path
        if not uri and not own.catalog_type and "py-catalog-impl" not in others:
            hint = "Add `uri` and `warehouse`, or `path` for a catalog in a local folder."
            raise ProjectError(Code.BAD_SETTING, "'uri' is missing from an iceberg catalog.", hint)
        if uri and uri.startswith(("sqlite", "postgresql")):
            uri, database = _database(uri, root, own.lock_timeout)
            # In other kinds of catalog, a warehouse may be just a name.
            if warehouse and (warehouse.startswith("file://") or "://" not in warehouse):
                folder = str(_local(warehouse.removeprefix("file://"), root))
                # PyIceberg would cut a URL at these characters.
                warehouse = folder if {"?", "#", ";"} & set(folder) else f"file://{folder}"
        given = {"uri": uri, "warehouse": warehouse, "type": own.catalog_type}
        attempt = str(attempt_timeout(own.network_timeout))
        defaults = {"s3.connect-timeout": attempt, "s3.request-timeout": attempt}
        defaults["py-io-impl"] = "pyiceberg.io.pyarrow.PyArrowFileIO"
        if "s3.endpoint" in others and "client.region" not in others:
            # Otherwise PyIceberg asks AWS for the region of a bucket that is not there.
            defaults["s3.region"] = "us-east-1"
        properties = defaults | others | {key: value for key, value in given.items() if value}
        timeout = own.lock_timeout if database else own.network_timeout
        return cls(own.catalog_name, properties, database, timeout, _unread_properties(others))

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in self.__dict__.items() if key != "_client"}

    def __str__(self) -> str:
        place = self.database or redact(str(self.properties.get("uri") or self.properties.get("type") or "iceberg"))
        return f"{place}" if self.name == "default" else f"{place} ({self.name})"

    def read(self, request: Callable[[Catalog], T]) -> T | None:
        """Make a request that creates nothing. Returns None for a catalog that nobody has set up."""

        def ask() -> T | None:
            with self._client as catalog:
                return None if _lacks_tables(catalog) else request(catalog)

        return None if self.database is not None and not self.database.exists() else self._in_time(ask)

    def write(self, request: Callable[[Catalog], T]) -> T:
        def ask() -> T:
            with self._client as catalog:
                if isinstance(catalog, SqlCatalog) and self.properties.get("init_catalog_tables") != "false":
                    _set_up(catalog)
                return request(catalog)

        if self.database is not None:
            self.database.parent.mkdir(parents=True, exist_ok=True)
        return self._in_time(ask)

    def _in_time(self, request: Callable[[], T]) -> T:
        """Make a request within the timeout. SQLite limits its own wait; PyIceberg limits no other client's."""
        if self.database is None:
            return Patience(f"an answer from {self}", self.timeout, "network_timeout").call(request)
        with Patience(f"a lock on {self.database}", self.timeout, "lock_timeout").announced():
            return request()

    @cached_property
    def _client(self) -> Catalog:
        """The catalog's client. Leaving a `with` block closes its idle connections, and keeps its tokens."""
        return load_catalog(self.name, **{**self.properties, "init_catalog_tables": "false"})


def _lacks_tables(catalog: Catalog) -> int:
    if not isinstance(catalog, SqlCatalog):
        return 0
    return sum(not inspect(catalog.engine).has_table(name) for name in _SQL_TABLES)


def _set_up(catalog: SqlCatalog) -> None:
    while lacking := _lacks_tables(catalog):
        try:
            catalog.create_tables()
        except DBAPIError:
            # Unless another run was creating them at the same time.
            if _lacks_tables(catalog) == lacking:
                raise


def _properties(given: Mapping[str, object]) -> dict[str, Any]:
    """Convert options to text, or to mappings of it for `auth`, and remember their secrets."""
    found: dict[str, Any] = {}
    for key, value in given.items():
        if isinstance(value, Mapping):
            found[str(key)] = _properties(value)
        elif value is not None:
            found[str(key)] = text = str(value).lower() if isinstance(value, bool) else str(value)
            if _SECRET.search(str(key)):
                # A credential is ID:SECRET, and a header SCHEME TOKEN.
                for secret in (text, re.split("[: ]", text, maxsplit=1)[-1]):
                    remember(secret)
    return found


def _database(uri: str, root: Path, lock_timeout: float) -> tuple[str, Path | None]:
    try:
        url = make_url(uri)
    except (ArgumentError, ValueError) as error:
        hint = "Write it as sqlite:///catalog.db, or postgresql+psycopg://user:password@host/database."
        raise ProjectError(Code.BAD_SETTING, "`uri` of an iceberg catalog is not a database URL.", hint) from error
    remember(url.password)
    if url.get_backend_name() != "sqlite":
        return uri, None
    if url.database in (None, "", ":memory:"):
        message = "An iceberg catalog in memory would be lost at once."
        raise ProjectError(Code.BAD_SETTING, message, "Name a file, as in sqlite:///catalog.db.")
    file = _local(str(url.database), root)
    return url.set(database=str(file), query={"timeout": str(lock_timeout), **url.query}).render_as_string(), file


def _local(path: str, root: Path) -> Path:
    return Path(os.path.realpath(root / os.path.expanduser(path)))  # noqa: PTH111


def _unread_properties(given: dict[str, object]) -> dict[str, str]:
    """Return the properties that PyIceberg would ignore without a word, each with the reason."""
    classes = [str(given[key]) for key in ("py-catalog-impl", "py-io-impl") if key in given]
    # A class from outside PyIceberg may read any property.
    if any(not name.startswith("pyiceberg.") for name in classes):
        return {}
    unread = {}
    for key in given:
        if key not in KNOWN and not key.startswith("header."):
            unread[key] = "PyIceberg has no such property"
            if nearest := get_close_matches(key, [*KNOWN, *_OwnOptions.__struct_fields__], n=1):
                unread[key] += f", and the nearest name is '{nearest[0]}'"
    return unread
