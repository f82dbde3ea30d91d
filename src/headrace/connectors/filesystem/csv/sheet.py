"""A sheet of a workbook as a CSV file, and how its rows are numbered and shown."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.filesystem.csv.blocks import count_lines
from headrace.connectors.filesystem.csv.dialect import CsvDialect

POINTLESS = r"-?\d+e[-+]\d{4}"
"""A number that is spelled with no decimal mark. The four digits of its exponent tell it from a text cell."""
_QUOTED = re.compile(rb'"[^"]*"')


@dataclass(frozen=True)
class Sheet(DataFile):
    """A sheet that opens as CSV. The text is kept compressed, as a table may have many workbooks.

    Every value is in quotes, and every row has as many cells as the longest.
    """

    packed: bytes = b""
    is_pointless: bool = False

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        yield pa.BufferReader(pa.input_stream(pa.py_buffer(self.packed), "zstd").read_buffer())


def lines_in(file: DataFile, rows: bytes) -> int:
    """Count the lines of whole rows. In a sheet each row is one, whatever its cells hold."""
    return count_lines(_QUOTED.sub(b"", rows) if isinstance(file, Sheet) else rows)


def text_of(file: DataFile, row: bytes, width: int) -> str:
    """Return a row as it came; that of a sheet, whose table has `width` columns, as a spreadsheet would save it."""
    if not isinstance(file, Sheet):
        return row.rstrip(b"\r\n").decode(errors="replace")
    [found] = CsvDialect(",").rows(row)
    cells = found.cells[: max(width, found.width)]
    if file.is_pointless:
        cells = [repr(float(cell)) if re.fullmatch(POINTLESS, cell) else cell for cell in cells]
    return ",".join('"' + cell.replace('"', '""') + '"' if re.search('[,"\r\n]', cell) else cell for cell in cells)
