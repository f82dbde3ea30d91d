"""A value rule, which cleans the values of some columns."""

import re
from functools import partial
from typing import Annotated, Any, Literal

import duckdb
from msgspec import Meta

from headrace.errors import Code, Place, ProjectError
from headrace.options import Options
from headrace.spec.documents import Entries
from headrace.spec.model import ColumnRule
from headrace.spec.rules.columns import (
    as_text,
    check_variant,
    for_each_column,
    is_only_text,
    read_keys,
    text_sql,
    with_constant,
)
from headrace.sql.database import cursor

_OPERATIONS: dict[str, tuple[str | None, ...]] = {
    "trim": (None,),
    "case": ("mode",),
    "regex_replace": ("pattern", "replacement"),
    "empty_to_null": (None,),
    "fill_null": ("value",),
    "map": ("mapping", "on_unmapped"),
}
_DEFAULT_ORDER = 100

_ESCAPE = r"\\[nrtf.^$*+?{}\[\]\\|()-]"
_CLASS = rf"\[\^?\]?(?:{_ESCAPE}|\[:\^?[a-z]+:\]|(?!&&|--|~~)[^\\\[\]])*\]"
_PORTABLE = rf"(?:{_ESCAPE}|{_CLASS}|\(\?:|\((?!\?)|\{{[0-9]+(?:,[0-9]*)?\}}|[^\\\[({{])*"
"""The start of a pattern that means the same in DuckDB, Polars and Spark."""


class ValueRuleKeys(Options, frozen=True, kw_only=True):
    operation: str
    columns: str | list[str]
    order: Annotated[int, Meta(ge=0)] = _DEFAULT_ORDER
    mode: Literal["lower", "upper"] | None = None
    pattern: str = ""
    replacement: str = ""
    value: Any = None
    mapping: dict[str, str] | None = None
    on_unmapped: Literal["keep", "null"] = "keep"


def order_of(entries: Entries) -> int:
    """Return a rule's place in the order. One that is not valid is reported when the rule is read."""
    order = str(entries.get("order"))
    return int(order) if order.isdecimal() else _DEFAULT_ORDER


def read_value_rule(entries: Entries, skips_missing: bool) -> ColumnRule:
    entries.keep_spelling("pattern", "replacement")
    if isinstance(mapping := entries.get("mapping"), Entries):
        mapping.keep_spelling(*mapping)
    keys, columns = read_keys(ValueRuleKeys, entries, "a value rule")
    check_variant(entries, "operation", keys.operation, _OPERATIONS)
    if keys.pattern:
        _check_pattern(keys.pattern, entries.where("pattern"))
    compute = for_each_column(columns, skips_missing, partial(_sql, keys))
    needs_text = keys.operation != "fill_null" or is_only_text(keys.value)
    return ColumnRule(entries.place, columns, compute, needs_text=needs_text)


def _sql(keys: ValueRuleKeys, column: str, kind: str) -> str:
    if keys.operation == "fill_null":
        return "coalesce({}, {})".format(*with_constant(keys.value, column, kind))
    text = as_text(f"The operation {keys.operation}", column, kind)
    match keys.operation:
        case "trim":
            return f"trim({text}, ' ')"
        case "case":
            return f"full_{keys.mode}({text})"
        case "empty_to_null":
            return f"nullif({text}, '')"
        case "regex_replace":
            replacement = keys.replacement.replace("\\", "\\\\")
            return f"regexp_replace({text}, {text_sql(keys.pattern)}, {text_sql(replacement)}, 'g')"
    cases = " ".join(f"WHEN {text} = {text_sql(old)} THEN {text_sql(new)}" for old, new in (keys.mapping or {}).items())
    return f"CASE {cases} ELSE {text} END" if keys.on_unmapped == "keep" else f"CASE {cases} END"


def _check_pattern(pattern: str, place: Place) -> None:
    if rest := re.sub(_PORTABLE, "", pattern, count=1):
        message = f"The pattern '{pattern}' is not portable, from '{rest[:12]}' on."
        hint = r"Write \d as [0-9], and a literal [ or { as \[ or \{. Look-around, flags and \1 are not supported."
        raise ProjectError(Code.BAD_SETTING, message, hint, place)
    try:
        with cursor() as connection:
            connection.execute(f"SELECT regexp_matches('', {text_sql(pattern)})")
    except duckdb.Error as error:
        message = f"The pattern '{pattern}' is not valid: {str(error).splitlines()[0].partition(': ')[2]}."
        raise ProjectError(Code.BAD_SETTING, message, "Correct it.", place) from error
