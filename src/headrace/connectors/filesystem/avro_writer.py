"""Writes rows to one open Avro container file."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace.connectors import missing_extra
from headrace.connectors.datafiles.types import map_type
from headrace.connectors.filesystem.writers import Encoding, WriteRows
from headrace.errors import Code, RunError

_BATCH_ROWS = 1 << 12
"""So many rows are Python objects at a time."""
_BLOCK_BYTES = 1 << 18
_CODECS = {None: "null", "none": "null", "gzip": "deflate", "zstd": "zstandard"}
_WIDER = dict.fromkeys((pa.int8(), pa.int16(), pa.uint8(), pa.uint16()), pa.int32())
_WIDER |= {pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20, 0), pa.time64("ns"): pa.time64("us")}
_WIDER |= {pa.timestamp("s"): pa.timestamp("us"), pa.timestamp("ms"): pa.timestamp("us")}
_WIDER |= {pa.month_day_nano_interval(): pa.string()}
_PLAIN = {pa.bool_(): "boolean", pa.int32(): "int", pa.int64(): "long", pa.float32(): "float", pa.float64(): "double"}
_PLAIN |= {pa.string(): "string", pa.binary(): "bytes"}
_LOGICAL = {
    pa.date32(): "date",
    pa.time64("us"): "time-micros",
    pa.timestamp("us", "UTC"): "timestamp-micros",
    pa.timestamp("ns", "UTC"): "timestamp-nanos",
    pa.timestamp("us"): "local-timestamp-micros",
    pa.timestamp("ns"): "local-timestamp-nanos",
}
_DAY = 86_400 * 10**6
_FIRST_DAY, _END_DAY = -719_162, 2_932_897
_READABLE = {pa.date32(): range(_FIRST_DAY, _END_DAY), pa.time64("us"): range(_DAY)}
_READABLE |= {pa.timestamp("us", zone): range(_FIRST_DAY * _DAY, _END_DAY * _DAY) for zone in (None, "UTC")}
"""The values that Python has, and that fastavro can therefore read."""


def avro_type(kind: pa.DataType) -> pa.DataType | None:
    """Return the type to write. Avro has no small or unsigned integers, no intervals, and only maps with text keys."""
    stored = map_type(kind, lambda leaf: _WIDER.get(leaf, leaf))
    return stored if _is_writable(stored) else None


def _is_writable(kind: pa.DataType) -> bool:
    if types.is_map(kind):
        return kind.key_type == pa.string() and _is_writable(kind.item_type)
    if types.is_list(kind) or types.is_struct(kind):
        return kind.num_fields > 0 and all(_is_writable(kind.field(index).type) for index in range(kind.num_fields))
    return kind in _PLAIN or kind in _LOGICAL or types.is_decimal(kind)


@contextmanager
def avro_writer(stream: pa.NativeFile, schema: pa.Schema, encoding: Encoding) -> Iterator[WriteRows]:
    """Write records in which every field may be null. Dates and times go as the numbers that they are stored as."""
    try:
        from fastavro.write import Writer
    except ModuleNotFoundError as error:
        raise missing_extra("Writing Avro", "avro", error) from error
    record = _schema_of(pa.struct(schema), count(1))
    codec = _CODECS.get(encoding.codec, encoding.codec or "")
    writer = Writer(stream, record, codec, _BLOCK_BYTES, compression_level=encoding.level)
    counted = pa.schema((field.name, map_type(field.type, _as_count)) for field in schema)

    def write(rows: pa.Table) -> None:
        for batch in rows.to_batches(_BATCH_ROWS):
            for name, values in zip(schema.names, batch.columns, strict=True):
                _check_readable(name, values)
            for row in batch.cast(counted).to_pylist(maps_as_pydicts="strict"):
                writer.write(row)

    yield write
    writer.flush()


def _as_count(kind: pa.DataType) -> pa.DataType:
    return pa.type_for_alias(f"int{kind.bit_width}") if kind in _LOGICAL else kind


def _schema_of(kind: pa.DataType, numbers: Iterator[int]) -> dict[str, object]:
    """Return the Avro schema of a stored type. `numbers` give each record a name of its own."""

    def nullable(inner: pa.DataType) -> list[object]:
        return ["null", _PLAIN.get(inner) or _schema_of(inner, numbers)]

    if types.is_struct(kind):
        name = f"record{next(numbers)}"
        fields = [{"name": field.name, "type": nullable(field.type), "default": None} for field in kind]
        return {"type": "record", "name": name, "fields": fields}
    if types.is_map(kind):
        return {"type": "map", "values": nullable(kind.item_type)}
    if types.is_list(kind):
        return {"type": "array", "items": nullable(kind.value_type)}
    if types.is_decimal(kind):
        return {"type": "bytes", "logicalType": "decimal", "precision": kind.precision, "scale": kind.scale}
    return {"type": _PLAIN[_as_count(kind)], "logicalType": _LOGICAL[kind]}


def _check_readable(column: str, values: pa.Array) -> None:
    kind = values.type
    if types.is_struct(kind):
        for inner in values.flatten():
            _check_readable(column, inner)
    elif types.is_map(kind) or types.is_list(kind):
        _check_readable(column, values.view(pa.list_(kind.field(0))).flatten())
    elif kind in _READABLE and values.null_count < len(values):
        extremes = pc.min_max(values.cast(_as_count(kind))).as_py().values()
        if not all(extreme in _READABLE[kind] for extreme in extremes):
            message = f"Column '{column}' has 24:00:00 or a date outside the years 1 to 9999, which Avro cannot hold."
            raise RunError(Code.LOSSY_WRITE, message, "Cast it in the pipeline, for instance to VARCHAR.")
