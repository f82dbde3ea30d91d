"""Cuts a CSV file into chunks of whole rows, which threads can parse side by side."""

from codecs import BOM_UTF8
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from headrace.classes import dataclass
from headrace.connectors.filesystem.csv.blocks import TextFile, count_lines
from headrace.connectors.filesystem.csv.dialect import CsvRow
from headrace.connectors.filesystem.csv.layout import LONGEST_ROW, CsvLayout, malformed
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.errors import Code, RunError


@dataclass(frozen=True)
class CsvChunk:
    """Whole rows of a file, not yet parsed."""

    position: int
    data: memoryview

    @property
    def end(self) -> int:
        return self.position + len(self.data)


@dataclass(frozen=True)
class Cells:
    """One pass over one file."""

    text: TextFile
    layout: CsvLayout
    options: ReaderOptions

    def chunks(self, start: int | None = None) -> Generator[CsvChunk, None, None]:
        dialect = self.layout.dialect
        position = skipped = self.layout.start if start is None else start
        rest = b""
        with closing(self.text.blocks()) as blocks:
            for block in blocks:
                data, skipped = rest + block[skipped:], max(0, skipped - len(block))
                if end := dialect.complete(data):
                    yield CsvChunk(position, memoryview(data)[:end])
                position, rest = position + end, data[end:]
                if len(rest) > LONGEST_ROW:
                    message = f"{self.text.file.label}, line {self.text.line_at(position)}: the row is over 64 MB."
                    raise RunError(Code.OVER_LIMIT, message, "Check that its quotes are closed.")
                if not dialect.may_go_on(rest):
                    break
        if rest:
            if dialect.complete(rest + b"\n") <= len(rest):
                raise malformed(self.text.file, self.text.line_at(position))
            yield CsvChunk(position, memoryview(rest + b"\n"))

    def parse(self, chunk: CsvChunk, columns: Sequence[str]) -> pa.RecordBatch:
        """Parse some columns as text. An unquoted empty value is NULL.

        So is a blank line, if there is just one column; else it is no row.
        """
        dialect, names = self.layout.dialect, self.layout.names
        data = dialect.without_spaces(bytes(chunk.data)) if dialect.spaced else chunk.data
        try:
            table = csv.read_csv(
                # Arrow would drop a byte-order mark at the start of any chunk.
                pa.BufferReader(BOM_UTF8 + data if data[:3] == BOM_UTF8 else data),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 4),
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
                    include_columns=columns,
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid as error:
            raise self._uneven(chunk, error) from error
        return pa.RecordBatch.from_arrays([self._with_nulls(column) for column in table.columns], table.column_names)

    def find(self, position: int, test: Callable[[CsvRow], bool]) -> tuple[int, CsvRow] | None:
        """The first row that passes `test` in the chunk at `position`, after its line."""
        again = Cells(TextFile(self.text.file, self.options.encoding), self.layout, self.options)
        with closing(again.chunks(position)) as chunks:
            for chunk in chunks:
                data = bytes(chunk.data)
                if row := next(filter(test, self.layout.dialect.rows(data)), None):
                    return again.text.line_at(chunk.position) + count_lines(data[: row.start]), row
        return None

    def place_of(self, position: int, column: str, value: str) -> str:
        index = self.layout.names.index(column)
        found = self.find(position, lambda row: index < len(row.cells) and row.cells[index].strip() == value.strip())
        return f"{self.text.file.label}, line {found[0]}" if found else self.text.file.label

    def _with_nulls(self, column: pa.ChunkedArray) -> pa.Array:
        values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if not self.options.null_words:
            return values
        return pc.if_else(pc.is_in(values, pa.array(self.options.null_words)), None, values)

    def _uneven(self, chunk: CsvChunk, error: Exception) -> RunError:
        width, label = len(self.layout.names), self.text.file.label
        hint = "Correct the row. If the layout was misjudged, set `delimiter`, `skip` or `header`."
        if found := self.find(chunk.position, lambda row: bool(row.filled) and len(row.cells) != width):
            line, row = found
            message = f"{label}, line {line}: the row has {len(row.cells)} values, and the table has {width} columns."
            return RunError(Code.BAD_FILE, message, hint)
        return RunError(Code.BAD_FILE, f"{label} cannot be read: {error}", hint)


def without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Drop the rows that are nothing but delimiters, as spreadsheets save empty rows."""
    if batch.num_columns < 2 or not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(reduce(pc.or_, map(pc.is_valid, batch.columns)))
