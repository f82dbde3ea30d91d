"""Dates, timestamps and times of day as people spell them."""

import re
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.inference.facts import (
    Facts,
    Family,
    Seen,
    Spelling,
    extremes,
    joined,
    longest,
    matches,
    noting,
)
from headrace.errors import Code, ProjectError

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH_NAME = (
    r"(?P<name>(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?))"
)
_DIRECTIVES = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<short_year>\d\d)",
    "m": r"(?P<month>\d\d?)",
    "b": _MONTH_NAME,
    "B": _MONTH_NAME,
    "d": r"(?P<day>\d\d?)",
    "H": r"(?P<hour>\d\d?)",
    "I": r"(?P<hour>\d\d?)",
    "M": r"(?P<minute>\d\d)",
    "S": r"(?P<second>\d\d)",
    "f": r"(?P<fraction>\d{1,9})",
    "p": r"(?P<half>[AaPp][Mm])",
    "z": r"(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)",
    "%": "%",
}
_Y, _M, _D = (_DIRECTIVES[letter] for letter in "Ymd")
_CLOCK = "{H}:{M}(?::{S}(?:[.,]{f})?)?(?:[ \u202f]?{p})?".format_map(_DIRECTIVES)
_ANY_TIME = f"(?:(?:T|,? +){_CLOCK}(?: ?{_DIRECTIVES['z']})?)?"
_ISO_CLOCK = r"\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?"
_ZONE_AT_END = r":\d\d(?:\.\d+)?(?:Z|[-+]\d\d(?::?\d\d)?)$"
_EPOCH = "1970-01-01 "
_PLAIN = re.compile(r"\d{4}-\d\d-\d\d(?P<clock>[ T][\d:.]+(?P<zone>[-+Z].*)?)?")
_USUAL_MOMENT = r"(?:1[7-9]|2[01])\d\d-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?"
_ZONE = r"(?:Z|[-+]\d\d(?::?\d\d)?)"
_YEAR_1, _YEAR_1678, _YEAR_2262 = ((date(year, 1, 1) - date(1970, 1, 1)).days for year in (1, 1678, 2262))


def format_pattern(date_format: str) -> str:
    """A pattern for a `strptime` format. A format of a date alone also takes a time after it."""
    letters = re.findall("%(.?)", date_format)
    parts = [{"y": "Y", "b": "m", "B": "m", "I": "H"}.get(letter, letter) for letter in letters if letter != "%"]
    if not set(letters) <= set(_DIRECTIVES) or not set("Ymd") <= set(parts) or len(set(parts)) < len(parts):
        hint = f"Give year, month and day once each, as in %d/%m/%Y, with these codes: %{' %'.join(_DIRECTIVES)}."
        raise ProjectError(Code.BAD_SETTING, f"'{date_format}' is not a `date_format`.", hint)
    pattern = re.sub("(?s)%(.)|.", lambda part: _DIRECTIVES[part[1]] if part[1] else re.escape(part[0]), date_format)
    # With nothing between them, only their widths tell the numbers apart.
    pattern = pattern.replace(r"\d\d?)", r"\d\d)") if re.search("%[Yymd]%[Yymd]", date_format) else pattern
    return pattern + _ANY_TIME if len(parts) == 3 else pattern


def spelling_of(name: str, pattern: str, family: Family | None = None) -> Spelling:
    return Spelling(name, family or MOMENTS, pattern, partial(_rewrite, pattern))


def _rewrite(pattern: str, texts: pa.Array) -> tuple[pa.Array, Seen]:
    """Rewrite values that match the pattern in ISO 8601."""
    found = pc.extract_regex(texts, rf"\A(?:{pattern})\z")
    parts = dict(zip(found.type.names, found.flatten(), strict=True))
    if "day" not in parts:
        return _clock(parts), Seen.NOTHING
    if "short_year" in parts:
        parts["year"] = joined(pc.if_else(pc.less(parts["short_year"], "69"), "20", "19"), parts["short_year"])
    if "name" in parts:
        index = pc.index_in(pc.utf8_slice_codeunits(pc.ascii_lower(parts["name"]), 0, 3), pa.array(_MONTHS))
        parts["month"] = pc.add(index, 1).cast(pa.string())
    day = joined(parts["year"], "-", _two(parts["month"]), "-", _two(parts["day"]))
    if "hour" not in parts or not longest(parts["hour"]):
        return day, Seen.NOTHING
    zone = pc.replace_substring_regex(parts["zone"], "UTC|GMT", "Z") if "zone" in parts else ""
    return pc.if_else(pc.equal(parts["hour"], ""), day, joined(day, " ", _clock(parts), zone)), Seen.NOTHING


def _clock(parts: dict[str, pa.Array]) -> pa.Array:
    hour = _two(parts["hour"])
    if "half" in parts and longest(parts["half"]):
        hours, half = hour.cast(pa.int32()), pc.ascii_lower(parts["half"])
        is_noon_or_later = pc.greater_equal(hours, 12)
        hours = pc.if_else(pc.and_not(pc.equal(half, "pm"), is_noon_or_later), pc.add(hours, 12), hours)
        hour = _two(pc.if_else(pc.and_(pc.equal(half, "am"), pc.equal(hours, 12)), 0, hours).cast(pa.string()))
    minute, second = (_two(parts[name]) if name in parts else "00" for name in ("minute", "second"))
    return pc.ascii_rtrim(joined(hour, ":", minute, ":", second, ".", parts.get("fraction", "")), ".")


