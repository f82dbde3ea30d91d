"""What the listings of all databases share."""

from collections.abc import Iterable
from typing import NamedTuple

from headrace.connectors.database.names import SourceQuery, pick
from headrace.contract import ListedTable
from headrace.sql.quoting import join_name

_BOOKKEEPING = "_headrace_"


class FoundTable(NamedTuple):
    """A row of a database's list of tables."""

    namespace: str
    name: str
    is_view: bool
    rows_estimated: int | None


class TableList(SourceQuery):
    """What a source reads when it lists tables, as its errors name it."""

    def __str__(self) -> str:
        return "the list of tables"


def listed(found: Iterable[FoundTable], scope: str | None) -> list[ListedTable]:
    """Return the tables by name, without Headrace's own. `scope` is the schema that the catalog names."""
    kept = sorted((table for table in found if not table.name.startswith(_BOOKKEEPING)), key=lambda table: table[:2])
    chosen = scope and pick(scope, {table.namespace for table in kept})
    return [
        ListedTable(name, join_name(namespace, name), namespace, is_view, not scope or namespace == chosen, rows)
        for namespace, name, is_view, rows in kept
    ]
