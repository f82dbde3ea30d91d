"""A schema hint, as a cast, and what it asks of a reader that detects types."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

from msgspec import Meta

from headrace.classes import dataclass
from headrace.errors import Code, Place, ProjectError, suggest
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries
from headrace.sql.quoting import fold, quote_name, quote_text

_TYPES = {"int": "INTEGER", "long": "BIGINT", "float": "FLOAT", "double": "DOUBLE", "decimal": "DECIMAL"}
_TYPES |= {"string": "VARCHAR", "boolean": "BOOLEAN", "date": "DATE", "timestamp": "TIMESTAMP", "binary": "BLOB"}
_TYPES |= {"integer": "INTEGER", "bigint": "BIGINT"}

_LETTERS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"}
_LETTERS |= {"HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M", "ss": "%S", "SSS": "%g", "SSSSSS": "%f"}
_LETTERS |= {"a": "%p", "XXX": "%z", "XX": "%z", "X": "%z", "Z": "%z"}


class HintKeys(Options, frozen=True, kw_only=True):
    column_name: str
    data_type: str
    precision: Annotated[int, Meta(ge=1, le=38)] | None = None
    scale: Annotated[int, Meta(ge=0, le=38)] | None = None
    format: str | None = None


@dataclass(frozen=True)
class SchemaHint:
    """The type that a column is cast to."""

    column: str
    type: str
    format: str | None
    """As `strptime` takes it."""
    place: Place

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


def read_hint(entries: Entries) -> SchemaHint:
    entries.keep_spelling("column_name")
    keys = parse_options(HintKeys, entries, "a schema hint", entries.where)
    if (kind := _TYPES.get(keys.data_type.lower())) is None:
        message = f"There is no data type '{keys.data_type}'."
        raise ProjectError(Code.BAD_SETTING, message, suggest(keys.data_type, _TYPES), entries.where("data_type"))
    unused = {"precision": kind != "DECIMAL", "scale": kind != "DECIMAL", "format": kind not in ("DATE", "TIMESTAMP")}
    if stray := [key for key, is_unused in unused.items() if is_unused and entries.get(key) is not None]:
        message = f"A {keys.data_type} has no '{stray[0]}'."
        raise ProjectError(Code.BAD_SETTING, message, "Remove it.", entries.where(stray[0]))
    if kind == "DECIMAL":
        if keys.precision is None and keys.scale is None:
            raise ProjectError(Code.BAD_SETTING, "A decimal needs its digits.", "Add 'precision' and 'scale'.")
        kind = f"DECIMAL({keys.precision or 38},{keys.scale or 0})"
    pattern = keys.format and _strptime(keys.format, entries.where("format"))
    return SchemaHint(keys.column_name, kind, pattern, entries.place)


def reader_options(
    hints: Sequence[SchemaHint], given: Mapping[str, Any], compared: Collection[str], *, has_dates: bool
) -> dict[str, Any]:
    """Text that a hint will cast is left as text, unless the source itself has to compare it: then it is parsed there.

    `compared` are folded names. With `has_dates`, a column may hold dates already, which no format would fit as text.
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
    return {"types": {hint.column: "VARCHAR" for hint in texts}} | ({"date_format": date_format} if date_format else {})


def _strptime(pattern: str, place: Place) -> str:
    """`dd/MM/yyyy`, as Java and Spark write it, becomes `%d/%m/%Y`."""

    def code(match: re.Match[str]) -> str:
        if match[1] is None and match[0] not in _LETTERS:
            message = f"'{match[0]}' in the format '{pattern}' is not supported."
            raise ProjectError(Code.BAD_SETTING, message, "Write it as dd/MM/yyyy HH:mm:ss, or as %d/%m/%Y.", place)
        return _LETTERS.get(match[0]) or match[1]

    return pattern if "%" in pattern else re.sub(r"'([^']*)'|([A-Za-z])\2*", code, pattern)