def _two(digits: pa.Array) -> pa.Array:
    return pc.ascii_lpad(digits, 2, "0")


def plain_moments(texts: pa.Array, first: str) -> tuple[Facts, pa.Array] | None:
    """Return the facts and the values of ISO dates, or of timestamps that are all like the `first`; else None."""
    if not (form := _PLAIN.fullmatch(first)):
        return None
    seen = Seen.VALUE | (Seen.ZONE if form["zone"] else Seen.NO_ZONE)
    if form["clock"]:
        # Of timestamps, unlike dates, Arrow parses more than the standard form.
        if matches(texts, _USUAL_MOMENT + (_ZONE if form["zone"] else "")).false_count:
            return None
        seen |= Seen.CLOCK
    elif longest(texts) > len(first):
        return None
    try:
        values = texts.cast(_type_of(Facts(seen)))
    except pa.ArrowInvalid:
        return None
    if not form["clock"]:
        least, greatest = extremes(values.view(pa.int32()))
        if least < _YEAR_1:
            return None
        if least < _YEAR_1678 or greatest >= _YEAR_2262:
            seen |= Seen.BEYOND_NANOSECONDS
    return Facts(seen), values


def _facts(texts: pa.Array) -> Facts:
    width = longest(texts)
    seen = Seen.VALUE | Seen.NO_ZONE
    if width > len("2000-01-01"):
        is_zoned = pc.match_substring_regex(texts, _ZONE_AT_END)
        seen = Seen.VALUE | Seen.CLOCK | noting(Seen.ZONE, is_zoned) | noting(Seen.NO_ZONE, pc.invert(is_zoned))
    if width > len("2000-01-01 00:00:00.000000"):
        seen |= noting(Seen.NANOSECONDS, pc.match_substring_regex(texts, r"\.\d{7}"))
    first, last = pc.min_max(texts).as_py().values()
    if first < "0001":
        raise pa.ArrowInvalid("there is no year 0")
    facts = Facts(seen | Seen.BEYOND_NANOSECONDS if first < "1678" or last >= "2262" else seen)
    texts.cast(_type_of(facts))
    return facts


def _type_of(facts: Facts) -> pa.DataType:
    seen = facts.seen
    if Seen.VALUE not in seen or Seen.ZONE | Seen.NO_ZONE in seen or Seen.NANOSECONDS | Seen.BEYOND_NANOSECONDS in seen:
        return pa.string()
    if Seen.CLOCK not in seen:
        return pa.date32()
    return pa.timestamp("ns" if Seen.NANOSECONDS in seen else "us", "UTC" if Seen.ZONE in seen else None)


def _parse(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return texts.cast(kind)
    except pa.ArrowInvalid:
        if not getattr(kind, "tz", None):
            raise
        # In a column that is declared to have a zone, a value without one is in UTC.
        is_zoned = pc.match_substring_regex(texts, _ZONE_AT_END)
        local = pc.if_else(is_zoned, None, texts).cast(pa.timestamp(kind.unit)).cast(kind)
        return pc.coalesce(local, pc.if_else(is_zoned, texts, None).cast(kind))


def _time_facts(texts: pa.Array) -> Facts:
    return _facts(joined(_EPOCH, texts))


def _time_type(facts: Facts) -> pa.DataType:
    return pa.time64("ns" if Seen.NANOSECONDS in facts.seen else "us") if Seen.VALUE in facts.seen else pa.string()


def _parse_time(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    return joined(_EPOCH, texts).cast(pa.timestamp(kind.unit)).view(kind)


MOMENTS = Family(rf"\d{{4}}-\d\d-\d\d(?:[ T]{_ISO_CLOCK}(?:Z|[-+]\d\d(?::?\d\d)?)?)?", _facts, _type_of, _parse)
TIMES = Family(_ISO_CLOCK, _time_facts, _time_type, _parse_time)

YEAR_FIRST = spelling_of("year first", f"{_Y}[-/.]{_M}[-/.]{_D}{_ANY_TIME}")
DAY_FIRST = spelling_of("day first", f"{_D}[-/.] ?{_M}[-/.] ?{_Y}{_ANY_TIME}")
MONTH_FIRST = spelling_of("month first", f"{_M}[-/.] ?{_D}[-/.] ?{_Y}{_ANY_TIME}")
NAMED_MONTHS = (
    spelling_of("day and name", rf"{_D}(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH_NAME}\.?,?[-/ ]?{_Y}{_ANY_TIME}"),
    spelling_of("name and day", rf"{_MONTH_NAME}\.?[-/ ]{_D}(?:st|nd|rd|th)?,?[-/ ]{_Y}{_ANY_TIME}"),
)
TIME_OF_DAY = spelling_of("time", _CLOCK, TIMES)
