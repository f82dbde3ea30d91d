"""An optional ability of a connector: to tell from its database's log which keys have changed.

A run calls `begin`, takes its snapshots, calls `read`, commits each sink with its position, and calls `release`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import pyarrow as pa

from headrace.contract.source import Source
from headrace.errors import Diagnostic
from headrace.state.checkpoint import LogPosition


@dataclass(frozen=True)
class Subscription:
    """What one mirror wants of a log."""

    source: Source
    """A table, whose `schema()` was called."""
    key: pa.Schema
    """The columns whose values are wanted. The source compares them exactly."""
    position: LogPosition | None = None
    """The one that the mirror has stored."""


@dataclass(frozen=True)
class Changes:
    """What a log says for one subscription."""

    position: LogPosition | None
    """To be stored with rows of a snapshot from after `begin`. The log from there on names all that they lack."""
    keys: pa.Table | None = None
    """The distinct keys, old and new, of all rows that changed from the stored position up to the call of `read`.

    Each value is NULL, or one that a filter may hold. None if the log cannot tell, so that the table is compared.
    """
    reason: str = ""
    """Why there are no keys, as a clause that follows "as"."""
    is_gap: bool = False
    """Whether that is because the log no longer reaches back to the stored position."""
    bytes_read: int = 0
    """Of the log's entries for this table."""


class ChangeLog(Protocol):
    """One database's log, for one command. It holds no connection between calls, and needs one during each."""

    warnings: list[Diagnostic]
    """What the user should know of the calls so far."""

    def obstacles(self, subscriptions: Sequence[Subscription]) -> Sequence[str | None]:
        """Say for each why its rows could change with no entry that holds its key, as a clause that follows "as".

        This changes nothing on the server.
        """

    def begin(self, subscriptions: Sequence[Subscription], destination: str) -> None:
        """Set the log up, and note what is visible now. Raises LOG_SETUP, with the fix, if the server forbids it.

        `destination` is a digest of the sinks, by which a first run finds what a killed one has made for them.
        """

    def read(self) -> Sequence[Changes]:
        """Read the log to its end, and answer each subscription of `begin`."""

    def release(self, stored: Sequence[LogPosition]) -> None:
        """Let the server drop what none of these positions needs. They are those of all known sinks of this log."""

    def bytes_held(self) -> int | None:
        """Return how much log the server keeps for this reader. None if it keeps none for it."""

    def drop(self) -> None:
        """Remove what `begin` has made on the server. What an administrator has named in the catalog stays."""

    def cancel(self) -> None:
        """Stop a call that is under way. Called from another thread."""


@runtime_checkable
class KeepsLog(Protocol):
    """A connector that `PoolsConnections`, and whose snapshots have `Checksums` to catch up with."""

    def change_log(self, source: Source, name: str | None) -> ChangeLog:
        """Return the log of a source's database. `name` is that of a stored position, and None in a first run."""
