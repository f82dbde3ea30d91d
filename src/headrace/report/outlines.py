"""Takes out of a run's report all that may come from a row. A text stays only where its origin is known."""

from collections.abc import Container, Iterable
from dataclasses import replace
from typing import Any

from headrace.errors import Code, Diagnostic
from headrace.report.causes import named_in
from headrace.run.results import FailedSink, PastRun, RunReport, ScanReport, SinkReport
from headrace.secrets import redact

_MEANINGS = {
    Code.USAGE: "The command's arguments are wrong",
    Code.NO_EFFECT: "An option has no effect",
    Code.OTHER_INSTANT: "Tables were not read at one instant",
    Code.CANNOT_REPLAY: "The sink or the range cannot be replayed in this way",
    Code.UNREACHABLE: "The storage could not be reached, or refused the login",
    Code.NO_TABLE: "The table or file does not exist",
    Code.READ_FAILED: "A read failed",
    Code.BAD_VALUE: "A value does not fit its column's type",
    Code.BAD_FILE: "A file is cut short, corrupt or in another format",
    Code.AMBIGUOUS: "A name, a format or a value can be read in two ways",
    Code.QUERY_FAILED: "A joint failed while it ran",
    Code.FILE_DETECTED: "A reader chose a type or a sheet",
    Code.HIDDEN_ROWS: "Row-level security may hide rows of the source",
    Code.WRITE_FAILED: "A write failed",
    Code.LOSSY_WRITE: "A write would lose data",
    Code.CONFLICT: "Another run changed the sink meanwhile",
    Code.BAD_CHECKPOINT: "The checkpoint is damaged, or from a newer Headrace",
    Code.DUPLICATE_KEY: "Two rows have one key, and nothing says which wins",
    Code.UNKNOWN_OUTCOME: "The answer to a commit was lost, so the rows may have been written",
    Code.SCHEMA_CHANGED: "The sink's columns differ from those of its rows",
    Code.TOO_MANY_DELETES: "The mirror would delete more rows than max_deleted allows",
    Code.BLIND_TO_TRANSACTIONS: "The source's open transactions cannot be seen",
    Code.FILLED_SINK: "A first incremental append met a sink that has rows",
    Code.OTHER_SOURCE: "The mark was taken from another catalog, table or column",
    Code.FILTER_CHANGED: "The filters changed, and rows that the old ones dropped are missing",
    Code.FUTURE_MARK: "The mark is in the future",
    Code.OLD_TRANSACTION: "An open transaction makes each run read every row since it began",
    Code.EMPTIED_SINK: "The sink was emptied, and its mark stayed",
    Code.STALE_ROWS: "Rows that stop passing the filter stay in the sink",
    Code.INTERNAL: "Headrace met an exception that it did not foresee",
}
"""What stands for a message that has no outline. For the other codes, their names say enough."""


def outline_of(report: RunReport, command: str) -> PastRun:
    """Return the report with its figures and names, and without its marks, its requests and the values in its texts."""
    names = {sink.sink for sink in report.sinks} | {sink.sink for sink in report.failed_sinks}

    def outlines(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
        return tuple(dict.fromkeys(_outline(found, names) for found in diagnostics))

    return PastRun(
        command=command,
        diagnostics=outlines(report.diagnostics),
        run_id=report.run_id,
        started_at=report.started_at,
        seconds=report.seconds,
        scans=tuple(ScanReport(redact(scan.source), **_figures(scan)) for scan in report.scans),
        sinks=tuple(
            SinkReport(redact(sink.sink), schema_changes=_changes(sink), **_figures(sink)) for sink in report.sinks
        ),
        failed_sinks=tuple(
            FailedSink(redact(sink.sink), outlines(sink.diagnostics), **_figures(sink)) for sink in report.failed_sinks
        ),
    )


def _figures(entry: object) -> dict[str, Any]:
    return {name: value for name, value in vars(entry).items() if value is None or isinstance(value, int | float)}


def _changes(sink: SinkReport) -> tuple[dict[str, str | None], ...]:
    return tuple({key: text and redact(text) for key, text in change.items()} for change in sink.schema_changes)


def meaning_of(found: Diagnostic) -> str:
    """Return a sentence that says what kind of thing has happened, and quotes no value."""
    meaning = _MEANINGS.get(found.code) or found.code.name.replace("_", " ").capitalize()
    return f"{meaning} ({found.cause})." if found.cause else f"{meaning}."


def _outline(found: Diagnostic, sinks: Container[str]) -> Diagnostic:
    if found.outline == found.message:
        return replace(found)
    message = meaning_of(found)
    # The tables of a replication share a place, so only its name tells which is meant.
    if name := next((name for name in named_in(found.message) if name in sinks), None):
        message = f"{name}: {message}"
    return Diagnostic(found.code, found.outline or message, None, found.place, found.severity)
