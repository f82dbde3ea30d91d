"""An optional ability of a connector: to show several tables as they were at one instant."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from headrace.contract.source import Snapshot, Source


class Instant(Protocol):
    """One state of a database. It holds one connection until it is closed, and any thread may use it."""

    def open(self, source: Source, *, track_commits: bool) -> Snapshot | str:
        """Open a snapshot of a source as of this instant. If it can no longer be seen so, return the reason."""

    def close(self) -> None: ...


@runtime_checkable
class HoldsInstants(Protocol):
    """A connector that `PoolsConnections`, and whose sources can share an `Instant`."""

    reads_in_turn: bool
    """Whether only one snapshot of an instant can be open at a time."""

    def hold_instant(self, sources: Sequence[Source], *, track_commits: bool) -> Instant:
        """Take an instant for sources of one `database`, whose `schema()` was called."""
