"""What a source is asked for, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import pyarrow as pa

from headrace.filters import TRUE, Compare, Filter


class Pushdown(StrEnum):
    """How far a storage applies a filter."""

    EXACT = "exact"
    """The storage returns just the rows that pass."""
    SUPERSET = "superset"
    """It returns those and maybe more, so the engine checks again."""
    RESIDUAL = "residual"
    """It is not told."""


@dataclass(frozen=True)
class Verdict:
    """A storage's answer for one filter."""

    pushdown: Pushdown
    reason: str
    """In plain words, with what would let the filter be pushed where there is a way."""


EXACT = Verdict(Pushdown.EXACT, "the storage compares these values as DuckDB does")


@dataclass(frozen=True)
class SortKey:
    """One column of an order."""

    column: str
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True)
class Window:
    """The part of an incremental source that a run reads. The engine always applies `filter` again.

    `start` and `end` repeat its bounds by watermark column, for a storage that takes them as parameters.
    """

    filter: Filter
    start: Mapping[str, pa.Scalar] = field(default_factory=dict)
    end: Mapping[str, pa.Scalar] = field(default_factory=dict)
    parts: Mapping[str, Mapping[str, pa.Scalar]] = field(default_factory=dict)
    """Only for a source that `HasParts`: the `start` of each part that has one of its own."""


@dataclass(frozen=True)
class ScanRequest:
    """The order of work is: native filter, window and filters; then distinct; then order; then limit."""

    columns: tuple[str, ...]
    """Names from `Source.schema`, in the order to return. Empty when only the number of rows matters."""
    filters: tuple[Filter, ...] = ()
    """Joined by AND. They may name columns that are not returned."""
    native_filter: str | None = None
    """One expression in the database's own dialect. Only for a source that has a `dialect`."""
    window: Window | None = None
    distinct: bool = False
    """Over all of `columns`."""
    order: tuple[SortKey, ...] = ()
    """Says which rows `limit` keeps; never set without it."""
    limit: int | None = None
    probes: tuple[tuple[str, str], ...] = ()
    """Names and native expressions. Each is returned after `columns` as a boolean: true where it holds, else false."""
    encoded: bool = False
    """Whether the rows are to stay undecoded. Only for a source that `EncodesRows`, and has named their format."""
    join_keys: Filter = TRUE
    """Rows that fail it match nothing. It serves to skip parts of a table that `skips_by` its columns, and no more."""

    @property
    def is_whole(self) -> bool:
        """Whether it asks for columns and nothing else, and so for every row."""
        return self == ScanRequest(self.columns, encoded=self.encoded)


@dataclass(frozen=True)
class ScanPlan:
    """The engine applies distinct, order and limit again, so a source may leave any of them out.

    It may apply `limit` only if the window and every filter are exact and it applies `distinct` and `order` too.
    """

    request: ScanRequest
    verdicts: tuple[Verdict, ...]
    """One for each of the request's filters. A verdict does not depend on the rest of the request."""
    text: str
    """What is sent, for people: the SQL, the file list or the URL."""
    limit: int | None = None
    """The limit that the storage applies."""


def _no_tick(rows: int) -> None:
    """Do nothing. Unlike a lambda, this can be pickled with a source for a Spark task."""


def _nothing_implied(columns: pa.Schema) -> Filter:
    return TRUE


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
    parts: Mapping[str, Mapping[str, pa.Scalar]] = field(default_factory=dict)
    """As in `Window`."""
    implied: Callable[[pa.Schema], Filter] = field(default=_nothing_implied, compare=False)
    """Given some of the columns with their types, a filter on those alone that every needed row passes."""
    earlier: pa.Schema | None = None
    """The schema of the last incremental run. It has the columns that this run's rows may happen to lack."""
    enough: Callable[[int, pa.RecordBatchReader], bool] | None = field(default=None, compare=False)
    """Whether this many rows, all that were read so far, fill the joint's limit."""
    tick: Callable[[int], None] = field(default=_no_tick, compare=False)
    """To be called often, with the rows read so far. It raises once the run is cancelled."""

    @property
    def is_windowed(self) -> bool:
        """Whether some rows may be left out for their watermarks."""
        return bool(self.start or self.end or self.parts)
