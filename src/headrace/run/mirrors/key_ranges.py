"""The ranges into which a mirror divides its keys, each with the checksum of its rows."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa

from headrace.contract import Checksum
from headrace.spill import serialize
from headrace.state.checkpoint import MirrorState, damaged

Key: TypeAlias = tuple[Any, ...]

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

    def encode(self) -> str:
        """Return the text that a checkpoint holds: an Arrow stream in Base64, with a row for each range."""
        starts = [(None,) * len(self.key), *self.bounds]
        rows = [(*start, *checksum) for start, checksum in zip(starts, self.checksums, strict=True)]
        batch = as_batch(rows, pa.schema([*self.key, *_FIGURES]))
        return b64encode(serialize(batch, pa.ipc.IpcWriteOptions(compression="zstd")).to_pybytes()).decode()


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
