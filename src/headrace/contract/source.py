"""The reading half of a connector. Every failure is a RunError that says what to do."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from datetime import datetime
from typing import NamedTuple, Protocol, Self, runtime_checkable

import pyarrow as pa

from headrace.contract.bad_rows import BadRows
from headrace.contract.scan import Hint, ScanPlan, ScanRequest
from headrace.errors import Diagnostic


@dataclass
class Meter:
    """What a snapshot has read so far, and how much there is. None is a figure that was not measured."""

    bytes_read: int | None = None
    files_read: int | None = None
    files_skipped: int | None = None
    requests: int | None = None
    rows_total: int | None = None
    bytes_total: int | None = None
    rows_estimated: int | None = None
    """The storage's own guess at `rows_total`, where counting would cost a read."""

    def __add__(self, other: "Meter") -> "Meter":
        """Two reads of one source."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        total = Meter(
            *(None if first is None and second is None else (first or 0) + (second or 0) for first, second in pairs)
        )
        return replace(
            total, rows_total=other.rows_total, bytes_total=other.bytes_total, rows_estimated=other.rows_estimated
        )


class Snapshot(ABC):
    """One consistent, read-only view of a source. It serves any number of plans, one read at a time."""

    clock: datetime | None = None
    """What `now()` means in a native filter, where the storage has a clock of its own."""

    horizon: datetime | None = None
    """With `open(track_commits=True)`: no transaction that this snapshot does not see began before this instant."""

    horizon_holder: str | None = None
    """The open transaction that began at the horizon, in words that let a user find it."""

    readers: int = 1
    """Set before `splits`: how many could be read at once. Above 1, each may be read through another snapshot."""

    reads_side_by_side: bool = False
    """Whether it pays to do that on one machine too."""

    bad_rows: tuple[BadRows, ...] = ()
    """Of a source that `SetsRowsAside`: what each read has left out."""

    def __init__(self) -> None:
        self.meter = Meter()
        self.warnings: list[Diagnostic] = []

    @abstractmethod
    def splits(self, plan: ScanPlan) -> Sequence[object]:
        """Picklable pieces of work, which together return the plan's rows."""

    @abstractmethod
    def read(self, split: object) -> Iterator[pa.RecordBatch]:
        """Stream batches of bounded size, with the requested columns and the types of `Source.schema`.

        Successive batches may be asked for from different threads. The caller may close the iterator early.
        """

    def greatest(self, plan: ScanPlan) -> pa.RecordBatch | None:
        """One row with the greatest value of each column among the plan's rows; None if that takes reading them."""
        return None

    def cancel(self) -> None:  # noqa: B027
        """Stop a read that is under way, on the server too. Called from another thread."""

    def close(self) -> None:  # noqa: B027
        """Release connections and files."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Checksum(NamedTuple):
    """The number of some rows, and the sum of their hashes, modulo 2**64."""

    rows: int = 0
    total: int = 0


@runtime_checkable
class Checksums(Protocol):
    """An optional ability of a snapshot, whose source has no `checksum_obstacle`: to sum up rows where they are."""

    def sample(self, plan: ScanPlan, share: float) -> Iterator[pa.RecordBatch]:
        """Stream the plan's rows, each with the probability `share`."""

    def checksums(self, plan: ScanPlan, bounds: pa.RecordBatch) -> Sequence[Checksum]:
        """Return a checksum of the plan's rows for each range of keys: one more than there are `bounds`.

        `bounds` has the key's columns, on which comparisons are exact. Its rows rise, and hold no NULL. Each starts a
        range. Keys are ordered column by column as filters order them, with NULL first. A row's hash has 64 bits, and
        covers every requested column: it differs whenever the values that `read` gives do.
        """


