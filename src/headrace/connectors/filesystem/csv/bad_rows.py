"""Gives the bad rows of a CSV file with their lines. It reads the file again, so that none need be kept."""

from collections.abc import Iterator, Mapping
from contextlib import closing

from headrace.connectors.filesystem.csv.cells import Cells, CsvChunk
from headrace.connectors.filesystem.csv.declared import DeclaredColumn, Misfits
from headrace.connectors.filesystem.csv.sheet import lines_in, text_of
from headrace.contract import BadRow


def find_bad_rows(cells: Cells, declared: Mapping[str, DeclaredColumn]) -> Iterator[BadRow]:
    file, line = cells.text.file, cells.line_at(cells.layout.start)
    with closing(cells.chunks()) as chunks:
        for chunk in chunks:
            data, counted = bytes(chunk.data), 0
            for start, end, reason in _bad_spans(cells, chunk, declared):
                line, counted = line + lines_in(file, data[counted:start]), start
                yield BadRow(file.label, line, reason, text_of(file, data[start:end], len(cells.layout.names)))
            line += lines_in(file, data[counted:])


def _bad_spans(cells: Cells, chunk: CsvChunk, declared: Mapping[str, DeclaredColumn]) -> Iterator[tuple[int, int, str]]:
    """Yield the start and the end of each bad row in a chunk, and why it is bad."""
    data, found = bytes(chunk.data), cells.stretches(chunk)
    reasons = Misfits(cells.parse_good(found, list(declared)), declared, cells.options).reasons() if declared else {}
    index = 0
    for stretch in found:
        if stretch.reason:
            yield stretch.start, stretch.end, stretch.reason
        elif reasons:
            for row in cells.layout.dialect.row_matches(data, stretch.start, stretch.end):
                if reason := reasons.pop(index, None):
                    yield row.start(), row.end(), reason
                index += 1
    assert not reasons
