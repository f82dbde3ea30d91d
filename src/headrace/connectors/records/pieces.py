"""Rows as they arrive, a list of dicts or an Arrow batch at a time, and their way into one schema."""

import pickle
from collections.abc import Mapping
from typing import Any, TypeAlias

import pyarrow as pa

from headrace.connectors.datafiles.types import by_name, conform, plain_type
from headrace.connectors.records.arrays import to_batch
from headrace.connectors.records.infer_schema import RecordInference
from headrace.connectors.records.values import Rows
from headrace.contract import rows_only
from headrace.errors import Code, RunError
from headrace.spill import SpillFile, serialize

RowPiece: TypeAlias = Rows | pa.RecordBatch

_INFERRED_AT_ONCE = 1 << 20
"""Bytes of dicts. A look at a column costs much the same for one row as for hundreds."""
_DECLARE = "Give the column a type that holds it in the source's 'schema'; VARCHAR holds most values."


def conformed(piece: RowPiece, schema: pa.Schema) -> pa.RecordBatch:
    """Return a piece in `schema`. A column that it lacks is NULL, and one that the schema lacks is left out."""
    if not isinstance(piece, pa.RecordBatch):
        return to_batch(piece, schema, _DECLARE)
    own = dict(zip(piece.schema.names, piece.columns, strict=True))
    try:
        columns = [conform(own.get(field.name, pa.nulls(len(piece))), field, "the rows") for field in schema]
    except RunError as error:
        raise RunError(Code.BAD_VALUE, error.diagnostics[0].message, _DECLARE) from error
    return pa.RecordBatch.from_arrays(columns, schema=schema) if columns else rows_only(len(piece))


def names_in(piece: RowPiece) -> set[str]:
    return set(piece.schema.names) if isinstance(piece, pa.RecordBatch) else set[str]().union(*piece)


class UntypedRows:
    """Pieces that wait on disk until all of them have shown which types they need."""

    def __init__(self, *, iso_dates: bool, earlier: pa.Schema | None = None) -> None:
        self.rows = 0
        self.firsts: list[int] = []
        """The number of each piece's first row."""
        self._inference = RecordInference(iso_dates=iso_dates, earlier=earlier)
        self._unseen: list[Mapping[str, Any]] = []
        self._unseen_bytes = 0
        self._seen = pa.schema([])
        self._fields: list[pa.Field] = []
        self._file = SpillFile(Code.READ_FAILED)

    def add(self, piece: RowPiece) -> None:
        if isinstance(piece, pa.RecordBatch):
            plain = pa.schema((field.name, plain_type(field.type)) for field in piece.schema)
            self._fields = by_name([*self._fields, *plain], key=str)
            # Pickling a slice would write out all of the table that it was cut from.
            block = pickle.dumps(serialize(conformed(piece, plain)))
        else:
            block = pickle.dumps(list(piece))
            self._unseen += piece
            self._unseen_bytes += len(block)
            if self._unseen_bytes > _INFERRED_AT_ONCE:
                self._inferred()
        if len(piece):
            self._file.append(block)
            self.firsts.append(self.rows)
            self.rows += len(piece)

    def schema(self) -> pa.Schema:
        inferred = (field.with_type(plain_type(field.type)) for field in self._inferred())
        return pa.schema(by_name([*self._fields, *inferred], key=str))

    def batch(self, number: int, schema: pa.Schema) -> pa.RecordBatch:
        piece = pickle.loads(self._file.read(number))
        if not isinstance(piece, list):
            return conformed(pa.ipc.open_stream(piece).read_next_batch(), schema)
        wanted = {field.name: field for field in schema}
        found = (field for field in self._inferred() if field.name in wanted)
        # Text is taken from the values themselves: by way of another type, it would lose its spelling.
        own = pa.schema(wanted[field.name] if wanted[field.name].type == pa.string() else field for field in found)
        return conformed(to_batch(piece, own), schema)

    def reader(self) -> pa.RecordBatchReader:
        schema = self.schema()
        return pa.RecordBatchReader.from_batches(schema, (self.batch(n, schema) for n in range(len(self._file))))

    def _inferred(self) -> pa.Schema:
        if self._unseen:
            self._inference.add(self._unseen)
            self._seen, self._unseen, self._unseen_bytes = self._inference.schema(), [], 0
        return self._seen
