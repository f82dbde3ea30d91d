"""JSON Schemas of the project files, made from the models that the loaders check them with."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from headrace.contract import Options
from headrace.spec.dataflows import FileKeys, flows
from headrace.spec.dataflows.connections import ConnectionKeys
from headrace.spec.dataflows.hints import HintKeys
from headrace.spec.dataflows.transforms import ColumnKeys, TransformKeys
from headrace.spec.joints import checks, declarations
from headrace.spec.joints.profiles import EngineKeys, ProfileKeys
from headrace.spec.watermarks import WatermarkKeys

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_VARIABLE: Schema = {"type": "string", "pattern": r"\$\{"}
_ALSO = {"string": "number", "integer": "string", "number": "string", "boolean": "string"}
"""The loaders take `table: 2025` as text, and `port: "${PORT}"` as a number."""


def object_schema(model: type[Options], **refined: Schema) -> Schema:
    """`refined` has the keys that the model leaves to a later step."""
    whole = msgspec.json.schema(model)
    schema: Schema = _loosened(whole, whole.pop("$defs"))
    assert refined.keys() <= schema["properties"].keys()
    for key, value in refined.items():
        schema["properties"][key] = value if key in schema["required"] else _either(value, {"type": "null"})
    return schema


def joint_schema() -> Schema:
    watermark = object_schema(WatermarkKeys)
    assertions = _list(_either(_TEXT, object_schema(checks.CheckKeys, type=_one_of(checks.KEYS))))
    quality = _either(object_schema(checks.QualityKeys, assertions=assertions), assertions)
    mode = _one_of(declarations.MODE_KEYS)
    strategy = _either(mode, object_schema(declarations.StrategyKeys, mode=mode, watermark=watermark))
    column = {"type": ["string", "number", "boolean", "object"], "minProperties": 1, "maxProperties": 1}
    limit = {"type": "integer", "minimum": 1}

    def joint(kind: str, model: type[Options], **refined: Schema) -> Schema:
        return object_schema(model, type={"const": kind}, quality=quality, **refined)

    return _either(
        joint("source", declarations.SourceKeys, columns=_list(column), limit=limit, watermark=watermark),
        joint("sql", declarations.SqlKeys),
        joint("python", declarations.PythonKeys),
        joint("sink", declarations.SinkKeys, write_strategy=strategy),
    )


def profiles_schema(catalogs: Mapping[str, Schema | None], engines: Mapping[str, Schema | None]) -> Schema:
    """Each has the options by type; None takes any."""
    definitions = {"catalog": _typed({"properties": {"name": _TEXT}, "required": ["type"]}, catalogs)}
    catalog = {"$ref": "#/definitions/catalog"}
    profile = object_schema(
        ProfileKeys,
        catalogs=_either({"type": "object", "additionalProperties": catalog}, _list(catalog)),
        engines=_list(_typed(object_schema(EngineKeys), engines)),
    )
    return {"type": "object", "additionalProperties": profile, "definitions": definitions}


def dataflows_schema() -> Schema:
    column = object_schema(ColumnKeys)
    flow = object_schema(
        flows.FlowKeys,
        source=object_schema(flows.SourceKeys, watermark=object_schema(WatermarkKeys)),
        transform=object_schema(
            TransformKeys, schema_hints=_list(object_schema(HintKeys)), additional_columns=_list(column)
        ),
        destination=object_schema(
            flows.DestinationKeys, load_type=_one_of(flows.MODES), partition_columns=_list(_either(column, _TEXT))
        ),
    )
    return object_schema(FileKeys, connections=_list(object_schema(ConnectionKeys)), dataflows=_list(flow))


def _typed(own: Schema, options: Mapping[str, Schema | None]) -> Schema:
    """A mapping whose `type` decides on its options, which stand beside that or under `options`."""
    keys = own["properties"] | {"type": _TEXT | {"examples": list(options)}}
    cases = []
    for kind, found in options.items():
        if found:
            nested: Schema = found | {"required": []}
            flat = nested | {"properties": found["properties"] | keys | {"options": nested}}
            cases.append({"if": {"properties": {"type": {"const": kind}}, "required": ["type"]}, "then": flat})
    return {"type": "object", "properties": keys, "required": own["required"], "allOf": cases}


def _loosened(schema: Any, definitions: Schema) -> Any:
    """With references written out, and with the spellings that the loaders accept too."""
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
    return _either(found, _VARIABLE) if "enum" in found else found


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _either(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def _one_of(names: Iterable[str]) -> Schema:
    return {"enum": list(map(str, names))}
