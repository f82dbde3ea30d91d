"""Finds, from its first rows, how a file is separated, where its table starts and what its columns are called."""

import re
from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import islice

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.types import distinct_names
from headrace.connectors.filesystem.csv.blocks import TextFile, count_lines
from headrace.connectors.filesystem.csv.dialect import CsvDialect, CsvRow
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.errors import Code, Diagnostic, RunError, warning

LONGEST_ROW = 64 << 20

_DELIMITERS = "\t;|,"
"""In the order that settles a tie: a comma is the likeliest to be part of a value."""
_SAMPLE_ROWS = 100
_SAMPLE_BYTES = 1 << 16
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r)")
_EXCEL_HINT = re.compile(rb'"?sep=([\x01-\x09\x20\x21\x23-\x7e])"?[,;]*(?:\r\n|\n|\r)')
_VALUE = re.compile(r"[-+]?[.,]?\d[\d.,:/ TZ+-]*(?:[eE][-+]?\d+)?|(?i:true|false)")
_PERIOD = re.compile(r"(?:19|20)\d\d(?:-\d\d){0,2}")


@dataclass(frozen=True)
class CsvLayout:
    """A file's dialect, where its rows start, and the names of its columns."""

    dialect: CsvDialect
    start: int
    """The position of the first row of data, in the file's UTF-8 text."""
    names: tuple[str, ...]
    unnamed: tuple[str, ...] = ()
    row_bytes: int = 1
    warnings: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True)
class _Candidate:
    dialect: CsvDialect
    above: list[CsvRow]
    rows: list[CsvRow]

    @property
    def score(self) -> tuple[bool, int, int]:
        width = len(self.rows[0].cells)
        agreement = sum(1 if len(row.cells) == width else -1 for row in self.rows if row.filled)
        return width > 1, agreement, -sum(bool(row.filled) for row in self.above)


def detect_layout(file: DataFile, options: ReaderOptions) -> CsvLayout:
    text = TextFile(file, options.encoding)
    head = _head(text, options.skip or 0)
    start = sum(len(line[0]) for line in islice(_LINE.finditer(head), options.skip or 0))
    delimiters = options.given_delimiter
    if hint := _EXCEL_HINT.match(head, start):
        start, delimiters = hint.end(), delimiters or hint[1].decode()
    body = head[start:]
    usual = "\t" if re.search(r"(?i)\.tsv(\.\w+)?$", file.path) or options.format == "tsv" else ","
    if not body.strip():
        return CsvLayout(CsvDialect(usual), len(head), ())
    if b"\0" in re.split(rb"[\r\n]", body[:1024])[0] or body.startswith((b"PK\x03\x04", b"PAR1")):
        raise RunError(Code.BAD_FILE, f"{file.label} is not a text file.", "Give it the extension of its format.")

    def candidates(choices: str) -> list[_Candidate]:
        dialects = (CsvDialect(choice, options.quote, options.escape) for choice in choices)
        return [found for dialect in dialects if (found := _candidate(dialect, body, options))]

    found = candidates(delimiters or "".join(choice for choice in _DELIMITERS if choice.encode() in body))
    found = [each for each in found if each.score[0]] or candidates(delimiters or usual)
    if not found:
        raise malformed(file, 1 + count_lines(head[:start]))
    best = max(found, key=lambda each: each.score)
    return _layout(file, best, start, 1 + count_lines(head[: start + best.rows[0].start]), options)


