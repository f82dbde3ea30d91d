"""Figures and long texts, for people."""

from headrace.run.results import ScanReport, SinkReport
from headrace.secrets import redact

WAYS = {
    "compare": "by the checksums of ranges of keys",
    "version": "by computing every row, unless the sources are as they were",
    "whole": "by computing every row",
}
"""How a mirror's changes are found."""


def amount(scan: ScanReport) -> str:
    parts = [share_of_rows(scan) or count(scan.rows_read, "row")]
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
