"""One version of an Iceberg table, and the commit of the next: columns, partitions, snapshot and checkpoint at once.

A commit requires the table to be as it was read. A catalog cannot compare a property, so every commit adds a
snapshot, even an empty one, and expects its parent.
"""

import json
import re
import secrets
from collections.abc import Hashable, Sequence
from functools import cached_property, partial

import pyarrow as pa
from pyiceberg import exceptions, manifest
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import Table, TableProperties, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.transforms import parse_transform
from sqlalchemy.exc import DBAPIError

from headrace.connectors.datafiles.s3 import unknown_outcome
from headrace.connectors.iceberg.catalog import CatalogSettings
from headrace.connectors.iceberg.evolution import Evolution, planned_table, staged_creation, with_kept_ids
from headrace.connectors.iceberg.metadata import file_statistics, table_files, to_arrow, to_iceberg, with_new_ids
from headrace.connectors.iceberg.retention import clean_up, ref_is_at
from headrace.connectors.iceberg.snapshots import NextSnapshot
from headrace.connectors.lakehouse.failures import Overtaken, one_line, reported, unsupported, upkeep
from headrace.connectors.lakehouse.folder import NO_STATE, BookkeepingNames, Folder
from headrace.connectors.lakehouse.table import LiveFile, Partition, TableChange, TableLayout, TableVersion, field_id
from headrace.contract import Write
from headrace.errors import Code, RunError
from headrace.filters.prune import Statistics

_LOST_RACE = (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError, exceptions.NoSuchTableError)
_POINTER = "headrace.checkpoint"
"""The table property that holds the name of the checkpoint."""

_STATE = re.compile(r"([0-9a-f]{16})_\d+")


