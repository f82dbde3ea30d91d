"""What the write modes and the bookkeeping need from a database."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar
from uuid import uuid4

import pyarrow as pa

from headrace.connectors.shared.database.columns import Column
from headrace.connectors.shared.database.dialect import C
from headrace.sql.quoting import quote_name

R = TypeVar("R")


class Target(ABC, Generic[C, R]):
    """A sink's table, which may not exist yet, inside one transaction. `R` is rows that the sink has staged.

    Where a method takes `rows` and `columns`, they are the columns that the rows go into, in the rows' order.
    """

    name: str
    """The table's name as the database has it."""

    same = "IS NOT DISTINCT FROM"
    marker_type = "text"
    indexes_ledger = True

    @property
    def table(self) -> str:
        return self.beside(self.name)

    @abstractmethod
    def beside(self, name: str) -> str:
        """SQL for the table `name` of the same schema."""

    @abstractmethod
    def describe(self, name: str) -> Sequence[C] | None:
        """The columns of the table `name` of the same schema; None if there is no such table."""

    @abstractmethod
    def execute(self, sql: str) -> int:
        """Returns the number of rows changed."""

    @abstractmethod
    def query(self, sql: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def stream(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]: ...

    @abstractmethod
    def columns_for(self, rows: R) -> Sequence[C]:
        """The columns that a new table would have."""

    @abstractmethod
    def insert(self, table: str, rows: R, columns: Sequence[C]) -> int:
        """Add the rows as they are, or raise LOSSY_WRITE."""

    @abstractmethod
    def mark(self) -> str:
        """Tie a checkpoint to this very table. Returns SQL for a value to store with it, of `marker_type`."""

    @abstractmethod
    def marked(self, marker: str) -> str:
        """A condition that `marker` is from `mark` on this table, and not on a dropped one of the same name."""

    def lock_schema(self) -> None:
        """Wait for other sinks that are creating tables in the schema, unless the commit's lock covers them."""

    def keeps(self, existing: Sequence[C], rows: R) -> bool:
        """Whether the table already has the schema of the rows."""
        wanted = self.columns_for(rows)
        return [(c.name, c.type) for c in existing] == [(c.name, c.type) for c in wanted] and all(
            self.holds(old, new) for old, new in zip(existing, wanted, strict=True)
        )

    def holds(self, existing: C, wanted: C) -> bool:
        """For two columns that are read as one type: whether the first takes every value of the second."""
        return existing.declared == wanted.declared

    def create(self, rows: R) -> int:
        """Make the table from the rows, in place of the one that there may be."""
        columns = self.columns_for(rows)
        self.execute(f"DROP TABLE IF EXISTS {self.table}")
        self.execute(f"CREATE TABLE {self.table} ({definitions(columns)})")
        return self.insert(self.table, rows, columns)

    def empty(self) -> None:
        self.execute(f"DELETE FROM {self.table}")

    def relation(self, rows: R, columns: Sequence[C], keys: Sequence[C]) -> str:
        """SQL for a table of the rows, fit to be joined on `keys`."""
        name = scratch_name()
        self.execute(f"CREATE TEMPORARY TABLE {name} ({definitions(columns)})")
        self.insert(name, rows, columns)
        return name

    def same_value(self, column: C) -> str:
        """A condition on the table `t` and the staged rows `s`, under which NULLs match."""
        return f"{column.sql(column.identity, 't')} {self.same} {column.sql(column.identity, 's')}"

    def same_key(self, keys: Sequence[C], staged: str) -> str:
        """The same for several columns, in a form that the database can join on."""
        return " AND ".join(map(self.same_value, keys))

    def unmatched(self, staged: str, match: str) -> str:
        """A condition on the staged rows `s`: no row `t` of the table satisfies `match`."""
        return f"NOT EXISTS (SELECT 1 FROM {self.table} AS t WHERE {match})"


def definitions(columns: Sequence[Column]) -> str:
    return ", ".join(f"{quote_name(column.name)} {column.declared}" for column in columns)


def scratch_name() -> str:
    return f"_headrace_stage_{uuid4().hex}"
