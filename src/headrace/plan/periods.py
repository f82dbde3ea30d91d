"""Restates a filter on a calendar period as a range of the column itself.

Law: a period never decreases as the column grows, and each is one half-open range of it, in UTC.

    year(ts) = 2025                      ts >= '2025-01-01' AND ts < '2026-01-01'
    CAST(ts AS DATE) <= '2025-03-31'     ts < '2025-04-01'
"""

from datetime import date, datetime, time, timedelta

from headrace.filters import Compare, In, IsNull, Leaf
from headrace.plan.coercion import Untranslatable
from headrace.sql.column_refs import Subject
from headrace.sql.logic import all_of, any_of
from headrace.sql.predicates import Predicate, Test

_MONTHS = {"year": 12, "quarter": 3, "month": 1}


def period_type(period: str, column_type: str) -> str:
    if period in ("year", "date"):
        return "BIGINT" if period == "year" else "DATE"
    return column_type if "ZONE" in column_type else "TIMESTAMP"


def as_range(leaf: Leaf, subject: Subject) -> Predicate:
    """Return the test of the column itself that equals `leaf`, a test of its period."""
    plain = Subject(subject.ref)
    if isinstance(leaf, In):
        parts = [as_range(Compare("", "<>" if leaf.negated else "=", value), subject) for value in leaf.values]
        return all_of(parts) if leaf.negated else any_of(parts)
    if isinstance(leaf, IsNull) and (leaf.negated or subject.period != "year"):
        return Test(plain, "null", negated=leaf.negated)
    if not isinstance(leaf, Compare):
        raise Untranslatable("only comparisons on a calendar period are restated as ranges")
    try:
        first, after = _bounds(leaf.value.as_py(), subject.period or "")
    except (ValueError, OverflowError) as error:
        raise Untranslatable("the date is outside the years 1 to 9999") from error

    def bound(operator: str, day: date) -> Test:
        return Test(plain, operator, (f"'{day.isoformat()}'",))

    ranges: dict[str, Predicate] = {
        "=": all_of([bound(">=", first), bound("<", after)]),
        "<>": any_of([bound("<", first), bound(">=", after)]),
        "<": bound("<", first),
        "<=": bound("<", after),
        ">": bound(">=", after),
        ">=": bound(">=", first),
    }
    return ranges[leaf.operator]


def _bounds(value: int | date | datetime, period: str) -> tuple[date, date]:
    """The first day whose period is at least `value`, and the first whose period is above it."""
    if isinstance(value, int):
        return date(value, 1, 1), date(value + 1, 1, 1)
    day = value.date() if isinstance(value, datetime) else value
    unit = period.removeprefix("start of ")
    if unit in _MONTHS:
        month = (day.year * 12 + day.month - 1) // _MONTHS[unit] * _MONTHS[unit]
        start, after = (date(m // 12, m % 12 + 1, 1) for m in (month, month + _MONTHS[unit]))
    else:
        start = day - timedelta(day.weekday() if unit == "week" else 0)
        after = start + timedelta(7 if unit == "week" else 1)
    is_start = start == day and (not isinstance(value, datetime) or value.time() == time())
    return start if is_start else after, after
