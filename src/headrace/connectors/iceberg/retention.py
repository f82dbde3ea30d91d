"""Expires old snapshots and metadata files after a commit, as far as the table's properties ask for it."""

import time
from collections.abc import Iterable
from itertools import pairwise, takewhile

from pyiceberg.catalog import Catalog, delete_files
from pyiceberg.io import FileIO
from pyiceberg.manifest import ManifestFile
from pyiceberg.table import Table, TableProperties, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Operation, Snapshot
from pyiceberg.utils.properties import property_as_bool

from headrace.connectors.iceberg.catalog import CatalogSettings
from headrace.connectors.lakehouse.claims import Claims

NEW_TABLE_PROPERTIES = {
    TableProperties.MAX_SNAPSHOT_AGE_MS: "0",
    TableProperties.MIN_SNAPSHOTS_TO_KEEP: "20",
    TableProperties.METADATA_DELETE_AFTER_COMMIT_ENABLED: "true",
    TableProperties.METADATA_PREVIOUS_VERSIONS_MAX: "10",
    TableProperties.MANIFEST_MIN_MERGE_COUNT: "10",
}

_EXPIRED_AT_ONCE = 10
"""Expiry is a commit of its own, so it waits until it is worth one."""


def clean_up(catalog: CatalogSettings, table: Table, metadata: TableMetadata, claims: Claims) -> None:
    """Remove what `table` need not keep, now that a commit has given it `metadata`.

    Data files are only claimed, and so removed a day later: a reader may still be at work on them.
    """
    io = table.io
    Catalog._delete_old_metadata(io, table.metadata, metadata)
    expired = _expired(metadata)
    if len(expired) < _EXPIRED_AT_ONCE:
        return
    unchanged = update.AssertRefSnapshotId.model_validate(
        {"ref": MAIN_BRANCH, "snapshot-id": metadata.current_snapshot_id}
    )
    removal = update.RemoveSnapshotsUpdate.model_validate({"snapshot-ids": [own.snapshot_id for own in expired]})
    after = catalog.write(lambda client: client.commit_table(table, (unchanged,), (removal,))).metadata
    Catalog._delete_old_metadata(io, metadata, after)
    kept = _manifests(after.snapshots, io)
    dead = _manifests(expired, io) - kept
    if any(not own.summary or own.summary.operation != Operation.APPEND for own in metadata.snapshots):
        folder = f"{claims.folder.location}/"
        files = _files(dead, io) - _files(kept, io)
        claims.claim(file.removeprefix(folder) for file in files if file.startswith(folder))
    delete_files(io, {own.manifest_path for own in dead} | {own.manifest_list for own in expired}, "metadata")


def _expired(metadata: TableMetadata) -> list[Snapshot]:
    """Return the oldest snapshots that the table does not keep. Tags, branches and rollbacks are left to its owner."""
    main, properties = metadata.refs[MAIN_BRANCH], metadata.properties
    age = main.max_snapshot_age_ms or properties.get(TableProperties.MAX_SNAPSHOT_AGE_MS)
    history = sorted(metadata.snapshots, key=lambda own: (own.sequence_number, own.timestamp_ms))
    is_linear = len(metadata.refs) == 1 and all(b.parent_snapshot_id == a.snapshot_id for a, b in pairwise(history))
    if age is None or not is_linear or not property_as_bool(properties, "gc.enabled", True):
        return []
    count = max(1, int(main.min_snapshots_to_keep or properties.get(TableProperties.MIN_SNAPSHOTS_TO_KEEP, 1)))
    return list(takewhile(lambda own: own.timestamp_ms < time.time() * 1000 - int(age), history[:-count]))


def _manifests(snapshots: Iterable[Snapshot], io: FileIO) -> set[ManifestFile]:
    return {manifest for snapshot in snapshots for manifest in snapshot.manifests(io)}


def _files(manifests: Iterable[ManifestFile], io: FileIO) -> set[str]:
    return {entry.data_file.file_path for manifest in manifests for entry in manifest.fetch_manifest_entry(io)}
