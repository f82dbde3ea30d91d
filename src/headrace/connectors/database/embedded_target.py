"""A sink's table in a database that lives in one file."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from headrace.connectors.database.dialect import C
from headrace.connectors.database.embedded import SpilledRows
from headrace.connectors.database.names import pick
from headrace.connectors.database.target import SinkTable, definitions, scratch_name
from headrace.sql.quoting import quote_names


class EmbeddedSinkTable(SinkTable[C, SpilledRows]):
    """A sink's table in a database file. Views find it by name, so it can be made again under them."""

    @abstractmethod
    def is_bare(self, columns: Sequence[C]) -> bool:
        """Whether the table is only the names and types of `columns`, so that making it again loses nothing."""

    @abstractmethod
    def load(self, insert: str, batches: Iterable[pa.RecordBatch], columns: Sequence[C]) -> int:
        """Complete the start of an INSERT with the rows, and run it. Returns their number."""

    def is_same(self, existing: C, wanted: C) -> bool:
        """Return whether `existing` has the name of `wanted`, and stores and reads its values alike."""
        return (existing.name, existing.type, existing.declared) == (wanted.name, wanted.type, wanted.declared)

    def insert(self, table: str, rows: SpilledRows, columns: Sequence[C]) -> int:
        written = {position: column for position, column in enumerate(columns) if not column.generated}
        insert = f"INSERT INTO {table} ({quote_names(column.name for column in written.values())})"
        return self.load(insert, (batch.select(list(written)) for batch in rows.batches()), list(written.values()))

    def retype(self, existing: C, wanted: C, rows: SpilledRows) -> None:
        """Change the type of a column of the emptied table, if the database can and the rows need it."""

    def reshape(self, existing: Sequence[C], rows: SpilledRows) -> None:
        wanted = self.columns_for(rows)
        if len(existing) == len(wanted) and all(map(self.is_same, existing, wanted)):
            return
        if self.is_bare(existing):
            self.execute(f"DROP TABLE {self.table}")
            self.execute(f"CREATE TABLE {self.table} ({definitions(wanted)})")
            return
        lacking = {column.name: column for column in existing}
        for column in wanted:
            if (name := pick(column.name, lacking)) is None:
                self.execute(f"ALTER TABLE {self.table} ADD COLUMN {definitions([column])}")
            elif not (old := lacking.pop(name)).generated and not self.is_same(old, column):
                self.retype(old, column, rows)
        for column in lacking.values():
            if not column.has_default:
                self.execute(f"ALTER TABLE {self.table} DROP COLUMN {column.sql()}")

    def relation(self, rows: SpilledRows, columns: Sequence[C], keys: Sequence[C]) -> str:
        name = scratch_name()
        self.execute(f"CREATE TEMPORARY TABLE {name} ({definitions(columns)})")
        self.insert(name, rows, [replace(column, generated=False) for column in columns])
        return name
