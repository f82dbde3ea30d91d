"""What a read finds out besides its rows: the greatest watermarks, and how many rows have none."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from headrace.contract import Snapshot
from headrace.errors import Code, RunError
from headrace.filters.evaluate import mask_of
from headrace.plan.binding import unmarked
from headrace.run.stream import Batches, Rows
from headrace.state.arrow import mark_of
from headrace.state.checkpoint import Marks
from headrace.state.transitions import highest

_SUMMARY = pa.schema([("json", pa.binary())])


class WatermarkStats(msgspec.Struct):
    """The greatest watermarks and the counts of some rows, with the clock and the horizon of their snapshot."""

    marks: Marks = {}
    rows: int = 0
    unmarked: int = 0
    clock: datetime | None = None
    horizon: datetime | None = None
    horizon_holder: str | None = None

    @classmethod
    def of(cls, snapshot: Snapshot) -> "WatermarkStats":
        return cls(clock=snapshot.clock, horizon=snapshot.horizon, horizon_holder=snapshot.horizon_holder)

    def observe(self, batch: pa.RecordBatch, columns: Sequence[str]) -> None:
        self.rows += batch.num_rows
        self.marks = highest([self.marks, marks_in(batch, columns)])
        if all(batch.column(name).null_count for name in columns):
            self.unmarked += mask_of(unmarked(batch.select(columns).schema))(batch).true_count

    def observe_all(self, rows: Rows, columns: Sequence[str]) -> "WatermarkStats":
        """Add these rows, which are summed up where they lie. Returns this object."""
        for summary in rows.through(partial(_summed_up, columns), _SUMMARY).table()[0].to_pylist():
            part = msgspec.json.decode(summary, type=WatermarkStats)
            self.marks = highest([self.marks, part.marks])
            self.rows, self.unmarked = self.rows + part.rows, self.unmarked + part.unmarked
        return self


def marks_in(batch: pa.RecordBatch, columns: Sequence[str]) -> Marks:
    """Return the greatest value of each column that has one."""
    marks: Marks = {}
    for name in columns:
        values = batch.column(name)
        try:
            if pa.types.is_floating(values.type) and pc.any(pc.is_nan(values)).as_py():
                raise ValueError("it is NaN")
            if (top := pc.max(values)).is_valid:
                marks[name] = mark_of(top)
        except ValueError as error:
            message = f"The greatest value of '{name}' cannot be a mark: {error}."
            raise RunError(Code.BAD_WATERMARK, message, "Leave such rows out with the source's filter.") from error
    return marks


def _summed_up(columns: Sequence[str], batches: Batches) -> Batches:
    stats = WatermarkStats()
    for batch in batches:
        stats.observe(batch, columns)
    yield pa.record_batch([[msgspec.json.encode(stats)]], schema=_SUMMARY)
