"""Optional abilities by which the engine reads and writes local Parquet files itself, with no stream in between."""

from collections.abc import Callable
from typing import Protocol, TypeAlias, runtime_checkable

import pyarrow as pa

from headrace.contract.scan import ScanPlan

WriteParquet: TypeAlias = Callable[[str], int]
"""Writes some rows to a new Parquet file at a local path, and returns their number. It raises OSError if it cannot."""


@runtime_checkable
class HasLocalFiles(Protocol):
    """An optional ability of a source: to tell whether it is large enough for the engine to open files."""

    def local_bytes(self) -> int:
        """Return the size of its files on this machine. Call after `schema()`."""


@runtime_checkable
class ReadsAsSql(Protocol):
    """An optional ability of a snapshot: to leave a read to DuckDB."""

    def as_sql(self, plan: ScanPlan) -> str | None:
        """Return a query with just the rows and types that `read` would give, in the same order; None if none has."""

    def note_read(self, plan: ScanPlan) -> None:
        """Meter that query, which has run. Raises if a file changed meanwhile."""


@runtime_checkable
class StagesParquet(Protocol):
    """An optional ability of a sink: to stage a file that DuckDB writes."""

    def stage_parquet(self, schema: pa.Schema, write: WriteParquet) -> tuple[object, int] | None:
        """Do what `stage` does, and return the token and the number of rows.

        Returns None, without calling `write`, if such a file would not hold what `stage` writes for this schema.
        """
