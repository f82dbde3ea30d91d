"""The rows of an endpoint that has no declared schema. They get their types and values by the code of JSON files."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa

from headrace.connectors.inference.json.cells import Objects, as_lines
from headrace.connectors.inference.json.flattening import FlatObjects, KeyPaths
from headrace.connectors.inference.json.types import JsonInference, Notation, is_standard, mixed_warning, typed_cells
from headrace.connectors.inference.values import MISFITS, first_misfit
from headrace.connectors.records.pieces import DECLARE, INFERRED_AT_ONCE, KeptRows, RowPiece, conformed
from headrace.connectors.records.values import check_width
from headrace.contract import rows_only, with_variant
from headrace.errors import Code, Diagnostic, RunError
from headrace.secrets import redact
from headrace.sql.type_names import type_name

_NOTATION = Notation(is_iso=True, most_keys=1_000)
"""The few rows of an incremental run could not tell the day from the month."""


class JsonRows(KeptRows):
    """Kept pages, each as the text of its rows. An empty batch adds only its columns."""

    def __init__(self, earlier: pa.Schema | None = None, flatten: int = 0, known: Sequence[str] = ()) -> None:
        """`known` are columns that the endpoint has, though these rows may lack them."""
        super().__init__()
        self._flatten, self._known = flatten, [*known, *(earlier.names if earlier else ())]
        self._paths = KeyPaths()
        self._inference = JsonInference(_NOTATION, earlier)
        self._keys: dict[str, None] = {}
        """The columns. Keys that differ only in case are not numbered: another run may meet them in another order."""
        self._added: list[pa.Field] = []
        self._unseen = bytearray()
        self._seen_rows = 0
        self._seen = pa.schema([])

    def add(self, piece: RowPiece) -> None:
        if isinstance(piece, pa.RecordBatch):
            self._added += piece.schema
            return
        assert isinstance(piece, pa.Array)
        self._unseen += as_lines(piece)
        self.rows += len(piece)
        if len(self._unseen) > INFERRED_AT_ONCE:
            self._infer()

    def schema(self) -> pa.Schema:
        self._infer()
        return pa.schema([*self._seen, *(each for each in self._added if each.name not in self._keys)])

    def inferred(self) -> Mapping[str, bool]:
        self._infer()
        found = ((each.name, is_standard(self._inference.columns[each.name], each.type)) for each in self._seen)
        return {name: standard for name, standard in found if standard is not None}

    def warnings(self, label: str) -> list[Diagnostic]:
        self._infer()
        found = ((name, self._inference.columns[name].mixed_member()) for name in self._keys)
        return [mixed_warning(label, name, member) for name, member in found if member]

    def batch(self, number: int, schema: pa.Schema) -> pa.RecordBatch:
        self._infer()
        end = self.firsts[number + 1] if number + 1 < len(self.firsts) else self.rows
        objects = FlatObjects(bytes(self._file.read(number)), end - self.firsts[number], self._flatten)
        columns = {each.name: self._column(objects, each) for each in schema if each.name in self._keys}
        return conformed(pa.record_batch(columns) if columns else rows_only(len(objects)), schema)

    def _column(self, objects: Objects, wanted: pa.Field) -> pa.Array:
        # Text is taken from the cells themselves: by way of another type, it would lose its spelling.
        kind = wanted.type if wanted.type == pa.string() else self._seen.field(wanted.name).type
        convert = partial(typed_cells, kind=kind, shape=self._inference.columns[wanted.name], notation=_NOTATION)
        cells = objects.member(wanted.name)
        with suppress(*MISFITS):
            return convert(cells)
        shown = redact(cells[first_misfit(cells, convert)].as_py())[:80]
        message = f"The column '{wanted.name}' is read as {type_name(kind)}, which cannot hold its value {shown}."
        raise RunError(Code.BAD_VALUE, message, DECLARE)

    def _infer(self) -> None:
        """Examine the pages that came since the last call, and keep them as one block."""
        if not self._unseen:
            return
        self._file.append(bytes(self._unseen))
        self.firsts.append(self._seen_rows)
        try:
            objects = FlatObjects(self._unseen, self.rows - self._seen_rows, self._flatten)
            self._paths.add(objects.paths)
            check_width(len(self._paths))
            self._keys = dict.fromkeys(self._paths.columns("The endpoint's rows", self._known))
            present = objects.counts().keys() | (self._keys.keys() - self._inference.columns.keys())
            columns = ((key, objects.member(key)) for key in self._keys if key in present)
            self._inference.add_columns(len(objects), columns)
        except MISFITS as error:
            message = "A row has values that are nested too deeply."
            raise RunError(Code.BAD_VALUE, message, "Declare the other columns in 'schema'.") from error
        self._seen, self._unseen, self._seen_rows = pa.schema(map(self._field, self._keys)), bytearray(), self.rows

    def _field(self, name: str) -> pa.Field:
        # A declared schema has JSON in Python's spelling, as older checkpoints do. A ledger must know of the change.
        return with_variant(self._inference.columns[name].as_field(), "as written")


def refetched(cells: pa.Array, schema: pa.Schema, flatten: int = 0) -> pa.RecordBatch:
    """Convert a page to the types that other pages gave."""
    rows = JsonRows(schema, flatten)
    rows.add(cells)
    for found in rows.schema():
        if found.name in schema.names and found.type != (kind := schema.field(found.name).type):
            first, later = type_name(kind), type_name(found.type)
            message = f"The column '{found.name}' is read as {first}, and a later request gave values of {later}."
            raise RunError(Code.BAD_VALUE, message, DECLARE)
    return rows.batch(0, schema)
