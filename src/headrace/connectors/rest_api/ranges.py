"""Cuts the window of a read into requests, and spells their bounds for `range_params`.

A request must let through every row of the window. So a bound that its format cuts, or that its parameter leaves out,
is moved outwards. Only `__request_end` is exact, as no row shows where it belongs.
"""

from calendar import monthrange
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.rest_api.options import Endpoint
from headrace.connectors.rest_api.range_options import Range, Slices
from headrace.contract import Hint
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold
from headrace.tables import REQUEST_END

_TICK = timedelta(microseconds=1)
_SECOND = timedelta(seconds=1)
_STEPS = {"date": timedelta(days=1), "datetime_ms": _SECOND / 1000, "timestamp_ms": _SECOND / 1000}
"""The smallest difference that a format spells, if not a second. Servers often cut off a fraction in ISO 8601."""
_MARGIN = timedelta(days=2)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Span:
    """The parameters of one walk over an endpoint's pages."""

    params: dict[str, object]
    last: datetime | None = None
    """For `__request_end`: the last instant that it covers."""
    days: tuple[date, date] = (date.min, date.max)
    """For a slice: the first and the last day that its rows can have, in whichever zone the server takes it."""


def range_of(endpoint: Endpoint, hint: Hint) -> "Ranges | None":
    """Return the range that a read sends: the one with slices, or else that of its only watermark column."""
    marked = [fold(column) for column in hint.watermarks]
    for column, found in sorted(endpoint.range_params.items(), key=lambda item: item[1].slices is None):
        if marked == [fold(column)]:
            return Ranges(column, found, next(iter(hint.start.values()), None), next(iter(hint.end.values()), None))
        if found.is_sliced(column):
            return Ranges(column, found, None, None)
    return None


