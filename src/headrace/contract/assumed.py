"""An optional ability of a source whose types depend on all of its values: to be read only once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import pyarrow as pa

from headrace.errors import Diagnostic


@dataclass(frozen=True)
class Confirmed:
    """What a source knows once all of its values have borne its assumed types out."""

    warnings: Sequence[Diagnostic]
    """Those of the whole table. A snapshot under assumed types has none."""
    rows_total: int | None


@runtime_checkable
class AssumesTypes(Protocol):
    """A source that can take its types from a sample, and examine the other values as they are read."""

    def assume_types(self) -> pa.Schema:
        """As `schema`, but with the types of a sample where that saves a pass over the rows."""

    def has_assumed_types(self) -> bool:
        """Whether the types come from a sample, and have yet to be settled."""

    def settle_types(self) -> Confirmed | None:
        """Examine the values that no read has seen. From then on, `schema` returns the types of all values.

        Returns None if what was planned or read under the assumed types must be done again.
        """