def written_layout(file: DataFile, delimiter: str) -> CsvLayout:
    """Return the layout of a file that a sink wrote, in which there is nothing to detect."""
    dialect, head = CsvDialect(delimiter), _head(TextFile(file, "utf-8"), 0)
    header = next(dialect.rows(head), None)
    if header is None:
        raise malformed(file, 1)
    return CsvLayout(dialect, header.end, tuple(header.cells), row_bytes=max(1, len(head) // (1 + count_lines(head))))


def malformed(file: DataFile, line: int) -> RunError:
    message = f"{file.label}, line {line}: a quoted value is not closed, or text follows its closing quote."
    hint = "The file may be cut short. If its quotes are plain text, set `quote: ''`; if they follow \\, `escape: \\`."
    return RunError(Code.BAD_FILE, message, hint)


def _head(text: TextFile, skipped: int) -> bytes:
    head = b""
    with closing(text.blocks()) as blocks:
        for block in blocks:
            head += block
            if len(head) > LONGEST_ROW or count_lines(head) > skipped + 2 * _SAMPLE_ROWS:
                return head
    return head + b"\n"


def _candidate(dialect: CsvDialect, body: bytes, options: ReaderOptions) -> _Candidate | None:
    gap = dialect.delimiter.encode()
    may_be_spaced = gap != b" " and 4 * body.count(gap + b" ", 0, _SAMPLE_BYTES) > body.count(gap, 0, _SAMPLE_BYTES)
    found = _arranged(replace(dialect, spaced=True), body, options) if may_be_spaced else None
    if found and gap + b" " in body[found.rows[0].start : found.rows[0].end]:
        lines = ((body[row.start : row.end], row.cells) for row in found.rows if row.filled)
        spaced_gaps = re.compile(re.escape(gap) + rb"[ \"\r\n]")
        if all(len(spaced_gaps.findall(line)) >= len(cells) - 1 for line, cells in lines):
            return found
    return _arranged(dialect, body, options)


def _arranged(dialect: CsvDialect, body: bytes, options: ReaderOptions) -> _Candidate | None:
    rows = list(islice(dialect.rows(body), _SAMPLE_ROWS))
    filled = [index for index, row in enumerate(rows) if row.filled]
    if not filled:
        return _Candidate(dialect, [], rows) if rows else None
    first = filled[0] if options.skip is not None or options.header is False else _below_titles(rows, filled)
    return _Candidate(dialect, rows[:first], rows[first:])


def _below_titles(rows: list[CsvRow], filled: list[int]) -> int:
    """Return the index of the first row that is no title. Titles need a row of names, of the usual width, below."""
    width = max(Counter(len(rows[index].cells) for index in filled).items(), key=lambda each: each[::-1])[0]
    fullest = max(len(rows[index].filled) for index in filled if len(rows[index].cells) == width)

    def is_title(index: int) -> bool:
        row = rows[index]
        set_apart = index + 1 < len(rows) and not rows[index + 1].filled and len(row.filled) < fullest
        is_sparse = bool(row.cells[0].strip()) and not row.cells[-1].strip()
        is_sparse = is_sparse and (len(row.filled) == 1 or set_apart or _is_above_names(row, rows[index + 1 :]))
        return len(row.cells) != width or (fullest > 1 and is_sparse)

    header = next((index for index in filled if not is_title(index)), filled[0])
    above = [rows[index] for index in filled if index < header]
    kinds = _value_columns(rows[header:])
    is_named = not all(kinds) if kinds else not any(map(_VALUE.fullmatch, rows[header].filled))
    is_evident = bool(kinds) or not rows[header - 1].filled or all(len(row.filled) == 1 for row in above)
    return header if is_named and is_evident else filled[0]


def _is_above_names(row: CsvRow, rows: list[CsvRow]) -> bool:
    """Whether `row` only labels groups of columns, which the next row names."""
    kinds = _value_columns(rows) if rows and len(set(rows[0].filled)) == len(row.cells) else []
    return bool(kinds) and not any(kinds) and 2 * len(row.filled) <= len(row.cells)


def _value_columns(rows: list[CsvRow]) -> list[bool]:
    """For each column that holds numbers or dates below the first row: whether that row holds one too."""
    first, *rest = rows
    columns = zip(*(row.cells for row in rest if len(row.cells) == len(first.cells)), strict=True)
    return [
        bool(_VALUE.fullmatch(name.strip()))
        for name, cells in zip(first.cells, columns, strict=False)
        if name.strip()
        and (values := [cell.strip() for cell in cells if cell.strip()])
        and all(map(_VALUE.fullmatch, values))
    ]


def _has_header(file: DataFile, rows: list[CsvRow], line: int) -> bool:
    has_more_rows = any(row.filled for row in rows[1:])
    kinds = _value_columns(rows) if has_more_rows else [all(map(_VALUE.fullmatch, rows[0].filled))]
    if not kinds or not all(kinds):
        return True
    values = [cell for cell in rows[0].filled if _VALUE.fullmatch(cell)]
    if all(map(_PERIOD.fullmatch, values)) or (len(values) > 1 and values == list(map(str, range(len(values))))):
        message = f"{file.label}, line {line} could be the column names or the first row: {', '.join(rows[0].filled)}."
        raise RunError(Code.AMBIGUOUS, message, "Set `header` to true or false.")
    return False


def _layout(file: DataFile, found: _Candidate, start: int, line: int, options: ReaderOptions) -> CsvLayout:
    first = found.rows[0]
    has_header = _has_header(file, found.rows, line) if options.header is None else options.header
    given = [cell.strip() if has_header else "" for cell in first.cells]
    names = distinct_names(given)
    notes = []
    if any(row.filled for row in found.above):
        message = f"{file.label}: the table starts on line {line}, and the lines above were taken for a title."
        notes.append(warning(Code.FILE_DETECTED, message, "To say where it starts, set `skip`."))
    if options.header is None and not has_header:
        message = f"{file.label} seems to have no header, so its columns are named column0, column1 and so on."
        notes.append(warning(Code.FILE_DETECTED, message, "To say whether it has one, set `header`."))
    start += first.end if has_header else first.start
    unnamed = tuple(name for name, cell in zip(names, given, strict=True) if has_header and not cell)
    row_bytes = max(1, (found.rows[-1].end - first.start) // len(found.rows))
    return CsvLayout(found.dialect, start, tuple(names), unnamed, row_bytes, tuple(notes))
