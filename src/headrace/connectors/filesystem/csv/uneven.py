"""Finds the rows that do not have the table's shape. Whole rows pass by a pattern, so only the others cost Python."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headrace.connectors.filesystem.csv.blocks import UNDECODABLE
from headrace.connectors.filesystem.csv.dialect import LINE, after_last_line
from headrace.connectors.filesystem.csv.layout import MALFORMED, CsvLayout


class Stretch(NamedTuple):
    """Good rows that follow each other, or one bad row."""

    start: int
    end: int
    text: bytes = b""
    """The good rows, each with a cell for each column and the spare ones."""
    reason: str | None = None
    """Why the row is bad."""
    is_trimmed: bool = False


class UnclearQuoteError(Exception):
    """A quote may be a stray one, or start a value of several lines. It is raised with the position of its row."""


def stretches(data: bytes, layout: CsvLayout, malformed: Sequence[int]) -> Iterator[Stretch]:
    """Divide whole rows into good and bad ones, and leave out blank lines. `malformed` has the starts of such lines.

    A row may have more or fewer delimiters at its end than the header, as long as no value or name is left alone.
    """
    even, start = layout.dialect.even_rows(len(layout.names), layout.spare_cells), 0
    for stop in (*malformed, len(data)):
        damage = -1
        while start < stop:
            if damage < start:
                damage = found if (found := data.find(UNDECODABLE, start, stop)) >= 0 else stop
            if rows := even.match(data, start, damage):
                # A CR at its end must not join a LF that follows a bad row.
                stretch = Stretch(start, rows.end(), rows[0] + b"\n" if rows[0].endswith(b"\r") else rows[0])
            else:
                stretch = _odd_row(data, start, layout)
            if stretch.text or stretch.reason:
                yield stretch
            start = stretch.end
        if line := LINE.match(data, stop):
            yield Stretch(stop, line.end(), reason=MALFORMED)
            start = line.end()


def past_malformed(data: bytes, start: int, layout: CsvLayout) -> tuple[int, list[int]]:
    """Go on from `start` past lines whose quotes are malformed. Return where the whole rows end, and those lines."""
    dialect, malformed = layout.dialect, []
    end = after_last_line(data, len(data))
    while (start := dialect.after_rows(data, start, end)) < end and not dialect.is_open(data, start, end):
        line = LINE.match(data, start)
        assert line
        # A quote that is still open at the end of its line is a stray one only if rows seem to follow.
        if dialect.is_open(data, start, line.end()):
            following = LINE.match(data, line.end())
            if not (dialect.opens_value(data, line.end()) or (following and is_row(following[0], layout))):
                raise UnclearQuoteError(start)
        malformed.append(start)
        start = line.end()
    return start, malformed


def is_row(line: bytes, layout: CsvLayout) -> bool:
    """Whether a line is a row of the table by itself."""
    row = next(layout.dialect.rows(line), None)
    return row is not None and row.fits(len(layout.names))


def _odd_row(data: bytes, start: int, layout: CsvLayout) -> Stretch:
    dialect, width = layout.dialect, len(layout.names)
    row = next(dialect.rows(data, start))
    text, count, gap = data[start : row.end].rstrip(b"\r\n"), len(row.cells), dialect.delimiter.encode()
    if not text.strip(b" \t" + gap):
        return Stretch(start, row.end)
    end = gap * layout.spare_cells + b"\n"
    if UNDECODABLE in text:
        reason = "the row has bytes that are not of the file's encoding"
    elif row.fits(width):
        return Stretch(start, row.end, text.rsplit(gap, count - width)[0] + end, is_trimmed=count > width)
    elif width > count >= width - layout.optional_cells:
        return Stretch(start, row.end, text + gap * (width - count) + end)
    else:
        reason = f"the row has {min(count, max(row.width, width))} values, and the table has {width} columns"
    if (b"\n" in text or b"\r" in text) and _may_hide_rows(data[start : row.end], layout):
        raise UnclearQuoteError(start)
    return Stretch(start, row.end, reason=reason)


def _may_hide_rows(row: bytes, layout: CsvLayout) -> bool:
    """Whether a bad row of several lines may as well be good rows between two stray quotes."""
    dialect, later = layout.dialect, LINE.findall(row)[1:]
    return any(is_row(line, layout) and dialect.opens_value(line, 0) for line in later)
