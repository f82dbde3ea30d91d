"""Writes rows to one open file, as Parquet, CSV, JSON or JSON Lines."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace.classes import dataclass
from headrace.connectors.datafiles.types import as_text, is_number, map_type
from headrace.connectors.filesystem.options import is_scalar
from headrace.connectors.inference.facts import joined
from headrace.connectors.inference.json.cells import NOT_FINITE
from headrace.connectors.inference.shapes import TEXT_MAP
from headrace.connectors.lossless import json_texts

WriteRows = Callable[[pa.Table], None]

_ESCAPES = {character: json.dumps(character)[1:-1] for character in ("\\", '"', *map(chr, range(32)))}
_DICTIONARY_BYTES = 1 << 16
"""A column with more distinct values than fit here is written plainly, which is faster and hardly larger."""


@dataclass(frozen=True)
class Encoding:
    """The settings of a writer. Each format heeds its own."""

    delimiter: str = ","
    header: bool = True
    quote_all: bool = False
    line_terminator: str = "\n"
    codec: str | None = None
    """Of a format that compresses its own pages or blocks. None is its default."""
    level: int | None = None


def parquet_type(kind: pa.DataType) -> pa.DataType | None:
    """Return the type to write. Intervals become text, as Parquet's own has no sign and no microseconds."""
    if pa.types.is_union(kind):
        return None
    return map_type(kind, lambda leaf: pa.string() if pa.types.is_interval(leaf) else leaf)


@contextmanager
def parquet_writer(stream: pa.NativeFile, schema: pa.Schema, encoding: Encoding) -> Iterator[WriteRows]:
    with pq.ParquetWriter(
        stream,
        schema,
        compression=encoding.codec or "snappy",
        compression_level=encoding.level,
        dictionary_pagesize_limit=_DICTIONARY_BYTES,
        store_decimal_as_integer=True,
        write_page_checksum=True,
    ) as writer:
        yield writer.write_table


def csv_type(kind: pa.DataType) -> pa.DataType:
    """Return the type to write. Binary, interval and nested values become text, and are read back as text."""
    return kind if is_scalar(kind) else pa.string()


@contextmanager
def csv_writer(stream: pa.NativeFile, schema: pa.Schema, encoding: Encoding) -> Iterator[WriteRows]:
    """Write UTF-8, with NULL as nothing and the empty string as two quotes."""
    delimiter = encoding.delimiter
    # Other delimiters are quoted where a reader could take one for the real one.
    any_delimiter = f"{delimiter},;|\t"
    to_quote = delimiter if len(schema) > 1 else any_delimiter

    def write(rows: pa.Table) -> None:
        for batch in rows.to_batches():
            stream.write(_lines(list(map(as_text, batch.columns)), to_quote, encoding))

    if encoding.header:
        stream.write(_lines([pa.array([name]) for name in schema.names], any_delimiter, encoding))
    yield write


def _lines(columns: Sequence[pa.Array], to_quote: str, encoding: Encoding) -> pa.Buffer:
    cells = [_quoted(texts, to_quote, always=encoding.quote_all) for texts in columns]
    last = pc.binary_join_element_wise(cells[-1], encoding.line_terminator, "", null_handling="replace")
    return _content_of(pc.binary_join_element_wise(*cells[:-1], last, encoding.delimiter, null_handling="replace"))


def _quoted(texts: pa.Array, delimiters: str, *, always: bool) -> pa.Array:
    """Quote the values that need it. Most columns have none, which a search of their bytes tells at once."""
    content = _content_of(texts).to_pybytes()
    needs_quotes = texts.is_valid() if always else pc.equal(pc.binary_length(texts), 0)
    for special in f'{delimiters}"\r\n':
        if special.encode() in content:
            needs_quotes = pc.or_(needs_quotes, pc.match_substring(texts, special))
    if not needs_quotes.true_count:
        return texts
    doubled = pc.replace_substring(texts, '"', '""') if b'"' in content else texts
    return pc.if_else(needs_quotes, pc.binary_join_element_wise('"', doubled, '"', ""), texts)


