"""Tells which connections need a storage that Headrace lacks."""

import re
from collections.abc import Iterable

from headrace.errors import Code, Diagnostic, Place
from headrace.spec.documents import Entries

GLUE_KEYS = ("athena_output_location", "register_symlink_table", "generate_manifest", "symlink_database_prefix")

_DATABASES = {"mssql": "SQL Server", "sqlserver": "SQL Server", "oracle": "Oracle"}
_STORES = dict.fromkeys(("abfs", "abfss", "wasb", "wasbs", "az", "adl"), "Azure storage or OneLake")
_STORES |= {"gs": "Google Cloud Storage", "gcs": "Google Cloud Storage", "dbfs": "Databricks' DBFS", "hdfs": "HDFS"}
_LOGINS = ("service_principal", "managed_identity", "access_token")


def missing_storage(name: str, kind: str, form: str, configure: Entries) -> Diagnostic | None:
    """Return the error for a connection of some `kind` and format, if Headrace cannot reach it."""
    if kind == "streaming":
        return _lacks(name, "a streaming source", "Land its rows in files or a table.", configure.place)
    if kind == "database":
        for key in ("database_type", "url"):
            if database := _DATABASES.get(_scheme(str(configure.get(key)).removeprefix("jdbc:"))):
                hint = "Export its tables to files, or read them in a 'python_function'."
                return _lacks(name, database, hint, configure.where(key))
        if (login := configure.get("auth_type")) in _LOGINS:
            return _lacks(name, f"a login by {login}", "Use 'username' and 'password'.", configure.where("auth_type"))
    if kind not in ("file", "lakehouse"):
        return None
    path, place = str(configure.get("base_path") or configure.get("path") or ""), configure.where("base_path")
    if ":/" in path and (store := _STORES.get(_scheme(path))):
        return _lacks(name, store, "Use a local or mounted folder, or S3.", place)
    if form == "delta" and not path and configure.keys() & {"catalog", "database"}:
        return _lacks(name, "a metastore such as Unity", "Give the tables' folder as 'base_path'.", configure.place)
    has_catalog = configure.keys() & {"uri", "catalog_type", "py-catalog-impl"}
    if form == "iceberg" and not has_catalog and ("://" in path or (not path and "catalog" in configure)):
        message = f"The connection '{name}' does not say where its Iceberg catalog is."
        hint = "DataCoolie's script has that. Put its 'uri' and other properties in 'configure', with 'warehouse'."
        return Diagnostic(Code.UNSUPPORTED, message, hint, place)
    return None


def missing_vault(name: str, scopes: Iterable[str], place: Place) -> Diagnostic | None:
    """Return the error for the first scope of `secrets_ref` that is not the environment."""
    for scope in scopes:
        if scope and scope.partition(":")[0] != "env":
            hint = "Put the secrets in environment variables, and list their fields under 'env:' or 'env:PREFIX_'."
            return _lacks(name, f"the vault '{scope}'", hint, place)
    return None


def missing_glue(name: str, configure: Entries) -> Diagnostic | None:
    """Return the error for a destination that is to be registered in Glue. Its tables can still be read."""
    for key in GLUE_KEYS[:-1]:
        if configure.get(key) and str(configure[key]).lower() != "false":
            hint = f"Remove '{key}' to write the Delta table alone, and register it with other means."
            return _lacks(name, "AWS Glue and Athena", hint, configure.where(key))
    return None


def _scheme(address: str) -> str:
    return re.split("[+:]", address)[0].lower()


def _lacks(name: str, what: str, hint: str, place: Place) -> Diagnostic:
    return Diagnostic(Code.UNSUPPORTED, f"The connection '{name}' needs {what}, which Headrace lacks.", hint, place)
