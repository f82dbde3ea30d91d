"""Commits columns, partitions, a snapshot and the checkpoint's name at once, if the table is still as it was read.

A catalog cannot compare a property, so every commit adds a snapshot, even an empty one, and expects its parent.
"""

from collections.abc import Iterator

from pyiceberg.exceptions import (
    CommitFailedException,
    CommitStateUnknownException,
    NoSuchTableError,
    TableAlreadyExistsError,
)
from pyiceberg.table import Table, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from sqlalchemy.exc import DBAPIError

from headrace.connectors.datafiles.s3 import unknown_outcome
from headrace.connectors.iceberg.bookkeeping import POINTER
from headrace.connectors.iceberg.catalog import CatalogSettings
from headrace.connectors.iceberg.creation import staged_creation
from headrace.connectors.iceberg.evolution import Evolution
from headrace.connectors.iceberg.snapshot import NextSnapshot
from headrace.connectors.lakehouse.bookkeeping import NO_STATE
from headrace.connectors.lakehouse.failures import one_line
from headrace.connectors.lakehouse.table import Overtaken, TableChange, TableLayout


def commit(
    catalog: CatalogSettings,
    identifier: tuple[str, ...],
    table: Table | None,
    old: TableLayout | None,
    change: TableChange,
    location: str,
) -> TableMetadata:
    """Return the table's new metadata."""
    name = ".".join(identifier)
    requirements: tuple[update.TableRequirement, ...]
    try:
        if table is None or old is None:
            table, updates = catalog.write(lambda client: staged_creation(client, identifier, change.layout, location))
            metadata, requirements = table.metadata, (update.AssertCreate(),)
        else:
            updates = tuple(Evolution(table.metadata, old, change.layout, name).updates())
            metadata, requirements = update.update_table_metadata(table.metadata, updates), _unchanged(table.metadata)
        snapshot = NextSnapshot(metadata, table.io, location).write(change)
        updates += (update.AddSnapshotUpdate(snapshot=snapshot), _move_main(metadata, snapshot.snapshot_id))
        updates += tuple(_pointer(metadata, change.state))
        try:
            return catalog.write(lambda client: client.commit_table(table, requirements, updates)).metadata
        except (CommitStateUnknownException, OSError, DBAPIError) as error:
            if isinstance(error, DBAPIError) and not error.connection_invalidated:
                raise
            raise unknown_outcome(f"{name} in {catalog}", one_line(error)) from error
    except (CommitFailedException, TableAlreadyExistsError, NoSuchTableError) as error:
        raise Overtaken from error


def _unchanged(metadata: TableMetadata) -> tuple[update.TableRequirement, ...]:
    main = metadata.refs.get(MAIN_BRANCH)
    return (
        update.AssertTableUUID(uuid=metadata.table_uuid),
        update.AssertRefSnapshotId.model_validate({"ref": MAIN_BRANCH, "snapshot-id": main and main.snapshot_id}),
        update.AssertCurrentSchemaId.model_validate({"current-schema-id": metadata.current_schema_id}),
        update.AssertLastAssignedFieldId.model_validate({"last-assigned-field-id": metadata.last_column_id}),
        update.AssertDefaultSpecId.model_validate({"default-spec-id": metadata.default_spec_id}),
    )


def _move_main(metadata: TableMetadata, snapshot_id: int) -> update.TableUpdate:
    """Point the main branch at a snapshot, keeping its retention settings."""
    main = metadata.refs.get(MAIN_BRANCH)
    settings = main.model_dump() if main else {"type": SnapshotRefType.BRANCH}
    return update.SetSnapshotRefUpdate.model_validate(settings | {"ref-name": MAIN_BRANCH, "snapshot-id": snapshot_id})


def _pointer(metadata: TableMetadata, state: str | None) -> Iterator[update.TableUpdate]:
    if state == NO_STATE and POINTER in metadata.properties:
        yield update.RemovePropertiesUpdate(removals=[POINTER])
    elif state:
        yield update.SetPropertiesUpdate(updates={POINTER: state})
