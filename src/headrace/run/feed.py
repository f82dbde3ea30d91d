"""One read of one source, counted."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager

import pyarrow as pa

from headrace.contract import Meter, Pushdown, ScanPlan, Snapshot, Source
from headrace.errors import Diagnostic, located
from headrace.run.control import Control
from headrace.run.results import ScanReport
from headrace.spec.model import SourceJoint

PLACEHOLDER = "__row"
"""The engine needs a column to count rows by, when none was asked for."""


class Feed:
    def __init__(self, joint: SourceJoint, source: Source, control: Control) -> None:
        self.joint = joint
        self.source = source
        self.control = control
        self.rows = 0
        self.seconds = 0.0
        self.warnings: list[Diagnostic] = []
        self._meter = Meter()
        self._plan: ScanPlan | None = None

    @contextmanager
    def snapshot(self, *, track_commits: bool = False) -> Iterator[Snapshot]:
        started = time.monotonic()
        with located(self.joint.place), ExitStack() as stack:
            snapshot = stack.enter_context(self.source.open(track_commits=track_commits))
            stack.enter_context(self.control.stopping(snapshot.cancel))
            try:
                yield snapshot
            finally:
                self.seconds += time.monotonic() - started
                self._meter += snapshot.meter
                self.warnings += (found.at(self.joint.place) for found in snapshot.warnings)
                if self.control.progress:
                    self.control.progress(self.joint.label, self.rows, self.rows, True)

    def read(self, snapshot: Snapshot, plan: ScanPlan) -> Generator[pa.RecordBatch, None, None]:
        self._plan = plan
        is_whole = not (plan.request.filters or plan.request.window or plan.request.native_filter)
        for split in snapshot.splits(plan):
            batches = snapshot.read(split)
            try:
                for batch in batches:
                    self.control.check()
                    self.rows += batch.num_rows
                    if self.control.progress:
                        expected = plan.limit or (snapshot.meter.rows_total if is_whole else None)
                        self.control.progress(self.joint.label, self.rows, expected, False)
                    yield (
                        batch if batch.num_columns else pa.record_batch({PLACEHOLDER: pa.nulls(len(batch), pa.bool_())})
                    )
            finally:
                if isinstance(batches, Generator):
                    batches.close()

    def batches(self, plan: ScanPlan) -> Iterator[pa.RecordBatch]:
        """Opens the source at the first pull."""
        with self.snapshot() as snapshot:
            yield from self.read(snapshot, plan)

    def report(self) -> ScanReport:
        meter = self._meter
        return ScanReport(
            self.joint.label,
            self.rows,
            meter.bytes_read,
            meter.files_read,
            meter.files_skipped,
            meter.requests,
            round(self.seconds, 3),
            meter.rows_total,
            meter.bytes_total,
            sum(verdict.pushdown != Pushdown.RESIDUAL for verdict in self._plan.verdicts) if self._plan else 0,
            self._plan.limit if self._plan else None,
        )


def scan_schema(schema: pa.Schema, plan: ScanPlan) -> pa.Schema:
    fields = [pa.field(name, schema.field(name).type) for name in plan.request.columns]
    fields += [pa.field(name, pa.bool_()) for name, _ in plan.request.probes]
    return pa.schema(fields or [pa.field(PLACEHOLDER, pa.bool_())])
