"""Gathers what the values of a CSV file show, chunk by chunk, from whichever pass over the file sees them first."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import field, replace
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.filesystem.csv.blocks import text_of_file
from headrace.connectors.filesystem.csv.cells import Cells, CsvChunk, without_empty_rows
from headrace.connectors.filesystem.csv.declared import DeclaredColumn, Misfits
from headrace.connectors.filesystem.csv.layout import CsvLayout
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.amounts import as_number, is_amount
from headrace.connectors.inference.facts import Facts
from headrace.connectors.inference.values import SHORT_DATE, Evidence, observe, of_family, spellings
from headrace.errors import Code, Diagnostic, warning
from headrace.sql.quoting import fold

_TOTAL = re.compile(r"(?i)\s*(?:grand )?(?:totals?|totale|totaal|sum|summe|gesamt):?\s*")


@dataclass(frozen=True)
class CsvFindings:
    """What the rows from `start` to `end` hold."""

    start: int
    end: int
    evidence: Mapping[str, Evidence]
    unused: frozenset[str]
    """The columns that have neither a name nor a value."""
    rows: int = 0
    empty_rows: int = 0
    last: Sequence[str | None] = ()
    """The cells of the last row."""
    bad_rows: int = 0
    trimmed_rows: int = 0
    misfits: Counter[tuple[str, str]] = field(default_factory=Counter)
    """As `Misfits.counts`."""

    def __add__(self, later: "CsvFindings") -> "CsvFindings":
        evidence = {name: self.evidence[name] & shown for name, shown in later.evidence.items()}
        return CsvFindings(
            self.start,
            later.end,
            evidence,
            self.unused & later.unused,
            self.rows + later.rows,
            self.empty_rows + later.empty_rows,
            later.last or self.last,
            self.bad_rows + later.bad_rows,
            self.trimmed_rows + later.trimmed_rows,
            self.misfits + later.misfits,
        )


@dataclass(frozen=True)
class Look:
    """The rows of one chunk as text, and what they hold."""

    texts: pa.RecordBatch
    findings: CsvFindings


class CsvExamination:
    """The findings about one file so far. They cover its rows from the first on, with no gap."""

    def __init__(
        self,
        file: DataFile,
        layout: CsvLayout,
        options: ReaderOptions,
        declared: Mapping[str, pa.DataType],
        spelled: Mapping[str, tuple[str, ...]] | None = None,
    ) -> None:
        """`spelled` has, for some columns, the only spellings that they may have."""
        self.checked: dict[str, DeclaredColumn] = {}
        """The columns whose misfits are set aside."""
        self.file, self.layout, self.options, self.declared = file, layout, options, declared
        known, evidence = spellings(options.decimal, options.date_format).values(), {}
        for name in layout.names:
            kind = declared.get(fold(name), None if options.infer_types else pa.string())
            open_ones = known if kind is None else [] if kind == pa.string() else of_family(known, kind)
            names = spelled[name] if spelled and name in spelled else tuple(each.name for each in open_ones)
            evidence[name] = Evidence(dict.fromkeys(names, Facts()))
            if options.sets_rows_aside and kind and names:
                self.checked[name] = DeclaredColumn(kind, names)
        unused = frozenset(name for name in layout.unnamed if fold(name) not in declared)
        self.findings = CsvFindings(layout.start, layout.start, evidence, unused)
        self.is_complete = False
        self._text_warnings: Sequence[Diagnostic] = ()

    def examine(self, *, sample: bool) -> None:
        """Go through the rows that no pass has seen. With `sample`, stop after one chunk."""
        if self.is_complete:
            return
        cells = Cells(text_of_file(self.file, self.options), self.layout, self.options)
        with closing(cells.chunks(self.findings.end)) as chunks:
            wanted = islice(chunks, 0 if not self.layout.names else 1 if sample else None)
            for look in map_ahead(partial(self.look, cells), wanted):
                self.add(look)
        self._text_warnings = cells.text.warnings()
        if not sample:
            self.finish(cells, self.findings.end)

    def look(self, cells: Cells, chunk: CsvChunk) -> Look:
        """Parse a chunk, and find what it holds. Any thread may call it."""
        so_far, misfits = self.findings, Counter[tuple[str, str]]()
        parsed, bad_rows, trimmed_rows = cells.parse(chunk, self.layout.names)
        if self.checked:
            found = Misfits(parsed, self.checked, self.options)
            parsed, misfits = parsed.filter(pc.invert(found.is_bad)), found.counts()
            bad_rows += found.is_bad.true_count
        texts = parsed if self.options.keep_empty_rows else without_empty_rows(parsed)
        evidence = {name: self._observe(texts, name, chunk.position) for name in self.layout.names}
        unused = frozenset(name for name in so_far.unused if not any(texts.column(name).unique().to_pylist()))
        findings = CsvFindings(
            chunk.position,
            chunk.end,
            evidence,
            unused,
            texts.num_rows,
            parsed.num_rows - texts.num_rows,
            _last_row(texts),
            bad_rows,
            trimmed_rows,
            misfits,
        )
        return Look(texts, findings)

    def add(self, look: Look) -> None:
        """Add the findings about a chunk, if it is the first that was not seen."""
        so_far, later = self.findings, look.findings
        if so_far.end != later.start:
            return
        evidence = dict(later.evidence)
        # The value that is blamed for a text column must not depend on how far other threads had come.
        for name, earlier in so_far.evidence.items():
            if so_far.rows and earlier.facts.keys().isdisjoint(evidence[name].facts):
                evidence[name] = self._observe(look.texts, name, later.start)
        self.findings = so_far + replace(later, evidence=evidence)

    def _observe(self, texts: pa.RecordBatch, name: str, position: int) -> Evidence:
        """Observe a column for the spellings that its values have had so far."""
        known = spellings(self.options.decimal, self.options.date_format)
        return observe(texts.column(name), [known[each] for each in self.findings.evidence[name].facts], position)

    def finish(self, cells: Cells, end: int) -> None:
        """Note that a pass has found the file's end at this position."""
        if self.findings.end == end:
            self._text_warnings, self.is_complete = cells.text.warnings(), True

    def warnings(self) -> list[Diagnostic]:
        last = self.findings.last if self.is_complete else ()
        found = _warnings(self.file.label, self.findings, last, self.options.decimal)
        return [*self.layout.warnings, *self._text_warnings, *found]


