"""Finds, from its first rows, how a file is separated, where its table starts and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice, takewhile

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.types import distinct_names
from headrace.connectors.filesystem.csv.blocks import SET_ENCODING, UNDECODABLE, TextFile, count_lines, text_of_file
from headrace.connectors.filesystem.csv.dialect import LINE, CsvDialect, CsvRow
from headrace.connectors.filesystem.csv.sheet import Sheet, lines_in
from headrace.connectors.filesystem.csv.titles import (
    PERIOD,
    VALUE,
    below_titles,
    comments_of,
    is_comment,
    may_be_row,
    value_columns,
)
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.contract.bad_rows import SET_ASIDE
from headrace.errors import Code, Diagnostic, RunError, warning

LONGEST_ROW = 64 << 20
MALFORMED = "a quoted value is not closed, or text follows its closing quote"

_DELIMITERS = "\t;|,"
"""In the order that settles a tie: a comma is the likeliest to be part of a value."""
_SKIP = "To say where it starts, set `skip`."
_SAMPLE_ROWS = 100
_SAMPLE_BYTES = 1 << 16
_EXCEL_HINT = re.compile(rb'"?sep=([\x01-\x09\x20\x21\x23-\x7e])"?[,;]*(?:\r\n|\n|\r)')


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
    spare_cells: int = 0
    """How many empty cells most rows have after the last column."""
    optional_cells: int = 0
    """How many of the last columns have no name and mostly no value, so that a row may lack them."""


@dataclass(frozen=True)
class _Candidate:
    dialect: CsvDialect
    above: list[CsvRow]
    rows: list[CsvRow]

    @property
    def score(self) -> tuple[bool, int, int]:
        first = self.rows[0]
        width = len(first.cells)
        agreement = sum(
            1 if len(row.cells) == width or row.fits(first.width) else -1 for row in self.rows if row.filled
        )
        return width > 1, agreement, -sum(bool(row.filled) for row in self.above)


def detect_layout(file: DataFile, options: ReaderOptions) -> CsvLayout:
    head = _head(text_of_file(file, options), options.skip or 0)
    start = sum(len(line[0]) for line in islice(LINE.finditer(head), options.skip or 0))
    delimiters = options.given_delimiter
    if hint := _EXCEL_HINT.match(head, start):
        start, delimiters = hint.end(), delimiters or hint[1].decode()
    body = head[start:]
    usual = "\t" if re.search(r"(?i)\.tsv(\.\w+)?$", file.path) or options.format == "tsv" else ","
    if not body.strip():
        return CsvLayout(CsvDialect(usual), len(head), ())
    if b"\0" in re.split(rb"[\r\n]", body[:1024])[0] or body.startswith((b"PK\x03\x04", b"PAR1")):
        raise RunError(Code.BAD_FILE, f"{file.label} is not a text file.", "Give it the extension of its format.")

    def arranged(rows: bytes) -> _Candidate | None:
        def candidates(choices: str) -> list[_Candidate]:
            dialects = (CsvDialect(choice, options.quote, options.escape) for choice in choices)
            return [found for dialect in dialects if (found := _candidate(dialect, rows, options))]

        found = candidates(delimiters or "".join(choice for choice in _DELIMITERS if choice.encode() in rows))
        found = [each for each in found if each.score[0]] or candidates(delimiters or usual)
        return max(found, key=lambda each: each.score, default=None)

    marked = comments_of(body) if options.skip is None else []
    below = arranged(body[sum(map(len, marked)) :]) if marked else None
    comments = list(takewhile(lambda each: is_comment(each, below.dialect, below.rows), marked)) if below else []
    start += sum(map(len, comments))
    if not (best := arranged(head[start:])):
        raise malformed(file, 1 + count_lines(head[:start]))
    line = 1 + lines_in(file, head[: start + best.rows[0].start])
    layout = _layout(file, best, start, line, options)
    if UNDECODABLE in head[start + best.rows[0].start : layout.start]:
        message = f"{file.label}, line {line}: the column names are not of the file's encoding."
        raise RunError(Code.BAD_FILE, message, SET_ENCODING)
    if comments and may_be_row(comments[-1], best.dialect, best.rows):
        message = f"{file.label}: the table starts on line {line}, and the lines above with # were taken for comments."
        note = warning(Code.FILE_DETECTED, message, _SKIP)
        return replace(layout, warnings=(*layout.warnings, note))
    return layout


def written_layout(file: DataFile, delimiter: str, names: Sequence[str] | None = None) -> CsvLayout:
    """Return the layout of a file that a sink wrote, in which there is nothing to detect.

    With `names`, it has no header, and as many of those columns as the table had at the time.
    """
    dialect, head = CsvDialect(delimiter), _head(TextFile(file, "utf-8"), 0)
    first, row_bytes = next(dialect.rows(head), None), max(1, len(head) // (1 + count_lines(head)))
    if names is not None:
        # A blank line is the NULL of a table with one column.
        width = len(first.cells) if first and not head.startswith((b"\n", b"\r")) else 1
        return CsvLayout(dialect, 0, tuple(names[:width]), row_bytes=row_bytes)
    if first is None:
        raise malformed(file, 1)
    return CsvLayout(dialect, first.end, tuple(first.cells), row_bytes=row_bytes)


def malformed(file: DataFile, line: int) -> RunError:
    hint = "The file may be cut short. If its quotes are plain text, set `quote: ''`; if they follow \\, `escape: \\`."
    return RunError(Code.BAD_FILE, f"{file.label}, line {line}: {MALFORMED}.", f"{hint} {SET_ASIDE}")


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
    rows = list(islice(dialect.sample(body), _SAMPLE_ROWS))
    filled = [index for index, row in enumerate(rows) if row.filled]
    if not filled:
        return _Candidate(dialect, [], rows) if rows else None
    first = filled[0] if options.skip is not None or options.header is False else below_titles(rows, filled)
    return _Candidate(dialect, rows[:first], rows[first:])


def _has_header(file: DataFile, rows: list[CsvRow], line: int) -> bool:
    has_more_rows = any(row.filled for row in rows[1:])
    kinds = value_columns(rows) if has_more_rows else [all(map(VALUE.fullmatch, rows[0].filled))]
    if not kinds or not all(kinds):
        return True
    values = [cell for cell in rows[0].filled if VALUE.fullmatch(cell)]
    if all(map(PERIOD.fullmatch, values)) or (len(values) > 1 and values == list(map(str, range(len(values))))):
        message = f"{file.label}, line {line} could be the column names or the first row: {', '.join(rows[0].filled)}."
        raise RunError(Code.AMBIGUOUS, message, "Set `header` to true or false.")
    return False


def _layout(file: DataFile, found: _Candidate, start: int, line: int, options: ReaderOptions) -> CsvLayout:
    first = found.rows[0]
    has_header = _has_header(file, found.rows, line) if options.header is None else options.header
    given = [cell.strip() if has_header else "" for cell in first.cells]
    # A sheet is never ragged by itself, so a note beside its table is a column, unless bad rows are looked for.
    ends_at_names = isinstance(file, Sheet) and options.sets_rows_aside
    width, spare, optional = _width(found.rows, has_header=has_header, ends_at_names=ends_at_names)
    given = (given + [""] * width)[:width]
    names = distinct_names(given if has_header else (f"{options.column_prefix}{n}" for n in range(width)))
    notes = []
    if any(row.filled for row in found.above):
        message = f"{file.label}: the table starts on line {line}, and the lines above were taken for a title."
        notes.append(warning(Code.FILE_DETECTED, message, _SKIP))
    if options.header is None and not has_header:
        message = f"{file.label} seems to have no header, so its columns are named column0, column1 and so on."
        notes.append(warning(Code.FILE_DETECTED, message, "To say whether it has one, set `header`."))
    start += first.end if has_header else first.start
    unnamed = tuple(name for name, cell in zip(names, given, strict=True) if has_header and not cell)
    row_bytes = max(1, (found.rows[-1].end - first.start) // len(found.rows))
    return CsvLayout(found.dialect, start, tuple(names), unnamed, row_bytes, tuple(notes), spare, optional)


def _width(rows: list[CsvRow], *, has_header: bool, ends_at_names: bool) -> tuple[int, int, int]:
    """Return the number of columns, and then the `spare_cells` and the `optional_cells`."""
    first = rows[0]
    data = [row for row in rows[has_header:] if row.filled] or [first]
    [(usual, _)] = Counter(len(row.cells) for row in data).most_common(1)
    if not has_header:
        return usual, 0, 0
    filled = max(first.width, sorted(row.width for row in data)[len(data) // 2], 1)
    # Past the names, a column is one that most rows have. In a sheet, all have a cell wherever one has a value.
    width = max(first.width, min(filled if ends_at_names else usual, len(first.cells)))
    return width, max(0, usual - width), max(0, width - filled)
