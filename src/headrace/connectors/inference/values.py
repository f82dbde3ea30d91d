"""Learns from text which spellings a column may have, and turns text into values."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field
from functools import cache

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from headrace.classes import dataclass
from headrace.connectors.datafiles.types import is_number, through_duckdb
from headrace.connectors.inference import datetimes
from headrace.connectors.inference.amounts import is_amount, telling_amount
from headrace.connectors.inference.facts import Facts, Family, Seen, Spelling, matches, noting
from headrace.connectors.inference.numbers import COMMA, NUMBERS, POINT, plain_facts

_TRUE, _FALSE = ["true", "t", "yes", "y", "1"], ["false", "f", "no", "n", "0"]
TRUTH_WORDS = _TRUE + _FALSE
BEYOND_ISO = r"-?infinity|24:00:00|(?:\d{5,}-\d\d-\d\d|\d{4,}-\d\d-\d\d \(BC\))(?: [\d:.]+(?:\+00)?)?"
_PLAIN_NUMBER = re.compile(r"-?\d*\.?\d*")
MISFITS = (pa.ArrowInvalid, msgspec.DecodeError, RecursionError)
SHORT_DATE = re.compile(r"\d\d?(?:/\d\d?/|-[A-Za-z]{3}-)\d\d(?: .*)?|\d\d([.-])\d\d\1\d\d(?: .*)?")


def _truth_facts(words: pa.Array) -> Facts:
    truths = _parse_truth(words, pa.bool_())
    seen = noting(Seen.TRUE, truths) | noting(Seen.FALSE, pc.invert(truths))
    return Facts(Seen.VALUE | seen | noting(Seen.ABBREVIATED, pc.less(pc.binary_length(words), len("true"))))


def _truth_type(facts: Facts) -> pa.DataType:
    """Choose boolean or text. A column of nothing but F, or of NO, is likelier to hold codes."""
    is_clear = Seen.TRUE | Seen.FALSE in facts.seen or Seen.ABBREVIATED not in facts.seen
    return pa.bool_() if Seen.VALUE in facts.seen and is_clear else pa.string()


def _parse_truth(words: pa.Array, kind: pa.DataType) -> pa.Array:
    index = pc.index_in(pc.ascii_lower(words), pa.array(TRUTH_WORDS))
    if index.null_count > words.null_count:
        raise pa.ArrowInvalid("a value is neither true nor false")
    return pc.less(index, len(_TRUE))


TRUTHS = Family("(?i:true|false|t|f|yes|no)", _truth_facts, _truth_type, _parse_truth)
_TRUTH = Spelling("truth", TRUTHS, TRUTHS.common, lambda words: (words, Seen.NOTHING))


@cache
def spellings(decimal: str | None = None, date_format: str | None = None) -> dict[str, Spelling]:
    """The spellings that the options leave open, by name, the preferred first."""
    numbers = {None: (POINT, COMMA), ".": (POINT,), ",": (COMMA,)}[decimal]
    orders = () if date_format else (datetimes.DAY_FIRST, datetimes.MONTH_FIRST)
    given = (datetimes.spelling_of("format", datetimes.format_pattern(date_format)),) if date_format else ()
    every = (*given, *numbers, datetimes.YEAR_FIRST, *orders, *datetimes.NAMED_MONTHS, datetimes.TIME_OF_DAY, _TRUTH)
    return {spelling.name: spelling for spelling in every}


def family_of(kind: pa.DataType) -> Family:
    if is_number(kind):
        return NUMBERS
    return TRUTHS if kind == pa.bool_() else datetimes.TIMES if pa.types.is_time(kind) else datetimes.MOMENTS


@dataclass(frozen=True)
class Evidence:
    """What some values of a column show."""

    facts: Mapping[str, Facts]
    """For each spelling that all of them have, by name. With none, the column is text."""
    doubt: tuple[int, str] | None = None
    """A value whose meaning depends on the spelling, after the position of its chunk."""
    stray: str | None = None
    """A value that made text of what looks like a column of numbers or dates."""
    parsed: pa.Array | None = field(default=None, compare=False)
    """The values, if observing them took parsing them. Evidence that is combined has none."""

    def __and__(self, later: "Evidence") -> "Evidence":
        facts = {name: facts | later.facts[name] for name, facts in self.facts.items() if name in later.facts}
        return Evidence(facts, self.doubt or later.doubt, self.stray or later.stray)


def observe(values: pa.Array, candidates: Sequence[Spelling], position: int) -> Evidence:
    if not candidates or values.null_count == len(values):
        return Evidence({spelling.name: Facts() for spelling in candidates})
    if plain := _observe_plain(values, candidates):
        return plain
    distinct = values.unique().drop_null()
    texts = trimmed(distinct).drop_null()
    base = Facts(Seen.NOTHING if texts.equals(distinct) else Seen.REWRITTEN)
    if not len(texts):
        return Evidence({spelling.name: base for spelling in candidates})
    first = texts[0].as_py()
    found: dict[str, Facts] = {}
    doubt = None
    for family in dict.fromkeys(spelling.family for spelling in candidates):
        # Python's matcher rules out most spellings by one value, for less than it costs Arrow to compile a pattern.
        related = (spelling for spelling in candidates if spelling.family is family)
        if own := [each for each in related if _is_spelled(first, each)]:
            facts_by_name, value = _observe_family(texts, own)
            found |= {name: base | facts for name, facts in facts_by_name.items()}
            doubt = doubt or (None if value is None else (position, value))
    return Evidence(found, doubt, None if found else _stray(texts, candidates))


def _observe_plain(values: pa.Array, candidates: Sequence[Spelling]) -> Evidence | None:
    """Tell quickly what numbers and ISO dates in their plainest form show. Returns None for any other values."""
    present = values.drop_null() if values.null_count else values
    first = present[0].as_py()
    if moments := datetimes.plain_moments(values, first):
        facts = {spelling.name: moments[0] for spelling in candidates if spelling.family is datetimes.MOMENTS}
        return Evidence(facts, parsed=moments[1]) if facts else None
    if candidates[0].name == "format" or not _PLAIN_NUMBER.fullmatch(first) or not (numbers := plain_facts(present)):
        return None
    if Seen.FRACTION not in numbers.seen:
        return Evidence({spelling.name: numbers for spelling in candidates if spelling.family is NUMBERS})
    # A point before three digits may separate thousands.
    if candidates[0] is POINT and (numbers.scale != 3 or COMMA not in candidates):
        return Evidence({POINT.name: numbers | Facts(Seen.DECIMAL_MARK)})
    return None


def _is_spelled(text: str, spelling: Spelling) -> bool:
    """Whether a value has this spelling. Only common ones may lack a digit, which spares compiling long patterns."""
    if re.fullmatch(spelling.family.common, text, re.ASCII):
        return True
    return any(map(str.isdigit, text)) and bool(re.fullmatch(spelling.pattern, text, re.ASCII))


def _stray(texts: pa.Array, candidates: Sequence[Spelling]) -> str | None:
    sample: list[str] = texts[:20].to_pylist()
    if all(map(SHORT_DATE.fullmatch, sample)):
        return sample[0]
    if 2 * sum(map(is_amount, sample)) >= len(sample):
        return telling_amount(texts)
    if not any(text[-1].isdigit() for text in sample):
        return None
    for spelling in candidates:
        pattern = f"{spelling.family.common}|{spelling.pattern}"
        if 2 * sum(bool(re.fullmatch(pattern, text, re.ASCII)) for text in sample) > len(sample):
            return next(iter(texts.filter(pc.invert(matches(texts, pattern)))[:1].to_pylist()), None)
    return None


def _observe_family(texts: pa.Array, candidates: Sequence[Spelling]) -> tuple[dict[str, Facts], str | None]:
    family = candidates[0].family
    is_common = matches(texts, family.common)
    common, others = texts.filter(is_common), texts.filter(pc.invert(is_common))
    shared = _facts(family, common)
    if shared is None or not len(others):
        return {spelling.name: shared for spelling in candidates if shared}, None
    found, readings = {}, []
    for spelling in candidates:
        if matches(others[:64], spelling.pattern).false_count or matches(others, spelling.pattern).false_count:
            continue
        standard, seen = spelling.rewrite(others)
        if facts := _facts(family, standard):
            found[spelling.name] = shared | facts | Facts(seen if standard.equals(others) else seen | Seen.REWRITTEN)
            readings.append(standard)
    differing = others.filter(pc.not_equal(*readings[:2])) if len(readings) > 1 else []
    return found, differing[0].as_py() if len(differing) else None


def _facts(family: Family, texts: pa.Array) -> Facts | None:
    """Return the facts of some values; None if one has the form and yet is no value, as 30 February."""
    try:
        return family.facts(texts) if len(texts) else Facts()
    except pa.ArrowInvalid:
        return None


def trimmed(values: pa.Array) -> pa.Array:
    """Trim spaces, and make NULL of empty values, as outside text columns neither means anything."""
    bare = pc.utf8_trim_whitespace(values)
    return pc.if_else(pc.equal(bare, ""), None, bare)


def parse(values: pa.Array, spelling: Spelling, kind: pa.DataType) -> pa.Array:
    """Convert text to `kind`. Raises ArrowInvalid unless every value has this spelling, and `kind` holds it."""
    encoded = values.dictionary_encode()
    texts, family = trimmed(encoded.dictionary), spelling.family
    rare = None
    if pa.types.is_temporal(kind) and (is_rare := matches(texts, BEYOND_ISO)).true_count:
        rare, texts = cast_text(pc.if_else(is_rare, texts, None), kind), pc.if_else(is_rare, None, texts)
    is_other = pc.invert(matches(texts, family.common)).fill_null(False)
    if is_other.true_count and family is not TRUTHS:
        others = texts.filter(is_other)
        if matches(others, spelling.pattern).false_count:
            raise pa.ArrowInvalid("a value is spelled another way")
        texts = pc.replace_with_mask(texts, is_other, spelling.rewrite(others)[0])
    parsed = family.parse(texts, kind)
    return (parsed if rare is None else pc.coalesce(parsed, rare)).take(encoded.indices)


def first_misfit(values: pa.Array, convert: Callable[[pa.Array], object]) -> int:
    """Return the index of the first value at which `convert` fails."""

    def fails(last: int) -> bool:
        try:
            convert(values[: last + 1])
        except MISFITS:
            return True
        return False

    return bisect_left(range(len(values)), True, key=fails)


def of_family(candidates: Iterable[Spelling], kind: pa.DataType) -> list[Spelling]:
    return [spelling for spelling in candidates if spelling.family is family_of(kind)]


def cast_text(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Parse what only DuckDB spells, such as infinity, 24:00:00 or an interval. Raises ArrowInvalid."""
    import duckdb

    try:
        return through_duckdb("cast_to_type(v, model)", v=texts, model=pa.nulls(len(texts), kind)).cast(kind)
    except duckdb.Error as error:
        raise pa.ArrowInvalid(str(error)) from error
