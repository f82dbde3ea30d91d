"""Reads one CSV file, in chunks of whole rows that threads can parse side by side."""

from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import Contents, DataFile, Piece, Reading
from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.datafiles.types import conform, is_number
from headrace.connectors.filesystem.csv.blocks import TextFile, count_lines
from headrace.connectors.filesystem.csv.dialect import CsvRow
from headrace.connectors.filesystem.csv.familiar import FamiliarRows
from headrace.connectors.filesystem.csv.layout import LONGEST_ROW, CsvLayout, malformed
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.facts import Seen, matches
from headrace.connectors.inference.values import family_of, first_misfit, observe, of_family, parse, spellings
from headrace.contract import rows_only
from headrace.errors import Code, Diagnostic, RunError
from headrace.sql.quoting import fold


@dataclass(frozen=True)
class Chunk:
    """Whole rows of a file, not yet parsed."""

    position: int
    data: memoryview
    familiar_rows: int | None = None
    """Set if each line is a row like those before."""


@dataclass(frozen=True)
class Cells:
    """One pass over one file."""

    text: TextFile
    layout: CsvLayout
    options: ReaderOptions
    cuts: Sequence[int] = ()
    """Positions at which an earlier pass over the whole file found that a row ends."""

    def chunks(self, start: int | None = None, familiar: FamiliarRows | None = None) -> Generator[Chunk, None, None]:
        dialect = self.layout.dialect
        position = skipped = self.layout.start if start is None else start
        rest = b""
        with closing(self.text.blocks()) as blocks:
            for block in blocks:
                data, skipped = rest + block[skipped:], max(0, skipped - len(block))
                if familiar and (end := familiar.length(data)):
                    yield Chunk(position, memoryview(data)[:end], data.count(b"\n"))
                elif end := self._known_end(position, len(data)) if self.cuts else dialect.complete(data):
                    yield Chunk(position, memoryview(data)[:end])
                position, rest = position + end, data[end:]
                if len(rest) > LONGEST_ROW:
                    message = f"{self.text.file.label}, line {self.text.line_at(position)}: the row is over 64 MB."
                    raise RunError(Code.OVER_LIMIT, message, "Check that its quotes are closed.")
                if not dialect.may_go_on(rest):
                    break
        if rest:
            if dialect.complete(rest + b"\n") <= len(rest):
                raise malformed(self.text.file, self.text.line_at(position))
            yield Chunk(position, memoryview(rest + b"\n"))

    def parse(self, chunk: Chunk, columns: Sequence[str], typed: Sequence[pa.Field] = ()) -> pa.RecordBatch:
        """An unquoted empty value is NULL. So is a blank line, if there is just one column; else it is no row.

        Columns are text, except the `typed` ones, whose every value must be one that Arrow reads as it is.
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
                    column_types={field.name: field.type for field in typed},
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

    def _known_end(self, position: int, length: int) -> int:
        passed = bisect_right(self.cuts, position + length)
        return self.cuts[passed - 1] - position if passed else 0

    def _with_nulls(self, column: pa.ChunkedArray) -> pa.Array:
        values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if not self.options.null_words:
            return values
        return pc.if_else(pc.is_in(values, pa.array(self.options.null_words)), None, values)

    def _uneven(self, chunk: Chunk, error: Exception) -> RunError:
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


@dataclass(frozen=True)
class CsvColumn:
    """The type of a column in one file, and how its values are spelled there."""

    type: pa.DataType
    spelling: str | None = None
    """None for text, and where no value has shown one."""
    is_standard: bool = False
    """Every value was seen, and needs no rewriting."""
    is_inferred: bool = False
    """The type comes from the values, and not from `types`."""
    is_assumed: bool = False
    """The type comes from a sample, so the other values have yet to be checked."""
    is_abbreviated: bool = False
    """Truth values are spelled as yes or t."""
    doubt: tuple[int, str] | None = None
    """A value that has two meanings, after the position of its chunk. Reading the column is then an error."""


@dataclass(eq=False)
class CsvContents(Contents):
    """One CSV file, in the types of its table."""

    file: DataFile
    layout: CsvLayout
    options: ReaderOptions
    columns: Mapping[str, CsvColumn]
    rows: int | None
    cuts: Sequence[int]
    may_have_empty_rows: bool
    warnings: Sequence[Diagnostic] = ()
    respell: Callable[[pa.Array], pa.Array] | None = None
    """Changes the values of text columns, for a format that is read by way of CSV."""

    def __post_init__(self) -> None:
        self.schema = pa.schema((name, column.type) for name, column in self.columns.items())

    def inferred(self) -> Mapping[str, bool]:
        found = {}
        for name, column in self.columns.items():
            if column.is_inferred and not (column.is_standard and column.type in (pa.int64(), pa.date32())):
                has_fraction = pa.types.is_floating(column.type) or getattr(column.type, "scale", 0)
                found[name] = column.is_standard and not (column.is_abbreviated or has_fraction)
        return found

    def with_text(self, names: Collection[str]) -> "CsvContents":
        texts = {name: CsvColumn(pa.string()) for name in self.columns if fold(name) in names}
        return replace(self, columns={**self.columns, **texts})

    def pieces(self, wanted: pa.Schema) -> list[Piece]:
        rows = 1 + self.file.size // self.layout.row_bytes if self.rows is None else self.rows
        return [Piece(0, rows, {})] if rows and self.layout.names else []

    def read(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        text = TextFile(self.file, self.options.encoding, reading.count_bytes)
        cells = Cells(text, self.layout, self.options, self.cuts)
        for field in reading.schema:
            if doubt := self.columns[field.name].doubt:
                raise _ambiguous(cells, field, *doubt)
        decode = partial(self._batch, cells, reading.schema)
        with closing(cells.chunks()) as chunks:
            yield from map_ahead(decode, chunks) if reading.ahead else map(decode, chunks)

    def _batch(self, cells: Cells, schema: pa.Schema, chunk: Chunk) -> pa.RecordBatch:
        if self.may_have_empty_rows:
            texts = without_empty_rows(cells.parse(chunk, self.layout.names))
        else:
            typed = [self.schema.field(name) for name in schema.names if self._needs_no_text(self.columns[name])]
            texts = cells.parse(chunk, schema.names or self.layout.names[:1], typed)
        values = (self._values(cells, chunk, name, texts.column(name)) for name in schema.names)
        columns = [conform(each, field, self.file.label) for each, field in zip(values, schema, strict=True)]
        return pa.RecordBatch.from_arrays(columns, schema=schema) if columns else rows_only(texts.num_rows)

    def _needs_no_text(self, column: CsvColumn) -> bool:
        """Tell whether each value was seen to be plainly of its type, so that Arrow's parser can convert it."""
        is_plain = column.is_standard and column.is_inferred and not self.options.null_words
        return is_plain and column.type in (pa.int64(), pa.float64(), pa.date32())

    def _values(self, cells: Cells, chunk: Chunk, name: str, texts: pa.Array) -> pa.Array:
        column = self.columns[name]
        if column.type == texts.type:
            return self.respell(texts) if self.respell and texts.type == pa.string() else texts
        try:
            return self._typed(column, texts)
        except pa.ArrowInvalid as error:
            value = self._culprit(column, texts)
            hint = "Correct the value, list it in `null_values`, or give the column another type in `types`."
            place = cells.place_of(chunk.position, name, value)
            message = f"{place}: '{value}' in column '{name}' is not {column.type}."
            # The file's folders are left out, as their names may be the values of partition columns.
            outline = f"{place.rpartition('/')[2]}: a value in column '{name}' is not {column.type}."
            raise RunError(Code.BAD_VALUE, message, hint).outlined(outline) from error

    def _typed(self, column: CsvColumn, texts: pa.Array) -> pa.Array:
        family = family_of(column.type)
        if column.is_standard:
            return family.parse(texts, column.type)
        known = spellings(self.options.decimal, self.options.date_format)
        spelling = known[column.spelling] if column.spelling else of_family(known.values(), column.type)[0]
        if column.is_assumed:
            facts = observe(texts, [spelling], 0).facts.get(spelling.name)
            rounds = facts and pa.types.is_floating(column.type) and Seen.BEYOND_DOUBLE in facts.seen
            if facts is None or rounds or Seen.CODE in facts.seen:
                raise pa.ArrowInvalid("a value does not have the type of the first rows")
        return parse(texts, spelling, column.type)

    def _culprit(self, column: CsvColumn, texts: pa.Array) -> str:
        """A value that has no spelling of the type at all, or else the first that fails."""
        own = of_family(spellings(self.options.decimal, self.options.date_format).values(), column.type)
        strange = texts
        for pattern in ("", own[0].family.common, *(spelling.pattern for spelling in own)):
            strange = strange.filter(pc.invert(matches(pc.utf8_trim_whitespace(strange), pattern)))
        if len(strange) and column.type != pa.bool_():
            return str(strange[0].as_py())
        return str(texts[first_misfit(texts, partial(self._typed, column))].as_py())


def _ambiguous(cells: Cells, field: pa.Field, position: int, value: str) -> RunError:
    if is_number(field.type):
        problem, hint = "has a decimal mark or a thousands separator", "Set `decimal` to '.' or ','"
    else:
        gap = next(character for character in value if not character.isdigit())
        problem = "starts with the day or with the month"
        hint = f"Set `date_format` to '%d{gap}%m{gap}%Y' or '%m{gap}%d{gap}%Y'"
    place = cells.place_of(position, field.name, value)
    message = f"{place}: nothing tells whether '{value}' in column '{field.name}' {problem}."
    return RunError(Code.AMBIGUOUS, message, f"{hint} under `options`, or read the column as VARCHAR with `types`.")
