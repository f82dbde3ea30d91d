"""Writes checkpoints of a Delta log, and removes the log entries and data files that the table no longer keeps."""

import re
from collections.abc import Mapping

from deltalake import DeltaTable, PostCommitHookProperties

from headrace.connectors.lakehouse.failures import warn_of_history
from headrace.connectors.lakehouse.folder import Folder
from headrace.errors import Code, RunError

_INTERVAL = "delta.checkpointInterval"
_DEFAULT_INTERVAL = 100
_FILE_RETENTION = "delta.deletedFileRetentionDuration"
_LOG_RETENTION = "delta.logRetentionDuration"
SHORT_HISTORY = {_INTERVAL: "20", _FILE_RETENTION: "interval 15 minutes", _LOG_RETENTION: "interval 1 hours"}
"""The properties of a new table that is to get a commit every few seconds."""
_DURATION = re.compile(r" *interval +\d+ +(nanosecond|microsecond|millisecond|second|minute|hour|day|week)s? *")
"""The library takes any other text, such as Spark's `90 days`, for the default or reads only a part of it."""

NO_HOOKS = PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)
"""The library's own clean-up would list the log in every commit, and fail a commit that has succeeded."""


def is_due(properties: Mapping[str, str], before: int, after: int) -> bool:
    """Whether the log gets a checkpoint, now that commits have taken it from one number of entries to another."""
    interval = max(1, int(properties.get(_INTERVAL, _DEFAULT_INTERVAL)))
    return before // interval < after // interval


def clean_up(folder: Folder, storage_options: dict[str, str] | None) -> None:
    """Write a checkpoint of the latest version, and remove what has expired."""
    table = DeltaTable(folder.location, storage_options=storage_options)
    properties = table.metadata().configuration
    # A checkpoint forgets the files that have expired, so they go first, and those that expire meanwhile go after it.
    # `table` goes on reading the log as it was before the checkpoint.
    try:
        removed = _vacuum(table, folder, set())
    finally:
        DeltaTable(folder.location, version=table.version(), storage_options=storage_options).create_checkpoint()
    _vacuum(table, folder, removed)
    if properties.get("delta.enableExpiredLogCleanup", "true").lower() == "true":
        _check_duration(properties, _LOG_RETENTION)
        table.cleanup_metadata()
    if unset := [name for name in (_FILE_RETENTION, _LOG_RETENTION) if name not in properties]:
        warn_of_history(folder.location, [own.get("timestamp", 0) for own in table.history(_DEFAULT_INTERVAL)], unset)


def _vacuum(table: DeltaTable, folder: Folder, gone: set[str]) -> set[str]:
    """Remove the files that left the table longer ago than its owner says. Returns their names.

    The library only names them, as its own removal takes two commits. A file that the log never had stays: it may
    belong to a write that is under way.
    """
    properties = table.metadata().configuration
    if _FILE_RETENTION not in properties:
        return set()
    _check_duration(properties, _FILE_RETENTION)
    expired = set(table.vacuum(dry_run=True))
    for name in expired - gone:
        folder.remove(name)
    return expired


def _check_duration(properties: Mapping[str, str], name: str) -> None:
    if name in properties and not _DURATION.fullmatch(properties[name]):
        message = f"The deltalake library would misread {name}, '{properties[name]}'."
        raise RunError(Code.BAD_SETTING, message, "Write it as in 'interval 30 days'.")
