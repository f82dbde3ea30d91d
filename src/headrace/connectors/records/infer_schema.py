"""Finds, for each key, the narrowest type that holds every value seen."""

from __future__ import annotations

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.database.text import parse
from headrace.connectors.records.values import Rows, plain
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold

MOST_COLUMNS = 10_000
MOST_FIELDS = 1_000
DEEPEST = 20
"""An object with more keys than `MOST_FIELDS`, or a value nested deeper than this, is read as JSON text."""

_DAY = r"\d{4}-\d\d-\d\d"
_NANO_DAY = r"(1[7-9]|2[01])\d\d-\d\d-\d\d"
_MICROS = r"[T ]\d\d:\d\d:\d\d(\.\d{1,6}0*)?"
_NANOS = r"[T ]\d\d:\d\d:\d\d(\.\d{1,9})?"
_ZONE = r"(Z|[+-]\d\d(:?\d\d)?)"
_MOMENTS = {
    pa.date32(): _DAY,
    pa.timestamp("us"): f"{_DAY}({_MICROS})?",
    pa.timestamp("ns"): f"{_NANO_DAY}({_NANOS})?",
    pa.timestamp("us", "UTC"): f"{_DAY}{_MICROS}{_ZONE}",
    pa.timestamp("ns", "UTC"): f"{_NANO_DAY}{_NANOS}{_ZONE}",
}
_SIMPLE = {bool: pa.bool_(), bytes: pa.binary(), date: pa.date32(), timedelta: pa.duration("us")}
_NUMBERS = {int, float, Decimal}


class Survey:
    """Takes any number of rows in constant memory. A column with no value but None has the type `pa.null()`.

    With `iso_dates`, text that is always an ISO 8601 date or timestamp becomes one, as JSON has no other way to say so.
    Values keep the types of an `earlier` read where those hold them, so that a row that is read again is the same.
    """

    def __init__(self, *, iso_dates: bool, earlier: pa.Schema | None = None) -> None:
        self._earlier = {field.name: field.type for field in earlier or ()}
        self._iso_dates = iso_dates
        self._columns: dict[str, _Values] = {}

    def add(self, rows: Rows) -> None:
        names = dict.fromkeys(chain.from_iterable(rows))
        if len(names.keys() | self._columns.keys()) > MOST_COLUMNS:
            message = f"The rows have more than {MOST_COLUMNS:,} different keys, which is Headrace's limit."
            raise RunError(Code.OVER_LIMIT, message, "Declare the columns that you need.")
        for name in names:
            if not isinstance(name, str):
                raise RunError(Code.BAD_VALUE, f"A row has the key {name!r}, which is not text.", "Use text for keys.")
            if name not in self._columns:
                self._columns[name] = _Values(self._iso_dates, 0, self._earlier.get(name))
            try:
                self._columns[name].add([row.get(name) for row in rows])
            except ValueError as error:
                hint = "Give it numbers, text, booleans, dates, times, bytes, lists or dicts."
                raise RunError(Code.BAD_VALUE, f"The column '{name}' cannot be read: {error}.", hint) from error

    def schema(self) -> pa.Schema:
        return pa.schema([(name, values.type()) for name, values in self._columns.items()])


