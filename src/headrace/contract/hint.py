"""A request for a source whose columns are not known until it has been read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from headrace.filters import Compare


@dataclass(frozen=True, kw_only=True)
class Hint:
    """What is sure to be asked, before any type is known. A source may ignore any of it: the engine checks again.

    Names are as the user wrote them, in any case.
    """

    filters: tuple[Compare, ...] = ()
    """Joined by AND. A constant has its own type, which need not be its column's."""
    named: tuple[str, ...] = ()
    """Columns that the joint names."""
    columns: tuple[str, ...] | None = None
    """The only columns that are needed; None for all."""
    limit: int | None = None
    """Any this many rows will do."""
    watermarks: tuple[str, ...] = ()
    """The watermark columns of an incremental source, on its first run too."""
    start: Mapping[str, pa.Scalar] = field(default_factory=dict)
    """As in `Window`: a row is needed if any watermark column is at or past its own start."""
    end: Mapping[str, pa.Scalar] = field(default_factory=dict)
    earlier: pa.Schema | None = None
    """The schema of the last incremental run. It has the columns that this run's rows may happen to lack."""
    enough: Callable[[int, pa.RecordBatchReader], bool] | None = field(default=None, compare=False)
    """Whether this many rows, all that were read so far, fill the joint's limit."""
    tick: Callable[[int], None] = field(default=lambda _: None, compare=False)
    """To be called often, with the rows read so far. It raises once the run is cancelled."""
