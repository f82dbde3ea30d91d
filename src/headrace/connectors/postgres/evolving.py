"""Finds the types that new values need in an existing table, while they are staged."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import pyarrow as pa

from headrace.connectors.database.evolving import Witnesses, needed_type
from headrace.connectors.database.names import pick
from headrace.connectors.database.select import Statement
from headrace.connectors.database.sink import plain_type
from headrace.connectors.evolution import StoredValues
from headrace.connectors.postgres import staging
from headrace.connectors.postgres.retyping import BLANK, alterable_columns
from headrace.connectors.postgres.staging import StagingColumn
from headrace.connectors.postgres.target import PostgresSinkTable
from headrace.connectors.postgres.types import STORAGE, PostgresColumn, declaration
from headrace.contract import native_type
from headrace.spill import SpillFile


class Evolution:
    """Parts rows in two: those that the table's types serve, and all from the first batch that may need others.

    Only the second part costs a look at the table. `is_free` is as for `needed_type`.
    """

    def __init__(self, rows: pa.RecordBatchReader, existing: Sequence[PostgresColumn], *, is_free: bool) -> None:
        self._rows = rows
        self._is_free = is_free
        known = {column.name: column for column in existing}
        pairs = ((field, known.get(pick(field.name, known) or "")) for field in rows.schema)
        self._doubtful = {place: old for place, (field, old) in enumerate(pairs) if old and _may_evolve(old, field)}
        self._unsettled: pa.RecordBatch | None = None

    def settled(self) -> Iterator[pa.RecordBatch]:
        """Yield the first part. Its types would stay even in a table that has only NULLs."""
        nothing = StoredValues(tuple)
        for batch in self._rows:
            for place, old in self._doubtful.items():
                if _needed(old, [batch[place]], nothing, is_free=self._is_free) != old.type:
                    self._unsettled = batch
                    return
            yield batch

    @property
    def has_more(self) -> bool:
        return self._unsettled is not None

    def keep_rest(self, spill: SpillFile) -> None:
        spill.append_batch(self._unsettled)
        for batch in self._rows:
            spill.append_batch(batch)

    def new_columns(
        self, target: PostgresSinkTable, rest: SpillFile
    ) -> dict[int, tuple[PostgresColumn, StagingColumn]]:
        """Return by their place in the rows the columns that take another type for `rest`, each with the new one."""
        connection, found = target.connection, {}
        with connection.savepoint():
            alterable = alterable_columns(connection, target.table)
            has_rows = alterable and target.query(f"SELECT 1 FROM {target.table} LIMIT 1")
            for place, old in self._doubtful.items():
                if old.name not in alterable:
                    continue
                is_free = bool(self._is_free and has_rows and alterable[old.name])
                arrays = (batch[place] for batch in rest.batches())
                if (kind := _needed(old, arrays, _witnesses(target, old), is_free=is_free)) != old.type:
                    given = self._rows.schema.field(place).with_name(old.name)
                    field = given if kind == plain_type(given.type) else pa.field(old.name, kind)
                    (new,) = staging.columns_for(connection, pa.schema([field]), [])
                    if new.declared != old.declared:
                        found[place] = (old, new)
        return found


def _may_evolve(column: PostgresColumn, field: pa.Field) -> bool:
    """Whether the rows have another type than a column whose own is one that a sink creates."""
    is_own_text = field.type == pa.string() and native_type(field, STORAGE) == column.staged_as
    is_plain = column.declared == declaration(column.type) and not column.generated
    return is_plain and not is_own_text and plain_type(field.type) != column.type


def _needed(old: PostgresColumn, arrays: Iterable[pa.Array], stored: StoredValues, *, is_free: bool) -> pa.DataType:
    plain = (values.cast(plain_type(values.type)) for values in arrays)
    return needed_type(old, plain, stored, is_free=is_free, null_type=pa.int32())


def _witnesses(target: PostgresSinkTable, column: PostgresColumn) -> StoredValues:
    """Return stored values that tell whether a column is blank. Whether all fit is asked at the commit."""

    def read() -> list[pa.Array]:
        select = f"SELECT {column.sql(column.fetched)} FROM {target.table} WHERE"
        sql = f"({select} NOT ({column.sql(BLANK)}) LIMIT 1) UNION ALL ({select} {column.sql()} IS NOT NULL LIMIT 1)"
        with closing(target.stream(Statement(sql, (column,)))) as batches:
            return [batch[0] for batch in batches]

    return Witnesses(read)
