"""The JSON Schemas that `headrace schema` prints, with the options of the connectors that are installed."""

from contextlib import suppress
from pkgutil import resolve_name

from headrace.connectors import BUILT_IN
from headrace.spark.options import SparkOptions
from headrace.spec.schemas import Schema, dataflows_schema, joint_schema, object_schema, profiles_schema

_CATALOG_OPTIONS = {
    "delta": "delta:DeltaOptions",
    "duckdb": "database.embedded:FileOptions",
    "filesystem": "filesystem.options:CatalogOptions",
    "mysql": "mysql.server:MySQLOptions",
    "postgres": "postgres.server:PostgresOptions",
    "rest_api": "rest_api.options:Api",
    "sqlite": "database.embedded:FileOptions",
}
"""The other types hand keys that they do not know to a library or a function."""


def json_schema(kind: str) -> Schema:
    build = {"joint": joint_schema, "dataflows": dataflows_schema, "profiles": _profiles}[kind]
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"Headrace {kind}", **build()}


def _profiles() -> Schema:
    catalogs: dict[str, Schema | None] = dict.fromkeys(BUILT_IN)
    for kind, model in _CATALOG_OPTIONS.items():
        with suppress(ModuleNotFoundError):
            catalogs[kind] = object_schema(resolve_name(f"headrace.connectors.{model}"))
    if api := catalogs["rest_api"]:
        endpoint = object_schema(resolve_name("headrace.connectors.rest_api.options:Endpoint"))
        api["properties"]["endpoints"] = {"type": "object", "additionalProperties": endpoint}
    spark = object_schema(SparkOptions)
    return profiles_schema(catalogs, {"duckdb": None, "spark": spark, "pyspark": spark})
