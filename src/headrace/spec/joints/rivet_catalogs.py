"""Rewrites the types and options that a catalog has only in Rivet into those of Headrace."""

from dataclasses import replace
from typing import Literal

from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, tuning_notice
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries
from headrace.spec.model import Catalog, Joint, Pipeline, SinkJoint, SourceJoint

ENTRY_POINT_GROUP = "headrace.connectors"

_OWN_TYPES = ("delta", "duckdb", "filesystem", "iceberg", "mysql", "postgres", "rest_api", "sqlite")
_DATABASES = ("duckdb", "postgres")
_MISSING = {
    "arrow": "tables in Rivet's memory",
    "databricks": "Databricks",
    "glue": "the AWS Glue Data Catalog",
    "unity": "Unity Catalog",
}
RENAMED = {
    "filesystem": {"csv_delimiter": "delimiter", "csv_header": "header"},
    "postgres": {"ssl_mode": "sslmode", "ssl_cert": "sslcert", "ssl_key": "sslkey", "ssl_root_cert": "sslrootcert"},
}
_CREDENTIALS = {
    "iam_keys": ("access_key_id", "secret_access_key"),
    "profile": ("profile",),
    "assume_role": ("role_arn",),
    "web_identity": ("role_arn", "web_identity_token_file"),
    "default": (),
}
"""The keys that each `auth_type` needs."""


class SharedKeys(Options, frozen=True, kw_only=True):
    """The keys that Headrace applies itself, for a catalog of any built-in type."""

    read_only: bool = False
    table_map: dict[str, str] = {}  # noqa: RUF012


class BucketKeys(Options, frozen=True, kw_only=True):
    """The keys of an s3 catalog that are no options of the connector that serves it."""

    bucket: str
    prefix: str | None = None
    format: Literal["parquet", "csv", "json", "orc", "delta"] | None = None
    auth_type: Literal["iam_keys", "profile", "assume_role", "web_identity", "default"] = "default"
    path_style_access: bool = False
    credential_cache: bool = True


def in_own_options(catalog: Catalog, options: Entries, problems: Diagnostics) -> Catalog:
    """Return the catalog as one of Headrace's, or as `missing`. That of an installed connector stays as it is."""
    kind = catalog.type
    if kind not in _OWN_TYPES and (kind not in ("s3", *_MISSING) or _is_installed(kind)):
        return catalog
    if kind in _MISSING:
        return _missing(catalog, _MISSING[kind])
    if kind == "duckdb" and (options.get("path") or options.get("database")) == ":memory:":
        return _missing(catalog, "a DuckDB database in memory")
    if kind == "filesystem" and options.get("format") == "ipc":
        return _missing(catalog, "Arrow IPC files")
    if not catalog.unset:
        shared = parse_options(SharedKeys, _only(options, SharedKeys), f"a {kind} catalog", options.where)
        catalog = replace(catalog, read_only=shared.read_only, table_map=shared.table_map)
    options = options.without(*SharedKeys.__struct_fields__)
    if kind == "s3":
        return catalog if catalog.unset else _bucket(catalog, options, problems)
    own = renamed(options, RENAMED.get(kind, {}))
    if kind == "filesystem" and str(options.get("csv_header")).lower() in ("false", "0"):
        own.setdefault("column_prefix", "f")
    return replace(catalog, options=own)


def with_tables_named(pipeline: Pipeline, *, is_of_rivet: bool) -> Pipeline:
    """Apply each `table_map`. On s3, and on a database in a project of Rivet, a source's name is its default table."""
    joints: dict[str, Joint] = dict(pipeline.joints)
    for name, joint in pipeline.joints.items():
        if isinstance(joint, SourceJoint | SinkJoint) and (catalog := pipeline.catalogs.get(joint.catalog)):
            if joint.table.query or joint.table.function:
                continue
            table = catalog.table_map.get(joint.table.table or joint.label, joint.table.table)
            if table is None and (catalog.declared_type == "s3" or (is_of_rivet and catalog.type in _DATABASES)):
                table = joint.label
            if table != joint.table.table:
                joints[name] = replace(joint, table=replace(joint.table, table=table))
    return replace(pipeline, joints=joints)


def renamed(options: Entries, names: dict[str, str]) -> Entries:
    """Return the options with some keys under other names."""
    own = options.without(*names)
    for old in filter(options.__contains__, names):
        if names[old] in own:
            message = f"'{old}' and '{names[old]}' are one setting."
            raise ProjectError(Code.DUPLICATE_NAME, message, "Keep one.", options.where(old))
        own.put(names[old], options[old], options.where(old))
    return own


def _bucket(catalog: Catalog, options: Entries, problems: Diagnostics) -> Catalog:
    keys = parse_options(BucketKeys, _only(options, BucketKeys), "an s3 catalog", options.where)
    if keys.format == "orc":
        return _missing(catalog, "ORC files")
    for key in _CREDENTIALS[keys.auth_type]:
        if not options.get(key):
            message = f"The auth_type {keys.auth_type} needs '{key}'."
            raise ProjectError(Code.BAD_SETTING, message, "Add it.", options.where("auth_type"))
    if "path" in options:
        hint = "Give 'bucket' and 'prefix'."
        raise ProjectError(Code.UNKNOWN_KEY, "'path' is not a key of an s3 catalog.", hint, options.where("path"))
    problems += (tuning_notice(k, options.where(k)) for k in ("path_style_access", "credential_cache") if k in options)
    own = options.without(*BucketKeys.__struct_fields__)
    own.put("path", f"s3://{keys.bucket}/{(keys.prefix or '').strip('/')}".rstrip("/"), options.where("bucket"))
    own.setdefault("region", "us-east-1")
    if keys.format in ("parquet", "csv", "json"):
        own.put("format", keys.format, options.where("format"))
    return replace(catalog, type="delta" if keys.format == "delta" else "filesystem", declared_type="s3", options=own)


def _only(options: Entries, model: type[Options]) -> dict[str, object]:
    return {key: options[key] for key in model.__struct_fields__ if options.get(key) is not None}


def _missing(catalog: Catalog, storage: str) -> Catalog:
    message = f"The catalog '{catalog.name}' needs {storage}, for which Headrace has no connector."
    hint = "Use a catalog of another type, or install a connector for this one."
    return replace(catalog, missing=Diagnostic(Code.UNSUPPORTED, message, hint, catalog.place))


def _is_installed(kind: str) -> bool:
    from importlib.metadata import entry_points

    return kind in entry_points(group=ENTRY_POINT_GROUP).names
