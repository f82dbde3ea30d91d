"""Optional abilities of a connector: to say which tables its catalog holds, and where they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from headrace.contract.sink import Sink
from headrace.contract.source import Source


@dataclass(frozen=True)
class ListedTable:
    """A table or view of a catalog. Its columns and its key are those of its `Source`."""

    name: str
    """Its own name, with no quotes; for a file, with no extension."""
    table: str
    """What a joint writes as its `table` to read just this one."""
    namespace: str | None = None
    """Its schema, or on MySQL its database. None in a storage that has none."""
    is_view: bool = False
    """Also set for a materialized view and a foreign table."""
    is_in_scope: bool = True
    """False if the catalog's options name another schema or database. Only a pattern with a schema then finds it."""
    rows_estimated: int | None = None

    def __str__(self) -> str:
        return f"{self.namespace}.{self.name}" if self.namespace else self.name


@runtime_checkable
class ListsTables(Protocol):
    """A connector that can list its tables."""

    def tables(self) -> Sequence[ListedTable]:
        """Ask the storage for its tables and views, those that this user may not read included.

        A partitioned table is one table. The storage's own tables and Headrace's bookkeeping are left out.
        Raises RunError if the storage is not there, or cannot be asked.
        """


@runtime_checkable
class LocatesTables(Protocol):
    """A connector whose tables may have several values of `location`, as a server has several host names."""

    def locate(self, tables: Sequence[Source | Sink]) -> Sequence[str]:
        """Ask the storage where each table is, in words that are equal only for one table. They have equal options."""
