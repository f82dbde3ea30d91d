"""What a sink needs of the place where its table is: a local disk, or S3."""

import errno
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
from pyarrow.fs import FileSystem

from headrace.connectors.datafiles.s3 import ACCESS_HINT, SCHEME
from headrace.connectors.filesystem.bookkeeping import FolderState
from headrace.connectors.waiting import timeout_hint
from headrace.errors import Code, RunError

FILE_STAGING = ".headrace-staging-"
"""How the name of a staging folder beside a single file starts."""


@contextmanager
def reporting(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        problem = "there is no room left for it on the disk" if is_full else str(error)
        hint = ACCESS_HINT if location.startswith(SCHEME) else "Check the path and its permissions."
        hint = "Free some space, and run again." if is_full else timeout_hint(error) or hint
        raise RunError(Code.WRITE_FAILED, f"{location} cannot be written: {problem}.", hint) from error


class Staging(Protocol):
    """A run's own folder, which no reader looks into. A pickled copy writes there too, and never removes it."""

    @property
    def storage(self) -> FileSystem: ...

    def new_path(self) -> str: ...

    def keep(self, path: str) -> None:
        """Make a file that was written outlast a power cut."""

    def discard(self) -> None: ...


@dataclass(frozen=True)
class FolderChange:
    """One commit to a folder."""

    state: FolderState
    add: Mapping[str, str]
    """The staged file for each new path in the table."""
    remove: Sequence[str]
    ledger: str | None
    model: str | None
    """A file of the table whose permissions the new ones get."""
