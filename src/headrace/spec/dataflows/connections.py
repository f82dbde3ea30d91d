"""A connection: the keys of its `configure`, and the catalog and table that it gives a source or destination."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

from headrace.classes import dataclass
from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, suggest
from headrace.options import Options, parse_options
from headrace.secrets import SECRET_KEYS, remember
from headrace.spec.documents import Entries, as_mapping
from headrace.spec.mirrors import MIRROR_KEYS
from headrace.spec.model import Catalog
from headrace.spec.urls import database_options
from headrace.synonyms import suggest_word
from headrace.tables import TableRef

RENAMED = {"username": "user", "base_path": "path", "use_hive_partitioning": "hive_partitioning"}
READ_OPTIONS = {"inferSchema": "infer_types", "sep": "delimiter", "sheet_name": "sheet"}

_FOLDERS = ("filesystem", "delta", "iceberg")
_TIMEOUTS = ("lock_timeout", "network_timeout")
_S3 = ("endpoint_url", "region", "access_key_id", "secret_access_key", "session_token", "network_timeout")
_LOGIN = ("url", "host", "port", "database", "user", "password", "sslmode")
_SERVER = (*_LOGIN, "schema", "connect_timeout", "max_connections")
_POSTGRES = (
    "statement_timeout",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "connections",
    "split_rows",
    "slot",
    "publication",
)
_EMBEDDED = ("path", "database", "schema", "lock_timeout")
_READER = (
    *("delimiter", "separator", "header", "encoding", "skip", "quote", "escape", "keep_empty_rows", "decimal"),
    *("date_format", "null_values", "sheet", "flatten", "types", "infer_types", "hive_partitioning", "format"),
)
OPTIONS = {
    "filesystem": ("path", "lock_timeout", *_S3, *_READER),
    "delta": ("path", *_S3),
    "postgres": (*_SERVER, *_TIMEOUTS, *_POSTGRES),
    "mysql": (*_SERVER, *_TIMEOUTS, "statement_timeout", "sslrootcert"),
    "sqlite": _EMBEDDED,
    "duckdb": _EMBEDDED,
}
"""Of each connector that has a closed list of them."""
_ICEBERG = (
    *("path", "uri", "warehouse", "catalog_name", "catalog_type", "type", "token", "credential", "scope", "audience"),
    *("resource", "prefix", "ssl", "auth", "ugi", "echo", "pool_pre_ping", "init_catalog_tables", "schema_version"),
    *_TIMEOUTS,
)
"""PyIceberg's other properties have a dot or a dash in their names, and depend on its version and its extras."""

_ELSEWHERE = {
    "backward_days": "It belongs in the 'configure' of a source, or of its connection.",
    "scd2_effective_column": "It belongs in the 'configure' of a destination whose load_type is scd2.",
    "changes": "It belongs in a source, beside its 'table'.",
    **dict.fromkeys((*MIRROR_KEYS, "on_schema_change"), "It belongs in a destination, beside its 'load_type'."),
}
_LOOKBACK = "Use 'backward_days', or give the source watermark: {lookback: 3 hours}."


def check_keys(configure: Entries, reader: Entries, connector: str | None, owner: str, problems: Diagnostics) -> None:
    """Report unknown keys, of `read_options` (`reader`) too. `connector` is None if an unset variable hides it."""
    known = _ICEBERG if connector == "iceberg" else OPTIONS.get(connector or "")
    spelled = {new: old for old, new in RENAMED.items() if new != "path" or connector in _FOLDERS}
    choices = [spelled.get(key, key) for key in known or () if key not in _READER or key in spelled]
    if connector == "filesystem":
        choices.append("read_options")
    elif connector not in _FOLDERS:
        choices += ["url", "database_type"]
    for key in configure:
        if key in _ELSEWHERE or key.startswith("backward"):
            hint = _ELSEWHERE.get(key, _LOOKBACK)
        elif connector == "iceberg" and {".", "-"} & set(key):
            continue
        elif known and RENAMED.get(key, key) not in known and key not in (*choices, "read_options"):
            hint = suggest_word(key, choices)
        else:
            continue
        message = f"'{key}' is not a key of 'configure' for {owner}."
        problems.error(Code.UNKNOWN_KEY, message, hint, configure.where(key))
    readable = _READER if connector == "filesystem" else ()
    for key in reader:
        if known and READ_OPTIONS.get(key, key) not in readable:
            message = f"'{key}' is not one of the 'read_options' of {owner}."
            hint = suggest(key, ("inferSchema", *_READER)) if readable else "Only files take them."
            problems.error(Code.UNKNOWN_KEY, message, hint, reader.where(key))


