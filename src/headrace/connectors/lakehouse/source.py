"""Reads one version of a table: skips what its records rule out, and applies every filter to the rest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from hashlib import sha256
from threading import Event

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.lakehouse.reading import files_for, read_file
from headrace.connectors.lakehouse.table import LakehouseTable, LiveFile, TableVersion, plain_schema
from headrace.contract import Meter, Pushdown, ScanPlan, ScanRequest, Snapshot, Source, Verdict, rows_only
from headrace.errors import Code, ProjectError, RunError
from headrace.filters import TRUE, Filter, all_of, columns_of
from headrace.filters.evaluate import mask_of

_APPLIED = Verdict(Pushdown.EXACT, "the reader skips files by partition and statistics, and filters the rest")
_NAMED_FILES = 3


@dataclass(frozen=True)
class _Split:
    files: tuple[LiveFile, ...]
    columns: tuple[str, ...]
    fields: tuple[pa.Field, ...]
    """Of `columns`, and of those that only the filter needs."""
    filter: Filter
    limit: int | None


class LakehouseSource(Source):
    """A Delta or Iceberg table as a source."""

    takes_join_keys = True
    is_altered_in_place = True

    def __init__(self, table: LakehouseTable) -> None:
        self.location = table.location
        self._table = table
        self._schema: pa.Schema | None = None
        self._seen: TableVersion | None = None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_seen": None}

    def schema(self, *, sample: bool = False) -> pa.Schema:
        self._seen, self._schema = self._latest()
        return self._schema

    def version(self) -> str:
        # Not the one that `schema` saw: an earlier job of the run may have written to the table since.
        return sha256(self._refreshed().version.encode()).hexdigest()

    def ignored_options(self) -> Mapping[str, str]:
        return self._table.ignored_options

    def plan(self, request: ScanRequest) -> ScanPlan:
        if request.native_filter is not None or request.probes:
            message = "Delta and Iceberg tables take no `native_filter`."
            raise ProjectError(Code.UNSUPPORTED, message, "Write it as `filter`.")
        head = self._seen or self._refreshed()
        files = files_for(head, _condition(request))
        names = [file.data.label.removeprefix(f"{head.folder.location}/") for file in files[:_NAMED_FILES]]
        text = f"{len(files):,} of {len(head.files):,} files"
        if names:
            text += f": {', '.join(names)}{', ...' if len(files) > _NAMED_FILES else ''}"
        limit = None if request.order or request.distinct else request.limit
        return ScanPlan(request, (_APPLIED,) * len(request.filters), text, limit)

    def estimate(self, plan: ScanPlan) -> int | None:
        rows = _row_count(files_for(self._seen or self._refreshed(), _condition(plan.request)))
        return min((bound for bound in (rows, plan.limit) if bound is not None), default=None)

    def open(self, *, track_commits: bool = False) -> Snapshot:
        return _Snapshot(self._refreshed())

    def _refreshed(self) -> TableVersion:
        """The latest version, if it still has the columns that were promised."""
        head, schema = self._latest()
        if self._schema is not None and not set(self._schema) <= set(schema):
            raise RunError(Code.READ_FAILED, f"The columns of {self.location} changed during the run.", "Run again.")
        self._seen = head
        return head

    def _latest(self) -> tuple[TableVersion, pa.Schema]:
        head = self._table.head()
        if head.layout is None or not head.exists:
            raise self._table.missing()
        return head, plain_schema(head.layout.schema)


class _Snapshot(Snapshot):
    def __init__(self, head: TableVersion) -> None:
        super().__init__()
        self.meter = Meter(bytes_read=0, files_read=0)
        self._head = head
        self._opened: set[str] = set()
        self._listed: int | None = None
        self._stop = Event()

    def splits(self, plan: ScanPlan) -> Sequence[object]:
        """One for each file; or one for all, if they share a limit."""
        head, columns, tree = self._head, plan.request.columns, _condition(plan.request)
        assert head.layout is not None
        self._listed = len(head.files)
        self.meter.rows_total = _row_count(head.files)
        self.meter.bytes_total = sum(file.data.size for file in head.files)
        self._count_files()
        needed = columns_of(tree).union(columns)
        fields = tuple(field for field in head.layout.schema if field.name in needed)
        files = tuple(files_for(head, tree))
        shares = [files] if plan.limit is not None else [(file,) for file in files]
        return [_Split(share, columns, fields, tree, plan.limit) for share in shares]

    def read(self, split: object) -> Iterator[pa.RecordBatch]:
        assert isinstance(split, _Split)
        wanted, test = split.limit, mask_of(split.filter)
        for file in split.files:
            if wanted == 0:
                return
            self._opened.add(file.data.path)
            self._count_files()
            with closing(read_file(file, split.fields, split.filter, self._count_bytes, ahead=wanted is None)) as read:
                for batch in read:
                    if self._stop.is_set():
                        raise RunError(Code.INTERRUPTED, "The read was cancelled.")
                    passes = test(batch)
                    if not passes.true_count:
                        continue
                    rows = batch.select(split.columns) if split.columns else rows_only(passes.true_count)
                    if passes.true_count != rows.num_rows:
                        rows = rows.filter(passes)
                    if wanted is not None:
                        rows = rows.slice(0, min(wanted, rows.num_rows))
                        wanted -= rows.num_rows
                    yield rows
                    if wanted == 0:
                        return

    def cancel(self) -> None:
        self._stop.set()

    def _count_files(self) -> None:
        self.meter.files_read = len(self._opened)
        self.meter.files_skipped = None if self._listed is None else self._listed - len(self._opened)

    def _count_bytes(self, count: int) -> None:
        self.meter.bytes_read = count + (self.meter.bytes_read or 0)


def _condition(request: ScanRequest) -> Filter:
    return all_of([request.window.filter if request.window else TRUE, *request.filters])


def _row_count(files: Sequence[LiveFile]) -> int | None:
    counts = [file.rows for file in files]
    return None if None in counts else sum(filter(None, counts))
