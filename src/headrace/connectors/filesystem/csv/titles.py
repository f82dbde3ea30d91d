"""Tells titles and comments from the first row of a table."""

import re
from collections import Counter

from headrace.connectors.filesystem.csv.dialect import CsvDialect, CsvRow

VALUE = re.compile(r"[-+]?[.,]?\d[\d.,:/ TZ+-]*(?:[eE][-+]?\d+)?|(?i:true|false)")
PERIOD = re.compile(r"(?:19|20)\d\d(?:-\d\d){0,2}")
_MARKED = re.compile(rb"""(?:[,\r\n]*[\r\n])?(?:"#(?:[^"]|"")*"|#)[^\r\n]*(?:\r\n|\n|\r)""")
_PROSE = re.compile(r"#(?:[\s#]|$)|#.*?\w: ")
_WORD = re.compile(r"(?:# )?[^\W\d]\w*")
_NO_VALUE = re.compile(r"(?i:n/a|null|none|nan|-)")


def comments_of(text: bytes) -> list[bytes]:
    """Return the first lines, as far as they start with #. Each includes the blank lines before it."""
    lines, start = [], 0
    while line := _MARKED.match(text, start):
        lines.append(line[0])
        start = line.end()
    return lines


def is_comment(line: bytes, dialect: CsvDialect, rows: list[CsvRow]) -> bool:
    """Whether a line that starts with # is no part of the table that these rows start, as `#id,name` may be."""
    row = _row_of(line, dialect)
    if row is None or not rows[0].filled:
        return row is None
    if row.cells[0].strip() == "#" and row.width > 1:
        return not may_be_row(line, dialect, rows)
    kinds = value_columns(rows) if any(each.filled for each in rows[1:]) else []
    is_above_values = any(kinds) if kinds else any(map(VALUE.fullmatch, rows[0].filled))
    is_prose = bool(_PROSE.match(row.cells[0]))
    if may_be_row(line, dialect, rows):
        if is_above_values or any(map(_NO_VALUE.fullmatch, rows[0].filled)):
            return False
        is_plain = row.width > 1 and all(map(_WORD.fullmatch, row.filled))
        return (is_prose and not is_plain) or bool(kinds) or _has_own_spaces(line, dialect)
    # Above values it is the header even so, and they are bad rows.
    return is_prose or row.width == 1 or not is_above_values


def may_be_row(line: bytes, dialect: CsvDialect, rows: list[CsvRow]) -> bool:
    """Whether a line has as many values as the table that these rows start has columns."""
    row = _row_of(line, dialect)
    return row is not None and row.width > 0 and any(each.filled and each.fits(row.width) for each in rows)


def _row_of(line: bytes, dialect: CsvDialect) -> CsvRow | None:
    return next((row for row in dialect.rows(line) if row.filled), None)


def _has_own_spaces(line: bytes, dialect: CsvDialect) -> bool:
    return not dialect.spaced and f"{dialect.delimiter} ".encode() in line


def below_titles(rows: list[CsvRow], filled: list[int]) -> int:
    """Return the index of the first row that is no title. Titles need a row of names, of the usual width, below."""
    width = _usual_width([rows[index] for index in filled])
    fullest = max(len(rows[index].filled) for index in filled if len(rows[index].cells) == width)

    def is_title(index: int) -> bool:
        row = rows[index]
        set_apart = index + 1 < len(rows) and not rows[index + 1].filled and len(row.filled) < fullest
        is_sparse = bool(row.cells[0].strip()) and not row.cells[-1].strip()
        is_sparse = is_sparse and (len(row.filled) == 1 or set_apart or _is_above_names(row, rows[index + 1 :]))
        return len(row.cells) != width or (fullest > 1 and is_sparse)

    header = next((index for index in filled if not is_title(index)), filled[0])
    above = [rows[index] for index in filled if index < header]
    kinds = value_columns(rows[header:])
    if not kinds:
        is_named = not any(map(VALUE.fullmatch, rows[header].filled))
        # Rows of one value are no titles if a second value beside one of them is all that sets it apart.
        below = [len(rows[index].filled) for index in filled if index > header]
        is_one_column = fullest == 2 and len(rows[filled[0]].cells) == width and 2 * below.count(1) > len(below)
        are_titles = all(len(row.filled) == 1 for row in above) and not is_one_column
        is_evident = are_titles or not rows[header - 1].filled
        return header if is_named and is_evident else _names_above(rows, filled, header)
    # Right below names, a row with some values is a row of the table, though it may be a bad one.
    has_values = any(VALUE.fullmatch(cell) and not PERIOD.fullmatch(cell) for cell in rows[header].filled)
    is_named = not all(kinds) and not (has_values and above and _are_names(rows[header - 1]))
    return header if is_named else _names_above(rows, filled, header)


def _usual_width(rows: list[CsvRow]) -> int:
    """Return how many cells most rows have. Lines of one cell do not outvote names that have values below them."""
    width = max(Counter(len(row.cells) for row in rows).items(), key=lambda each: each[::-1])[0]
    wide = [row for row in rows if len(row.cells) > 1]
    if width > 1 or not wide or not _are_names(wide[0]):
        return width
    below = (cell for row in wide[1:] if row.fits(wide[0].width) for cell in row.filled)
    return len(wide[0].cells) if any(map(VALUE.fullmatch, below)) else 1


def _names_above(rows: list[CsvRow], filled: list[int], last: int) -> int:
    """Return the index of the header above a row of values, whose cells are more or fewer than its names."""
    above = [index for index in filled if index < last and len(rows[index].filled) > 1]
    for index in above:
        if _are_names(rows[index]) and rows[last].fits(rows[index].width):
            return index
    return above[0] if above and _are_names(rows[above[0]]) else filled[0]


def _are_names(row: CsvRow) -> bool:
    return len(row.filled) > 1 and not any(map(VALUE.fullmatch, row.filled))


def _is_above_names(row: CsvRow, rows: list[CsvRow]) -> bool:
    """Whether `row` only labels groups of columns, which the next row names."""
    kinds = value_columns(rows) if rows and len(set(rows[0].filled)) == len(row.cells) else []
    return bool(kinds) and not any(kinds) and 2 * len(row.filled) <= len(row.cells)


def value_columns(rows: list[CsvRow]) -> list[bool]:
    """For each column that holds numbers or dates below the first row: whether that row holds one too."""
    first, *rest = rows
    width = len(first.cells)
    alike = [row for row in rest if row.filled and row.fits(width)] or [row for row in rest if row.width > width]
    columns = zip(*(row.cells for row in alike), strict=False)
    return [
        bool(VALUE.fullmatch(name.strip()))
        for name, cells in zip(first.cells, columns, strict=False)
        if name.strip()
        and (values := [cell.strip() for cell in cells if cell.strip()])
        and all(map(VALUE.fullmatch, values))
    ]