def _content_of(texts: pa.Array) -> pa.Buffer:
    """The bytes of all values, with nothing between them."""
    _, offsets, content = texts.buffers()
    if not len(texts) or content is None:
        return pa.py_buffer(b"")
    edges = pa.Array.from_buffers(pa.int32(), len(texts) + 1, [None, offsets], offset=texts.offset)
    return content[edges[0].as_py() : edges[-1].as_py()]


def json_type(kind: pa.DataType) -> pa.DataType:
    """Return the type to write. Lists and structs stay as they are, and what JSON lacks is text, as in CSV."""
    if pa.types.is_list(kind):
        return pa.list_(_inner_json_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _inner_json_type(field.type)) for field in kind])
    return csv_type(kind)


def _inner_json_type(kind: pa.DataType) -> pa.DataType:
    """A map of text stays an object, as it may stand for `{}`."""
    return kind if kind == TEXT_MAP else json_type(kind)


@contextmanager
def json_lines_writer(stream: pa.NativeFile, schema: pa.Schema, encoding: Encoding) -> Iterator[WriteRows]:
    """Write JSON Lines: every key in every row, and numbers with all their digits."""

    def write(rows: pa.Table) -> None:
        for batch in rows.to_batches():
            stream.write(_content_of(_objects(batch.schema.names, batch.columns, "}\n")))

    yield write


@contextmanager
def json_writer(stream: pa.NativeFile, schema: pa.Schema, encoding: Encoding) -> Iterator[WriteRows]:
    """Write one array, with the objects of JSON Lines on a line each."""
    comma = b""

    def write(rows: pa.Table) -> None:
        nonlocal comma
        for batch in filter(len, rows.to_batches()):
            stream.write(comma + b"\n")
            stream.write(_content_of(_objects(batch.schema.names, batch.columns, "},\n"))[:-2])
            comma = b","

    stream.write(b"[")
    yield write
    stream.write(b"\n]\n")


def _objects(names: list[str], columns: list[pa.Array], closing: str) -> pa.Array:
    keys = (("," if index else "{") + json.dumps(name, ensure_ascii=False) + ":" for index, name in enumerate(names))
    return joined(*(part for pair in zip(keys, map(json_cells, columns), strict=True) for part in pair), closing)


def json_cells(values: pa.Array) -> pa.Array:
    """Spell values, which have a `json_type`, as JSON."""
    kind = values.type
    if pa.types.is_struct(kind):
        cells = pc.if_else(values.is_valid(), _objects(kind.names, values.flatten(), "}"), None)
    elif pa.types.is_list(kind):
        offsets = pc.subtract(values.offsets, values.offsets[0])
        items = values.values[values.offsets[0].as_py() : values.offsets[-1].as_py()]
        inside = pc.binary_join(pa.ListArray.from_arrays(offsets, json_cells(items)), ",")
        cells = pc.if_else(values.is_valid(), joined("[", inside, "]"), None)
    elif pa.types.is_map(kind):
        cells = json_texts(values)
    elif pa.types.is_floating(kind):
        cases = pc.make_struct(pc.is_nan(values), *(pc.equal(values, float(word)) for word in ("inf", "-inf")))
        cells = pc.case_when(cases, *NOT_FINITE, as_text(values))
    elif is_number(kind) or kind == pa.bool_():
        cells = as_text(values)
    else:
        cells = joined('"', _escaped(as_text(values)), '"')
    return cells.fill_null("null")


def _escaped(texts: pa.Array) -> pa.Array:
    content = _content_of(texts).to_pybytes()
    for character, escape in _ESCAPES.items():
        if character.encode() in content:
            texts = pc.replace_substring(texts, character, escape)
    return texts
