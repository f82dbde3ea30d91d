"""An optional ability of a source: to set aside a row that it cannot read, and go on."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, Protocol, runtime_checkable

import pyarrow as pa

from headrace.errors import Code
from headrace.spill import SpillFile

SET_ASIDE = "To set such rows aside and load the others, give the source `on_bad_row`."
"""The end of the hint for a bad row."""

_AT_ONCE = 1_000


class BadRow(NamedTuple):
    """A row that cannot be read. Each text is valid Unicode, and holds no secret."""

    file: str | None
    """The file's path within its catalog, or an endpoint's path. The same in every run that reads the row."""
    line: int | None
    """Where the row starts, from 1, as an editor or a spreadsheet counts. None if it has no fixed place."""
    reason: str
    row: str
    """All of the row as it came, without its line end."""


BAD_ROWS_SCHEMA = pa.schema(
    [
        ("file", pa.string()),
        ("line", pa.int64()),
        ("reason", pa.string()),
        ("row", pa.string()),
        ("modified", pa.int64()),
    ]
)


class BadRows:
    """The bad rows of one read. They wait on disk."""

    def __init__(self) -> None:
        self.good = 0
        """The other rows that the read met in its window, before any filter."""
        self._file = SpillFile(Code.READ_FAILED)

    def extend(self, rows: Iterable[BadRow], modified: int | None = None) -> None:
        """Add rows. `modified` is the time of their file, in nanoseconds since 1970."""
        rest = iter(rows)
        while some := list(islice(rest, _AT_ONCE)):
            columns = [*zip(*some, strict=True), [modified] * len(some)]
            self._file.append_batch(pa.record_batch(columns, schema=BAD_ROWS_SCHEMA))

    def batches(self) -> Iterator[pa.RecordBatch]:
        return self._file.batches()


@runtime_checkable
class SetsRowsAside(Protocol):
    """A source that can go on past a row that it cannot read."""

    def set_rows_aside(self) -> None:
        """From now on leave such rows out, of the types too. It is called before `schema`.

        Whether a row is bad does not depend on the request. Each read of a plan adds a `BadRows` to the `bad_rows` of
        the snapshot that made its splits, with every bad row that it met, whatever the filters. It is whole when that
        snapshot closes, wherever the splits were read.
        """
