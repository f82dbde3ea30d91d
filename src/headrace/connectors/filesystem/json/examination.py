"""Gathers what the values of a table of JSON files show, from whichever pass over them sees them first."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import field
from itertools import islice
from threading import Lock

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.types import distinct_names
from headrace.connectors.filesystem.csv.blocks import TextFile
from headrace.connectors.filesystem.json.parsing import JsonChunk, read_objects
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.json.types import JsonInference, Notation
from headrace.connectors.inference.shapes import MOST_COLUMNS
from headrace.errors import Code, Diagnostic, RunError
from headrace.sql.quoting import fold

_TURN = Lock()
"""Held while a pass claims a chunk, as several may read one table at once."""


@dataclass
class JsonFindings:
    """What one file holds up to `end`."""

    end: int = 0
    rows: int = 0
    keys: dict[str, None] = field(default_factory=dict)
    warnings: Sequence[Diagnostic] = ()


class JsonExamination:
    """The findings about a table so far. Its chunks count in their order and with no gap, as shapes depend on that."""

    def __init__(self, files: Sequence[DataFile], options: ReaderOptions, given: Mapping[str, pa.DataType]) -> None:
        """`given` has the types that do not depend on the values, by folded name."""
        self.files, self.options, self.given = files, options, given
        self.inference = JsonInference(Notation(options.null_words, options.date_format, options.decimal))
        self.findings = [JsonFindings() for _ in files]
        self._finished = 0
        """How many files were seen to their end."""
        self._is_adding = False

    def completed(self, *, sample: bool = False) -> "JsonExamination":
        """Go through the rows that no pass has seen. With `sample`, take only the first chunk of each file."""
        if self._is_adding:
            # A pass has failed within a chunk.
            return JsonExamination(self.files, self.options, self.given).completed(sample=sample)
        for number in range(self._finished, len(self.files)):
            text, found = TextFile(self.files[number], self.options.encoding), self.findings[number]
            with closing(read_objects(text, start=found.end, ahead=None if sample else ())) as chunks:
                for chunk in islice(chunks, 1 if sample else None):
                    self.add(number, found.end, chunk)
            self.finish(number, found.end, text)
        return self

    def add(self, number: int, start: int, chunk: JsonChunk) -> bool:
        """Examine a chunk of a file if it is the first that was not seen, and say whether it was."""
        found = self.findings[number]
        with _TURN:
            if self._is_adding or (number, start) != (self._finished, found.end):
                return False
            self._is_adding = True
        found.keys |= (present := dict.fromkeys(chunk.counts()))
        if len(found.keys) > MOST_COLUMNS:
            message = f"The objects of {self.files[number].label} have more than {MOST_COLUMNS:,} different keys."
            raise RunError(Code.OVER_LIMIT, message, "Each key is a column. Save the rows as an array of objects.")
        if self.options.infer_types:
            named = ((fold(name), key) for name, key in by_column(found.keys).items() if key in present)
            columns = ((name, chunk.member(key)) for name, key in named if name not in self.given)
            self.inference.add_columns(len(chunk), columns)
        found.end, found.rows, self._is_adding = chunk.end, found.rows + len(chunk), False
        return True

    def finish(self, number: int, end: int, text: TextFile) -> None:
        """Note that a pass has found no object after this position of a file."""
        with _TURN:
            if (number, end) == (self._finished, self.findings[number].end):
                self.findings[number].warnings = text.warnings()
                self._finished += 1


def by_column(keys: Collection[str]) -> dict[str, str]:
    """Return keys by the names of their columns."""
    return dict(zip(distinct_names(keys), keys, strict=True))
