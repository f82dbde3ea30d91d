"""A Delta schema as Arrow fields."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from headrace.connectors.shared.lakehouse.columns import stored_as
from headrace.connectors.shared.lakehouse.table import unsupported

Json = Mapping[str, Any]

_TYPES = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "void": pa.int32(),
}
_PHYSICAL_NAME = "delta.columnMapping.physicalName"


class DeltaSchema:
    def __init__(self, declared: Json, mapping: str, location: str) -> None:
        """`mapping` is the table's column mapping mode."""
        self._mapping = mapping
        self._location = location
        self.notes = {key for field in _all_fields(declared) for key in field["metadata"]}
        self.arrow = pa.schema(map(self._field, declared["fields"]))
        self.logged_names = {field["name"]: self._physical_name(field) for field in declared["fields"]}
        """What the log's statistics call each column."""

    def _physical_name(self, field: Json) -> str:
        return str(field["name"] if self._mapping == "none" else field["metadata"][_PHYSICAL_NAME])

    def _field(self, field: Json) -> pa.Field:
        own = pa.field(field["name"], self._type(field["type"], field["name"]), field["nullable"])
        if self._mapping == "none":
            return own
        number = field["metadata"]["delta.columnMapping.id"] if self._mapping == "id" else None
        return stored_as(own, number=number, names=[self._physical_name(field)])

    def _type(self, kind: str | Json, column: str) -> pa.DataType:
        match kind:
            case {"type": "struct", "fields": list(fields)}:
                return pa.struct(map(self._field, fields))
            case {"type": "array", "elementType": element, "containsNull": nullable}:
                return pa.list_(pa.field("element", self._type(element, column), nullable))
            case {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": nullable}:
                return pa.map_(self._type(key, column), pa.field("value", self._type(value, column), nullable))
            case str() if kind in _TYPES:
                return _TYPES[kind]
            case str() if digits := re.fullmatch(r"decimal\((\d+), *(\d+)\)", kind):
                return pa.decimal128(int(digits[1]), int(digits[2]))
        raise unsupported(self._location, f"the type {kind} for '{column}'", "Store the column in another type.")


def _all_fields(kind: str | Json) -> Iterator[Json]:
    if isinstance(kind, str):
        return
    for field in kind.get("fields", ()):
        yield field
        yield from _all_fields(field["type"])
    for part in ("elementType", "keyType", "valueType"):
        yield from _all_fields(kind.get(part, ""))
