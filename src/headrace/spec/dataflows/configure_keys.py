"""The keys that a `configure` may have for each connector, and the errors for others."""

from headrace.errors import Code, Diagnostics, suggest
from headrace.spec.dataflows.backward import BACKWARD_KEYS
from headrace.spec.dataflows.io_options import WRITING_KEYS
from headrace.spec.documents import Entries
from headrace.spec.mirrors import MIRROR_KEYS
from headrace.synonyms import suggest_word

RENAMED = {"username": "user", "base_path": "path", "use_hive_partitioning": "hive_partitioning"}
READ_OPTIONS = {"inferSchema": "infer_types", "sep": "delimiter", "sheet_name": "sheet"}
READ_OPTIONS |= {"infer_schema": "infer_types", "has_header": "header", "quote_char": "quote", "skip_rows": "skip"}
READ_OPTIONS |= {"nullValue": "null_values", "charset": "encoding"}
_FOLDERS = ("filesystem", "delta", "iceberg")
_TIMEOUTS = ("lock_timeout", "network_timeout")
_S3 = ("endpoint_url", "region", "access_key_id", "secret_access_key", "session_token", "network_timeout")
_ROLES = ("profile", "role_arn", "role_session_name", "web_identity_token_file")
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
    "column_prefix",
)
_WRITER = ("compression", "compression_level", "quote_all", "line_terminator")
OPTIONS = {
    "filesystem": ("path", "lock_timeout", *_S3, *_ROLES, *_READER, *_WRITER),
    "delta": ("path", *_S3, *_ROLES),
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
