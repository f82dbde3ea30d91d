"""What all rules share: finding their columns, checking their keys and types, and spelling their constants."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Context, Decimal
from typing import TypeVar

from headrace.errors import NOWHERE, Code, Place, ProjectError, suggest
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries, listed
from headrace.spec.keys import check_known
from headrace.spec.model import Columns
from headrace.sql.quoting import fold, quote_name, quote_text

T = TypeVar("T", bound=Options)

TEXT = "VARCHAR"
ZONED = "TIMESTAMP WITH TIME ZONE"
FLOATS = ("FLOAT", "DOUBLE")
NO_TYPE = '"NULL"'
_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_WORDS = ("operation", "method", "mode", "unit", "on_unmapped", "algorithm", "serialization")


def find_column(name: str, names: Iterable[str] | None, place: Place = NOWHERE) -> str:
    """Return the rows' own spelling of a name. With None, their names are unknown."""
    found = name if names is None else next((known for known in names if fold(known) == fold(name)), None)
    if found is None:
        raise ProjectError(Code.UNKNOWN_COLUMN, f"There is no column '{name}' here.", suggest(name, names or ()), place)
    return found


def find_columns(
    wanted: Iterable[str], names: Collection[str] | None, skips_missing: bool, place: Place = NOWHERE
) -> list[str]:
    if skips_missing and names is not None:
        wanted = [name for name in wanted if fold(name) in map(fold, names)]
    return [find_column(name, names, place) for name in wanted]


def for_each_column(
    wanted: Iterable[str], skips_missing: bool, sql: Callable[[str, str], str]
) -> Callable[[Columns], dict[str, str]]:
    """Return the `compute` of a rule. `sql` takes a column's name and type, and gives its new value."""

    def compute(columns: Columns) -> dict[str, str]:
        computed = {}
        for name in find_columns(wanted, columns, skips_missing):
            kind = columns[name]
            # No row is read while a type is unknown. This stand-in uses the column, and shows nothing of it.
            computed[name] = sql(name, kind) if kind else "CASE WHEN {0} IS NULL THEN {0} END".format(quote_name(name))
        return computed

    return compute


def read_keys(model: type[T], entries: Entries, what: str) -> tuple[T, tuple[str, ...]]:
    """Return the keys of a rule, whose words may be in any case, and its `columns`."""
    given = {key: value for key, value in entries.items() if value is not None}
    given |= {key: given[key].strip().lower() for key in _WORDS if isinstance(given.get(key), str)}
    if "on_unmapped" in entries and entries["on_unmapped"] is None:
        given["on_unmapped"] = "null"  # In YAML, the word has no quotes.
    keys, columns = parse_options(model, given, what, entries.where), listed(given.get("columns"))
    if not (columns and all(columns)) or len(set(map(fold, columns))) < len(columns):
        message = f"The 'columns' of {what} must name columns, each once."
        raise ProjectError(Code.BAD_SETTING, message, "Write it as columns: [email].", entries.where("columns"))
    return keys, columns


def check_variant(entries: Entries, key: str, name: str, variants: Mapping[str, tuple[str | None, ...]]) -> None:
    """Check the keys of one operation or method. `variants` has the key that each needs, and those that it may have."""
    check_known(key, name, variants, entries.where(key))
    needed = variants[name][0]
    if needed and entries.get(needed) in (None, {}):
        raise ProjectError(Code.BAD_SETTING, f"The {key} {name} needs '{needed}'.", "Add it.", entries.where(key))
    for other in {other for own in variants.values() for other in own if other} - set(variants[name]):
        # A file that a program has written may have every key, with its default.
        if entries.get(other) not in (None, "", {}, 0, "*", "keep"):
            message = f"The {key} {name} takes no '{other}'."
            raise ProjectError(Code.UNKNOWN_KEY, message, "Remove it.", entries.where(other))


def wrong_type(what: str, needs: str, column: str, kind: str) -> ProjectError:
    message = f"{what} needs {needs}, and '{column}' is {kind}."
    return ProjectError(
        Code.BAD_SETTING, message, "Leave the column out, or give it another type as it is read: see `types`."
    )


def is_text(kind: str) -> bool:
    """Whether a type is text, or one that DataCoolie reads as text."""
    return kind in (TEXT, "UUID", "JSON", NO_TYPE) or (kind.startswith("ENUM(") and kind.endswith(")"))


def as_text(what: str, column: str, kind: str) -> str:
    """Return SQL for a column that has to be text."""
    if not is_text(kind):
        raise wrong_type(what, "text", column, kind)
    return quote_name(column) if kind == TEXT else f"CAST({quote_name(column)} AS {TEXT})"


def integer_range(kind: str) -> range | None:
    if (bits := _BITS.get(kind.removeprefix("U"))) is None:
        return None
    return range(2**bits) if kind.startswith("U") else range(-(2 ** (bits - 1)), 2 ** (bits - 1))


def decimal_digits(kind: str) -> tuple[int, int] | None:
    found = re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", kind)
    return (int(found[1]), int(found[2])) if found else None


def is_timestamp(kind: str) -> bool:
    return bool(re.fullmatch(r"TIMESTAMP[\w ]*", kind))


def text_sql(text: str) -> str:
    """Return a constant. SQL's own quotes cannot hold a NUL."""
    parts = " || chr(0) || ".join(map(quote_text, text.split("\0")))
    return f"({parts})" if "\0" in text else parts


def is_only_text(value: object) -> bool:
    """Whether a rule's `value` is text that spells no date or time."""
    return isinstance(value, str) and not re.match("[0-9]{4}-[0-9]{2}-", value)


def with_constant(value: object, column: str, kind: str) -> tuple[str, str]:
    """Return SQL for a column, and for a rule's `value` in that column's type, which must hold it exactly."""
    if is_text(kind) and isinstance(value, str):
        return as_text("", column, kind), text_sql(value)
    if kind == NO_TYPE:
        kind = {bool: "BOOLEAN", int: "BIGINT"}.get(type(value), "DOUBLE")
    with suppress(ValueError, ArithmeticError):
        if (text := _spelled(value, kind)) is not None:
            return quote_name(column), f"CAST({quote_text(text)} AS {kind})"
    hint = "Give a value of that type. A date or a time is ISO text, with an offset only if the column has a zone."
    raise ProjectError(Code.BAD_SETTING, f"The value {value!r} does not fit '{column}', which is {kind}.", hint)


def _spelled(value: object, kind: str) -> str | None:
    if isinstance(value, bool):
        return str(value) if kind == "BOOLEAN" else None
    if (whole := integer_range(kind)) is not None:
        return str(value) if isinstance(value, int) and value in whole else None
    if kind in FLOATS and isinstance(value, int | float):
        return repr(float(value)) if math.isfinite(value) and (kind == "DOUBLE" or abs(value) < 3.4e38) else None
    if (digits := decimal_digits(kind)) and isinstance(value, int | float | str):
        number = Decimal(str(value))
        fitted = number.quantize(Decimal(1).scaleb(-digits[1]), context=Context(digits[0]))
        return f"{fitted:f}" if fitted == number else None
    if kind == "DATE" and isinstance(value, str):
        return date.fromisoformat(value).isoformat()
    if is_timestamp(kind) and isinstance(value, str):
        moment = datetime.fromisoformat(value)
        return moment.isoformat() if (moment.tzinfo is not None) == (kind == ZONED) else None
    return None
