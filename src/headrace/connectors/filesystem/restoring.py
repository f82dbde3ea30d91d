"""Gives values their own types again, where a file format kept them as text."""

import pyarrow as pa

from headrace.connectors.datafiles.types import conform, convert_nested
from headrace.connectors.filesystem.options import is_scalar
from headrace.connectors.filesystem.writers import json_type
from headrace.connectors.inference.json.cells import entries_of
from headrace.connectors.inference.values import cast_text, of_family, parse, spellings


def restored(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert values that were written for a column of type `kind` back to it. Raises one of `MISFITS` for others."""
    if values.type == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if pa.types.is_nested(values.type):
        return convert_nested(values, kind, restored)
    if values.type != pa.string():
        return conform(values, pa.field("", kind), "the sink")
    if pa.types.is_map(kind):
        return _maps(values, kind)
    if pa.types.is_nested(kind):
        return from_json(values, kind)
    if is_scalar(kind):
        return parse(values, of_family(spellings().values(), kind)[0], kind)
    return cast_text(values, kind)


def from_json(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """As `restored`, for values that are spelled as JSON."""
    from headrace.connectors.inference.json.types import Notation, typed_cells

    return restored(typed_cells(cells, json_type(kind), None, Notation()), kind)


def _maps(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Parse JSON objects. A key that is itself nested has DuckDB's text, and not JSON."""
    offsets, names, cells = entries_of(texts)
    keys = (cast_text if pa.types.is_nested(kind.key_type) else restored)(names, kind.key_type)
    items = from_json(cells, kind.item_type)
    return pa.MapArray.from_arrays(offsets, keys, items, type=kind, mask=texts.is_null())
