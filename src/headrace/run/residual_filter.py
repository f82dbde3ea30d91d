"""Reads a part of a source for a strategy, and applies what the storage did not: the window, and its filter."""

from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime

import pyarrow as pa

from headrace.classes import dataclass
from headrace.contract import Snapshot
from headrace.engines.duckdb.database import Database
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.filters import TRUE, Filter
from headrace.filters.evaluate import mask_of
from headrace.plan.scans import IncrementalScan, PlannedScan
from headrace.plan.source_sql import passing_sql
from headrace.plan.sources import ResolvedSource
from headrace.run.execution import Execution, base_sql
from headrace.run.stream import ROW, ROWS, Batches, LocalRows, Rows, closed_after, numbered_schema, with_row_numbers


def passing_rows(execution: Execution, source: str, snapshot: Snapshot, wanted: IncrementalScan) -> Rows:
    """Return the rows in a window that pass the source's own filter."""
    planner = replace(execution.plan.planners[source], incremental=wanted)
    planned = planner.plan()
    rows = execution.scanned(execution.scan(source, planned), snapshot, planned)
    passing = rows.through(ResidualFilter.of(planner.source, planned, rows.schema, execution.session.now))
    if rows.encoded and not planned.local:
        # A source encodes rows only if it applies the window exactly.
        return LocalRows(passing.schema, passing.batches, rows.encoded)
    return passing


@dataclass(frozen=True)
class ResidualFilter:
    """A step that keeps the rows which pass. DuckDB only says which, so each column keeps the type of its marks."""

    schema: pa.Schema
    window: Filter
    passing: str | None
    now: datetime

    @classmethod
    def of(cls, source: ResolvedSource, scan: PlannedScan, schema: pa.Schema, now: datetime) -> "ResidualFilter":
        window, rows = scan.plan.request.window, f"({base_sql(source, schema.names, ROWS, ROW)})"
        passing = f"{passing_sql(source, rows, scan.local, ROW)} ORDER BY 1" if scan.local else None
        return cls(schema, window.filter if window else TRUE, passing, now)

    def __call__(self, batches: Batches) -> Batches:
        in_window = None if self.window == TRUE else mask_of(self.window)
        with ExitStack() as stack:
            stack.enter_context(closed_after(batches))
            engine = stack.enter_context(DuckDBEngine(Database(self.now))) if self.passing else None
            for batch in batches:
                batch = pa.RecordBatch.from_arrays(batch.columns, schema=self.schema)
                if in_window and (mask := in_window(batch)).true_count < batch.num_rows:
                    batch = batch.filter(mask)
                if engine and batch.num_rows:
                    [numbered] = with_row_numbers(iter([batch]), 0, numbered_schema(self.schema))
                    with engine.lending(numbered) as table:
                        passed = engine.fetch(f"WITH {ROWS} AS (FROM {table}) {self.passing}")
                    batch = batch.take(passed[0].combine_chunks())
                if batch.num_rows:
                    yield batch
