"""Rows as they arrive, a list of dicts or an Arrow batch at a time, and their way into one schema."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import pyarrow as pa

from headrace.connectors.datafiles.types import by_name, conform, plain_type
from headrace.connectors.records.arrays import to_batch
from headrace.connectors.records.infer_schema import Survey
from headrace.connectors.records.values import Rows
from headrace.contract import rows_only
from headrace.errors import Code, RunError

Piece: TypeAlias = Rows | pa.RecordBatch

_DECLARE = "Give the column a type that holds it in the source's 'schema'; VARCHAR holds most values."


def conformed(piece: Piece, schema: pa.Schema) -> pa.RecordBatch:
    """A column that the piece lacks is NULL, and one that the schema lacks is left out."""
    if not isinstance(piece, pa.RecordBatch):
        return to_batch(piece, schema, _DECLARE)
    own = dict(zip(piece.schema.names, piece.columns, strict=True))
    try:
        columns = [conform(own.get(field.name, pa.nulls(len(piece))), field, "the rows") for field in schema]
    except RunError as error:
        raise RunError(Code.BAD_VALUE, error.diagnostics[0].message, _DECLARE) from error
    return pa.RecordBatch.from_arrays(columns, schema=schema) if columns else rows_only(len(piece))


def names_in(piece: Piece) -> set[str]:
    return set(piece.schema.names) if isinstance(piece, pa.RecordBatch) else set[str]().union(*piece)


class Spool:
    """Keeps pieces until their schema is known, in a file that has no name, so that a killed run leaves nothing."""

    def __init__(self, *, iso_dates: bool, earlier: pa.Schema | None = None) -> None:
        self.rows = 0
        self.firsts: list[int] = []
        """The number of each piece's first row."""
        self._survey = Survey(iso_dates=iso_dates, earlier=earlier)
        self._fields: list[pa.Field] = []
        self._starts: list[int] = []
        self._end = 0
        with _disk_errors():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)

    def add(self, piece: Piece) -> None:
        stored: object = piece
        if isinstance(piece, pa.RecordBatch):
            plain = [pa.field(field.name, plain_type(field.type)) for field in piece.schema]
            self._fields = by_name([*self._fields, *plain], key=str)
            # Pickling a slice would write out all of the table that it was cut from.
            stored = (plain, conformed(piece, pa.schema(plain)).serialize()) if plain else piece
        else:
            self._survey.add(piece)
            stored = list(piece)
        if len(piece):
            with _disk_errors():
                self._file.seek(self._end)
                pickle.dump(stored, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
            self._starts.append(self._end)
            self._end = self._file.tell()
            self.firsts.append(self.rows)
            self.rows += len(piece)

    def schema(self) -> pa.Schema:
        surveyed = (field.with_type(plain_type(field.type)) for field in self._survey.schema())
        return pa.schema(by_name([*self._fields, *surveyed], key=str))

    def __len__(self) -> int:
        return len(self._starts)

    def batch(self, number: int, schema: pa.Schema) -> pa.RecordBatch:
        with _disk_errors():
            self._file.seek(self._starts[number])
            piece = pickle.load(self._file)
        if isinstance(piece, tuple):
            piece = pa.ipc.read_record_batch(piece[1], pa.schema(piece[0]))
        elif not isinstance(piece, pa.RecordBatch):
            wanted = {field.name: field for field in schema}
            found = (field for field in self._survey.schema() if field.name in wanted)
            # Text is taken from the values themselves: by way of another type, it would lose its spelling.
            piece = to_batch(
                piece, pa.schema(wanted[f.name] if wanted[f.name].type == pa.string() else f for f in found)
            )
        return conformed(piece, schema)

    def reader(self) -> pa.RecordBatchReader:
        schema = self.schema()
        return pa.RecordBatchReader.from_batches(schema, (self.batch(number, schema) for number in range(len(self))))


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "Make room in the folder that TMPDIR names, or declare a 'schema', with which rows are streamed."
        raise RunError(Code.READ_FAILED, f"Could not keep the rows in a temporary file: {error}.", hint) from error
