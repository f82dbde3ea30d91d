"""One read of one source, counted."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import pyarrow as pa

from headrace.contract import Meter, Pushdown, ScanPlan, Snapshot, Source
from headrace.errors import Diagnostic, located
from headrace.run.control import Control
from headrace.run.results import ScanReport
from headrace.run.threads import side_by_side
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
        self._lock = threading.Lock()
        self._plan: ScanPlan | None = None

    @contextmanager
    def snapshot(self, *, track_commits: bool = False) -> Iterator[Snapshot]:
        started = time.monotonic()
        with located(self.joint.place), ExitStack() as stack:
            with self.control.connecting():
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

    def splits(self, snapshot: Snapshot, plan: ScanPlan, readers: int) -> Sequence[object]:
        self._plan, snapshot.readers = plan, readers
        return snapshot.splits(plan)

    def read(self, snapshot: Snapshot, plan: ScanPlan) -> Generator[pa.RecordBatch, None, None]:
        # A reader keeps one core busy here, and its database another.
        splits = self.splits(snapshot, plan, max((os.cpu_count() or 1) // 2, 1) if snapshot.reads_side_by_side else 1)
        is_whole = not (plan.request.filters or plan.request.window or plan.request.native_filter)
        with closing(self._read_all(snapshot, splits)) as batches:
            for batch in batches:
                whole = snapshot.meter.rows_total or snapshot.meter.rows_estimated
                self.count(batch.num_rows, plan.limit or (whole if is_whole else None))
                yield batch

    def _read_all(self, snapshot: Snapshot, splits: Sequence[object]) -> Generator[pa.RecordBatch, None, None]:
        if snapshot.reads_side_by_side and len(splits) > 1:
            declined: list[object] = []
            yield from side_by_side(partial(self._apart, declined), splits)
            splits = declined
        yield from read_splits(snapshot, splits)

    def _apart(self, declined: list[object], split: object) -> Generator[pa.RecordBatch, None, None]:
        with self.control.connecting():
            snapshot = self.source.open_split(split)
        if snapshot is None:
            declined.append(split)
            return
        with snapshot, self.control.stopping(snapshot.cancel):
            try:
                yield from read_splits(snapshot, [split])
            finally:
                self.add(snapshot.meter)

    def count(self, rows: int, expected: int | None = None) -> None:
        self.control.check()
        self.rows += rows
        if self.control.progress:
            self.control.progress(self.joint.label, self.rows, expected, False)

    def add(self, meter: Meter) -> None:
        """What another snapshot read of the splits."""
        with self._lock:
            self._meter = meter + self._meter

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
            meter.rows_estimated,
        )


def read_splits(snapshot: Snapshot, splits: Iterable[object]) -> Generator[pa.RecordBatch, None, None]:
    for split in splits:
        batches = snapshot.read(split)
        try:
            for batch in batches:
                yield batch if batch.num_columns else pa.record_batch({PLACEHOLDER: pa.nulls(len(batch), pa.bool_())})
        finally:
            if isinstance(batches, Generator):
                batches.close()


def scan_schema(schema: pa.Schema, plan: ScanPlan) -> pa.Schema:
    fields = [pa.field(name, schema.field(name).type) for name in plan.request.columns]
    fields += [pa.field(name, pa.bool_()) for name, _ in plan.request.probes]
    return pa.schema(fields or [pa.field(PLACEHOLDER, pa.bool_())])
