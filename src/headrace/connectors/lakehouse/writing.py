"""Streams rows into new data files in the table's folder. No reader sees them until a commit names them."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from math import inf
from urllib.parse import quote
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace.batches import in_groups
from headrace.classes import dataclass
from headrace.connectors.datafiles.parquet import ParquetContents
from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.datafiles.types import as_text
from headrace.connectors.lakehouse.failures import reported
from headrace.connectors.lakehouse.folder import Claims
from headrace.connectors.lakehouse.table import LiveFile, NewFile, TableLayout, TableVersion, plain_schema
from headrace.errors import Code, RunError
from headrace.filters.prune import Statistics
from headrace.sql.type_names import type_name, with_type_names

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

_GROUP_ROWS = 1 << 17
_GROUP_BYTES = 32 << 20
_FILE_BYTES = 64 << 20
"""A merge rewrites each file in which a row changes, so larger files would make small merges slower."""
_DICTIONARY_BYTES = 1 << 16
_MOST_OPEN_FILES = 128
_LONGEST_FOLDER_NAME = 200

_Key = tuple[str | None, ...]
"""The values of a partition as text."""
_LONGEST_TEXT = 64
_SURROGATES = range(0xD800, 0xE000)


@dataclass(frozen=True)
class DataFileWriter:
    """Writes rows as Parquet files, shared out among the table's partitions."""

    head: TableVersion
    layout: TableLayout
    claims: Claims
    memory_limit: int | None
    file_bytes: int = _FILE_BYTES
    file_rows: float = inf
    """A file ends with the row group that takes it to either of these."""

    def write(self, batches: Iterable[pa.RecordBatch]) -> list[NewFile]:
        """Write batches of the layout's columns in plain types. Their errors pass unchanged; no rows, no file."""
        opened: dict[_Key, _OpenFile] = {}
        most = min(_GROUP_BYTES, self.memory_limit // 16) if self.memory_limit else _GROUP_BYTES
        # Partitions share a group out, so theirs is as large as memory allows.
        groups = in_groups(filter(len, batches), most, inf if self.layout.partitions else _GROUP_ROWS)
        try:
            with closing(map_ahead(lambda group: self._add(group, opened), groups, workers=1)) as results:
                files = [file for finished in results for file in finished]
            with reported(Code.WRITE_FAILED, self.claims.folder.location):
                return files + [opened.pop(key).finish() for key in list(opened)]
        finally:
            for file in opened.values():
                # Only after an error, which is the one to report.
                with suppress(OSError, pa.ArrowException):
                    file.close()

    def _add(self, group: list[pa.RecordBatch], opened: dict[_Key, "_OpenFile"]) -> list[NewFile]:
        rows, finished = pa.Table.from_batches(group), []
        stored = pa.table(list(map(_as_stored, rows.columns, self.layout.schema)), schema=self.layout.schema)
        with reported(Code.WRITE_FAILED, self.claims.folder.location):
            for key, values, share in self._shares(stored):
                if key not in opened:
                    if len(opened) == _MOST_OPEN_FILES:
                        # The newest: partitions come round in turn, so closing the oldest would close every one.
                        finished.append(opened.popitem()[1].finish())
                    opened[key] = _OpenFile(self, key, values)
                if opened[key].add(share) >= self.file_bytes or opened[key].rows >= self.file_rows:
                    finished.append(opened.pop(key).finish())
        return finished

    def _shares(self, rows: pa.Table) -> Iterator[tuple[_Key, tuple[pa.Scalar, ...], pa.Table]]:
        if not self.layout.partitions:
            yield (), (), rows
            return
        keys = {
            str(place): self.head.partition_values(partition, rows[partition.column].combine_chunks())
            for place, partition in enumerate(self.layout.partitions)
        }
        numbered = pa.table(keys | {"row": pa.arange(0, rows.num_rows)})
        groups = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
        values = [groups[name].combine_chunks() for name in keys]
        members = groups["row_list"].combine_chunks()
        ordered = rows if len(members) == 1 else rows.take(members.flatten())
        edges = members.offsets.to_pylist()
        for place, key in enumerate(zip(*(as_text(own).to_pylist() for own in values), strict=True)):
            yield key, tuple(own[place] for own in values), ordered[edges[place] : edges[place + 1]]


class _OpenFile:
    def __init__(self, writer: DataFileWriter, key: _Key, values: tuple[pa.Scalar, ...]) -> None:
        partitions = writer.layout.partitions
        levels = "".join(f"{_folder_name(own.name, text)}/" for own, text in zip(partitions, key, strict=True))
        self._name = f"{writer.head.data_folder}{levels}part-{uuid4().hex}.parquet"
        self._folder = writer.claims.folder
        self._values = values
        self.rows = 0
        constants = {own.column: value for own, value in zip(partitions, values, strict=True)}
        self._constants = {} if writer.head.stores_partition_columns else constants
        self._schema = pa.schema(field for field in writer.layout.schema if field.name not in self._constants)
        self._nans: Counter[str] = Counter()
        writer.claims.claim([self._name])
        self._stream = self._folder.create(self._name)
        self._parquet = pq.ParquetWriter(
            self._stream,
            self._schema,
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
            store_decimal_as_integer=True,
            store_schema=False,
            write_page_checksum=True,
        )

    def add(self, rows: pa.Table) -> int:
        """Write a row group, and return the size of the file so far."""
        self._parquet.write_table(rows.select(self._schema.names))
        self.rows += rows.num_rows
        for field in self._schema:
            if pa.types.is_floating(field.type):
                self._nans[field.name] += pc.sum(pc.is_nan(rows[field.name]), min_count=0).as_py()
        return int(self._stream.tell())

    def close(self) -> int:
        with self._stream:
            self._parquet.close()
            return int(self._stream.tell())

    def finish(self) -> NewFile:
        data = self._folder.data_file(self._name, self.close())
        flat = plain_schema(field for field in self._schema if not pa.types.is_nested(field.type))
        pieces = ParquetContents(data).pieces(flat)
        rows = sum(piece.rows for piece in pieces)
        statistics = {f.name: _combined([piece.statistics[f.name] for piece in pieces], f.type, rows) for f in flat}
        return NewFile(LiveFile(data, rows, self._constants), self._name, self._values, statistics, dict(self._nans))


def _as_stored(values: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """Cast to the table's type, which may forbid NULL at any depth, or fix a length."""
    try:
        stored = values.cast(field.type)
        if not any(_has_forbidden_null(chunk, field) for chunk in stored.chunks):
            return stored
        detail = "it takes no NULL"
    except pa.ArrowInvalid as error:
        detail = with_type_names(error)
    message = f"The sink's column '{field.name}' is {type_name(field.type)}, and cannot hold these values: {detail}."
    raise RunError(Code.LOSSY_WRITE, message, "Supply values that fit, or alter the table's column.")


def _has_forbidden_null(values: pa.Array, field: pa.Field) -> bool:
    if values.null_count and not field.nullable:
        return True
    if not field.type.num_fields:
        return False
    present = values.drop_null()
    inner = present.flatten() if pa.types.is_struct(field.type) else [pa.concat_arrays([present]).values]
    return any(_has_forbidden_null(own, field.type.field(place)) for place, own in enumerate(inner))


def _folder_name(partition: str, text: str | None) -> str:
    """Name a partition's folder. No reader parses it, but some catalogs take only IDENTIFIER=SOMETHING."""
    name = re.sub(r"^(?=\d)|\W", "_", partition, flags=re.ASCII)[: _LONGEST_FOLDER_NAME // 2]
    value = NULL_PARTITION if text is None else quote(text, safe="") or "_"
    return f"{name}={value}"[:_LONGEST_FOLDER_NAME]


def _combined(groups: Sequence[Statistics], kind: pa.DataType, rows: int) -> Statistics:
    """The statistics of a whole file, from those of its row groups, as a table records them."""
    counts = [group.null_count for group in groups]
    nulls = None if None in counts else sum(filter(None, counts))
    ends = [end for group in groups if not group.only_nulls for end in (group.minimum, group.maximum)]
    if not ends or any(end is None for end in ends):
        return Statistics(None, None, nulls, rows)
    low, high = pc.min_max(pa.array(ends)).values()
    if kind == pa.string():
        low, text = pa.scalar(low.as_py().decode()[:_LONGEST_TEXT]), high.as_py().decode()
        high = pa.scalar(text)
        if len(text) > _LONGEST_TEXT:
            following = ord(text[_LONGEST_TEXT - 1]) + 1
            is_character = following <= sys.maxunicode and following not in _SURROGATES
            high = pa.scalar(text[: _LONGEST_TEXT - 1] + chr(following)) if is_character else None
    elif pa.types.is_floating(kind):
        # Some readers put -0.0 below 0.0.
        low, high = pa.scalar(low.as_py() or -0.0, kind), pa.scalar(high.as_py() or 0.0, kind)
    return Statistics(low, high, nulls, rows)
