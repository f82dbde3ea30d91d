"""Reads a sheet as the CSV that it would be saved as, with every digit: titles and types are then found as for CSV."""

import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs
from pyarrow import csv

from headrace.connectors import missing_extra
from headrace.connectors.datafiles.contents import Contents, DataFile
from headrace.connectors.filesystem.csv.infer_schema import inspect_csv
from headrace.connectors.filesystem.csv.sheet import POINTLESS, Sheet
from headrace.connectors.filesystem.excel_times import iso_durations, with_times
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.earlier import Earlier
from headrace.connectors.inference.facts import matches
from headrace.connectors.inference.numbers import COMMA
from headrace.errors import Code, Diagnostic, RunError, suggest, warning

_ERRORS = {"NA": "#N/A", "Div0": "#DIV/0!", "Name": "#NAME?", "Null": "#NULL!", "Num": "#NUM!", "Ref": "#REF!"}


def inspect_excel(
    files: Sequence[DataFile], options: ReaderOptions, _: object, sample: bool, earlier: Earlier
) -> Sequence[Contents]:
    sheets = [_load(file, options) for file in files]
    as_saved = structs.replace(options, delimiter=",", separator=None, encoding="utf-8", quote='"', escape=None)
    contents = inspect_csv([sheet for sheet, _ in sheets], as_saved, None, sample, earlier)
    for each, (sheet, notes) in zip(contents, sheets, strict=True):
        each.warnings = [*notes, *each.warnings]
        each.respell = _with_points if sheet.is_pointless else None
    return contents


def _load(file: DataFile, options: ReaderOptions) -> tuple[Sheet, list[Diagnostic]]:
    try:
        import fastexcel
    except ModuleNotFoundError as error:
        raise missing_extra("Reading Excel", "excel", error) from error
    with file.open() as stream:
        try:
            book = fastexcel.read_excel(stream.read())
            sheet = _chosen(book, file, options)
            columns, is_pointless = _texts(book, sheet, options)
        except fastexcel.FastExcelError as error:
            raise OSError(str(error).splitlines()[0]) from error
    packed = pa.BufferOutputStream()
    with pa.CompressedOutputStream(packed, "zstd") as text:
        rows = pa.table(columns, names=[""] * len(columns))
        csv.write_csv(rows, text, csv.WriteOptions(include_header=False))
    notes = []
    if options.sheet is None and (others := [name for name in book.sheet_names if name != sheet.name]):
        message = f"{file.label}: read the sheet '{sheet.name}', and not {', '.join(map(repr, others))}."
        notes.append(warning(Code.FILE_DETECTED, message, "To say which one to read, set `sheet`."))
    content = packed.getvalue().to_pybytes()
    as_csv = Sheet(
        file.storage, file.path, file.label, file.size, file.modified_ns, packed=content, is_pointless=is_pointless
    )
    return as_csv, notes


def _chosen(book: Any, file: DataFile, options: ReaderOptions) -> Any:
    """The sheet that is named, or else the first that is visible and not empty."""
    if options.sheet is None:
        sheets = (_cells(book, name, "string") for name in book.sheet_names)
        filled = (sheet for sheet in sheets if sheet.visible == "visible" and sheet.width)
        return next(filled, None) or _cells(book, 0, "string")
    if (name := str(options.sheet)) not in book.sheet_names:
        raise RunError(Code.NO_TABLE, f"{file.label} has no sheet '{name}'.", suggest(name, book.sheet_names))
    return _cells(book, name, "string")


def _cells(book: Any, sheet: str | int, kind: str) -> Any:
    """Every cell as one type, and NULL if it has none such. fastexcel tells a cell's own type in no other way."""
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind)


