"""Writes the snapshot that follows a table's current one."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from uuid import uuid4

import pyarrow as pa
from pyiceberg import manifest as avro
from pyiceberg.conversions import to_bytes
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, ManifestContent, ManifestEntry, ManifestFile
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import TableProperties, update
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, SnapshotSummaryCollector, Summary, update_snapshot_summaries
from pyiceberg.typedef import Record
from pyiceberg.types import PrimitiveType
from pyiceberg.utils.properties import property_as_bool

from headrace.connectors.iceberg.metadata import recorded
from headrace.connectors.lakehouse.table import NewFile, TableChange

_MERGE_COUNT = TableProperties.MANIFEST_MIN_MERGE_COUNT_DEFAULT
_MANIFEST_BYTES = TableProperties.MANIFEST_TARGET_SIZE_BYTES_DEFAULT


class NextSnapshot:
    """Builds a snapshot. PyIceberg's producers would retry on top of commits that may have moved the checkpoint."""

    def __init__(self, metadata: TableMetadata, io: FileIO, location: str) -> None:
        """`metadata` has the new columns and partitions already. `location` is where the new files are."""
        self._metadata = metadata
        self._io = io
        self._location = location
        self._id = metadata.new_snapshot_id()
        self._places = load_location_provider(metadata.location, metadata.properties)
        self._tally = SnapshotSummaryCollector()
        self._columns = {field.name: field for field in metadata.schema().fields}

    def updates(self, change: TableChange) -> tuple[update.TableUpdate, ...]:
        """Write the manifests. Returns the updates that add the snapshot, and point the main branch at it."""
        metadata, parent = self._metadata, self._metadata.current_snapshot()
        removed = {file.data.label for file in change.removed}
        listed = parent.manifests(self._io) if parent else []
        live = [own for own in listed if own.has_added_files() or own.has_existing_files()]
        after = [self._without(own, None if change.empties else removed) for own in live]
        manifests = [*self._with(change.added), *self._merged(after)]
        sequence, parent_id = metadata.next_sequence_number(), parent.snapshot_id if parent else None
        location = self._places.new_metadata_location(f"snap-{self._id}-0-{uuid4()}.avro")
        output = self._io.new_output(location)
        with avro.write_manifest_list(metadata.format_version, output, self._id, parent_id, sequence, "deflate") as out:
            out.add_manifests(manifests)
        operation = Operation.OVERWRITE if removed or (change.empties and parent) else Operation.APPEND
        totals = parent.summary if parent else None
        summary = update_snapshot_summaries(Summary(operation, **self._tally.build()), totals)
        if not change.changes_rows:
            # PyIceberg works out no totals for this operation.
            summary = Summary(Operation.REPLACE, **summary.additional_properties)
        facts = {"snapshot-id": self._id, "parent-snapshot-id": parent_id, "sequence-number": sequence}
        facts_by_name = {"manifest-list": location, "summary": summary, "schema-id": metadata.current_schema_id}
        addition = update.AddSnapshotUpdate(snapshot=Snapshot.model_validate(facts | facts_by_name))
        main = metadata.refs.get(MAIN_BRANCH)
        # The branch keeps its retention settings.
        branch = main.model_dump() if main else {"type": SnapshotRefType.BRANCH}
        branch |= {"ref-name": MAIN_BRANCH, "snapshot-id": self._id}
        return addition, update.SetSnapshotRefUpdate.model_validate(branch)

    def _with(self, files: Sequence[NewFile]) -> Iterator[ManifestFile]:
        if not files:
            return
        with self._writer(self._metadata.spec(), self._metadata.schema(), ManifestContent.DATA) as writer:
            for record in map(self._record, files):
                writer.add(ManifestEntry.from_args(data_file=record))
                self._tally.add_file(record, self._metadata.schema(), self._metadata.spec())
        yield writer.to_manifest_file()

    def _without(self, manifest: ManifestFile, removed: set[str] | None) -> ManifestFile:
        """Rewrite a manifest without the `removed` data files. None stands for every file, delete files too."""
        may_change = removed is None or (removed and manifest.content == ManifestContent.DATA)
        entries = manifest.fetch_manifest_entry(self._io) if may_change else []
        goes = [removed is None or entry.data_file.file_path in removed for entry in entries]
        if not any(goes):
            return manifest
        spec = self._metadata.specs()[manifest.partition_spec_id]
        schema = self._schema_for(spec)
        with self._writer(spec, schema, manifest.content) as writer:
            for entry, is_removed in zip(entries, goes, strict=True):
                if is_removed:
                    writer.delete(entry)
                    self._tally.remove_file(entry.data_file, schema, spec)
                else:
                    writer.existing(entry)
        return writer.to_manifest_file()

    def _merged(self, manifests: Sequence[ManifestFile]) -> Iterator[ManifestFile]:
        """Merge small manifests with others of their order of magnitude, so that a record is seldom written again."""
        properties = self._metadata.properties
        is_enabled = property_as_bool(properties, TableProperties.MANIFEST_MERGE_ENABLED, True)
        least = max(2, int(properties.get(TableProperties.MANIFEST_MIN_MERGE_COUNT, _MERGE_COUNT)))
        target = int(properties.get(TableProperties.MANIFEST_TARGET_SIZE_BYTES, _MANIFEST_BYTES))
        tiers: dict[tuple[int, int], list[ManifestFile]] = {}
        for own in manifests:
            is_settled = own.content == ManifestContent.DATA and own.added_snapshot_id != self._id
            if is_enabled and is_settled and own.manifest_length * least <= target:
                digits = len(str((own.added_files_count or 0) + (own.existing_files_count or 0)))
                tiers.setdefault((own.partition_spec_id, digits), []).append(own)
            else:
                yield own
        for (spec_id, _), tier in tiers.items():
            if len(tier) < least:
                yield from tier
                continue
            spec = self._metadata.specs()[spec_id]
            with self._writer(spec, self._schema_for(spec), ManifestContent.DATA) as writer:
                for entry in chain.from_iterable(own.fetch_manifest_entry(self._io) for own in tier):
                    writer.existing(entry)
            yield writer.to_manifest_file()

    def _schema_for(self, spec: PartitionSpec) -> Schema:
        """The latest schema that has the columns of `spec`, which may have been dropped since."""
        sources, current = {part.source_id for part in spec.fields}, self._metadata.schema()
        return next((own for own in (current, *reversed(self._metadata.schemas)) if sources <= own.field_ids), current)

    def _record(self, new: NewFile) -> DataFile:
        def by_id(values: Mapping[str, object]) -> dict[int, object]:
            return {self._columns[name].field_id: value for name, value in values.items() if value is not None}

        def as_bytes(column: str, bound: pa.Scalar | None) -> bytes | None:
            kind = self._columns[column].field_type
            assert isinstance(kind, PrimitiveType)
            return None if bound is None else to_bytes(kind, recorded(bound))

        known = new.statistics.items()
        return DataFile.from_args(
            content=avro.DataFileContent.DATA,
            file_path=f"{self._location}/{new.name}",
            file_format=avro.FileFormat.PARQUET,
            partition=Record(*map(recorded, new.partition)),
            record_count=new.file.rows,
            file_size_in_bytes=new.file.data.size,
            value_counts=by_id(dict.fromkeys(new.statistics, new.file.rows)),
            null_value_counts=by_id({name: own.null_count for name, own in known}),
            nan_value_counts=by_id(new.nans),
            lower_bounds=by_id({name: as_bytes(name, own.minimum) for name, own in known}),
            upper_bounds=by_id({name: as_bytes(name, own.maximum) for name, own in known}),
        )

    def _writer(self, spec: PartitionSpec, schema: Schema, content: ManifestContent) -> avro.ManifestWriter:
        output = self._io.new_output(self._places.new_metadata_location(f"{uuid4()}-m0.avro"))
        if content == ManifestContent.DELETES:
            return _DeleteManifestWriter(spec, schema, output, self._id, "deflate")
        return avro.write_manifest(self._metadata.format_version, spec, schema, output, self._id, "deflate")


class _DeleteManifestWriter(avro.ManifestWriterV2):
    """Writes a manifest of delete files, which PyIceberg does not."""

    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}
