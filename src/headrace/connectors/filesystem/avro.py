"""Reads Avro container files, in the types that their schemas give."""

import io
import json
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import pyarrow as pa

from headrace.connectors import missing_extra
from headrace.connectors.datafiles.contents import Contents, DataFile, Piece, Reading
from headrace.connectors.datafiles.types import conform, distinct_names, plain_type
from headrace.contract import rows_only
from headrace.errors import Code, RunError

_BATCH_ROWS = 1 << 13
_BATCH_BYTES = 8 << 20
_BUFFER_BYTES = 1 << 22
_PLAIN = {"null": pa.null(), "boolean": pa.bool_(), "int": pa.int32(), "long": pa.int64(), "float": pa.float32()}
_PLAIN |= {"double": pa.float64(), "string": pa.string(), "enum": pa.string(), "bytes": pa.binary()}
_PLAIN |= {"fixed": pa.binary()}
_LOGICAL = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time64("us"),
    ("long", "time-micros"): pa.time64("us"),
    ("long", "timestamp-millis"): pa.timestamp("us", "UTC"),
    ("long", "timestamp-micros"): pa.timestamp("us", "UTC"),
    ("long", "timestamp-nanos"): pa.timestamp("ns", "UTC"),
    ("long", "local-timestamp-millis"): pa.timestamp("us"),
    ("long", "local-timestamp-micros"): pa.timestamp("us"),
    ("long", "local-timestamp-nanos"): pa.timestamp("ns"),
    ("string", "uuid"): None,
}
_NUMBER_UNIONS = {
    frozenset({pa.int32(), pa.int64()}): pa.int64(),
    frozenset({pa.float32(), pa.float64()}): pa.float64(),
}


def inspect_avro(files: Sequence[DataFile], *_: object) -> list[Contents]:
    return [AvroContents(file) for file in files]


class AvroContents(Contents):
    """One Avro file."""

    rows = None

    def __init__(self, file: DataFile) -> None:
        self.file = file
        with _blocks(file) as (blocks, _):
            record = blocks.writer_schema
        if not isinstance(record, dict) or record["type"] != "record":
            raise RunError(Code.BAD_FILE, f"The rows of {file.label} are not records.", "Write them as records.")
        named: dict[str, pa.DataType | None] = {record["name"]: None}
        names = distinct_names(field["name"] for field in record["fields"])
        self._keys = {name: field["name"] for name, field in zip(names, record["fields"], strict=True)}
        kinds = [_arrow_type(field["type"], named) for field in record["fields"]]
        self._kinds = dict(zip(names, kinds, strict=True))
        stored = (pa.string() if kind is None else plain_type(kind) for kind in kinds)
        self.schema = pa.schema(zip(names, stored, strict=True))

    def pieces(self, wanted: pa.Schema) -> list[Piece]:
        return [Piece(0, 1 + self.file.size // (1 + 4 * len(self.schema)), {})]

    def read(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        with _blocks(self.file) as (blocks, stream):
            records: list[Mapping[str, object]] = []
            size, end = 0, stream.tell()
            for block in blocks:
                reading.count_bytes(block.size)
                records += block
                size += block.bytes_.tell()
                if len(records) >= _BATCH_ROWS or size >= _BATCH_BYTES:
                    yield self._batch(records, reading.schema)
                    records, size = [], 0
                end = block.offset + block.size
            # fastavro takes a file that ends inside a block's row count for a whole one.
            if end != self.file.size:
                raise EOFError("it ends inside a block")
            if records:
                yield self._batch(records, reading.schema)

    def _batch(self, records: Sequence[Mapping[str, object]], schema: pa.Schema) -> pa.RecordBatch:
        columns = [conform(self._column(records, field.name), field, self.file.label) for field in schema]
        return pa.record_batch(columns, schema=schema) if columns else rows_only(len(records))

    def _column(self, records: Sequence[Mapping[str, object]], name: str) -> pa.Array:
        key, kind = self._keys[name], self._kinds[name]
        if kind is None:
            return pa.array([_as_text(record[key]) for record in records], pa.string())
        return pa.array(records, pa.struct([(key, kind)])).field(0)


@contextmanager
def _blocks(file: DataFile) -> Iterator[tuple[Any, io.BufferedReader]]:
    try:
        import fastavro
    except ModuleNotFoundError as error:
        raise missing_extra("Reading Avro", "avro", error) from error
    with file.open() as stored:
        stream = io.BufferedReader(stored, _BUFFER_BYTES)
        try:
            yield fastavro.block_reader(stream), stream
        except RunError:
            raise
        except Exception as error:
            # Each codec raises a class of its own for bad bytes, and the decoder whatever they happen to cause.
            raise OSError(str(error) or "it ends too early") from error


def _arrow_type(schema: Any, named: dict[str, pa.DataType | None]) -> pa.DataType | None:
    """Map an Avro type. None means text, as for a union of unlike types, or a record that contains itself."""
    if isinstance(schema, str):
        return _PLAIN[schema] if schema in _PLAIN else named[schema]
    if isinstance(schema, list):
        branches = frozenset(_arrow_type(branch, named) for branch in schema) - {pa.null()}
        return next(iter(branches), pa.null()) if len(branches) < 2 else _NUMBER_UNIONS.get(branches)
    if "name" not in schema:
        return _complex_type(schema, named)
    named[schema["name"]] = None
    named[schema["name"]] = _complex_type(schema, named)
    return named[schema["name"]]


def _complex_type(schema: Mapping[str, Any], named: dict[str, pa.DataType | None]) -> pa.DataType | None:
    base, logical = schema["type"], schema.get("logicalType", "")
    if base in ("record", "error"):
        fields = [(field["name"], _arrow_type(field["type"], named)) for field in schema["fields"]]
        return pa.struct(fields) if fields and all(kind is not None for _, kind in fields) else None
    if base in ("array", "map"):
        inner = _arrow_type(schema["items" if base == "array" else "values"], named)
        return None if inner is None else pa.list_(inner) if base == "array" else pa.map_(pa.string(), inner)
    if logical == "decimal" and base in ("bytes", "fixed"):
        digits = schema["precision"]
        return pa.decimal128(digits, schema.get("scale", 0)) if digits <= 38 else None
    return _LOGICAL.get((base, logical), _arrow_type(base, named))


def _as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        return repr(value)
    plain = msgspec.to_builtins(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False, separators=(",", ":"))
