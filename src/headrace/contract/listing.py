"""Optional abilities of a connector: to say which tables its catalog holds, and where they are."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from headrace.contract.sink import Sink
from headrace.contract.source import Source
from headrace.tables import ListedTable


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
