"""Writes JSON Lines: every key in every row, and numbers with all their digits."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.datafiles.types import as_text, is_number
from headrace.connectors.filesystem.csv.writer import content_of, csv_type
from headrace.connectors.filesystem.json.cells import NOT_FINITE
from headrace.connectors.inference.facts import joined

_ESCAPES = {character: json.dumps(character)[1:-1] for character in ("\\", '"', *map(chr, range(32)))}


def json_type(kind: pa.DataType) -> pa.DataType:
    """Return the type to write. Lists and structs stay as they are, and what JSON lacks is text, as in CSV."""
    if pa.types.is_list(kind):
        return pa.list_(json_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, json_type(field.type)) for field in kind])
    return csv_type(kind)


class JsonLinesWriter:
    """Writes rows to one JSON Lines file."""

    def __init__(self, stream: pa.NativeFile, schema: pa.Schema, delimiter: str = "") -> None:
        self._stream = stream

    def write(self, rows: pa.Table) -> None:
        for batch in rows.to_batches():
            self._stream.write(content_of(_objects(batch.schema.names, batch.columns, "}\n")))

    def close(self) -> None:
        pass


def _objects(names: list[str], columns: list[pa.Array], closing: str) -> pa.Array:
    keys = (("," if index else "{") + json.dumps(name, ensure_ascii=False) + ":" for index, name in enumerate(names))
    return joined(*(part for pair in zip(keys, map(_cells, columns), strict=True) for part in pair), closing)


def _cells(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_struct(kind):
        cells = pc.if_else(values.is_valid(), _objects(kind.names, values.flatten(), "}"), None)
    elif pa.types.is_list(kind):
        offsets = pc.subtract(values.offsets, values.offsets[0])
        items = values.values[values.offsets[0].as_py() : values.offsets[-1].as_py()]
        inside = pc.binary_join(pa.ListArray.from_arrays(offsets, _cells(items)), ",")
        cells = pc.if_else(values.is_valid(), joined("[", inside, "]"), None)
    elif pa.types.is_floating(kind):
        cases = pc.make_struct(pc.is_nan(values), *(pc.equal(values, float(word)) for word in ("inf", "-inf")))
        cells = pc.case_when(cases, *NOT_FINITE, as_text(values))
    elif is_number(kind) or kind == pa.bool_():
        cells = as_text(values)
    else:
        cells = joined('"', _escaped(as_text(values)), '"')
    return cells.fill_null("null")


def _escaped(texts: pa.Array) -> pa.Array:
    content = content_of(texts).to_pybytes()
    for character, escape in _ESCAPES.items():
        if character.encode() in content:
            texts = pc.replace_substring(texts, character, escape)
    return texts
