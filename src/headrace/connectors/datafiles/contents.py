"""A data file, and what every format tells about one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime

import pyarrow as pa
from pyarrow.fs import FileSystem

from headrace.classes import dataclass
from headrace.connectors.datafiles.s3 import SCHEME, failure_of, is_s3
from headrace.contract import BadRow
from headrace.errors import Code, Diagnostic, RunError
from headrace.filters.prune import Statistics


@dataclass(frozen=True)
class DataFile:
    """A file as it was when it was listed."""

    storage: FileSystem
    path: str
    label: str
    """What people are shown: the path within its catalog."""
    size: int
    modified_ns: int | None = None
    compression: str | None = None
    """That of a staged text file, whose name does not tell."""
    folder_date: datetime | None = None
    """In a table of dated folders, the time at which its own starts."""

    @property
    def url(self) -> str:
        return SCHEME + self.path if is_s3(self.storage) else self.path

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Open the file. Errors name it, and a change before or during the read is one."""
        # On S3 each look is a request, and the one at the end finds the same change.
        if not is_s3(self.storage):
            self.check_unchanged()
        try:
            with self.stream() as stream:
                yield stream
        except PermissionError as error:
            raise RunError(Code.READ_FAILED, f"{self.label} may not be read.", "Check its permissions.") from error
        except (OSError, pa.ArrowException) as error:
            self.check_unchanged()
            if failure := failure_of(error, self.url):
                raise failure from error
            message = f"{self.label} is cut short, corrupt or in another format: {error}"
            raise RunError(Code.BAD_FILE, message, "Fetch the file again, move it away, or set `format`.") from error
        self.check_unchanged()

    def stream(self) -> pa.NativeFile:
        """Return the file's bytes, for `open`."""
        return self.storage.open_input_file(self.path)

    def check_unchanged(self) -> None:
        if self.modified_ns is None:
            return
        try:
            now = self.storage.get_file_info(self.path)
        except OSError as error:
            other = RunError(Code.READ_FAILED, f"{self.label} cannot be read: {error}", "Check its permissions.")
            raise failure_of(error, self.url) or other from error
        # S3 lists times to the millisecond, and tells that of one object to the second.
        tick = 10**9 if is_s3(self.storage) else 1
        if now.size != self.size or abs(now.mtime_ns - self.modified_ns) >= tick:
            message = f"{self.label} was changed or removed during the run."
            raise RunError(Code.READ_FAILED, message, "Run again once nothing writes to it.")


@dataclass(frozen=True)
class Piece:
    """The smallest part of a file that can be skipped: a row group, or the whole file."""

    index: int
    rows: int
    """Exact where the format records it, else an estimate."""
    statistics: Mapping[str, Statistics]


@dataclass(frozen=True)
class Reading:
    """What to read of one file."""

    schema: pa.Schema
    """Columns that the file has, under the names that it gives them, with the types to return."""
    pieces: Sequence[int]
    count_bytes: Callable[[int], None] = lambda _: None
    ahead: bool = True
    """Whether to decode ahead of the caller. It does not pay when the caller may stop at any batch."""


class Contents(ABC):
    """One file, once its format has looked into it. Picklable."""

    file: DataFile
    schema: pa.Schema
    """In plain types, except that a column with no type of its own is `pa.null()`."""
    rows: int | None
    """None if they were not counted."""
    warnings: Sequence[Diagnostic] = ()

    def inferred(self) -> Mapping[str, bool]:
        """As `Source.inferred`."""
        return {}

    def found(self) -> pa.Schema:
        """As `schema`, but with no stand-in for a type that no value has told: `pa.null()`, or an empty struct."""
        return self.schema

    def spellings(self) -> Mapping[str, Collection[str]]:
        """As `Earlier.spellings`."""
        return {}

    def bad_rows(self) -> Iterator[BadRow]:
        """The rows that were set aside, in the file's order. `rows` and every read leave them out."""
        return iter(())

    def with_text(self, names: Collection[str]) -> "Contents":
        """The same file, with the `inferred` columns of these folded names as text."""
        return self

    def reads_like(self, settled: "Contents") -> bool:
        """Whether the rows that these contents, from a sample, have given are those that `settled` gives."""
        return bool(self.schema.equals(settled.schema))

    @abstractmethod
    def pieces(self, wanted: pa.Schema) -> list[Piece]:
        """The pieces that may have rows, with what is known of the `wanted` columns, in those types."""

    @abstractmethod
    def read(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]: ...
