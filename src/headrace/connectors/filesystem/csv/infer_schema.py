"""Goes through the CSV files of a table, and settles the type and the spelling of every column."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import pyarrow as pa
from msgspec import structs

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import Contents, DataFile
from headrace.connectors.filesystem.csv.blocks import is_large
from headrace.connectors.filesystem.csv.examination import CsvExamination
from headrace.connectors.filesystem.csv.layout import detect_layout, written_layout
from headrace.connectors.filesystem.csv.reader import CsvColumn, CsvContents
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.inference.datetimes import DAY_FIRST, MONTH_FIRST
from headrace.connectors.inference.earlier import NOTHING_EARLIER, Earlier, facts_of
from headrace.connectors.inference.facts import Facts, Seen, Spelling
from headrace.connectors.inference.numbers import COMMA, POINT
from headrace.connectors.inference.values import Evidence, of_family, spellings
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold

_RIVALS = ({POINT.name, COMMA.name}, {DAY_FIRST.name, MONTH_FIRST.name})
_RIVAL_NAMES = set[str]().union(*_RIVALS)


@dataclass(frozen=True)
class _Choice:
    spelling: Spelling
    facts: Facts
    doubt: tuple[int, str] | None = None


def inspect_csv(
    files: Sequence[DataFile], options: ReaderOptions, written: pa.Schema | None, sample: bool, earlier: Earlier
) -> list[CsvContents]:
    declared = options.declared_types()
    if written:
        options = structs.replace(options, encoding="utf-8", decimal=".", keep_empty_rows=True)
        declared = {fold(each.name): each.type for each in written if options.infer_types} | declared
    # Where no type depends on the values, the first rows tell all that there is to know.
    is_typed = (bool(written) or not (options.infer_types or declared)) and not options.sets_rows_aside
    sample = sample and not options.sets_rows_aside
    examinations = []
    delimiter, names = options.given_delimiter or ",", written.names if written and options.header is False else None
    for file in files:
        layout = written_layout(file, delimiter, names) if written else detect_layout(file, options)
        examinations.append(CsvExamination(file, layout, options, declared))
        examinations[-1].examine(sample=is_typed or (sample and is_large(file)))
    if options.sets_rows_aside:
        while _narrow_spellings(examinations, earlier):
            pass
    return _contents(examinations, earlier, is_typed=is_typed)


def _narrow_spellings(examinations: list[CsvExamination], earlier: Earlier) -> bool:
    """Examine anew each file with rows that fit a declared type only in another spelling than their column's.

    Those rows are bad too, and so no type may depend on them. Returns whether there was such a file.
    """
    is_narrowed = False
    for index, columns in enumerate(_columns(examinations, earlier, is_typed=False)):
        old = examinations[index]
        spelled = {name: _likeliest(old, name, columns[name]) for name in old.checked}
        narrowed = [name for name, column in old.checked.items() if spelled[name] != column.spellings]
        is_unsettled = (
            not old.findings.evidence[name].facts or old.findings.misfits[name, spelled[name][0]] for name in narrowed
        )
        if any(is_unsettled):
            examinations[index] = CsvExamination(old.file, old.layout, old.options, old.declared, spelled)
            examinations[index].examine(sample=False)
            is_narrowed = True
    return is_narrowed


def _likeliest(found: CsvExamination, name: str, column: CsvColumn) -> tuple[str, ...]:
    """Return the spellings that a declared column may still have: the chosen one, or those that most values have."""
    open_ones = found.checked[name].spellings
    if found.findings.evidence[name].facts:
        return (column.spelling,) if column.spelling and not column.doubt else open_ones
    misfits = {spelling: found.findings.misfits[name, spelling] for spelling in open_ones}
    best = tuple(spelling for spelling, count in misfits.items() if count == min(misfits.values()))
    if best != open_ones:
        return best
    is_usual = found.layout.dialect.delimiter == "," and POINT.name in best
    if any(misfits.values()) and not is_usual and any(pair <= set(best) for pair in _RIVALS):
        message = f"{found.file.label}: column '{name}' has values in two spellings, and as many of each."
        hint = f"Set `{'decimal' if POINT.name in best else 'date_format'}`. The other rows are then set aside."
        raise RunError(Code.AMBIGUOUS, message, hint)
    return best[:1]


def settle_csv(sampled: Sequence[Contents]) -> Sequence[Contents]:
    """As `Format.settle`."""
    examinations = [each.examination for each in sampled if isinstance(each, CsvContents) and each.examination]
    for examination in examinations:
        examination.examine(sample=False)
    earlier = next((each.earlier for each in sampled if isinstance(each, CsvContents)), NOTHING_EARLIER)
    return _contents(examinations, earlier, is_typed=False) or sampled


def _contents(examinations: Sequence[CsvExamination], earlier: Earlier, *, is_typed: bool) -> list[CsvContents]:
    contents, is_sampled = [], not (is_typed or all(each.is_complete for each in examinations))
    for each, columns in zip(examinations, _columns(examinations, earlier, is_typed=is_typed), strict=True):
        rows = each.findings.rows if each.is_complete else None
        may_have_empty_rows = not each.options.keep_empty_rows and (each.findings.empty_rows > 0 or is_typed)
        examination = each if is_sampled else None
        found = CsvContents(
            each.file, each.layout, each.options, columns, rows, may_have_empty_rows, examination, each.warnings()
        )
        found.earlier = earlier
        contents.append(replace(found, has_bad_rows=True, checked=each.checked) if each.findings.bad_rows else found)
    return contents


def _columns(examinations: Sequence[CsvExamination], earlier: Earlier, *, is_typed: bool) -> list[dict[str, CsvColumn]]:
    """Return the columns of each file. One that is unused is left out."""
    findings = [each.findings for each in examinations]
    by_column: dict[str, list[tuple[int, str]]] = {}
    for index, found in enumerate(findings):
        for name in found.evidence:
            by_column.setdefault(fold(name), []).append((index, name))
    shown = [_shown(found.evidence.values()) for found in findings]
    columns: dict[tuple[int, str], CsvColumn] = {}
    for key, places in by_column.items():
        options, declared = examinations[0].options, examinations[0].declared.get(key)
        elsewhere = _shown(findings[index].evidence[name] for index, name in places)
        elsewhere.update(earlier.spellings.get(key, ()))
        choices = [_choose(examinations[index], name, [shown[index], elsewhere], declared) for index, name in places]
        every = [*choices, *_earlier_choices(earlier.types.get(key), options)]
        kind = declared or _type_of(every)
        facts = reduce(or_, (choice.facts for choice in every if choice), Facts())
        is_open = declared is None and None not in every and (kind != pa.string() or Seen.VALUE not in facts.seen)
        for place, choice in zip(places, choices, strict=True):
            column = _column(kind, choice, options, is_typed=is_typed, is_declared=declared is not None)
            columns[place] = replace(column, facts=facts if is_open else None, proved=elsewhere & _RIVAL_NAMES)
    return [
        {name: columns[index, name] for name in found.evidence if name not in found.unused}
        for index, found in enumerate(findings)
    ]


def _earlier_choices(kind: pa.DataType | None, options: ReaderOptions) -> list[_Choice | None]:
    """Return what stands for a column's values in the files that are not opened, if they had any."""
    if kind is None or pa.types.is_null(kind):
        return []
    facts, known = facts_of(kind), spellings(options.decimal, options.date_format).values()
    return [_Choice(of_family(known, kind)[0], facts) if facts else None]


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
    found: CsvExamination, name: str, shown: Sequence[set[str]], declared: pa.DataType | None
) -> _Choice | None:
    """Choose a column's spelling. `shown` is what the file's other columns prove, then this column in other files."""
    options, evidence = found.options, found.findings.evidence[name]
    known = spellings(options.decimal, options.date_format)
    facts = evidence.facts
    if not facts:
        if name in found.checked:
            return _Choice(known[found.checked[name].spellings[0]], Facts(Seen.VALUE | Seen.REWRITTEN))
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


def _column(
    kind: pa.DataType, choice: _Choice | None, options: ReaderOptions, *, is_typed: bool, is_declared: bool
) -> CsvColumn:
    if choice is None or kind == pa.string():
        return CsvColumn(kind)
    has_values = bool(choice.facts.seen & ~Seen.REWRITTEN)
    usual = of_family(spellings(options.decimal, options.date_format).values(), kind)[0]
    return CsvColumn(
        kind,
        (choice.spelling if has_values else usual).name,
        is_standard=not is_typed and Seen.REWRITTEN not in choice.facts.seen,
        is_inferred=not is_declared,
        is_abbreviated=Seen.ABBREVIATED in choice.facts.seen,
        doubt=choice.doubt,
    )
