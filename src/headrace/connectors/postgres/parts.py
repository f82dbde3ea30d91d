"""Tables in which other processes stage rows. Each is named after a load, which holds a lock while it is alive."""

import secrets

from headrace.connectors.postgres.connection import PostgresConnection

_PREFIX = "_headrace_part_"
_PARTS = f"""
SELECT oid::regclass::text, split_part(relname, '_', 4) FROM pg_class
WHERE relkind = 'r' AND starts_with(relname, '{_PREFIX}') AND pg_has_role(relowner, 'USAGE')
"""
_LOCK = "pg_try_advisory_xact_lock(hashtext('headrace part'), hashtext(%s))"


def claim(connection: PostgresConnection) -> str:
    """Name a new load, which lives until the connection's transaction ends."""
    while not connection.execute(f"SELECT {_LOCK}", [load := secrets.token_hex(8)]).fetchall()[0][0]:
        pass
    return load


def part_name(load: str) -> str:
    return f"{_PREFIX}{load}_{secrets.token_hex(8)}"


def drop_abandoned(connection: PostgresConnection, ended: str | None = None) -> None:
    """Drop the tables of loads that are over. `ended` is one of those, whose lock may not be released yet."""
    for table, load in connection.execute(_PARTS).fetchall():
        connection.begin("")
        if load == ended or connection.execute(f"SELECT {_LOCK}", [load]).fetchall()[0][0]:
            connection.defer(f"DROP TABLE IF EXISTS {table}")
        connection.execute("COMMIT")
