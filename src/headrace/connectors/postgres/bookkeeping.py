"""Checkpoints and ledgers in PostgreSQL, where several roles load one schema and tables may be published."""

from headrace.connectors.database.bookkeeping import CHECKPOINTS, LEDGER, LEDGER_DEFINITIONS, CheckpointTables
from headrace.connectors.database.failures import write_failed
from headrace.connectors.postgres.staging import StagingTable
from headrace.connectors.postgres.target import PostgresSinkTable
from headrace.connectors.postgres.types import PostgresColumn
from headrace.contract import Stored
from headrace.sql.quoting import quote_name, quote_text

# For each pair of tables: its suffix, whether this role may read it and change it, and whether its owner may have
# loaded the sink's table although that is not this role's.
_PAIRS = f"""
SELECT substr(c.relname, {len(CHECKPOINTS) + 1}), has_table_privilege(c.oid, 'SELECT'),
  has_table_privilege(c.oid, 'INSERT') AND has_table_privilege(c.oid, 'DELETE'),
  has_table_privilege(c.relowner, t.oid, 'INSERT') AND NOT pg_has_role(t.relowner, 'USAGE')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_class t ON t.relnamespace = n.oid AND t.relname = %s
WHERE n.nspname = %s AND c.relkind = 'r' AND c.relname ~ '^{CHECKPOINTS}(_[0-9a-f]{{8}})?$'
ORDER BY c.relname
"""


class PostgresCheckpointTables(CheckpointTables[PostgresColumn, StagingTable]):
    """The checkpoint tables of a schema. A role without access gets two of its own, so no grant has to change."""

    _target: PostgresSinkTable

    def __init__(self, target: PostgresSinkTable) -> None:
        self._unseen: list[str] = []
        """The suffixes of tables that this role cannot read, and that may hold a checkpoint of the sink's table."""
        if all(is_usable and name in (CHECKPOINTS, LEDGER) for name, is_usable in target.bookkeeping_tables.items()):
            super().__init__(target)
            return
        pairs = target.connection.execute(_PAIRS, [target.name, target.namespace]).fetchall()
        for suffix, can_read, _, _ in pairs:
            entry = f"SELECT 1 FROM {target.beside(CHECKPOINTS + suffix)} WHERE table_name = {quote_text(target.name)}"
            if can_read and target.query(entry):
                super().__init__(target, suffix)
                return
        self._unseen = [suffix for suffix, can_read, _, is_shared in pairs if is_shared and not can_read]
        usable = [suffix for suffix, can_read, can_change, _ in pairs if can_read and can_change]
        if pairs and not usable:
            usable = [suffix for (suffix,) in target.query("SELECT '_' || left(md5(current_user::text), 8)")]
        super().__init__(target, usable[0] if usable else "")

    def stored(self) -> Stored:
        stored = super().stored()
        if self._unseen and stored.has_rows:
            target = self._target
            tables = ", ".join(target.beside(name + self._unseen[0]) for name in (CHECKPOINTS, LEDGER))
            ((role,),) = target.query("SELECT current_user")
            cause = "another role may have loaded its rows, and this role may not read that role's checkpoints."
            hint = f"Ask for: GRANT SELECT, INSERT, DELETE ON {tables} TO {quote_name(role)}."
            raise write_failed(target.name, cause, hint)
        return stored

    def remove(self) -> None:
        # A ledger of an earlier release has no key.
        self._target.identify_rows(self._ledger_name)
        super().remove()

    def _create_tables(self) -> None:
        """Create the tables under the schema's lock. Another sink may have done so by the time that is granted."""
        self._target.lock(self._target.namespace)
        super()._create_tables()
        self._target.bookkeeping_tables |= {self._checkpoints_name: True, self._ledger_name: True}
        # The statement that waits is not sent with COMMIT, whose outcome a cancellation would leave in doubt.
        self._target.connection.flush()

    def _create_ledger(self) -> None:
        key = "entry bigint GENERATED ALWAYS AS IDENTITY, PRIMARY KEY (table_name, entry)"
        self._target.defer(f"CREATE TABLE IF NOT EXISTS {self._ledger} ({LEDGER_DEFINITIONS}, {key})")
