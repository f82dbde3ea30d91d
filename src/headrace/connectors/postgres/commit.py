"""COMMIT, and finding out what became of it when its answer is lost."""

import time
from contextlib import closing, suppress

import psycopg

from headrace.connectors.postgres.connection import AS_TEXT, PostgresConnection, Reply
from headrace.connectors.postgres.server import PostgresServer, explain
from headrace.errors import Code, RunError

_PATIENCE = 10
"""Seconds for which the server is asked."""
_PAUSE = 0.2

# Another server, or this one after a crash, may have given the number to another transaction.
_STARTED = AS_TEXT.format("pg_postmaster_start_time()")
_STATUS = f"SELECT CASE WHEN {_STARTED} = %s THEN txid_status(%s) END"
TRANSACTION = f"SELECT {_STARTED}, txid_current()"
_END = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE backend_xid::text = mod(%s::bigint, 4294967296)::text AND usename = session_user
"""


def commit(connection: PostgresConnection, server: PostgresServer, table: object, identity: Reply) -> None:
    """Commit, and raise psycopg's error if the transaction was not committed. `identity` answers `TRANSACTION`."""
    ((started, transaction),) = identity
    try:
        connection.execute("COMMIT")
    except psycopg.OperationalError as error:
        connection.close()
        status = _status(server, started, transaction, 0 if connection.watch.is_cancelled else _PATIENCE)
        if status == "aborted":
            raise
        if status != "committed":
            raise RunError(
                Code.UNKNOWN_OUTCOME,
                f"'{table}' may have been written: the answer to COMMIT was lost, and {server} could not be asked "
                f"about it. {explain(error)}",
                f"Look at the table, or ask that server: SELECT txid_status({transaction}). Running again is safe, "
                "unless the sink appends without a watermark: then it would add the rows twice.",
            ) from error


def _status(server: PostgresServer, started: str, transaction: int, seconds: float) -> str | None:
    """Ask the server about a transaction. Returns `committed`, `aborted`, or None if that cannot be known."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(RunError, psycopg.Error), closing(server.connect()) as connection:
            for attempt in range(10):
                status: str | None = connection.execute(_STATUS, [started, transaction]).fetchall()[0][0]
                if status != "in progress":
                    return status
                if attempt == 5:
                    # The COMMIT may be on its way for ever. Ending our own session decides the transaction.
                    connection.execute(_END, [transaction])
                time.sleep(_PAUSE)
        if time.monotonic() >= deadline:
            return None
        time.sleep(_PAUSE)
