"""Rows that are kept for a second look. Bookkeeping picks among them by their numbers, and sees only what it needs."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.filters import TRUE, Filter
from headrace.filters.evaluate import mask_of
from headrace.run.rows import ROW, ROWS, Batches, Rows
from headrace.sql.selection import SELF


@dataclass(frozen=True)
class Choice:
    """The rows that pass `filter`, are among `only` if that is given, and are not among `without`. Both are sorted."""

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


EVERY_ROW = Choice()


class Spool:
    """Lasts as long as `engine`, which does the bookkeeping."""

    def __init__(self, rows: Rows, engine: DuckDBEngine, now: datetime) -> None:
        """`rows` have been kept."""
        self.schema = rows.schema.remove(len(rows.schema) - 1)
        self.engine = engine
        self._rows = rows
        self._now = now

    @classmethod
    def of(cls, rows: Rows, engine: DuckDBEngine, now: datetime) -> Spool:
        return cls(rows.kept(engine.folder), engine, now)

    def rows(self, choice: Choice = EVERY_ROW) -> Rows:
        return self._rows.through(choice).through(_unnumbered, self.schema)

    def select(self, outputs: str, choice: Choice = EVERY_ROW, where: str = "true") -> str:
        """A table, to be scanned once, of the row numbers and `outputs`, which are SQL over the rows as `__self`."""
        sql = f"SELECT {ROW}, {outputs} FROM {ROWS} AS {SELF} WHERE {where}"
        selected = self._rows.through(choice).query(sql, self._now)
        return self.engine.stream_in(selected.schema, selected.batches())

    def numbers(self, sql: str) -> pa.Array:
        """The sorted numbers of the rows that `sql` returns."""
        return self.engine.fetch(f"SELECT {ROW} FROM ({sql}) ORDER BY 1")[0].combine_chunks()


def _unnumbered(batches: Batches) -> Batches:
    return (batch.drop_columns(ROW) for batch in batches)


def _among(batch: pa.RecordBatch, numbers: pa.Array) -> pa.Array:
    own = batch.column(ROW)
    bounds = (own[0].as_py(), own[-1].as_py() + 1)
    low, high = (bisect_left(numbers, bound, key=lambda number: number.as_py()) for bound in bounds)
    return pc.is_in(own, numbers[low:high])
