"""How far the load of one mirror has come in a job."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field

from headrace.filters import TRUE, Filter
from headrace.plan.mirrors import MirrorPlan
from headrace.run.mirrors.key_ranges import KeyRanges, stored_ranges
from headrace.run.mirrors.method import Method
from headrace.run.mirrors.range_filters import filter_for
from headrace.run.mirrors.ranges import RangeComparer, StaleRanges, needs_steps, range_size
from headrace.run.mirrors.table import MirrorTable
from headrace.run.scan import Scan
from headrace.state.checkpoint import MirrorState


@dataclass
class MirrorLoad:
    """One mirror in one job: what it has stored, which of its keys are stale, and the step under way."""

    plan: MirrorPlan
    method: Method
    table: MirrorTable
    stored: MirrorState | None
    is_trusted: bool
    """Whether the table holds what the stored state says, under today's declaration."""
    is_empty: bool
    in_steps: bool
    found: StaleRanges | None = None
    dividing: Future[KeyRanges] | None = None
    """In place of `found` while every row is read, and the checksums are computed meanwhile."""
    steps: list[Sequence[int]] = field(default_factory=list)
    """The stale ranges that are still to be loaded. The first step is under way."""

    def compare(self, comparer: RangeComparer, scan: Scan, reading: ExitStack | None) -> None:
        """Find the stale ranges. With `reading`, which lasts until the rows are staged, that may go on meanwhile."""
        label = self.method.explained.sink
        if self.is_trusted and self.stored and (stored := stored_ranges(self.stored, label)):
            self.found = comparer.stale(stored)
        else:
            rows = comparer.count()
            if reading and not (self.in_steps and needs_steps(rows, comparer.chunk_rows)):
                self.dividing = reading.enter_context(comparer.dividing(rows, scan))
            if self.dividing:
                return
            self.found = StaleRanges.all_of(comparer.divide(rows), is_empty=self.is_empty)
        self.steps = self.found.in_steps(comparer.chunk_rows) if self.in_steps else [self.found.stale]

    def next_state(self) -> MirrorState:
        """Return the state that holds once the step under way is committed."""
        ranges = self.dividing.result() if self.dividing else self.found.ranges if self.found else None
        expected = None
        if self.found and (pending := self.steps[1:]):
            ranges, expected = self.found.loaded(pending), self.found.ranges.rows
        elif ranges:
            ranges = ranges.joined(range_size(ranges.rows, self.plan.settings.chunk_rows))
        return MirrorState(
            rows=self.table.rows,
            digest=self.method.digest,
            ranges=ranges.encode() if ranges else None,
            rows_expected=expected,
            primary_key=self.table.primary_key,
        )

    def stale(self, names: Sequence[str]) -> Filter:
        """Return the keys of the step that is under way, as a filter on the columns `names`."""
        return filter_for(self.found.ranges, self.steps[0], names) if self.found else TRUE
