"""Iceberg's metadata in Arrow's terms: schemas as fields that carry their ids, and what manifests tell of files."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import partial
from itertools import count
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg import types as iceberg
from pyiceberg.conversions import from_bytes
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestEntry
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema, assign_fresh_schema_ids
from pyiceberg.table.delete_file_index import DeleteFileIndex
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.types import IcebergType

from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.types import plain_type
from headrace.connectors.lakehouse.failures import unsupported
from headrace.connectors.lakehouse.table import LiveFile, field_id, stored_as
from headrace.filters.prune import Statistics

_TYPES: dict[IcebergType, pa.DataType] = {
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
_MICROSECONDS_A_DAY = 86_400 * 10**6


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


def _iceberg_type(kind: pa.DataType) -> IcebergType:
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


def table_files(
    entries: Sequence[ManifestEntry], specs: Mapping[int, PartitionSpec], schema: pa.Schema, io: PyArrowFileIO
) -> list[tuple[LiveFile, manifest.DataFile]]:
    """Return each data file with its record. `entries` are the live ones, those of delete files too."""
    deletes = DeleteFileIndex()
    for entry in entries:
        if entry.data_file.content == DataFileContent.POSITION_DELETES:
            deletes.add_delete_file(entry, entry.data_file.partition)
    by_value = (e.sequence_number or 0 for e in entries if e.data_file.content == DataFileContent.EQUALITY_DELETES)
    last_by_value = max(by_value, default=0)
    columns = {field_id(field): field for field in schema}

    def located(record: manifest.DataFile) -> DataFile:
        scheme, host, path = io.parse_location(record.file_path, io.properties)
        return DataFile(io.fs_by_scheme(scheme, host), path, record.file_path, record.file_size_in_bytes)

    def table_file(record: manifest.DataFile, sequence: int) -> LiveFile:
        own = deletes.for_data_file(sequence, record, record.partition)
        formats = {found.file_format for found in own}
        obstacles = {
            f"the {record.file_format.name} format": record.file_format != FileFormat.PARQUET,
            "equality delete files": sequence < last_by_value,
            "deletion vectors, or delete files that are not Parquet": not formats <= {FileFormat.PARQUET},
        }
        constants = {
            columns[part.source_id].name: _constant(record.partition[place], columns[part.source_id].type)
            for place, part in enumerate(specs[record.spec_id].fields)
            if str(part.transform) == "identity" and part.source_id in columns
        }
        deleted = partial(_deleted_positions, record.file_path, list(map(located, own))) if own else None
        obstacle = next((feature for feature, is_used in obstacles.items() if is_used), None)
        return LiveFile(located(record), record.record_count, constants, deleted, obstacle)

    data = (entry for entry in entries if entry.data_file.content == DataFileContent.DATA)
    return [(table_file(entry.data_file, entry.sequence_number or 0), entry.data_file) for entry in data]


def file_statistics(record: manifest.DataFile, spec: PartitionSpec, column: pa.Field, kind: IcebergType) -> Statistics:
    """Return what a record proves of a column. Its bounds hold even where they are cut, and leave NaN out."""
    number = field_id(column)
    assert number is not None
    bounds = (record.lower_bounds or {}, record.upper_bounds or {})
    low, high = (_bound(ends.get(number), column.type, kind) for ends in bounds)
    if low is None and high is None:
        low, high = _period(record, spec, column)
    nulls, nans = ((counts or {}).get(number) for counts in (record.null_value_counts, record.nan_value_counts))
    return Statistics(low, high, nulls, record.record_count, may_have_nan=nans != 0)


def _constant(value: object, kind: pa.DataType) -> pa.Scalar:
    if kind == pa.uuid() and isinstance(value, bytes | UUID):
        value = str(UUID(bytes=value) if isinstance(value, bytes) else value)
    return pa.scalar(value, plain_type(kind))


def _bound(stored: bytes | None, arrow: pa.DataType, kind: IcebergType) -> pa.Scalar | None:
    if stored is None or not isinstance(kind, iceberg.PrimitiveType) or plain_type(arrow) != arrow:
        return None
    if arrow in (pa.string(), pa.binary()):
        return pa.scalar(stored, pa.binary())
    if len(stored) == 4 and pa.types.is_timestamp(arrow):
        return None  # The column was a date when the file was written.
    return pa.scalar(from_bytes(kind, stored), arrow)


def _period(record: manifest.DataFile, spec: PartitionSpec, column: pa.Field) -> tuple[pa.Scalar | None, ...]:
    """The first and last value of the file's year, month, day or hour, for a column that has no bounds."""
    for place, part in enumerate(spec.fields):
        unit, number = str(part.transform), record.partition[place]
        # Early writers were off by one before 1970.
        if part.source_id == field_id(column) and unit in ("year", "month", "day", "hour") and (number or 0) > 0:
            start, end = _start(unit, number), _start(unit, number + 1)
            tick = _MICROSECONDS_A_DAY if column.type == pa.date32() else 1
            if start is not None and end is not None and (tick > 1 or column.type.unit == "us"):
                return pa.scalar(start // tick, column.type), pa.scalar(end // tick - 1, column.type)
    return None, None


def _start(unit: str, number: int) -> int | None:
    """Return the start of a period, in microseconds from 1970."""
    if unit in ("day", "hour"):
        return number * _MICROSECONDS_A_DAY // (24 if unit == "hour" else 1)
    years, months = divmod(number, 12) if unit == "month" else (number, 0)
    if 1970 + years > date.max.year:
        return None
    return (date(1970 + years, 1 + months, 1) - date(1970, 1, 1)).days * _MICROSECONDS_A_DAY


def _deleted_positions(location: str, lists: Sequence[DataFile]) -> pa.Array:
    found = []
    for file in lists:
        with file.open() as stream:
            for batch in pq.ParquetFile(stream).iter_batches(columns=["file_path", "pos"]):
                found.append(batch["pos"].filter(pc.equal(batch["file_path"], location)).cast(pa.int64()))
    return pc.unique(pa.chunked_array(found, pa.int64()))
