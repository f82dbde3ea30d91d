"""Rows as they arrive, a list of dicts or an Arrow batch at a time, and their way into one schema."""

import pickle
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from itertools import accumulate, chain
from typing import Any, TypeAlias

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.database.text import parse
from headrace.connectors.datafiles.types import by_name, conform, plain_type
from headrace.connectors.records.values import RecordInference, Rows, as_text, plain
from headrace.contract import BadRows, rows_only
from headrace.engines.duckdb.types import arrow_type
from headrace.errors import Code, Diagnostic, ProjectError, RunError
from headrace.secrets import redact
from headrace.spill import SpillFile, serialize
from headrace.sql.type_names import name_for_arrow, type_name

RowPiece: TypeAlias = Rows | pa.RecordBatch | pa.Array
"""The array holds the JSON text of each row."""

INFERRED_AT_ONCE = 1 << 20
"""Bytes of rows. A look at a column costs much the same for one row as for hundreds."""
DECLARE = "Give the column a type that holds it in the source's 'schema'; VARCHAR holds most values."
_MISFITS = (ValueError, OverflowError, RecursionError, pa.ArrowException)
_NATIVE = {
    bool: pa.types.is_boolean,
    int: pa.types.is_integer,
    float: pa.types.is_float64,
    str: pa.types.is_string,
    bytes: pa.types.is_binary,
    date: pa.types.is_date32,
    datetime: lambda kind: pa.types.is_timestamp(kind) and kind.unit == "us",
    timedelta: pa.types.is_duration,
}
"""Where Arrow's own conversion is exact. Elsewhere it may cut a value silently, as it does 2.75 in an integer."""


def declared_schema(types: Mapping[str, str] | None) -> pa.Schema | None:
    """Return the schema of the option `schema`, which has DuckDB's or Arrow's name for the type of each column."""
    if not types:
        return None
    fields = []
    for column, name in types.items():
        if (kind := arrow_type(name) or arrow_type(name_for_arrow(name) or name)) is None:
            hint = "Use DuckDB's name for a type, such as BIGINT, VARCHAR, DECIMAL(12,2), TIMESTAMPTZ or VARCHAR[]."
            message = f"'schema' gives the column '{column}' the unknown type '{name}'."
            raise ProjectError(Code.BAD_SETTING, message, hint)
        fields.append(pa.field(column, plain_type(kind)))
    return pa.schema(fields)


def conformed(piece: RowPiece, schema: pa.Schema) -> pa.RecordBatch:
    """Return a piece in `schema`. A column that it lacks is NULL, and one that the schema lacks is left out."""
    if not isinstance(piece, pa.RecordBatch):
        return to_batch(piece, schema, DECLARE)
    own = dict(zip(piece.schema.names, piece.columns, strict=True))
    try:
        columns = [conform(own.get(field.name, pa.nulls(len(piece))), field, "the rows") for field in schema]
    except RunError as error:
        raise RunError(Code.BAD_VALUE, error.diagnostics[0].message, DECLARE) from error
    return pa.RecordBatch.from_arrays(columns, schema=schema) if columns else rows_only(len(piece))


class KeptRows(ABC):
    """Pieces that wait on disk until all of them have shown which types they need."""

    def __init__(self) -> None:
        self.rows = 0
        self.firsts: list[int] = []
        """The number of the first row of each block in the file."""
        self.bad_rows: BadRows | None = None
        """Those that were set aside among them."""
        self._file = SpillFile(Code.READ_FAILED)

    @abstractmethod
    def add(self, piece: RowPiece) -> None: ...

    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def batch(self, number: int, schema: pa.Schema) -> pa.RecordBatch: ...

    def inferred(self) -> Mapping[str, bool]:
        """As `Source.inferred`."""
        return {}

    def warnings(self, label: str) -> list[Diagnostic]:
        """Return what the user should know of the types. `label` is what the source is called."""
        return []

    def reader(self) -> pa.RecordBatchReader:
        schema = self.schema()
        return pa.RecordBatchReader.from_batches(schema, (self.batch(n, schema) for n in range(len(self._file))))


