"""A value of a watermark column, held exactly and apart from the column's type, which may widen between runs."""

import calendar
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Literal, TypeAlias

import msgspec

from headrace.classes import dataclass

Kind: TypeAlias = Literal["number", "time", "text"]

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
DAY = 86_400 * 10**9

_EPOCH = datetime(1970, 1, 1)
_FIRST = (datetime.min - _EPOCH).days * DAY
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:([T ])(\d\d:\d\d(?::\d\d)?)(?:\.(\d{1,9}))? ?(Z|UTC|[-+]\d\d(?::?\d\d)?)?)?")
_NUMBER = re.compile(r"[-+]?(\d{1,400}(\.\d{0,400})?|\.\d{1,400})([eE][-+]?\d{1,3})?")
_SPAN = re.compile(r"(\d{1,12}(?:\.\d{1,9})?) ?([a-z]+?)s?(?:,? +|$)")
_UNITS = {"microsecond": 10**3, "millisecond": 10**6, "second": 10**9, "minute": 60 * 10**9, "hour": 3600 * 10**9}
_UNITS |= {"day": DAY, "week": 7 * DAY, "sec": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9, "d": DAY}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


class Mark(msgspec.Struct, frozen=True, array_like=True):
    """A value of a watermark column, as text. Raises ValueError if that is not of its kind. No zone means UTC."""

    kind: Kind
    text: str

    def __post_init__(self) -> None:
        if self.kind == "time":
            _nanoseconds(self.text)
        elif self.kind == "number" and not _NUMBER.fullmatch(self.text):
            raise ValueError(f"'{self.text}' is not a number")
        elif "\0" in self.text:
            raise ValueError("it holds a NUL character")

    @property
    def amount(self) -> Fraction:
        """The number; or the nanoseconds since 1970."""
        return Fraction(_nanoseconds(self.text) if self.kind == "time" else Decimal(self.text))

    @property
    def plain(self) -> int | str:
        """The value for JSON, where only a whole number is sure to keep its digits."""
        return int(self.text) if self.kind == "number" and self.text.lstrip("-").isdecimal() else self.text

    def __lt__(self, other: "Mark") -> bool:
        return self.text < other.text if self.kind == "text" else self.amount < other.amount

    def moved(self, span: "Span", times: int) -> "Mark":
        """Add `times` spans. Text moves if it spells a time, and keeps its shape, so that it still sorts rightly."""
        if self.kind == "number":
            exact = self.amount + times * Fraction(span.number or 0)
            places = max(-int(Decimal(part).as_tuple().exponent) for part in (self.text, span.number or 0, 0))
            return Mark("number", format(Decimal(f"{int(exact * 10**places)}E-{places}"), "f"))
        day, rest = divmod(self.local_time, DAY)
        start = _EPOCH + timedelta(day)
        year, month = divmod(start.year * 12 + start.month - 1 + times * span.months, 12)
        year = min(max(year, 1), 9999)
        start = start.replace(year, month + 1, min(start.day, calendar.monthrange(year, month + 1)[1]))
        return self._respelled(max((start - _EPOCH).days * DAY + rest + times * span.nanoseconds, _FIRST))

    def at(self, moment: datetime) -> "Mark":
        """Return the mark of a time in UTC. Text keeps its shape."""
        since = (moment.replace(tzinfo=None) - _EPOCH) // timedelta(seconds=1) * 10**9
        return self._respelled(since + self.local_time - _nanoseconds(self.text))

    @property
    def moment(self) -> datetime:
        """The time in UTC, to the microsecond."""
        return _EPOCH.replace(tzinfo=UTC) + timedelta(microseconds=_nanoseconds(self.text) // 1000)

    @property
    def is_time(self) -> bool:
        """Whether it is a time, or text that spells one."""
        return self.kind != "number" and bool(_TIME.fullmatch(self.text))

    @property
    def local_time(self) -> int:
        """The nanoseconds since 1970 that it would be without its zone."""
        return _nanoseconds(self.text.removesuffix(self._parts()[5] or "").rstrip())

    def _parts(self) -> re.Match[str]:
        if parts := _TIME.fullmatch(self.text):
            return parts
        raise ValueError(f"'{self.text}' is not a time")

    def _respelled(self, local: int) -> "Mark":
        parts = self._parts()
        if self.kind == "time":
            return Mark("time", spelled_time(local, not parts[2] and not local % DAY, parts[5] or ""))
        return Mark(
            "text", spelled_time(local, not parts[2], "").replace("T", parts[2] or "")[: 10 + len(parts[3] or "") + 1]
        )


@dataclass(frozen=True)
class Span:
    """A length on a watermark column: a plain number, or a time such as `3 days`."""

    text: str
    number: Decimal | None = None
    months: int = 0
    nanoseconds: int = 0

    @classmethod
    def parse(cls, text: str) -> "Span":
        """Read a span as users write it. Raises ValueError."""
        words = text.strip().lower()
        if re.fullmatch(r"\d{1,38}(\.\d{1,38})?", words):
            return cls(text, Decimal(words))
        months = nanoseconds = 0
        if not words or _SPAN.sub("", words):
            raise ValueError(text)
        for count, unit in _SPAN.findall(words):
            if unit in _MONTHS:
                months += int(count) * _MONTHS[unit]
            elif unit in _UNITS:
                nanoseconds += int(Decimal(count) * _UNITS[unit])
            else:
                raise ValueError(text)
        return cls(text, None, months, nanoseconds)

    def __bool__(self) -> bool:
        return bool(self.number or self.months or self.nanoseconds)

    def fits(self, kind: Kind) -> bool:
        return (self.number is not None) == (kind == "number")


def _nanoseconds(text: str) -> int:
    parts = _TIME.fullmatch(text)
    if parts is None:
        raise ValueError(f"'{text}' is not a date or a time such as 2025-01-31 or 2025-01-31T10:00:00")
    moment = datetime.fromisoformat(f"{parts[1]}T{parts[3] or '00:00'}{(parts[5] or 'Z').replace('UTC', 'Z')}")
    since = moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or timedelta())
    return since // timedelta(seconds=1) * 10**9 + int((parts[4] or "").ljust(9, "0"))


def spelled_time(nanoseconds: int, is_date: bool, zone: str) -> str:
    """Return the text of a time, given since 1970. Raises ValueError outside the years 1 to 9999."""
    seconds, fraction = divmod(nanoseconds, 10**9)
    try:
        moment = _EPOCH + timedelta(seconds=seconds)
    except OverflowError:
        raise ValueError("it is outside the years 1 to 9999") from None
    if is_date:
        return moment.date().isoformat()
    return moment.isoformat() + (f".{fraction:09}".removesuffix("000") if fraction else "") + zone