class _Values:
    """What is known of the values in one place: a column, a field of its objects, or the items of its lists."""

    def __init__(self, iso_dates: bool, depth: int, earlier: pa.DataType | None = None) -> None:
        self.iso_dates = iso_dates
        self.depth = depth
        self.kinds: set[type] = set()
        self.numbers = _Numbers()
        self.moments = list(_MOMENTS) if iso_dates else []
        self.zoned: set[bool] = set()
        self.inner: dict[str, _Values] = {}
        self.earlier = pa.null() if earlier is None else earlier
        self.irregular = depth > DEEPEST or self.earlier == pa.string()
        if pa.types.is_struct(self.earlier):
            self.inner = {field.name: _Values(iso_dates, depth + 1, field.type) for field in self.earlier}
        elif pa.types.is_list(self.earlier):
            self.inner = {"": _Values(iso_dates, depth + 1, self.earlier.value_type)}
        elif pa.types.is_decimal(self.earlier):
            self.numbers.scale = self.earlier.scale

    def add(self, values: list[Any]) -> None:
        values, kinds = plain(values)
        self.kinds |= kinds
        values = [value for value in values if value is not None]
        if self.irregular or not values:
            return
        if self.kinds <= _NUMBERS:
            self.numbers.add(values, kinds)
        elif self.kinds == {str} and self.moments:
            self._add_texts(values)
        elif self.kinds <= {date, datetime, time}:
            self.zoned |= {getattr(value, "tzinfo", None) is not None for value in values}
        elif self.kinds == {list}:
            self._within("").add(list(chain.from_iterable(values)))
        elif self.kinds == {dict}:
            self._add_objects(values)

    def type(self) -> pa.DataType:
        kinds = self.kinds
        if not kinds:
            return self.earlier
        if self.irregular:
            return pa.string()
        if kinds <= _NUMBERS:
            before = Decimal if pa.types.is_decimal(self.earlier) else float if self.earlier == pa.float64() else None
            return self.numbers.type(kinds | {before} if before else kinds)
        if kinds == {str} and self.moments:
            return self.earlier if self.earlier in self.moments else self.moments[0]
        if datetime in kinds and kinds <= {date, datetime} and len(self.zoned) == 1:
            return pa.timestamp("us", "UTC" if True in self.zoned else None)
        if kinds == {time} and True not in self.zoned:
            return pa.time64("us")
        if kinds == {list}:
            return pa.list_(self.inner[""].type())
        if kinds == {dict} and self.inner and "" not in self.inner:
            return pa.struct([(name, values.type()) for name, values in self.inner.items()])
        return _SIMPLE.get(next(iter(kinds)), pa.string()) if len(kinds) == 1 else pa.string()

    def _within(self, name: str) -> _Values:
        if name not in self.inner:
            self.inner[name] = _Values(self.iso_dates, self.depth + 1)
        return self.inner[name]

    def _add_objects(self, objects: list[dict[Any, Any]]) -> None:
        names = dict.fromkeys(chain.from_iterable(objects))
        known = names.keys() | self.inner.keys()
        distinct = {fold(name) for name in known if name and isinstance(name, str)}
        self.irregular = len(known) > MOST_FIELDS or len(distinct) < len(known)
        for name in () if self.irregular else names:
            self._within(name).add([found.get(name) for found in objects])

    def _add_texts(self, values: list[str]) -> None:
        texts = pa.array(values, pa.string())
        self.moments = [
            kind for kind in self.moments if not pc.match_substring_regex(texts, f"^{_MOMENTS[kind]}$").false_count
        ]
        try:
            if self.moments:
                parse(texts, self.moments[0])
        except ValueError:
            # It has the form of a date and is none, like 2025-13-45.
            self.moments = []


class _Numbers:
    def __init__(self) -> None:
        self.least = 0
        self.greatest = 0
        self.whole_digits = 1
        self.scale = 0
        self.finite = True

    def add(self, values: list[Any], kinds: set[type]) -> None:
        if integers := values if kinds == {int} else [value for value in values if type(value) is int]:
            self.least, self.greatest = min(self.least, min(integers)), max(self.greatest, max(integers))
        if kinds == {int} or not self.finite or self.whole_digits + self.scale > 38:
            return
        for text in {str(value) for value in values if type(value) is not int}:
            _, digits, exponent = Decimal(text).as_tuple()
            if isinstance(exponent, str):
                self.finite = False
                return
            self.whole_digits = max(self.whole_digits, len(digits) + exponent)
            self.scale = max(self.scale, -exponent)

    def type(self, kinds: set[type]) -> pa.DataType:
        if kinds == {int} and self.least >= -(2**63) and self.greatest < 2**63:
            return pa.int64()
        largest = max(-self.least, self.greatest)
        if Decimal not in kinds and largest <= 2**53:
            return pa.float64()
        fits = self.finite and self.whole_digits + self.scale <= 38 and largest < 10 ** (38 - self.scale)
        return pa.decimal128(38, self.scale) if fits else pa.string()
