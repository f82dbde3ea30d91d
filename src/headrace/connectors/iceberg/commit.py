"""Creates a table or commits to it: columns, partitions, a snapshot and the checkpoint's name, all at once.

A commit requires the table to be as it was read. A catalog cannot compare a property, so every commit adds a
snapshot, even an empty one, and expects its parent.
"""

import re
import secrets
from contextlib import suppress

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from sqlalchemy.exc import DBAPIError, IntegrityError

from headrace.connectors.datafiles.s3 import unknown_outcome
from headrace.connectors.iceberg.catalog import CatalogSettings
from headrace.connectors.iceberg.evolution import Evolution, partition_fields
from headrace.connectors.iceberg.schema import to_iceberg, with_new_ids
from headrace.connectors.iceberg.snapshots import NEW_TABLE_PROPERTIES, NextSnapshot, main_is_at
from headrace.connectors.lakehouse.failures import one_line
from headrace.connectors.lakehouse.folder import NO_STATE, BookkeepingNames
from headrace.connectors.lakehouse.table import PLACEHOLDER, Overtaken, TableChange, TableLayout
from headrace.errors import Code, RunError

POINTER = "headrace.checkpoint"
"""The table property that holds the name of the checkpoint."""

_STATE = re.compile(r"([0-9a-f]{16})_\d+")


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
            table, updates = catalog.write(lambda client: _creation(client, identifier, change.layout, location))
            metadata, requirements = table.metadata, (update.AssertCreate(),)
        else:
            updates = tuple(Evolution(table.metadata, old, change.layout, name).updates())
            metadata, requirements = update.update_table_metadata(table.metadata, updates), _unchanged(table.metadata)
        snapshot = NextSnapshot(metadata, table.io, location).write(change)
        updates += (update.AddSnapshotUpdate(snapshot=snapshot), _move_main(metadata, snapshot.snapshot_id))
        if change.state == NO_STATE and POINTER in metadata.properties:
            updates += (update.RemovePropertiesUpdate(removals=[POINTER]),)
        elif change.state:
            updates += (update.SetPropertiesUpdate(updates={POINTER: change.state}),)
        try:
            return catalog.write(lambda client: client.commit_table(table, requirements, updates)).metadata
        except (exceptions.CommitStateUnknownException, OSError, DBAPIError) as error:
            if isinstance(error, DBAPIError) and not error.connection_invalidated:
                raise
            raise unknown_outcome(f"{name} in {catalog}", one_line(error)) from error
    except (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError, exceptions.NoSuchTableError) as error:
        raise Overtaken from error


def _unchanged(metadata: TableMetadata) -> tuple[update.TableRequirement, ...]:
    main = metadata.refs.get(MAIN_BRANCH)
    return (
        update.AssertTableUUID(uuid=metadata.table_uuid),
        main_is_at(main.snapshot_id if main else None),
        update.AssertCurrentSchemaId.model_validate({"current-schema-id": metadata.current_schema_id}),
        update.AssertLastAssignedFieldId.model_validate({"last-assigned-field-id": metadata.last_column_id}),
        update.AssertDefaultSpecId.model_validate({"default-spec-id": metadata.default_spec_id}),
    )


def _move_main(metadata: TableMetadata, snapshot_id: int) -> update.TableUpdate:
    """Point the main branch at a snapshot, keeping its retention settings."""
    main = metadata.refs.get(MAIN_BRANCH)
    settings = main.model_dump() if main else {"type": SnapshotRefType.BRANCH}
    return update.SetSnapshotRefUpdate.model_validate(settings | {"ref-name": MAIN_BRANCH, "snapshot-id": snapshot_id})


def planned_table(catalog: Catalog, identifier: tuple[str, ...]) -> Table:
    """Start to create a table, which is the only way to learn where the catalog would put it.

    Where it cannot stage a creation, the table is created now, with the columns that count as missing.
    """
    if not catalog.namespace_exists(identifier[:-1]):
        # Another run may create it first.
        with suppress(exceptions.NamespaceAlreadyExistsError, IntegrityError):
            catalog.create_namespace(identifier[:-1])
    schema = with_new_ids(list(PLACEHOLDER), 0)
    try:
        try:
            return catalog.create_table_transaction(identifier, schema, properties=NEW_TABLE_PROPERTIES)._table
        except (NotImplementedError, exceptions.RESTError, ValueError):
            # REST catalogs refuse with 400, 406 or 501, and Glue may know no location before the table exists.
            # Any other cause stops this request too.
            return catalog.create_table(identifier, schema, properties=NEW_TABLE_PROPERTIES)
    except exceptions.TableAlreadyExistsError:
        return catalog.load_table(identifier)


def _creation(
    catalog: Catalog, identifier: tuple[str, ...], layout: TableLayout, location: str
) -> tuple[Table, tuple[update.TableUpdate, ...]]:
    """The table as it will be, and the updates that create it."""
    schema = Schema(*map(to_iceberg, layout.schema))
    spec = PartitionSpec(*partition_fields(layout, PARTITION_FIELD_ID_START))
    transaction = catalog.create_table_transaction(identifier, schema, location, spec, properties=NEW_TABLE_PROPERTIES)
    if transaction.table_metadata.schema().as_struct() != schema.as_struct():
        message = f"The catalog numbers the columns of {'.'.join(identifier)} in a way of its own."
        raise RunError(Code.WRITE_FAILED, message, "Create the table with another tool, and run again.")
    # PyIceberg has no public way to add a snapshot of one's own to a table that it is creating.
    return transaction._table, transaction._updates


class IcebergNames(BookkeepingNames):
    """Names checkpoint files in `data/` and without an extension, as some catalogs take no others.

    A renamed table keeps its location, and shares it with a new table of the old name. So a checkpoint is called
    SERIES_NUMBER, and each of a table's checkpoints has the series of the one before.
    """

    folder = "data/_headrace"
    claims = f"{folder}/claims"
    separator = "-"

    def __init__(self, table: str) -> None:
        self._table = table

    def new_state(self, current: str) -> str:
        return f"{_series(current) or secrets.token_hex(8)}_{super().new_state(current)}"

    def state_file(self, state: str, kind: str) -> str:
        if state.isdecimal():
            # As release 0.1 stored it.
            return BookkeepingNames().state_file(state, kind)
        if _series(state) is None:
            message = f"The property {POINTER} of {self._table} is damaged."
            raise RunError(Code.BAD_CHECKPOINT, message, "Restore it, or replace the table's rows with --full-refresh.")
        return super().state_file(state, kind)

    def is_own(self, state: str, current: str) -> bool:
        return _series(state) is not None and _series(state) == _series(current)


def _series(state: str) -> str | None:
    found = _STATE.fullmatch(state)
    return found[1] if found else None
