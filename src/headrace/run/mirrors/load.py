"""How far the load of one mirror has come in a job."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import field

import pyarrow as pa
from msgspec.structs import replace

from headrace.classes import dataclass
from headrace.contract import LogPosition
from headrace.filters import TRUE, Filter
from headrace.plan.mirrors import MirrorPlan
from headrace.run.mirrors.key_filters import filter_of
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
    position: LogPosition | None = None
    """In the source's log, to be stored with the rows."""
    keys: pa.Table | None = None
    """The stale keys, if the log has named them. No range is compared then."""
    found: StaleRanges | None = None
    dividing: Future[KeyRanges] | None = None
    """In place of `found` while every row is read, and the checksums are computed meanwhile."""
    steps: list[Sequence[int]] = field(default_factory=list)
    """The stale ranges that are still to be loaded. The first step is under way."""

    @property
    def is_current(self) -> bool:
        """Whether the table is known to hold what it should."""
        if self.keys is not None:
            return not len(self.keys)
        return self.is_trusted and (self.method.comparing is None or bool(self.found and not self.found.stale))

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
        if self.stored and self.is_current:
            state = self.stored
        else:
            ranges, expected = self._next_ranges()
            state = MirrorState(
                rows=self.table.rows,
                digest=self.method.digest,
                ranges=ranges.encode() if ranges else None,
                rows_expected=expected,
                primary_key=self.table.primary_key,
            )
        if self.stored and self.stored.log == self.position:
            return replace(state, log=self.position, logged_at=self.stored.logged_at)
        return replace(state, log=self.position, logged_at=self.position and round(time.time(), 3))

    def _next_ranges(self) -> tuple[KeyRanges | None, int | None]:
        """Return the ranges as the table will have them; and if steps are still to come, the rows of all."""
        if self.stored and self.keys is not None:
            stored = stored_ranges(self.stored, self.method.explained.sink)
            return stored and stored.voided(self.keys.column(0)), None
        if self.found and (pending := self.steps[1:]):
            return self.found.loaded(pending), self.found.ranges.rows
        ranges = self.dividing.result() if self.dividing else self.found.ranges if self.found else None
        return ranges and ranges.joined(range_size(ranges.rows, self.plan.settings.chunk_rows)), None

    def stale(self, names: Sequence[str], *, of_all_steps: bool = False) -> Filter:
        """Return the keys of the step that is under way, as a filter on the columns `names`."""
        if self.keys is not None:
            return filter_of(self.keys.rename_columns(names))
        if self.found is None:
            return TRUE
        return filter_for(self.found.ranges, self.found.stale if of_all_steps else self.steps[0], names)
