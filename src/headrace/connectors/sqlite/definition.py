"""Makes a table again from its edited definition, as SQLite alters neither a type nor a key."""

import re
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing

from headrace.connectors.database.failures import cannot_hold
from headrace.connectors.database.spilled_target import key_clause
from headrace.connectors.database.target import scratch_name
from headrace.connectors.sqlite.decode import to_array
from headrace.connectors.sqlite.encode import bindable
from headrace.connectors.sqlite.file import table_columns
from headrace.connectors.sqlite.types import SQLiteColumn
from headrace.sql.quoting import quote_name, quote_names

_ROWS_AT_ONCE = 8192
_KEY = re.compile(r', PRIMARY KEY \((?:"(?:[^"]|"")*"(?:, )?)+\)\)$')
"""The end of the definition of a table that got its key from `add_key`. ALTER TABLE adds columns before it."""


class Definition:
    """The statement that makes a table, which SQLite keeps as it was typed, and those of its indexes and triggers."""

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection = connection
        self._name = name
        self._sql = quote_name(name)
        own = "SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND sql IS NOT NULL"
        found: list[str] = [sql for (sql,) in connection.execute(f"{own} ORDER BY type <> 'table', rowid", [name])]
        self.table, *self.attached = found

    @property
    def has_added_key(self) -> bool:
        return _KEY.search(self.table) is not None

    def add_key(self, key: Sequence[str]) -> None:
        """Give the empty table a primary key."""
        self._run(f"DROP TABLE {self._sql}", f"{self.table.removesuffix(')')}{key_clause(key)})", *self.attached)

    def drop_key(self) -> None:
        """Take the key of `add_key` off the empty table."""
        self._run(f"DROP TABLE {self._sql}", _KEY.sub(")", self.table), *self.attached)

    def retype(self, changes: Sequence[tuple[SQLiteColumn, SQLiteColumn]]) -> None:
        """Declare columns anew, and store their values as the new types spell them. No trigger fires."""
        table, kept = self.table, scratch_name()
        for old, new in changes:
            table = _redeclared(table, old, new)
        names = [column.name for column in table_columns(self._connection, self._name) if not column.generated]
        counters = []
        if "autoincrement" in table.lower():
            counters = self._connection.execute("SELECT * FROM sqlite_sequence WHERE name = ?", [self._name]).fetchall()
        self._run(f"CREATE TEMPORARY TABLE {kept} AS SELECT {quote_names(names)} FROM {self._sql}")
        self._run(f"DROP TABLE {self._sql}", table)
        if counters:
            self._connection.executemany("INSERT INTO sqlite_sequence VALUES (?, ?)", counters)
        self._refill(kept, names, {names.index(old.name): (old, new) for old, new in changes})
        self._run(f"DROP TABLE {kept}", *self.attached)

    def _refill(
        self, kept: str, names: Sequence[str], changes: Mapping[int, tuple[SQLiteColumn, SQLiteColumn]]
    ) -> None:
        insert = f"INSERT INTO {self._sql} ({quote_names(names)}) VALUES ({', '.join('?' * len(names))})"
        with closing(self._connection.execute(f"SELECT * FROM {kept}")) as cursor:
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                columns: list[Sequence[object]] = list(zip(*rows, strict=True))
                for place, (old, new) in changes.items():
                    columns[place] = bindable(to_array(old, columns[place]), new)
                self._connection.executemany(insert, zip(*columns, strict=True))

    def _run(self, *statements: str) -> None:
        for statement in statements:
            self._connection.execute(statement)


def _redeclared(table: str, old: SQLiteColumn, new: SQLiteColumn) -> str:
    spellings = "|".join(map(re.escape, (old.sql(), old.name, f"`{old.name}`", f"[{old.name}]")))
    found = list(re.finditer(rf"(?is)[(,](?:\s|--[^\n]*\n)*(?:{spellings})\s*({re.escape(old.declared)})(?!\w)", table))
    if len(found) != 1:
        detail = f"it has to become {new.declared}, but its place in the table's definition is not clear"
        raise cannot_hold(old.name, detail, "Change its type in the sink.")
    return table[: found[0].start(1)] + new.declared + table[found[0].end(1) :]