_FORMATS = {
    "database": ("sql",),
    "file": ("csv", "parquet", "json", "jsonl", "avro", "excel", "mixed"),
    "lakehouse": ("delta", "iceberg"),
    "api": ("api",),
    "function": ("function",),
}
_DATABASES = {"postgresql": "postgres", "postgres": "postgres", "mysql": "mysql", "mariadb": "mysql"}
_DATABASES |= {"sqlite": "sqlite", "duckdb": "duckdb"}
_CONNECTORS = {"file": "filesystem", "api": "rest_api"}


class ConnectionKeys(Options, frozen=True, kw_only=True):
    name: str
    connection_type: Literal["database", "file", "lakehouse", "api", "function"] | None = None
    format: str | None = None
    configure: dict[str, Any] | None = None
    secrets_ref: dict[str, list[str]] | None = None
    description: str | None = None


@dataclass(frozen=True)
class NamedConnection:
    """An entry of `connections`, with its secrets resolved."""

    name: str
    kind: str
    format: str
    configure: Entries
    backward_days: object
    unset: tuple[Diagnostic, ...]
    root: Path

    def access(self, name: str, own: Entries, table: TableRef, *, is_source: bool) -> tuple[Catalog, TableRef]:
        """The catalog `name` and the table of a source or a destination, whose `own` settings go over these."""
        if self.kind == "api" and is_source:
            from headrace.spec.dataflows.api import api_catalog

            options, endpoint = api_catalog(self.configure, own)
            return Catalog(name, "rest_api", options, self.configure.place, self.unset), TableRef(endpoint)
        problems = Diagnostics()
        connector, settings = self._settings([self.configure, own], problems)
        places = {"path", "uri", "catalog_type", "py-catalog-impl"}
        if self.kind in ("file", "lakehouse") and not places & settings.keys() and not problems:
            message = f"The connection '{self.name}' has no 'base_path'."
            problems.error(Code.BAD_SETTING, message, "Add it to 'configure'.", settings.place)
        problems.raise_errors()
        if self.kind in ("file", "lakehouse") and isinstance(settings.get("path"), str) and is_source:
            self._check_base(settings)
        if self.kind == "file":
            settings.put("format", self.format, settings.place)
        return Catalog(name, connector, settings, self.configure.place, self.unset), table

    def catalog(self) -> Catalog:
        """The catalog of all its tables."""
        if self.kind in ("api", "function"):
            message = f"The connection '{self.name}' has no list of tables: each dataflow says what it reads."
            raise ProjectError(Code.UNSUPPORTED, message, "Use 'headrace preview' on a dataflow.", self.configure.place)
        return self.access(self.name, Entries(self.configure.place), TableRef(), is_source=True)[0]

    def check(self) -> None:
        """Check its keys alone, for when no dataflow names it. One that does may add what it lacks."""
        problems = Diagnostics()
        if self.kind == "api":
            from headrace.spec.dataflows.api import check_api_keys

            check_api_keys(self.configure, problems)
        elif self.kind != "database" or self.configure.keys() & {"url", "database_type"}:
            self._settings([self.configure], problems)
        problems.raise_errors()

    def _settings(self, configures: list[Entries], problems: Diagnostics) -> tuple[str, Entries]:
        """The connector, and its options: those of each `configure` over the ones before."""
        settings = Entries(self.configure.place)
        # A function's options are its own, and reach it as they were written.
        is_renamed = self.kind != "function"
        layers = []
        for layer in configures:
            given = layer.get("read_options") if is_renamed else None
            layers.append((layer, reader := as_mapping(given, "'read_options'", layer.where("read_options"))))
            for key in layer.without("read_options") if is_renamed else layer:
                settings.put(RENAMED.get(key, key) if is_renamed else key, layer[key], layer.where(key))
            if reader.keys() & {"sep", "delimiter", "separator"}:
                settings = settings.without("delimiter", "separator")
            for key in reader:
                settings.put(READ_OPTIONS.get(key, key), reader[key], reader.where(key))
        connector = self._database(settings) if self.kind == "database" else _CONNECTORS.get(self.kind, self.format)
        for layer, reader in layers:
            check_keys(layer, reader, None if self.unset else connector, f"the connection '{self.name}'", problems)
        return connector, settings

    def _database(self, settings: Entries) -> str:
        stated, url = settings.pop("database_type", None), settings.pop("url", None)
        if stated is not None and not (isinstance(stated, str) and stated.lower() in _DATABASES):
            message, place = f"There is no database type '{stated}'.", settings.where("database_type")
            raise ProjectError(Code.BAD_SETTING, message, suggest(str(stated), _DATABASES), place)
        if url and (found := database_options(str(url))):
            for key, value in found[1].items():
                settings.put(key, value, settings.where("url"))
            return found[0]
        if self.unset:
            return "postgres"
        if url or stated is None:
            hint = (
                "Give a 'url' such as postgresql://host/shop, or 'database_type'. If 'url' names an environment "
                "variable, list it in 'secrets_ref'."
            )
            message = f"The connection '{self.name}' does not say which kind of database it is."
            raise ProjectError(Code.BAD_SETTING, message, hint, settings.where("url"))
        return _DATABASES[stated.lower()]

    def _check_base(self, settings: Entries) -> None:
        path = settings["path"]
        if "://" not in path and not (self.root / path).exists() and Path(path).exists():
            message = f"There is no '{path}' beside the dataflow file, in {self.root}. The working directory has one."
            hint = "A relative base_path starts at the file's folder: correct it, or give a full path."
            raise ProjectError(Code.BAD_SETTING, message, hint, settings.where("path"))


