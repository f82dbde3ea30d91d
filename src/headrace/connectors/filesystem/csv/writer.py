"""Writes CSV: UTF-8, a header, NULL as nothing and the empty string as two quotes."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.datafiles.types import as_text
from headrace.connectors.filesystem.options import is_scalar


def csv_type(kind: pa.DataType) -> pa.DataType:
    """Return the type to write. Binary, interval and nested values become text, and are read back as text."""
    return kind if is_scalar(kind) else pa.string()


class CsvWriter:
    """Writes rows to one CSV file."""

    def __init__(self, stream: pa.NativeFile, schema: pa.Schema, delimiter: str) -> None:
        self._stream = stream
        self._delimiter = delimiter
        # Other delimiters are quoted where a reader could take one for the real one.
        any_delimiter = f"{delimiter},;|\t"
        self._quoted = delimiter if len(schema) > 1 else any_delimiter
        self._write([_quoted(pa.array([name]), any_delimiter) for name in schema.names])

    def write(self, rows: pa.Table) -> None:
        for batch in rows.to_batches():
            self._write([_quoted(as_text(values), self._quoted) for values in batch.columns])

    def close(self) -> None:
        pass

    def _write(self, cells: Sequence[pa.Array]) -> None:
        last = pc.binary_join_element_wise(cells[-1], "\n", "", null_handling="replace")
        self._stream.write(
            content_of(pc.binary_join_element_wise(*cells[:-1], last, self._delimiter, null_handling="replace"))
        )


def _quoted(texts: pa.Array, delimiters: str) -> pa.Array:
    """Quote the values that need it. Most columns have none, which a search of their bytes tells at once."""
    content = content_of(texts).to_pybytes()
    needs_quotes = pc.equal(pc.binary_length(texts), 0)
    for special in f'{delimiters}"\r\n':
        if special.encode() in content:
            needs_quotes = pc.or_(needs_quotes, pc.match_substring(texts, special))
    if not needs_quotes.true_count:
        return texts
    doubled = pc.replace_substring(texts, '"', '""') if b'"' in content else texts
    return pc.if_else(needs_quotes, pc.binary_join_element_wise('"', doubled, '"', ""), texts)


def content_of(texts: pa.Array) -> pa.Buffer:
    """The bytes of all values, with nothing between them."""
    _, offsets, content = texts.buffers()
    if not len(texts) or content is None:
        return pa.py_buffer(b"")
    edges = pa.Array.from_buffers(pa.int32(), len(texts) + 1, [None, offsets], offset=texts.offset)
    return content[edges[0].as_py() : edges[-1].as_py()]
