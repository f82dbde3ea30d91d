"""Reads one CSV file in the types of its table, and examines the values that no pass has seen."""

from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import field, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import Contents, DataFile, Piece, Reading
from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.datafiles.types import conform, is_number
from headrace.connectors.filesystem.csv.bad_rows import find_bad_rows
from headrace.connectors.filesystem.csv.blocks import text_of_file
from headrace.connectors.filesystem.csv.cells import Cells, CsvChunk, without_empty_rows
from headrace.connectors.filesystem.csv.declared import DeclaredColumn, Misfits
from headrace.connectors.filesystem.csv.examination import CsvExamination, Look
from headrace.connectors.filesystem.csv.layout import CsvLayout
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.earlier import NOTHING_EARLIER, Earlier
from headrace.connectors.inference.facts import Facts, Seen, Spelling, matches
from headrace.connectors.inference.values import Evidence, family_of, first_misfit, observe, of_family, parse, spellings
from headrace.contract import BadRow, rows_only
from headrace.contract.bad_rows import SET_ASIDE
from headrace.errors import Code, Diagnostic, RunError
from headrace.sql.quoting import fold
from headrace.sql.type_names import type_name


@dataclass(frozen=True)
class CsvColumn:
    """The type of a column in one file, and how its values are spelled there."""

    type: pa.DataType
    spelling: str | None = None
    """None for text."""
    is_standard: bool = False
    """The values are examined, and none has needed rewriting."""
    is_inferred: bool = False
    """The type comes from the values, and not from `types`."""
    is_abbreviated: bool = False
    """Truth values are spelled as yes or t."""
    doubt: tuple[int, str] | None = None
    """A value that has two meanings, after the position of its chunk. Reading the column is then an error."""
    facts: Facts | None = field(default=None, compare=False)
    """What the type was inferred from, in all files. None if no further value can change it."""
    proved: Collection[str] = field(default=(), compare=False)
    """The spellings of numbers and dates that its values prove, in any file."""

    def fits(self, shown: Evidence, known: Mapping[str, Spelling]) -> bool:
        """Whether values that show this can be read as the others are, and leave the type as it is."""
        spelling = self.spelling or next(iter(shown.facts), "")
        if (facts := shown.facts.get(spelling)) is None:
            return not self.is_standard and not self.is_inferred
        if self.is_standard and Seen.REWRITTEN in facts.seen:
            return False
        return self.facts is None or bool(known[spelling].family.type_of(self.facts | facts) == self.type)


