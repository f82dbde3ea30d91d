"""Reads and checks the keys that both file formats share."""

import re
from collections.abc import Collection, Iterator
from fractions import Fraction
from typing import Any, Literal

from headrace.errors import NOWHERE, Code, Diagnostics, Place, ProjectError, suggest
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries, Items, as_mapping, listed
from headrace.spec.model import RowLimit, Watermark
from headrace.sql.quoting import fold
from headrace.state.marks import Span
from headrace.state.transitions import Overlap
from headrace.synonyms import suggest_word

RULE_KEYS = ("value_rules", "hash_columns", "masking_rules")
RuleList = list[Any] | dict[str, Any] | None
MissingColumns = Literal["error", "ignore"]

_CREDENTIAL = re.compile("password|secret|token|_key")


def entries_at(place: Place, /, **keys: object) -> Entries:
    """A mapping of those `keys` that are not None, as if it were written at `place`."""
    entries = Entries(place)
    entries |= {key: value for key, value in keys.items() if value is not None}
    return entries


def placed(declared: object) -> list[tuple[object, Place]]:
    """The items of a list, each with its place. Anything else has none: its model reports it."""
    return list(zip(declared, declared.places, strict=True)) if isinstance(declared, Items) else []


def mappings(declared: object, what: str, problems: Diagnostics, short: str | None = None) -> Iterator[Entries]:
    """The items of a list that are mappings. The others are `problems`, except that text stands for the key `short`."""
    for value, place in placed(declared):
        if short and isinstance(value, str):
            value = entries_at(place, **{short: value})
        with problems.collect():
            yield as_mapping(value, what, place)


def check_known(
    what: str, name: object, known: Collection[str], place: Place = NOWHERE, code: Code = Code.BAD_SETTING
) -> None:
    if not isinstance(name, str) or name not in known:
        # The names that a user has made up have no synonyms.
        hint = (suggest if code == Code.UNKNOWN_NAME else suggest_word)(str(name), known)
        raise ProjectError(code, f"There is no {what} '{name}'.", hint, place)


def read_tags(entries: Entries) -> tuple[str, ...]:
    """The `tags` as they were written: a list, or text with commas. What is no text or number is no tag."""
    declared = entries.get("tags")
    texts = declared.spellings if isinstance(declared, Items) else [entries.spellings.get("tags", declared)]
    tags = (tag.strip() for text in texts if declared is not None and isinstance(text, str) for tag in text.split(","))
    return tuple(filter(None, tags))


def check_table_or_query(source: Entries) -> None:
    if source.get("table") and source.get("query"):
        message = "A source reads a 'table' or a 'query', not both."
        raise ProjectError(Code.BAD_SETTING, message, "Remove one of them.", source.where("query"))


def varied_options(options: object) -> dict[str, object]:
    """The options that got their values from variables, but for credentials, which choose no rows."""
    if not isinstance(options, Entries):
        return {}
    return {key: options[key] for key in options if key in options.written and not _CREDENTIAL.search(key)}


class WatermarkKeys(Options, frozen=True, kw_only=True):
    lookback: str | None = None
    boundary: Literal["inclusive", "strict"] = "inclusive"


def read_watermark(entries: Entries, columns_key: str) -> Watermark | None:
    """The watermark on the columns under `columns_key`, with the settings under the key `watermark`."""
    declared, place = entries.get(columns_key), entries.where(columns_key)
    settings = as_mapping(entries.get("watermark"), "'watermark'", entries.where("watermark"))
    settings.keep_spelling("lookback")
    keys = parse_options(WatermarkKeys, settings, "a watermark", settings.where)
    if not declared:
        if settings:
            message = f"A look-back or a boundary needs '{columns_key}'."
            raise ProjectError(Code.BAD_WATERMARK, message, "Name the column, or remove the setting.", settings.place)
        return None
    columns = listed(declared) if isinstance(declared, str | list) else ()
    if not columns or not all(isinstance(c, str) and c for c in columns) or len(set(map(fold, columns))) < len(columns):
        message = f"'{columns_key}' must name columns, each once."
        raise ProjectError(Code.BAD_WATERMARK, message, f"Write it as {columns_key}: [updated_at].", place)
    lookback = None if keys.lookback is None else read_span(keys.lookback, settings.where("lookback"))
    return Watermark(columns, Overlap(lookback, keys.boundary == "strict"), place)


def read_row_limit(entries: Entries, key: str) -> RowLimit | None:
    """The count or the percentage under `key`, if there is one."""
    if entries.get(key) is None:
        return None
    text = str(entries[key]).strip()
    if re.fullmatch(r"[0-9]{1,30}", text):
        return RowLimit(Fraction(text), False, text)
    if (found := re.fullmatch(r"([0-9]{0,3}\.?[0-9]{1,30}) ?%", text)) and Fraction(found[1]) <= 100:
        return RowLimit(Fraction(found[1]), True, text)
    message = f"'{key}' is '{text}', which is neither a number of rows nor a percentage up to 100%."
    hint = "Write a count such as 1000 or 0, or a share such as 0.5%."
    raise ProjectError(Code.BAD_SETTING, message, hint, entries.where(key))


def read_span(text: str, place: Place) -> Span:
    try:
        return Span.parse(text)
    except ValueError:
        hint = "Write a time such as '3 days', '90 minutes' or '1 month'; or a number, for a column of numbers."
        raise ProjectError(Code.BAD_WATERMARK, f"'{text}' is not a length of time or a number.", hint, place) from None
