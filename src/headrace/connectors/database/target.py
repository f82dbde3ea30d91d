"""What the write modes and the bookkeeping need from a database."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, TypeVar
from uuid import uuid4

import pyarrow as pa

from headrace.connectors.database.columns import SqlColumn, is_exact_number
from headrace.connectors.database.dialect import C
from headrace.connectors.database.names import qualified, require_column
from headrace.connectors.database.select import Batches, Statement
from headrace.contract import Mode, Write
from headrace.sql.quoting import quote_name, quote_names, quote_text

R = TypeVar("R")


class SinkTable(ABC, Generic[C, R]):
    """A sink's table, which may not exist yet, inside one transaction. `R` is rows that the sink has staged.

    Where a method takes `rows` and `columns`, they are the columns that the rows go into, in the rows' order.
    """

    connection: Any
    name: str
    """The table's name as the database has it."""
    qualifiers: tuple[str, ...] = ()
    references_sql: str
    """Lists the foreign keys of the database: a table's schema and name, and those of the table that it refers to."""

    same = "IS NOT DISTINCT FROM"
    marker_type = "text"
    indexes_ledger = True

    @property
    def table(self) -> str:
        return self.beside(self.name)

    def beside(self, name: str) -> str:
        """Return SQL for the table `name` of the same schema."""
        return qualified(*self.qualifiers, name)

    @abstractmethod
    def exists(self, name: str) -> bool:
        """Return whether the sink's table, or a bookkeeping table beside it, exists."""

    @abstractmethod
    def describe(self) -> Sequence[C] | None:
        """Return the table's columns, or None if there is no table."""

    @abstractmethod
    def stream(self, statement: Statement) -> Batches: ...

    @abstractmethod
    def columns_for(self, rows: R) -> Sequence[C]:
        """The columns that a new table would have."""

    @abstractmethod
    def insert(self, table: str, rows: R, columns: Sequence[C]) -> int:
        """Add the rows as they are, or raise LOSSY_WRITE. Generated columns are left to the database."""

    @abstractmethod
    def relation(self, rows: R, columns: Sequence[C], keys: Sequence[C]) -> str:
        """SQL for a table of the rows, fit to be joined on `keys`, in statements that are run with `rows`."""

    @abstractmethod
    def reshape(self, existing: Sequence[C], rows: R) -> None:
        """Give the emptied table the columns of the rows, and keep all that is attached to it, or raise."""

    @abstractmethod
    def evolved(self, columns: Sequence[C | None], rows: R, write: Write) -> Sequence[tuple[C, C]]:
        """The columns that the rows need in another type, each with what it becomes. None is one that is missing."""

    @abstractmethod
    def evolve(self, changes: Sequence[tuple[C, C]]) -> None:
        """Make the changes from `evolved`, and keep every stored value and all that is attached, or raise."""

    @abstractmethod
    def would_reshape(self, existing: Sequence[C], rows: pa.Schema, key: Sequence[str]) -> bool:
        """Whether `reshape` would alter the table once it is without the primary key `key`, if every value fits."""

    @abstractmethod
    def primary_key(self) -> Sequence[str]:
        """The names of the primary key's columns, in its order."""

    @abstractmethod
    def key_user(self) -> str | None:
        """Why the primary key has to stay, such as a foreign key that refers to it; None if it can go."""

    @abstractmethod
    def drop_key(self) -> None:
        """Take the primary key off the emptied table, and keep all else."""

    @abstractmethod
    def keying(self, key: Sequence[C], rows: R) -> AbstractContextManager[object]:
        """Surrounds the filling of the empty table, and gives it a primary key before or after, as is cheaper."""

    @abstractmethod
    def mark(self) -> str:
        """Tie a checkpoint to this very table. Returns SQL for a value to store with it, of `marker_type`."""

    @abstractmethod
    def marked(self, marker: str) -> str:
        """A condition that `marker` is from `mark` on this table, and not on a dropped one of the same name."""

    def execute(self, sql: str) -> int:
        """Run a statement, and return the number of rows changed."""
        return int(self.connection.execute(sql).rowcount)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return list(self.connection.execute(sql).fetchall())

    def declared_columns(self) -> Sequence[C]:
        """The table's primary key, and its other NOT NULL columns."""
        return [column for column in self.describe() or () if column.required]

    @abstractmethod
    def free_columns(self) -> Sequence[C]:
        """The table's columns whose type nothing depends on, and which this connection may give another."""

    def defer(self, sql: str) -> None:
        """Run a statement whose count is not needed. It may be sent with the next one, and fail then."""
        self.execute(sql)

    def has_rows(self) -> str:
        """Return SQL for whether the table, which exists, may hold a row."""
        return f"EXISTS (SELECT 1 FROM {self.table})"

    def guarding(self, mode: Mode, rows: R) -> AbstractContextManager[object]:
        """Surrounds a write that changes stored rows. Raises if it would miss some, or harm another table."""
        return nullcontext()

    def adding_key(self, names: Sequence[str], columns: Sequence[C], rows: R) -> AbstractContextManager[object]:
        """Return `keying` for the columns with these names, if there are any."""
        known = {column.name: column for column in columns}
        key = [known[require_column(name, known, f"The rows have no column '{name}'.")] for name in names]
        return self.keying(key, rows) if key else nullcontext()

    def create(self, rows: R, key: Sequence[str]) -> int:
        """Make the table, which does not exist, from the rows. `key` is its primary key, or empty."""
        columns = self.columns_for(rows)
        self.create_table(columns)
        with self.adding_key(key, columns, rows):
            return self.insert(self.table, rows, columns)

    def create_table(self, columns: Sequence[C]) -> None:
        self.defer(f"CREATE TABLE {self.table} ({definitions(columns)})")

    def add_column(self, column: C) -> None:
        self.execute(f"ALTER TABLE {self.table} ADD COLUMN {definitions([column])}")

    def literal(self, text: str) -> str:
        """Return SQL for a text."""
        return quote_text(text)

    def empty(self) -> int | None:
        """Delete every row. Returns their number, if the database tells it."""
        return self.execute(f"DELETE FROM {self.table}")

    def change(self, sql: str, rows: R) -> int:
        """Run an UPDATE or DELETE of the table that reads the `relation` of `rows`."""
        return self.execute(sql)

    def update(self, values: Mapping[str, str], staged: str, match: str, rows: R) -> int:
        """Set columns, by name, in the table's rows `t` that `match` one of the staged rows `s`."""
        changes = ", ".join(f"{quote_name(name)} = {value}" for name, value in values.items())
        return self.change(f"UPDATE {self.table} AS t SET {changes} FROM {staged} AS s WHERE {match}", rows)

    def delete(self, staged: str, match: str, rows: R) -> int:
        """Delete the table's rows `t` that `match` one of the staged rows `s`."""
        return self.change(f"DELETE FROM {self.table} AS t WHERE {self.matched(staged, match)}", rows)

    def insert_from(self, table: str, names: Sequence[str], select: str, rows: R) -> int:
        """Add the result of `select`, which reads the `relation` of `rows`."""
        return self.execute(f"INSERT INTO {table} ({quote_names(names)}) {select}")

    def finds(self, select: str, rows: R) -> bool:
        """Whether `select`, which reads the `relation` of `rows`, returns a row."""
        return bool(self.query(f"{select} LIMIT 1"))

    def same_value(self, column: C) -> str:
        """A condition on the table `t` and the staged rows `s`, under which NULLs match."""
        return f"{column.sql(column.identity, 't')} {self.same} {column.sql(column.identity, 's')}"

    def same_key(self, keys: Sequence[C], rows: R) -> str:
        """Return `same_value` for several columns, in a form that the database can join on."""
        return " AND ".join(map(self.same_value, keys))

    def has_spellings(self, key: C) -> bool:
        """Whether two values that match as keys may still differ, as 1.0 and 1.00 do, so that UPDATE sets the key."""
        return not pa.types.is_integer(key.type)

    def unique_keys(self) -> Sequence[Sequence[str]]:
        """The columns of each unique index that UPDATE checks row by row. It covers all rows, and no expression."""
        return ()

    def keys_to_renew(self, rows: R, keys: Sequence[str]) -> R | None:
        """Return the keys of `rows`, if all of them are better deleted and inserted than updated."""
        return None

    def better_renewed(self, columns: Sequence[C]) -> str | None:
        """A condition on `t` and `s` under which a row is deleted and inserted in place of an UPDATE of `columns`."""
        return None

    def new_rows(self, rows: R, match: str) -> AbstractContextManager[R | None]:
        """Yield the rows that `match` no row, if `rows` are read in pieces, each of which sees the earlier ones."""
        return nullcontext()

    def matched(self, staged: str, match: str) -> str:
        """A condition on the table `t`: one of the staged rows `s` satisfies `match`."""
        return f"EXISTS (SELECT 1 FROM {staged} AS s WHERE {match})"

    def unmatched(self, staged: str, match: str) -> str:
        """A condition on the staged rows `s`: no row `t` of the table satisfies `match`."""
        return f"NOT EXISTS (SELECT 1 FROM {self.table} AS t WHERE {match})"


def definitions(columns: Sequence[SqlColumn]) -> str:
    return ", ".join(f"{quote_name(column.name)} {column.declared}" for column in columns)


def are_alike(first: pa.DataType, second: pa.DataType) -> bool:
    """Whether two types are of one kind, such as numbers, so that a column of one may hold the values of the other."""
    if pa.types.is_list(first) and pa.types.is_list(second):
        return are_alike(first.value_type, second.value_type)
    numbers = all(is_exact_number(kind) or pa.types.is_floating(kind) for kind in (first, second))
    instants = all(pa.types.is_date(kind) or pa.types.is_timestamp(kind) for kind in (first, second))
    return first == second or numbers or instants


def scratch_name() -> str:
    return f"_headrace_stage_{uuid4().hex}"
