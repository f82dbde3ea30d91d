"""Tells by one pattern that a chunk holds only rows like those seen so far, so that the first pass need not parse it.

Law: such a chunk would leave every column's evidence as it is. So each plain form of a value has examples at its
extremes, and is allowed in a column only if they add nothing to what the column has shown.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa

from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.filesystem.csv.dialect import CsvDialect, is_match, spelled
from headrace.connectors.inference.facts import Spelling
from headrace.connectors.inference.numbers import EXACT_DIGITS
from headrace.connectors.inference.values import Evidence, observe

_DATE = (
    r"(?:(?:19|20)\d\d-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
    r"|(?:(?:19|20)(?:0[48]|[2468][048]|[13579][26])|2000)-02-29)"
)
_MOMENT = rf"{_DATE}[ T](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{{1,6}})?"
_MOMENTS = ("1900-01-01 00:00:00", "2099-12-31T23:59:59.999999")
_FORMS = {
    _DATE: ("1900-01-01", "2099-12-31"),
    _MOMENT: _MOMENTS,
    rf"{_MOMENT}(?:Z|\+00|\+00:00)": (f"{_MOMENTS[0]}Z", f"{_MOMENTS[0]}+00", f"{_MOMENTS[1]}+00:00"),
    "true|True|TRUE": ("true", "True", "TRUE"),
    "false|False|FALSE": ("false", "False", "FALSE"),
}
_MOST_COLUMNS = 100
"""A pattern for more outgrows the memory of Arrow's matcher, which then turns slow."""
_PIECE_BYTES = 1 << 20


class FamiliarRows:
    """Recognises rows that would add nothing to what is known of the columns."""

    def __init__(self, dialect: CsvDialect) -> None:
        self._dialect = dialect
        self._cells: dict[int, tuple[Evidence, str]] = {}
        self._pattern: str | None = None

    def learn(self, columns: Sequence[Evidence], known: Mapping[str, Spelling]) -> None:
        """Rebuild the pattern from all that the columns have shown so far, in their order."""
        dialect = self._dialect
        # A spelling that the user gave could give any form another meaning.
        is_usual = dialect.delimiter in ",;|\t" and not (dialect.escape or dialect.spaced or "format" in known)
        if not is_usual or len(columns) > _MOST_COLUMNS:
            return
        for number, evidence in enumerate(columns):
            if number not in self._cells or self._cells[number][0] != evidence:
                self._cells[number] = evidence, self._cell(evidence, known)
        # The first cell must have a value, so that no row is an empty one.
        first, *others = (f"(?:{cell})" for _, cell in self._cells.values())
        row = spelled(dialect.delimiter).join([first, *(f"{cell}?" for cell in others)])
        self._pattern = rf"(?:{row}\r?\n)*"

    def length(self, data: bytes) -> int:
        """Return the length of the whole lines of `data` if each is a familiar row, and else 0."""
        if self._pattern is None:
            return 0
        is_familiar, pieces = partial(is_match, self._pattern), _pieces(data)
        # A file in another style fails at once, on this thread.
        if is_familiar(memoryview(data)[: data.find(b"\n") + 1]) and all(map_ahead(is_familiar, pieces)):
            return data.rfind(b"\n") + 1
        return 0

    def _cell(self, evidence: Evidence, known: Mapping[str, Spelling]) -> str:
        delimiter, quote = spelled(self._dialect.delimiter), spelled(self._dialect.quote)
        if not evidence.facts:
            bare = rf"[^{delimiter}{quote}\r\n][^{delimiter}\r\n]*"
            return rf"{bare}|{quote}(?:[^{quote}\r\n]|{quote}{quote})*{quote}" if quote else bare
        candidates = [known[name] for name in evidence.facts]
        forms = "|".join(
            pattern
            for pattern, examples in (*_numbers(evidence), *_FORMS.items())
            if all(evidence & observe(pa.array([each]), candidates, 0) == evidence for each in examples)
        )
        return f"{forms}|{quote}(?:{forms}){quote}" if forms else r"[^\x00-\xff]"


def _numbers(evidence: Evidence) -> Iterator[tuple[str, Sequence[str]]]:
    whole = min(facts.whole_digits for facts in evidence.facts.values())
    scale = min(facts.scale for facts in evidence.facts.values())
    if whole and whole + scale <= EXACT_DIGITS:
        integer = rf"-?(?:0|[1-9]\d{{0,{whole - 1}}})"
        yield integer, ("0", f"-{'9' * whole}")
        if scale:
            yield rf"{integer}\.\d{{1,{scale}}}", ("0.0", f"-{'9' * whole}.{'9' * scale}")


def _pieces(data: bytes) -> Iterator[memoryview]:
    """Cut `data` into runs of lines. No familiar row holds a line break, so each can be matched alone."""
    start, last = 0, data.rfind(b"\n")
    while start <= last:
        end = data.find(b"\n", min(start + _PIECE_BYTES, last)) + 1
        yield memoryview(data)[start:end]
        start = end
