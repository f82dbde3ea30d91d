"""Refuses a write that would miss rows of its table, or change rows that are not its own."""

from collections.abc import Iterable

import psycopg

from headrace.connectors.database.failures import still_referenced, write_failed
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.relatives import Relatives
from headrace.connectors.postgres.server import explain
from headrace.contract import Mode

SELECT, _UPDATE, _DELETE = "r", "w", "d"
"""As pg_policy spells them."""
_COMMANDS = {
    Mode.REPLACE: [_DELETE],
    Mode.TRUNCATE_INSERT: [_DELETE],
    Mode.MERGE: [SELECT, _UPDATE],
    Mode.SCD2: [SELECT, _UPDATE],
    Mode.DELETE_INSERT: [SELECT, _DELETE],
}

# A command reaches every row if one permissive policy is plain true, and no restrictive one is anything else.
_HIDING = """
SELECT coalesce(string_agg(quote_ident(polname), ', ' ORDER BY polname) FILTER (WHERE test <> 'true'), '')
FROM unnest(%(commands)s::text[]) AS command
LEFT JOIN (SELECT *, pg_get_expr(polqual, polrelid) AS test FROM pg_policy) AS p
  ON polrelid = %(table)s AND polcmd::text IN ('*', command) AND test IS NOT NULL
  AND EXISTS (SELECT FROM unnest(polroles) AS role WHERE role = 0 OR pg_has_role(role, 'USAGE'))
WHERE row_security_active(%(table)s::oid)
GROUP BY command
HAVING bool_or(polpermissive AND test = 'true') IS NOT TRUE OR bool_or(NOT polpermissive AND test <> 'true')
"""

# The server's count of updated and deleted rows, or NULL if it does not count. It needs no privilege, and no policy
# hides a row. Only the difference of two counts in one transaction means anything.
_CHANGES = """
SELECT oid, oid::regclass::text,
  CASE WHEN current_setting('track_counts')::boolean AND relkind <> 'f'
       THEN pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid) END
FROM pg_class WHERE oid = ANY(%s::oid[]) ORDER BY 2
"""


def hiding_policies(connection: PostgresConnection, table: int, commands: list[str]) -> str | None:
    """The names of the policies that may keep rows from `commands`; empty if none applies, which hides every row."""
    found = connection.execute(_HIDING, {"table": table, "commands": commands}).fetchone()
    return found[0] if found else None


def require_all_rows(connection: PostgresConnection, name: str, relatives: Relatives, mode: Mode) -> None:
    """Raise if row-level security may hide rows that `mode` has to replace or match."""
    if relatives.is_view:
        # The policies are those of the tables under it. With this, the server refuses where one would apply.
        connection.execute("SET LOCAL row_security = off")
    elif (policies := hiding_policies(connection, relatives.table, _COMMANDS[mode])) is not None:
        which = f"the policy {policies}" if policies else "no policy for this role"
        cause = f"row-level security ({which}) may hide rows from this role, which '{mode}' has to replace or match."
        hint = "Load as a role that the policies do not limit, such as one with BYPASSRLS or a policy USING (true)."
        raise write_failed(name, cause, hint)


def confined(connection: PostgresConnection, name: str, relatives: Relatives, statements: Iterable[bytes]) -> int:
    """Run an UPDATE or DELETE, and raise if it changed more than its own rows. The transaction must then be undone."""
    refers_to_itself = not {*relatives.own}.isdisjoint(relatives.followers)
    watched = [*relatives.others, *(relatives.own if refers_to_itself else ())]
    before = {oid: rows for oid, _, rows in connection.execute(_CHANGES, [watched])} if watched else {}
    try:
        count = connection.execute_all(statements)
    except (psycopg.errors.ForeignKeyViolation, psycopg.errors.RestrictViolation) as error:
        if error.diag.table_name == name:
            raise
        raise still_referenced(name, explain(error)) from error
    if not count or not watched:
        return count
    own = 0
    for oid, other, rows in connection.execute(_CHANGES, [watched]):
        if rows is None or before[oid] is None:
            cause = f"the write might change rows of {other}, and the server does not count the changes there."
            raise write_failed(name, cause, "Turn track_counts on, or load a table that no other depends on.")
        if oid in relatives.own:
            own += rows - before[oid]
        elif rows != before[oid] and oid in relatives.family:
            cause = f"that would delete or change rows of {other}, which inherits from it. Nothing was written."
            raise write_failed(name, cause, "Load a table that has no children, or use the mode 'append'.")
        elif rows != before[oid]:
            raise still_referenced(name, f"a foreign key would delete or change rows of {other}.")
    if own > count:
        raise still_referenced(name, "its foreign key to itself would delete or change rows that are not in this load.")
    return count