def _texts(book: Any, sheet: Any, options: ReaderOptions) -> tuple[list[pa.Array], bool]:
    """The text of each column, and whether `_pointless` has spelled its numbers."""
    if not sheet.width:
        return [], False
    shown, failures = sheet.to_arrow_with_errors()
    numbers = _cells(book, sheet.name, "float").to_arrow().columns
    spans = cache(lambda: _cells(book, sheet.name, "duration").to_arrow())
    columns = [
        with_times(_exact(*pair), partial(lambda at: spans()[at], index), partial(_is_duration, book, sheet, index))
        for index, pair in enumerate(zip(shown.columns, numbers, strict=True))
    ]
    has_commas = (matches(texts.filter(pc.match_substring(texts, ",")), COMMA.pattern).true_count for texts in columns)
    if is_pointless := options.decimal == "," or any(has_commas):
        # Only cells that are not text are true or false.
        truths = _cells(book, sheet.name, "boolean").to_arrow().columns
        columns = [_pointless(texts, truth.is_valid()) for texts, truth in zip(columns, truths, strict=True)]
    return _with_failures(columns, failures.errors if failures else ()), is_pointless


def _exact(shown: pa.Array, numbers: pa.Array) -> pa.Array:
    """Restore the digits that fastexcel rounds away past nine decimals. An empty string is an empty cell."""
    shown = shown.cast(pa.string())
    is_plain = matches(shown, r"-?\d+(?:\.\d+)?")
    is_rounded = pc.not_equal(pc.if_else(is_plain, shown, None).cast(pa.float64()), numbers).fill_null(False)
    return pc.if_else(is_rounded, numbers.cast(pa.string()), pc.if_else(pc.equal(shown, ""), None, shown))


def _is_duration(book: Any, sheet: Any, column: int, row: int) -> bool:
    """Whether a cell is formatted as a duration. fastexcel tells that only of a column that has nothing else."""
    cell = book.load_sheet(sheet.name, header_row=None, skip_rows=row, n_rows=1).to_arrow().column(column)
    return bool(pa.types.is_duration(cell.type))


def _pointless(texts: pa.Array, is_number: pa.Array) -> pa.Array:
    """Spell 1.234 as 1234e-0003, which means the same beside text that has decimal commas."""
    has_point = pc.and_(is_number, pc.match_substring(texts, ".")).fill_null(False)
    parts = pc.extract_regex(texts.filter(has_point), r"(?P<sign>-?)(?P<whole>\d*)\.(?P<part>\d*)e?\+?(?P<power>-?\d*)")
    sign, whole, part, power = parts.flatten()
    power = pc.subtract(pc.utf8_lpad(power, 1, "0").cast(pa.int32()), pc.binary_length(part))
    digits = pc.utf8_ltrim(pc.binary_join_element_wise(whole, part, ""), "0")
    exponent = pc.utf8_lpad(pc.abs(power).cast(pa.string()), 4, "0")
    spelled = pc.binary_join_element_wise(sign, digits, pc.if_else(pc.less(power, 0), "e-", "e+"), exponent, "")
    return pc.replace_with_mask(texts, has_point, spelled)


def _with_points(texts: pa.Array) -> pa.Array:
    is_number = matches(texts, POINTLESS).fill_null(False)
    return pc.replace_with_mask(texts, is_number, texts.filter(is_number).cast(pa.float64()).cast(pa.string()))


def _with_failures(columns: list[pa.Array], failures: Sequence[Any]) -> list[pa.Array]:
    """Put in the cells that fastexcel has no text for: errors such as #DIV/0!, and the times of an .ods file."""
    cells = {index: columns[index].to_pylist() for index in {failure.offset_position[1] for failure in failures}}
    texts = iso_durations([_failed_text(failure.detail) for failure in failures])
    for failure, text in zip(failures, texts, strict=True):
        row, index = failure.offset_position
        cells[index][row] = text
    return [pa.array(cells[index], pa.string()) if index in cells else texts for index, texts in enumerate(columns)]


def _failed_text(detail: str) -> str:
    if duration := re.search(r'DurationIso\("(.*)"\)', detail):
        return duration[1]
    name = re.search(r"Error\((\w+)\)", detail)
    return _ERRORS.get(name[1] if name else "", "#VALUE!")
