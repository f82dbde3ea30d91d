"""The difference for a table with audit columns, which it does not compare."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from headrace.run.audit_columns import AUDIT
from headrace.run.mirrors.difference import Difference
from headrace.run.numbered_rows import RowFilter
from headrace.run.stream import ROW, Batches, LocalRows, Rows, RowSpill
from headrace.spec.column_names import AUDIT_COLUMNS, CREATED_AT
from headrace.sql.quoting import quote_names


class AuditedDifference(Difference):
    """Gives an unchanged row its stored audit values, and a changed one the time at which its key was created."""

    _never_compared = AUDIT_COLUMNS

    def changed(self) -> Rows:
        return self._carried(f"SEMI JOIN {self._keys} USING (key)")

    def all_new(self) -> Rows:
        return self._carried("")

    def _carried(self, choice: str) -> Rows:
        """Return the new rows that the join `choice` leaves, read to disk now. Twins are paired one for one."""
        # One join or sort at a time, as the engine has little memory.
        store, twin = self._engine.store, f"row_number() OVER (PARTITION BY hash ORDER BY {ROW}) AS twin"
        new = store(f"SELECT {ROW}, key, hash, {twin} FROM {self._new} {choice}")
        old = store(f"SELECT {ROW} AS same, hash, {twin} FROM {self._old} {choice} WHERE live")
        equal = store(f"SELECT {ROW}, key, same FROM {new} LEFT JOIN {old} USING (hash, twin)")
        firsts = store(
            f"SELECT key, min({ROW}) AS first FROM {self._old} SEMI JOIN {self._keys} USING (key) GROUP BY 1"
        )
        pairs = store(f"SELECT {ROW}, same, coalesce(same, first) AS old FROM {equal} LEFT JOIN {firsts} USING (key)")
        stamps = store(f"SELECT * RENAME ({ROW} AS old) FROM {self.old.select(quote_names(AUDIT_COLUMNS))}")
        updates = ", ".join(f"CASE WHEN same IS NOT NULL THEN {name} END AS {name}" for name in AUDIT_COLUMNS[1:])
        values = store(f"SELECT {ROW}, {CREATED_AT}, {updates} FROM {pairs} LEFT JOIN {stamps} USING (old)")
        kept = store(f"FROM {values} ORDER BY {ROW}")
        rows = self.new.numbered(RowFilter(only=self.new.numbers(f"FROM {kept}")) if choice else RowFilter())
        spill = RowSpill.of(LocalRows(self.new.schema, partial(self._with_values, kept, rows)))
        self._engine.execute(
            "; ".join(f"DROP TABLE {table}" for table in (new, old, equal, firsts, pairs, stamps, values, kept))
        )
        return spill.rows

    def _with_values(self, kept: str, rows: Rows) -> Batches:
        schema = self.new.schema
        for batch in rows.batches():
            numbers = batch[ROW]
            stored = self._engine.fetch(f"FROM {kept} WHERE {ROW} BETWEEN {numbers[0]} AND {numbers[-1]}")
            stored = stored.take(pc.index_in(numbers, stored[ROW].combine_chunks()))
            values = {f.name: pc.coalesce(stored[f.name].combine_chunks().cast(f.type), batch[f.name]) for f in AUDIT}
            yield pa.RecordBatch.from_arrays([values.get(name, batch[name]) for name in schema.names], schema=schema)
