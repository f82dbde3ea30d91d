"""An optional ability of a source: its rows fall into parts, and an incremental load keeps a mark for each."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol, runtime_checkable


class Parts(NamedTuple):
    """How the rows of a source fall into parts, such as the issues of each repository."""

    column: str
    """A hidden text column with the name of a row's part. A name is short, never NULL, and has no colon or secret."""
    by: str
    """What the names are made from, in words. Marks that were stored under other words are refused."""
    described_in: tuple[str, ...] = ()
    """The columns that describe a row's part. A row is the same row when they change."""


@runtime_checkable
class HasParts(Protocol):
    """A source whose parts come, go and grow on their own. `Window.parts` says where each may start."""

    def parts(self) -> Parts:
        """Describe the parts, without reading."""

    def part_names(self) -> Iterable[str]:
        """Return the name of each part that there is now, with or without rows."""
