"""A chunk of a JSON file: its objects, and the rows that are set aside among them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import field
from itertools import compress, islice

import pyarrow as pa
import pyarrow.compute as pc

from headrace.classes import dataclass
from headrace.connectors.filesystem.csv.blocks import TextFile, count_lines, is_utf_8
from headrace.connectors.filesystem.json.layout import JsonLayout
from headrace.connectors.filesystem.json.rows import Row, mistake_in, rows_in
from headrace.connectors.inference.json.cutting import Utf8
from headrace.connectors.inference.json.flattening import FlatObjects, KeyPath
from headrace.connectors.inference.json.types import Notation, misfit_cells, misfit_reason
from headrace.contract import BadRow
from headrace.sql.quoting import fold

_UNUSUAL_START = re.compile(rb"\n\{(?<!\}\n\{)(?<!\}\r\n\{)")
"""Quick to search for, unlike `_INNER_START`."""
_INNER_START = re.compile(rb"[:,\[]\s*\n\{")


@dataclass(frozen=True)
class RowRules:
    """What becomes of the rows of a file."""

    flatten: int = 0
    sets_aside: bool = False
    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    """By folded name. With `sets_aside`, a row must fit them."""
    notation: Notation = field(default_factory=Notation)


@dataclass(frozen=True)
class ChunkText:
    """The rows of a chunk, good and bad."""

    start: int
    """Their position in the file's text."""
    line: int
    """On which they start. It is counted only where rows are set aside."""
    written: Utf8
    repaired: Utf8
    """As long, and with no half of a surrogate pair."""
    layout: JsonLayout

    def rows(self) -> Iterator[Row]:
        return rows_in(self.repaired, self.layout)

    def values(self) -> Iterator[Row]:
        """Yield the rows of a text that is valid as a whole, where line ends mean nothing."""
        return rows_in(self.repaired, JsonLayout.OBJECTS if self.layout is JsonLayout.LINES else self.layout)


class JsonChunk(FlatObjects):
    """Some objects of a file, without the rows that were set aside among them."""

    def __init__(self, data: Utf8, count: int, levels: int, text: ChunkText, end: int) -> None:
        super().__init__(data, count, levels)
        self.text = text
        self.end = end
        """The position in the file's text after them."""
        self.has_bad_rows = False
        self.first_half: int | None = None
        """The position of the first half of a surrogate pair."""
        self.misfits: pa.Array | None = None
        """For each object that the text has, why it was set aside, or NULL."""
        self.misfit_paths: Mapping[KeyPath, bool] = {}
        """The keys of all those objects."""

    def line_of(self, index: int, file: TextFile) -> int:
        """Return the line of an object, if none was set aside."""
        start, _, _ = next(islice(self.text.values(), index, None))
        return file.line_at(self.text.start + start)

    def bad_rows(self, label: str) -> Iterator[BadRow]:
        if not self.has_bad_rows:
            return
        reasons = iter(()) if self.misfits is None else iter(self.misfits.to_pylist())
        data, line, counted = self.text.written, self.text.line, 0
        for start, end, is_object in self.text.rows():
            if reason := next(reasons, None) if is_object else mistake_in(self.text.repaired[start:end]).problem:
                line, counted = line + count_lines(bytes(data[counted:start])), start
                row = data[start:end].rstrip(b"\r\n").decode(errors="backslashreplace")
                yield BadRow(label, line, reason, row)


def chunk_of(text: ChunkText, count: int | None, rules: RowRules, end: int) -> JsonChunk:
    """Parse a text of `count` objects. None says that it has bad rows, which the rules must then set aside."""
    if count is not None and (not rules.sets_aside or _is_sound(text)):
        chunk, objects = JsonChunk(text.repaired, count, rules.flatten, text, end), None
    else:
        objects, rows = _objects(text)
        chunk = JsonChunk(b"\n".join(objects), len(objects), rules.flatten, text, end)
        chunk.has_bad_rows = len(objects) < rows
    if not rules.sets_aside or (misfits := _misfits(chunk, rules)) is None:
        return chunk
    kept = list(compress(objects or _objects(text)[0], misfits.is_null().to_pylist()))
    sifted = JsonChunk(b"\n".join(kept), len(kept), rules.flatten, text, end)
    sifted.has_bad_rows, sifted.misfits, sifted.misfit_paths = True, misfits, chunk.paths
    return sifted


def _is_sound(text: ChunkText) -> bool:
    """Whether a text of valid objects is UTF-8, and no line of it that starts an object is inside another."""
    data = text.repaired
    if text.layout is JsonLayout.LINES and _UNUSUAL_START.search(data) and _INNER_START.search(data):
        return False
    return is_utf_8(data)


def _objects(text: ChunkText) -> tuple[list[Utf8], int]:
    """Return the valid objects of a text, and the number of all its rows."""
    objects, rows = [], 0
    for start, end, is_object in text.rows():
        rows += 1
        if is_object:
            objects.append(text.repaired[start:end])
    return objects, rows


def _misfits(chunk: JsonChunk, rules: RowRules) -> pa.Array | None:
    """Return for each object why it does not fit the declared types, or NULL. None if all do."""
    reasons = []
    for key in chunk.counts():
        if (kind := rules.types.get(fold(key))) is not None:
            cells = chunk.member(key)
            if (is_misfit := misfit_cells(cells, kind, rules.notation)).true_count:
                reasons.append(misfit_reason(pc.if_else(is_misfit, cells, None), key, kind))
    return pc.coalesce(*reasons) if reasons else None
