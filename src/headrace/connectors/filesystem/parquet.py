"""Parquet as the format of a filesystem table."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from headrace.connectors.datafiles.contents import Contents, DataFile
from headrace.connectors.datafiles.parquet import ParquetContents
from headrace.connectors.datafiles.s3 import is_s3
from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.datafiles.types import map_type
from headrace.connectors.filesystem.options import ReaderOptions

_REQUESTS_AT_ONCE = 16
_DICTIONARY_BYTES = 1 << 16
"""A column with more distinct values than fit here is written plainly, which is faster and hardly larger."""


def inspect_parquet(
    files: Sequence[DataFile], options: ReaderOptions, written: pa.Schema | None, sample: bool
) -> list[Contents]:
    look = partial(ParquetContents, sample=sample)
    return list(map_ahead(look, files, _REQUESTS_AT_ONCE) if files and is_s3(files[0].storage) else map(look, files))


def parquet_type(kind: pa.DataType) -> pa.DataType | None:
    """Return the type to write. Intervals become text, as Parquet's own has no sign and no microseconds."""
    if pa.types.is_union(kind):
        return None
    return map_type(kind, lambda leaf: pa.string() if pa.types.is_interval(leaf) else leaf)


class ParquetWriter:
    """Writes rows to one Parquet file."""

    def __init__(self, stream: pa.NativeFile, schema: pa.Schema, delimiter: str = "") -> None:
        self._writer = pq.ParquetWriter(
            stream,
            schema,
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
            store_decimal_as_integer=True,
            write_page_checksum=True,
        )

    def write(self, rows: pa.Table) -> None:
        self._writer.write_table(rows)

    def close(self) -> None:
        self._writer.close()
