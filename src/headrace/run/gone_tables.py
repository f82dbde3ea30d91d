"""Finds the tables that a replication once loaded, and that its source no longer has."""

from collections.abc import Iterator

from headrace.contract import ListedTable, ListsTables, Mode, TableRef, Write
from headrace.errors import Code, Diagnostic, ProjectError, RunError, warning
from headrace.run.checkpoints import stored_document
from headrace.run.session import Session
from headrace.spec.model import Replication


def gone_tables(
    session: Session, replication: Replication, complete: dict[str | None, set[str]] | None = None
) -> list[Diagnostic]:
    """Return a warning for each. Call it once a sink of the replication has committed, so that its storage is there.

    `complete` is `RunOptions.complete_listings`. It spares a round the look into the sink's catalog.
    """
    if complete is None:
        return list(_warnings(session, replication))
    tables = {table.table for table in replication.listed}
    if complete.get(replication.name) == tables:
        return []
    if not (warnings := list(_warnings(session, replication))):
        complete[replication.name] = tables
    return warnings


def _warnings(session: Session, replication: Replication) -> Iterator[Diagnostic]:
    try:
        for origin, stored in _left_behind(session, replication):
            message = f"The table {origin} has gone from {replication.title}. Its copy '{stored}' is left as it was."
            hint = "Drop the copy if it is not needed. If the table is still there, check the privileges on it."
            yield warning(Code.TABLE_GONE, message, hint, replication.place).outlined()
    except RunError as error:
        message = f"Could not look for copies of tables that have gone: {error.diagnostics[0].message}"
        yield warning(Code.TABLE_GONE, message, None, replication.place)


def _left_behind(session: Session, replication: Replication) -> Iterator[tuple[ListedTable, ListedTable]]:
    """Yield each such table with its copy, whose checkpoint tells where it came from."""
    connector = session.storage.connectors[replication.to]
    if not isinstance(connector, ListsTables):
        return
    present = {(table.namespace, table.name) for table in replication.listed}
    loaded = {sink.location for sink in session.storage.sinks.values()}
    for stored in connector.tables():
        if stored.is_view:
            continue
        try:
            sink = connector.sink(TableRef(stored.table), Write(Mode.APPEND))
        except ProjectError:
            continue  # No sink can write it, so none has.
        with sink:
            if sink.location in loaded or not sink.keeps_checkpoint:
                continue
            origin = stored_document(sink)[1].origin
        if origin and origin.storage == replication.storage and (origin.namespace, origin.table) not in present:
            table = ListedTable(origin.table, origin.table, origin.namespace)
            is_wanted = not replication.tables or any(pattern.matches(table) for pattern in replication.tables)
            if is_wanted and not any(pattern.matches(table) for pattern in replication.exclude):
                yield table, stored
