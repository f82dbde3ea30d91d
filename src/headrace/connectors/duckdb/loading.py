"""Inserts rows into a DuckDB file in memory that does not grow with their number."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from duckdb import DuckDBPyConnection

from headrace.batches import in_groups
from headrace.connectors.duckdb.cache import empty_cache

_BYTES_AT_ONCE = 64 * 1024 * 1024
_ROW_GROUP = 122_880
"""The rows that DuckDB stores together. The commit writes the rows again if statements have left groups half full."""


def pieces(connection: DuckDBPyConnection, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[str]:
    """Yield the name of a view once for each piece of the rows, which it holds until the next. Read each once."""
    for number, group in enumerate(in_groups(_cut_at_row_groups(batches), _BYTES_AT_ONCE, _ROW_GROUP)):
        if number == 1:
            empty_cache(connection)
        connection.register("_headrace_rows", pa.RecordBatchReader.from_batches(schema, _drained(group)))
        yield "_headrace_rows"
        connection.unregister("_headrace_rows")
        if number:
            empty_cache(connection)


def _cut_at_row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    room = _ROW_GROUP
    for batch in batches:
        while len(batch) >= room:
            yield batch[:room]
            batch, room = batch[room:], _ROW_GROUP
        if len(batch):
            yield batch
            room -= len(batch)


def _drained(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield batches and let go of them. DuckDB holds what was registered until the transaction ends."""
    while batches:
        yield batches.pop(0)
