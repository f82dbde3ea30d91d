"""Finds how far back a row that is committed later can be dated, and warns where the server cannot know."""

from collections.abc import Iterator
from datetime import datetime

from headrace.connectors.postgres.connection import AS_TEXT, OWN_TRANSACTIONS, PostgresConnection, Reply
from headrace.connectors.postgres.server import session
from headrace.errors import Code, Diagnostic, warning
from headrace.sql.quoting import fold, quote_name, quote_text

_OLDEST = f"""
SELECT xact_start, pid, usename::text, application_name, state, NULL FROM pg_stat_activity
WHERE datname = current_database() AND xact_start < now() AND pid <> pg_backend_pid()
  AND backend_type NOT IN ('autovacuum worker', 'walsender', 'parallel worker')
  AND pid || ' ' || {AS_TEXT.format("xact_start")} <> ALL (%s::text[])
UNION ALL SELECT prepared, NULL, NULL, NULL, NULL, gid FROM pg_prepared_xacts WHERE database = current_database()
UNION ALL SELECT now(), NULL, NULL, NULL, NULL, NULL
ORDER BY 1 LIMIT 1
"""
SIGHT = "SELECT pg_has_role('pg_read_all_stats', 'USAGE'), pg_is_in_recovery(), current_user"

# Of the relations that this transaction has locked, with their partitions and children, those that are filled from
# elsewhere. A subscription may also fill a partition through its parent.
COPIES = """
WITH RECURSIVE used(oid) AS (
  SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation'
  UNION SELECT inhrelid FROM pg_inherits JOIN used ON inhparent = used.oid
)
SELECT oid::regclass::text, relkind FROM used JOIN pg_class c USING (oid)
WHERE relkind IN ('f', 'm') OR relkind IN ('r', 'p') AND EXISTS (
  SELECT FROM pg_subscription_rel WHERE srrelid = c.oid OR srrelid IN (SELECT pg_partition_ancestors(c.oid)))
ORDER BY 1 LIMIT 1
"""
_KINDS = {"f": "a foreign table", "m": "a materialized view"}
_RISK = "so a row that one of them commits late could be missed"
_LOOK_BACK = "set a look-back that is longer than any transaction"


def ask_horizon(connection: PostgresConnection, table: str | None) -> Reply:
    """Defer a query for the oldest transaction that may write `table`, or any table if that is None.

    Ask before the snapshot: a transaction that commits in between is then either seen here, or visible there.
    """
    harmless = [
        f"{backend.process} {backend.began}"
        for backend, written in OWN_TRANSACTIONS.copy().items()
        if written is None or (table and fold(table) != written and not table.startswith("_headrace_"))
    ]
    return connection.ask(_OLDEST, [harmless])


def read_horizon(oldest: Reply) -> tuple[datetime, str | None]:
    """Return the horizon, and in words the open transaction that began then."""
    ((began, process, role, application, state, prepared),) = oldest
    if process:
        return began, f"the transaction of {session(process, role, application, state)}"
    return began, None if prepared is None else f"the prepared transaction {quote_text(prepared)}"


def blind_spots(sight: Reply, copies: Reply, server: str) -> Iterator[Diagnostic]:
    """Warn of transactions that the horizon leaves out. Ask `SIGHT` and `COPIES` while the source is locked."""
    ((sees_all, is_standby, role),) = sight
    if is_standby:
        message = f"{server} is a standby, which cannot see the primary's open transactions, {_RISK}."
        yield warning(Code.BLIND_TO_TRANSACTIONS, message, f"Read from the primary, or {_LOOK_BACK}.")
    elif not sees_all:
        message = f"The role '{role}' may not see the open transactions of other roles, {_RISK}."
        hint = f"Ask for: GRANT pg_read_all_stats TO {quote_name(role)}. Or set a look-back."
        yield warning(Code.BLIND_TO_TRANSACTIONS, message, hint)
    for name, kind in copies:
        what = _KINDS.get(kind, "filled by a logical subscription")
        message = f"{name} is {what}. The open transactions where its rows come from cannot be seen, {_RISK}."
        yield warning(Code.BLIND_TO_TRANSACTIONS, message, f"Read the table that they come from, or {_LOOK_BACK}.")
