"""What a sink needs of the place where its table is: a local disk, or S3."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
from pyarrow.fs import FileSystem

from headrace.connectors.datafiles.s3 import ACCESS_HINT, SCHEME
from headrace.connectors.filesystem.records import State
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
class Change:
    """One commit to a folder."""

    state: State
    add: Mapping[str, str]
    """The staged file for each new path in the table."""
    remove: Sequence[str]
    ledger: str | None
    model: str | None
    """A file of the table whose permissions the new ones get."""


class FolderMedium(ABC):
    staging: Staging

    @abstractmethod
    def recover(self) -> None: ...

    @abstractmethod
    def commit(self, prepare: Callable[[], Change | None]) -> None:
        """Apply a change to the table just as `prepare` saw it. It may be called more than once."""


class FileMedium(ABC):
    staging: Staging

    @abstractmethod
    def recover(self) -> None: ...

    @abstractmethod
    def replace(self, prepare: Callable[[], str | None]) -> None:
        """Put a staged file in the place of the one that `prepare` saw. It may be called more than once."""
