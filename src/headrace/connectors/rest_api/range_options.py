"""The option `range_params`: the parameters that take the bounds of a watermark column."""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import msgspec

from headrace.contract import Options
from headrace.errors import Code, ProjectError
from headrace.tables import REQUEST_END


class Lower(Options, frozen=True, kw_only=True):
    """The parameter for the start of a range."""

    name: str
    location: Literal["query", "body"] | None = None
    operator: Literal[">=", ">"] = ">="


class Upper(Options, frozen=True, kw_only=True):
    """The parameter for the end of a range."""

    name: str
    location: Literal["query", "body"] | None = None
    operator: Literal["<", "<="] = "<"


class Slices(Options, frozen=True, kw_only=True):
    """How a range is cut, for an API that serves only short ones."""

    unit: Literal["hour", "day", "month", "year"]
    amount: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 1
    start: Any = None
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=64)] | None = None
    end_offset: Literal["1ms", "1s", "1day"] | None = None

    @property
    def first(self) -> datetime | None:
        """`start` as a timestamp. YAML gives it as text, a date or a timestamp."""
        if isinstance(self.start, date | str):
            return datetime.fromisoformat(str(self.start))
        if self.start is not None:
            raise ValueError("it is no date")
        return None


class Range(Options, frozen=True, kw_only=True):
    """The parameters for the bounds of one column."""

    lower: str | Lower | None = None
    upper: str | Upper | None = None
    format: Literal["iso", "date", "datetime", "datetime_ms", "timestamp", "timestamp_ms", "integer"] = "iso"
    time_zone: str = "UTC"
    until_now: bool = False
    slices: Slices | None = None

    @property
    def start(self) -> Lower | None:
        return Lower(name=self.lower) if isinstance(self.lower, str) else self.lower

    @property
    def end(self) -> Upper | None:
        return Upper(name=self.upper) if isinstance(self.upper, str) else self.upper

    @property
    def zone(self) -> tzinfo:
        if offset := re.fullmatch(r"([+-])(\d{1,2}):?([0-5]\d)", self.time_zone.strip()):
            span = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
            return timezone(span if offset[1] == "+" else -span)
        return UTC if self.time_zone == "UTC" else ZoneInfo(self.time_zone)

    def is_sliced(self, column: str) -> bool:
        """Tell whether the range of `column` is read slice by slice. That of the request's end always is."""
        return bool(self.slices) or column == REQUEST_END


def check_range(column: str, found: Range, endpoint: str) -> None:
    def refused(problem: str, hint: str) -> ProjectError:
        return ProjectError(Code.BAD_SETTING, f"The range of '{column}' in the endpoint '{endpoint}' {problem}.", hint)

    start, end = found.start, found.end
    if (start and start.name) == (end and end.name):
        raise refused("needs a parameter, and another one for each bound", "Name them in 'lower' and 'upper'.")
    try:
        _ = found.zone
    except (KeyError, ValueError, OSError):
        hint = "Write a name such as Europe/Paris, or an offset in quotes, such as '+07:00'."
        raise refused(f"has the unknown time zone '{found.time_zone}'", hint) from None
    if found.is_sliced(column) and not (start and end and found.format != "integer"):
        why = "is read in slices" if found.slices else "ends with each request"
        raise refused(f"{why}, which needs both bounds, as times", "Name a lower and an upper parameter.")
    if column == REQUEST_END and start and end and (start.operator, end.operator) != (">=", "<"):
        hint = "Name the column of the rows that the parameters compare."
        raise refused("cannot be checked in the rows, so its operators must be >= and <", hint)
    try:
        _ = found.slices and found.slices.first
    except ValueError:
        raise refused("has a start that is no ISO 8601 date or time", "Write it as 2025-01-31T00:00:00.") from None
