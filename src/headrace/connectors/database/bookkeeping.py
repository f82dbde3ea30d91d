"""Checkpoints and ledgers, in two tables that the sinks of one schema share."""

from contextlib import closing
from typing import Generic

from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.dialect import C
from headrace.connectors.database.failures import conflict
from headrace.connectors.database.select import Statement
from headrace.connectors.database.target import R, SinkTable
from headrace.contract import LEDGER_SCHEMA, Stored
from headrace.spill import SpillFile
from headrace.sql.quoting import quote_names

CHECKPOINTS = "_headrace_checkpoints"
LEDGER = "_headrace_ledger"
LEDGER_DEFINITIONS = "table_name text, source text, basis integer, fingerprint text, marks text, status text"

_LEDGER_COLUMNS = quote_names(LEDGER_SCHEMA.names)


class CheckpointTables(Generic[C, R]):
    """The checkpoint and ledger of one table. `suffix` ends the names of the two tables that hold them."""

    def __init__(self, target: SinkTable[C, R], suffix: str = "") -> None:
        self._target = target
        self._checkpoints_name, self._ledger_name = CHECKPOINTS + suffix, LEDGER + suffix
        self._checkpoints = target.beside(self._checkpoints_name)
        self._ledger = target.beside(self._ledger_name)
        self._owner = target.literal(target.name)
        self._own_entries = f"table_name = {self._owner}"

    def stored(self) -> Stored:
        """Read the table's state in one statement, so that it is of one moment."""
        target = self._target
        exists = target.exists(target.name)
        if not exists and not target.exists(self._checkpoints_name):
            return Stored(exists=False, has_rows=False)
        ((has_rows, version, document),) = target.query(
            f"SELECT {target.has_rows() if exists else 'FALSE'}, version, document "
            f"FROM (SELECT 1) AS one LEFT JOIN ({self._current()}) AS state ON TRUE"
        )
        return Stored(exists, bool(has_rows), version, document)

    def expect(self, version: str | None) -> None:
        """Raise CONFLICT unless `version` is the stored one."""
        found = self._target.query(self._current()) if self._target.exists(self._checkpoints_name) else []
        if (found[0][0] if found else None) != version:
            raise conflict(f"'{self._target.name}'")

    def copy_ledger(self, version: str, spill: SpillFile) -> None:
        """Copy the ledger of `version`. That is checked last, as a commit may come between two statements."""
        if not self._target.exists(self._ledger_name):
            raise conflict(f"'{self._target.name}'")
        sql = f"SELECT {_LEDGER_COLUMNS} FROM {self._ledger} WHERE {self._own_entries}"
        with closing(self._target.stream(Statement(sql, tuple(SqlColumn(field=f) for f in LEDGER_SCHEMA)))) as batches:
            for batch in batches:
                spill.append_batch(batch)
        self.expect(version)

    def remove(self) -> None:
        for name in filter(self._target.exists, (self._checkpoints_name, self._ledger_name)):
            self._target.defer(f"DELETE FROM {self._target.beside(name)} WHERE table_name = {self._owner}")

    def save(self, version: str, document: str, ledger: R | None) -> None:
        """Replace the checkpoint and the ledger, which is None if it has no rows."""
        target = self._target
        if not (target.exists(self._checkpoints_name) and target.exists(self._ledger_name)):
            self._create_tables()
        self.remove()
        marker = target.mark() if target.exists(target.name) else "NULL"
        target.defer(
            f"INSERT INTO {self._checkpoints} (table_name, marker, version, document) "
            f"VALUES ({self._owner}, {marker}, {target.literal(version)}, {target.literal(document)})"
        )
        if ledger is not None:
            entries = target.relation(ledger, target.columns_for(ledger), ())
            select = f"SELECT {self._owner}, {_LEDGER_COLUMNS} FROM {entries}"
            target.insert_from(self._ledger, ["table_name", *LEDGER_SCHEMA.names], select, ledger)

    def _current(self) -> str:
        """Return a query for the checkpoint. One set before the first load has no marker, and holds till then."""
        target = self._target
        if not target.exists(self._checkpoints_name):
            return "SELECT NULL AS version, NULL AS document"
        belongs = target.marked("marker") if target.exists(target.name) else "marker IS NULL"
        return f"SELECT version, document FROM {self._checkpoints} WHERE table_name = {self._owner} AND {belongs}"

    def _create_tables(self) -> None:
        self._target.defer(
            f"CREATE TABLE IF NOT EXISTS {self._checkpoints} (table_name text PRIMARY KEY, "
            f"marker {self._target.marker_type}, version text NOT NULL, document text NOT NULL)"
        )
        if not self._target.exists(self._ledger_name):
            self._create_ledger()

    def _create_ledger(self) -> None:
        self._target.execute(f"CREATE TABLE {self._ledger} ({LEDGER_DEFINITIONS})")
        if self._target.indexes_ledger:
            self._target.execute(f"CREATE INDEX {self._ledger_name}_table_name ON {self._ledger} (table_name)")
