"""The grammar of a row."""

import re
from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from headrace.classes import dataclass
from headrace.connectors.filesystem.csv.blocks import as_binary
from headrace.connectors.inference.facts import matches

_END = r"(?:\r\n|\n|\r)"
LINE = re.compile(rf"[^\r\n]*{_END}".encode())


@dataclass(frozen=True)
class CsvRow:
    """The cells of one row, and where it lies in the text."""

    start: int
    end: int
    cells: list[str]

    @cached_property
    def filled(self) -> list[str]:
        return list(filter(None, map(str.strip, self.cells)))

    @property
    def width(self) -> int:
        """The number of cells up to the last that has a value."""
        count = len(self.cells)
        while count and not self.cells[count - 1].strip():
            count -= 1
        return count

    def fits(self, width: int) -> bool:
        """Whether it has a cell for each of so many columns, and no value after them."""
        return len(self.cells) >= width >= self.width


@dataclass(frozen=True)
class CsvDialect:
    """How a file separates, quotes and escapes its values."""

    delimiter: str
    quote: str = '"'
    escape: str | None = None
    spaced: bool = False
    """Every delimiter is followed by a space, which is no part of the value."""

    def rows(self, data: bytes, start: int = 0) -> Iterator[CsvRow]:
        """The complete rows up to the first that is malformed. Slow: for a file's first rows, and for errors."""
        while found := self._row.match(data, start):
            line = found[0].rstrip(b"\r\n")
            if self.spaced or self.escape or self.quote.encode() in line:
                written = self._cell.findall(self.delimiter.encode() + line)
                cells = [self._unquoted(cell.decode(errors="replace")) for cell in written]
            else:
                cells = line.decode(errors="replace").split(self.delimiter)
            yield CsvRow(start, found.end(), cells)
            start = found.end()

    def sample(self, data: bytes) -> Iterator[CsvRow]:
        """The complete rows, without the lines that are malformed. It ends at a quote that may go on past `data`."""
        start, width, end = 0, 0, after_last_line(data, len(data))
        while True:
            for row in self.rows(data, start):
                start, width = row.end, len(row.cells) if row.filled else width
                yield row
            if not (width and (line := LINE.match(data, start))):
                return
            following = next(self.rows(data, line.end()), None)
            if self.is_open(data, start, end) and not (following and len(following.cells) == width):
                return
            start = line.end()

    def row_matches(self, data: bytes, start: int, end: int) -> Iterator[re.Match[bytes]]:
        """Find each of some well-formed rows, without cutting it into cells."""
        return self._row.finditer(data, start, end)

    def even_rows(self, width: int, spare: int) -> re.Pattern[bytes]:
        """Return the pattern of one or more rows that have `width` cells each, and then `spare` empty ones."""
        cell, gap = f"(?>{self._cell_pattern('*+')})", self._gap_pattern("*+")
        return re.compile(f"(?:{cell}(?:{gap}{cell}){{{width - 1}}}(?:{gap}){{{spare}}}{_END})++".encode())

    def after_rows(self, data: bytes, start: int, end: int) -> int:
        """Return where the well-formed rows from `start` on end."""
        found = self._rows.match(data, start, end)
        return found.end() if found else start

    def is_open(self, data: bytes, start: int, end: int) -> bool:
        """Whether the row at `start` goes on past `end`, which is the end of a line."""
        return bool(self._open_row.fullmatch(data, start, end))

    def opens_value(self, data: bytes, start: int) -> bool:
        """Whether the first quote from the line at `start` on, if there is one, is at the start of a cell."""
        quote = data.find(self.quote.encode(), start)
        gap = self.delimiter + " " * self.spaced
        return quote <= start or data.endswith((b"\r", b"\n", gap.encode()), start, quote)

    def complete(self, data: bytes) -> int:
        """The length of the complete rows that `data` starts with. Its last byte may be half of a CR LF."""
        end = after_last_line(data, len(data))
        if not self.escape and not (self.quote and self.quote.encode() in data):
            return end
        start = 0 if self.escape else self._plainly_quoted(data, end)
        # Arrow's matcher is several times faster than Python's, but only tells whether the guess was right.
        # It has no possessive `?`, so it would take the space after a delimiter and a quote for the start of bare text.
        pattern = f"(?:{self._row_pattern('*')})*"
        if start == end or (not self.spaced and _is_match(pattern, memoryview(data)[start:end])):
            return end
        return self.after_rows(data, start, end)

    def _plainly_quoted(self, data: bytes, end: int) -> int:
        """Return the length of whole rows up to near `end`, if each quote opens a value or closes it; else 0.

        Quotes then do so in turn, and a doubled one is as if it closed the value and opened it again. So only the bytes
        beside them need looking at, which is several times faster than a pattern.
        """
        quote, text = self.quote.encode(), pa.Array.from_buffers(pa.uint8(), end, [None, pa.py_buffer(data)])
        is_quote = pc.equal(text, pa.scalar(ord(quote), pa.uint8()))
        count = is_quote.true_count
        while count % 2:
            earlier = after_last_line(data, data.rfind(quote, 0, end) + 1)
            count, end = count - data.count(quote, earlier, end), earlier
        if not count:
            return end
        before, after = _picked(text[: end - 1], is_quote[1:end]), _picked(text[1:end], is_quote[: end - 1])
        outside = before[data.startswith(quote) :: 2] + after[1::2]
        return 0 if outside.translate(None, f"{self.delimiter}{self.quote}\r\n".encode()) else end

    def may_go_on(self, rest: bytes) -> bool:
        """Whether more text could complete the row that `rest` starts with."""
        endings = (b"\n", f"{self.quote}\n".encode(), f"x{self.quote}\n".encode(), b"x\n")
        return any(self._row.match(rest + ending) for ending in endings)

    def without_spaces(self, data: bytes) -> bytes:
        delimiter = self.delimiter.encode()
        if not (self.quote and self.quote.encode() in data):
            return data.replace(delimiter + b" ", delimiter)
        quoted = rf"(?m)((?:^|{spelled(self.delimiter)})) ?({self._quoted_pattern('*+')})|({spelled(self.delimiter)}) "
        return re.sub(quoted.encode(), rb"\1\2\3", data)

    @cached_property
    def _row(self) -> re.Pattern[bytes]:
        return re.compile(self._row_pattern("*+").encode())

    @cached_property
    def _rows(self) -> re.Pattern[bytes]:
        return re.compile(f"(?:{self._row_pattern('*+')})*+".encode())

    @cached_property
    def _open_row(self) -> re.Pattern[bytes]:
        cell = self._cell_pattern("*+")
        unclosed = self._quoted_pattern("*+").removesuffix(spelled(self.quote)) if self.quote else cell
        return re.compile(f"(?:{cell}{self._gap_pattern('*+')})*+(?:{unclosed}|{cell})".encode())

    @cached_property
    def _cell(self) -> re.Pattern[bytes]:
        return re.compile(f"{self._gap_pattern('*+')}({self._cell_pattern('*+')})".encode())

    def _row_pattern(self, star: str) -> str:
        """Return the pattern of a row. `star` is possessive for Python's matcher, which would backtrack without end."""
        cell = self._cell_pattern(star)
        return f"{cell}(?:{self._gap_pattern(star)}{cell}){star}{_END}"

    def _gap_pattern(self, star: str) -> str:
        return spelled(self.delimiter) + (f" ?{star[1:]}" if self.spaced else "")

    def _cell_pattern(self, star: str) -> str:
        ends = rf"{spelled(self.delimiter + (self.escape or ''))}\r\n"
        escaped = rf"|{spelled(self.escape)}[\x00-\xff]" if self.escape else ""
        rest = f"(?:[^{ends}]{escaped}){star}" if escaped else f"[^{ends}]{star}"
        bare = f"(?:[^{ends}{spelled(self.quote)}]{escaped}){rest}"
        padding = "" if self.delimiter == " " else f" {star}"
        return f"(?:{self._quoted_pattern(star)}{padding}|{bare}|)" if self.quote else f"(?:{bare}|)"

    def _quoted_pattern(self, star: str) -> str:
        quote, inside = spelled(self.quote), f"[^{spelled(self.quote + (self.escape or ''))}]{star}"
        escaped = rf"|{spelled(self.escape)}[\x00-\xff]" if self.escape else ""
        return f"{quote}{inside}(?:(?:{quote}{quote}{escaped}){inside}){star}{quote}"

    def _unquoted(self, cell: str) -> str:
        if self.quote and cell.startswith(self.quote):
            cell = cell.rstrip(" ")[1:-1].replace(self.quote * 2, self.quote)
        return re.sub(r"(?s)\\(.)", r"\1", cell) if self.escape else cell


def spelled(characters: str) -> str:
    """Escape characters for a pattern, or for a character class."""
    return "".join(rf"\x{ord(character):02x}" for character in characters)


def after_last_line(data: bytes, end: int) -> int:
    """Return where the last line break before `end` ends. A CR right before `end` may be half of one."""
    feed = data.rfind(b"\n", 0, end)
    return max(feed, data.rfind(b"\r", feed + 1, max(end - 1, 0))) + 1


def _picked(text: pa.Array, mask: pa.Array) -> bytes:
    found = text.filter(mask)
    return bytes(found.buffers()[1][: len(found)])


def _is_match(pattern: str, data: memoryview) -> bool:
    """Whether all of `data` matches."""
    return bool(matches(as_binary(data), pattern)[0].as_py())
