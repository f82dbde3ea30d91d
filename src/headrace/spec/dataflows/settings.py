"""The keys that `configure` takes, so that a wrong one is reported in the words of a dataflow file."""

from headrace.errors import Code, Diagnostics, suggest
from headrace.spec.documents import Entries

RENAMED = {"username": "user", "base_path": "path", "use_hive_partitioning": "hive_partitioning"}
READ_OPTIONS = {"inferSchema": "infer_types", "sep": "delimiter", "sheet_name": "sheet"}

_FOLDERS = ("filesystem", "delta", "iceberg")
_TIMEOUTS = ("lock_timeout", "network_timeout")
_S3 = ("endpoint_url", "region", "access_key_id", "secret_access_key", "session_token", "network_timeout")
_LOGIN = ("url", "host", "port", "database", "user", "password", "sslmode")
_SERVER = (*_LOGIN, "schema", "connect_timeout", "max_connections")
_POSTGRES = ("statement_timeout", "sslrootcert", "sslcert", "sslkey", "connections", "split_rows")
_EMBEDDED = ("path", "database", "schema", "lock_timeout")
_READER = (
    *("delimiter", "separator", "header", "encoding", "skip", "quote", "escape", "keep_empty_rows", "decimal"),
    *("date_format", "null_values", "sheet", "types", "infer_types", "hive_partitioning", "format"),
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
            hint = suggest(key, choices)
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
