"""Reads a table of files: skips what it can, and applies every filter to the rest."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import accumulate, groupby
from math import inf

import pyarrow as pa
from msgspec import structs

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import Piece, Reading
from headrace.connectors.datafiles.parquet import ParquetContents
from headrace.connectors.filesystem.formats import PARQUET, ignored_in_reading
from headrace.connectors.filesystem.listing import FileTarget, abbreviated, list_table
from headrace.connectors.filesystem.options import LenientOptions, ReaderOptions
from headrace.connectors.filesystem.parquet_sql import parquet_sql
from headrace.connectors.filesystem.table import (
    FileTable,
    TableFile,
    inspect_table,
    settled_table,
    with_text,
    written_schema,
)
from headrace.connectors.filesystem.versions import version_of
from headrace.contract import (
    BadRows,
    Confirmed,
    Meter,
    Pushdown,
    ScanPlan,
    ScanRequest,
    Snapshot,
    Source,
    Verdict,
    rows_only,
)
from headrace.errors import Code, ProjectError, RunError, suggest
from headrace.filters import TRUE, Filter, all_of, columns_of
from headrace.filters.evaluate import mask_of
from headrace.filters.prune import Statistics, are_apart, pruner_of
from headrace.sql.quoting import fold

_SPLIT_ROWS = 1 << 19
_SAMPLE_BYTES = 1 << 20
"""The types of a table that is no larger are not assumed."""
_APPLIED = Verdict(Pushdown.EXACT, "the reader skips the files and row groups that it can, and filters the rest")


@dataclass(frozen=True)
class _Split:
    shares: tuple[tuple[TableFile, tuple[int, ...]], ...]
    """Files, each with the pieces to read."""
    schema: pa.Schema
    """The columns to return, and then those that only the filter needs."""
    returned: int
    filter: Filter
    limit: int | None
    window: Filter | None


@dataclass
class _Assumption:
    """A table in the types of its sample, while a run relies on them."""

    table: FileTable
    has_failed_read: bool = False


class FileSource(Source):
    """A table of files as a source."""

    def __init__(self, target: FileTarget, options: ReaderOptions, typed_columns: Sequence[str]) -> None:
        self.location = target.location
        self._target = target
        self._options = options
        self._typed_columns = typed_columns
        self._table: FileTable | None = None
        self._texts: Collection[str] = ()
        self._assumption: _Assumption | None = None

    def set_rows_aside(self) -> None:
        self._options = LenientOptions(**structs.asdict(self._options))

    def schema(self, *, sample: bool = False) -> pa.Schema:
        self._table, self._assumption = self._current(sample=sample), None
        return self._checked_schema()

    def assume_types(self) -> pa.Schema:
        listing = list_table(self._target, self._options.format)
        is_large = sum(file.size for file in listing.files) > _SAMPLE_BYTES
        if is_large and listing.format.settle and not (written_schema(listing) or self._options.sets_rows_aside):
            # After an error, all values tell which one to report.
            with suppress(RunError):
                self._table = inspect_table(listing, self._options, sample=True)
                self._assumption = _Assumption(self._table)
                return self._checked_schema()
        self._assumption = None
        self._table = inspect_table(listing, self._options, sample=False)
        return self._checked_schema()

    def has_assumed_types(self) -> bool:
        return self._assumption is not None

    def settle_types(self) -> Confirmed | None:
        assumption, self._assumption = self._assumption, None
        assert assumption and self._table
        if self._table.sampled:
            self._table = settled_table(self._table, self._options)
        if assumption.has_failed_read or not assumption.table.reads_like(self._table):
            return None
        return Confirmed(self._table.warnings(), self._table.count_rows())

    def _checked_schema(self) -> pa.Schema:
        assert self._table is not None
        names = self._table.schema.names
        for column in self._typed_columns:
            if fold(column) not in map(fold, names):
                message = f"`types` names the column '{column}', which {self._target.name} does not have."
                raise RunError(Code.UNKNOWN_COLUMN, message, suggest(column, names))
        return self._known().schema

    def version(self) -> str | None:
        # Listed anew, as an earlier job of this run may have written here since `schema()`.
        return version_of(list_table(self._target, self._options.format), [self._options, sorted(self._texts)])

    def local_bytes(self) -> int:
        return 0 if self._target.s3 else sum(file.size for file in self._known().listing.files)

    def inferred(self) -> Mapping[str, bool]:
        return self._known().inferred

    def keep_text(self, columns: Collection[str]) -> pa.Schema:
        self._texts = columns
        return self._known().schema

    def ignored_options(self) -> Mapping[str, str]:
        if self._table is None:
            return {}
        listing, on_s3 = self._table.listing, bool(self._target.s3)
        is_written = written_schema(listing) is not None
        return ignored_in_reading(listing.format, self._options.format, on_s3=on_s3, is_written=is_written)

    def skips_by(self, column: str) -> bool:
        table = self._known()
        field = table.schema.field(column)
        return are_apart(known for member in table.members for known in member.statistics(field))

    def plan(self, request: ScanRequest) -> ScanPlan:
        if request.native_filter is not None or request.probes:
            raise ProjectError(Code.UNSUPPORTED, "Files take no `native_filter`.", "Write it as `filter`.")
        table = self._known()
        kept = [member.contents.file.label for member, _ in _prune(table, request)]
        text = f"{len(kept):,} of {len(table.members):,} files" + (f": {abbreviated(kept)}" if kept else "")
        limit = None if request.order or request.distinct else request.limit
        return ScanPlan(request, (_APPLIED,) * len(request.filters), text, limit)

    def estimate(self, plan: ScanPlan) -> int:
        rows = sum(piece.rows for _, pieces in _prune(self._known(), plan.request) for piece in pieces)
        return rows if plan.limit is None else min(rows, plan.limit)

    def open(self, *, track_commits: bool = False) -> Snapshot:
        known = self._known()
        current = self._current(sample=known.sampled)
        if self._assumption and current is not self._table:
            self._table = current = settled_table(current, self._options) if current.sampled else current
        table = with_text(current, self._options, self._texts)
        if not table.schema.equals(known.schema):
            message = f"The files of {self._target.url} changed during the run, and now have other columns or types."
            raise RunError(Code.READ_FAILED, message, "Run again.")
        return _FileSnapshot(table, self._assumption, self._options.sets_rows_aside)

    def _known(self) -> FileTable:
        if self._table is None:
            self.schema()
        assert self._table is not None
        return with_text(self._table, self._options, self._texts)

    def _current(self, *, sample: bool) -> FileTable:
        """Return the table as it is now. Its files are inspected again only if they changed."""
        listing = list_table(self._target, self._options.format)
        if self._table and self._table.listing == listing:
            return settled_table(self._table, self._options) if self._table.sampled and not sample else self._table
        return inspect_table(listing, self._options, sample=sample)


class _FileSnapshot(Snapshot):
    def __init__(self, table: FileTable, assumption: _Assumption | None, sets_rows_aside: bool) -> None:
        super().__init__()
        self._sets_rows_aside = sets_rows_aside
        self._table = table
        self._assumption = assumption
        self._opened: set[str] = set()
        self._cancelled = False
        if assumption is None:
            self.warnings += table.warnings()
        self.meter = Meter(
            bytes_read=0,
            files_read=0,
            files_skipped=len(table.members),
            rows_total=table.count_rows(),
            bytes_total=sum(file.size for file in table.listing.files),
        )

    def splits(self, plan: ScanPlan) -> Sequence[object]:
        """Make a split of each file or run of row groups; or one of all, if they share a limit."""
        request = plan.request
        tree = _filter_of(request)
        schema = _needed(self._table, request)
        shares = [(member, run) for member, pieces in _prune(self._table, request) for run in _runs(pieces)]
        groups = [(share,) for share in shares] if plan.limit is None else [tuple(shares)]
        window = request.window.filter if request.window else None
        if self._sets_rows_aside:
            self.bad_rows += (_bad_rows(self._table, request),)
        return [_Split(group, schema, len(request.columns), tree, plan.limit, window) for group in groups]

    def read(self, split: object) -> Iterator[pa.RecordBatch]:
        assert isinstance(split, _Split)
        try:
            yield from self._batches(split)
        except RunError:
            if self._assumption:
                self._assumption.has_failed_read = True
            raise

    def _batches(self, split: _Split) -> Iterator[pa.RecordBatch]:
        left = inf if split.limit is None else split.limit
        if left == 0:
            return
        mask = None if split.filter == TRUE else mask_of(split.filter)
        in_window = mask_of(split.window) if split.window and self.bad_rows else None
        for member, pieces in split.shares:
            self._count_file(member)
            reading = Reading(split.schema, pieces, self._count_bytes, ahead=split.limit is None)
            with closing(member.read(reading)) as batches:
                for batch in batches:
                    if self._cancelled:
                        raise RunError(Code.INTERRUPTED, "The read was cancelled.")
                    member.contents.file.check_unchanged()
                    if in_window:
                        self.bad_rows[-1].good += in_window(batch).true_count
                    rows = batch.select(range(split.returned))
                    if mask is not None:
                        passes = mask(batch)
                        rows = rows.filter(passes) if split.returned else rows_only(passes.true_count)
                    if rows.num_rows >= left:
                        yield rows.slice(0, left)
                        return
                    left -= rows.num_rows
                    if rows.num_rows:
                        yield rows

    def as_sql(self, plan: ScanPlan) -> str | None:
        request, table = plan.request, self._table
        if plan.limit is not None or table.listing.format is not PARQUET:
            return None
        return parquet_sql(_prune(table, request), _needed(table, request), request.columns, _filter_of(request))

    def note_read(self, plan: ScanPlan) -> None:
        schema = _needed(self._table, plan.request)
        for member, pieces in _prune(self._table, plan.request):
            assert isinstance(member.contents, ParquetContents)
            member.contents.file.check_unchanged()
            self._count_file(member)
            reading = Reading(member.divide(schema)[0], [piece.index for piece in pieces])
            self._count_bytes(member.contents.bytes_of(reading))

    def cancel(self) -> None:
        self._cancelled = True

    def _count_file(self, member: TableFile) -> None:
        self._opened.add(member.contents.file.path)
        self.meter.files_read = len(self._opened)
        self.meter.files_skipped = len(self._table.members) - len(self._opened)

    def _count_bytes(self, count: int) -> None:
        self.meter.bytes_read = (self.meter.bytes_read or 0) + count


def _bad_rows(table: FileTable, request: ScanRequest) -> BadRows:
    """Gather the bad rows of the files that a request does not rule out by their paths and times."""
    found, tree = BadRows(), _filter_of(request)
    filtered, may_match = _select(table, sorted(columns_of(tree))), pruner_of(tree)
    for member in table.members:
        if may_match({name: Statistics.constant(value) for name, value in member.divide(filtered)[1].items()}):
            found.extend(member.contents.bad_rows(), member.contents.file.modified_ns)
            found.good += 0 if request.window else member.contents.rows or 0
    return found


def _runs(pieces: Sequence[Piece]) -> list[tuple[int, ...]]:
    starts = accumulate((piece.rows for piece in pieces), initial=0)
    runs = groupby(zip(starts, pieces, strict=False), lambda pair: pair[0] // _SPLIT_ROWS)
    return [tuple(piece.index for _, piece in run) for _, run in runs]


def _filter_of(request: ScanRequest) -> Filter:
    return all_of([*request.filters, request.window.filter if request.window else TRUE])


def _select(table: FileTable, names: Sequence[str]) -> pa.Schema:
    return pa.schema([table.schema.field(name) for name in names])


def _needed(table: FileTable, request: ScanRequest) -> pa.Schema:
    """Return the columns to return, and then those that only the filter needs."""
    return _select(table, [*request.columns, *sorted(columns_of(_filter_of(request)) - set(request.columns))])


def _prune(table: FileTable, request: ScanRequest) -> list[tuple[TableFile, list[Piece]]]:
    tree = all_of([_filter_of(request), request.join_keys])
    filtered, may_match = _select(table, sorted(columns_of(tree))), pruner_of(tree)
    return [(member, pieces) for member in table.members if (pieces := member.pieces(filtered, may_match))]
