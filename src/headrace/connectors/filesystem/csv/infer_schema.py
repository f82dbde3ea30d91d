"""Goes through the CSV files of a table, and settles the type and the spelling of every column."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice
from operator import or_

import pyarrow as pa
from msgspec import structs

from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.filesystem.csv.blocks import TextFile
from headrace.connectors.filesystem.csv.cells import Cells, Chunk, without_empty_rows
from headrace.connectors.filesystem.csv.familiar import FamiliarRows
from headrace.connectors.filesystem.csv.layout import CsvLayout, detect_layout, written_layout
from headrace.connectors.filesystem.csv.reader import CsvColumn, CsvContents
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.datetimes import DAY_FIRST, MONTH_FIRST
from headrace.connectors.inference.facts import Facts, Seen, Spelling
from headrace.connectors.inference.numbers import COMMA, POINT
from headrace.connectors.inference.values import SHORT_DATE, Evidence, observe, of_family, spellings
from headrace.errors import Code, Diagnostic, warning
from headrace.sql.quoting import fold

_WORTH_SKIMMING = 16 << 20
_RIVALS = ({POINT.name, COMMA.name}, {DAY_FIRST.name, MONTH_FIRST.name})
_TOTAL = re.compile(r"(?i)\s*(?:grand )?(?:totals?|totale|totaal|sum|summe|gesamt):?\s*")


@dataclass
class _Findings:
    """What one file holds."""

    file: DataFile
    layout: CsvLayout
    evidence: dict[str, Evidence]
    complete: bool
    rows: int = 0
    empty_rows: int = 0
    last_row: Sequence[str | None] = ()
    cuts: list[int] = field(default_factory=list)
    used: set[str] = field(default_factory=set)
    warnings: list[Diagnostic] = field(default_factory=list)


@dataclass(frozen=True)
class _Choice:
    spelling: Spelling
    facts: Facts
    doubt: tuple[int, str] | None = None


def inspect_csv(
    files: Sequence[DataFile], options: ReaderOptions, written: pa.Schema | None, sample: bool
) -> list[CsvContents]:
    declared = options.declared_types()
    if written:
        options = structs.replace(options, encoding="utf-8", decimal=".", keep_empty_rows=True)
        declared = {fold(each.name): each.type for each in written if options.infer_types} | declared
    # Where no type depends on the values, the first rows tell all that there is to know.
    sample = sample or bool(written) or not (options.infer_types or declared)
    findings = []
    for file in files:
        layout = written_layout(file, options.given_delimiter or ",") if written else detect_layout(file, options)
        findings.append(_examine(file, layout, options, declared, sample=sample))
    columns = _settle(findings, options, declared)
    return [_contents(found, options, columns[found.file.path]) for found in findings]


def _settle(
    findings: Sequence[_Findings], options: ReaderOptions, declared: Mapping[str, pa.DataType]
) -> dict[str, dict[str, CsvColumn]]:
    """The columns of each file, by its path. One that has neither a name nor a value is left out."""
    by_column: dict[str, list[tuple[_Findings, str]]] = {}
    for found in findings:
        for name in found.layout.names:
            by_column.setdefault(fold(name), []).append((found, name))
    shown = {found.file.path: _shown(list(found.evidence.values())) for found in findings}
    columns: dict[str, dict[str, CsvColumn]] = {found.file.path: {} for found in findings}
    for key, places in by_column.items():
        elsewhere = _shown([found.evidence[name] for found, name in places])
        choices = [
            _choose(found, name, [shown[found.file.path], elsewhere], options, declared.get(key))
            for found, name in places
        ]
        kind = declared.get(key) or _type_of(choices)
        for (found, name), choice in zip(places, choices, strict=True):
            if name in found.used or name not in found.layout.unnamed or key in declared:
                columns[found.file.path][name] = _column(kind, choice, found.complete, is_declared=key in declared)
    return columns


def _contents(found: _Findings, options: ReaderOptions, columns: Mapping[str, CsvColumn]) -> CsvContents:
    return CsvContents(
        found.file,
        found.layout,
        options,
        {name: columns[name] for name in found.layout.names if name in columns},
        found.rows if found.complete else None,
        cuts=found.cuts if found.complete else (),
        may_have_empty_rows=not options.keep_empty_rows and (found.empty_rows > 0 or not found.complete),
        warnings=found.warnings,
    )


def _examine(
    file: DataFile, layout: CsvLayout, options: ReaderOptions, declared: Mapping[str, pa.DataType], *, sample: bool
) -> _Findings:
    known = spellings(options.decimal, options.date_format)
    found = _Findings(file, layout, {}, complete=not sample)
    for name in layout.names:
        kind = declared.get(fold(name), None if options.infer_types else pa.string())
        open_ones = known.values() if kind is None else [] if kind == pa.string() else of_family(known.values(), kind)
        found.evidence[name] = Evidence({spelling.name: Facts() for spelling in open_ones})
    cells = Cells(TextFile(file, options.encoding), layout, options)

    familiar = FamiliarRows(layout.dialect, known)
    is_skimmed = file.size > _WORTH_SKIMMING and not (sample or layout.unnamed or options.null_words)

    def look(chunk: Chunk) -> tuple[Chunk, pa.RecordBatch | None, int, dict[str, Evidence]]:
        if chunk.familiar_rows:
            return chunk, None, 0, {}
        parsed = cells.parse(chunk, layout.names)
        batch = parsed if options.keep_empty_rows else without_empty_rows(parsed)
        evidence = {
            name: observe(values, [known[each] for each in found.evidence[name].facts], chunk.position)
            for name, values in zip(layout.names, batch.columns, strict=True)
        }
        return chunk, batch, parsed.num_rows - batch.num_rows, evidence

    last: Chunk | pa.RecordBatch | None = None
    with closing(cells.chunks(familiar=familiar)) as chunks:
        wanted = islice(chunks, 0 if not layout.names else 1 if sample else None)
        for chunk, batch, empty_rows, evidence in map_ahead(look, wanted):
            found.cuts.append(chunk.end)
            if batch is None:
                found.rows, last = found.rows + (chunk.familiar_rows or 0), chunk
                continue
            found.rows, last = found.rows + batch.num_rows, batch if batch.num_rows else last
            found.empty_rows += empty_rows
            found.used.update(name for name in layout.unnamed if any(batch.column(name).unique().to_pylist()))
            found.evidence = {name: earlier & evidence[name] for name, earlier in found.evidence.items()}
            if is_skimmed:
                familiar.learn(list(found.evidence.values()))
    if last is not None:
        rows = cells.parse(last, layout.names) if isinstance(last, Chunk) else last
        found.last_row = [values[-1].as_py() for values in rows.columns]
    found.warnings = [*layout.warnings, *cells.text.warnings(), *_warnings(found)]
    return found


def _warnings(found: _Findings) -> list[Diagnostic]:
    label, notes = found.file.label, []
    if found.empty_rows:
        message = f"{label}: left out {found.empty_rows:,} row(s) with no value in any column."
        notes.append((message, "To read them as NULLs, set `keep_empty_rows: true`."))
    first = next(filter(None, found.last_row), "")
    if found.complete and len(found.last_row) > 1 and _TOTAL.fullmatch(first):
        message = f"{label}: the last row starts with '{first}', and was read as a row like the others."
        notes.append((message, "If it holds totals, leave it out with a `filter`."))
    for name, evidence in found.evidence.items():
        if evidence.stray is None:
            continue
        if SHORT_DATE.fullmatch(evidence.stray):
            message = f"{label}: column '{name}' is text, as '{evidence.stray}' does not tell its century."
            notes.append((message, "If it holds dates, set `date_format`, such as %d/%m/%y."))
        else:
            message = f"{label}: column '{name}' is text, as it holds '{evidence.stray[:60]}'."
            notes.append((message, "If that stands for no value, list it in `null_values`; else set `types`."))
    return [warning(Code.FILE_DETECTED, message, hint) for message, hint in notes]


def _shown(columns: Sequence[Evidence]) -> set[str]:
    """The spellings that some of these columns prove, as their rivals are ruled out there."""
    proven = set()
    for evidence in columns:
        if len(evidence.facts) == 1:
            [(name, facts)] = evidence.facts.items()
            if name not in _RIVALS[0] or Seen.DECIMAL_MARK in facts.seen:
                proven.add(name)
    return proven


def _choose(
    found: _Findings, name: str, shown: Sequence[set[str]], options: ReaderOptions, declared: pa.DataType | None
) -> _Choice | None:
    """Choose a column's spelling. `shown` is what the file's other columns prove, then this column in other files."""
    known = spellings(options.decimal, options.date_format)
    evidence = found.evidence[name]
    facts = evidence.facts
    if not facts:
        is_text = declared is None or declared == pa.string()
        return None if is_text else _Choice(of_family(known.values(), declared)[0], Facts(Seen.REWRITTEN))
    chosen, doubt = next(each for each in known if each in facts), None
    rivals = next((pair for pair in _RIVALS if pair <= set(facts)), None)
    if rivals and evidence.doubt:
        settled = next((names & rivals for names in shown if names & rivals), set())
        # Between commas, the point of 1.234 is a decimal point, unless the table has decimal commas too.
        is_usual = found.layout.dialect.delimiter == "," and Seen.DOUBTFUL in facts.get(COMMA.name, Facts()).seen
        if is_usual:
            doubt = evidence.doubt if COMMA.name in settled else None
        elif len(settled) == 1:
            [chosen] = settled
        else:
            doubt = evidence.doubt
    seen = facts[chosen].seen
    is_vouched = declared or options.decimal == "," or Seen.DECIMAL_MARK in seen or COMMA.name in set().union(*shown)
    return _Choice(known[chosen], facts[chosen], doubt) if is_vouched or Seen.DOUBTFUL not in seen else None


def _type_of(choices: Sequence[_Choice | None]) -> pa.DataType:
    """The type that holds a column's values in all files."""
    if None in choices:
        return pa.string()
    telling = [choice for choice in choices if choice and choice.facts.seen & ~Seen.REWRITTEN]
    families = {choice.spelling.family for choice in telling}
    if len(families) != 1:
        return pa.string()
    return families.pop().type_of(reduce(or_, (choice.facts for choice in telling)))


def _column(kind: pa.DataType, choice: _Choice | None, complete: bool, *, is_declared: bool) -> CsvColumn:
    if choice is None or kind == pa.string():
        return CsvColumn(kind)
    has_values = bool(choice.facts.seen & ~Seen.REWRITTEN)
    return CsvColumn(
        kind,
        choice.spelling.name if has_values else None,
        is_standard=complete and Seen.REWRITTEN not in choice.facts.seen,
        is_inferred=not is_declared,
        is_assumed=not complete and not is_declared,
        is_abbreviated=Seen.ABBREVIATED in choice.facts.seen,
        doubt=choice.doubt,
    )
