"""SQL that finds the range of keys which a row is in, and the answer of a statement that sums up the ranges."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.database.columns import SqlColumn
from headrace.contract import Checksum

SUMS = tuple(
    SqlColumn(field=field) for field in pa.schema([("range", pa.int64()), ("rows", pa.int64()), ("total", pa.string())])
)
"""The columns of an answer, which has a row for each range that is not empty. `total` is in hexadecimal."""


@dataclass(frozen=True)
class KeyPart:
    """One column of a key, with its value in each bound."""

    column: SqlColumn
    subject: str
    """SQL for the column that is ordered as filters order it."""
    bounds: pa.Array


def key_names(count: int) -> list[str]:
    """Return short names for the parts of a key, as a search repeats them for each bound."""
    return [f"k{number}" for number in range(count)]


def binary_search(literals: Sequence[Sequence[str]], choice: str) -> str:
    """Return SQL for the number of bounds that are at or below a row's key, whose parts have `key_names`.

    `literals` has the bounds of each part. `choice` spells "if {}, then {}, else {}". A comparison that a NULL decides
    is not true, so NULL comes first.
    """
    row = "{}" if len(literals) == 1 else "({})"
    key = row.format(",".join(key_names(len(literals))))
    tests = [f"{key}>={row.format(','.join(bound))}" for bound in zip(*literals, strict=True)]

    def among(first: int, last: int) -> str:
        if first == last:
            return str(first)
        middle = (first + last) // 2
        return choice.format(tests[middle], among(middle + 1, last), among(first, middle))

    return among(0, len(tests))


def read_sums(answer: Iterable[pa.RecordBatch], ranges: int) -> list[Checksum]:
    checksums = [Checksum()] * ranges
    for batch in answer:
        for number, rows, total in zip(*batch.to_pydict().values(), strict=True):
            checksums[number] = Checksum(rows, int(total, 16))
    return checksums
