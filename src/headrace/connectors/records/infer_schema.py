"""Shows Python values to the inference of types."""

from collections import Counter
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.inference.datetimes import MOMENTS
from headrace.connectors.inference.facts import Facts, Seen, matches
from headrace.connectors.inference.shapes import MOST_COLUMNS, Holds, Members, Shape, ShapeInference
from headrace.connectors.inference.values import Evidence
from headrace.connectors.records.values import Rows, plain
from headrace.errors import Code, RunError

_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,9}0*)?(Z|[+-]\d\d(:?\d\d)?)?)?"
_KINDS = {bool: Holds.TRUTH, bytes: Holds.BYTES, timedelta: Holds.DURATION, list: Holds.LIST, dict: Holds.OBJECT}


class RecordInference(ShapeInference):
    """Infers types from dicts. With `iso_dates`, text that is always an ISO 8601 date or timestamp becomes one."""

    most_keys = 1_000

    def __init__(self, *, iso_dates: bool, earlier: pa.Schema | None = None) -> None:
        super().__init__(earlier)
        self._iso_dates = iso_dates

    def add(self, rows: Rows) -> None:
        names = dict.fromkeys(chain.from_iterable(rows))
        if len(names.keys() | self.columns.keys()) > MOST_COLUMNS:
            message = f"The rows have more than {MOST_COLUMNS:,} different keys, which is Headrace's limit."
            raise RunError(Code.OVER_LIMIT, message, "Declare the columns that you need.")
        for name in names:
            if not isinstance(name, str):
                raise RunError(Code.BAD_VALUE, f"A row has the key {name!r}, which is not text.", "Use text for keys.")
        self.add_columns(len(rows), ((name, [row.get(name) for row in rows]) for name in names))

    def schema(self) -> pa.Schema:
        return pa.schema([(name, shape.type()) for name, shape in self.columns.items()])

    def inspect(self, values: list[Any], shape: Shape) -> Members | None:
        try:
            values, types = plain(values)
            values = [value for value in values if value is not None]
            for kind in types:
                self._add(kind, values if len(types) == 1 else [each for each in values if type(each) is kind], shape)
        except ValueError as error:
            hint = "Give it numbers, text, booleans, dates, times, bytes, lists or dicts."
            raise RunError(Code.BAD_VALUE, f"The column '{shape.column}' cannot be read: {error}.", hint) from error
        if shape.kind == Holds.LIST:
            return {"": sum(map(len, values))}, lambda _: list(chain.from_iterable(values))
        if shape.kind == Holds.OBJECT:
            shape.objects += len(values)
            return Counter(chain.from_iterable(values)), lambda key: [value.get(key) for value in values]
        return None

    def _add(self, kind: type, values: list[Any], shape: Shape) -> None:
        if kind in _KINDS or Holds.TEXT in shape.kind:
            shape.kind |= _KINDS.get(kind, Holds.TEXT)
        elif kind is int:
            least, greatest = min(values), max(values)
            seen = Seen.BEYOND_DOUBLE if max(-least, greatest) > 2**53 else Seen.NOTHING
            shape.add_numbers(pa.array([str(least), str(greatest)]), seen)
        elif kind in (float, Decimal):
            seen = Seen.BEYOND_DOUBLE if kind is Decimal else Seen.NOTHING
            texts = pc.replace_substring_regex(pa.array(set(map(str, values))), ".*NaN.*", "NaN")
            shape.add_numbers(texts, seen | Seen.VALUE | Seen.FRACTION)
        elif kind is time:
            shape.kind |= Holds.TEXT if any(value.tzinfo for value in values) else Holds.TIME
        elif kind is str:
            shape.add_dates(_iso_dates(values) if self._iso_dates else Evidence({}))
        else:
            for is_zoned in {getattr(value, "tzinfo", None) is not None for value in values}:
                seen = (Seen.ZONE if is_zoned else Seen.NO_ZONE) | (Seen.NOTHING if kind is date else Seen.CLOCK)
                shape.add_dates(Evidence({"iso": Facts(seen | Seen.VALUE)}))


def _iso_dates(values: list[str]) -> Evidence:
    texts = pa.array(values, pa.string())
    # Text may have the form of a date and be none, like 2025-13-45.
    with suppress(pa.ArrowInvalid):
        if not matches(texts, _ISO).false_count:
            trimmed = pc.replace_substring_regex(texts, r"(\.\d{6}\d*?)0+(\D|$)", r"\1\2")
            return Evidence({"iso": MOMENTS.facts(trimmed)})
    return Evidence({})
