"""Gathers what the values of a table of JSON files show, from whichever pass over them sees them first."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import field
from threading import Lock

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.types import distinct_names
from headrace.connectors.filesystem.csv.blocks import TextFile, text_of_file
from headrace.connectors.filesystem.json.chunks import JsonChunk, RowRules
from headrace.connectors.filesystem.json.parsing import read_objects
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.earlier import Earlier
from headrace.connectors.inference.json.flattening import KeyPaths, members_among
from headrace.connectors.inference.json.surrogates import half_warning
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
    paths: KeyPaths = field(default_factory=KeyPaths)
    misfit_paths: KeyPaths = field(default_factory=KeyPaths)
    """Those of the rows that were set aside for a value."""
    has_bad_rows: bool = False
    first_half: int | None = None
    """As in `JsonChunk`."""
    warnings: Sequence[Diagnostic] = ()


class JsonExamination:
    """The findings about a table so far. Its chunks count in their order and with no gap, as shapes depend on that."""

    def __init__(
        self,
        files: Sequence[DataFile],
        options: ReaderOptions,
        given: Mapping[str, pa.DataType],
        earlier: Earlier,
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        """`given` has the types that do not depend on the values, by folded name. `renamed` has columns by key."""
        self.files, self.options, self.given, self.renamed = files, options, given, renamed or {}
        notation = Notation(options.null_words, options.date_format, options.decimal)
        self.rules = RowRules(options.flatten, options.sets_rows_aside, options.declared_types(), notation)
        self.inference = JsonInference(notation)
        self.earlier = earlier
        if options.infer_types:
            self.inference.columns |= earlier.shapes(options.date_format, without=given)
        self.findings = [JsonFindings() for _ in files]
        self._finished = 0
        """How many files were seen to their end."""
        self._is_adding = False

    def completed(self, *, sample: bool = False) -> "JsonExamination":
        """Go through the rows that no pass has seen. With `sample`, take only the first rows of each file."""
        if self._is_adding:
            # A pass has failed within a chunk.
            return JsonExamination(self.files, self.options, self.given, self.earlier, self.renamed).completed(
                sample=sample
            )
        for number in range(self._finished, len(self.files)):
            text, found = text_of_file(self.files[number], self.options), self.findings[number]
            with closing(read_objects(text, self.rules, start=found.end, ahead=None if sample else ())) as chunks:
                for chunk in chunks:
                    self.add(number, found.end, chunk)
                    if sample and found.rows:
                        break
            self.finish(number, found.end, text)
        if (renamed := _renamed([_earlier_twins(self.earlier.names), *self.keys()])) != self.renamed:
            return JsonExamination(self.files, self.options, self.given, self.earlier, renamed).completed(sample=sample)
        return self

    def add(self, number: int, start: int, chunk: JsonChunk) -> bool:
        """Examine a chunk of a file if it is the first that was not seen, and say whether it was."""
        found = self.findings[number]
        with _TURN:
            if self._is_adding or (number, start) != (self._finished, found.end):
                return False
            self._is_adding = True
        found.paths.add(chunk.paths)
        if len(found.paths) > MOST_COLUMNS:
            message = f"The objects of {self.files[number].label} have more than {MOST_COLUMNS:,} different keys."
            hint = "Lower `flatten`." if self.options.flatten else "Save the rows as an array of objects."
            raise RunError(Code.OVER_LIMIT, message, f"Each key is a column. {hint}")
        if self.options.infer_types:
            named = ((fold(self.renamed.get(key, key)), key) for key in chunk.counts())
            columns = ((name, chunk.member(key)) for name, key in named if name not in self.given)
            self.inference.add_columns(len(chunk), columns)
        found.misfit_paths.add(chunk.misfit_paths)
        found.has_bad_rows |= chunk.has_bad_rows
        found.first_half = found.first_half or chunk.first_half
        found.end, found.rows, self._is_adding = chunk.end, found.rows + len(chunk), False
        return True

    def finish(self, number: int, end: int, text: TextFile) -> None:
        """Note that a pass has found no object after this position of a file."""
        found = self.findings[number]
        with _TURN:
            if (number, end) == (self._finished, found.end):
                found.warnings = text.warnings()
                if found.first_half:
                    place = f"{text.file.label}, line {text.line_at(found.first_half)}"
                    found.warnings = [*found.warnings, half_warning(place)]
                self._finished += 1

    def keys(self) -> list[list[str]]:
        """Return for each file the keys that are columns. Rows that were set aside add only those with a given type."""
        has_rows = any(found.rows for found in self.findings)
        whole, types = KeyPaths(), self.options.types
        for found in self.findings:
            whole.update(found.paths)
        known = whole.columns(
            self.files[0].label if len(self.files) == 1 else "The files", [*types, *self.earlier.types]
        )
        keys = []
        for file, found in zip(self.files, self.findings, strict=True):
            own = found.paths.columns(file.label, [*known, *types, *self.earlier.types])
            if self.options.flatten:
                own += [member for name in found.paths.unopened() for member in members_among(types, name)]
            own += [key for key in found.misfit_paths.columns(file.label) if fold(key) in self.given or not has_rows]
            keys.append(list(dict.fromkeys(own)))
        return keys


def _renamed(keys: Sequence[Sequence[str]]) -> dict[str, str]:
    """Name the columns of the keys that are empty, or that one file has in several cases.

    The case that comes first in the table keeps its name, so that no two columns swap between files.
    """
    twins = {name for own in keys for name, count in Counter(map(fold, own)).items() if count > 1}
    renamed = next(({"": f"column{own.index('')}"} for own in keys if "" in own), {})
    every = dict.fromkeys(key for own in keys for key in own)
    others = sorted({fold(key) for key in every} - twins - {""})
    odd = [key for key in every if fold(key) in twins]
    names = distinct_names([*others, *renamed.values(), *odd])[len(others) :]
    return dict(zip([*renamed, *odd], names, strict=True))


def _earlier_twins(columns: Collection[str]) -> list[str]:
    """Return the keys behind columns such as `a` and `A_1`, so that a later file with only `A` fills the second."""
    first = {fold(name): name for name in columns}
    keys = (name.rpartition("_")[0] for name in sorted(columns, key=fold) if re.search(r"_\d$", name))
    pairs = ((first.get(fold(key), key), key) for key in keys)
    return list(dict.fromkeys(key for pair in pairs if pair[0] != pair[1] for key in pair))
