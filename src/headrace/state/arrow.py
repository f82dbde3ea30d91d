"""Marks and stored schemas, from and to Arrow. The rest of this package does not import PyArrow."""

from base64 import b64decode, b64encode
from decimal import Decimal

import pyarrow as pa

from headrace.state.checkpoint import StreamState
from headrace.state.marks import DAY, NANOSECONDS, Kind, Mark, spelled_time


def kind_of(column_type: pa.DataType) -> Kind | None:
    """Return the kind of mark that a column of this type has; None if it cannot be a watermark."""
    types = pa.types
    if types.is_integer(column_type) or types.is_decimal128(column_type) or types.is_floating(column_type):
        return "number"
    if types.is_date32(column_type) or types.is_timestamp(column_type):
        return "time"
    return "text" if types.is_string(column_type) else None


def tick(column_type: pa.DataType) -> int:
    """Return the nanoseconds between two neighbouring values of a date or timestamp type."""
    return DAY if pa.types.is_date32(column_type) else NANOSECONDS[column_type.unit]


def mark_of(value: pa.Scalar) -> Mark:
    """Return the mark for a value of a watermark column. Raises ValueError for a time that none can hold."""
    kind = kind_of(value.type)
    assert kind is not None
    if kind == "time":
        if abs(value.value) >= 2**63 - 1:
            raise ValueError("it is infinite")
        is_date, zone = pa.types.is_date32(value.type), getattr(value.type, "tz", None)
        return Mark(kind, spelled_time(value.value * tick(value.type), is_date, "+00:00" if zone else ""))
    plain = value.as_py()
    return Mark(kind, format(plain, "f") if isinstance(plain, Decimal) else str(plain))


def encode_schema(schema: pa.Schema) -> str:
    """Return a schema as `StreamState.schema` holds it."""
    return b64encode(schema.serialize().to_pybytes()).decode()


def decode_schema(state: StreamState) -> pa.Schema:
    return schema_from(state.schema)


def schema_from(text: str | None) -> pa.Schema:
    """Return the schema that `encode_schema` gave this text for. None has no column."""
    return pa.ipc.read_schema(pa.py_buffer(b64decode(text))) if text else pa.schema([])
