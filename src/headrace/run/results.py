"""What each command returns. The fields are those of its JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from headrace.errors import Diagnostic, has_errors

if TYPE_CHECKING:
    import pyarrow as pa

    from headrace.contract.engine import Column


@dataclass(frozen=True, kw_only=True)
class Result:
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def ok(self) -> bool:
        return not has_errors(self.diagnostics)


@dataclass(frozen=True)
class JointSummary:
    type: Literal["source", "sql", "sink"]
    sql: str
    upstream: tuple[str, ...]
    schema: tuple[Column, ...]


@dataclass(frozen=True, kw_only=True)
class Compilation(Result):
    joints: dict[str, JointSummary] = field(default_factory=dict)


@dataclass(frozen=True)
class ExplainedFilter:
    sql: str
    origin: str
    pushdown: str
    reason: str


@dataclass(frozen=True)
class ExplainedScan:
    source: str
    columns: tuple[str, ...]
    limit: int | None
    request: str | None
    filters: tuple[ExplainedFilter, ...]
    columns_total: int | None = None
    keys_from: tuple[str, ...] = ()
    """Columns of sources that are read first. Their values join the request when the run has them."""


@dataclass(frozen=True, kw_only=True)
class Explanation(Result):
    scans: tuple[ExplainedScan, ...] = ()


@dataclass(frozen=True)
class ScanReport:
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


@dataclass(frozen=True)
class SinkReport:
    sink: str
    rows_written: int
    watermark: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class RunReport(Result):
    """`sinks` lists those that committed."""

    scans: tuple[ScanReport, ...] = ()
    sinks: tuple[SinkReport, ...] = ()


@dataclass(frozen=True)
class Comparison:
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
    comparisons: tuple[Comparison, ...] = ()
    scans: tuple[ScanReport, ...] = ()
    scans_without_pushdown: tuple[ScanReport, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Preview(Result):
    table: pa.Table


@dataclass(frozen=True, kw_only=True)
class Written(Result):
    """Text that a command produced, or files that it created."""

    text: str
    files: tuple[str, ...] = ()
