"""Spilled rows, among which the bookkeeping picks by their numbers. It sees only the columns that it needs."""

from bisect import bisect_left
from collections.abc import Iterable
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from headrace.classes import dataclass
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.filters import TRUE, Filter
from headrace.filters.evaluate import mask_of
from headrace.run.stream import ROW, ROWS, Batches, Rows
from headrace.sql.selection import SELF


@dataclass(frozen=True)
class RowFilter:
    """A step that keeps the rows which pass `filter`, are among `only` and are not among `without`.

    Those two are sorted row numbers, and None does not restrict.
    """

    filter: Filter = TRUE
    only: pa.Array | None = None
    without: pa.Array | None = None

    def __call__(self, batches: Batches) -> Batches:
        passes = None if self.filter == TRUE else mask_of(self.filter)
        for batch in batches:
            if self.only is not None:
                batch = batch.filter(_among(batch, self.only))
            if self.without is not None and batch.num_rows:
                batch = batch.filter(pc.invert(_among(batch, self.without)))
            batch = batch.filter(passes(batch)) if passes else batch
            if batch.num_rows:
                yield batch


EVERY_ROW = RowFilter()


class NumberedRows:
    """Rows that `Rows.spilled` returned, and the engine that does the bookkeeping on them."""

    def __init__(self, rows: Rows, engine: DuckDBEngine, now: datetime) -> None:
        self.schema = rows.schema.remove(len(rows.schema) - 1)
        self.engine = engine
        self._rows = rows
        self._now = now

    def rows(self, choice: RowFilter = EVERY_ROW) -> Rows:
        """Return the chosen rows, without their numbers."""
        return self.numbered(choice).through(_unnumbered, self.schema)

    def numbered(self, choice: RowFilter) -> Rows:
        return self._rows.through(choice)

    def select(self, outputs: str, choice: RowFilter = EVERY_ROW, where: Iterable[str] = ()) -> str:
        """Name a table, to be scanned once, of the row numbers and `outputs`: SQL over the rows as `__self`."""
        sql = f"SELECT {ROW}, {outputs} FROM {ROWS} AS {SELF} WHERE {in_turn(where)}"
        selected = self._rows.through(choice).query(sql, self._now)
        return self.engine.stream_in(selected.schema, selected.batches())

    def numbers(self, sql: str) -> pa.Array:
        """Return the sorted numbers of the rows that `sql` returns."""
        return self.engine.fetch(f"SELECT {ROW} FROM ({sql}) ORDER BY 1")[0].combine_chunks()


def in_turn(conditions: Iterable[str]) -> str:
    """Return SQL for an AND that evaluates no condition on a row that an earlier one dropped, where it might fail."""
    steps = "".join(f"WHEN CAST(({condition}) AS BOOLEAN) IS NOT TRUE THEN false " for condition in conditions)
    return f"CASE {steps}ELSE true END" if steps else "true"


def _unnumbered(batches: Batches) -> Batches:
    return (batch.drop_columns(ROW) for batch in batches)


def _among(batch: pa.RecordBatch, numbers: pa.Array) -> pa.Array:
    own = batch.column(ROW)
    bounds = (own[0].as_py(), own[-1].as_py() + 1)
    low, high = (bisect_left(numbers, bound, key=lambda number: number.as_py()) for bound in bounds)
    return pc.is_in(own, numbers[low:high])