class UntypedRows(KeptRows):
    """Kept dicts and batches."""

    def __init__(self, earlier: pa.Schema | None = None) -> None:
        super().__init__()
        self._inference = RecordInference(earlier)
        self._unseen: list[Mapping[str, Any]] = []
        self._unseen_bytes = 0
        self._seen = pa.schema([])
        self._fields: list[pa.Field] = []

    def add(self, piece: RowPiece) -> None:
        if isinstance(piece, pa.RecordBatch):
            own = pa.schema((field.name, plain_type(field.type)) for field in piece.schema)
            self._fields = by_name([*self._fields, *own], key=str)
            # Pickling a slice would write out all of the table that it was cut from.
            block = pickle.dumps(serialize(conformed(piece, own)))
        else:
            block = pickle.dumps(list(piece))
            self._unseen += piece
            self._unseen_bytes += len(block)
            if self._unseen_bytes > INFERRED_AT_ONCE:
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

    def _inferred(self) -> pa.Schema:
        if self._unseen:
            self._inference.add(self._unseen)
            self._seen, self._unseen, self._unseen_bytes = self._inference.schema(), [], 0
        return self._seen


class TypedRows(KeptRows):
    """Kept batches, which all have one schema."""

    def __init__(self, schema: pa.Schema) -> None:
        super().__init__()
        self._schema = schema

    def add(self, piece: RowPiece) -> None:
        self._file.append_batch(piece)
        self.firsts.append(self.rows)
        self.rows += len(piece)

    def schema(self) -> pa.Schema:
        return self._schema

    def batch(self, number: int, schema: pa.Schema) -> pa.RecordBatch:
        return conformed(self._file.read_batch(number), schema)


@dataclass
class KeptSplits(Sequence[object]):
    """Splits that hold their rows, each loaded when it is asked for."""

    kept: KeptRows
    schema: pa.Schema
    limit: int

    def __len__(self) -> int:
        return bisect_left(self.kept.firsts, self.limit)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[number] for number in chosen]
        batch = self.kept.batch(chosen, self.schema)
        return batch.slice(0, min(len(batch), self.limit - self.kept.firsts[chosen]))


def to_batch(rows: Rows, schema: pa.Schema, hint: str = "Declare a type that holds it.") -> pa.RecordBatch:
    """Build the columns of `schema` from rows. `hint` says what to do about a value that does not fit."""
    columns = [_column([row.get(field.name) for row in rows], field, hint) for field in schema]
    return pa.RecordBatch.from_arrays(columns, schema=schema) if columns else rows_only(len(rows))


def _column(values: list[Any], field: pa.Field, hint: str) -> pa.Array:
    try:
        return _array(values, field.type)
    except _MISFITS as error:
        shown = redact(repr(next((value for value in values if not _fits(value, field.type)), "")))[:80]
        message = f"The column '{field.name}' is read as {type_name(field.type)}, which cannot hold its value {shown}."
        raise RunError(Code.BAD_VALUE, message, hint) from error


def _fits(value: Any, kind: pa.DataType) -> bool:
    try:
        _array([value], kind)
    except _MISFITS:
        return False
    return True


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    values, kinds = plain(values)
    if not kinds:
        return pa.nulls(len(values), kind)
    if len(kinds) == 1 and (is_native := _NATIVE.get(next(iter(kinds)))) and is_native(kind):
        return pa.array(values, kind)
    if pa.types.is_nested(kind):
        return _nested(values, kinds, kind)
    if pa.types.is_binary(kind) or (kinds & {list, dict} and not pa.types.is_string(kind)):
        raise ValueError("another kind of value")
    return parse(pa.array([None if value is None else as_text(value) for value in values], pa.string()), kind)


def _nested(values: list[Any], kinds: set[type], kind: pa.DataType) -> pa.Array:
    if kinds != {list if pa.types.is_list(kind) else dict}:
        raise ValueError("another kind of value")
    missing = pa.array([value is None for value in values], pa.bool_())
    filled = [value or {} for value in values]
    if pa.types.is_struct(kind):
        if not set(kind.names).issuperset(chain.from_iterable(filled)):
            raise ValueError("a key that the type lacks")
        fields = [_array([value.get(field.name) for value in filled], field.type) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=missing)
    offsets = pa.array(accumulate(map(len, filled), initial=0), pa.int32())
    if pa.types.is_map(kind):
        keys = _array(list(chain.from_iterable(filled)), kind.key_type)
        items = _array([item for value in filled for item in value.values()], kind.item_type)
        return pa.MapArray.from_arrays(offsets, keys, items, kind, mask=missing)
    items = _array(list(chain.from_iterable(filled)), kind.value_type)
    return pa.ListArray.from_arrays(offsets, items, kind, mask=missing)
