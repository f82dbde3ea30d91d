"""Commits columns, partitions, a snapshot and the checkpoint's number at once, if the table is still as it was read.

A catalog cannot compare a property, so every commit adds a snapshot, even an empty one, and expects its parent.
"""

from collections.abc import Iterator
from contextlib import suppress

from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import (
    CommitFailedException,
    NamespaceAlreadyExistsError,
    NoSuchTableError,
    TableAlreadyExistsError,
)
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.transforms import IdentityTransform
from sqlalchemy.exc import IntegrityError

from headrace.connectors.iceberg.schema import to_iceberg
from headrace.connectors.iceberg.snapshot import NextSnapshot
from headrace.connectors.shared.lakehouse.columns import field_id
from headrace.connectors.shared.lakehouse.table import NO_STATE, Change, Layout, Overtaken
from headrace.errors import Code, RunError

POINTER = "headrace.checkpoint"
"""The table property that holds the number of the checkpoint."""


def ensure_namespace(catalog: Catalog, namespace: tuple[str, ...]) -> None:
    if not catalog.namespace_exists(namespace):
        # Another run may create it first.
        with suppress(NamespaceAlreadyExistsError, IntegrityError):
            catalog.create_namespace(namespace)


def commit(
    catalog: Catalog,
    identifier: tuple[str, ...],
    table: Table | None,
    old: Layout | None,
    change: Change,
    location: str,
) -> None:
    requirements: tuple[update.TableRequirement, ...]
    try:
        if table is None or old is None:
            table, updates = _creation(catalog, identifier, change.layout, location)
            metadata, requirements = table.metadata, (update.AssertCreate(),)
        else:
            updates = tuple(_evolution(table.metadata, old, change.layout))
            metadata, requirements = update.update_table_metadata(table.metadata, updates), _unchanged(table.metadata)
        snapshot = NextSnapshot(metadata, table.io, location).write(change)
        updates += (update.AddSnapshotUpdate(snapshot=snapshot), _move_main(metadata, snapshot.snapshot_id))
        catalog.commit_table(table, requirements, (*updates, *_pointer(metadata, change.state)))
    except (CommitFailedException, TableAlreadyExistsError, NoSuchTableError) as error:
        raise Overtaken from error


def _creation(
    catalog: Catalog, identifier: tuple[str, ...], layout: Layout, location: str
) -> tuple[Table, tuple[update.TableUpdate, ...]]:
    schema = Schema(*map(to_iceberg, layout.schema))
    spec = PartitionSpec(*_partition_fields(layout, PARTITION_FIELD_ID_START))
    transaction = catalog.create_table_transaction(identifier, schema, location, spec)
    if transaction.table_metadata.schema().as_struct() != schema.as_struct():
        message = f"The catalog numbers the columns of {'.'.join(identifier)} in a way of its own."
        raise RunError(Code.WRITE_FAILED, message, "Create the table with another tool, and run again.")
    # PyIceberg has no public way to add a snapshot of one's own to a table that it is creating.
    return transaction._table, transaction._updates


def _unchanged(metadata: TableMetadata) -> tuple[update.TableRequirement, ...]:
    main = metadata.refs.get(MAIN_BRANCH)
    return (
        update.AssertTableUUID(uuid=metadata.table_uuid),
        update.AssertRefSnapshotId.model_validate({"ref": MAIN_BRANCH, "snapshot-id": main and main.snapshot_id}),
        update.AssertCurrentSchemaId.model_validate({"current-schema-id": metadata.current_schema_id}),
        update.AssertLastAssignedFieldId.model_validate({"last-assigned-field-id": metadata.last_column_id}),
        update.AssertDefaultSpecId.model_validate({"default-spec-id": metadata.default_spec_id}),
    )


def _evolution(metadata: TableMetadata, old: Layout, new: Layout) -> Iterator[update.TableUpdate]:
    current = metadata.schema()
    kept = {field.field_id: field for field in current.fields}
    fields = [kept.get(field_id(field) or 0) or to_iceberg(field) for field in new.schema]
    ids = set(Schema(*fields).field_ids)
    if fields != list(current.fields):
        keys = current.identifier_field_ids if ids.issuperset(current.identifier_field_ids) else []
        number = 1 + max(schema.schema_id for schema in metadata.schemas)
        yield update.AddSchemaUpdate(schema=Schema(*fields, schema_id=number, identifier_field_ids=keys))
        yield update.SetCurrentSchemaUpdate.model_validate({"schema-id": -1})
    if not ids.issuperset(part.source_id for part in metadata.sort_order().fields):
        if metadata.sort_order_by_id(UNSORTED_SORT_ORDER.order_id) is None:
            yield update.AddSortOrderUpdate.model_validate({"sort-order": UNSORTED_SORT_ORDER})
        yield update.SetDefaultSortOrderUpdate.model_validate({"sort-order-id": UNSORTED_SORT_ORDER.order_id})
    sources = [part.source_id for part in metadata.spec().fields if str(part.transform) != "void"]
    if new.partitions != old.partitions or not ids.issuperset(sources):
        yield from _repartition(metadata, new)


def _repartition(metadata: TableMetadata, layout: Layout) -> Iterator[update.TableUpdate]:
    def meaning(fields: tuple[PartitionField, ...]) -> list[tuple[object, ...]]:
        return [(part.source_id, part.name, str(part.transform)) for part in fields]

    fields = _partition_fields(layout, 1 + (metadata.last_partition_id or PARTITION_FIELD_ID_START - 1))
    number = next((spec.spec_id for spec in metadata.partition_specs if meaning(spec.fields) == meaning(fields)), None)
    if number is None:
        yield update.AddPartitionSpecUpdate(spec=PartitionSpec(*fields, spec_id=1 + max(metadata.specs())))
    yield update.SetDefaultSpecUpdate.model_validate({"spec-id": -1 if number is None else number})


def _partition_fields(layout: Layout, first_id: int) -> tuple[PartitionField, ...]:
    """Partitions that Headrace sets up are by identity."""
    return tuple(
        PartitionField(field_id(layout.schema.field(own.column)), number, IdentityTransform(), own.name)
        for number, own in enumerate(layout.partitions, first_id)
    )


def _move_main(metadata: TableMetadata, snapshot_id: int) -> update.TableUpdate:
    """The branch keeps its retention settings."""
    main = metadata.refs.get(MAIN_BRANCH)
    settings = main.model_dump() if main else {"type": SnapshotRefType.BRANCH}
    return update.SetSnapshotRefUpdate.model_validate(settings | {"ref-name": MAIN_BRANCH, "snapshot-id": snapshot_id})


def _pointer(metadata: TableMetadata, state: int | None) -> Iterator[update.TableUpdate]:
    if state == NO_STATE and POINTER in metadata.properties:
        yield update.RemovePropertiesUpdate(removals=[POINTER])
    elif state:
        yield update.SetPropertiesUpdate(updates={POINTER: str(state)})
