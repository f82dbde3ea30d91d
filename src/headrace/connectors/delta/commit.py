"""Commits a change as the version that directly follows the one that was read.

The library's own retries are off: it would pass commits that it takes for unrelated, and they may move the checkpoint.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures, Transaction, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from headrace.connectors.datafiles.s3 import unknown_outcome
from headrace.connectors.delta.actions import add_action, now_ms, partition_text
from headrace.connectors.delta.schema import all_types, with_notes
from headrace.connectors.lakehouse.failures import one_line
from headrace.connectors.lakehouse.folder import Folder
from headrace.connectors.lakehouse.reading import read_file
from headrace.connectors.lakehouse.table import LiveFile, Overtaken, TableChange, TableLayout

APPLICATION = "headrace"
"""The id of the application transaction whose version is the number of the checkpoint."""


def commit(
    table: DeltaTable | None,
    old: TableLayout | None,
    change: TableChange,
    folder: Folder,
    storage_options: dict[str, str] | None,
) -> None:
    pointer = None if change.state is None else [Transaction(APPLICATION, int(change.state or 0))]
    properties = CommitProperties(max_commit_retries=0, app_transactions=pointer)
    entry = folder.path(f"_delta_log/{0 if table is None else table.version() + 1:020}.json")
    try:
        if table is None or old is None:
            _create(change, folder, storage_options, properties)
        elif change.layout.partitions != old.partitions:
            _repartition(table, change, folder, properties)
        elif change.empties:
            schema = _redeclared(table, change.layout)
            _allow_types(table, schema)
            table.create_write_transaction(
                [*_additions(change)], "overwrite", schema, _partition_columns(change), commit_properties=properties
            )
        else:
            _add_columns(table, list(change.layout.schema)[len(old.schema) :])
            actions: list[AddAction | RemoveAction] = [_removal(file, folder) for file in change.removed]
            actions += _additions(change)
            table.create_write_transaction(
                actions, "append", table.schema(), _partition_columns(change), commit_properties=properties
            )
    except CommitFailedError as error:
        if not _is_lost_race(error):
            raise
        raise Overtaken from error
    except OSError as error:
        # A request to S3 may still arrive. On a disk, what fails after the commit is the log's checkpoint.
        if storage_options is None and not folder.storage.get_file_info(entry).is_file:
            raise
        raise unknown_outcome(folder.location, one_line(error)) from error


def _is_lost_race(error: CommitFailedError) -> bool:
    """Whether another commit came first. The library reports used-up retries by their number alone."""
    return str(error).endswith("transaction: 0") or "already exists" in str(error)


def _create(
    change: TableChange, folder: Folder, storage_options: dict[str, str] | None, properties: CommitProperties
) -> None:
    try:
        create_table_with_add_actions(
            folder.location,
            Schema.from_arrow(change.layout.schema),
            _additions(change),
            partition_by=_partition_columns(change),
            storage_options=storage_options,
            commit_properties=properties,
        )
    except DeltaError as error:
        if "already exists" in str(error):
            raise Overtaken from error
        raise


def _redeclared(table: DeltaTable, layout: TableLayout) -> Schema:
    new, old = (json.loads(schema.to_json()) for schema in (Schema.from_arrow(layout.schema), table.schema()))
    return Schema.from_json(json.dumps(with_notes(new, old)))


def _allow_types(table: DeltaTable, schema: Schema) -> None:
    features = table.protocol().reader_features or ()
    if "timestamp_ntz" in all_types(json.loads(schema.to_json())) and "timestampNtz" not in features:
        with _preliminary(table) as properties:
            feature = TableFeatures.TimestampWithoutTimezone
            table.alter.add_feature(feature, allow_protocol_versions_increase=True, commit_properties=properties)


def _add_columns(table: DeltaTable, fields: list[pa.Field]) -> None:
    if fields:
        with _preliminary(table) as properties:
            table.alter.add_columns(Schema.from_arrow(pa.schema(fields)).fields, commit_properties=properties)


@contextmanager
def _preliminary(table: DeltaTable) -> Iterator[CommitProperties]:
    """A commit of its own, for what the library cannot do together with adding files. It changes no row."""
    expected = table.version() + 1
    yield CommitProperties(max_commit_retries=0)
    if table.version() != expected:
        raise Overtaken


def _repartition(table: DeltaTable, change: TableChange, folder: Folder, properties: CommitProperties) -> None:
    """Write the rows again with the library's writer, which alone can change partitions."""
    fields, schema = list(change.layout.schema), pa.schema(_redeclared(table, change.layout).to_arrow())
    batches = (batch.cast(schema) for new in change.added for batch in read_file(new.file, fields))
    write_deltalake(
        table,
        pa.RecordBatchReader.from_batches(schema, batches),
        mode="overwrite",
        schema_mode="overwrite",
        partition_by=_partition_columns(change),
        commit_properties=properties,
    )
    # The commit stands, and a vacuum removes what is left.
    with suppress(OSError):
        for new in change.added:
            folder.remove(new.name)


def _partition_columns(change: TableChange) -> list[str]:
    return [partition.column for partition in change.layout.partitions]


def _additions(change: TableChange) -> list[AddAction]:
    return [add_action(new, change.layout.partitions) for new in change.added]


def _removal(file: LiveFile, folder: Folder) -> RemoveAction:
    values = {column: partition_text(value) for column, value in file.constants.items()}
    return RemoveAction(file.data.path.removeprefix(f"{folder.root}/"), True, now_ms(), file.data.size, values)
