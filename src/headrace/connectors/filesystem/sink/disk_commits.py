"""Commits on a local disk, under a lock. A folder's files and its state change together:

1. The intent is written: the files to add and those to remove.
2. The new files and the ledger move in.
3. The state is replaced, in one rename. This is the commit.
4. The files to remove go, and the old ledger, and the intent.

Stopped before step 3, a commit is undone; after it, it is finished. Both only ever delete, so they work on a full disk.
"""

import errno
import glob
import os
import shutil
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow.fs import LocalFileSystem

from headrace.connectors.filesystem import bookkeeping
from headrace.connectors.filesystem.bookkeeping import INTENT, STATE, FolderChange, ledger_name
from headrace.connectors.filesystem.sink.writing import reporting
from headrace.connectors.waiting import Patience

_ATTEMPTS = 20
_ACL = "system.posix_acl_access"
_TURNS: dict[Path, threading.Lock] = {}
"""The files of a folder share its lock. Sinks of one process queue here, as `lock_timeout` is for other processes."""


class DiskFile:
    """Commits a table that is one local file."""

    def __init__(self, path: Path, lock_timeout: float) -> None:
        self._path, self._lock_timeout = path, lock_timeout
        self.staging = DiskStaging(path.parent, bookkeeping.FILE_STAGING)

    def replace(self, prepare: Callable[[], str | None]) -> None:
        folder = self._path.parent
        with _TURNS.setdefault(folder, threading.Lock()), _locked(folder, self._lock_timeout):
            if (result := prepare()) is not None:
                if self._path.exists():
                    _copy_access(self._path, Path(result))
                Path(result).replace(self._path)
                sync(folder)
                self.staging.sync_parents()


class DiskFolder:
    """Commits a table that is a local folder."""

    def __init__(self, table: Path, lock_timeout: float, *, afresh: bool) -> None:
        self._table, self._metadata = table, table / bookkeeping.BOOKKEEPING
        self._lock_timeout, self._afresh = lock_timeout, afresh
        self.staging = DiskStaging(self._metadata, bookkeeping.STAGING)

    def recover(self) -> None:
        with _locked(self._metadata, self._lock_timeout) as has_books:
            if has_books:
                self._settle(lenient=self._afresh)
                self.staging.sweep()
                _remove_if_empty([self._metadata])

    def commit(self, prepare: Callable[[], FolderChange | None]) -> None:
        self.staging.folder()
        with _locked(self._metadata, self._lock_timeout):
            self._settle(lenient=self._afresh)
            if change := prepare():
                self._publish(change)

    def _publish(self, change: FolderChange) -> None:
        table, metadata, add = self._table, self._metadata, change.intent.add
        staged_intent, staged_state = self._staged(change.intent), self._staged(change.state)
        try:
            staged_intent.replace(metadata / INTENT)
            sync(metadata)
            self.staging.sync_parents()
            for name, staged in zip(add, change.staged, strict=True):
                (table / name).parent.mkdir(parents=True, exist_ok=True)
                # A reader that follows modification times must not find a file that is older than its arrival.
                os.utime(staged)
                if change.model is not None:
                    _copy_access(table / change.model, Path(staged))
                Path(staged).replace(table / name)
            if change.ledger is not None:
                Path(change.ledger).replace(table / ledger_name(change.state.commit))
            for folder in {metadata, table, *_partitions(table, add)}:
                sync(folder)
            staged_state.replace(metadata / STATE)
        finally:
            # If this fails too, the intent stays: it tells readers and the next run which files do not count.
            with suppress(OSError):
                self._settle(lenient=True)

    def _settle(self, *, lenient: bool) -> None:
        """Finish or undo the commit that the intent tells of, if there is one."""
        table, metadata = self._table, self._metadata
        records = bookkeeping.read_records(LocalFileSystem(), str(table), lenient=lenient)
        if records.intent is None:
            return
        sync(metadata)
        strays = records.strays()
        for name in strays:
            _remove(table / name)
        partitions = _partitions(table, strays)
        _remove_if_empty(partitions)
        for folder in (table, *filter(os.path.isdir, partitions)):
            sync(folder)
        checkpoint = records.state and records.state.checkpoint
        for ledger in metadata.glob(f"{bookkeeping.LEDGER}*"):
            if not checkpoint or ledger != table / ledger_name(checkpoint.ledger):
                ledger.unlink()
        (metadata / INTENT).unlink()

    def _staged(self, record: bookkeeping.Versioned) -> Path:
        path = Path(self.staging.new_path())
        path.write_bytes(bookkeeping.encode(record))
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


