"""One view of a table of files: skips what it can, and applies every filter to the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, groupby
from math import inf

import pyarrow as pa
from msgspec import structs

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile, Piece, Reading
from headrace.connectors.datafiles.parquet import ParquetContents
from headrace.connectors.filesystem.choice import modified
from headrace.connectors.filesystem.formats import PARQUET, format_of
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.filesystem.parquet_sql import parquet_sql
from headrace.connectors.filesystem.table import FileTable, TableFile, settled_table
from headrace.connectors.filesystem.tally import Tally
from headrace.contract import BadRows, Meter, ScanPlan, ScanRequest, Snapshot, rows_only
from headrace.contract.folders import ListedFile
from headrace.errors import Code, RunError
from headrace.filters import TRUE, Filter, all_of, columns_of
from headrace.filters.evaluate import mask_of
from headrace.filters.prune import Statistics, pruner_of
from headrace.sql.quoting import fold
from headrace.state.arrow import mark_of
from headrace.state.checkpoint import FolderNotes

_SPLIT_ROWS = 1 << 19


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
class Assumption:
    """A table in the types of its sample, while a run relies on them."""

    table: FileTable
    has_failed_read: bool = False


class FileSnapshot(Snapshot):
    """The files of a table as they were listed."""

    def __init__(
        self,
        table: FileTable,
        options: ReaderOptions,
        assumption: Assumption | None,
        tally: Tally | None,
        id_of: Callable[[DataFile], str],
    ) -> None:
        """With a `tally`, the meter shows that."""
        super().__init__()
        self._options = options
        self._tally = tally
        self._id_of = id_of
        self._table = table
        self._assumption = assumption
        self._opened: set[str] = set()
        self._cancelled = False
        if assumption is None:
            self.warnings += table.warnings()
        self.meter = Meter(
            bytes_read=0,
            files_read=0,
            files_skipped=len(table.listing.all_files),
            rows_total=table.count_rows(),
            bytes_total=sum(file.size for file in table.listing.all_files),
        )
        self._show_tally()

    def files(self) -> Sequence[ListedFile]:
        listing, id_of = self._table.listing, self._id_of
        if listing.is_model:
            return []
        groups = ((listing.files, False), (listing.skipped, True))
        return [ListedFile(id_of(file), file.url, modified(file), skips) for files, skips in groups for file in files]

    def notes(self, *, by_time: bool) -> FolderNotes | None:
        table, listing = self._table, self._table.listing
        is_named = self._options.format and any(format_of(file.path) for file in (*listing.files, *listing.skipped))
        format_name = listing.format.name if is_named else table.history.format
        if not (by_time or self._options.date_folder_partitions):
            return FolderNotes(format=format_name) if format_name else None
        if table.sampled:
            table = settled_table(table, self._options)
            self._show_tally()
        notes = table.history.notes([member.contents for member in table.members], self._table.schema, format_name)
        last = max(filter(None, (file.folder_date for file in (*listing.files, *listing.skipped))), default=None)
        return structs.replace(notes, last_folder=mark_of(pa.scalar(last))) if last and not listing.is_model else notes

    def splits(self, plan: ScanPlan) -> Sequence[object]:
        """Make a split of each file or run of row groups; or one of all, if they share a limit."""
        request = plan.request
        tree = _filter_of(request)
        schema = _needed(self._table, request)
        shares = [(member, run) for member, pieces in prune(self._table, request) for run in _runs(pieces)]
        groups = [(share,) for share in shares] if plan.limit is None else [tuple(shares)]
        window = request.window.filter if request.window else None
        if self._options.sets_rows_aside:
            self.bad_rows += (_bad_rows(self._table, request),)
            self._show_tally()
        return [_Split(group, schema, len(request.columns), tree, plan.limit, window) for group in groups]

    def read(self, split: object) -> Iterator[pa.RecordBatch]:
        assert isinstance(split, _Split)
        try:
            yield from self._batches(split)
        except RunError:
            if self._assumption:
                self._assumption.has_failed_read = True
            raise
        finally:
            self._show_tally()

    def _batches(self, split: _Split) -> Iterator[pa.RecordBatch]:
        left = inf if split.limit is None else split.limit
        if left == 0:
            return
        mask = None if split.filter == TRUE else mask_of(split.filter)
        in_window = mask_of(split.window) if split.window and self.bad_rows else None
        for member, pieces in split.shares:
            self._count_file(member)
            reading = Reading(split.schema, pieces, partial(self._count_part, member), ahead=split.limit is None)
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
        return parquet_sql(prune(table, request), _needed(table, request), request.columns, _filter_of(request))

    def note_read(self, plan: ScanPlan) -> None:
        schema = _needed(self._table, plan.request)
        for member, pieces in prune(self._table, plan.request):
            assert isinstance(member.contents, ParquetContents)
            member.contents.file.check_unchanged()
            self._count_file(member)
            reading = Reading(member.divide(schema)[0], [piece.index for piece in pieces])
            self._count_bytes(member.contents.bytes_of(reading))

    def cancel(self) -> None:
        self._cancelled = True

    def close(self) -> None:
        if self._tally:
            self._tally.release()

    def _count_file(self, member: TableFile) -> None:
        self._opened.add(member.contents.file.path)
        self.meter.files_read = len(self._opened)
        self.meter.files_skipped = len(self._table.listing.all_files) - len(self._opened)

    def _count_part(self, member: TableFile, count: int) -> None:
        """Count bytes that a format has read through the file's own stream, which a tally may have seen."""
        if self._tally is None or self._tally.is_told(member.contents.file):
            self._count_bytes(count)

    def _count_bytes(self, count: int) -> None:
        if self._tally:
            self._tally.add(count)
            self._show_tally()
        else:
            self.meter.bytes_read = (self.meter.bytes_read or 0) + count

    def _show_tally(self) -> None:
        if self._tally:
            self._opened |= self._tally.opened
            self.meter.bytes_read, self.meter.files_read = self._tally.bytes, len(self._opened)
            self.meter.files_skipped = max(len(self._table.listing.all_files) - len(self._opened), 0)


def _bad_rows(table: FileTable, request: ScanRequest) -> BadRows:
    """Gather the bad rows of the files that a request does not rule out by their paths and times."""
    found, tree = BadRows(), _filter_of(request)
    filtered, may_match = _select(table, sorted(columns_of(tree))), pruner_of(tree)
    for member in table.members:
        # A column that the file's good rows lack is NULL for them, and tells nothing of the bad ones.
        others = member.divide(filtered)[1]
        if may_match({name: Statistics.constant(others[name]) for name in others if fold(name) in member.constants}):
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


def prune(table: FileTable, request: ScanRequest) -> list[tuple[TableFile, list[Piece]]]:
    """Return the files in which a row may be what the request asks for, each with those pieces."""
    tree = all_of([_filter_of(request), request.join_keys])
    filtered, may_match = _select(table, sorted(columns_of(tree))), pruner_of(tree)
    return [(member, pieces) for member in table.members if (pieces := member.pieces(filtered, may_match))]
