"""A sink's table in a database that lives in one file."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from headrace.connectors.database.dialect import C
from headrace.connectors.database.embedded import SpilledRows
from headrace.connectors.database.names import pick
from headrace.connectors.database.target import SinkTable, definitions, scratch_name


class EmbeddedSinkTable(SinkTable[C, SpilledRows]):
    """A sink's table in a database file. Views find it by name, so it can be made again under them."""

    @abstractmethod
    def is_bare(self, columns: Sequence[C]) -> bool:
        """Whether the table is only the names and types of `columns`, so that making it again loses nothing."""

    def holds(self, existing: C, wanted: C) -> bool:
        """Return whether `existing` takes every value of `wanted`. Both are read as one type."""
        return existing.declared == wanted.declared

    def retype(self, existing: C, wanted: C, rows: SpilledRows) -> None:
        """Change the type of a column of the emptied table, if the database can and the rows need it."""

    def reshape(self, existing: Sequence[C], rows: SpilledRows) -> None:
        wanted = self.columns_for(rows)
        if len(existing) == len(wanted) and all(map(self._is_same, existing, wanted)):
            return
        if self.is_bare(existing):
            self.execute(f"DROP TABLE {self.table}")
            self.execute(f"CREATE TABLE {self.table} ({definitions(wanted)})")
            return
        lacking = {column.name: column for column in existing}
        for column in wanted:
            if (name := pick(column.name, lacking)) is None:
                self.execute(f"ALTER TABLE {self.table} ADD COLUMN {definitions([column])}")
            elif not (old := lacking.pop(name)).generated and not self._is_same(old, column):
                self.retype(old, column, rows)
        for column in lacking.values():
            if not column.has_default:
                self.execute(f"ALTER TABLE {self.table} DROP COLUMN {column.sql()}")

    def relation(self, rows: SpilledRows, columns: Sequence[C], keys: Sequence[C]) -> str:
        name = scratch_name()
        self.execute(f"CREATE TEMPORARY TABLE {name} ({definitions(columns)})")
        self.insert(name, rows, [replace(column, generated=False) for column in columns])
        return name

    def _is_same(self, existing: C, wanted: C) -> bool:
        return (existing.name, existing.type) == (wanted.name, wanted.type) and self.holds(existing, wanted)


def written(columns: Sequence[C]) -> list[int]:
    """The positions of the columns that take values."""
    return [position for position, column in enumerate(columns) if not column.generated]
