"""Gives a table the columns of new rows. It is altered in place, so all that is attached to it stays."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import psycopg

from headrace.connectors.database.dialect import C
from headrace.connectors.database.failures import write_failed
from headrace.connectors.database.names import pick
from headrace.connectors.database.target import are_alike, definitions
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.dependents import set_aside, views_on
from headrace.connectors.postgres.fitting import fits, same_base
from headrace.connectors.postgres.relatives import Relatives
from headrace.connectors.postgres.retyping import Retyping, conversion
from headrace.connectors.postgres.staging import StagingTable
from headrace.connectors.postgres.types import TEXTS, PostgresColumn
from headrace.errors import RunError

_COLUMNS = """
SELECT attname,
  ARRAY(SELECT pg_describe_object(classid, objid, objsubid) FROM pg_depend
        WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
          AND classid <> 'pg_rewrite'::regclass
          AND (classid, objid) NOT IN (SELECT tableoid, oid FROM pg_constraint
                                       WHERE contype = 'n' OR contype = 'p' AND is_key))
    || CASE WHEN col_description(attrelid, attnum) IS NOT NULL THEN ARRAY['a comment'] END
    || CASE WHEN cardinality(attacl) > 0 THEN ARRAY['a grant'] END,
  (attnotnull OR attcollation <> typcollation) AND NOT is_key
    OR attstattarget >= 0 OR attoptions IS NOT NULL OR attstorage <> typstorage
    OR to_jsonb(a) ->> 'attcompression' <> '' OR (attrelid = %(table)s AND attinhcount > 0)
    -- A type of the user's, a collation, or a partition key.
    OR EXISTS (SELECT FROM pg_depend WHERE (classid, objid, objsubid) = ('pg_class'::regclass, attrelid, attnum)),
  CASE WHEN attcollation <> typcollation THEN attcollation::regcollation::text END
FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid, LATERAL (SELECT attname = ANY(%(key)s::name[])) AS k(is_key)
WHERE attrelid = ANY(%(family)s::oid[]) AND attnum > 0 AND NOT attisdropped
"""


class _Plan(NamedTuple):
    """The columns to drop, to drop and add again, to give another type, and to add at the end."""

    dropped: list[PostgresColumn]
    moved: list[PostgresColumn]
    retyped: list[tuple[PostgresColumn, PostgresColumn]]
    added: list[PostgresColumn]


def has_shape(existing: Sequence[PostgresColumn], wanted: Sequence[PostgresColumn]) -> bool:
    return [(old.name, old.declared) for old in existing] == [(new.name, new.declared) for new in wanted]


class Reshaping:
    """Alters a table to fit new rows. A bare column takes their type and order; others change only if they must.

    `key` is a primary key that will be gone by then.
    """

    def __init__(
        self, connection: PostgresConnection, name: str, table: str, relatives: Relatives, key: Sequence[str]
    ) -> None:
        self._connection = connection
        self._name = name
        self._table = table
        self._relatives = relatives
        # What the columns have besides a name and a type, in the table or in a partition. Views are not counted.
        self._objects: dict[str, list[str]] = defaultdict(list)
        self._collations: dict[str, str | None] = {}
        self._not_bare: set[str] = set()
        tables = {"table": relatives.table, "family": relatives.family, "key": list(key)}
        for column, objects, has_settings, collation in connection.execute(_COLUMNS, tables):
            self._objects[column] += objects
            self._collations.setdefault(column, collation)
            if objects or has_settings:
                self._not_bare.add(column)

    def alters(self, existing: Sequence[PostgresColumn], wanted: Sequence[PostgresColumn]) -> bool:
        """Whether `apply` would change anything, if each column holds the values of a type that is like its own."""
        return any(self._plan(existing, wanted, lambda old, new: same_base(old, new) or are_alike(old.type, new.type)))

    def apply(self, existing: Sequence[PostgresColumn], rows: StagingTable) -> None:
        """Give the emptied table the columns of the rows."""
        plan = self._plan(existing, rows.columns, lambda old, new: fits(self._connection, rows, old, new))
        for column in plan.dropped:
            self._require_unused(column)
        changes = [f"DROP COLUMN {old.sql()}" for old in (*plan.dropped, *plan.moved)]
        changes += [f"{self._retyping(old, new)} USING NULL" for old, new in plan.retyped]
        changes += [f"ADD COLUMN {definitions([new])}" for new in plan.added]
        if changes:
            self._alter(changes, [*plan.moved, *(old for old, _ in plan.retyped)])

    def retype(self, changes: Sequence[Retyping]) -> None:
        """Give columns other types, and convert their values."""
        statements = [f"{self._retyping(old, new)} USING {conversion(old, new)}" for old, new in changes]
        self._alter(statements, [old for old, _ in changes])

    def _plan(
        self,
        existing: Sequence[PostgresColumn],
        wanted: Sequence[PostgresColumn],
        holds: Callable[[PostgresColumn, PostgresColumn], bool],
    ) -> _Plan:
        known = {column.name: column for column in existing}
        pairs = [(known.get(pick(new.name, known) or ""), new) for new in wanted]
        taken = [old for old, _ in pairs if old]
        dropped = [old for old in existing if old not in taken and not old.has_default]
        moved = _out_of_place(existing, pairs)
        if not self._are_free(moved):
            moved = []
        other = [(old, new) for old, new in pairs if old and old not in moved and old.declared != new.declared]
        retyped = [pair for pair in other if not (pair[0].generated or (self._may_stay(*pair) and holds(*pair)))]
        return _Plan(dropped, moved, retyped, [new for old, new in pairs if old is None or old in moved])

    def _require_unused(self, column: PostgresColumn) -> None:
        views = views_on(self._connection, self._relatives.family, [column.name])
        if users := [*self._objects[column.name], *views]:
            cause = f"the rows have no column '{column.name}', and dropping it would break or remove {users[0]}."
            hint = "Give the rows that column, or use the mode 'truncate_insert', which keeps it and leaves it NULL."
            raise write_failed(self._name, cause, hint)

    def _are_free(self, columns: Sequence[PostgresColumn]) -> bool:
        """Whether they can be dropped and added again with no loss."""
        relatives, names = self._relatives, [column.name for column in columns]
        if not names or not relatives.is_owned or relatives.family != [relatives.table]:
            return False
        are_bare = self._not_bare.isdisjoint(names)
        return are_bare and all(views_on(self._connection, relatives.family, names).values())

    def _may_stay(self, old: PostgresColumn, new: PostgresColumn) -> bool:
        return (same_base(old, new) and old.type == new.type) or not self._are_free([old])

    def _retyping(self, old: PostgresColumn, new: PostgresColumn) -> str:
        collation = self._collations[old.name]
        kept = f" COLLATE {collation}" if collation and new.staged_as in TEXTS else ""
        return f"ALTER COLUMN {old.sql()} TYPE {new.declared}{kept}"

    def _alter(self, changes: Sequence[str], read: Sequence[PostgresColumn]) -> None:
        """Apply the changes, with views set aside. `read` are the changed columns that views may go on reading."""
        views = views_on(self._connection, self._relatives.family, [column.name for column in read])
        if kept := [view for view, statements in views.items() if not statements]:
            raise self._refusal(changes, f"{kept[0]} depends on the column, and could not be made again as it is")
        try:
            with set_aside(self._connection, views):
                self._connection.execute(f"ALTER TABLE {self._table} {', '.join(changes)}")
        except (psycopg.ProgrammingError, psycopg.NotSupportedError, psycopg.InternalError) as error:
            # The server's own hint is to drop what is in the way.
            cause = ": ".join(filter(None, (error.diag.message_primary, error.diag.message_detail)))
            raise self._refusal(changes, " ".join(cause.split())) from error

    def _refusal(self, changes: Sequence[str], cause: str) -> RunError:
        need = (
            f"the rows need {', '.join(change.partition(' USING ')[0] for change in changes)}, but {cause.rstrip('.')}."
        )
        hint = "Give the rows the table's columns and types, or alter the table yourself."
        return write_failed(self._name, need, hint)


def _out_of_place(existing: Sequence[C], pairs: Sequence[tuple[C | None, C]]) -> list[C]:
    """The columns to drop and add again at the end, for the table to have the rows' order and spelling."""
    remaining = iter(existing)
    for position, (old, new) in enumerate(pairs):
        if old is None or old.name != new.name or old not in remaining:
            return [old for old, _ in pairs[position:] if old]
    return []
