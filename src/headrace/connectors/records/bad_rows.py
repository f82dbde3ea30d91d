"""Finds the rows of a piece that a declared schema cannot hold, and sets rows aside."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from headrace.connectors.records.pieces import RowPiece, conformed
from headrace.connectors.records.values import as_json
from headrace.contract import BadRow
from headrace.errors import RunError
from headrace.secrets import redact


def misfit_rows(piece: RowPiece, schema: pa.Schema) -> dict[int, str]:
    """Return why each such row does not fit, by its index, in order."""
    found: dict[int, str] = {}
    for field in reversed(schema):
        found.update(_misfits(piece, pa.schema([field]), 0))
    return dict(sorted(found.items()))


def _misfits(piece: RowPiece, column: pa.Schema, first: int) -> Iterator[tuple[int, str]]:
    try:
        conformed(piece, column)
    except RunError as error:
        if half := len(piece) // 2:
            yield from _misfits(piece[:half], column, first)
            yield from _misfits(piece[half:], column, first + half)
        else:
            yield first, error.diagnostics[0].message


def row_text(piece: RowPiece, index: int) -> str:
    """Return a row as JSON, or as Python shows it if it has values that JSON lacks."""
    if isinstance(piece, pa.Array):
        return str(piece[index].as_py())
    row = piece[index : index + 1].to_pylist()[0] if isinstance(piece, pa.RecordBatch) else piece[index]
    try:
        return as_json(row)
    except (ValueError, RecursionError):
        return repr(row)


def bad_rows_of(piece: RowPiece, reasons: Mapping[int, str], origin: str) -> Iterator[BadRow]:
    for index, reason in sorted(reasons.items()):
        yield BadRow(origin, None, _storable(reason), _storable(row_text(piece, index)))


def without_rows(piece: RowPiece, indexes: Mapping[int, Any]) -> RowPiece:
    if not indexes:
        return piece
    if isinstance(piece, pa.RecordBatch | pa.Array):
        return piece.filter(pa.array([index not in indexes for index in range(len(piece))]))
    return [row for index, row in enumerate(piece) if index not in indexes]


def _storable(text: str) -> str:
    return redact(text).encode(errors="backslashreplace").decode()
