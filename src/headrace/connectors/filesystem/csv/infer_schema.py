"""Goes through the CSV files of a table, and settles the type and the spelling of every column."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import reduce
from itertools import islice
from operator import or_

import pyarrow as pa
from msgspec import structs

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.filesystem.csv.blocks import TextFile
from headrace.connectors.filesystem.csv.familiar import FamiliarRows
from headrace.connectors.filesystem.csv.layout import CsvLayout, detect_layout, written_layout
from headrace.connectors.filesystem.csv.reader import Cells, Chunk, CsvColumn, CsvContents, without_empty_rows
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


@dataclass(frozen=True)
class _Findings:
    """What one file holds."""

    contents: CsvContents
    """With no columns yet."""
    evidence: dict[str, Evidence]
    unused: set[str]
    """The columns that have neither a name nor a value."""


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
    columns = _settle(findings, options, declared, complete=not sample)
    return [replace(found.contents, columns=own) for found, own in zip(findings, columns, strict=True)]


def _settle(
    findings: Sequence[_Findings], options: ReaderOptions, declared: Mapping[str, pa.DataType], *, complete: bool
) -> list[dict[str, CsvColumn]]:
    """Return the columns of each file. One that is unused is left out."""
    by_column: dict[str, list[tuple[int, str]]] = {}
    for index, found in enumerate(findings):
        for name in found.evidence:
            by_column.setdefault(fold(name), []).append((index, name))
    shown = [_shown(found.evidence.values()) for found in findings]
    columns: dict[tuple[int, str], CsvColumn] = {}
    for key, places in by_column.items():
        elsewhere, given = _shown(findings[index].evidence[name] for index, name in places), declared.get(key)
        choices = [_choose(findings[index], name, [shown[index], elsewhere], options, given) for index, name in places]
        kind = given or _type_of(choices)
        for place, choice in zip(places, choices, strict=True):
            columns[place] = _column(kind, choice, complete, is_declared=key in declared)
    return [
        {name: columns[index, name] for name in found.evidence if name not in found.unused}
        for index, found in enumerate(findings)
    ]


def _examine(
    file: DataFile, layout: CsvLayout, options: ReaderOptions, declared: Mapping[str, pa.DataType], *, sample: bool
) -> _Findings:
    known = spellings(options.decimal, options.date_format)
    evidence: dict[str, Evidence] = {}
    for name in layout.names:
        kind = declared.get(fold(name), None if options.infer_types else pa.string())
        open_ones = known.values() if kind is None else [] if kind == pa.string() else of_family(known.values(), kind)
        evidence[name] = Evidence({spelling.name: Facts() for spelling in open_ones})
    cells = Cells(TextFile(file, options.encoding), layout, options)

    familiar = FamiliarRows(layout.dialect, known)
    is_skimmed = file.size > _WORTH_SKIMMING and not (sample or layout.unnamed or options.null_words)

    def look(chunk: Chunk) -> tuple[Chunk, pa.RecordBatch | None, int, dict[str, Evidence]]:
        if chunk.familiar_rows:
            return chunk, None, 0, {}
        parsed = cells.parse(chunk, layout.names)
        batch = parsed if options.keep_empty_rows else without_empty_rows(parsed)
        shown = {
            name: observe(values, [known[each] for each in evidence[name].facts], chunk.position)
            for name, values in zip(layout.names, batch.columns, strict=True)
        }
        return chunk, batch, parsed.num_rows - batch.num_rows, shown

    rows, empty_rows, cuts = 0, 0, []
    unused = {name for name in layout.unnamed if fold(name) not in declared}
    last: Chunk | pa.RecordBatch | None = None
    with closing(cells.chunks(familiar=familiar)) as chunks:
        wanted = islice(chunks, 0 if not layout.names else 1 if sample else None)
        for chunk, batch, left_out, shown in map_ahead(look, wanted):
            cuts.append(chunk.position + len(chunk.data))
            if batch is None:
                rows, last = rows + (chunk.familiar_rows or 0), chunk
                continue
            rows, last = rows + batch.num_rows, batch if batch.num_rows else last
            empty_rows += left_out
            unused = {name for name in unused if not any(batch.column(name).unique().to_pylist())}
            evidence = {name: earlier & shown[name] for name, earlier in evidence.items()}
            if is_skimmed:
                familiar.learn(list(evidence.values()))
    last = cells.parse(last, layout.names) if isinstance(last, Chunk) else last
    last_row = [] if sample or last is None else [values[-1].as_py() for values in last.columns]
    warnings = [*layout.warnings, *cells.text.warnings(), *_warnings(file.label, evidence, empty_rows, last_row)]
    may_have_empty_rows = not options.keep_empty_rows and (empty_rows > 0 or sample)
    counted, cuts = (None, []) if sample else (rows, cuts)
    contents = CsvContents(file, layout, options, {}, counted, cuts, may_have_empty_rows, warnings)
    return _Findings(contents, evidence, unused)


def _warnings(label: str, columns: Mapping[str, Evidence], empty_rows: int, last: list[str]) -> Iterator[Diagnostic]:
    if empty_rows:
        message = f"{label}: left out {empty_rows:,} row(s) with no value in any column."
        yield warning(Code.FILE_DETECTED, message, "To read them as NULLs, set `keep_empty_rows: true`.")
    first = next(filter(None, last), "")
    if len(last) > 1 and _TOTAL.fullmatch(first):
        message = f"{label}: the last row starts with '{first}', and was read as a row like the others."
        yield warning(Code.FILE_DETECTED, message, "If it holds totals, leave it out with a `filter`.")
    for name, evidence in columns.items():
        if evidence.stray is None:
            continue
        if SHORT_DATE.fullmatch(evidence.stray):
            message = f"{label}: column '{name}' is text, as '{evidence.stray}' does not tell its century."
            yield warning(Code.FILE_DETECTED, message, "If it holds dates, set `date_format`, such as %d/%m/%y.")
        else:
            message = f"{label}: column '{name}' is text, as it holds '{evidence.stray[:60]}'."
            hint = "If that stands for no value, list it in `null_values`; else set `types`."
            yield warning(Code.FILE_DETECTED, message, hint)


def _shown(columns: Iterable[Evidence]) -> set[str]:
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
        is_usual = (
            found.contents.layout.dialect.delimiter == "," and Seen.DOUBTFUL in facts.get(COMMA.name, Facts()).seen
        )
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
