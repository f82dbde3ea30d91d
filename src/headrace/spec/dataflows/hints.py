"""A schema hint, as a cast, and what it asks of a reader that detects types."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import duckdb

from headrace.classes import dataclass
from headrace.errors import Code, Diagnostic, Diagnostics, Place, ProjectError, located, suggest, tuning_notice, warning
from headrace.options import Options, parse_options
from headrace.spec.dataflows.hint_types import INSTANT, TypeSystem
from headrace.spec.dataflows.steps import TransformStep, outputs_with
from headrace.spec.documents import Entries
from headrace.spec.model import Columns
from headrace.spec.rules.columns import ZONED, is_timestamp
from headrace.sql.database import cursor
from headrace.sql.quoting import fold, quote_name, quote_text

_LETTERS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"}
_LETTERS |= {"HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M", "ss": "%S", "SSS": "%g", "SSSSSS": "%f"}
_LETTERS |= {"a": "%p", "XXX": "%z", "XX": "%z", "X": "%z", "Z": "%z"}


class HintKeys(Options, frozen=True, kw_only=True):
    column_name: str
    data_type: str
    precision: int | None = None
    scale: int | None = None
    format: str | None = None
    is_active: bool = True
    default_value: Any = None
    ordinal_position: int | None = None


@dataclass(frozen=True)
class SchemaHint:
    """The type that a column is cast to."""

    column: str
    type: str
    format: str | None
    """As `strptime` takes it."""
    place: Place
    is_instant: bool
    """As that of a `HintType`."""

    @property
    def reader_format(self) -> str | None:
        """As `date_format` takes it. None for ISO 8601, which needs none and sorts as text too."""
        is_iso = re.fullmatch("%Y-%m-%d([ T]%H:%M.*)?", self.format or "")
        return self.format.replace("%g", "%f") if self.format and not is_iso else None

    @property
    def sql(self) -> str:
        value = quote_name(self.column)
        if self.format:
            text = f"CAST({value} AS VARCHAR)"
            is_time = f"typeof({value}) = 'DATE' OR typeof({value}) LIKE 'TIMESTAMP%'"
            parsed = f"strptime({text}, {quote_text(self.format)})"
            value = f"CASE WHEN {is_time} THEN CAST({text} AS TIMESTAMPTZ) ELSE {parsed} END"
        elif self.type == "TIMESTAMP":
            # A plain cast of text would drop its offset instead of applying it.
            value = f"CAST({value} AS TIMESTAMPTZ)"
        return f"CAST({value} AS {self.type})"


def read_hints(declared: Iterable[Entries], system: TypeSystem, problems: Diagnostics) -> list[SchemaHint]:
    """Return the active hints. Errors, warnings and notices go to `problems`."""
    hints: dict[str, SchemaHint] = {}
    for entries in declared:
        with problems.collect(entries.place):
            entries.keep_spelling("column_name")
            # A table of hints has empty cells.
            given = {key: value for key, value in entries.items() if value not in (None, "")}
            keys = parse_options(HintKeys, given, "a schema hint", entries.where)
            if not keys.is_active:
                continue
            if fold(keys.column_name) in hints:
                raise ProjectError(Code.DUPLICATE_COLUMN, f"'{keys.column_name}' has two hints.", "Keep one.")
            with located(entries.where("data_type")):
                kind = system.type_of(keys.data_type, keys.precision, keys.scale)
            has_format = keys.format and kind.sql in ("DATE", "TIMESTAMP", INSTANT)
            pattern = _strptime(keys.format or "", entries.where("format")) if has_format else None
            hint = SchemaHint(keys.column_name, kind.sql, pattern, entries.place, kind.is_instant)
            hints[fold(hint.column)] = hint
            problems += _unused_keys(keys, hint, entries)
    return list(hints.values())


def _unused_keys(keys: HintKeys, hint: SchemaHint, entries: Entries) -> Iterator[Diagnostic]:
    has_digits = hint.type.startswith("DECIMAL")
    for key, is_used in {"precision": has_digits, "scale": has_digits, "format": hint.format}.items():
        if getattr(keys, key) and not is_used:
            message = f"'{key}' has no effect on the type {keys.data_type}."
            yield warning(Code.NO_EFFECT, message, "Remove it.", entries.where(key))
    if keys.default_value is not None:
        message = "'default_value' has no effect, here as in DataCoolie: NULL stays NULL."
        yield warning(Code.NO_EFFECT, message, "Use the value rule fill_null.", entries.where("default_value"))
    if keys.ordinal_position:
        yield tuning_notice("ordinal_position", entries.where("ordinal_position"))


def cast_step(hints: Sequence[SchemaHint], place: Place) -> TransformStep:
    def clauses(columns: Columns, warnings: Diagnostics) -> tuple[str, str]:
        known, casts = {fold(name): name for name in columns}, {}
        for hint in hints:
            if fold(hint.column) in known:
                casts[hint.column] = hint.sql
            else:
                message = f"There is no column '{hint.column}', so its hint has no effect."
                warnings.append(warning(Code.NO_EFFECT, message, suggest(hint.column, columns), hint.place))
        return outputs_with(casts, columns), ""

    return TransformStep(place, clauses)


def zone_step(zone: str | None, hints: Sequence[SchemaHint], place: Place) -> TransformStep:
    """Return the step that takes each timestamp without a zone for a local time of `zone`."""
    in_utc = {fold(hint.column) for hint in hints if hint.is_instant}
    if zone:
        _check_zone(zone)

    def clauses(columns: Columns, _: Diagnostics) -> tuple[str, str]:
        instants = {}
        for name in (name for name, kind in columns.items() if kind and kind != ZONED and is_timestamp(kind)):
            if not (own := "UTC" if fold(name) in in_utc else zone):
                message = f"convert_timestamp_ntz needs the zone of the times in '{name}'."
                raise ProjectError(Code.BAD_SETTING, message, "Add 'timestamp_timezone', such as UTC or Asia/Tokyo.")
            instants[name] = _instant(f"CAST({quote_name(name)} AS TIMESTAMP)", own)
        return outputs_with(instants, columns), ""

    return TransformStep(place, clauses)


def _instant(local: str, zone: str) -> str:
    if offset := re.fullmatch(r"([+-])([01][0-9]):?([0-5][0-9])", zone):
        minutes = int(offset[2]) * 60 + int(offset[3])
        return f"CAST({local} {'-' if offset[1] == '+' else '+'} INTERVAL {minutes} MINUTE AS {INSTANT})"
    return f"CAST({local} AS {INSTANT})" if zone == "UTC" else f"timezone({quote_text(zone)}, {local})"


def _check_zone(zone: str) -> None:
    try:
        with cursor() as connection:
            connection.execute(f"SELECT {_instant('make_timestamp(0)', zone)} IS NULL").fetchall()
    except duckdb.Error as error:
        hint = "Write a name such as Asia/Tokyo, or an offset such as +09:00."
        raise ProjectError(Code.BAD_SETTING, f"There is no time zone '{zone}'.", hint) from error


def reader_options(
    hints: Sequence[SchemaHint],
    ruled: Iterable[str],
    given: Mapping[str, Any],
    compared: Collection[str],
    *,
    has_dates: bool,
) -> dict[str, Any]:
    """Text that a hint will cast is left as text, unless the source itself has to compare it: then it is parsed there.

    So are the `ruled` columns, whose rules need text. `compared` are folded names.
    With `has_dates`, a column may hold dates already, which no format would fit as text.
    """
    date_format = given.get("date_format")
    parsed = [hint for hint in hints if hint.reader_format and fold(hint.column) in compared]
    for hint in parsed:
        date_format = date_format or hint.reader_format
        if str(date_format).split(" ")[0] != str(hint.reader_format).split(" ")[0]:
            message = f"The source compares '{hint.column}', and reads its dates as {date_format}, not {hint.format}."
            advice = "A source has one date format. Test the other column in the transform's 'filter_expression'."
            raise ProjectError(Code.UNSUPPORTED, message, advice, hint.place)
    typed = {*compared, *map(fold, given["types"] if isinstance(given.get("types"), dict) else ())}
    texts = [hint for hint in hints if hint.type == "VARCHAR" or hint.format is not None]
    texts = [hint for hint in texts if fold(hint.column) not in typed]
    if has_dates:
        texts = [hint for hint in texts if date_format and hint.reader_format not in (None, date_format)]
    names = [*(hint.column for hint in texts), *(name for name in ruled if fold(name) not in typed)]
    types = dict.fromkeys({fold(name): name for name in names}.values(), "VARCHAR")
    return {"types": types} | ({"date_format": date_format} if date_format else {})


def _strptime(pattern: str, place: Place) -> str:
    """`dd/MM/yyyy`, as Java and Spark write it, becomes `%d/%m/%Y`."""

    def code(match: re.Match[str]) -> str:
        if match[1] is None and match[0] not in _LETTERS:
            message = f"'{match[0]}' in the format '{pattern}' is not supported."
            raise ProjectError(Code.BAD_SETTING, message, "Write it as dd/MM/yyyy HH:mm:ss, or as %d/%m/%Y.", place)
        return _LETTERS.get(match[0]) or match[1]

    return pattern if "%" in pattern else re.sub(r"'([^']*)'|([A-Za-z])\2*", code, pattern)
