"""What each command returns. The fields are those of its JSON."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import field, replace
from typing import TYPE_CHECKING, Literal

from headrace.classes import dataclass
from headrace.errors import Diagnostic, has_errors

if TYPE_CHECKING:
    import pyarrow as pa

    from headrace.contract.engine import Column
    from headrace.state.checkpoint import StreamState
from headrace.state.parts import overall


@dataclass(frozen=True, kw_only=True)
class Result:
    """The base of every result: its errors and warnings."""

    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def ok(self) -> bool:
        return not has_errors(self.diagnostics)


@dataclass(frozen=True)
class JointSummary:
    """One compiled joint."""

    type: Literal["source", "sql", "python", "sink"]
    sql: str | None
    upstream: tuple[str, ...]
    schema: tuple[Column, ...]


@dataclass(frozen=True, kw_only=True)
class Compilation(Result):
    """The result of `compile`."""

    joints: dict[str, JointSummary] = field(default_factory=dict)


@dataclass(frozen=True)
class ExplainedFilter:
    """One condition, with where it runs and why."""

    sql: str
    origin: str
    pushdown: str
    reason: str


@dataclass(frozen=True)
class ExplainedScan:
    """What one source is asked."""

    source: str
    columns: tuple[str, ...]
    limit: int | None
    request: str | None
    filters: tuple[ExplainedFilter, ...]
    columns_total: int | None = None
    keys_from: tuple[str, ...] = ()
    """Columns of sources that are read first. Their values join the request when the run has them."""


@dataclass(frozen=True)
class ExplainedMirror:
    """How the changes for one mirror are found, and why."""

    sink: str
    changes: Literal["log", "compare", "version", "whole"]
    """`log`: by key. `compare`: by checksums. `version`: whole, unless the sources are unchanged. `whole`: always."""
    reason: str
    key: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Explanation(Result):
    """The result of `explain`."""

    scans: tuple[ExplainedScan, ...] = ()
    mirrors: tuple[ExplainedMirror, ...] = ()


@dataclass(frozen=True)
class ScanReport:
    """The figures of one read. None is a figure that was not measured."""

    source: str
    rows_read: int
    bytes_read: int | None
    files_read: int | None
    files_skipped: int | None
    requests: int | None
    seconds: float
    rows_total: int | None = None
    bytes_total: int | None = None
    filters_pushed: int = 0
    limit: int | None = None
    rows_estimated: int | None = None
    rows_rejected: int = 0
    """Set aside as unreadable, or by a check. Only the latter are among `rows_read`."""


@dataclass(frozen=True)
class SinkReport:
    """One sink that committed."""

    sink: str
    rows_written: int
    watermark: dict[str, object] = field(default_factory=dict)
    rows_inserted: int | None = 0
    rows_updated: int | None = 0
    rows_deleted: int | None = 0
    """None is a figure that was not measured, such as the rows that `replace` removed."""
    schema_changes: tuple[dict[str, str | None], ...] = ()
    """Each has `column`, `from` and `to`."""
    rows_read: int = field(default=0, compare=False)
    """From the sources that it needs. A read that sinks share counts for each."""
    seconds: float = field(default=0.0, compare=False)
    """From the start of its job to its commit."""

    def __add__(self, later: SinkReport) -> SinkReport:
        """Two commits of one sink."""

        def total(first: int | None, second: int | None) -> int | None:
            return None if first is None or second is None else first + second

        return replace(
            later,
            rows_written=self.rows_written + later.rows_written,
            rows_inserted=total(self.rows_inserted, later.rows_inserted),
            rows_updated=total(self.rows_updated, later.rows_updated),
            rows_deleted=total(self.rows_deleted, later.rows_deleted),
            schema_changes=self.schema_changes + later.schema_changes,
            rows_read=self.rows_read + later.rows_read,
            seconds=round(self.seconds + later.seconds, 3),
        )

    @property
    def is_unchanged(self) -> bool:
        counts = (self.rows_written, self.rows_inserted, self.rows_updated, self.rows_deleted)
        return all(count == 0 for count in counts) and not self.schema_changes


@dataclass(frozen=True)
class FailedSink:
    """One sink that failed, and the errors of the report that say why."""

    sink: str
    diagnostics: tuple[Diagnostic, ...]
    rows_read: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class RunReport(Result):
    """The result of `run` and `replay`. `sinks` lists those that committed."""

    run_id: str = ""
    started_at: str = ""
    """In ISO 8601, in UTC."""
    seconds: float = 0.0
    scans: tuple[ScanReport, ...] = ()
    sinks: tuple[SinkReport, ...] = ()
    failed_sinks: tuple[FailedSink, ...] = ()
    explained: tuple[ExplainedScan, ...] = field(default=(), repr=False)
    """What this run asked of each source; of several reads, the last. Not in the JSON."""
    mirrors: tuple[ExplainedMirror, ...] = field(default=(), repr=False)
    """How the changes for each mirror were found. Not in the JSON."""


@dataclass(frozen=True, kw_only=True)
class Round(RunReport):
    """One run of `follow`. `failed_sinks` also lists those that failed earlier, and wait for their next attempt."""

    round: int
    """Counts from 1."""
    pause: float
    """The seconds until the next round."""
    is_idle: bool
    """Whether it is not the first, changed no row, has no `news`, and is as `ok` as the one before."""
    news: tuple[Diagnostic, ...] = field(repr=False)
    """Its own errors, and the warnings that the rounds before it did not have. Not in the JSON."""


@dataclass(frozen=True, kw_only=True)
class PastRun(RunReport):
    """A run's report as the history keeps it: with no mark, no request and no value of a row."""

    command: str
    """`run` or `replay`."""


