"""Asks a server what one of its processes is doing."""

import psycopg

from headrace.connectors.database.watch import Activity
from headrace.connectors.postgres.connection import AS_TEXT, Backend, Row

# A process that is idle, or whose rows nobody takes, waits for its client.
# Without track_activities it has no xact_start.
_ACTIVITY = f"""
SELECT a.wait_event_type IS DISTINCT FROM 'Client', a.wait_event_type = 'Lock',
  (SELECT relation::regclass::text FROM pg_locks WHERE pid = a.pid AND NOT granted LIMIT 1),
  b.pid, b.usename, b.application_name, b.state
FROM pg_stat_activity a LEFT JOIN pg_stat_activity b ON b.pid = (pg_blocking_pids(a.pid))[1]
WHERE a.pid <> pg_backend_pid() AND a.usename = session_user
  AND (a.pid = %s AND coalesce({AS_TEXT.format("a.xact_start")} = %s, true) OR starts_with(a.query, %s))
"""


def activity(connection: psycopg.Connection[Row], backend: Backend) -> Activity:
    found = connection.execute(_ACTIVITY, backend).fetchone()
    if found is None:
        return Activity(is_working=False)
    is_working, is_blocked, table, holder, *facts = found
    if not is_blocked:
        return Activity(is_working)
    lock = f"a lock on {table}" if table else "a lock"
    return Activity(is_working, f"{lock} behind {session(holder, *facts) if holder else 'a prepared transaction'}")


def session(process: int, role: str | None, application: str | None, state: str | None) -> str:
    """Describe a session in words. Its statement is left out, as that may hold a secret."""
    facts = [role and f"role {role}", application and f"application {application}", state]
    return f"process {process} ({', '.join(filter(None, facts)) or 'no role'})"