class Source(ABC):
    """A table, query, folder or endpoint. Picklable, and holds nothing open between calls."""

    location: str
    """Equal to the `location` of a sink that writes here. Holds no secret."""

    database: str | None = None
    """The database that holds the table, if any, as a sink of it would say."""

    uses_whole_database: bool = True
    """Whether the read may see or lock other tables of `database`, as a view does. No sink of it loads meanwhile."""

    dialect: str | None = None
    """sqlglot's name for the SQL that a native filter is written in; None if the storage takes no SQL."""

    takes_join_keys: bool = False
    """Whether it pays to read a small join partner first and send its keys as a filter."""

    reads_ahead: bool = False
    """Whether only its rows tell its columns, so that `schema()` reads them all and keeps them for `open`."""

    may_be_read_again: bool = True
    """Whether a second read goes unnoticed, unlike that of an API which counts its calls."""

    is_altered_in_place: bool = False
    """Whether a change of a column, as by ALTER TABLE, rewrites the rows that are there."""

    checksum_obstacle: str | None = "its storage computes no checksums"
    """Why its snapshots have no `Checksums` that fit the rows they read; None if they have. Known after `schema()`."""

    shares_snapshots: bool = False
    """Whether `open_split` sees the very rows of the snapshot that made the split."""

    def primary_key(self) -> tuple[str, ...]:
        """The columns of the table's declared key, if they are unique and never NULL as read. Call after `schema()`."""
        return ()

    def version(self) -> str | None:
        """A text that changes whenever the rows may have, as with a list of files. None if only reading can tell.

        A later `open` reads this version or a newer one. Call after `schema()`.
        """
        return None

    def expect(self, hint: Hint) -> None:  # noqa: B027
        """Tell a source that `reads_ahead` what its next `schema()` may leave unread."""

    @abstractmethod
    def schema(self, *, sample: bool = False) -> pa.Schema:
        """The columns, with types that hold every value. With `sample`, types may come from the first rows alone.

        `plan` and `open` use the schema that this returned last. Text is `pa.string()`, zoned timestamps are in UTC,
        and no column is a dictionary or an extension type.
        """

    def inferred(self) -> Mapping[str, bool]:
        """The columns whose types were inferred from text that their values may not give back. Call after `schema()`.

        True where that text is the standard form of the type, as ISO 8601 is; False for `1.10`, `yes` or `25/01/2024`.
        """
        return {}

    def keep_text(self, columns: Collection[str]) -> pa.Schema:
        """Until the next call, give just these `inferred` columns as text, as they were typed. Returns the schema."""
        return self.schema()

    def ignored_options(self) -> Mapping[str, str]:
        """The options that would have no effect here, each with the reason. Some may be known only after `schema()`."""
        return {}

    def widen(self, request: ScanRequest, copied: Collection[str], scales: Mapping[str, int]) -> pa.Schema | None:
        """For a source whose `schema` only guessed at the width of some columns: look at the values of `request`.

        Returns the schema that holds them, which `schema` returns from then on; None if no type has changed. Only the
        columns in `copied` may become text. Those in `scales` get that many decimals, if their values leave the room.
        """
        return None

    def skips_by(self, column: str) -> bool:
        """Whether the `join_keys` of a request are likely to spare it parts of the table. Call after `schema()`.

        It is asked only of a source without `takes_join_keys`. Its `estimate` must then leave those parts out.
        """
        return False

    @abstractmethod
    def plan(self, request: ScanRequest) -> ScanPlan:
        """Answer for each filter, without reading rows."""

    def estimate(self, plan: ScanPlan) -> int | None:
        """About how many rows the plan returns, if that is cheap to tell. Only ever affects the order of reads."""
        return None

    @abstractmethod
    def open(self, *, track_commits: bool = False) -> Snapshot: ...

    def open_split(self, split: object) -> Snapshot | None:
        """A further snapshot, to read `split` with. None if only the snapshot that made the split can read it now."""
        return self.open()


def rows_only(count: int) -> pa.RecordBatch:
    """A batch of `count` rows with no column, for a request that names none."""
    return pa.RecordBatch.from_arrays([pa.nulls(count)], ["row"]).select([])