def read_connection(entries: Entries, root: Path) -> NamedConnection:
    entries.keep_spelling("description")
    keys = parse_options(ConnectionKeys, entries, "a connection", entries.where)
    kind: str | None = keys.connection_type
    kind = kind or next((k for k, formats in _FORMATS.items() if keys.format in formats), None)
    formats = _FORMATS.get(kind or "") or [name for names in _FORMATS.values() for name in names]
    chosen = keys.format or (formats[0] if len(formats) == 1 else "")
    if kind is None or chosen not in formats:
        message = f"A {kind or ''} connection has no format '{chosen}'.".replace("  ", " ")
        raise ProjectError(Code.BAD_SETTING, message, suggest(chosen, formats), entries.where("format"))
    configure = configuration(entries, [key for fields in (keys.secrets_ref or {}).values() for key in fields])
    unset = Diagnostics()
    for scope, fields in (keys.secrets_ref or {}).items():
        _resolve(configure, scope, fields, entries, unset)
    days = configure.get("backward_days")
    return NamedConnection(keys.name, kind, chosen, configure.without("backward_days"), days, tuple(unset), root)


def configuration(owner: Entries, variables: Collection[str] = ()) -> Entries:
    """The `configure` of `owner`. `variables` are the keys that hold the name of a secret, and not the secret."""
    configure = as_mapping(owner.get("configure"), "'configure'", owner.where("configure"))
    configure.keep_spelling("base_path", "database", "username", *SECRET_KEYS)
    for key in SECRET_KEYS:
        if key not in variables and isinstance(configure.get(key), str):
            remember(configure[key])
    return configure


def _resolve(configure: Entries, scope: str, fields: list[str], entries: Entries, unset: Diagnostics) -> None:
    kind, _, prefix = scope.partition(":")
    if kind != "env":
        message = f"Secrets come from the environment, not from '{scope}'."
        raise ProjectError(Code.UNSUPPORTED, message, "Use 'env:', or 'env:PREFIX_'.", entries.where("secrets_ref"))
    for key in fields:
        if not isinstance(configure.get(key), str):
            message = f"'secrets_ref' lists '{key}', which 'configure' does not have as text."
            raise ProjectError(Code.BAD_SETTING, message, suggest(key, configure), entries.where("secrets_ref"))
        name = prefix + configure[key]
        if name not in os.environ:
            # What stands there may be the secret itself, by mistake.
            shown = f"variable {name}" if re.fullmatch(r"[A-Z_][A-Z\d_]*", name) else f"variable that '{key}' names"
            unset.error(Code.MISSING_VARIABLE, f"The environment {shown} is not set.", "Set it.", configure.where(key))
        configure[key] = os.environ.get(name, "")
        configure.spellings.pop(key, None)
        if re.search("password|secret|token|key", key):
            remember(configure[key])
