"""A masking rule, which hides all or part of the values of some columns. NULL stays NULL."""

from decimal import Decimal
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta

from headrace.errors import Code, ProjectError
from headrace.options import Options
from headrace.spec.documents import Entries
from headrace.spec.model import ColumnRule
from headrace.spec.rules.columns import (
    FLOATS,
    NO_TYPE,
    as_text,
    check_variant,
    decimal_digits,
    for_each_column,
    integer_range,
    is_only_text,
    is_timestamp,
    read_keys,
    text_sql,
    with_constant,
    wrong_type,
)
from headrace.sql.quoting import quote_name, typed_null

_METHODS: dict[str, tuple[str | None, ...]] = {
    "redact": ("value",),
    "nullify": (None,),
    "partial": (None, "keep_start", "keep_end", "mask_char"),
    "numeric_bucket": ("bucket_size",),
    "date_truncate": ("unit",),
}
_Length = Annotated[int, Meta(ge=0, lt=2**30)]


class MaskKeys(Options, frozen=True, kw_only=True):
    method: str
    columns: str | list[str]
    value: Any = None
    keep_start: _Length = 0
    keep_end: _Length = 0
    mask_char: Annotated[str, Meta(min_length=1, max_length=1)] = "*"
    bucket_size: Annotated[float, Meta(gt=0, lt=1e30)] | None = None
    unit: Literal["year", "month", "day", "hour"] | None = None


def read_mask(entries: Entries, skips_missing: bool) -> ColumnRule:
    entries.keep_spelling("mask_char")
    keys, columns = read_keys(MaskKeys, entries, "a masking rule")
    check_variant(entries, "method", keys.method, _METHODS)
    compute = for_each_column(columns, skips_missing, partial(_sql, keys))
    return ColumnRule(entries.place, columns, compute, needs_text=keys.method == "partial" or is_only_text(keys.value))


def _sql(keys: MaskKeys, column: str, kind: str) -> str:
    if keys.method == "nullify" or kind == NO_TYPE:
        return typed_null(kind)
    if keys.method == "redact":
        return "CASE WHEN {} IS NOT NULL THEN {} END".format(*with_constant(keys.value, column, kind))
    if keys.method == "partial":
        return _partial(keys, as_text("The method partial", column, kind))
    if keys.method == "numeric_bucket":
        return _bucket(keys.bucket_size or 1, column, kind)
    if not (is_timestamp(kind) or (kind == "DATE" and keys.unit != "hour")):
        needs = "a timestamp" if keys.unit == "hour" else "a date or a timestamp"
        raise wrong_type(f"date_truncate by {keys.unit}", needs, column, kind)
    value = quote_name(column)
    if kind == "TIMESTAMP_NS":
        # DuckDB would first round it to microseconds, and so perhaps into the next year.
        value = f"make_timestamp_ns(epoch_ns({value}) - (epoch_ns({value}) % 1000 + 1000) % 1000)"
    return f"CAST(date_trunc('{keys.unit}', {value}) AS {kind})"


def _partial(keys: MaskKeys, text: str) -> str:
    mask = text_sql(keys.mask_char)
    kept = f"left({text}, {keys.keep_start}) || {mask} || right({text}, {keys.keep_end})"
    is_short = f"length({text}) <= {keys.keep_start + keys.keep_end}"
    return f"CASE WHEN {text} = '' THEN '' WHEN {is_short} THEN {mask} ELSE {kept} END"


def _bucket(size: float, column: str, kind: str) -> str:
    """Return the greatest multiple of `size` that is not above the value. Integers and decimals are exact."""
    value = quote_name(column)
    if kind in FLOATS:
        # Either quotient may fall just short of a whole number, as 0.3 / 0.1 and 49 * (1 / 49) do.
        step, inverse = (f"CAST('{number!r}' AS {kind})" for number in (size, 1 / size))
        return f"floor(greatest({value} / {step}, {value} * {inverse})) * {step}"
    digits, exact = decimal_digits(kind), Decimal(repr(size)).normalize()
    if digits is None and integer_range(kind) is None:
        raise wrong_type("The method numeric_bucket", "a number", column, kind)
    if (scale := max(-int(exact.as_tuple().exponent), digits[1] if digits else 0)) + max(exact.adjusted(), 0) >= 37:
        message = f"The bucket size {size} has too many digits for '{column}', which is {kind}."
        raise ProjectError(Code.BAD_SETTING, message, "Choose a rounder size.")
    wide, step = f"CAST({value} AS DECIMAL(38,{scale}))", f"CAST('{exact:f}' AS DECIMAL(38,{scale}))"
    floor = f"({wide} - ({wide} % {step} + {step}) % {step})"
    if scale and not digits:
        floor = f"CASE WHEN {value} < 0 THEN ceil{floor} ELSE floor{floor} END"
    return f"CAST({floor} AS {kind})"
