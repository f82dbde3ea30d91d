"""One version of a Delta table, as its log has it, and the commit of the version that directly follows it.

The library's own retries are off: it would pass commits that it takes for unrelated, and they may move the checkpoint.
"""

import json
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures, Transaction, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.transaction import create_table_with_add_actions

from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.s3 import unknown_outcome
from headrace.connectors.delta import log, retention
from headrace.connectors.lakehouse.failures import Overtaken, one_line, reported, unsupported, upkeep
from headrace.connectors.lakehouse.folder import NO_STATE, Folder
from headrace.connectors.lakehouse.reading import read_file
from headrace.connectors.lakehouse.table import LiveFile, NewFile, Partition, TableChange, TableLayout, TableVersion
from headrace.contract import Write
from headrace.errors import Code, RunError
from headrace.filters.prune import Statistics

_UNESCAPED = "!$&'()+,/:;=@"
"""What the library leaves as it is when it spells a path for the log."""
_APPLICATION = "headrace"
"""The id of the application transaction whose version is the number of the checkpoint."""


class DeltaVersion(TableVersion):
    """One version of a Delta table."""

    stores_partition_columns = False
    nearest_types = dict.fromkeys([pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")], pa.string())

    def __init__(self, table: DeltaTable | None, folder: Folder, storage_options: dict[str, str] | None) -> None:
        self._table = table
        self.folder = folder
        self._storage_options = storage_options
        self._columns: dict[tuple[str, str], pa.Array | None] = {}
        self.layout, self.state = None, NO_STATE
        if table is not None:
            self._metadata = log.DeltaMetadata(table, folder.location)
            self.layout = self._metadata.layout
            self.state = str(table.transaction_version(_APPLICATION) or NO_STATE)
            self.properties, self.commits = table.metadata().configuration, table.version() + 1

    @cached_property
    def files(self) -> Sequence[LiveFile]:
        if self._table is None:
            return []
        with reported(Code.READ_FAILED, self.folder.location):
            listed = (self._actions[name].to_pylist() for name in ("path", "size_bytes", "num_records"))
            return [self._file(place, *facts) for place, facts in enumerate(zip(*listed, strict=True))]

    @property
    def version(self) -> str:
        """Names the files too: a folder that is restored from a backup counts the same versions again."""
        assert self._table is not None
        with reported(Code.READ_FAILED, self.folder.location):
            return json.dumps([self._table.metadata().id, self._table.version(), sorted(self._spellings)])

    def statistics(self, file: int, column: pa.Field) -> Statistics:
        name = self._metadata.logged_names[column.name]
        recorded = (self._logged(part, name) for part in ("min", "max", "null_count"))
        low, high, nulls = (None if values is None else values[file] for values in recorded)
        count, rows = None if nulls is None else nulls.as_py(), self.files[file].rows
        # Writers cut text and timestamps.
        return Statistics(log.widened(low, -1), log.widened(high, 1), count, rows, truncated=True)

    def partition_of(self, file: int) -> Hashable:
        return tuple(self.files[file].constants.values())

    def check_write(self, write: Write, layout: TableLayout) -> None:
        if self._table:
            self._metadata.check_writable(write, layout)
        if len(layout.partitions) == len(layout.schema):
            message = "A Delta table needs a column that is not a partition column."
            raise RunError(Code.UNSUPPORTED, message, "Partition by fewer columns.")

    def partition_values(self, partition: Partition, values: pa.Array) -> pa.Array:
        log.check_partition_values(partition.column, values)
        return values

    def removal_obstacle(self, file: LiveFile) -> RunError | None:
        """The library cannot name a file in a removal if it has a deletion vector, or is oddly spelled."""
        name = file.data.path.removeprefix(f"{self.folder.root}/")
        if file.deleted is not None:
            hint = "Run REORG TABLE ... APPLY (PURGE) on it first."
            return unsupported(file.data.label, "a deletion vector and has rows to change", hint)
        if quote(name, safe=_UNESCAPED) not in self._spellings:
            hint = "Write the table again with `replace`, or rebuild the sink with --full-refresh."
            return unsupported(file.data.label, "an unusual spelling of its path and has rows to change", hint)
        return None

    def is_followed_by(self, file: NewFile) -> bool:
        try:
            entry = self.folder.read(_entry(self.commits))
        except FileNotFoundError:
            return False
        return file.name.rpartition("/")[2].encode() in entry

    def publish(self, change: TableChange) -> None:
        entry = self.folder.path(_entry(self.commits))
        try:
            commits = self._commit(change)
        except CommitFailedError as error:
            # The library reports used-up retries by their number alone.
            if str(error).endswith("transaction: 0") or "already exists" in str(error):
                raise Overtaken from error
            raise
        except DeltaError as error:
            if self._table is None and "already exists" in str(error):
                raise Overtaken from error
            # So many commits came first that this version's entry has left the log.
            if "earliest available version" in str(error):
                raise Overtaken from error
            raise
        except OSError as error:
            # A request to S3 may still arrive. On a disk, the library may fail as it reads its commit back.
            if self._storage_options is None and not self.folder.storage.get_file_info(entry).is_file:
                raise
            raise unknown_outcome(self.folder.location, one_line(error)) from error
        if self._table is not None:
            with upkeep(f"the log of {self.folder.location} was not cleaned up"):
                if retention.is_due(self.properties, self.commits, commits):
                    retention.clean_up(self.folder, self._storage_options)

    def _commit(self, change: TableChange) -> int:
        """Returns how many commits the table then has."""
        table, layout = self._table, change.layout
        pointer = None if change.state is None else [Transaction(_APPLICATION, int(change.state or 0))]
        final = _commit_options(pointer)
        columns = [partition.column for partition in layout.partitions]
        added = [log.add_action(new, layout.partitions, changes_rows=change.changes_rows) for new in change.added]
        if table is None or self.layout is None:
            create_table_with_add_actions(
                self.folder.location,
                Schema.from_arrow(layout.schema),
                added,
                partition_by=columns,
                configuration=retention.SHORT_HISTORY if change.is_frequent else None,
                storage_options=self._storage_options,
                **final,
            )
            return 1
        if layout.partitions != self.layout.partitions:
            # The rows are written again with the library's writer, which alone can change partitions.
            arrow = pa.schema(log.redeclared(table, layout).to_arrow())
            batches = (batch.cast(arrow) for new in change.added for batch in read_file(new.file, list(layout.schema)))
            rows = pa.RecordBatchReader.from_batches(arrow, batches)
            write_deltalake(table, rows, mode="overwrite", schema_mode="overwrite", partition_by=columns, **final)
            # The commit stands, and a vacuum removes what is left.
            with suppress(OSError):
                for new in change.added:
                    self.folder.remove(new.name)
            return self.commits + 1
        if change.empties:
            schema, features = log.redeclared(table, layout), table.protocol().reader_features or ()
            if "timestamp_ntz" in log.all_types(json.loads(schema.to_json())) and "timestampNtz" not in features:
                with _preliminary(table) as alone:
                    feature = TableFeatures.TimestampWithoutTimezone
                    table.alter.add_feature(feature, allow_protocol_versions_increase=True, **alone)
            table.create_write_transaction([*added], "overwrite", schema, columns, **final)
        else:
            # The library merges a struct with the one of that name.
            if fields := [field for field in layout.schema if field not in list(self.layout.schema)]:
                with _preliminary(table) as alone:
                    table.alter.add_columns(Schema.from_arrow(pa.schema(fields)).fields, **alone)
            removed = [
                log.remove_action(file, self.folder.root, changes_rows=change.changes_rows) for file in change.removed
            ]
            table.create_write_transaction([*removed, *added], "append", table.schema(), columns, **final)
        # The library moves `table` on by a preliminary commit, but not by the last one.
        return table.version() + 2

    @cached_property
    def _actions(self) -> pa.Table:
        assert self._table is not None
        return pa.table(self._table.get_add_actions())

    @cached_property
    def _spellings(self) -> set[str]:
        return set(self._actions["path"].to_pylist())

    @cached_property
    def _vectors(self) -> dict[str, pa.Array]:
        """Which rows are kept, by the path of each file that has a deletion vector."""
        assert self._table is not None
        vectors = pa.table(self._table.deletion_vectors())
        root = self._table.table_uri.rstrip("/")
        names = (unquote(uri).removeprefix(unquote(root)).lstrip("/") for uri in vectors["filepath"].to_pylist())
        # A copy of each, as a slice would take all the others along when it is pickled.
        masks = (pa.concat_arrays([mask.values]) for mask in vectors["selection_vector"])
        return dict(zip(names, masks, strict=True))

    def _logged(self, part: str, name: str) -> pa.Array | None:
        """One member of a struct in the add actions, for every file."""
        if (part, name) not in self._columns:
            has_it = part in self._actions.column_names and name in self._actions[part].type.names
            member = pc.struct_field(self._actions[part], [name]).combine_chunks() if has_it else None
            self._columns[part, name] = member
        return self._columns[part, name]

    def _file(self, place: int, spelled: str, size: int, rows: int | None) -> LiveFile:
        assert self.layout is not None
        name = unquote(spelled)
        if spelled.startswith("/") or (urlsplit(spelled).scheme and ":/" in spelled):
            data = DataFile(self.folder.storage, name, name, size)
            return LiveFile(data, rows, obstacle="a path outside the table, as a shallow clone does")
        constants = {}
        for partition in self.layout.partitions:
            values = self._logged("partition", partition.column)
            assert values is not None
            constants[partition.column] = values[place].cast(self.layout.schema.field(partition.column).type)
        deleted = None
        if "deletion_vector" in self._actions.column_names and self._actions["deletion_vector"][place].is_valid:
            deleted = partial(_positions, self._vectors[name])
        return LiveFile(self.folder.data_file(name, size), rows, constants, deleted)


def _entry(version: int) -> str:
    return f"_delta_log/{version:020}.json"


def _positions(kept: pa.Array) -> pa.Array:
    return pc.indices_nonzero(pc.invert(kept)).cast(pa.int64())


def _commit_options(pointer: list[Transaction] | None = None) -> dict[str, Any]:
    properties = CommitProperties(max_commit_retries=0, app_transactions=pointer)
    return {"commit_properties": properties, "post_commithook_properties": retention.NO_HOOKS}


@contextmanager
def _preliminary(table: DeltaTable) -> Iterator[dict[str, Any]]:
    """A commit of its own, for what the library cannot do together with adding files. It changes no row."""
    expected = table.version() + 1
    yield _commit_options()
    if table.version() != expected:
        raise Overtaken
