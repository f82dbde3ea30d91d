"""Cuts a CSV file into chunks of whole rows, which threads can parse side by side."""

from codecs import BOM_UTF8
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from headrace.classes import dataclass
from headrace.connectors.filesystem.csv.blocks import UNDECODABLE, TextFile
from headrace.connectors.filesystem.csv.dialect import LINE
from headrace.connectors.filesystem.csv.layout import LONGEST_ROW, CsvLayout, malformed
from headrace.connectors.filesystem.csv.sheet import Sheet, lines_in
from headrace.connectors.filesystem.csv.uneven import Stretch, UnclearQuoteError, is_row, past_malformed, stretches
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.contract.bad_rows import SET_ASIDE
from headrace.errors import Code, RunError

_REPEATED_BYTES = 1 << 22


@dataclass(frozen=True)
class CsvChunk:
    """Whole rows of a file, not yet parsed."""

    position: int
    data: memoryview
    malformed: Sequence[int] = ()
    """Where the lines start whose quotes are malformed."""
    is_damaged: bool = False
    """It may have bytes that could not be decoded."""

    @property
    def end(self) -> int:
        return self.position + len(self.data)


class ParsedChunk(NamedTuple):
    """The rows of a chunk that have the table's shape, as text."""

    texts: pa.RecordBatch
    bad_rows: int = 0
    trimmed_rows: int = 0
    """Those that had empty cells after the last column, unlike the first rows of the file."""


