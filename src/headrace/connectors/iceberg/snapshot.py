"""Writes the manifests of the snapshot that follows a table's current one."""

from collections.abc import Iterator, Mapping, Sequence
from uuid import uuid4

import pyarrow as pa
from pyiceberg.conversions import to_bytes
from pyiceberg.io import FileIO
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
    ManifestWriter,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot, SnapshotSummaryCollector, Summary, update_snapshot_summaries
from pyiceberg.typedef import Record
from pyiceberg.types import PrimitiveType

from headrace.connectors.iceberg.schema import recorded
from headrace.connectors.shared.lakehouse.table import Change, NewFile


class NextSnapshot:
    """PyIceberg's own producers retry on top of other commits, and those may have moved the checkpoint."""

    def __init__(self, metadata: TableMetadata, io: FileIO, location: str) -> None:
        """`metadata` has the new columns and partitions already. `location` is where the new files are."""
        self._metadata = metadata
        self._io = io
        self._location = location
        self._id = metadata.new_snapshot_id()
        self._places = load_location_provider(metadata.location, metadata.properties)
        self._tally = SnapshotSummaryCollector()
        self._columns = {field.name: field for field in metadata.schema().fields}

    def write(self, change: Change) -> Snapshot:
        metadata, parent = self._metadata, self._metadata.current_snapshot()
        base = None if change.empties else parent
        removed = {file.data.label for file in change.removed}
        kept = (self._without(own, removed) for own in (base.manifests(self._io) if base else ()) if _is_live(own))
        manifests = [*self._with(change.added), *kept]
        sequence, parent_id = metadata.next_sequence_number(), parent.snapshot_id if parent else None
        location = self._places.new_metadata_location(f"snap-{self._id}-0-{uuid4()}.avro")
        output = self._io.new_output(location)
        with write_manifest_list(metadata.format_version, output, self._id, parent_id, sequence, "deflate") as writer:
            writer.add_manifests(manifests)
        operation = Operation.OVERWRITE if removed or base is not parent else Operation.APPEND
        summary = update_snapshot_summaries(Summary(operation, **self._tally.build()), base.summary if base else None)
        facts = {"snapshot-id": self._id, "parent-snapshot-id": parent_id, "sequence-number": sequence}
        facts_by_name = {"manifest-list": location, "summary": summary, "schema-id": metadata.current_schema_id}
        return Snapshot.model_validate(facts | facts_by_name)

    def _with(self, files: Sequence[NewFile]) -> Iterator[ManifestFile]:
        if not files:
            return
        with self._writer(self._metadata.default_spec_id) as writer:
            for record in map(self._record, files):
                writer.add(ManifestEntry.from_args(data_file=record))
                self._tally.add_file(record, self._metadata.schema(), self._metadata.spec())
        yield writer.to_manifest_file()

    def _without(self, manifest: ManifestFile, removed: set[str]) -> ManifestFile:
        may_change = removed and manifest.content == ManifestContent.DATA
        entries = manifest.fetch_manifest_entry(self._io) if may_change else []
        if not any(entry.data_file.file_path in removed for entry in entries):
            return manifest
        spec = self._metadata.specs()[manifest.partition_spec_id]
        with self._writer(spec.spec_id) as writer:
            for entry in entries:
                if entry.data_file.file_path in removed:
                    writer.delete(entry)
                    self._tally.remove_file(entry.data_file, self._metadata.schema(), spec)
                else:
                    writer.existing(entry)
        return writer.to_manifest_file()

    def _record(self, new: NewFile) -> DataFile:
        def by_id(values: Mapping[str, object]) -> dict[int, object]:
            return {self._columns[name].field_id: value for name, value in values.items() if value is not None}

        known = new.statistics.items()
        return DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=f"{self._location}/{new.name}",
            file_format=FileFormat.PARQUET,
            partition=Record(*map(recorded, new.partition)),
            record_count=new.file.rows,
            file_size_in_bytes=new.file.data.size,
            value_counts=by_id(dict.fromkeys(new.statistics, new.file.rows)),
            null_value_counts=by_id({name: own.null_count for name, own in known}),
            nan_value_counts=by_id(new.nans),
            lower_bounds=by_id({name: self._bytes(name, own.minimum) for name, own in known}),
            upper_bounds=by_id({name: self._bytes(name, own.maximum) for name, own in known}),
        )

    def _bytes(self, column: str, bound: pa.Scalar | None) -> bytes | None:
        kind = self._columns[column].field_type
        assert isinstance(kind, PrimitiveType)
        return None if bound is None else to_bytes(kind, recorded(bound))

    def _writer(self, spec_id: int) -> ManifestWriter:
        metadata, output = self._metadata, self._io.new_output(self._places.new_metadata_location(f"{uuid4()}-m0.avro"))
        spec = metadata.specs()[spec_id]
        return write_manifest(metadata.format_version, spec, metadata.schema(), output, self._id, "deflate")


def _is_live(manifest: ManifestFile) -> bool:
    return manifest.has_added_files() or manifest.has_existing_files()
