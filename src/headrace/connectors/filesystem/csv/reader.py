"""Reads one CSV file, in the types that the inference over its table settled."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.datafiles.contents import Contents, DataFile, Piece, Reading
from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.datafiles.types import conform, is_number
from headrace.connectors.filesystem.csv.blocks import TextFile
from headrace.connectors.filesystem.csv.cells import Cells, Chunk, without_empty_rows
from headrace.connectors.filesystem.csv.layout import CsvLayout
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.facts import Seen, matches
from headrace.connectors.inference.values import family_of, observe, of_family, parse, spellings
from headrace.contract import rows_only
from headrace.errors import Code, Diagnostic, RunError
from headrace.sql.quoting import fold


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


class CsvContents(Contents):
    """One CSV file, in the types of its table."""

    respell: Callable[[pa.Array], pa.Array] | None = None
    """Changes the values of text columns, for a format that is read by way of CSV."""

    def __init__(
        self,
        file: DataFile,
        layout: CsvLayout,
        options: ReaderOptions,
        columns: Mapping[str, CsvColumn],
        rows: int | None,
        *,
        cuts: Sequence[int],
        may_have_empty_rows: bool,
        warnings: Sequence[Diagnostic],
    ) -> None:
        self.file, self.rows, self.warnings = file, rows, warnings
        self.schema = pa.schema((name, column.type) for name, column in columns.items())
        self.layout = layout
        self._options = options
        self._columns = columns
        self._cuts = cuts
        self._may_have_empty_rows = may_have_empty_rows

    def inferred(self) -> Mapping[str, bool]:
        return {
            name: column.is_standard and not (column.is_abbreviated or _has_fraction(column.type))
            for name, column in self._columns.items()
            if column.is_inferred and not (column.is_standard and column.type in (pa.int64(), pa.date32()))
        }

    def with_text(self, names: Collection[str]) -> "CsvContents":
        changed = copy(self)
        changed._columns = {n: CsvColumn(pa.string()) if fold(n) in names else c for n, c in self._columns.items()}
        changed.schema = pa.schema((name, column.type) for name, column in changed._columns.items())
        return changed

    def pieces(self, wanted: pa.Schema) -> list[Piece]:
        rows = 1 + self.file.size // self.layout.row_bytes if self.rows is None else self.rows
        return [Piece(0, rows, {})] if rows and self.layout.names else []

    def read(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        text = TextFile(self.file, self._options.encoding, reading.count_bytes)
        cells = Cells(text, self.layout, self._options, self._cuts)
        for field in reading.schema:
            if doubt := self._columns[field.name].doubt:
                raise _ambiguous(cells, field, *doubt)
        decode = partial(self._batch, cells, reading.schema)
        with closing(cells.chunks()) as chunks:
            yield from map_ahead(decode, chunks) if reading.ahead else map(decode, chunks)

    def _batch(self, cells: Cells, schema: pa.Schema, chunk: Chunk) -> pa.RecordBatch:
        if self._may_have_empty_rows:
            texts = without_empty_rows(cells.parse(chunk, self.layout.names))
        else:
            typed = [self.schema.field(name) for name in schema.names if self._needs_no_text(self._columns[name])]
            texts = cells.parse(chunk, schema.names or self.layout.names[:1], typed)
        columns = [
            conform(self._values(cells, chunk, field.name, texts.column(field.name)), field, self.file.label)
            for field in schema
        ]
        return pa.RecordBatch.from_arrays(columns, schema=schema) if columns else rows_only(texts.num_rows)

    def _needs_no_text(self, column: CsvColumn) -> bool:
        """Tell whether each value was seen to be plainly of its type, so that Arrow's parser can convert it."""
        is_plain = column.is_standard and column.is_inferred and not self._options.null_words
        return is_plain and column.type in (pa.int64(), pa.float64(), pa.date32())

    def _values(self, cells: Cells, chunk: Chunk, name: str, texts: pa.Array) -> pa.Array:
        column = self._columns[name]
        if column.type == texts.type:
            return self.respell(texts) if self.respell and texts.type == pa.string() else texts
        try:
            return self._typed(column, texts)
        except pa.ArrowInvalid as error:
            value = self._culprit(column, texts)
            hint = "Correct the value, list it in `null_values`, or give the column another type in `types`."
            message = (
                f"{cells.place_of(chunk.position, name, value)}: '{value}' in column '{name}' is not {column.type}."
            )
            raise RunError(Code.BAD_VALUE, message, hint) from error

    def _typed(self, column: CsvColumn, texts: pa.Array) -> pa.Array:
        family = family_of(column.type)
        if column.is_standard:
            return family.parse(texts, column.type)
        known = spellings(self._options.decimal, self._options.date_format)
        spelling = known[column.spelling] if column.spelling else of_family(known.values(), column.type)[0]
        if column.is_assumed:
            facts = observe(texts, [spelling], 0).facts.get(spelling.name)
            rounds = facts and pa.types.is_floating(column.type) and Seen.BEYOND_DOUBLE in facts.seen
            if facts is None or rounds or Seen.CODE in facts.seen:
                raise pa.ArrowInvalid("a value does not have the type of the first rows")
        return parse(texts, spelling, column.type)

    def _culprit(self, column: CsvColumn, texts: pa.Array) -> str:
        """A value that has no spelling of the type at all, or else the first that fails."""

        def fails(count: int) -> bool:
            try:
                self._typed(column, texts[: count + 1])
            except pa.ArrowInvalid:
                return True
            return False

        own = of_family(spellings(self._options.decimal, self._options.date_format).values(), column.type)
        strange = texts
        for pattern in ("", own[0].family.common, *(spelling.pattern for spelling in own)):
            strange = strange.filter(pc.invert(matches(pc.utf8_trim_whitespace(strange), pattern)))
        if len(strange) and column.type != pa.bool_():
            return str(strange[0].as_py())
        return str(texts[bisect_left(range(len(texts)), True, key=fails)].as_py())


def _has_fraction(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or getattr(kind, "scale", 0))


def _ambiguous(cells: Cells, field: pa.Field, position: int, value: str) -> RunError:
    if is_number(field.type):
        problem, hint = "has a decimal mark or a thousands separator", "Set `decimal` to '.' or ','"
    else:
        gap = next(character for character in value if not character.isdigit())
        problem = "starts with the day or with the month"
        hint = f"Set `date_format` to '%d{gap}%m{gap}%Y' or '%m{gap}%d{gap}%Y'"
    place = cells.place_of(position, field.name, value)
    return RunError(
        Code.AMBIGUOUS,
        f"{place}: nothing tells whether '{value}' in column '{field.name}' {problem}.",
        f"{hint} under `options`, or read the column as VARCHAR with `types`.",
    )