@dataclass(frozen=True, kw_only=True)
class Runs(Result):
    """The result of `runs`: past runs, newest first. `ok` says only that the history could be read."""

    runs: tuple[PastRun, ...] = ()
    is_one: bool = field(default=False, repr=False)
    """Whether one run was asked for, by its id. Not in the JSON."""


_ADDED_UP = ("rows_read", "rows_rejected", "bytes_read", "files_read", "files_skipped", "requests", "seconds")


def added_up(report: RunReport) -> RunReport:
    """Return the report with one entry for each source and sink, for a run that took several steps."""
    scans: dict[str, ScanReport] = {}
    sinks: dict[str, SinkReport] = {}
    for scan in report.scans:
        earlier = scans.get(scan.source)
        names = _ADDED_UP if earlier else ()
        sums = {
            n: round(getattr(earlier, n) + getattr(scan, n), 3)
            for n in names
            if None not in (getattr(earlier, n), getattr(scan, n))
        }
        scans[scan.source] = replace(scan, **sums)
    for sink in report.sinks:
        sinks[sink.sink] = sinks[sink.sink] + sink if sink.sink in sinks else sink
    return replace(report, scans=tuple(scans.values()), sinks=tuple(sinks.values()))


def marks_of(states: Iterable[StreamState]) -> dict[str, object]:
    """Return the marks by column. Where two sources have a column of one name, each is named with its source."""
    marks = [(state.source, column, mark) for state in states for column, mark in overall(state).marks.items()]
    columns = [column for _, column, _ in marks]
    return {
        column if columns.count(column) == 1 else f"{source}.{column}": mark.plain for source, column, mark in marks
    }


@dataclass(frozen=True)
class FilterRange:
    """A range of watermarks, and the filters that were in force over it."""

    start: dict[str, object]
    end: dict[str, object]
    filters: tuple[str, ...]
    replay: bool


@dataclass(frozen=True)
class MirrorProgress:
    """What a mirror holds."""

    rows: int
    ranges: int
    """The number of stored checksums."""
    rows_expected: int | None = None
    """While a first load is unfinished, about how many rows it will have read at its end."""
    rows_loaded: int | None = None
    """How many of those it has committed."""
    position: str | None = None
    """In the source's log."""
    slot: str | None = None
    log_bytes_held: int | None = None
    """How much log the server keeps for the slot. None if it has no such slot, or could not be asked."""


@dataclass(frozen=True)
class SinkState:
    """Where one sink stands in one source."""

    sink: str
    source: str | None = None
    watermark: dict[str, object] = field(default_factory=dict)
    next_read_from: dict[str, object] = field(default_factory=dict)
    history: tuple[FilterRange, ...] = ()
    mirror: MirrorProgress | None = None
    parts: int | None = None
    """How many parts of the source have a mark of their own. `watermark` is then the greatest."""


@dataclass(frozen=True, kw_only=True)
class States(Result):
    """The result of the `state` commands."""

    states: tuple[SinkState, ...] = ()


@dataclass(frozen=True)
class Comparison:
    """The rows of one joint with and without pushdown."""

    joint: str
    outcome: Literal["same", "open", "different"]
    """`open`: the rows differ in a way that the SQL leaves open."""
    rows: int
    rows_without_pushdown: int
    reason: str | None = None
    only_with_pushdown: tuple[dict[str, str | None], ...] = ()
    only_without_pushdown: tuple[dict[str, str | None], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Verification(Result):
    """The result of `verify`."""

    comparisons: tuple[Comparison, ...] = ()
    scans: tuple[ScanReport, ...] = ()
    scans_without_pushdown: tuple[ScanReport, ...] = ()


@dataclass(frozen=True)
class SinkComparison:
    """How the table of one sink differs from what its pipeline gives. The figures count rows."""

    sink: str
    missing: int
    extra: int
    changed: int
    rows: int
    """In the table, less the marked ones."""
    columns: str | None = None
    """How the table's columns differ from those of the rows, if that counts in the sink's mode."""
    only_in_pipeline: tuple[dict[str, str | None], ...] = ()
    only_in_sink: tuple[dict[str, str | None], ...] = ()
    repaired: bool = False

    @property
    def differs(self) -> bool:
        return bool(self.missing or self.extra or self.changed or self.columns)


@dataclass(frozen=True, kw_only=True)
class Differences(Result):
    """The result of `diff`. It has what was found, even if that has been repaired since."""

    comparisons: tuple[SinkComparison, ...] = ()


@dataclass(frozen=True)
class DiscoveredTable:
    """One table or view of a catalog."""

    name: str
    """As a joint would name it: with its schema, unless that is the default one."""
    namespace: str | None
    table: str
    """Its name in full, with its schema or its file's extension."""
    is_view: bool
    schema: tuple[Column, ...]
    key: tuple[str, ...]
    rows_estimated: int | None
    watermarks: tuple[str, ...]
    """The columns whose names and types suggest a watermark, the likeliest first."""


@dataclass(frozen=True, kw_only=True)
class Discovery(Result):
    """The result of `discover`, with the files that it wrote."""

    tables: tuple[DiscoveredTable, ...] = ()
    files: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Preview(Result):
    """The first rows of a joint."""

    table: pa.Table


@dataclass(frozen=True, kw_only=True)
class Written(Result):
    """Text that a command produced, or files that it created."""

    text: str
    files: tuple[str, ...] = ()
