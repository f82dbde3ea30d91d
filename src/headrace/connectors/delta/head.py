"""One version of a Delta table, as its log has it."""

import json
from collections.abc import Sequence
from functools import cached_property, partial
from urllib.parse import quote, unquote, urlsplit

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable

from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.delta.actions import check_partition_values, proven
from headrace.connectors.delta.commit import APPLICATION, commit
from headrace.connectors.delta.features import check_readable, check_writable, mapping_mode
from headrace.connectors.delta.schema import DeltaSchema
from headrace.connectors.lakehouse.bookkeeping import NO_STATE
from headrace.connectors.lakehouse.failures import reported
from headrace.connectors.lakehouse.folder import Folder
from headrace.connectors.lakehouse.table import LiveFile, Partition, TableChange, TableLayout, TableVersion, unsupported
from headrace.contract import Write
from headrace.errors import Code, RunError
from headrace.filters.prune import Statistics

_UNESCAPED = "!$&'()+,/:;=@"
"""What the library leaves as it is when it spells a path for the log."""


class DeltaVersion(TableVersion):
    """One version of a Delta table."""

    stores_partition_columns = False

    def __init__(self, table: DeltaTable | None, folder: Folder, storage_options: dict[str, str] | None) -> None:
        self._table = table
        self._folder = folder
        self._storage_options = storage_options
        self._columns: dict[tuple[str, str], pa.Array | None] = {}
        self.layout, self.state = None, NO_STATE
        if table is not None:
            check_readable(folder.location, table.protocol())
            metadata = table.metadata()
            declared = json.loads(table.schema().to_json())
            self._schema = DeltaSchema(declared, mapping_mode(metadata.configuration), folder.location)
            self.layout = TableLayout(self._schema.arrow, tuple(Partition(n, n) for n in metadata.partition_columns))
            self.state = str(table.transaction_version(APPLICATION) or NO_STATE)

    @property
    def folder(self) -> Folder:
        return self._folder

    @cached_property
    def files(self) -> Sequence[LiveFile]:
        if self._table is None:
            return []
        with reported(Code.READ_FAILED, self._folder.location):
            listed = (self._actions[name].to_pylist() for name in ("path", "size_bytes", "num_records"))
            return [self._file(place, *facts) for place, facts in enumerate(zip(*listed, strict=True))]

    def statistics(self, file: int, column: pa.Field) -> Statistics:
        recorded = (self._logged(part, self._schema.logged_names[column.name]) for part in ("min", "max", "null_count"))
        low, high, nulls = (None if values is None else values[file] for values in recorded)
        return proven(low, high, None if nulls is None else nulls.as_py(), self.files[file].rows)

    def stored_type(self, kind: pa.DataType) -> pa.DataType:
        return pa.string() if pa.types.is_time(kind) else kind

    def check_write(self, write: Write, layout: TableLayout) -> None:
        if table := self._table:
            settings = table.metadata().configuration
            check_writable(self._folder.location, table.protocol(), settings, self._schema.notes, write)
            if self.layout and layout.partitions != self.layout.partitions and self._schema.has_typed_notes:
                feature = "column metadata that is not text, and is to get other partitions"
                raise unsupported(self._folder.location, feature, "Keep its partitions, or write to another table.")
        if len(layout.partitions) == len(layout.schema):
            message = "A Delta table needs a column that is not a partition column."
            raise RunError(Code.UNSUPPORTED, message, "Partition by fewer columns.")

    def partition_values(self, partition: Partition, values: pa.Array) -> pa.Array:
        check_partition_values(partition.column, values)
        return values

    def check_removal(self, file: LiveFile) -> None:
        """Refuse a file that the library cannot name in a removal: one with a deletion vector, or oddly spelled."""
        name = file.data.path.removeprefix(f"{self._folder.root}/")
        if file.deleted is not None:
            hint = "Run REORG TABLE ... APPLY (PURGE) on it first."
            raise unsupported(file.data.label, "a deletion vector and has rows to change", hint)
        if quote(name, safe=_UNESCAPED) not in self._spellings:
            hint = "Write the table again with `replace`, or rebuild the sink with --full-refresh."
            raise unsupported(file.data.label, "an unusual spelling of its path and has rows to change", hint)

    def publish(self, change: TableChange) -> None:
        commit(self._table, self.layout, change, self._folder, self._storage_options)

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
            self._columns[part, name] = (
                pc.struct_field(self._actions[part], [name]).combine_chunks() if has_it else None
            )
        return self._columns[part, name]

    def _file(self, place: int, spelled: str, size: int, rows: int | None) -> LiveFile:
        assert self.layout is not None
        name, folder = unquote(spelled), self._folder
        if spelled.startswith("/") or (urlsplit(spelled).scheme and ":/" in spelled):
            data = DataFile(folder.storage, name, name, size)
            return LiveFile(data, rows, obstacle="a path outside the table, as a shallow clone does")
        constants = {}
        for partition in self.layout.partitions:
            values = self._logged("partition", partition.column)
            assert values is not None
            constants[partition.column] = values[place].cast(self.layout.schema.field(partition.column).type)
        has_vector = (
            "deletion_vector" in self._actions.column_names and self._actions["deletion_vector"][place].is_valid
        )
        deleted = partial(_positions, self._vectors[name]) if has_vector else None
        data = DataFile(folder.storage, folder.path(name), f"{folder.location}/{name}", size)
        return LiveFile(data, rows, constants, deleted)


def _positions(kept: pa.Array) -> pa.Array:
    return pc.indices_nonzero(pc.invert(kept)).cast(pa.int64())
