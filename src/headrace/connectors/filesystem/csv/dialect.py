"""The grammar of a row."""

import re
from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.inference.facts import matches

_END = r"(?:\r\n|\n|\r)"


@dataclass(frozen=True)
class CsvRow:
    """The cells of one row, and where it lies in the text."""

    start: int
    end: int
    cells: list[str]

    @cached_property
    def filled(self) -> list[str]:
        return list(filter(None, map(str.strip, self.cells)))


@dataclass(frozen=True)
class CsvDialect:
    """How a file separates, quotes and escapes its values."""

    delimiter: str
    quote: str = '"'
    escape: str | None = None
    spaced: bool = False
    """Every delimiter is followed by a space, which is no part of the value."""

    def rows(self, data: bytes) -> Iterator[CsvRow]:
        """The complete rows up to the first that is malformed. Slow: for a file's first rows, and for errors."""
        start = 0
        while found := self._row.match(data, start):
            line = found[0].rstrip(b"\r\n")
            if self.spaced or self.escape or self.quote.encode() in line:
                cells = [self._unquoted(cell.decode()) for cell in self._cell.findall(self.delimiter.encode() + line)]
            else:
                cells = line.decode().split(self.delimiter)
            yield CsvRow(start, found.end(), cells)
            start = found.end()

    def complete(self, data: bytes) -> int:
        """The length of the complete rows that `data` starts with. Its last byte may be half of a CR LF."""
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if not self.escape and not (self.quote and self.quote.encode() in data):
            return end
        # Arrow's matcher is several times faster than Python's, but only tells whether the guess was right.
        if is_match(f"(?:{self._row_pattern('*')})*", memoryview(data)[:end]):
            return end
        found = re.compile(f"(?:{self._row_pattern('*+')})*+".encode()).match(data, 0, end)
        return found.end() if found else 0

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


def is_match(pattern: str, data: memoryview) -> bool:
    """Whether all of `data` matches. Nothing is copied."""
    offsets = pa.array([0, len(data)], pa.int32()).buffers()[1]
    value = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(data)])
    return bool(matches(value, pattern)[0].as_py())
