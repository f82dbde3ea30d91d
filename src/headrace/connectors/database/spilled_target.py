"""A sink's table whose staged rows wait in temporary files."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import pyarrow as pa

from headrace.connectors.database.dialect import C
from headrace.connectors.database.evolving import Witnesses, needed_type
from headrace.connectors.database.names import pick
from headrace.connectors.database.select import Statement
from headrace.connectors.database.sink import plain_schema
from headrace.connectors.database.spilled import SpilledRows
from headrace.connectors.database.target import SinkTable, definitions, scratch_name
from headrace.connectors.evolution import StoredValues
from headrace.contract import Mode, Write
from headrace.sql.quoting import fold, quote_names


class SpilledSinkTable(SinkTable[C, SpilledRows]):
    """A sink's table that is loaded from temporary files. Views find it by name, so it can be made again under them."""

    null_type = pa.int32()
    """What a column of no type is read as, once the engine has given it one and it is stored."""

    @abstractmethod
    def may_evolve(self, column: C) -> bool:
        """Whether the column's Arrow type says all about its values, so that another can take its place."""

    @abstractmethod
    def is_bare(self, columns: Sequence[C], key: Sequence[str]) -> bool:
        """Whether the table is only the names and types of `columns`, and `key`: making it again loses nothing."""

    @abstractmethod
    def load(self, table: str, batches: Iterable[pa.RecordBatch], columns: Sequence[C]) -> int:
        """Add the rows to these columns of a table. Returns their number."""

    def is_same(self, existing: C, wanted: C) -> bool:
        """Return whether `existing` has the name of `wanted`, and stores and reads its values alike."""
        return (existing.name, existing.type, existing.declared) == (wanted.name, wanted.type, wanted.declared)

    def insert(self, table: str, rows: SpilledRows, columns: Sequence[C]) -> int:
        written = {position: column for position, column in enumerate(columns) if not column.generated}
        return self.load(table, (batch.select(list(written)) for batch in rows.batches()), list(written.values()))

    def free_columns(self) -> Sequence[C]:
        return [column for column in self.describe() or () if self.may_evolve(column)]

    def evolved(self, columns: Sequence[C | None], rows: SpilledRows, write: Write) -> Sequence[tuple[C, C]]:
        changes = []
        for place, (old, wanted) in enumerate(zip(columns, self.columns_for(rows), strict=True)):
            if old is None or old.generated or old.type == wanted.type or not self.may_evolve(old):
                continue
            given = rows.schema.field(place).with_name(old.name)
            stored = (Witnesses if write.mode == Mode.TRUNCATE_INSERT else StoredValues)(
                partial(self.stored_values, old)
            )
            is_free = write.evolves and self.finds(f"SELECT 1 FROM {self.table}", rows)
            arrays = (batch[place] for batch in rows.batches())
            kind = needed_type(old, arrays, stored, is_free=is_free, null_type=self.null_type)
            field = given if kind == given.type else pa.field(old.name, kind)
            if kind != old.type and (new := self.columns_for(SpilledRows(pa.schema([field])))[0]).type != old.type:
                changes.append((old, new))
        return changes

    def stored_values(self, column: C) -> Iterator[pa.Array]:
        """Yield the values of a column that are not NULL."""
        sql = f"SELECT {column.sql()} FROM {self.table} WHERE {column.sql()} IS NOT NULL"
        with closing(self.stream(Statement(sql, (column,)))) as batches:
            yield from (batch[0] for batch in batches)

    def may_keep_type(self, existing: C, wanted: C) -> bool:
        """Whether a column of a table that is not bare keeps its type, provided that it holds the rows' values."""
        return True

    def referrers(self) -> Sequence[str]:
        """Return the tables with a foreign key to this one."""
        own = (self.qualifiers[-1] if self.qualifiers else None, fold(self.name))
        return [row[1] for row in self.query(self.references_sql) if (row[2], fold(row[3])) == own]

    def key_user(self) -> str | None:
        return next((f"a foreign key of '{name}' refers to the table" for name in self.referrers()), None)

    def would_reshape(self, existing: Sequence[C], rows: pa.Schema, key: Sequence[str]) -> bool:
        wanted = self.columns_for(SpilledRows(plain_schema(rows)))
        if self._has_shape(existing, wanted):
            return False
        if self.is_bare(existing, key):
            return True
        lacking = {column.name: column for column in existing}
        for column in wanted:
            if (name := pick(column.name, lacking)) is None:
                return True
            if not (old := lacking.pop(name)).generated and not self.may_keep_type(old, column):
                return True
        return not all(column.has_default for column in lacking.values())

    def _has_shape(self, existing: Sequence[C], wanted: Sequence[C]) -> bool:
        return len(existing) == len(wanted) and all(map(self.is_same, existing, wanted))

    def retype(self, existing: C, wanted: C, rows: SpilledRows) -> None:
        """Change the type of a column of the emptied table, if the database can and the rows need it."""

    def drop_column(self, column: C) -> None:
        self.execute(f"ALTER TABLE {self.table} DROP COLUMN {column.sql()}")

    def reshape(self, existing: Sequence[C], rows: SpilledRows) -> None:
        wanted = self.columns_for(rows)
        if self._has_shape(existing, wanted):
            return
        if self.is_bare(existing, ()):
            self.execute(f"DROP TABLE {self.table}")
            self.create_table(wanted)
            return
        lacking = {column.name: column for column in existing}
        for column in wanted:
            if (name := pick(column.name, lacking)) is None:
                self.add_column(column)
            elif not (old := lacking.pop(name)).generated and not self.is_same(old, column):
                self.retype(old, column, rows)
        for column in lacking.values():
            if not column.has_default:
                self.drop_column(column)

    def relation(self, rows: SpilledRows, columns: Sequence[C], keys: Sequence[C]) -> str:
        name = scratch_name()
        self.execute(f"CREATE TEMPORARY TABLE {name} ({definitions(columns)})")
        self.insert(name, rows, [replace(column, generated=False) for column in columns])
        return name


def insert_into(table: str, columns: Sequence[C]) -> str:
    """Return the start of an INSERT."""
    return f"INSERT INTO {table} ({quote_names(column.name for column in columns)})"


def key_clause(key: Sequence[str]) -> str:
    """Return what follows the columns in the definition of a table with this primary key, which may be empty."""
    return f", PRIMARY KEY ({quote_names(key)})" if key else ""
