"""Expires the snapshots of an Iceberg table as its properties ask, and removes the files that only they had."""

import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from pyiceberg.catalog import Catalog, delete_files
from pyiceberg.io import FileIO
from pyiceberg.manifest import ManifestFile
from pyiceberg.table import Table, TableProperties, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot
from pyiceberg.utils.properties import property_as_bool

from headrace.connectors.iceberg.catalog import CatalogSettings
from headrace.connectors.lakehouse.failures import warn_of_history
from headrace.connectors.lakehouse.folder import Folder

NEW_TABLE_PROPERTIES = {
    TableProperties.MAX_SNAPSHOT_AGE_MS: "0",
    TableProperties.MIN_SNAPSHOTS_TO_KEEP: "20",
    TableProperties.METADATA_DELETE_AFTER_COMMIT_ENABLED: "true",
    TableProperties.METADATA_PREVIOUS_VERSIONS_MAX: "10",
    TableProperties.MANIFEST_MIN_MERGE_COUNT: "10",
}

_EXPIRED_AT_ONCE = 10
"""Expiry is a commit of its own, and reads every snapshot. So it waits for this many, and for a tenth of all."""
_WARN_EVERY = 100


def clean_up(catalog: CatalogSettings, table: Table, metadata: TableMetadata, folder: Folder) -> None:
    """Remove what `table` need not keep, now that a commit has given it `metadata`.

    Data files are only retired, and so removed later: a reader may still be at work on them.
    """
    io, count = table.io, len(metadata.snapshots)
    Catalog._delete_old_metadata(io, table.metadata, metadata)
    if _max_age(metadata) is None and count % _WARN_EVERY == 0:
        latest = sorted(own.timestamp_ms for own in metadata.snapshots)[-_WARN_EVERY:]
        unset = [TableProperties.MAX_SNAPSHOT_AGE_MS, TableProperties.METADATA_DELETE_AFTER_COMMIT_ENABLED]
        warn_of_history(folder.location, latest, unset)
    expired = _expired(metadata)
    if len(expired) < max(_EXPIRED_AT_ONCE, count // 10):
        return
    unchanged = tuple(ref_is_at(name, ref.snapshot_id) for name, ref in metadata.refs.items())
    removal = update.RemoveSnapshotsUpdate.model_validate({"snapshot-ids": [own.snapshot_id for own in expired]})
    after = catalog.write(lambda client: client.commit_table(table, unchanged, (removal,))).metadata
    Catalog._delete_old_metadata(io, metadata, after)
    kept = _manifests(after.snapshots, io)
    dead = _manifests(expired, io) - kept
    if any(not own.summary or own.summary.operation != Operation.APPEND for own in metadata.snapshots):
        within = f"{folder.location}/"
        files = _files(dead, io) - _files(kept, io)
        folder.retire([file.removeprefix(within) for file in files if file.startswith(within)])
    delete_files(io, {own.manifest_path for own in dead} | {own.manifest_list for own in expired}, "metadata")


def ref_is_at(name: str, snapshot_id: int | None) -> update.TableRequirement:
    return update.AssertRefSnapshotId.model_validate({"ref": name, "snapshot-id": snapshot_id})


def _max_age(metadata: TableMetadata) -> int | None:
    own = metadata.refs[MAIN_BRANCH].max_snapshot_age_ms
    age = own or metadata.properties.get(TableProperties.MAX_SNAPSHOT_AGE_MS)
    return None if age is None else int(age)


def _expired(metadata: TableMetadata) -> list[Snapshot]:
    """Return the snapshots of the main branch that the table does not keep.

    Those of a tag or of another branch stay, and so do those that were staged or rolled back.
    """
    main, properties, age = metadata.refs[MAIN_BRANCH], metadata.properties, _max_age(metadata)
    if age is None or not property_as_bool(properties, "gc.enabled", True):
        return []
    by_id = {own.snapshot_id: own for own in metadata.snapshots}
    held = {ref.snapshot_id for ref in metadata.refs.values()}
    for name, ref in metadata.refs.items():
        if name != MAIN_BRANCH and ref.snapshot_ref_type == SnapshotRefType.BRANCH:
            held.update(own.snapshot_id for own in _history(by_id, ref.snapshot_id))
    count = max(1, int(main.min_snapshots_to_keep or properties.get(TableProperties.MIN_SNAPSHOTS_TO_KEEP, 1)))
    older, limit = islice(_history(by_id, main.snapshot_id), count, None), time.time() * 1000 - age
    return [own for own in older if own.timestamp_ms < limit and own.snapshot_id not in held]


def _history(by_id: Mapping[int, Snapshot], latest: int | None) -> Iterator[Snapshot]:
    """Yield a snapshot and its ancestors. PyIceberg's `ancestors_of` searches all snapshots for each."""
    while latest is not None and latest in by_id:
        yield by_id[latest]
        latest = by_id[latest].parent_snapshot_id


def _manifests(snapshots: Iterable[Snapshot], io: FileIO) -> set[ManifestFile]:
    return {manifest for snapshot in snapshots for manifest in snapshot.manifests(io)}


def _files(manifests: Iterable[ManifestFile], io: FileIO) -> set[str]:
    return {entry.data_file.file_path for manifest in manifests for entry in manifest.fetch_manifest_entry(io)}