class DiskStaging:
    """A run's own folder, made on first use. Its lock tells other runs that its owner is alive."""

    storage = LocalFileSystem()

    def __init__(self, parent: Path, prefix: str) -> None:
        self._parent, self._prefix = parent, prefix
        self._folder: tuple[Path, int | None] | None = None
        """With the descriptor that holds its lock, which a copy does not have."""
        self._created: set[Path] = set()
        self._guard = threading.Lock()

    def __getstate__(self) -> tuple[Path, str, Path]:
        """Makes the folder now, so that what copies write is under the lock of the process that will commit it."""
        with reporting(str(self._parent)):
            return self._parent, self._prefix, self.folder()

    def __setstate__(self, state: tuple[Path, str, Path]) -> None:
        DiskStaging.__init__(self, *state[:2])
        self._folder = state[2], None

    def folder(self) -> Path:
        with self._guard:
            self._folder = self._folder or self._create()
            return self._folder[0]

    def new_path(self) -> str:
        return str(self.folder() / f"{uuid.uuid4().hex}.staged")

    def keep(self, path: str) -> None:
        sync(Path(path))

    def sweep(self) -> None:
        """Remove the staging folders of dead runs."""
        # Path.glob would fail if another sink removed the empty parent meanwhile.
        for name in glob.glob(f"{self._prefix}*", root_dir=self._parent):  # noqa: PTH207
            with _locked(self._parent / name) as is_dead:
                if is_dead:
                    shutil.rmtree(self._parent / name)

    def discard(self) -> None:
        """Remove the folder, and the folders that were made for it if nothing else is in them."""
        folder, descriptor = self._folder or (None, None)
        if folder is not None and descriptor is not None:
            self._folder = None
            # What cannot be removed now is swept by the next run.
            shutil.rmtree(folder, ignore_errors=True)
            os.close(descriptor)
        _remove_if_empty(self._created)

    def sync_parents(self) -> None:
        for folder in self._created:
            sync(folder.parent)

    def _create(self) -> tuple[Path, int]:
        """Make and lock the folder. Another sink may take new folders for abandoned ones, so this tries again."""
        for _ in range(_ATTEMPTS):
            folder = self._parent / f"{self._prefix}{uuid.uuid4().hex}"
            self._created.update(parent for parent in folder.parents if not parent.exists())
            with suppress(FileNotFoundError, FileExistsError):
                folder.mkdir(parents=True)
            if (descriptor := _lock(folder)) is not None:
                return folder, descriptor
        raise OSError(f"no folder can be made in {self._parent}")


def sync(path: Path) -> None:
    """Put a file's content, or a folder's list of names, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _copy_access(model: Path, path: Path) -> None:
    """Copy the mode and the access control list; and the group and the owner, as far as this user may give them."""
    found = model.stat()
    if sys.platform == "linux":
        # A file system may have no such lists, and a file need have none.
        with suppress(OSError):
            os.removexattr(path, _ACL)
        with suppress(OSError):
            os.setxattr(path, _ACL, os.getxattr(model, _ACL))
    with suppress(OSError):
        os.chown(path, -1, found.st_gid)
    shutil.copymode(model, path)
    with suppress(OSError):
        os.chown(path, found.st_uid, -1)


def _lock(folder: Path, timeout: float | None = None) -> int | None:
    """Lock a folder until the returned descriptor is closed or the process dies. None if it is gone.

    If another process has the lock, this waits for `timeout` seconds and raises TimeoutError; without, it returns None.
    """
    import fcntl

    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return None

    def take(pause: float) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(pause)
            return False
        return True

    held = False
    try:
        if timeout is not None:
            Patience(f"the lock that another process holds on {folder}", timeout, "lock_timeout").until(take)
        with suppress(FileNotFoundError):
            held = take(0) and os.path.samestat(os.fstat(descriptor), folder.stat())
    finally:
        if not held:
            os.close(descriptor)
    return descriptor if held else None


@contextmanager
def _locked(folder: Path, timeout: float | None = None) -> Iterator[bool]:
    descriptor = _lock(folder, timeout)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in sorted(set(folders), reverse=True):
        with suppress(OSError):
            folder.rmdir()
