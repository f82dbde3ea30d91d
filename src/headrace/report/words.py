"""Figures and long texts, for people."""

from headrace.errors import Code
from headrace.run.results import PastRun, Result, RunReport, ScanReport, SinkReport
from headrace.secrets import redact

WAYS = {
    "log": "by the keys that the database's log names",
    "compare": "by the checksums of ranges of keys",
    "version": "by computing every row, unless the sources are as they were",
    "whole": "by computing every row",
}
"""How a mirror's changes are found."""

RUN_COLUMNS = {"Run": False, "Started (UTC)": False, "Command": False, "Result": False}
RUN_COLUMNS |= {"Seconds": True, "Sinks": True, "Failed": True, "Rows written": True, "Errors": False}
"""The titles of a list of past runs, and whether each column holds figures."""


def run_cells(report: PastRun) -> tuple[str, ...]:
    """One run in the columns of `RUN_COLUMNS`."""
    sinks, written = tally(report), sum(sink.rows_written for sink in report.sinks)
    figures = (f"{number:,}" for number in (sum(sinks.values()), sinks["failed"], written))
    codes = ", ".join(dict.fromkeys(found.code for found in report.diagnostics if found.severity == "error"))
    started = moment(report.started_at)
    return report.run_id, started, report.command, verdict(report), f"{report.seconds:.2f}", *figures, codes


def verdict(result: Result) -> str:
    if any(found.code == Code.INTERRUPTED for found in result.diagnostics):
        return "interrupted"
    return "done" if result.ok else "failed"


def tally(report: RunReport) -> dict[str, int]:
    """How many sinks failed, were written, and were unchanged."""
    failed = {sink.sink for sink in report.failed_sinks}
    unchanged = [sink.is_unchanged for sink in report.sinks if sink.sink not in failed]
    return {"failed": len(failed), "written": unchanged.count(False), "unchanged": unchanged.count(True)}


def moment(started_at: str) -> str:
    """A run's start, to the second."""
    return started_at[:19].replace("T", " ")


def amount(scan: ScanReport) -> str:
    parts = [share_of_rows(scan) or count(scan.rows_read, "row")]
    if scan.rows_rejected:
        parts.append(f"{scan.rows_rejected:,} rejected")
    if scan.bytes_read is not None:
        parts.append(size(scan.bytes_read) + (f" of {size(scan.bytes_total)}" if scan.bytes_total else ""))
    if scan.files_read is not None:
        parts.append(f"{scan.files_read:,} of {count(scan.files_read + (scan.files_skipped or 0), 'file')}")
    if scan.requests is not None:
        parts.append(count(scan.requests, "request"))
    return f"{', '.join(parts)} in {scan.seconds:.2f} s"


def share_of_rows(scan: ScanReport) -> str | None:
    if scan.rows_total is not None:
        return f"{scan.rows_read:,} of {count(scan.rows_total, 'row')}"
    if scan.rows_estimated and scan.rows_estimated > scan.rows_read:
        return f"{scan.rows_read:,} of about {count(scan.rows_estimated, 'row')}"
    return None


def changed_rows(sink: SinkReport) -> str:
    """The rows that were inserted, updated and deleted, as far as they were measured."""
    counts = {"inserted": sink.rows_inserted, "updated": sink.rows_updated, "deleted": sink.rows_deleted}
    return ", ".join(f"{number:,} {verb}" for verb, number in counts.items() if number is not None)


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def size(length: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if length >= scale:
            return f"{length / scale:.1f} {unit}"
    return f"{length} B"


def shortened(text: str, most: int) -> str:
    """Cut `text` to `most` characters. It is redacted first: half of a secret would no longer be recognised."""
    text = redact(text)
    return text if len(text) <= most else f"{text[:most]} ... ({len(text):,} characters)"
