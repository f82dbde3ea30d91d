"""Groups record batches by size."""

from collections.abc import Iterable, Iterator

import pyarrow as pa


def in_groups(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[list[pa.RecordBatch]]:
    """Consecutive batches, in groups that end once they have `size` bytes."""
    group: list[pa.RecordBatch] = []
    held = 0
    for batch in batches:
        group.append(batch)
        held += batch.nbytes
        if held >= size:
            yield group
            group, held = [], 0
    if group:
        yield group
