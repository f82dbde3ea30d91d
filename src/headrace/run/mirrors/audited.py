"""The difference for a table with audit columns, which it does not compare."""

from collections.abc import Collection
from datetime import datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.run.audit import AUDIT
from headrace.run.mirrors.difference import Difference
from headrace.run.numbered_rows import RowFilter
from headrace.run.stream import ROW, Batches, LocalRows, Rows, RowSpill
from headrace.spec.column_names import AUDIT_COLUMNS, CREATED_AT
from headrace.sql.quoting import quote_names


class AuditedDifference(Difference):
    """Gives an unchanged row its stored audit values, and a changed one the time at which its key was created."""

    def __init__(
        self,
        new: Rows,
        old: Rows,
        keys: tuple[str, ...],
        engine: DuckDBEngine,
        now: datetime,
        mark: str | None = None,
        ignored: Collection[str] = (),
    ) -> None:
        super().__init__(new, old, keys, engine, now, mark, (*ignored, *AUDIT_COLUMNS))

    def changed(self) -> Rows:
        return self._carried(f"SEMI JOIN {self._keys} USING (key)")

    def all_new(self) -> Rows:
        return self._carried("")

    def _carried(self, choice: str) -> Rows:
        """Return the new rows that the join `choice` leaves, read to disk now. Twins are paired one for one."""
        stamps = self.old.select(quote_names(AUDIT_COLUMNS))
        old = self._engine.store(f"SELECT * FROM (FROM {self._old} {choice}) JOIN {stamps} USING ({ROW})")
        twin = f"row_number() OVER (PARTITION BY key, hash ORDER BY {ROW}) AS twin"
        updates = ", ".join(f"same.{name}" for name in AUDIT_COLUMNS if name != CREATED_AT)
        kept = self._engine.store(
            f"SELECT new.{ROW}, coalesce(same.{CREATED_AT}, first.created) AS {CREATED_AT}, {updates} "
            f"FROM (SELECT *, {twin} FROM {self._new} {choice}) AS new "
            f"LEFT JOIN (SELECT *, {twin} FROM {old} WHERE live) AS same USING (key, hash, twin) "
            f"LEFT JOIN (SELECT key, min({CREATED_AT}) AS created FROM {old} GROUP BY key) AS first USING (key) "
            "ORDER BY 1"
        )
        rows = self.new.numbered(RowFilter(only=self.new.numbers(f"FROM {kept}")) if choice else RowFilter())
        spill = RowSpill.of(LocalRows(self.new.schema, partial(self._with_values, kept, rows)))
        self._engine.execute(f"DROP TABLE {old}; DROP TABLE {kept}")
        return spill.rows

    def _with_values(self, kept: str, rows: Rows) -> Batches:
        schema = self.new.schema
        for batch in rows.batches():
            numbers = batch[ROW]
            stored = self._engine.fetch(f"FROM {kept} WHERE {ROW} BETWEEN {numbers[0]} AND {numbers[-1]}")
            stored = stored.take(pc.index_in(numbers, stored[ROW].combine_chunks()))
            values = {f.name: pc.coalesce(stored[f.name].combine_chunks().cast(f.type), batch[f.name]) for f in AUDIT}
            yield pa.RecordBatch.from_arrays([values.get(name, batch[name]) for name in schema.names], schema=schema)
