"""Numbers as people spell them, and the type that keeps every digit."""

import decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.datafiles.types import MOST_DIGITS
from headrace.connectors.inference.facts import (
    Facts,
    Family,
    Seen,
    Spelling,
    bytes_of,
    extremes,
    first_bytes,
    matches,
    noting,
)

EXACT_DIGITS = 15
"""A double keeps this many digits of any number."""
_EXPONENT = r"(?:[eE][-+]?\d{1,4})?"
_NOT_FINITE = r"-?(?i:nan|inf|infinity)"
_GROUP_MARKS = " '’\u00a0\u202f"
_ZERO, _ONE, _FIRST_DIGIT = pa.scalar(0, pa.int32()), pa.scalar(1, pa.int32()), pa.scalar(ord("0"), pa.uint8())


def plain_facts(texts: pa.Array) -> Facts | None:
    """Return the facts of values that are digits with at most a minus sign and a point, and else None.

    No value may be NULL. It counts the bytes that are no digits, which is many times faster than a pattern.
    """
    data = bytes_of(texts)
    least, greatest = extremes(data) if len(data) else (0, 0)
    if least < ord("-") or greatest > ord("9"):
        return None
    digits = whole = length = pc.binary_length(texts)
    if extremes(length)[0] == 0:
        return None
    firsts = first_bytes(texts)
    is_code, scale, points, signs = pc.equal(firsts, _FIRST_DIGIT), 0, 0, 0
    if least < ord("0"):
        point = pc.find_substring(texts, ".")
        has_point = pc.greater_equal(point, _ZERO)
        if points := has_point.true_count:
            is_in_all = points == len(texts)
            whole = point if is_in_all else pc.if_else(has_point, point, length)
            digits = pc.subtract(length, _ONE if is_in_all else has_point.cast(pa.int32()))
            scale = extremes(pc.subtract(digits, whole))[1]
    if least == ord("-"):
        is_negative = pc.starts_with(texts, "-")
        signs, width = is_negative.true_count, is_negative.cast(pa.int32())
        digits, whole = pc.subtract(digits, width), pc.subtract(whole, width)
        is_code = pc.or_(is_code, pc.starts_with(texts, "-0"))
    others = pc.less(data, _FIRST_DIGIT).true_count if least < ord("0") else 0
    if others != points + signs or (others and extremes(digits)[0] == 0):
        return None
    seen = Seen.VALUE | Seen.FRACTION if points else Seen.VALUE
    if is_code.true_count:
        seen |= noting(Seen.CODE, pc.and_(is_code, pc.greater(whole, _ONE)))
    facts = Facts(seen, extremes(whole)[1], scale)
    if facts.whole_digits + scale > EXACT_DIGITS:
        is_long = pc.greater(pc.binary_length(pc.ascii_ltrim(texts, "-")), EXACT_DIGITS)
        facts |= Facts(_beyond(texts.filter(is_long).unique(), facts))
    return facts


def _is_plain(texts: pa.Array) -> pa.Array:
    return pc.ascii_is_decimal(pc.replace_substring(pc.ascii_ltrim(texts, "-"), ".", "", max_replacements=1))


def _facts(texts: pa.Array) -> Facts:
    bare, is_plain = pc.ascii_ltrim(texts, "-"), _is_plain(texts)
    facts = _digit_facts(bare.filter(is_plain), 0)
    if is_plain.false_count:
        facts |= _other_facts(bare.filter(pc.invert(is_plain)))
    if facts.whole_digits + facts.scale > EXACT_DIGITS:
        is_long = pc.or_(pc.invert(is_plain), pc.greater(pc.binary_length(bare), EXACT_DIGITS))
        facts |= Facts(_beyond(texts.filter(is_long), facts))
    return facts


def _other_facts(others: pa.Array) -> Facts:
    """Return the facts of numbers with a plus sign or an exponent, and of those that are not finite."""
    is_special = matches(others, _NOT_FINITE)
    seen = noting(Seen.NOT_FINITE | Seen.FRACTION, is_special) | noting(Seen.CODE, pc.starts_with(others, "+"))
    parts = pc.extract_regex(others.filter(pc.invert(is_special)), r"\+?(?P<digits>[\d.]+)[eE]?\+?(?P<power>-?\d*)")
    powers = pc.utf8_lpad(parts.field("power"), 1, "0").cast(pa.int32())
    seen |= noting(Seen.FRACTION, pc.not_equal(parts.field("power"), ""))
    return Facts(seen) | _digit_facts(parts.field("digits"), powers)


def _digit_facts(digits: pa.Array, powers: pa.Array | int) -> Facts:
    if not len(digits):
        return Facts()
    length, point = pc.binary_length(digits), pc.find_substring(digits, ".")
    has_point = pc.greater_equal(point, 0)
    whole = pc.if_else(has_point, point, length)
    is_code = pc.and_(pc.starts_with(digits, "0"), pc.greater(whole, 1))
    return Facts(
        Seen.VALUE | noting(Seen.FRACTION, has_point) | noting(Seen.CODE, is_code),
        max(0, pc.max(pc.add(whole, powers)).as_py()),
        max(0, pc.max(pc.subtract(pc.max_element_wise(pc.subtract(pc.subtract(length, whole), 1), 0), powers)).as_py()),
    )


