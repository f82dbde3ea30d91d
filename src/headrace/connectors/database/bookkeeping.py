"""Checkpoints and ledgers, in two tables that the sinks of one schema share."""

from collections.abc import Iterator
from typing import Generic

import pyarrow as pa

from headrace.connectors.database.dialect import C
from headrace.connectors.database.failures import conflict
from headrace.connectors.database.target import R, Target
from headrace.contract import LEDGER_SCHEMA, Stored
from headrace.sql.quoting import quote_names, quote_text

CHECKPOINTS = "_headrace_checkpoints"
LEDGER = "_headrace_ledger"
LEDGER_DEFINITIONS = "table_name text, source text, basis integer, fingerprint text, marks text, status text"

_LEDGER_COLUMNS = quote_names(LEDGER_SCHEMA.names)


class Bookkeeping(Generic[C, R]):
    """The checkpoint and ledger of one table. `suffix` ends the names of the two tables that hold them."""

    def __init__(self, target: Target[C, R], suffix: str = "") -> None:
        self._target = target
        self._checkpoints_name, self._ledger_name = CHECKPOINTS + suffix, LEDGER + suffix
        self._checkpoints = target.beside(self._checkpoints_name)
        self._ledger = target.beside(self._ledger_name)
        self._owner = quote_text(target.name)

    def stored(self) -> Stored:
        exists = self._has(self._target.name)
        return Stored(exists, exists and self._target.has_rows(), *self._current())

    def expect(self, version: str | None) -> None:
        if self._current()[0] != version:
            raise conflict(f"'{self._target.name}'")

    def ledger(self, version: str) -> Iterator[pa.RecordBatch]:
        self.expect(version)
        sql = f"SELECT {_LEDGER_COLUMNS} FROM {self._ledger} WHERE table_name = {self._owner}"
        return self._target.stream(sql, LEDGER_SCHEMA)

    def remove(self) -> None:
        for name in filter(self._has, (self._checkpoints_name, self._ledger_name)):
            self._target.execute(f"DELETE FROM {self._target.beside(name)} WHERE table_name = {self._owner}")

    def save(self, version: str, document: str, ledger: R) -> None:
        target = self._target
        if not (self._has(self._checkpoints_name) and self._has(self._ledger_name)):
            self._create_tables()
        self.remove()
        marker = target.mark() if self._has(target.name) else "NULL"
        target.execute(
            f"INSERT INTO {self._checkpoints} (table_name, marker, version, document) "
            f"VALUES ({self._owner}, {marker}, {quote_text(version)}, {quote_text(document)})"
        )
        entries = target.relation(ledger, target.columns_for(ledger), ())
        select = f"SELECT {self._owner}, {_LEDGER_COLUMNS} FROM {entries}"
        target.insert_from(self._ledger, ["table_name", *LEDGER_SCHEMA.names], select, ledger)

    def _has(self, name: str) -> bool:
        return self._target.describe(name) is not None

    def _current(self) -> tuple[str | None, str | None]:
        """A checkpoint that was set ahead of the first load has no marker, and holds until there is a table."""
        if not self._has(self._checkpoints_name):
            return None, None
        belongs = self._target.marked("marker") if self._has(self._target.name) else "marker IS NULL"
        found = self._target.query(
            f"SELECT version, document FROM {self._checkpoints} WHERE table_name = {self._owner} AND {belongs}"
        )
        return (found[0][0], found[0][1]) if found else (None, None)

    def _create_tables(self) -> None:
        target = self._target
        target.lock_schema()
        target.execute(
            f"CREATE TABLE IF NOT EXISTS {self._checkpoints} "
            f"(table_name text PRIMARY KEY, marker {target.marker_type}, version text NOT NULL, document text NOT NULL)"
        )
        if not self._has(self._ledger_name):
            self._create_ledger()

    def _create_ledger(self) -> None:
        self._target.execute(f"CREATE TABLE {self._ledger} ({LEDGER_DEFINITIONS})")
        if self._target.indexes_ledger:
            self._target.execute(f"CREATE INDEX {self._ledger_name}_table_name ON {self._ledger} (table_name)")
