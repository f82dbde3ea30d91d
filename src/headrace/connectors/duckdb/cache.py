"""Keeps DuckDB's cache small. It holds each block that it has read or written, until it reaches its memory limit."""

import time
from collections.abc import Iterable
from contextlib import suppress

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection

from headrace.connectors.database.select import Batches
from headrace.engines.duckdb.database import release_unused

_SECONDS_BETWEEN_LOOKS = 0.05
# Emptying also spills what a join or a sort holds, in any query on the file. So the cache stays while one holds much.
_IS_WORTH_EMPTYING = """
SELECT sum(bytes) FILTER (is_cache) > greatest(24e6, 2 * sum(bytes) FILTER (NOT is_cache))
FROM (SELECT memory_usage_bytes AS bytes, tag IN ('BASE_TABLE', 'OVERFLOW_STRINGS') AS is_cache FROM duckdb_memory())
"""


def empty_cache(connection: DuckDBPyConnection) -> None:
    """Give back the memory that DuckDB and Arrow hold and do not use.

    DuckDB drops all that it can before it refuses a limit. One that lasted would fail wide rows and large indexes.
    """
    with connection.cursor() as other, suppress(duckdb.OutOfMemoryException):
        other.execute("SET memory_limit = '0B'; RESET memory_limit")
    release_unused()


def in_flat_memory(connection: DuckDBPyConnection, batches: Iterable[pa.RecordBatch]) -> Batches:
    """Yield the batches of a result, and empty the cache between them when it has grown."""
    looked = time.monotonic()
    for batch in batches:
        if time.monotonic() > looked + _SECONDS_BETWEEN_LOOKS:
            with connection.cursor() as other:
                if other.execute(_IS_WORTH_EMPTYING).fetchall() == [(True,)]:
                    empty_cache(connection)
            looked = time.monotonic()
        yield batch
