"""Streams rows into staged files, encoding on one thread while the caller makes the next rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.datafiles.types import conform, plain_type, settled_type
from headrace.connectors.filesystem.formats import FORMATS, Format
from headrace.connectors.filesystem.options import WriterOptions
from headrace.connectors.filesystem.partitions import split
from headrace.connectors.filesystem.sink.medium import Staging, reporting
from headrace.connectors.lossless import fit, fitted_schema
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold

_GROUP_ROWS = 1 << 17
_GROUP_BYTES = 32 << 20
_MOST_OPEN_FILES = 64


@dataclass(frozen=True)
class FileStyle:
    """How files are written. `name` is a value of the option `format`, and the extension of part files."""

    name: str
    delimiter: str
    compression: str | None = None

    @classmethod
    def of(cls, name: str, options: WriterOptions, compression: str | None = None) -> Self:
        return cls(name, "\t" if name == "tsv" else options.given_delimiter or ",", compression)

    @property
    def format(self) -> Format:
        return FORMATS[self.name]

    def stored_schema(self, incoming: pa.Schema) -> pa.Schema:
        """The types in which these columns are written, with no metadata."""
        fields: dict[str, pa.Field] = {}
        for field in incoming:
            kind = self.format.stored_type(settled_type(plain_type(field.type)))
            if kind is None:
                raise _unwritable(field, self)
            if fold(field.name) in fields:
                raise RunError(Code.DUPLICATE_COLUMN, f"Two columns are named '{field.name}'.", "Rename one.")
            fields[fold(field.name)] = pa.field(field.name, kind)
        return pa.schema(fields.values())


@dataclass(frozen=True)
class StagedFile:
    """A data file that waits for its commit."""

    path: str
    folder: str
    """Its partition, such as `a=1/b=2/`, or nothing."""


@dataclass(frozen=True)
class StagedRows:
    """The files of one `stage` call: the token that both sinks commit."""

    schema: pa.Schema
    files: tuple[StagedFile, ...]
    rows: int
    style: FileStyle


def extended(existing: pa.Schema | None, incoming: pa.Schema) -> pa.Schema:
    """The table's columns as they are, and then the new ones."""
    known = set(map(fold, existing.names)) if existing else set()
    return pa.schema([*(existing or ()), *(field for field in incoming if fold(field.name) not in known)])


def fitted(batches: Iterable[pa.RecordBatch], schema: pa.Schema, style: FileStyle) -> Iterator[pa.RecordBatch]:
    """The batches with all of `schema`, which has every column of theirs."""
    stored = target = None
    for batch in batches:
        stored = stored or style.stored_schema(batch.schema)
        target = target or fitted_schema(stored, schema)
        columns = [_stored(values, field, style) for values, field in zip(batch.columns, stored, strict=True)]
        own = dict(
            zip(target.names, fit(pa.RecordBatch.from_arrays(columns, schema=stored), target).columns, strict=True)
        )
        filled = [own[field.name] if field.name in own else pa.nulls(batch.num_rows, field.type) for field in schema]
        yield pa.RecordBatch.from_arrays(filled, schema=schema)


def _stored(values: pa.Array, field: pa.Field, style: FileStyle) -> pa.Array:
    try:
        return conform(values, field, "the rows")
    except RunError as error:
        raise _unwritable(field.with_type(values.type), style) from error


def _unwritable(field: pa.Field, style: FileStyle) -> RunError:
    message = f"Column '{field.name}' is {field.type}, which cannot be written to {style.name} as it is."
    return RunError(Code.LOSSY_WRITE, message, "Cast it in the pipeline, for instance to VARCHAR.")


class StagingWriter:
    """Writes the files of one load. Only so many are open at once, so a partition may get several."""

    def __init__(
        self, location: str, staging: Staging, style: FileStyle, schema: pa.Schema, partition_by: Sequence[str] = ()
    ) -> None:
        self._location, self._staging, self._style = location, staging, style
        self._schema, self._partition_by = schema, partition_by
        self._files: list[StagedFile] = []
        self._open: dict[str, tuple[Callable[[pa.Table], None], ExitStack]] = {}

    def write_all(self, batches: Iterable[pa.RecordBatch], empty_in: str | None = None) -> StagedRows:
        """Stage the batches, whose errors pass unchanged. The folder `empty_in` gets a file even with no rows."""
        try:
            with closing(map_ahead(self._write, self._groups(batches), workers=1)) as counts:
                rows = sum(counts)
            with reporting(self._location):
                if not rows and empty_in is not None:
                    self._writer(empty_in)
                while self._open:
                    self._close_oldest()
                for file in self._files:
                    self._staging.keep(file.path)
        finally:
            while self._open:
                # Only after an error, which is the one to report.
                with suppress(OSError, pa.ArrowException):
                    self._close_oldest()
        return StagedRows(self._schema, tuple(self._files), rows, self._style)

    def _groups(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
        """Rows for one row group; or, as partitions share them out, as many as memory allows."""
        group: list[pa.RecordBatch] = []
        rows = size = 0
        for batch in batches:
            group.append(batch)
            rows, size = rows + batch.num_rows, size + batch.nbytes
            if size >= _GROUP_BYTES or (rows >= _GROUP_ROWS and not self._partition_by):
                yield pa.Table.from_batches(group)
                group, rows, size = [], 0, 0
        if rows:
            yield pa.Table.from_batches(group)

    def _write(self, rows: pa.Table) -> int:
        with reporting(self._location):
            for folder, share in split(rows, self._partition_by):
                self._writer(folder)(share)
        return int(rows.num_rows)

    def _writer(self, folder: str) -> Callable[[pa.Table], None]:
        if folder not in self._open:
            if len(self._open) == _MOST_OPEN_FILES:
                self._close_oldest()
            self._files.append(StagedFile(self._staging.new_path(), folder))
            schema = pa.schema(field for field in self._schema if field.name not in self._partition_by)
            assert self._style.format.writer
            with ExitStack() as stack:
                stream = self._staging.storage.open_output_stream(self._files[-1].path, self._style.compression)
                writer = self._style.format.writer(stack.enter_context(stream), schema, self._style.delimiter)
                stack.callback(writer.close)
                self._open[folder] = writer.write, stack.pop_all()
        self._open[folder] = self._open.pop(folder)
        return self._open[folder][0]

    def _close_oldest(self) -> None:
        self._open.pop(next(iter(self._open)))[1].close()