@dataclass(frozen=True)
class Cells:
    """One pass over one file."""

    text: TextFile
    layout: CsvLayout
    options: ReaderOptions

    def chunks(self, start: int | None = None) -> Generator[CsvChunk, None, None]:
        dialect, is_lenient = self.layout.dialect, self.options.sets_rows_aside
        position = skipped = self.layout.start if start is None else start
        rest, repeated = b"", deque[bytes]()
        with closing(self.text.blocks()) as blocks:
            while (block := repeated.popleft() if repeated else next(blocks, b"")) or rest:
                data, skipped = rest + (block[skipped:] if block else b"\n"), max(0, skipped - len(block))
                end, lines = dialect.complete(data), list[int]()
                if is_lenient and end < len(data):
                    try:
                        end, lines = past_malformed(data, end, self.layout)
                    except UnclearQuoteError as error:
                        raise self._unclear(position + error.args[0]) from None
                if end:
                    yield CsvChunk(position, memoryview(data)[:end], lines, is_lenient and UNDECODABLE in data)
                position, rest = position + end, data[end:] if block else data[end:-1]
                if rest and not is_lenient and not (block and dialect.may_go_on(rest)):
                    raise malformed(self.text.file, self.line_at(position))
                if len(rest) > LONGEST_ROW or (rest and not block):
                    line = self._stray_line(position, rest)
                    yield CsvChunk(position, memoryview(line), [0])
                    starts = range(len(line), len(rest), _REPEATED_BYTES)
                    repeated.extendleft(rest[at : at + _REPEATED_BYTES] for at in reversed(starts))
                    position, rest = position + len(line), b""

    def parse(self, chunk: CsvChunk, columns: Sequence[str]) -> ParsedChunk:
        """Parse some columns as text. An unquoted empty value is NULL.

        So is a blank line, if there is just one column; else it is no row.
        """
        if not (chunk.malformed or chunk.is_damaged):
            with suppress(pa.ArrowInvalid):
                return ParsedChunk(self._parsed(chunk.data, columns))
        found = self.stretches(chunk)
        bad_rows = sum(bool(stretch.reason) for stretch in found)
        trimmed = 0 if self.layout.spare_cells else sum(stretch.is_trimmed for stretch in found)
        return ParsedChunk(self.parse_good(found, columns), bad_rows, trimmed)

    def stretches(self, chunk: CsvChunk) -> list[Stretch]:
        """Divide a chunk into good and bad rows. Unless rows are set aside, a bad one is an error."""
        found = []
        try:
            for stretch in stretches(bytes(chunk.data), self.layout, chunk.malformed):
                if stretch.reason and not self.options.sets_rows_aside:
                    raise self._uneven(chunk.position + stretch.start, stretch.reason)
                found.append(stretch)
        except UnclearQuoteError as error:
            raise self._unclear(chunk.position + error.args[0]) from None
        return found

    def parse_good(self, found: Sequence[Stretch], columns: Sequence[str]) -> pa.RecordBatch:
        try:
            return self._parsed(memoryview(b"".join(stretch.text for stretch in found)), columns)
        except pa.ArrowInvalid as error:
            hint = "If the layout was misjudged, set `delimiter`, `skip` or `header`."
            raise RunError(Code.BAD_FILE, f"{self.text.file.label} cannot be read: {error}", hint) from error

    def line_at(self, position: int) -> int:
        """Return the line of the row that starts at this position."""
        if not isinstance(self.text.file, Sheet):
            return self.text.line_at(position)
        return 1 + lines_in(self.text.file, b"".join(self.text.again().blocks())[:position])

    def place_of(self, position: int, column: str, value: str) -> str:
        """Name the file, and the first line from the chunk at `position` on that has this value."""
        index, label = self.layout.names.index(column), self.text.file.label
        with closing(Cells(self.text.again(), self.layout, self.options).chunks(position)) as chunks:
            for chunk in chunks:
                for row in self.layout.dialect.sample(bytes(chunk.data)):
                    if index < len(row.cells) and row.cells[index].strip() == value.strip():
                        return f"{label}, line {self.line_at(chunk.position + row.start)}"
        return label

    def _parsed(self, rows: memoryview, columns: Sequence[str]) -> pa.RecordBatch:
        """Parse rows of the usual shape. Raises ArrowInvalid at any other row that is not blank."""
        if not rows:
            return pa.RecordBatch.from_pylist([], pa.schema((name, pa.string()) for name in columns))
        dialect, names = self.layout.dialect, self.layout.names
        # No name of a column starts with a space.
        spare = [f" {number}" for number in range(self.layout.spare_cells)]
        data = dialect.without_spaces(bytes(rows)) if dialect.spaced else rows
        table = csv.read_csv(
            # Arrow would drop a byte-order mark at the start of any chunk.
            pa.BufferReader(BOM_UTF8 + data if data[:3] == BOM_UTF8 else data),
            csv.ReadOptions(column_names=[*names, *spare], use_threads=False, block_size=len(data) + 4),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                escape_char=dialect.escape or False,
                ignore_empty_lines=len(names) > 1,
                invalid_row_handler=lambda row: "error" if row.text.strip(f" \t{dialect.delimiter}") else "skip",
            ),
            csv.ConvertOptions(
                check_utf8=False,
                default_column_type=pa.string(),
                include_columns=[*columns, *spare],
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        if any(table[name].null_count < table.num_rows for name in spare):
            raise pa.ArrowInvalid("a row has a value after the last column")
        return pa.RecordBatch.from_arrays([self._with_nulls(table[name]) for name in columns], list(columns))

    def _with_nulls(self, column: pa.ChunkedArray) -> pa.Array:
        values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if not self.options.null_words:
            return values
        return pc.if_else(pc.is_in(values, pa.array(self.options.null_words)), None, values)

    def _stray_line(self, position: int, rest: bytes) -> bytes:
        """Return the first line of a row whose quote nothing closes, up to the file's end or the longest row."""
        lines = (line[0] for line in LINE.finditer(rest + b"\n"))
        first = next(lines)
        if len(rest) > LONGEST_ROW and not (self.options.sets_rows_aside and is_row(next(lines, b""), self.layout)):
            message = f"{self.text.file.label}, line {self.line_at(position)}: the row is over 64 MB."
            hint = "Check that its quotes are closed. `on_bad_row` sets aside a line with a stray quote."
            raise RunError(Code.OVER_LIMIT, message, hint)
        return first

    def _uneven(self, position: int, reason: str) -> RunError:
        file = self.text.file
        if isinstance(file, Sheet):
            hint = "Correct the row, or name the column. If the layout was misjudged, set `skip` or `header`."
        else:
            hint = "Correct the row. If the layout was misjudged, set `delimiter`, `skip` or `header`."
        return RunError(Code.BAD_FILE, f"{file.label}, line {self.line_at(position)}: {reason}.", f"{hint} {SET_ASIDE}")

    def _unclear(self, position: int) -> RunError:
        place = f"{self.text.file.label}, line {self.line_at(position)}"
        message = f"{place}: the row is bad, and nothing tells whether the lines after its quote belong to it."
        return RunError(Code.BAD_FILE, message, "Correct the row. `on_bad_row` needs to know where a row ends.")


def without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Drop the rows that are nothing but delimiters, as spreadsheets save empty rows."""
    if batch.num_columns < 2 or not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(reduce(pc.or_, map(pc.is_valid, batch.columns)))