class IcebergVersion(TableVersion):
    """One version of an Iceberg table."""

    data_folder = "data/"
    nearest_types = {pa.int8(): pa.int32(), pa.int16(): pa.int32(), pa.time64("ns"): pa.time64("us")}  # noqa: RUF012

    def __init__(self, table: Table | None, catalog: CatalogSettings, identifier: tuple[str, ...], name: str) -> None:
        self._table = table
        self._catalog = catalog
        self._identifier = identifier
        self._name = name
        self.layout, self.state = None, NO_STATE
        if table is not None:
            schema, mapping = table.schema(), table.name_mapping()
            # A void field may outlive its column, and needs none.
            partitions = tuple(
                Partition(own.name, schema.find_column_name(own.source_id) or schema.fields[0].name, str(own.transform))
                for own in table.spec().fields
            )
            self.layout = TableLayout(to_arrow(schema, mapping.root if mapping else [], name), partitions)
            self.state = table.properties.get(_POINTER, NO_STATE)
            self.properties = table.properties
            latest = table.current_snapshot()
            # Format version 1 counts nothing, but its ids are random.
            self.commits = (latest.sequence_number or latest.snapshot_id) if latest else 0

    @cached_property
    def folder(self) -> Folder:  # type: ignore[override]
        with reported(Code.WRITE_FAILED, self._name):
            table = self._table or self._catalog.write(lambda client: planned_table(client, self._identifier))
            io = PyArrowFileIO(table.io.properties)
            location = table.location().rstrip("/")
            scheme, host, root = io.parse_location(location, io.properties)
            if not io.parse_location(f"{location}/data", io.properties)[2].endswith("/data"):
                message = f"PyIceberg takes the ? or # in {location} for the end of the path."
                raise RunError(Code.BAD_SETTING, message, "Use a name without it.")
            return Folder(io.fs_by_scheme(scheme, host), root, location, _Names(self._name))

    @cached_property
    def files(self) -> Sequence[LiveFile]:
        return [file for file, _ in self._listing]

    @property
    def version(self) -> str:
        assert self._table is not None
        metadata = self._table.metadata
        # A column is dropped or renamed, and a name mapping set, with no new snapshot.
        columns = metadata.current_schema_id, metadata.properties.get(TableProperties.DEFAULT_NAME_MAPPING)
        return json.dumps([str(metadata.table_uuid), metadata.current_snapshot_id, *columns])

    def has_rows(self) -> bool:
        """Tell from the manifest list alone, unless the table has delete files."""
        if self._table and (snapshot := self._table.current_snapshot()):
            with reported(Code.READ_FAILED, self._name):
                listed = snapshot.manifests(self._table.io)
            only_data = all(own.content == manifest.ManifestContent.DATA for own in listed)
            if only_data and any(own.added_rows_count or own.existing_rows_count for own in listed):
                return True
        return super().has_rows()

    def statistics(self, file: int, column: pa.Field) -> Statistics:
        assert self._table is not None
        record = self._listing[file][1]
        with reported(Code.READ_FAILED, self._name):
            kind = self._table.schema().find_type(field_id(column) or 0)
            return file_statistics(record, self._table.specs()[record.spec_id], column, kind)

    def partition_of(self, file: int) -> Hashable | None:
        assert self._table is not None
        record, spec = self._listing[file][1], self._table.spec()
        if record.spec_id != spec.spec_id:
            return None
        return tuple(record.partition[place] for place in range(len(spec.fields)))

    def check_write(self, write: Write, layout: TableLayout) -> None:
        if self._table is None or self.layout is None:
            return
        version, hint = self._table.format_version, "Write to another table."
        if version > 2:
            raise unsupported(self._name, f"format version {version}", hint)
        for field in layout.schema:
            if "arrow.uuid" in str(field.type):
                raise unsupported(self._name, f"the type uuid for '{field.name}'", hint)
        for partition in layout.partitions:
            if partition.column not in layout.schema.names:
                raise unsupported(self._name, f"partitions by the nested column '{partition.column}'", hint)
        Evolution(self._table.metadata, self.layout, layout, self._name).check()

    def identify(self, fields: Sequence[pa.Field]) -> list[pa.Field]:
        last_id = self._table.metadata.last_column_id if self._table else 0
        numbered = to_arrow(with_new_ids(fields, last_id), [], self._name)
        return with_kept_ids(numbered, self.layout.schema if self.layout else ())

    def partition_values(self, partition: Partition, values: pa.Array) -> pa.Array:
        if partition.transform == "void":
            return pa.nulls(len(values), pa.int32())
        kind = to_iceberg(pa.field(partition.column, values.type)).field_type
        return parse_transform(partition.transform).pyarrow_transform(kind)(values)

    def publish(self, change: TableChange) -> None:
        try:
            metadata = self._commit(change)
        except _LOST_RACE as error:
            raise Overtaken from error
        if self._table is not None:
            with upkeep(f"old snapshots of {self._name} were not removed"):
                clean_up(self._catalog, self._table, metadata, self.folder)

    def _commit(self, change: TableChange) -> TableMetadata:
        table, name, location = self._table, ".".join(self._identifier), self.folder.location
        requirements: tuple[update.TableRequirement, ...]
        if table is None or self.layout is None:
            create = partial(staged_creation, identifier=self._identifier, layout=change.layout, location=location)
            table, updates = self._catalog.write(create)
            metadata, requirements = table.metadata, (update.AssertCreate(),)
        else:
            updates = tuple(Evolution(table.metadata, self.layout, change.layout, name).updates())
            metadata, requirements = update.update_table_metadata(table.metadata, updates), _unchanged(table.metadata)
        updates += NextSnapshot(metadata, table.io, location).updates(change)
        if change.state == NO_STATE and _POINTER in metadata.properties:
            updates += (update.RemovePropertiesUpdate(removals=[_POINTER]),)
        elif change.state:
            updates += (update.SetPropertiesUpdate(updates={_POINTER: change.state}),)
        try:
            return self._catalog.write(lambda client: client.commit_table(table, requirements, updates)).metadata
        except (exceptions.CommitStateUnknownException, OSError, DBAPIError) as error:
            if isinstance(error, DBAPIError) and not error.connection_invalidated:
                raise
            raise unknown_outcome(self._name, one_line(error)) from error

    @cached_property
    def _listing(self) -> list[tuple[LiveFile, manifest.DataFile]]:
        table = self._table
        if table is None or self.layout is None or (snapshot := table.current_snapshot()) is None:
            return []
        with reported(Code.READ_FAILED, self._name):
            entries = [entry for own in snapshot.manifests(table.io) for entry in own.fetch_manifest_entry(table.io)]
            return table_files(entries, table.specs(), self.layout.schema, PyArrowFileIO(table.io.properties))


def _unchanged(metadata: TableMetadata) -> tuple[update.TableRequirement, ...]:
    main = metadata.refs.get(MAIN_BRANCH)
    return (
        update.AssertTableUUID(uuid=metadata.table_uuid),
        ref_is_at(MAIN_BRANCH, main.snapshot_id if main else None),
        update.AssertCurrentSchemaId.model_validate({"current-schema-id": metadata.current_schema_id}),
        update.AssertLastAssignedFieldId.model_validate({"last-assigned-field-id": metadata.last_column_id}),
        update.AssertDefaultSpecId.model_validate({"default-spec-id": metadata.default_spec_id}),
    )


class _Names(BookkeepingNames):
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
            message = f"The property {_POINTER} of {self._table} is damaged."
            raise RunError(Code.BAD_CHECKPOINT, message, "Restore it, or replace the table's rows with --full-refresh.")
        return super().state_file(state, kind)

    def is_own(self, state: str, current: str) -> bool:
        return _series(state) is not None and _series(state) == _series(current)


def _series(state: str) -> str | None:
    found = _STATE.fullmatch(state)
    return found[1] if found else None
