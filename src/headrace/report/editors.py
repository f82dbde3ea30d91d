"""The JSON Schemas that `headrace schema` prints, made from the models that the loaders check the files with."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

import msgspec

from headrace.connectors import BUILT_IN
from headrace.contract import Options
from headrace.spark.options import SparkOptions
from headrace.spec.dataflows import FileKeys, destinations, flows, sources
from headrace.spec.dataflows.connection_keys import ConnectionKeys
from headrace.spec.dataflows.hints import HintKeys
from headrace.spec.dataflows.table_hints import TableHintKeys
from headrace.spec.dataflows.transforms import ColumnKeys, TransformKeys
from headrace.spec.joints import checks, declarations, replications, rivet_catalogs, strategies
from headrace.spec.joints.layout import ManifestKeys
from headrace.spec.joints.profiles import EngineKeys, ProfileKeys
from headrace.spec.keys import WatermarkKeys
from headrace.spec.rejects import RejectsKeys
from headrace.spec.variables import NAME, VariableKeys

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_VARIABLE: Schema = {"type": "string", "pattern": r"\$\{"}
_PARAMETER: Schema = {"type": "string", "pattern": rf"^\${NAME}$"}
_CHANGES: Schema = {"enum": ["compare", "log"]}
_MIRROR: dict[str, Schema] = {
    "max_deleted": {"type": ["integer", "string"], "minimum": 0, "pattern": r"^([0-9]+|[0-9]*\.?[0-9]+ ?%)$"},
    "chunk_rows": {"type": ["integer", "string"], "minimum": 1},
}
_ALSO = {"string": "number", "integer": "string", "number": "string", "boolean": "string"}
"""The loaders take `table: 2025` as text, and `port: "${PORT}"` as a number."""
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
    build = {"joint": _joint, "dataflows": _dataflows, "profiles": _profiles, "replication": _replication}
    build["project"] = _project
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"Headrace {kind}", **build[kind]()}


def _object(model: type[Options], **refined: Schema) -> Schema:
    """The schema of `model`. `refined` has the keys that the model leaves to a later step."""
    whole = msgspec.json.schema(model)
    schema: Schema = _loosened(whole, whole.pop("$defs"))
    assert refined.keys() <= schema["properties"].keys()
    for key, value in refined.items():
        schema["properties"][key] = value if key in schema["required"] else _either(value, _VARIABLE, {"type": "null"})
    return schema


def _joint() -> Schema:
    keys = _joint_keys()

    def joint(kind: str, model: type[Options], *refined: str) -> Schema:
        schema = _object(model, type={"const": kind}, **{key: keys[key] for key in ("quality", *refined)})
        schema["properties"]["dialect"] = _TEXT
        if model is declarations.SinkKeys:
            schema["properties"]["merge_keys"] = _either(_TEXT, _list(_TEXT))
        return schema

    return _either(
        joint("source", declarations.SourceKeys, "columns", "limit", "watermark", "changes", "on_bad_row"),
        joint("sql", declarations.SqlKeys),
        joint("python", declarations.PythonKeys),
        joint("sink", declarations.SinkKeys, "write_strategy", "columns", "limit"),
        joint(declarations.CHECKPOINT, declarations.SinkKeys, "write_strategy", "columns", "limit"),
    )


def _replication() -> Schema:
    keys, patterns = _joint_keys(), _either(_TEXT, _list({"type": ["string", "number"]}))
    each = {"type": "object", "additionalProperties": _object(replications.TableKeys, **keys)}
    return _object(replications.ReplicationKeys, tables=patterns, exclude=patterns, each=each, **keys)


def _joint_keys() -> dict[str, Schema]:
    """Return the keys of joints that their models leave to a later step."""
    watermark = _object(WatermarkKeys)
    values = _either(_list({"type": ["string", "number", "boolean", "null"]}), _PARAMETER)
    check = _object(checks.CheckKeys, type=_one_of(checks.KEYS), values=values)
    check["properties"] |= _object(RejectsKeys)["properties"]
    check["properties"] |= {key: {} for key in checks.OTHER_KEYS}
    assertions = _list(_either(_TEXT, check))
    mode = _one_of(strategies.MODE_KEYS)
    column = {"type": ["string", "number", "boolean", "object"], "minProperties": 1, "maxProperties": 1}
    return {
        "quality": _either(_object(checks.QualityKeys, assertions=assertions, audits=assertions), assertions),
        "write_strategy": _either(mode, _object(strategies.StrategyKeys, mode=mode, watermark=watermark, **_MIRROR)),
        "columns": _list(column),
        "limit": _either({"type": "integer", "minimum": 1}, _PARAMETER),
        "watermark": watermark,
        "changes": _CHANGES,
        "on_bad_row": _object(RejectsKeys),
    }


def _project() -> Schema:
    return _object(ManifestKeys, vars=_vars())


def _vars() -> Schema:
    scalar = {"type": ["string", "number", "boolean", "null"]}
    value = _either(scalar, _list(scalar) | {"minItems": 1})
    variable = _either(value, _object(VariableKeys, value=value))
    return {"type": "object", "propertyNames": {"pattern": f"^{NAME}$"}, "additionalProperties": variable}


def _profiles() -> Schema:
    catalogs: dict[str, Schema | None] = dict.fromkeys(BUILT_IN)
    for kind, model in _CATALOG_OPTIONS.items():
        with suppress(ModuleNotFoundError):
            catalogs[kind] = _object(resolve_name(f"headrace.connectors.{model}"))
    for kind, found in catalogs.items():
        if found:
            own = found["properties"]
            own |= {old: own[new] for old, new in rivet_catalogs.RENAMED.get(kind, {}).items()}
            own |= _object(rivet_catalogs.SharedKeys)["properties"]
    if api := catalogs["rest_api"]:
        endpoint = _object(resolve_name("headrace.connectors.rest_api.options:Endpoint"))
        api["properties"]["endpoints"] = {"type": "object", "additionalProperties": endpoint}
    spark = _object(SparkOptions)
    engines = {"duckdb": None, "spark": spark, "pyspark": None}
    definitions = {"catalog": _typed({"properties": {"name": _TEXT}, "required": ["type"]}, catalogs)}
    catalog = {"$ref": "#/definitions/catalog"}
    profile = _object(
        ProfileKeys,
        vars=_vars(),
        catalogs=_either({"type": "object", "additionalProperties": catalog}, _list(catalog)),
        engines=_list(_typed(_object(EngineKeys), engines)),
    )
    return {"type": "object", "additionalProperties": profile, "definitions": definitions}


def _dataflows() -> Schema:
    column, connection, hints = _object(ColumnKeys), _object(ConnectionKeys), _list(_object(HintKeys))
    ends = {
        "source": _object(sources.FlowSourceKeys, watermark=_object(WatermarkKeys), changes=_CHANGES),
        "destination": _object(
            destinations.DestinationKeys,
            load_type=_one_of(destinations.MODES),
            partition_columns=_list(_either(column, _TEXT)),
            **_MIRROR,
        ),
    }
    for end in ends.values():
        end["properties"]["connection"] = _either(_TEXT, connection)
        _needs_one_of(end, "connection_name", "connection")
    transform = _object(TransformKeys, schema_hints=hints, additional_columns=_list(column))
    flow = _object(flows.FlowKeys, transform=transform, **ends)
    _needs_one_of(flow, "name", "dataflow_id")
    sections = {"connections": connection, "dataflows": flow, "schema_hints": _object(TableHintKeys, hints=hints)}
    return _object(FileKeys, vars=_vars(), **{key: _list(entry) for key, entry in sections.items()})


def _needs_one_of(schema: Schema, required: str, other: str) -> None:
    schema["required"].remove(required)
    schema["anyOf"] = [{"required": [required]}, {"required": [other]}]


def _typed(own: Schema, options: Mapping[str, Schema | None]) -> Schema:
    """A mapping whose `type` decides on its options (None takes any), which stand beside that or under `options`."""
    keys = own["properties"] | {"type": _TEXT | {"examples": list(options)}}
    cases = []
    for kind, found in options.items():
        if found:
            nested: Schema = found | {"required": []}
            flat = nested | {"properties": found["properties"] | keys | {"options": nested}}
            cases.append({"if": {"properties": {"type": {"const": kind}}, "required": ["type"]}, "then": flat})
    return {"type": "object", "properties": keys, "required": own["required"], "allOf": cases}


def _loosened(schema: Any, definitions: Schema) -> Any:
    """`schema` with its references written out, and with the spellings that the loaders accept too."""
    if isinstance(schema, list):
        return [_loosened(part, definitions) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        model = definitions[schema["$ref"].rpartition("/")[2]]
        return _loosened({key: model[key] for key in model if key not in ("title", "description")}, definitions)
    found = {key: _loosened(value, definitions) for key, value in schema.items()}
    if isinstance(kind := found.get("type"), str) and kind in _ALSO:
        found["type"] = [kind, _ALSO[kind]]
    return _either(found, _VARIABLE) if "enum" in found or kind == "array" else found


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _either(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def _one_of(names: Iterable[str]) -> Schema:
    return {"enum": list(map(str, names))}
