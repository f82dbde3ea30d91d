"""A connection: the keys of its `configure`, and the catalog and table that it gives a source or destination."""

import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from headrace.classes import dataclass
from headrace.date_folders import DATE_FOLDERS
from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, suggest, tuning_notice
from headrace.options import Options, parse_options
from headrace.secrets import SECRET_KEYS, remember
from headrace.spec.dataflows.backward import BACKWARD_KEYS
from headrace.spec.dataflows.hint_types import TypeSystem, read_type_system
from headrace.spec.dataflows.io_options import WRITING_KEYS, drop_read_tuning
from headrace.spec.dataflows.missing import GLUE_KEYS, missing_glue, missing_storage, missing_vault
from headrace.spec.documents import Entries, as_mapping
from headrace.spec.mirrors import MIRROR_KEYS
from headrace.spec.model import Catalog
from headrace.spec.urls import database_options
from headrace.sql.quoting import join_name
from headrace.synonyms import suggest_word
from headrace.tables import TableRef

RENAMED = {"username": "user", "base_path": "path", "use_hive_partitioning": "hive_partitioning"}
READ_OPTIONS = {"inferSchema": "infer_types", "sep": "delimiter", "sheet_name": "sheet"}
READ_OPTIONS |= {"infer_schema": "infer_types", "has_header": "header", "quote_char": "quote", "skip_rows": "skip"}
READ_OPTIONS |= {"nullValue": "null_values", "charset": "encoding"}
FLOW_KEYS = (*BACKWARD_KEYS, *WRITING_KEYS, DATE_FOLDERS)
"""The keys of a connection's `configure` that are for its dataflows, and that no connector gets."""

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
_WRITER = ("compression", "compression_level", "quote_all", "line_terminator")
OPTIONS = {
    "filesystem": ("path", "lock_timeout", *_S3, *_READER, *_WRITER),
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
    **dict.fromkeys(BACKWARD_KEYS, "It belongs in the 'configure' of a source, or of its connection."),
    **dict.fromkeys(WRITING_KEYS, "It belongs in the 'configure' of a destination, or of its connection."),
    "scd2_effective_column": "It belongs in the 'configure' of a destination whose load_type is scd2.",
    "replace_by_watermark": "It belongs in the 'configure' of a destination whose load_type is merge_overwrite.",
    "changes": "It belongs in a source, beside its 'table'.",
    **dict.fromkeys((*MIRROR_KEYS, "on_schema_change"), "It belongs in a destination, beside its 'load_type'."),
}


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
            hint = _ELSEWHERE.get(key) or suggest(key, BACKWARD_KEYS)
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
    connection_type: Literal["database", "file", "lakehouse", "api", "function", "streaming"] | None = None
    format: str | None = None
    catalog: str | None = None
    database: str | None = None
    is_active: bool = True
    connection_id: str | None = None
    workspace_id: str | None = None
    configure: dict[str, Any] | None = None
    secrets_ref: dict[str, list[str]] | None = None
    description: str | None = None


class HintingKeys(Options, frozen=True, kw_only=True):
    use_schema_hint: bool = True
    schema_hint_type_system: str | None = None


@dataclass(frozen=True)
class NamedConnection:
    """An entry of `connections`, with its secrets resolved."""

    name: str
    kind: str
    format: str
    configure: Entries
    for_flows: Entries
    """Its `FLOW_KEYS`."""
    unset: tuple[Diagnostic, ...]
    root: Path
    missing: Diagnostic | None = None
    """Set if Headrace lacks its storage, or the vault of its secrets."""
    unwritable: Diagnostic | None = None
    """Set if only a destination needs what Headrace lacks."""
    qualifiers: tuple[str, ...] = ()
    """Of a lakehouse: its catalog and its database, where stated."""
    namespace: str | None = None
    """Of Iceberg: its database, in which its tables and schemas lie."""
    uses_hints: bool = True
    type_system: TypeSystem = TypeSystem()

    def access(self, name: str, own: Entries, table: TableRef, *, is_source: bool) -> tuple[Catalog, TableRef]:
        """The catalog `name` and the table of a source or a destination, whose `own` settings go over these."""
        if self.missing:
            return Catalog(name, self.format, {}, self.configure.place, missing=self.missing), table
        table = table if table.query else self.qualified(table)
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

    def qualified(self, table: TableRef) -> TableRef:
        """Return a table as the connector names it."""
        if not (self.namespace and table.table):
            return table
        parts = (*self.namespace.split("."), *filter(None, [table.namespace]), table.table)
        return replace(table, table=join_name(*parts), namespace=None)

    def catalog(self) -> Catalog:
        """The catalog of all its tables."""
        if self.kind in ("api", "function"):
            message = f"The connection '{self.name}' has no list of tables: each dataflow says what it reads."
            raise ProjectError(Code.UNSUPPORTED, message, "Use 'headrace preview' on a dataflow.", self.configure.place)
        return self.access(self.name, Entries(self.configure.place), TableRef(), is_source=True)[0]

    def check(self) -> Diagnostics:
        """Return the problems of its keys alone, for when no dataflow names it. One that does may add what it lacks."""
        problems = Diagnostics()
        if self.missing:
            problems.append(self.missing.as_warning())
            return problems
        if self.kind == "api":
            from headrace.spec.dataflows.api import check_api_keys

            check_api_keys(self.configure, problems)
        elif self.kind != "database" or self.configure.keys() & {"url", "database_type"}:
            self._settings([self.configure], problems)
        return problems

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
        if url and (found := database_options(_with_login(str(url).removeprefix("jdbc:"), settings))):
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


