"""Reads Parquet: only the columns and row groups that are asked for, a batch at a time."""

import json
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace.batches import BATCH_ROWS, evened, rows_within
from headrace.connectors.datafiles.contents import Contents, DataFile, Piece, Reading
from headrace.connectors.datafiles.s3 import is_s3
from headrace.connectors.datafiles.threads import read_ahead
from headrace.connectors.datafiles.types import conform, distinct_names, is_number, plain_type, through_duckdb
from headrace.contract import rows_only
from headrace.errors import Code, RunError
from headrace.filters.prune import Statistics

_SAMPLE_ROWS = 8
_SMALL_BATCH_BYTES = 1 << 16
_BUFFER_BYTES = 1 << 18
UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


class ParquetContents(Contents):
    """A Parquet file whose footer has been read."""

    def __init__(self, file: DataFile, *, sample: bool = False) -> None:
        """Reads the footer. Without `sample` it reads INT96 columns too, as the footer does not tell their unit."""
        self.file = file
        self._int96_unit = "us"
        self._decoded: dict[pa.Field, list[Statistics]] = {}
        """The statistics of each row group, for the columns that were asked about. A run prunes several times."""
        with file.open() as stream:
            self.footer = pq.read_metadata(stream)
            if not sample and self._needs_nanoseconds(stream):
                self._int96_unit = "ns"
            stored = self._reader(stream, self._int96_unit).schema_arrow
        self.stored_schema = stored
        names = distinct_names(stored.names)
        edges = accumulate((_leaf_count(kind) for kind in stored.types), initial=0)
        self._leaves = {name: range(*span) for name, span in zip(names, pairwise(edges), strict=True)}
        kinds = dict(zip(names, stored.types, strict=True))
        marks = {name: self.footer.schema.column(self._leaves[name][0]).converted_type for name in names}
        self._intervals = {name for name in names if kinds[name] == pa.binary(12) and marks[name] == "INTERVAL"}
        kinds |= dict.fromkeys(self._intervals, pa.month_day_nano_interval())
        self.schema = pa.schema((name, plain_type(kind)) for name, kind in kinds.items())
        self.rows = self.footer.num_rows

    def __getstate__(self) -> dict[str, object]:
        # A scalar is pickled as a Python value, and Python lacks some of Arrow's.
        return self.__dict__ | {"_decoded": {}}

    def pieces(self, wanted: pa.Schema) -> list[Piece]:
        flat = [field for field in wanted if not pa.types.is_nested(self.schema.field(field.name).type)]
        groups = [self.footer.row_group(index) for index in range(self.footer.num_row_groups)]
        for field in flat:
            if field not in self._decoded:
                self._decoded[field] = [self._statistics(group, field) for group in groups]
        columns = {field.name: self._decoded[field] for field in flat}
        return [
            Piece(index, group.num_rows, {name: known[index] for name, known in columns.items()})
            for index, group in enumerate(groups)
            if group.num_rows
        ]

    def leaves_of(self, columns: pa.Schema) -> list[int]:
        """Return the numbers of the stored columns that hold these. A nested one may have several."""
        return [leaf for name in columns.names for leaf in self._leaves[name]]

    def bytes_of(self, reading: Reading) -> int:
        """Return how many bytes of the file a reading takes."""
        groups, leaves = map(self.footer.row_group, reading.pieces), self.leaves_of(reading.schema)
        return sum(group.column(leaf).total_compressed_size for group in groups for leaf in leaves)

    def read(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        # The engine's threads take batches in no fixed order. In one batch, a small file always gives the same sums.
        batches = evened(self._batches(reading), _SMALL_BATCH_BYTES)
        return read_ahead(batches) if reading.ahead else batches

    def _batches(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        leaves = self.leaves_of(reading.schema)
        # The footer has encoded sizes, which a dictionary makes far smaller, so the rows read so far count too.
        fitting = _SAMPLE_ROWS
        with self.file.open() as stream:
            reader = self._reader(stream, self._int96_unit)
            for index in reading.pieces:
                group = self.footer.row_group(index)
                if not leaves:
                    yield from (rows_only(min(BATCH_ROWS, left)) for left in range(group.num_rows, 0, -BATCH_ROWS))
                    continue
                chunks = [group.column(leaf) for leaf in leaves]
                reading.count_bytes(self.bytes_of(replace(reading, pieces=[index])))
                most = rows_within(sum(chunk.total_uncompressed_size for chunk in chunks), group.num_rows)
                for batch in reader.iter_batches(min(most, fitting), [index], column_indices=leaves):
                    fitting = rows_within(batch.nbytes, batch.num_rows)
                    reader.set_batch_size(min(most, fitting))
                    columns = map(self._plain, batch.columns, reading.schema)
                    yield pa.RecordBatch.from_arrays(list(columns), schema=reading.schema)

    def _reader(self, stream: pa.NativeFile, int96_unit: str) -> pq.ParquetReader:
        return pq.ParquetFile(
            stream,
            metadata=self.footer,
            # A request to S3 takes long to start, so a row group's columns are fetched whole, and side by side.
            pre_buffer=is_s3(self.file.storage),
            buffer_size=_BUFFER_BYTES,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
        ).reader

    def _plain(self, values: pa.Array, field: pa.Field) -> pa.Array:
        if values.type == pa.string() and not bytes(values.buffers()[2] or b"").isascii():
            values.validate(full=True)  # Arrow's reader takes any bytes for UTF-8.
        return conform(_interval(values) if field.name in self._intervals else values, field, self.file.label)

    def _needs_nanoseconds(self, stream: pa.NativeFile) -> bool:
        """Whether INT96 values have nanoseconds. Arrow keeps those or distant years, and silently loses the rest."""
        leaves = [leaf for leaf, column in enumerate(self.footer.schema) if column.physical_type == "INT96"]
        if not leaves:
            return False
        groups = range(self.footer.num_row_groups)
        passes = (self._reader(stream, unit).iter_batches(BATCH_ROWS, groups, leaves) for unit in ("us", "ns"))
        fine = distant = False
        for coarse, exact in zip(*passes, strict=True):
            for micros, nanos in zip(_ticks(coarse.columns), _ticks(exact.columns), strict=True):
                fine |= bool(pc.any(pc.not_equal(pc.multiply(micros, 1000), nanos)).as_py())
                distant |= (pc.max(pc.abs(micros)).as_py() or 0) >= 2**63 // 1000
        if fine and distant:
            message = f"{self.file.label} has INT96 timestamps with nanoseconds, and some outside 1678 to 2261."
            raise RunError(Code.BAD_VALUE, message, "No type holds both. Write the file again in microseconds.")
        return fine

    def _statistics(self, group: pq.RowGroupMetaData, field: pa.Field) -> Statistics:
        stored = group.column(self._leaves[field.name][0]).statistics
        if stored is None:
            return Statistics()
        low, high = _bounds(stored, self.schema.field(field.name).type, field.type)
        return Statistics(low, high, stored.null_count if stored.has_null_count else None, group.num_rows)


def _bounds(stored: pq.Statistics, own: pa.DataType, wanted: pa.DataType) -> tuple[Any, Any]:
    """The minimum and maximum as `wanted`, where the way from the file's `own` type to it keeps their order."""
    logical = stored.logical_type.type
    if not stored.has_min_max or logical == "FLOAT16" or stored.physical_type == "INT96":
        return None, None
    raw = [stored.min_raw, stored.max_raw]
    if logical in ("STRING", "JSON") and wanted == pa.string():
        return tuple(pa.array(raw, pa.binary()))
    if logical == "DATE" and wanted == pa.date32():
        return tuple(pa.array(raw, wanted))
    if logical in ("TIMESTAMP", "TIME") and own.id == wanted.id:
        unit = UNITS[json.loads(stored.logical_type.to_json())["timeUnit"]]
        factor = 1000 ** (["s", *UNITS.values()].index(wanted.unit) - ["s", *UNITS.values()].index(unit))
        fits = factor >= 1 and all(abs(ticks * factor) < 2**63 for ticks in raw)
        return tuple(pa.array([ticks * factor for ticks in raw], wanted)) if fits else (None, None)
    if (is_number(own) and is_number(wanted)) or own == wanted == pa.bool_():
        # A bound that does not fit the type tells nothing; the rows themselves decide.
        with suppress(RunError, pa.ArrowException):
            return tuple(conform(pa.array([stored.min, stored.max], own), pa.field("", wanted), ""))
    return None, None


def _leaf_count(kind: pa.DataType) -> int:
    if isinstance(kind, pa.BaseExtensionType):
        return _leaf_count(kind.storage_type)
    return sum(_leaf_count(kind.field(index).type) for index in range(kind.num_fields)) or 1


def _ticks(columns: list[pa.Array]) -> Iterator[pa.Array]:
    """The timestamps inside `columns`, as numbers."""
    for values in columns:
        if pa.types.is_struct(values.type):
            yield from _ticks(values.flatten())
        elif pa.types.is_nested(values.type):
            yield from _ticks([values.values])
        else:
            yield values.view(pa.int64())


def _interval(values: pa.Array) -> pa.Array:
    """Parquet's interval is three 32-bit counts, which Arrow leaves as bytes."""
    months, days, milliseconds = (pc.binary_slice(values, start, start + 4).view(pa.int32()) for start in (0, 4, 8))
    expression = "to_months(m) + to_days(d) + to_microseconds(1000 * CAST(ms AS BIGINT))"
    return through_duckdb(expression, m=months, d=days, ms=milliseconds.view(pa.uint32()))