@dataclass(eq=False)
class CsvContents(Contents):
    """One CSV file, in the types of its table."""

    file: DataFile
    layout: CsvLayout
    options: ReaderOptions
    columns: Mapping[str, CsvColumn]
    rows: int | None
    may_have_empty_rows: bool
    examination: CsvExamination | None
    """Set while the table's types come from a sample. A read takes it further, unless the rows are counted."""
    warnings: Sequence[Diagnostic] = ()
    respell: Callable[[pa.Array], pa.Array] | None = None
    """Changes the values of text columns, for a format that is read by way of CSV."""
    has_bad_rows: bool = False
    checked: Mapping[str, DeclaredColumn] = field(default_factory=dict)
    """The columns whose misfits are set aside, if the file has bad rows."""
    earlier: Earlier = NOTHING_EARLIER

    def __post_init__(self) -> None:
        self.schema = pa.schema((name, column.type) for name, column in self.columns.items())

    def inferred(self) -> Mapping[str, bool]:
        found = {}
        for name, column in self.columns.items():
            if column.is_inferred and not (column.is_standard and column.type in (pa.int64(), pa.date32())):
                has_fraction = pa.types.is_floating(column.type) or getattr(column.type, "scale", 0)
                found[name] = column.is_standard and not (column.is_abbreviated or has_fraction)
        return found

    def bad_rows(self) -> Iterator[BadRow]:
        if self.has_bad_rows:
            cells = Cells(text_of_file(self.file, self.options), self.layout, self.options)
            yield from find_bad_rows(cells, self.checked)

    def found(self) -> pa.Schema:
        blank = {name for name, column in self.columns.items() if column.facts and column.type == pa.string()}
        return pa.schema(each.with_type(pa.null()) if each.name in blank else each for each in self.schema)

    def spellings(self) -> Mapping[str, Collection[str]]:
        return {fold(name): column.proved for name, column in self.columns.items() if column.proved}

    def with_text(self, names: Collection[str]) -> "CsvContents":
        texts = {name: CsvColumn(pa.string()) for name in self.columns if fold(name) in names}
        return replace(self, columns={**self.columns, **texts})

    def reads_like(self, settled: Contents) -> bool:
        return isinstance(settled, CsvContents) and self.columns == settled.columns

    def pieces(self, wanted: pa.Schema) -> list[Piece]:
        rows = 1 + self.file.size // self.layout.row_bytes if self.rows is None else self.rows
        return [Piece(0, rows, {})] if rows and self.layout.names else []

    def read(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        text = text_of_file(self.file, self.options, reading.count_bytes)
        cells = Cells(text, self.layout, self.options)
        examination = self.examination if self.rows is None else None
        for wanted in reading.schema:
            if doubt := self.columns[wanted.name].doubt:
                raise _ambiguous(cells, wanted, *doubt)
        decode, end = partial(self._decoded, examination, cells, reading.schema), self.layout.start
        with closing(cells.chunks()) as chunks:
            for look, batch in map_ahead(decode, chunks) if reading.ahead else map(decode, chunks):
                if examination and look:
                    examination.add(look)
                    end = look.findings.end
                yield batch
        if examination:
            examination.finish(cells, end)

    def _decoded(
        self, examination: CsvExamination | None, cells: Cells, schema: pa.Schema, chunk: CsvChunk
    ) -> tuple[Look | None, pa.RecordBatch]:
        """Return the rows of a chunk, after what they show if the types come from a sample."""
        look = examination.look(cells, chunk) if examination else None
        if look:
            self._check_fit(cells, look)
            texts = look.texts
        elif self.may_have_empty_rows:
            texts = without_empty_rows(self._good_rows(cells, chunk, self.layout.names))
        else:
            texts = self._good_rows(cells, chunk, schema.names or self.layout.names[:1])
        columns = []
        for wanted in schema:
            values = look.findings.evidence[wanted.name].parsed if look else None
            if values is None or values.type != self.columns[wanted.name].type:
                values = self._values(cells, chunk, wanted.name, texts.column(wanted.name))
            columns.append(conform(values, wanted, self.file.label))
        return look, pa.RecordBatch.from_arrays(columns, schema=schema) if columns else rows_only(texts.num_rows)

    def _good_rows(self, cells: Cells, chunk: CsvChunk, names: Sequence[str]) -> pa.RecordBatch:
        texts = cells.parse(chunk, list(dict.fromkeys([*names, *self.checked]))).texts
        return texts.filter(pc.invert(Misfits(texts, self.checked, self.options).is_bad)) if self.checked else texts

    def _check_fit(self, cells: Cells, look: Look) -> None:
        """Raise at a value that shows the sample to have misled."""
        known = spellings(self.options.decimal, self.options.date_format)

        def check(name: str, values: pa.Array) -> None:
            if not self.columns[name].fits(observe(values, list(known.values()), 0), known):
                raise pa.ArrowInvalid("a value does not fit")

        for name, column in self.columns.items():
            if not column.fits(look.findings.evidence[name], known):
                values = look.texts.column(name)
                value = values[min(first_misfit(values, partial(check, name)), len(values) - 1)].as_py() or ""
                place = cells.place_of(look.findings.start, name, value)
                message = f"{place}: '{value}' in column '{name}' is unlike the values of the first rows."
                raise RunError(Code.BAD_VALUE, message, "Give the column a type in `types`.")

    def _values(self, cells: Cells, chunk: CsvChunk, name: str, texts: pa.Array) -> pa.Array:
        column = self.columns[name]
        if column.type == texts.type:
            return self.respell(texts) if self.respell else texts
        try:
            return self._typed(column, texts)
        except pa.ArrowInvalid as error:
            value = self._culprit(column, texts)
            hint = "Correct the value, list it in `null_values`, or give the column another type in `types`."
            hint += f" {SET_ASIDE}"
            place = cells.place_of(chunk.position, name, value)
            message = f"{place}: '{value}' in column '{name}' is not {type_name(column.type)}."
            # The file's folders are left out, as their names may be the values of partition columns.
            outline = f"{place.rpartition('/')[2]}: a value in column '{name}' is not {type_name(column.type)}."
            raise RunError(Code.BAD_VALUE, message, hint).outlined(outline) from error

    def _typed(self, column: CsvColumn, texts: pa.Array) -> pa.Array:
        family = family_of(column.type)
        if column.is_standard:
            return family.parse(texts, column.type)
        assert column.spelling
        return parse(texts, spellings(self.options.decimal, self.options.date_format)[column.spelling], column.type)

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
