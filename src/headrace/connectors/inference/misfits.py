"""Finds all the values of a column that a declared type cannot hold, however many there are."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.inference.facts import Spelling, matches
from headrace.connectors.inference.values import BEYOND_ISO, TRUTH_WORDS, TRUTHS, cast_text, trimmed


def misfits(values: pa.Array, spelling: Spelling, kind: pa.DataType) -> pa.Array:
    """Return the mask of the values at which `parse` fails."""
    distinct = values.unique().drop_null()
    texts, family = trimmed(distinct), spelling.family
    if family is TRUTHS:
        return pc.is_in(values, distinct.filter(pc.invert(matches(texts, f"(?i:{'|'.join(TRUTH_WORDS)})"))))
    is_common = matches(texts, family.common).fill_null(False)
    is_other = pc.and_not(matches(texts, spelling.pattern).fill_null(False), is_common)
    standard = pc.if_else(is_common, texts, None)
    if is_other.true_count:
        standard = pc.replace_with_mask(standard, is_other, spelling.rewrite(texts.filter(is_other))[0])
    standard = pc.if_else(_is_beyond(standard, kind), None, standard)
    fits = _converts(standard, lambda part: family.parse(part, kind))
    if pa.types.is_temporal(kind) and (is_rare := matches(texts, BEYOND_ISO)).true_count:
        fits = pc.or_(fits, _converts(pc.if_else(is_rare, texts, None), lambda part: cast_text(part, kind)))
    return pc.is_in(values, distinct.filter(pc.and_not(texts.is_valid(), fits)))


def _is_beyond(standard: pa.Array, kind: pa.DataType) -> pa.Array:
    """Tell most misfits by their size or their form, which is far faster than trying each."""
    if pa.types.is_date(kind):
        return pc.greater(pc.binary_length(standard), len("2000-01-01"))
    if pa.types.is_timestamp(kind) and not kind.tz:
        return pc.match_substring_regex(standard, ":.*[-+Z]")
    if pa.types.is_decimal(kind):
        scale, greatest = kind.scale, float(10 ** (kind.precision - kind.scale))
        least = -greatest
    elif pa.types.is_signed_integer(kind):
        scale, least, greatest = 0, -(2.0 ** (kind.bit_width - 1)), 2.0 ** (kind.bit_width - 1)
    elif pa.types.is_integer(kind):
        scale, least, greatest = 0, 0.0, 2.0**kind.bit_width
    else:
        return standard.is_null()
    numbers = standard.cast(pa.float64())
    is_outside = pc.or_(pc.less(numbers, least), pc.greater(numbers, greatest))
    return pc.or_(is_outside, matches(standard, rf"[-+]?\d*\.\d{{{scale},}}[1-9]0*"))


def _converts(texts: pa.Array, convert: Callable[[pa.Array], object]) -> pa.Array:
    """Return the mask of the values that `convert` takes. NULL is not one."""

    def masks(part: pa.Array) -> list[pa.Array]:
        try:
            convert(part)
        except pa.ArrowInvalid:
            half = len(part) // 2
            return masks(part[:half]) + masks(part[half:]) if half else [part.is_null()]
        return [part.is_valid()]

    is_valid = texts.is_valid()
    if not is_valid.true_count:
        return is_valid
    return pc.replace_with_mask(is_valid, is_valid, pa.concat_arrays(masks(texts.drop_null())))
