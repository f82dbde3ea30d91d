"""Reads an entry of `connections`, and resolves its secrets."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

from headrace.date_folders import DATE_FOLDERS
from headrace.errors import Code, Diagnostics, ProjectError, suggest, tuning_notice
from headrace.options import Options, parse_options
from headrace.secrets import SECRET_KEYS, remember
from headrace.spec.dataflows.backward import BACKWARD_KEYS
from headrace.spec.dataflows.connections import DATABASES, NamedConnection
from headrace.spec.dataflows.hint_types import read_type_system
from headrace.spec.dataflows.io_options import WRITING_KEYS, drop_read_tuning
from headrace.spec.dataflows.missing import GLUE_KEYS, missing_glue, missing_storage, missing_vault
from headrace.spec.documents import Entries, as_mapping
from headrace.spec.urls import database_options

_FLOW_KEYS = (*BACKWARD_KEYS, *WRITING_KEYS, DATE_FOLDERS)
_FORMATS = {
    "database": ("sql",),
    "file": ("csv", "parquet", "json", "jsonl", "avro", "excel", "mixed"),
    "lakehouse": ("delta", "iceberg"),
    "api": ("api",),
    "function": ("function",),
}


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
    database_type = _database_type(configure) if kind == "database" else None
    return NamedConnection(
        keys.name,
        kind,
        chosen,
        configure.without(*_FLOW_KEYS, *unused),
        configure.only(*_FLOW_KEYS),
        tuple(unset),
        root,
        missing=missing,
        unwritable=unwritable,
        qualifiers=tuple(named.values()),
        namespace=named.get("database") if chosen == "iceberg" else None,
        database_type=database_type,
        uses_hints=hinting.use_schema_hint,
        type_system=read_type_system(hinting.schema_hint_type_system, database_type),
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
    kind = found[0] if found else DATABASES.get(str(configure.get("database_type")).lower())
    return "postgresql" if kind == "postgres" else kind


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
