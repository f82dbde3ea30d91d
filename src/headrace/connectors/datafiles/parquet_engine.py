"""Tells which Parquet columns DuckDB reads and writes just as Arrow does."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem

from headrace.connectors.datafiles.parquet import UNITS, ParquetContents
from headrace.sql.quoting import fold

_TYPES = {
    *map(pa.type_for_alias, ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")),
    *map(pa.type_for_alias, ("bool", "float", "double", "string", "binary", "date32", "time64[us]")),
    pa.timestamp("us"),
    pa.timestamp("ns"),
    pa.timestamp("us", "UTC"),
}
_LOGICAL_TYPES = {"NONE", "INT", "DECIMAL", "STRING", "DATE", "TIME", "TIMESTAMP"}
_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD"}
_ENCODINGS = {
    *("PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"),
    *("DELTA_BINARY_PACKED", "DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"),
}
_DUCKDBS_NAMES = {"file_index", "file_row_number"}
_LARGEST_GROUP = 64 << 20
"""In bytes, once decoded. To keep rows in order, each thread of DuckDB holds a whole row group."""
_HAS_CHECKSUM = re.compile(rb"(?:\x15[\x80-\xff]*[\x00-\x7f]){3}\x15")
"""The start of a page header in Thrift's compact form, whose fourth integer is the optional checksum."""


def is_written_alike(kind: pa.DataType) -> bool:
    """Tell whether a column of this type comes back the same from DuckDB's file as from Arrow's."""
    return kind in _TYPES or pa.types.is_decimal128(kind)


def is_read_alike(contents: ParquetContents, columns: pa.Schema) -> bool:
    """Tell whether DuckDB gives these columns of a file in these types, with the values and errors that Arrow gives."""
    file, names = contents.file, contents.schema.names
    # DuckDB takes such a path for a pattern.
    if not isinstance(file.storage, LocalFileSystem) or not file.path.isprintable() or set(file.path) & set("*?[\\"):
        return False
    if not columns or names != contents.stored_schema.names or _DUCKDBS_NAMES.intersection(map(fold, names)):
        return False
    if not all(is_written_alike(own.type) and contents.schema.field(own.name).type == own.type for own in columns):
        return False
    # DuckDB knows no extension type of Arrow's, and gives the type in which it is stored.
    if any(isinstance(contents.stored_schema.field(name).type, pa.BaseExtensionType) for name in columns.names):
        return False
    footer, leaves = contents.footer, contents.leaves_of(columns)
    if not all(_is_plain(footer.schema.column(leaf), kind) for leaf, kind in zip(leaves, columns.types, strict=True)):
        return False
    first, width = None, sum(kind.bit_width // 8 if pa.types.is_primitive(kind) else 16 for kind in columns.types)
    for group in map(footer.row_group, range(footer.num_row_groups)):
        if not group.num_rows:
            continue
        chunks = [group.column(leaf) for leaf in leaves]
        if not all(chunk.compression in _CODECS and _ENCODINGS.issuperset(chunk.encodings) for chunk in chunks):
            return False
        if sum(chunk.total_uncompressed_size for chunk in chunks) + width * group.num_rows > _LARGEST_GROUP:
            return False
        first = first or chunks[0]
    if first is None:
        return False
    # DuckDB verifies no checksum. A writer gives one to all pages or to none.
    with file.open() as stream:
        return not _HAS_CHECKSUM.match(stream.read_at(32, first.data_page_offset))


def _is_plain(column: pq.ColumnSchema, kind: pa.DataType) -> bool:
    """Tell whether a column is stored as its type, so that neither reader has to convert it."""
    logical = column.logical_type
    if logical.type not in _LOGICAL_TYPES or column.physical_type == "INT96":
        return False
    if logical.type in ("TIME", "TIMESTAMP"):
        stored = json.loads(logical.to_json())
        # Old writers name only the unit. Arrow takes such a timestamp to be in UTC, and DuckDB to have no zone.
        if stored.get("is_from_converted_type"):
            return False
        is_zoned = bool(getattr(kind, "tz", None))
        return bool(UNITS[stored["timeUnit"]] == kind.unit and stored["isAdjustedToUTC"] == is_zoned)
    return bool((logical.type == "STRING") == (kind == pa.string()))
