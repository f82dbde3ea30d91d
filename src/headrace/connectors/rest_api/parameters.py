"""Which filters and watermark bounds an endpoint takes as parameters, and how their values are spelled.

A parameter must let through every row that the comparison does. So a bound that the format cuts, or that the
parameter treats as exclusive, is moved outwards.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from math import isfinite

import pyarrow as pa

from headrace.connectors.database.text import parse
from headrace.connectors.rest_api.options import Endpoint, TimeFormat
from headrace.connectors.rest_api.ranges import Span, range_of
from headrace.contract import Hint
from headrace.filters import Compare
from headrace.sql.quoting import fold

_SECOND = 10**9
_DAY = 86_400 * _SECOND
_STEPS = {
    "iso": 1_000,
    "date": _DAY,
    "datetime": _SECOND,
    "datetime_ms": 10**6,
    "timestamp": _SECOND,
    "timestamp_ms": 10**6,
}
"""The smallest difference that each format can spell, in nanoseconds."""
_NANOSECONDS = {"s": _SECOND, "ms": 10**6, "us": 1_000, "ns": 1}
_SERVED_BY = {
    "=": (("=",), (">=", ">"), ("<=", "<")),
    ">": ((">", ">="),),
    ">=": ((">=", ">"),),
    "<": (("<", "<="),),
    "<=": (("<=", "<"),),
}
"""For each comparison, the operators of parameters that can stand for it: one of each group, best first."""


class Parameters:
    """Turns filters and watermark bounds into an endpoint's parameters."""

    def __init__(self, endpoint: Endpoint, fixed: Mapping[str, object]) -> None:
        """`fixed` are those that the endpoint always sends. They define its rows, so no filter replaces one."""
        self._endpoint = endpoint
        self._fixed = fixed
        self._by_column: dict[str, dict[str, str]] = {
            fold(column): {"=": names} if isinstance(names, str) else {str(key): name for key, name in names.items()}
            for column, names in endpoint.filter_params.items()
        }

    def of(self, hint: Hint) -> dict[str, object]:
        """Return the parameters for a hint; of several slices, for the first."""
        if ranges := range_of(self._endpoint, hint):
            return self.of_filters(hint) | next(ranges.spans(), Span({})).params
        return self.of_filters(hint) | self._of_window(hint)

    def of_filters(self, hint: Hint) -> dict[str, object]:
        found: dict[str, object] = {}
        for comparison in hint.filters:
            found = self.of_filter(comparison) | found
        return found

    def of_filter(self, comparison: Compare) -> dict[str, object]:
        sent = self._sent(comparison, self._by_column.get(fold(comparison.column), {}))
        return {name: value for name, value in sent if name not in self._fixed}

    def obstacle(self, column: str) -> str:
        names = self._by_column.get(fold(column))
        if names is None:
            return f"the endpoint's filter_params name no parameter for '{column}'"
        if taken := [name for name in names.values() if name in self._fixed]:
            return f"the endpoint always sends its own value for '{taken[0]}'"
        return f"filter_params take '{column}' only with {' or '.join(names)} and one constant"

    def _of_window(self, hint: Hint) -> dict[str, object]:
        """Return the parameters for one watermark column. With several, no AND of parameters says "any is new"."""
        if len(hint.watermarks) != 1:
            return {}
        column, endpoint = fold(hint.watermarks[0]), self._endpoint
        since = {fold(name): parameter for name, parameter in endpoint.watermark_params.items()}
        names = self._by_column.get(column, {}) | ({">=": since[column]} if column in since else {})
        found: dict[str, object] = {}
        for value in hint.start.values():
            found.update(self._sent(Compare(column, ">=", value), names))
        ends = list(hint.end.values())
        if endpoint.watermark_to_param:
            names = {"<=": endpoint.watermark_to_param}
            ends = ends or [_now_like(next(iter(hint.start.values()), None))]
        for value in ends:
            found.update(self._sent(Compare(column, "<=", value), names))
        return found

    def _sent(self, comparison: Compare, names: Mapping[str, str]) -> Iterator[tuple[str, object]]:
        for group in _SERVED_BY.get(comparison.operator, ()):
            for operator in group:
                value = _value(comparison, operator, self._endpoint.time_format) if operator in names else None
                if value is not None:
                    yield names[operator], value
                    if operator == "=":
                        return
                    break


def _now_like(start: pa.Scalar | None) -> pa.Scalar:
    is_naive = start is not None and pa.types.is_timestamp(start.type) and not start.type.tz
    return pa.scalar(datetime.now(UTC), pa.timestamp("us", None if is_naive else "UTC"))


def _value(comparison: Compare, operator: str, time_format: TimeFormat) -> object:
    """What to send for a parameter that means `operator`; None if nothing is sure to keep every row."""
    value = comparison.value
    if pa.types.is_string(value.type) and time_format != "iso" and operator != "=":
        with suppress(ValueError):
            value = parse(pa.array([value.as_py()]), pa.timestamp("us"))[0]
    excludes_more = operator in ("<", ">") and operator != comparison.operator
    if pa.types.is_timestamp(value.type) or pa.types.is_date32(value.type):
        return _moment(value, operator, excludes_more, time_format)
    plain = value.as_py() if not pa.types.is_time(value.type) else value.cast(pa.string()).as_py()
    if excludes_more:
        return _neighbour(value, 1 if operator == "<" else -1)
    if isinstance(plain, Decimal):
        return format(plain, "f")
    return plain if isinstance(plain, str | int) or (isinstance(plain, float) and isfinite(plain)) else None


def _neighbour(value: pa.Scalar, step: int) -> int | None:
    """Return the next integer; None past the end of the column's type, where the server may refuse it."""
    with suppress(OverflowError, pa.ArrowInvalid):
        return int(pa.scalar(value.as_py() + step, value.type).as_py()) if pa.types.is_integer(value.type) else None
    return None


def _moment(value: pa.Scalar, operator: str, excludes_more: bool, time_format: TimeFormat) -> object:
    is_date = pa.types.is_date32(value.type)
    time_format = "date" if is_date and time_format == "iso" else time_format
    # A server may cut the fraction off, and an exclusive end would then move inwards.
    step = _SECOND if time_format == "iso" and operator == "<" else _STEPS[time_format]
    steps, rest = divmod(value.value * (_DAY if is_date else _NANOSECONDS[value.type.unit]), step)
    if operator == "=" and rest:
        return None
    if excludes_more or rest:
        steps += {">": -1, "<": 1, "<=": 1}.get(operator, 0)
    if time_format in ("timestamp", "timestamp_ms"):
        return steps
    try:
        moment = datetime(1970, 1, 1) + timedelta(microseconds=steps * step // 1000)
    except OverflowError:
        return None
    if time_format == "iso":
        return moment.isoformat() + ("+00:00" if value.type.tz else "")
    if time_format == "date":
        return moment.date().isoformat()
    return moment.isoformat(" ", "seconds" if time_format == "datetime" else "milliseconds")
