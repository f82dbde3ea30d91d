"""An optional ability of a source that is made of files: to leave some unopened, and to go on without the old ones."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol, runtime_checkable

import pyarrow as pa

from headrace.errors import RunError
from headrace.state.checkpoint import FolderNotes

FILE_NAME, FILE_PATH, FILE_TIME = "__file_name", "__file_path", "__file_modification_time"
FILE_COLUMNS = (FILE_NAME, FILE_PATH, FILE_TIME)


class FileFilter(NamedTuple):
    """Conditions on nothing but `FILE_COLUMNS`. Picklable."""

    columns: frozenset[str]
    passes: Callable[[pa.RecordBatch], Sequence[bool]]
    """Takes a row of `FILE_COLUMNS` for each file."""


class FileNeed(NamedTuple):
    """The files that one reader needs. The default is all. Times are in microseconds since 1970."""

    start: int | None = None
    end: int | None = None
    """They were modified in [start, end)."""
    known: frozenset[str] = frozenset()
    """The ids of the files in that range which it has read."""
    keeps_latest: bool = False
    """Whether it keeps one row of each key, so that a late file must not come without the newer ones."""
    first_folder: datetime | None = None
    """In a table of dated folders, it needs none that ends before this."""


class EarlierRun(NamedTuple):
    """What a sink has stored about the source."""

    schema: pa.Schema
    notes: FolderNotes | None


class ListedFile(NamedTuple):
    """A file of the table, as a snapshot has it."""

    id: str
    """A digest of its path in the catalog, its size, its time and the options that it is read with."""
    path: str
    modified: int
    is_skipped: bool
    """Whether no reader needs it, so that it stays unopened."""


@runtime_checkable
class ReadsFolder(Protocol):
    """A source whose files can be chosen before any is opened. Call these before `schema`, unless told otherwise."""

    def filter_files(self, filters: Sequence[FileFilter]) -> None:
        """Make the table consist of the files that pass."""

    def go_on(self, earlier: Sequence[EarlierRun], needs: Sequence[FileNeed], *, by_time: bool) -> None:
        """Open only the files that some reader needs, and take an empty folder for a table with no rows.

        `by_time` says that the watermark is `FILE_TIME`. The columns of `earlier` then join those of the files.
        """

    def count_every_read(self) -> None:
        """Have the meter count what is read for the types too. All reads must be in this process."""

    def add_need(self, need: FileNeed) -> bool:
        """After `schema`, add a reader. Returns whether it needs further files, and so another call of `schema`."""

    def absence(self) -> RunError | None:
        """After `schema`, return the error for a reader that cannot do without files, if the folder has none."""


@runtime_checkable
class ListsFiles(Protocol):
    """The snapshot of a source that `ReadsFolder`."""

    def files(self) -> Sequence[ListedFile]:
        """Return the table's files."""

    def notes(self, *, by_time: bool) -> FolderNotes | None:
        """Return what a later run must know besides the schema. Call it after the read. `by_time` is as in `go_on`."""
