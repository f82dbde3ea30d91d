"""The ranges into which a mirror divides its keys, each with the checksum of its rows."""

from base64 import b64decode, b64encode
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any, TypeAlias

import pyarrow as pa

from headrace.classes import dataclass
from headrace.contract import Checksum
from headrace.spill import serialize
from headrace.state.checkpoint import MirrorState, damaged

Key: TypeAlias = tuple[Any, ...]

_BATCH_KEYS = 20_000
_FIGURES = [pa.field("__hr_rows", pa.int64()), pa.field("__hr_total", pa.uint64())]


@dataclass(frozen=True)
class KeyRanges:
    """Ranges that together hold every key. Keys are ordered column by column, with NULL first and text by its bytes."""

    key: pa.Schema
    bounds: Sequence[Key]
    """They rise, and each is the least key of a range. The first range has none."""
    checksums: Sequence[Checksum]

    @property
    def rows(self) -> int:
        return sum(checksum.rows for checksum in self.checksums)

    @property
    def total(self) -> Checksum:
        """The checksum of all ranges together."""
        return Checksum(self.rows, sum(checksum.total for checksum in self.checksums) % 2**64)

    def joined(self, size: int) -> "KeyRanges":
        """Join neighbours that together have at most `size` rows."""
        bounds, checksums = [], [self.checksums[0]]
        for bound, own in zip(self.bounds, self.checksums[1:], strict=True):
            last = checksums[-1]
            if last.rows + own.rows <= size:
                checksums[-1] = Checksum(last.rows + own.rows, (last.total + own.total) % 2**64)
            else:
                bounds.append(bound)
                checksums.append(own)
        return KeyRanges(self.key, bounds, checksums)

    def voided(self, values: pa.ChunkedArray) -> "KeyRanges":
        """Give a checksum that no rows have to each range in which the key's first column may have one of `values`.

        Such ranges are joined with their like, so that a mirror which follows a log stores less and less.
        """
        starts, numbers = [bound[0] for bound in self.bounds], {0} if values.null_count else set()
        find_first = bisect_right if len(self.key) == 1 else bisect_left
        for offset in range(0, len(values), _BATCH_KEYS):
            for value in values.slice(offset, _BATCH_KEYS).drop_null().to_pylist():
                numbers.update(range(find_first(starts, value), bisect_right(starts, value) + 1))
        bounds, checksums = list[Key](), list[Checksum]()
        for number, own in enumerate(self.checksums):
            own = Checksum(max(own.rows, 1), 0) if number in numbers else own
            if checksums and _is_void(own) and _is_void(checksums[-1]):
                checksums[-1] = Checksum(checksums[-1].rows + own.rows, 0)
            else:
                bounds += self.bounds[number - 1 : number] if number else ()
                checksums.append(own)
        return KeyRanges(self.key, bounds, checksums)

    def encode(self) -> str:
        """Return the text that a checkpoint holds: an Arrow stream in Base64, with a row for each range."""
        starts = [(None,) * len(self.key), *self.bounds]
        rows = [(*start, *checksum) for start, checksum in zip(starts, self.checksums, strict=True)]
        batch = as_batch(rows, pa.schema([*self.key, *_FIGURES]))
        return b64encode(serialize(batch, pa.ipc.IpcWriteOptions(compression="zstd")).to_pybytes()).decode()


def _is_void(checksum: Checksum) -> bool:
    return bool(checksum.rows and not checksum.total)


def stored_ranges(state: MirrorState, sink: str) -> KeyRanges | None:
    """Return the ranges of a mirror's state, if it has any. `sink` is for messages."""
    if state.ranges is None:
        return None
    try:
        table = pa.ipc.open_stream(b64decode(state.ranges)).read_all()
        table.validate(full=True)
        key = table.drop_columns([field.name for field in _FIGURES])
    except (ValueError, OSError, KeyError, pa.ArrowException) as error:
        raise damaged(sink, error) from error
    checksums = map(Checksum, *(table[field.name].to_pylist() for field in _FIGURES))
    return KeyRanges(key.schema, as_keys(key)[1:], list(checksums))


def as_batch(keys: Sequence[Key], schema: pa.Schema) -> pa.RecordBatch:
    columns = [pa.array([key[place] for key in keys], field.type) for place, field in enumerate(schema)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def as_keys(rows: pa.Table | pa.RecordBatch) -> list[Key]:
    return list(zip(*(column.to_pylist() for column in rows.columns), strict=True))