def _last_row(batch: pa.RecordBatch) -> list[str | None]:
    return [values[-1].as_py() for values in batch.columns] if batch.num_rows else []


def _warnings(
    label: str, findings: CsvFindings, last: Sequence[str | None], decimal: str | None
) -> Iterator[Diagnostic]:
    if findings.trimmed_rows:
        message = f"{label}: {findings.trimmed_rows:,} row(s) have empty cells after the last column, and were read."
        yield warning(Code.FILE_DETECTED, message, "Check that no value of theirs has a delimiter and no quotes.")
    if findings.empty_rows:
        message = f"{label}: left out {findings.empty_rows:,} row(s) with no value in any column."
        yield warning(Code.FILE_DETECTED, message, "To read them as NULLs, set `keep_empty_rows: true`.")
    first = next(filter(None, last), "")
    if len(last) > 1 and _TOTAL.fullmatch(first):
        message = f"{label}: the last row starts with '{first}', and was read as a row like the others."
        yield warning(Code.FILE_DETECTED, message, "If it holds totals, leave it out with a `filter`.")
    for name, evidence in findings.evidence.items():
        if evidence.stray is None:
            continue
        if SHORT_DATE.fullmatch(evidence.stray):
            message = f"{label}: column '{name}' is text, as '{evidence.stray}' does not tell its century."
            yield warning(Code.FILE_DETECTED, message, "If it holds dates, set `date_format`, such as %d/%m/%y.")
        elif is_amount(evidence.stray):
            message = f"{label}: column '{name}' is text, as '{evidence.stray}' has a currency or a percent sign."
            sql = as_number(name, evidence.stray, decimal)
            hint = f"To read it as numbers, select `{sql}`. To keep it as text, give it VARCHAR in `types`."
            yield warning(Code.FILE_DETECTED, message, hint)
        else:
            message = f"{label}: column '{name}' is text, as it holds '{evidence.stray[:60]}'."
            hint = "If that stands for no value, list it in `null_values`; else set `types`."
            yield warning(Code.FILE_DETECTED, message, hint)
