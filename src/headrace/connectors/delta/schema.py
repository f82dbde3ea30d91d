"""A Delta schema as Arrow fields, and what of it outlasts a change of columns."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from headrace.connectors.lakehouse.columns import stored_as
from headrace.connectors.lakehouse.table import unsupported
from headrace.sql.quoting import fold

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
_PARTS = ("elementType", "keyType", "valueType")
_PHYSICAL_NAME = "delta.columnMapping.physicalName"


class DeltaSchema:
    """The columns that a Delta log declares."""

    def __init__(self, declared: Json, mapping: str, location: str) -> None:
        """`mapping` is the table's column mapping mode."""
        self._mapping = mapping
        self._location = location
        structs = [kind for kind in all_types(declared) if not isinstance(kind, str) and "fields" in kind]
        notes = [note for kind in structs for field in kind["fields"] for note in field["metadata"].items()]
        self.notes = {key for key, _ in notes}
        self.has_typed_notes = any(not isinstance(value, str) for _, value in notes)
        """Whether some column metadata is not text, and would not come back from Arrow as it is."""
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


def with_notes(kind: Any, old: Any) -> Any:
    """A type as the log declares it, whose fields have the comments and other metadata of their namesakes in `old`."""
    if isinstance(kind, str) or not isinstance(old, Mapping):
        return kind
    inner = {part: with_notes(kind[part], old.get(part)) for part in _PARTS if part in kind}
    if "fields" in kind:
        known = {fold(field["name"]): field for field in old.get("fields", ())}
        pairs = ((field, known.get(fold(field["name"]), field)) for field in kind["fields"])
        inner["fields"] = [
            field | {"type": with_notes(field["type"], own["type"]), "metadata": own["metadata"]}
            for field, own in pairs
        ]
    return kind | inner


def all_types(kind: Any) -> Iterator[Any]:
    """Yield a type as the log declares it, and those inside it."""
    yield kind
    if not isinstance(kind, str):
        for inner in [*(field["type"] for field in kind.get("fields", ())), *filter(None, map(kind.get, _PARTS))]:
            yield from all_types(inner)
