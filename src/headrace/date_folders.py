"""A pattern of dated folders, such as `{year}/{month}/{day}`. Their dates are in UTC."""

import re
from datetime import UTC, datetime
from functools import cached_property

from headrace.classes import dataclass
from headrace.errors import Code, ProjectError

DATE_FOLDERS = "date_folder_partitions"
"""The option that holds a pattern."""
FOLDER_DATE = "__date_folder_partition__"
"""The column of a source with the time at which a row's folder starts."""

_UNITS = ("year", "month", "day", "hour")
_DIGITS = {"year": 4, "month": 2, "day": 2, "hour": 2}
_PLACEHOLDER = re.compile(r"\{(year|month|day|hour)\}")


@dataclass(frozen=True)
class DateFolders:
    """The folders that a pattern stands for. Raises ProjectError if it is none."""

    pattern: str

    def __post_init__(self) -> None:
        levels = self.pattern.strip("/").split("/")
        is_plain = not re.search(r"[{}\0]", _PLACEHOLDER.sub("", self.pattern))
        are_dated = all(_PLACEHOLDER.search(level) and not level.startswith((".", "_")) for level in levels)
        if not (is_plain and are_dated and sorted(self._units) == sorted(_UNITS[: len(self._units)])):
            hint = "Write it as {year}/{month}/{day}: each folder with a part of the date, and no part skipped."
            raise ProjectError(Code.BAD_SETTING, f"'{DATE_FOLDERS}' cannot be '{self.pattern}'.", hint)

    @cached_property
    def _units(self) -> list[str]:
        return _PLACEHOLDER.findall(self.pattern)

    @cached_property
    def _levels(self) -> list[re.Pattern[str]]:
        def spelled(part: str, is_unit: bool) -> str:
            return f"(?P<{part}>[0-9]{{{_DIGITS[part]}}})" if is_unit else re.escape(part)

        levels = map(_PLACEHOLDER.split, self.pattern.strip("/").split("/"))
        return [re.compile("".join(spelled(part, at % 2 == 1) for at, part in enumerate(parts))) for parts in levels]

    @property
    def depth(self) -> int:
        return len(self._levels)

    def folder_of(self, moment: datetime) -> str:
        """Return the path of the folder that holds a time, with a slash at its end."""
        spelled = _PLACEHOLDER.sub(lambda unit: f"{getattr(moment, unit[1]):0{_DIGITS[unit[1]]}}", self.pattern)
        return f"{spelled.strip('/')}/"

    def start_of(self, moment: datetime) -> datetime:
        """Return the time at which the folder that holds a time starts."""
        return _start({unit: getattr(moment, unit) for unit in self._units})

    def date_of(self, path: str) -> datetime | None:
        """Return the start of the dated folder that a file lies in, or below. `path` starts at the table."""
        folders = path.split("/")[:-1]
        found = self._parts(folders) if len(folders) >= self.depth else None
        try:
            return None if found is None else _start(found)
        except ValueError:
            return None

    def may_hold(self, folder: str, first: datetime | None) -> bool:
        """Whether a folder, at any level, is or leads to a dated one that holds `first` or a later time."""
        if (found := self._parts(folder.split("/"))) is None:
            return False
        # A unit that only a lower level tells may be as late as any.
        latest = [found.get(unit, 9999) for unit in _UNITS]
        return first is None or latest >= [getattr(first, unit) for unit in _UNITS]

    def _parts(self, folders: list[str]) -> dict[str, int] | None:
        found: dict[str, int] = {}
        for level, name in zip(self._levels, folders, strict=False):
            if not (match := level.fullmatch(name)):
                return None
            found |= {unit: int(digits) for unit, digits in match.groupdict().items()}
        return found


def _start(parts: dict[str, int]) -> datetime:
    return datetime(parts["year"], parts.get("month", 1), parts.get("day", 1), parts.get("hour", 0), tzinfo=UTC)