def read_connection(entries: Entries, root: Path, notices: Diagnostics) -> NamedConnection | None:
    """Return None for a connection that is switched off."""
    entries.keep_spelling("description", "catalog", "database", "connection_id", "workspace_id")
    keys = parse_options(ConnectionKeys, entries, "a connection", entries.where)
    if not keys.is_active:
        return None
    kind, chosen = _kind_and_format(keys, entries)
    secrets = keys.secrets_ref or {}
    configure = configuration(entries, [key for fields in secrets.values() for key in fields])
    unset = Diagnostics()
    if not (missing := missing_vault(keys.name, secrets, entries.where("secrets_ref"))):
        for scope, fields in secrets.items():
            _resolve(configure, scope, fields, entries, unset)
    # A database's URL names the database itself.
    if not (kind == "database" and configure.get("url") and "{database}" not in str(configure["url"])):
        for key in ("catalog", "database"):
            if entries.get(key) and key not in configure:
                configure.put(key, entries[key], entries.where(key))
    missing = missing or missing_storage(keys.name, kind, chosen, configure)
    unwritable = missing_glue(keys.name, configure) if chosen == "delta" else None
    own = Entries(configure.place)
    for key in (key for key in HintingKeys.__struct_fields__ if key in configure):
        own.put(key, configure.pop(key), configure.where(key))
    hinting = parse_options(HintingKeys, own, "'configure'", own.where)
    named = {key: str(configure[key]) for key in ("catalog", "database") if configure.get(key)}
    if chosen == "iceberg" and "catalog" in named and "catalog_name" not in configure:
        configure.put("catalog_name", named["catalog"], configure.where("catalog"))
    if kind == "file":
        drop_read_tuning(configure, notices)
    unused = [key for key in _unused(kind, chosen, configure) if key in configure]
    if chosen != "iceberg" and not missing:
        notices += (tuning_notice(key, configure.where(key)) for key in unused if key not in GLUE_KEYS)
    return NamedConnection(
        keys.name,
        kind,
        chosen,
        configure.without(*FLOW_KEYS, *unused),
        configure.only(*FLOW_KEYS),
        tuple(unset),
        root,
        missing=missing,
        unwritable=unwritable,
        qualifiers=tuple(named.values()),
        namespace=named.get("database") if chosen == "iceberg" else None,
        uses_hints=hinting.use_schema_hint,
        type_system=read_type_system(
            hinting.schema_hint_type_system, _database_type(configure) if kind == "database" else None
        ),
    )


def _kind_and_format(keys: ConnectionKeys, entries: Entries) -> tuple[str, str]:
    kind: str | None = keys.connection_type
    if kind == "streaming":
        return kind, keys.format or kind
    chosen = keys.format or ("parquet" if kind in (None, "file") else "")
    kind = kind or next((k for k, formats in _FORMATS.items() if chosen in formats), None)
    formats = _FORMATS.get(kind or "") or [name for names in _FORMATS.values() for name in names]
    chosen = chosen or (formats[0] if len(formats) == 1 else "")
    if kind is None or chosen not in formats:
        message = f"A {kind or ''} connection has no format '{chosen}'.".replace("  ", " ")
        raise ProjectError(Code.BAD_SETTING, message, suggest(chosen, formats), entries.where("format"))
    return kind, chosen


def _unused(kind: str, form: str, configure: Entries) -> tuple[str, ...]:
    """Return the keys of `configure` that no connector gets: Delta tables and files are found by their paths."""
    if kind == "database":
        return ("catalog", "driver", *(["auth_type"] if configure.get("auth_type") == "password" else []))
    if kind == "function":
        return ()
    return ("catalog", "database", *(GLUE_KEYS if form == "delta" else ()))


def _database_type(configure: Entries) -> str | None:
    found = database_options(str(configure.get("url")).removeprefix("jdbc:"))
    kind = found[0] if found else _DATABASES.get(str(configure.get("database_type")).lower())
    return "postgresql" if kind == "postgres" else kind


def _with_login(url: str, settings: Entries) -> str:
    """Move the settings that a URL has placeholders for, such as `{password}`, into it."""
    for key in ("user", "password", "host", "port", "database"):
        if f"{{{key}}}" in url and key in settings:
            value = str(settings.pop(key))
            url = url.replace(f"{{{key}}}", quote(value, safe="") if key in ("user", "password") else value)
    return url


def configuration(owner: Entries, variables: Collection[str] = ()) -> Entries:
    """The `configure` of `owner`. `variables` are the keys that hold the name of a secret, and not the secret."""
    configure = as_mapping(owner.get("configure"), "'configure'", owner.where("configure"))
    configure.keep_spelling("base_path", "database", "username", *SECRET_KEYS)
    for key in SECRET_KEYS:
        if key not in variables and isinstance(configure.get(key), str):
            remember(configure[key])
    return configure


def _resolve(configure: Entries, scope: str, fields: list[str], entries: Entries, unset: Diagnostics) -> None:
    prefix = scope.partition(":")[2]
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
