"""Streams rows into staged files, encoding on one thread while the caller makes the next rows."""

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from math import inf
from typing import Protocol

import pyarrow as pa
from pyarrow.fs import FileSystem, LocalFileSystem

from headrace.batches import in_groups
from headrace.classes import dataclass
from headrace.connectors.datafiles.parquet_engine import is_written_alike
from headrace.connectors.datafiles.s3 import ACCESS_HINT, SCHEME
from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.filesystem.partitions import split
from headrace.connectors.filesystem.sink.style import FileStyle
from headrace.connectors.filesystem.writers import WriteRows
from headrace.connectors.lossless import fit, fitted_schema
from headrace.connectors.waiting import timeout_hint
from headrace.contract.engine_files import WriteParquet
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold

_GROUP_ROWS = 1 << 17
_GROUP_BYTES = 32 << 20
_MOST_OPEN_FILES = 64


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


@dataclass(frozen=True)
class StagedRows:
    """Staged files with one schema."""

    schema: pa.Schema
    files: list[tuple[str, str]]
    """The path of each, and its partition, such as `a=1/b=2/`, or nothing."""
    rows: int
    style: FileStyle

    @property
    def path(self) -> str:
        """That of the only file, where there are no partitions."""
        return self.files[0][0]


def extended(existing: pa.Schema | None, incoming: pa.Schema) -> pa.Schema:
    """The table's columns as they are, and then the new ones."""
    known = set(map(fold, existing.names)) if existing else set()
    return pa.schema([*(existing or ()), *(field for field in incoming if fold(field.name) not in known)])


def fitted(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The batches, which have one schema of stored types, with all of `schema`. It has every column of theirs."""
    target = None
    for batch in batches:
        target = target or fitted_schema(batch.schema, schema)
        own = dict(zip(target.names, fit(batch, target).columns, strict=True))
        filled = [own[field.name] if field.name in own else pa.nulls(len(batch), field.type) for field in schema]
        yield pa.RecordBatch.from_arrays(filled, schema=schema)


class StagingWriter:
    """Writes the files of one load. Only so many are open at once, so a partition may get several."""

    def __init__(
        self, location: str, staging: Staging, style: FileStyle, schema: pa.Schema, partition_by: Sequence[str] = ()
    ) -> None:
        self._location, self._staging, self._style = location, staging, style
        self._schema, self._partition_by = schema, partition_by
        self._files: dict[str, str] = {}
        self._open: dict[str, tuple[WriteRows, ExitStack]] = {}

    def write_all(self, batches: Iterable[pa.RecordBatch], empty_in: str | None = None) -> StagedRows:
        """Stage the batches, whose errors pass unchanged. The folder `empty_in` gets a file even with no rows."""
        # Rows for one row group; or, as partitions share them out, as many as memory allows.
        groups = in_groups(filter(len, batches), _GROUP_BYTES, inf if self._partition_by else _GROUP_ROWS)
        try:
            with closing(map_ahead(self._write, map(pa.Table.from_batches, groups), workers=1)) as counts:
                rows = sum(counts)
            with reporting(self._location):
                if not rows and empty_in is not None:
                    self._writer(empty_in)
                while self._open:
                    self._close_oldest()
                for path in self._files:
                    self._staging.keep(path)
        finally:
            while self._open:
                # Only after an error, which is the one to report.
                with suppress(OSError, pa.ArrowException):
                    self._close_oldest()
        return StagedRows(self._schema, list(self._files.items()), rows, self._style)

    def write_by_engine(self, write: WriteParquet) -> StagedRows | None:
        """Stage one file that the engine writes. Returns None unless that holds the rows just as `write_all` would."""
        is_snappy_parquet = self._style.name == "parquet" and self._style.encoding.codec in (None, "snappy")
        is_local_parquet = is_snappy_parquet and isinstance(self._staging.storage, LocalFileSystem)
        if not is_local_parquet or self._partition_by or not all(map(is_written_alike, self._schema.types)):
            return None
        with reporting(self._location):
            path = self._staging.new_path()
            rows = write(path)
            self._staging.keep(path)
        return StagedRows(self._schema, [(path, "")], rows, self._style)

    def _write(self, rows: pa.Table) -> int:
        with reporting(self._location):
            for folder, share in split(rows, self._partition_by):
                self._writer(folder)(share)
        return int(rows.num_rows)

    def _writer(self, folder: str) -> WriteRows:
        if folder not in self._open:
            if len(self._open) == _MOST_OPEN_FILES:
                self._close_oldest()
            path = self._staging.new_path()
            self._files[path] = folder
            schema = pa.schema(field for field in self._schema if field.name not in self._partition_by)
            assert self._style.format.writer
            with ExitStack() as stack:
                stream = stack.enter_context(self._staging.storage.open_output_stream(path, self._style.compression))
                write = stack.enter_context(self._style.format.writer(stream, schema, self._style.encoding))
                self._open[folder] = write, stack.pop_all()
        self._open[folder] = self._open.pop(folder)
        return self._open[folder][0]

    def _close_oldest(self) -> None:
        self._open.pop(next(iter(self._open)))[1].close()
