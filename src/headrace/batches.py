"""Keeps record batches within a size in bytes, however wide their rows are."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from math import inf

import pyarrow as pa

BATCH_ROWS = 65_536
BATCH_BYTES = 16 << 20
"""No batch is larger, unless it is a single row."""


def rows_within(size: int, rows: int) -> int:
    """Return how many rows make a batch, given that `rows` of them take `size` bytes, or `rows` rows."""
    return max(1, min(BATCH_ROWS, BATCH_BYTES * rows // size)) if size else BATCH_ROWS


def bounded(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Cut a batch into slices of at most BATCH_BYTES."""
    if len(batch) > 1 and batch.get_total_buffer_size() > BATCH_BYTES and batch.nbytes > BATCH_BYTES:
        yield from bounded(batch[: len(batch) // 2])
        yield from bounded(batch[len(batch) // 2 :])
    else:
        yield batch


def evened(batches: Generator[pa.RecordBatch, None, None], least: int) -> Generator[pa.RecordBatch, None, None]:
    """Join batches that have fewer than `least` bytes, and cut those that are too large."""
    with closing(batches):
        for group in in_groups(batches, least, BATCH_ROWS):
            yield from bounded(pa.concat_batches(group) if len(group) > 1 else group[0])


def in_groups(batches: Iterable[pa.RecordBatch], size: int, rows: float = inf) -> Iterator[list[pa.RecordBatch]]:
    """Yield consecutive batches in groups that end once they have `size` bytes, or `rows` rows."""
    group: list[pa.RecordBatch] = []
    held = count = 0
    for batch in batches:
        group.append(batch)
        held += batch.nbytes
        count += batch.num_rows
        if held >= size or count >= rows:
            yield group
            group, held, count = [], 0, 0
    if group:
        yield group
