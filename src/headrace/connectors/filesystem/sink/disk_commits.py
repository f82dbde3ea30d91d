"""Commits on a local disk, under a lock. A folder's files and its state change together:

1. The intent is written: the files to add and those to remove.
2. The new files and the ledger move in.
3. The state is replaced, in one rename. This is the commit.
4. The files to remove go, and the old ledger, and the intent.

Stopped before step 3, a commit is undone; after it, it is finished. Both only ever delete, so they work on a full disk.
"""

import errno
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from pyarrow.fs import LocalFileSystem

from headrace.connectors.filesystem.bookkeeping import (
    BOOKKEEPING,
    INTENT,
    LAYOUT,
    LEDGER,
    STAGING,
    STATE,
    FolderState,
    Intent,
    encode,
    ledger_name,
    read_records,
)
from headrace.connectors.filesystem.sink.disk import DiskStaging, copy_access, locked, remove_if_empty, sync
from headrace.connectors.filesystem.sink.medium import FILE_STAGING, FolderChange

_TURNS: dict[Path, threading.Lock] = {}
"""The files of a folder share its lock. Sinks of one process queue here, as `lock_timeout` is for other processes."""


class DiskFile:
    """Commits a table that is one local file."""

    def __init__(self, path: Path, lock_timeout: float) -> None:
        self._path, self._lock_timeout = path, lock_timeout
        self.staging = DiskStaging(path.parent, FILE_STAGING)

    def recover(self) -> None:
        self.staging.sweep()

    def replace(self, prepare: Callable[[], str | None]) -> None:
        folder = self._path.parent
        with _TURNS.setdefault(folder, threading.Lock()), locked(folder, self._lock_timeout):
            if (result := prepare()) is not None:
                if self._path.exists():
                    copy_access(self._path, Path(result))
                Path(result).replace(self._path)
                sync(folder)
                self.staging.sync_parents()


class DiskFolder:
    """Commits a table that is a local folder."""

    def __init__(self, table: Path, lock_timeout: float, *, afresh: bool) -> None:
        self._table, self._books = table, table / BOOKKEEPING
        self._lock_timeout, self._afresh = lock_timeout, afresh
        self.staging = DiskStaging(self._books, STAGING)

    def recover(self) -> None:
        with locked(self._books, self._lock_timeout) as has_books:
            if has_books:
                _settle(self._table, lenient=self._afresh)
                self.staging.sweep()
                remove_if_empty([self._books])

    def commit(self, prepare: Callable[[], FolderChange | None]) -> None:
        self.staging.folder()
        with locked(self._books, self._lock_timeout):
            _settle(self._table, lenient=self._afresh)
            if change := prepare():
                _publish(self._table, self.staging, change)


def _publish(table: Path, staging: DiskStaging, change: FolderChange) -> None:
    books, state, add = table / BOOKKEEPING, change.state, change.add
    intent = Intent(layout=LAYOUT, commit=state.commit, add=tuple(add), remove=tuple(change.remove))
    staged_intent, staged_state = _staged(staging, intent), _staged(staging, state)
    try:
        staged_intent.replace(books / INTENT)
        sync(books)
        staging.sync_parents()
        for name, staged in add.items():
            (table / name).parent.mkdir(parents=True, exist_ok=True)
            # A reader that follows modification times must not find a file that is older than its arrival.
            os.utime(staged)
            if change.model is not None:
                copy_access(table / change.model, Path(staged))
            Path(staged).replace(table / name)
        if change.ledger is not None:
            Path(change.ledger).replace(table / ledger_name(state.commit))
        for folder in {books, table, *_partitions(table, tuple(add))}:
            sync(folder)
        staged_state.replace(books / STATE)
    finally:
        # If this fails too, the intent stays: it tells readers and the next run which files do not count.
        with suppress(OSError):
            _settle(table, lenient=True)


def _settle(table: Path, *, lenient: bool) -> None:
    """Finish or undo the commit that the intent tells of, if there is one."""
    books = table / BOOKKEEPING
    records = read_records(LocalFileSystem(), str(table), lenient=lenient)
    if records.intent is None:
        return
    sync(books)
    strays = records.strays()
    for name in strays:
        _remove(table / name)
    partitions = _partitions(table, strays)
    remove_if_empty(partitions)
    for folder in (table, *filter(os.path.isdir, partitions)):
        sync(folder)
    checkpoint = records.state and records.state.checkpoint
    for ledger in books.glob(f"{LEDGER}*"):
        if not checkpoint or ledger != table / ledger_name(checkpoint.ledger):
            ledger.unlink()
    (books / INTENT).unlink()


def _staged(staging: DiskStaging, record: Intent | FolderState) -> Path:
    path = Path(staging.new_path())
    path.write_bytes(encode(record))
    sync(path)
    return path


def _remove(path: Path) -> None:
    """Delete a file that may never have arrived, if only because its path is impossible."""
    try:
        path.unlink()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            raise


def _partitions(table: Path, names: Sequence[str]) -> set[Path]:
    return {table / folder for name in names for folder in Path(name).parents[:-1]}