def _beyond(texts: pa.Array, facts: Facts) -> Seen:
    """Find out whether an integer or a double is too small. A double must give the same digits again."""
    again = texts.cast(pa.float64()).cast(pa.string())
    differs = pc.not_equal(texts, again)
    changed = pc.not_equal(_significant(texts.filter(differs)), _significant(again.filter(differs)))
    seen = noting(Seen.BEYOND_DOUBLE, changed)
    if facts.whole_digits > 18 and not facts.seen & (Seen.FRACTION | Seen.CODE):
        try:
            texts.cast(pa.int64())
        except pa.ArrowInvalid:
            return seen | Seen.BEYOND_INTEGER
    return seen


def _significant(texts: pa.Array) -> pa.Array:
    return pc.ascii_trim(pc.replace_substring_regex(texts, r"[eE].*|\D", ""), "0")


def _type_of(facts: Facts) -> pa.DataType:
    seen = facts.seen
    if Seen.CODE in seen or Seen.VALUE not in seen:
        return pa.string()
    if not seen & (Seen.FRACTION | Seen.BEYOND_INTEGER):
        return pa.int64()
    if Seen.FRACTION in seen and Seen.BEYOND_DOUBLE not in seen:
        return pa.float64()
    if Seen.NOT_FINITE in seen or facts.whole_digits + facts.scale > MOST_DIGITS:
        return pa.string()
    return pa.decimal128(MOST_DIGITS, facts.scale)


def _parse(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(kind):
        return _parse_decimal(texts, kind)
    try:
        values = texts.cast(kind)
    except pa.ArrowInvalid:
        if not pa.types.is_integer(kind):
            raise
        # A declared integer may be written +7, 7.0 or 7e3.
        return _parse_decimal(texts, pa.decimal128(MOST_DIGITS, 0)).cast(kind)
    is_infinite = pc.is_inf(values) if pa.types.is_floating(kind) else None
    if is_infinite and is_infinite.true_count and matches(texts.filter(is_infinite), _NOT_FINITE).false_count:
        raise pa.ArrowInvalid("the number is too large")
    return values


def _parse_decimal(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Parse decimals exactly. Python takes any that may pass 38 digits once scaled, where Arrow wraps around."""
    is_long = pc.greater(pc.binary_length(texts), MOST_DIGITS - kind.scale)
    is_risky = pc.or_(is_long, pc.invert(_is_plain(texts))).fill_null(False)
    values = pc.if_else(is_risky, None, texts).cast(kind)
    if not is_risky.true_count:
        return values
    exact = decimal.Context(prec=kind.precision, traps=[decimal.Inexact, decimal.InvalidOperation])
    step = decimal.Decimal(1).scaleb(-kind.scale)
    try:
        numbers = [exact.quantize(decimal.Decimal(text), step) for text in texts.filter(is_risky).to_pylist()]
    except ArithmeticError as error:
        raise pa.ArrowInvalid("the number has too many digits") from error
    if not all(number.is_finite() for number in numbers):
        raise pa.ArrowInvalid("a decimal cannot be NaN")
    return pc.replace_with_mask(values, is_risky, pa.array(numbers, kind))


def _rewrite(mark: str, group: str, texts: pa.Array) -> tuple[pa.Array, Seen]:
    seen = noting(Seen.DECIMAL_MARK, pc.match_substring(texts, mark))
    if pc.match_substring_regex(texts, f"[{group}{_GROUP_MARKS}]").true_count:
        seen |= noting(Seen.DOUBTFUL, pc.match_substring_regex(texts, r"[ .]" if group == "." else " "))
        texts = pc.replace_substring_regex(texts, f"[{group}{_GROUP_MARKS}]", "")
    if pc.match_substring_regex(texts, "^[(\u2212]|-$").true_count:
        seen |= noting(Seen.DOUBTFUL, pc.match_substring_regex(texts, r"^\(|-$"))
        texts = pc.replace_substring_regex(texts, "^\u2212(.*)|^\\((.*)\\)|(.*)-$", r"-\1\2\3")
    return texts if mark == "." else pc.replace_substring(texts, mark, "."), seen


def _spelling(name: str, mark: str, group: str) -> Spelling:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_GROUP_MARKS}]\d{{3}})+)"
    amount = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)"
    pattern = f"[-+\u2212]?{amount}{_EXPONENT}|[(]{amount}[)]|{amount}-"
    return Spelling(name, NUMBERS, pattern, partial(_rewrite, mark, group))


NUMBERS = Family(rf"[-+]?\d+{_EXPONENT}|{_NOT_FINITE}", _facts, _type_of, _parse)
POINT = _spelling("point", ".", ",")
COMMA = _spelling("comma", ",", ".")
