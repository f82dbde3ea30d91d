"""A table of files as a source: which files it has, and their columns."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec
import pyarrow as pa
from msgspec import structs

from headrace.connectors.datafiles.parquet import ParquetContents
from headrace.connectors.filesystem.choice import FileChoice
from headrace.connectors.filesystem.formats import FORMATS, ignored_in_reading
from headrace.connectors.filesystem.history import NO_HISTORY, TableHistory
from headrace.connectors.filesystem.listing import FileTarget, Listing, abbreviated, no_table
from headrace.connectors.filesystem.options import LenientOptions, ReaderOptions
from headrace.connectors.filesystem.snapshot import Assumption, FileSnapshot, prune
from headrace.connectors.filesystem.table import FileTable, inspect_table, settled_table, with_text, written_schema
from headrace.connectors.filesystem.tally import Tally
from headrace.connectors.filesystem.versions import await_next_tick, version_of
from headrace.contract import Confirmed, Pushdown, ScanPlan, ScanRequest, Snapshot, Source, Verdict
from headrace.contract.folders import FILE_COLUMNS, FILE_TIME, EarlierRun, FileFilter, FileNeed
from headrace.errors import Code, ProjectError, RunError, suggest
from headrace.filters.prune import are_apart
from headrace.sql.quoting import fold

_SAMPLE_BYTES = 1 << 20
"""The types of a table that is no larger are not assumed."""
_APPLIED = Verdict(Pushdown.EXACT, "the reader skips the files and row groups that it can, and filters the rest")


class FileSource(Source):
    """A table of files as a source."""

    def __init__(self, target: FileTarget, options: ReaderOptions, typed_columns: Sequence[str]) -> None:
        self.location = target.location
        self._target = replace(target, dated=options.date_folders())
        self._options = options
        self._typed_columns = typed_columns
        self._table: FileTable | None = None
        self._texts: Collection[str] = ()
        self._assumption: Assumption | None = None
        self._choice = FileChoice()
        self._history = NO_HISTORY
        self._is_by_time = False
        self._tally: Tally | None = None

    def set_rows_aside(self) -> None:
        self._options = LenientOptions(**structs.asdict(self._options))

    def filter_files(self, filters: Sequence[FileFilter]) -> None:
        self._choice = replace(self._choice, filters=tuple(filters))
        self._heed_own_columns(self._history.columns)

    def go_on(self, earlier: Sequence[EarlierRun], needs: Sequence[FileNeed], *, by_time: bool) -> None:
        self._history = TableHistory.of(earlier, skips_files=by_time or bool(self._target.dated))
        self._is_by_time, self._table = by_time, None
        settings = msgspec.json.encode([self._options, self._options.sets_rows_aside], order="deterministic")
        self._choice = replace(self._choice, needs=tuple(needs), settings=settings)
        self._heed_own_columns(self._history.columns)

    def count_every_read(self) -> None:
        self._tally = Tally()

    def add_need(self, need: FileNeed) -> bool:
        assert self._table
        listing, first_folder = self._table.listing, self._choice.first_folder
        self._choice = replace(self._choice, needs=tuple(dict.fromkeys([*self._choice.needs, need])))
        if self._choice.first_folder != first_folder:
            return True
        return bool(listing.skipped) and len(
            self._choice.needed([*listing.files, *listing.skipped], self._choice.needs)
        ) > len(listing.files)

    def absence(self) -> RunError | None:
        assert self._table
        listing = self._table.listing
        return no_table(self._target, listing.excluded) if listing.is_empty else None

    def schema(self, *, sample: bool = False) -> pa.Schema:
        self._table, self._assumption = self._current(sample=sample), None
        return self._checked_schema()

    def assume_types(self) -> pa.Schema:
        listing = self._listing()
        is_large = sum(file.size for file in listing.files) > _SAMPLE_BYTES
        if is_large and listing.format.settle and not (written_schema(listing) or self._options.sets_rows_aside):
            # After an error, all values tell which one to report.
            with suppress(RunError):
                self._table = self._inspected(listing, sample=True)
                self._assumption = Assumption(self._table)
                return self._checked_schema()
        self._assumption = None
        self._table = self._inspected(listing, sample=False)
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
        return version_of(self._listing(), [self._options, sorted(self._texts)])

    def local_bytes(self) -> int:
        return 0 if self._target.s3 else sum(file.size for file in self._known().listing.files)

    def inferred(self) -> Mapping[str, bool]:
        return self._known().inferred

    def keep_text(self, columns: Collection[str]) -> pa.Schema:
        self._texts = columns
        return self._known().schema

    def ignored_options(self) -> Mapping[str, str]:
        if self._table is None or self._table.listing.is_empty:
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
        kept = [member.contents.file.label for member, _ in prune(table, request)]
        text = f"{len(kept):,} of {len(table.listing.all_files):,} files" + (f": {abbreviated(kept)}" if kept else "")
        limit = None if request.order or request.distinct else request.limit
        return ScanPlan(request, (_APPLIED,) * len(request.filters), text, limit)

    def estimate(self, plan: ScanPlan) -> int:
        rows = sum(piece.rows for _, pieces in prune(self._known(), plan.request) for piece in pieces)
        return rows if plan.limit is None else min(rows, plan.limit)

    def open(self, *, track_commits: bool = False) -> Snapshot:
        known = self._known()
        current = self._current(sample=known.sampled)
        if self._assumption and current is not self._table:
            self._table = current = settled_table(current, self._options) if current.sampled else current
        table = with_text(current, self._options, self._texts)
        if table.listing.is_empty and not known.listing.is_empty:
            raise no_table(self._target, table.listing.excluded)
        if not table.schema.equals(known.schema):
            message = f"The files of {self._target.url} changed during the run, and now have other columns or types."
            raise RunError(Code.READ_FAILED, message, "Run again.")
        return FileSnapshot(table, self._options, self._assumption, self._tally, self._choice.id_of)

    def _known(self) -> FileTable:
        if self._table is None:
            self.schema()
        assert self._table is not None
        return with_text(self._table, self._options, self._texts)

    def _current(self, *, sample: bool) -> FileTable:
        """Return the table as it is now. Its files are inspected again only if they changed."""
        listing = self._listing()
        if self._table and self._table.listing == listing:
            return settled_table(self._table, self._options) if self._table.sampled and not sample else self._table
        return self._inspected(listing, sample=sample)

    def _listing(self) -> Listing:
        stated, has_columns = self._options.format, bool(self._history.columns)
        is_settled = stated is not None and FORMATS[stated].name == self._history.format
        listing = self._choice.listing(self._target, stated, is_settled=is_settled, has_columns=has_columns)
        if self._heed_own_columns(listing.state.schema() if listing.state else None):
            return self._listing()
        if listing.is_empty and not has_columns:
            raise no_table(self._target, listing.excluded)
        if self._is_by_time:
            await_next_tick(listing.files)
        return replace(listing, files=tuple(map(self._tally.watched, listing.files))) if self._tally else listing

    def _inspected(self, listing: Listing, *, sample: bool) -> FileTable:
        try:
            table = inspect_table(listing, self._options, self._history, sample=sample)
        except RunError as error:
            if listing.is_model:
                raise no_table(self._target, listing.all_files) from error
            raise
        for contents in (member.contents for member in table.members):
            if self._tally and isinstance(contents, ParquetContents) and self._tally.is_told(contents.file):
                self._tally.add_footer(contents.file, contents.footer.serialized_size)
        return self._inspected(self._listing(), sample=sample) if self._heed_own_columns(table.columns) else table

    def _heed_own_columns(self, columns: Sequence[pa.Field] | None) -> bool:
        """Stop choosing files by a name such as `__file_name` if their own column has it. Returns whether any did."""
        own = {fold(field.name) for field in columns or ()}.intersection(FILE_COLUMNS)
        before = self._choice
        self._choice = replace(before, filters=tuple(each for each in before.filters if own.isdisjoint(each.columns)))
        if FILE_TIME in own:
            self._choice = replace(self._choice, needs=(FileNeed(),))
        return self._choice != before