class Ranges:
    """The requests for one window of a column. Both of its bounds are inclusive."""

    def __init__(self, column: str, options: Range, start: pa.Scalar | None, end: pa.Scalar | None) -> None:
        self.column = column
        self._options = options
        self._step = _STEPS.get(options.format, _SECOND)
        self._start, self._end = self._value(start, is_end=False), self._value(end, is_end=True)

    def spans(self) -> Iterator[Span]:
        options, start, end = self._options, self._start, self._end
        if start is None and options.slices and (first := options.slices.first):
            start = first.astimezone(options.zone) if first.tzinfo else first.replace(tzinfo=options.zone)
        if options.slices and not isinstance(start, datetime):
            message = f"'{self.column}' is read in slices, and no time says where they start."
            hint = "Set 'start' in 'slices', or a dataflow's 'watermark_range_start'. A mark must be a date or a time."
            raise RunError(Code.BAD_WATERMARK, message, hint)
        is_timed = options.format != "integer" and (start is None or isinstance(start, datetime))
        if end is None and is_timed and (options.until_now or options.slices or self.column == REQUEST_END):
            now = datetime.now(options.zone)
            end = now.replace(tzinfo=None) if isinstance(start, datetime) and not start.tzinfo else now
        if self.column == REQUEST_END:
            assert isinstance(start, datetime | None) and isinstance(end, datetime)
            yield from self._exact(start, end)
        elif options.slices:
            assert isinstance(start, datetime) and isinstance(end, datetime)
            yield from self._overlapping(start, end, options.slices)
        else:
            yield Span(self._params(self._lower(start), self._upper(end)))

    def _overlapping(self, start: datetime, end: datetime, slices: Slices) -> Iterator[Span]:
        """Yield slices that share their bounds, so that no row falls between two whatever the server's precision."""
        has_whole_days = slices.end_offset == "1day" and self._options.format == "date"
        last = self._ceiling(_after(end, _TICK))
        for low, high in _cut(self._floor(start), last, slices):
            params = self._params(self._lower(low), high - self._step if has_whole_days else self._ceiling(high))
            yield Span(params, days=(max(low.date(), date.min + _MARGIN) - _MARGIN, high.date() + _MARGIN))

    def _exact(self, start: datetime | None, end: datetime) -> Iterator[Span]:
        """Yield ranges that adjoin. A mark is the last instant of the one before, and a replay's end is exclusive."""
        if self._end is not None and any(bound and bound != self._floor(bound) for bound in (start, end)):
            message = f"A bound of the range is finer than the format {self._options.format} of its parameter."
            raise RunError(Code.BAD_WATERMARK, message, "Round it.")
        start, end, slices = start and self._ceiling(start), self._floor(end), self._options.slices
        if start is None:
            yield Span(self._params(None, end), _after(end, -_TICK))
            return
        for low, high in _cut(start, end, slices):
            if _is_before(low := self._floor(low), high := self._floor(high)):
                yield Span(self._params(low, high), _after(high, -_TICK))

    def _value(self, bound: pa.Scalar | None, *, is_end: bool) -> object:
        """Return a bound as a Python value. A time is in the range's zone, or has none if its column has none."""
        if bound is None:
            return None
        if pa.types.is_timestamp(bound.type):
            bound = bound.cast(pa.timestamp("us", bound.type.tz), safe=False)
        value, options = bound.as_py(), self._options
        if isinstance(value, str) and options.format != "integer" and (options.format != "iso" or options.slices):
            with suppress(ValueError):
                value = datetime.fromisoformat(value)
        if type(value) is date:
            value = datetime.combine(value, datetime.max.time() if is_end else datetime.min.time())
        if not isinstance(value, datetime):
            return value
        if not value.tzinfo and options.format.startswith("timestamp"):
            # It may be meant in either zone.
            value = (max if is_end else min)(value.replace(tzinfo=UTC), value.replace(tzinfo=options.zone))
        return value.astimezone(options.zone) if value.tzinfo else value

    def _lower(self, start: object) -> object:
        is_exclusive = self._options.start is not None and self._options.start.operator == ">"
        if isinstance(start, datetime):
            return self._floor(_after(start, -_TICK) if is_exclusive else start)
        return _beside(start, -1) if is_exclusive else start

    def _upper(self, end: object) -> object:
        is_exclusive = self._options.end is not None and self._options.end.operator == "<"
        if isinstance(end, datetime):
            return self._ceiling(_after(end, _TICK) if is_exclusive else end)
        return _beside(end, 1) if is_exclusive else end

    def _floor(self, moment: datetime) -> datetime:
        return (moment - (moment.replace(tzinfo=None) - datetime.min) % self._step).replace(fold=moment.fold)

    def _ceiling(self, moment: datetime) -> datetime:
        if not _is_before(floor := self._floor(moment), moment):
            return moment
        return floor + self._step if self._options.format == "date" else _after(floor, self._step)

    def _params(self, low: object, high: object) -> dict[str, object]:
        pairs = ((self._options.start, low), (self._options.end, high))
        return {param.name: self._spelled(value) for param, value in pairs if param and value is not None}

    def _spelled(self, value: object) -> object:
        if not isinstance(value, datetime):
            return format(value, "f") if isinstance(value, Decimal) else value
        match self._options.format:
            case "timestamp" | "timestamp_ms":
                return str((value - _EPOCH) // self._step)
            case "date":
                return value.date().isoformat()
            case "datetime" | "datetime_ms":
                return value.replace(tzinfo=None).isoformat("T", "seconds" if self._step == _SECOND else "milliseconds")
            case "integer":
                message = f"The range of '{self.column}' has the format integer, and its mark is a time."
                raise RunError(Code.BAD_WATERMARK, message, "Use a format of times, such as timestamp.")
        return value.isoformat()


def _beside(value: object, step: int) -> int | None:
    """Return the next whole number. Other values have no neighbour, so they are not sent."""
    return value + step if isinstance(value, int) else None


def _cut(start: datetime, end: datetime, slices: Slices | None) -> Iterator[tuple[datetime, datetime]]:
    if start.tzinfo and not end.tzinfo:
        end = end.replace(tzinfo=start.tzinfo)
    low = start
    while _is_before(low, end):
        high = _later(low, slices) if slices else end
        high = high if _is_before(high, end) else end
        yield low, high
        low = high


def _after(moment: datetime, span: timedelta) -> datetime:
    """Add time that passes. Python adds to the wall clock, and compares by it, also where that is put back."""
    return (moment.astimezone(UTC) + span).astimezone(moment.tzinfo) if moment.tzinfo else moment + span


def _is_before(first: datetime, second: datetime) -> bool:
    return first.astimezone(UTC) < second.astimezone(UTC) if first.tzinfo else first < second


def _later(moment: datetime, slices: Slices) -> datetime:
    """Return the end of a slice. A day of the month is clipped to the month's last."""
    if slices.unit == "day":
        return moment + timedelta(days=slices.amount)
    if slices.unit == "hour":
        return _after(moment, timedelta(hours=slices.amount))
    year, month = divmod(moment.year * 12 + moment.month - 1 + slices.amount * (12 if slices.unit == "year" else 1), 12)
    year = min(year, datetime.max.year)
    return moment.replace(year, month + 1, min(moment.day, monthrange(year, month + 1)[1]))
