"""Iceberg schemas as Arrow fields that carry their ids, and back. Values as Iceberg's records hold them, and back."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import pyarrow as pa
from pyiceberg import types as iceberg
from pyiceberg.schema import Schema, assign_fresh_schema_ids
from pyiceberg.table.name_mapping import MappedField

from headrace.connectors.lakehouse.failures import unsupported
from headrace.connectors.lakehouse.table import field_id, stored_as

_TYPES: dict[iceberg.IcebergType, pa.DataType] = {
    iceberg.BooleanType(): pa.bool_(),
    iceberg.IntegerType(): pa.int32(),
    iceberg.LongType(): pa.int64(),
    iceberg.FloatType(): pa.float32(),
    iceberg.DoubleType(): pa.float64(),
    iceberg.StringType(): pa.string(),
    iceberg.BinaryType(): pa.binary(),
    iceberg.DateType(): pa.date32(),
    iceberg.TimeType(): pa.time64("us"),
    iceberg.TimestampType(): pa.timestamp("us"),
    iceberg.TimestamptzType(): pa.timestamp("us", "UTC"),
    iceberg.TimestampNanoType(): pa.timestamp("ns"),
    iceberg.TimestamptzNanoType(): pa.timestamp("ns", "UTC"),
    iceberg.UUIDType(): pa.uuid(),
}


def to_arrow(schema: Schema, mapping: Sequence[MappedField], location: str) -> pa.Schema:
    """Convert a schema. `mapping` names the columns in files that have no field ids."""
    names: dict[int | None, list[str]] = {}
    waiting = list(mapping)
    while waiting:
        mapped = waiting.pop()
        names[mapped.field_id] = mapped.names
        waiting += mapped.fields

    def arrow_field(field: iceberg.NestedField) -> pa.Field:
        if field.initial_default is not None:
            raise unsupported(location, f"a default value for '{field.name}'", "Read a copy of the table without it.")
        own = pa.field(field.name, arrow_type(field), not field.required)
        # No name is empty: a column that the mapping leaves out is in no such file.
        return stored_as(own, number=field.field_id, names=(names.get(field.field_id) or [""]) if mapping else ())

    def arrow_type(field: iceberg.NestedField) -> pa.DataType:
        match kind := field.field_type:
            case iceberg.StructType():
                return pa.struct(map(arrow_field, kind.fields))
            case iceberg.ListType():
                return pa.list_(arrow_field(kind.element_field))
            case iceberg.MapType():
                return pa.map_(arrow_field(kind.key_field), arrow_field(kind.value_field))
            case iceberg.DecimalType():
                return pa.decimal128(kind.precision, kind.scale)
            case iceberg.FixedType():
                return pa.binary(len(kind))
        if kind not in _TYPES:
            raise unsupported(location, f"the type {kind} for '{field.name}'", "Store the column in another type.")
        return _TYPES[kind]

    return pa.schema(map(arrow_field, schema.fields))


def to_iceberg(field: pa.Field) -> iceberg.NestedField:
    """Convert a field. Ids that it lacks are 0."""
    return iceberg.NestedField(field_id(field) or 0, field.name, _iceberg_type(field.type), not field.nullable)


def with_new_ids(fields: Sequence[pa.Field], last_id: int) -> Schema:
    """Number the fields after `last_id`, in the order in which a catalog numbers those of a new table."""
    struct = assign_fresh_schema_ids(_iceberg_type(pa.struct(fields)), count(last_id + 1).__next__)
    return Schema(*struct.fields)


def _iceberg_type(kind: pa.DataType) -> iceberg.IcebergType:
    if pa.types.is_struct(kind):
        return iceberg.StructType(*map(to_iceberg, kind))
    if pa.types.is_list(kind):
        element = to_iceberg(kind.value_field)
        return iceberg.ListType(element.field_id, element.field_type, element.required)
    if pa.types.is_map(kind):
        key, value = to_iceberg(kind.key_field), to_iceberg(kind.item_field)
        return iceberg.MapType(key.field_id, key.field_type, value.field_id, value.field_type, value.required)
    if pa.types.is_decimal(kind):
        return iceberg.DecimalType(kind.precision, kind.scale)
    return next(own for own, arrow in _TYPES.items() if arrow == kind)


def recorded(value: pa.Scalar) -> Any:
    """Return a value as a manifest holds it. Dates and times are numbers, so every year has a form."""
    return value.value if pa.types.is_temporal(value.type) else value.as_py()
