"""Tells which rows have a value that does not fit a type in `types`."""

from collections import Counter
from collections.abc import Mapping
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from headrace.classes import dataclass
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.misfits import misfits
from headrace.connectors.inference.values import spellings
from headrace.sql.type_names import type_name


@dataclass(frozen=True)
class DeclaredColumn:
    """The type of a column, and the names of the spellings that its values may have in one file."""

    type: pa.DataType
    spellings: tuple[str, ...]


class Misfits:
    """The values of a batch that do not fit their columns."""

    def __init__(self, texts: pa.RecordBatch, columns: Mapping[str, DeclaredColumn], options: ReaderOptions) -> None:
        known = spellings(options.decimal, options.date_format)
        self._texts, self._columns = texts, columns
        self._by_spelling = {
            (name, spelling): misfits(texts.column(name), known[spelling], column.type)
            for name, column in columns.items()
            for spelling in column.spellings
        }
        self._by_column = {
            name: reduce(pc.and_, (self._by_spelling[name, spelling] for spelling in column.spellings))
            for name, column in columns.items()
        }
        self.is_bad = reduce(pc.or_, self._by_column.values(), pa.repeat(False, texts.num_rows))
        """The mask of the rows with a value that fits in no spelling."""

    def counts(self) -> Counter[tuple[str, str]]:
        """Return, by column and spelling, how many of the other rows that spelling cannot read."""
        return Counter({key: pc.and_not(mask, self.is_bad).true_count for key, mask in self._by_spelling.items()})

    def reasons(self) -> dict[int, str]:
        """Return why each bad row is bad, by its index."""
        found: dict[int, str] = {}
        for name, mask in self._by_column.items():
            if not mask.true_count:
                continue
            kind = type_name(self._columns[name].type)
            values = self._texts.column(name).filter(mask).to_pylist()
            for index, value in zip(pc.indices_nonzero(mask).to_pylist(), values, strict=True):
                found.setdefault(index, f"'{value[:60]}' in column '{name}' is not {kind}")
        return found
