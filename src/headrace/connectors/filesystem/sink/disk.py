"""Locks, durable writes, permissions and staging folders on a local file system."""

import glob
import os
import shutil
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow.fs import LocalFileSystem

from headrace.connectors.filesystem.sink.medium import reporting
from headrace.connectors.waiting import Patience

_ATTEMPTS = 20
_ACL = "system.posix_acl_access"


def sync(path: Path) -> None:
    """Put a file's content, or a folder's list of names, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def copy_access(model: Path, path: Path) -> None:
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


def lock(folder: Path, timeout: float | None = None) -> int | None:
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
def locked(folder: Path, timeout: float | None = None) -> Iterator[bool]:
    descriptor = lock(folder, timeout)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            os.close(descriptor)


def remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in sorted(set(folders), reverse=True):
        with suppress(OSError):
            folder.rmdir()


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
            with locked(self._parent / name) as is_dead:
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
        remove_if_empty(self._created)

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
            if (descriptor := lock(folder)) is not None:
                return folder, descriptor
        raise OSError(f"no folder can be made in {self._parent}")
